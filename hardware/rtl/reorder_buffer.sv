// Moves words in time. It takes in a whole limb, and gives it out with each word in the row that its route names.
module reorder_buffer #(
    parameter int LANES = 4,
    parameter int LOG_N = 10
) (
    input  logic                clock,
    input  logic                reset,
    input  logic                in_valid,
    // The lane that a word waits in has been reached by now, so those bits of its route are spent.
    /* verilator lint_off UNUSEDSIGNAL */
    input  logic [96*LANES-1:0] in,
    /* verilator lint_on UNUSEDSIGNAL */
    output logic                fills,
    output logic                busy,
    output logic                out_valid,
    output logic [96*LANES-1:0] out
);
  localparam int LOG_LANES = $clog2(LANES);
  localparam int LOG_ROWS = LOG_N - LOG_LANES;
  localparam int KEPT = 64 + LOG_LANES;

  logic [LANES*LOG_ROWS-1:0] destinations;
  logic [LANES*(LOG_ROWS+1)-1:0] write_addresses;
  logic [LOG_ROWS:0] read_address;
  logic read;

  address_generator #(.LANES(LANES), .LOG_ROWS(LOG_ROWS)) addresses (
      .clock, .reset, .write(in_valid), .destinations, .write_addresses, .fills, .read, .read_address
  );

  for (genvar lane = 0; lane < LANES; lane++) begin : lanes
    logic [KEPT-1:0] word;

    ram #(.WIDTH(KEPT), .DEPTH(2 << LOG_ROWS)) pages (
        .clock, .write(in_valid), .write_address(write_addresses[(LOG_ROWS+1)*lane+:LOG_ROWS+1]),
        .in(in[96*lane+:KEPT]), .read, .read_address, .out(word)
    );

    assign destinations[LOG_ROWS*lane+:LOG_ROWS] = in[96*lane+KEPT+:LOG_ROWS];
    assign out[96*lane+:96] = 96'(word);
  end

  assign busy = read;

  always_ff @(posedge clock) out_valid <= !reset && read;
endmodule
