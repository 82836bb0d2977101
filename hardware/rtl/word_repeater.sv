// Gives lane i word first + (i >> shift) of a row, where first is a multiple of the number of words that takes.
module word_repeater #(
    parameter int LANES = 4
) (
    input  logic [     32*LANES-1:0] in,
    input  logic [$clog2(LANES)-1:0] first,
    input  logic [              4:0] shift,
    output logic [     32*LANES-1:0] out
);
  localparam int LEVELS = $clog2(LANES);

  logic [32*LANES-1:0] lowered;

  always_comb begin
    // Each bit of `first` halves the words that can be wanted, so this takes one multiplexer for each lane in all.
    lowered = in;
    for (int level = LEVELS - 1; level >= 0; level--)
    for (int lane = 0; lane < 1 << level; lane++)
    if (first[level]) lowered[32*lane+:32] = lowered[32*(lane+(1<<level))+:32];

    for (int lane = 0; lane < LANES; lane++) begin
      out[32*lane+:32] = lowered[31:0];
      for (int s = 0; s < LEVELS; s++) if (shift == 5'(s)) out[32*lane+:32] = lowered[32*(lane>>s)+:32];
    end
  end
endmodule
