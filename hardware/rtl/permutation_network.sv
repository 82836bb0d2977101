// The streaming permutation network: a butterfly network, a reorder buffer across cycles, and a second butterfly
// network. The three form a Benes network whose middle works in time, so a table of routes can give any permutation.
module permutation_network #(
    parameter int LANES = 4,
    parameter int LOG_N = 10
) (
    input  logic                                                 clock,
    input  logic                                                 reset,
    input  logic                                                 start,
    /* verilator lint_off UNUSEDSIGNAL */
    input  isa::instruction_t                                    instruction,
    /* verilator lint_on UNUSEDSIGNAL */
    output logic                                                 busy,
    output logic [ wires::NETWORK_READS*wires::REQUEST_BITS-1:0] read_requests,
    input  logic [            wires::NETWORK_READS*32*LANES-1:0] read,
    output logic [wires::NETWORK_WRITES*wires::REQUEST_BITS-1:0] write_requests,
    output logic [           wires::NETWORK_WRITES*32*LANES-1:0] written
);
  localparam int LEVELS = $clog2(LANES);
  localparam int ROWS = (1 << LOG_N) / LANES;
  localparam int ROW = 32 * LANES;
  localparam int SOURCES = wires::NETWORK_READS;
  localparam int RESULTS = 2 * isa::OPERAND_BITS;

  logic [3:0] parts_busy;
  logic fetched, spread, fills, reordered, gathered;
  logic [SOURCES*ROW-1:0] operands;
  logic [96*LANES-1:0] entering, waiting, waited;
  logic [RESULTS-1:0] fetched_results, spread_results, buffered_results, gathered_results;
  logic [15:0] row;
  // The buffer counts its own rows, and a word's route is spent when it leaves.
  /* verilator lint_off UNUSEDSIGNAL */
  logic [15:0] fetched_row;
  logic [96*LANES-1:0] leaving;
  /* verilator lint_on UNUSEDSIGNAL */

  operand_fetch #(.LANES(LANES), .SOURCES(SOURCES), .NOTE_BITS(RESULTS)) fetch (
      .clock, .reset, .start, .rows(17'(ROWS)), .skew(instruction.skew),
      .sources((SOURCES * isa::OPERAND_BITS)'(instruction.sources)), .firsts({SOURCES{16'd0}}), .masks({SOURCES{16'hffff}}),
      .note(instruction.results), .requests(read_requests), .read, .busy(parts_busy[0]), .out_valid(fetched),
      .out_row(fetched_row), .out_note(fetched_results), .out(operands)
  );

  for (genvar lane = 0; lane < LANES; lane++) begin : lanes
    assign entering[96*lane+:96] = {operands[2*ROW+32*lane+:32], operands[ROW+32*lane+:32], operands[32*lane+:32]};
    assign written[32*lane+:32] = leaving[96*lane+:32];
    assign written[ROW+32*lane+:32] = leaving[96*lane+32+:32];
  end

  butterfly_network #(.LANES(LANES), .STEER(LOG_N), .ASCENDING(1)) first (
      .clock, .reset, .in_valid(fetched), .in(entering), .busy(parts_busy[1]), .out_valid(spread), .out(waiting)
  );
  reorder_buffer #(.LANES(LANES), .LOG_N(LOG_N)) buffer (
      .clock, .reset, .in_valid(spread), .in(waiting), .fills, .busy(parts_busy[2]), .out_valid(reordered), .out(waited)
  );
  butterfly_network #(.LANES(LANES), .STEER(0), .ASCENDING(0)) second (
      .clock, .reset, .in_valid(reordered), .in(waited), .busy(parts_busy[3]), .out_valid(gathered), .out(leaving)
  );

  delay_line #(.WIDTH(RESULTS), .CYCLES(LEVELS)) beside_first (
      .clock, .enable(1'b1), .in(fetched_results), .out(spread_results)
  );
  delay_line #(.WIDTH(RESULTS), .CYCLES(LEVELS + 1)) beside_second (
      .clock, .enable(1'b1), .in(buffered_results), .out(gathered_results)
  );

  always_ff @(posedge clock) begin
    if (fills) buffered_results <= spread_results;
    if (gathered) row <= (row + 1) & 16'(ROWS - 1);
    if (reset) row <= 0;
  end

  row_writer writer (.valid(gathered), .results(gathered_results), .row, .requests(write_requests));

  assign busy = parts_busy != 0;
endmodule
