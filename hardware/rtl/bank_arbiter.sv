// Gives each half bank to one of the ports that ask for it, for reading or for writing.
//
// Row r of a limb lies r half banks after its first, so two streams that are apart in one cycle stay apart. The static
// schedule keeps the first STATIC ports so. A later port takes what they leave, and falls into step by waiting.
module bank_arbiter #(
    parameter int PORTS = 3,
    parameter int STATIC = 2,
    parameter int LOG_ROWS = 8,
    parameter int ADDRESS_BITS = 8
) (
    // For assertions alone.
    /* verilator lint_off UNUSEDSIGNAL */
    input  logic                                    clock,
    input  logic                                    reset,
    /* verilator lint_on UNUSEDSIGNAL */
    input  logic [   PORTS*wires::REQUEST_BITS-1:0] requests,
    // For each port.
    output logic [                     4*PORTS-1:0] banks,
    output logic [                PORTS-STATIC-1:0] grants,
    // For each half bank.
    output logic [             isa::HALF_BANKS-1:0] used,
    output logic [           4*isa::HALF_BANKS-1:0] ports,
    output logic [ADDRESS_BITS*isa::HALF_BANKS-1:0] addresses,
    output logic [          16*isa::HALF_BANKS-1:0] tags
);
  logic [PORTS-1:0] wanted, granted;
  logic [ADDRESS_BITS-1:0] port_addresses[PORTS];
  logic [15:0] port_tags[PORTS];

  for (genvar port = 0; port < PORTS; port++) begin : decode
    logic [ADDRESS_BITS-1:0] address;
    logic [15:0] tag;

    row_locator #(.LOG_ROWS(LOG_ROWS), .ADDRESS_BITS(ADDRESS_BITS)) locator (
        .request(requests[wires::REQUEST_BITS*port+:wires::REQUEST_BITS]), .wanted(wanted[port]),
        .bank(banks[4*port+:4]), .address, .tag
    );

    assign port_addresses[port] = address;
    assign port_tags[port] = tag;
  end

  always_comb begin
    used  = '0;
    ports = '0;
    for (int port = 0; port < PORTS; port++) begin
      granted[port] = wanted[port] && !used[banks[4*port+:4]];
      if (port < STATIC ? wanted[port] : granted[port]) begin
        used  = used | 16'd1 << banks[4*port+:4];
        ports = ports | 64'(port) << {banks[4*port+:4], 2'd0};
      end
    end
  end

  assign grants = granted[PORTS-1:STATIC];

  for (genvar bank = 0; bank < isa::HALF_BANKS; bank++) begin : select
    assign addresses[ADDRESS_BITS*bank+:ADDRESS_BITS] = port_addresses[ports[4*bank+:$clog2(PORTS)]];
    assign tags[16*bank+:16] = port_tags[ports[4*bank+:$clog2(PORTS)]];
  end

`ifndef SYNTHESIS
  always_ff @(posedge clock)
    assert (reset || granted[STATIC-1:0] == wanted[STATIC-1:0])
    else $error("bank conflict: ports %b ask, and only %b are served", wanted, granted);
`endif
endmodule
