// A compute unit for each lane, with their sources, their twiddles and their results.
//
// In stage s of a transform, butterfly i joins words i and i + N/2, with twiddle 2^s + i mod 2^s.
module compute_array #(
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
    output logic [ wires::COMPUTE_READS*wires::REQUEST_BITS-1:0] read_requests,
    input  logic [            wires::COMPUTE_READS*32*LANES-1:0] read,
    output logic [wires::COMPUTE_WRITES*wires::REQUEST_BITS-1:0] write_requests,
    output logic [           wires::COMPUTE_WRITES*32*LANES-1:0] written
);
  localparam int LOG_LANES = $clog2(LANES);
  localparam int ROWS = (1 << LOG_N) / LANES;
  localparam int ROW = 32 * LANES;
  localparam int STAGES = isa::CORE_LATENCY;
  localparam int RESULTS = 2 * isa::OPERAND_BITS;
  localparam int NOTE_BITS = RESULTS + 64 + 42 + 4 + 5 + 2;

  // The twiddles of an early stage all lie in row 0.
  logic starts_butterflies;
  logic [15:0] upper_row, twiddle_row, twiddle_mask;

  assign starts_butterflies = instruction.opcode == isa::FORWARD || instruction.opcode == isa::INVERSE;
  assign upper_row = starts_butterflies ? 16'(ROWS / 2) : '0;
  assign twiddle_row = starts_butterflies ? 16'((32'd1 << instruction.stage) >> LOG_LANES) : '0;
  assign twiddle_mask = starts_butterflies ? 16'(((32'd1 << instruction.stage) - 1) >> LOG_LANES) : '1;

  logic fetching, valid, is_butterfly, is_wide;
  logic [15:0] row;
  logic [RESULTS-1:0] results;
  logic [63:0] moduli;
  logic [41:0] reducers;
  logic [3:0] opcode;
  logic [4:0] stage;
  logic [6*ROW-1:0] operands;

  operand_fetch #(.LANES(LANES), .SOURCES(wires::COMPUTE_READS), .NOTE_BITS(NOTE_BITS)) fetch (
      .clock, .reset, .start, .rows(starts_butterflies ? 17'(ROWS / 2) : 17'(ROWS)), .skew(instruction.skew),
      .sources(instruction.sources), .firsts({{2{twiddle_row}}, {2{upper_row}}, 32'd0}),
      .masks({{2{twiddle_mask}}, {64{1'b1}}}),
      .note({instruction.results, instruction.moduli, instruction.reducers, instruction.opcode, instruction.stage,
             instruction.wide, starts_butterflies}),
      .requests(read_requests), .read, .busy(fetching), .out_valid(valid), .out_row(row),
      .out_note({results, moduli, reducers, opcode, stage, is_wide, is_butterfly}), .out(operands)
  );

  // The instruction moves down beside its words, so that one pass can follow another with no gap.
  logic [STAGES:0] narrow_valid, wide_valid;
  logic [STAGES-1:0] narrow_held, wide_held;
  logic [4*STAGES-1:0] opcodes;
  logic [32*STAGES-1:0] low_moduli, low_reducers, high_moduli, high_reducers;
  logic [64*STAGES-1:0] wide_moduli, wide_reducers;

  assign narrow_valid = {narrow_held, valid && !is_wide};
  assign wide_valid = {wide_held, valid && is_wide};

  always_ff @(posedge clock) {narrow_held, wide_held} <= reset ? '0 : {narrow_valid[STAGES-1:0], wide_valid[STAGES-1:0]};

  tapped_line #(.WIDTH(4), .TAPS(STAGES)) opcode_line (.clock, .in(opcode), .taps(opcodes));
  tapped_line #(.WIDTH(32), .TAPS(STAGES)) low_line (.clock, .in(moduli[31:0]), .taps(low_moduli));
  tapped_line #(.WIDTH(32), .TAPS(STAGES)) high_line (.clock, .in(moduli[63:32]), .taps(high_moduli));
  tapped_line #(.WIDTH(32), .TAPS(STAGES)) low_reducer_line (.clock, .in(32'(reducers[20:0])), .taps(low_reducers));
  tapped_line #(.WIDTH(32), .TAPS(STAGES)) high_reducer_line (.clock, .in(32'(reducers[41:21])), .taps(high_reducers));

  for (genvar i = 0; i < STAGES; i++) begin : tap
    assign wide_moduli[64*i+:64]   = {high_moduli[32*i+:32], low_moduli[32*i+:32]};
    assign wide_reducers[64*i+:64] = {32'd0, low_reducers[32*i+:32]};
  end

  // A butterfly's second result is written a cycle after its first, since both start in the same bank.
  logic [2*ROW-1:0] firsts, seconds, late_seconds;

  for (genvar lane = 0; lane < LANES; lane++) begin : lanes
    logic [61:0] b;

    always_comb begin
      b = {operands[5*ROW+32*lane+:30], operands[4*ROW+32*lane+:32]};
      for (int s = 0; s < LOG_LANES; s++)
      if (is_butterfly && stage == 5'(s))
        b = {operands[5*ROW+32*((1<<s)+lane%(1<<s))+:30], operands[4*ROW+32*((1<<s)+lane%(1<<s))+:32]};
    end

    compute_unit unit (
        .clock, .narrow_enable(narrow_valid != 0), .wide_enable(wide_valid != 0), .opcodes, .low_moduli, .low_reducers,
        .high_moduli, .high_reducers, .wide_moduli, .wide_reducers, .is_wide(wide_valid[STAGES]),
        .c({operands[ROW+32*lane+:32], operands[32*lane+:32]}),
        .a({operands[3*ROW+32*lane+:32], operands[2*ROW+32*lane+:32]}), .b,
        .first({firsts[ROW+32*lane+:32], firsts[32*lane+:32]}),
        .second({seconds[ROW+32*lane+:32], seconds[32*lane+:32]})
    );
  end

  logic leaving, leaves_butterfly, late;
  logic [15:0] leaving_row, late_row;
  logic [RESULTS-1:0] leaving_results, late_results;

  delay_line #(.WIDTH(RESULTS + 17), .CYCLES(STAGES)) destination (
      .clock, .enable(1'b1), .in({results, row, is_butterfly}), .out({leaving_results, leaving_row, leaves_butterfly})
  );

  always_ff @(posedge clock) begin
    late <= !reset && leaving && leaves_butterfly;
    late_row <= leaving_row + 16'(ROWS / 2);
    late_results <= leaving_results;
    late_seconds <= seconds;
  end

  assign leaving = narrow_valid[STAGES] || wide_valid[STAGES];
  assign written = {late_seconds, firsts};
  assign busy = fetching || narrow_valid != 0 || wide_valid != 0 || late;

  row_writer first_writer (
      .valid(leaving), .results(leaving_results), .row(leaving_row), .requests(write_requests[0+:2*wires::REQUEST_BITS])
  );
  row_writer second_writer (
      .valid(late), .results(late_results), .row(late_row),
      .requests(write_requests[2*wires::REQUEST_BITS+:2*wires::REQUEST_BITS])
  );
endmodule
