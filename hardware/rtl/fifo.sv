// A queue whose oldest entry is always on show. DEPTH is a power of two.
module fifo #(
    parameter int WIDTH = 1,
    parameter int DEPTH = 4
) (
    input  logic                   clock,
    input  logic                   reset,
    input  logic                   push,
    input  logic [      WIDTH-1:0] in,
    input  logic                   pop,
    output logic [      WIDTH-1:0] out,
    output logic [$clog2(DEPTH):0] count
);
  localparam int BITS = $clog2(DEPTH);

  logic [WIDTH-1:0] entries[DEPTH];
  logic [BITS:0] pushed, popped;

  assign count = pushed - popped;
  assign out   = entries[popped[BITS-1:0]];

  always_ff @(posedge clock) begin
    if (push) entries[pushed[BITS-1:0]] <= in;
    if (push) pushed <= pushed + 1;
    if (pop) popped <= popped + 1;
    if (reset) {pushed, popped} <= '0;
  end

`ifndef SYNTHESIS
  always_ff @(posedge clock)
    if (!reset) begin
      assert (!(push && count[BITS])) else $error("overflow: a full queue is given more");
      assert (!(pop && count == 0)) else $error("underflow: an empty queue is read");
    end
`endif
endmodule
