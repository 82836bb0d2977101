// Eight banks, and the crossbars between them and the ports. A port moves half a word for each lane in a cycle, and what
// it reads shows a cycle later. Only the last ports, one for each channel of the gather-scatter unit, may be refused.
module scratchpad #(
    parameter int LANES = 4,
    parameter int LOG_N = 10,
    parameter int BANK_ROWS = 512,
    parameter int READS = 3,
    parameter int WRITES = 3
) (
    input  logic                                  clock,
    input  logic                                  reset,
    input  logic [ READS*wires::REQUEST_BITS-1:0] read_requests,
    output logic [             isa::CHANNELS-1:0] read_grants,
    output logic [            READS*32*LANES-1:0] read,
    input  logic [WRITES*wires::REQUEST_BITS-1:0] write_requests,
    output logic [             isa::CHANNELS-1:0] write_grants,
    input  logic [           WRITES*32*LANES-1:0] written
);
  localparam int HALVES = isa::HALF_BANKS;
  localparam int ROW = 32 * LANES;
  localparam int LOG_ROWS = LOG_N - $clog2(LANES);
  localparam int BITS = $clog2(BANK_ROWS);

  logic [HALVES-1:0] reading, writing;
  logic [BITS*HALVES-1:0] read_addresses, write_addresses;
  logic [16*HALVES-1:0] read_tags, write_tags;
  logic [4*READS-1:0] read_banks, answering_banks;
  // A row that is read is steered by its port, and one that is written by its bank.
  /* verilator lint_off UNUSEDSIGNAL */
  logic [4*HALVES-1:0] read_ports, write_ports;
  logic [4*WRITES-1:0] write_banks;
  /* verilator lint_on UNUSEDSIGNAL */
  logic [ROW-1:0] offered[WRITES];
  logic [ROW-1:0] answers[HALVES];

  bank_arbiter #(.PORTS(READS), .STATIC(READS - isa::CHANNELS), .LOG_ROWS(LOG_ROWS), .ADDRESS_BITS(BITS)) readers (
      .clock, .reset, .requests(read_requests), .banks(read_banks), .grants(read_grants), .used(reading),
      .ports(read_ports), .addresses(read_addresses), .tags(read_tags)
  );
  bank_arbiter #(.PORTS(WRITES), .STATIC(WRITES - isa::CHANNELS), .LOG_ROWS(LOG_ROWS), .ADDRESS_BITS(BITS)) writers (
      .clock, .reset, .requests(write_requests), .banks(write_banks), .grants(write_grants), .used(writing),
      .ports(write_ports), .addresses(write_addresses), .tags(write_tags)
  );

  for (genvar port = 0; port < WRITES; port++) begin : write_port
    assign offered[port] = written[ROW*port+:ROW];
  end

  for (genvar i = 0; i < HALVES / 2; i++) begin : banks
    logic [2*ROW-1:0] out;

    bank #(.LANES(LANES), .ROWS(BANK_ROWS)) own (
        .clock, .reset, .write(writing[2*i+:2]), .write_addresses(write_addresses[2*BITS*i+:2*BITS]),
        .in({offered[write_ports[8*i+4+:$clog2(WRITES)]], offered[write_ports[8*i+:$clog2(WRITES)]]}),
        .read(reading[2*i+:2]), .read_addresses(read_addresses[2*BITS*i+:2*BITS]), .out,
        .write_tags(write_tags[32*i+:32]), .read_tags(read_tags[32*i+:32])
    );

    assign answers[2*i]   = out[0+:ROW];
    assign answers[2*i+1] = out[ROW+:ROW];
  end

  always_ff @(posedge clock) answering_banks <= read_banks;

  for (genvar port = 0; port < READS; port++) begin : read_port
    assign read[ROW*port+:ROW] = answers[answering_banks[4*port+:4]];
  end
endmodule
