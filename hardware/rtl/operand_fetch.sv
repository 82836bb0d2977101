// Reads the sources of one pass after another, and gives them out row by row, side by side.
module operand_fetch #(
    parameter int LANES = 4,
    parameter int SOURCES = 3,
    parameter int NOTE_BITS = 1
) (
    input  logic                                   clock,
    input  logic                                   reset,
    input  logic                                   start,
    input  logic [                           16:0] rows,
    input  logic [                            3:0] skew,
    input  logic [  SOURCES*isa::OPERAND_BITS-1:0] sources,
    input  logic [                 SOURCES*16-1:0] firsts,
    input  logic [                 SOURCES*16-1:0] masks,
    // Whatever the unit needs to know of the pass. It leaves beside each row.
    input  logic [                  NOTE_BITS-1:0] note,
    output logic [SOURCES*wires::REQUEST_BITS-1:0] requests,
    input  logic [           SOURCES*32*LANES-1:0] read,
    output logic                                   busy,
    output logic                                   out_valid,
    output logic [                           15:0] out_row,
    output logic [                  NOTE_BITS-1:0] out_note,
    output logic [           SOURCES*32*LANES-1:0] out
);
  localparam int LATENCY = isa::OPERAND_LATENCY - 1;

  logic running, is_last;
  logic [16:0] own_rows, tick, due;
  logic [3:0] own_skew;
  logic [NOTE_BITS-1:0] own_note;
  logic [LATENCY-1:0] valid;

  assign due = tick - 17'(own_skew);
  assign is_last = due == own_rows - 1;
  assign out_valid = valid[LATENCY-1];
  assign busy = running || valid != 0;

  always_ff @(posedge clock) begin
    if (running) tick <= tick + 1;
    if (is_last) running <= 0;
    if (start) {running, tick, own_rows, own_skew, own_note} <= {1'b1, 17'd0, rows, skew, note};
    valid <= {valid[LATENCY-2:0], running && due < own_rows};
    if (reset) {running, valid} <= '0;
  end

  delay_line #(.WIDTH(NOTE_BITS + 16), .CYCLES(LATENCY)) notes (
      .clock, .enable(1'b1), .in({own_note, due[15:0]}), .out({out_note, out_row})
  );

  for (genvar i = 0; i < SOURCES; i++) begin : source
    row_reader #(.LANES(LANES)) reader (
        .clock, .start, .source(sources[isa::OPERAND_BITS*i+:isa::OPERAND_BITS]),
        .first(firsts[16*i+:16]), .mask(masks[16*i+:16]), .running, .rows(own_rows), .tick, .due(due[3:0]),
        .request(requests[wires::REQUEST_BITS*i+:wires::REQUEST_BITS]),
        .read(read[32*LANES*i+:32*LANES]), .out(out[32*LANES*i+:32*LANES])
    );
  end

`ifndef SYNTHESIS
  always_ff @(posedge clock)
    assert (reset || !start || !running || is_last) else $error("hazard: a pass starts on a unit that is still at work");
`endif
endmodule
