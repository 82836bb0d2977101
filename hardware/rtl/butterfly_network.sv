// Moves each word of a row to the lane that its route names, in a stage for each bit of the lane's number.
//
// A word is 64 bits of data under 32 of route, and the lane lies in the route from bit STEER.
module butterfly_network #(
    parameter int LANES = 4,
    parameter int STEER = 0,
    // Whether the first stage settles the lowest bit, or the highest.
    parameter bit ASCENDING = 1
) (
    input  logic                clock,
    input  logic                reset,
    input  logic                in_valid,
    input  logic [96*LANES-1:0] in,
    output logic                busy,
    output logic                out_valid,
    output logic [96*LANES-1:0] out
);
  localparam int LEVELS = $clog2(LANES);

  logic [  LEVELS:0] valid;
  logic [LEVELS-1:0] held;

  assign valid = {held, in_valid};
  assign out_valid = valid[LEVELS];
  assign busy = valid != 0;

  always_ff @(posedge clock) held <= reset ? '0 : valid[LEVELS-1:0];

  for (genvar level = 0; level < LEVELS; level++) begin : levels
    localparam int BIT = ASCENDING ? level : LEVELS - 1 - level;

    for (genvar lane = 0; lane < LANES; lane++) begin : lanes
      logic [95:0] own, other, word;

      if (level == 0) begin : entry
        assign own   = in[96*lane+:96];
        assign other = in[96*(lane^(1<<BIT))+:96];
      end else begin : inner
        assign own   = levels[level-1].lanes[lane].word;
        assign other = levels[level-1].lanes[lane^(1<<BIT)].word;
      end

      always_ff @(posedge clock) if (valid[level]) word <= own[64+STEER+BIT] == 1'(lane >> BIT) ? own : other;

      if (level == LEVELS - 1) begin : exit
        assign out[96*lane+:96] = word;
      end

`ifndef SYNTHESIS
      if ((lane >> BIT) % 2 == 0) begin : check
        always_ff @(posedge clock)
          assert (reset || !valid[level] || own[64+STEER+BIT] != other[64+STEER+BIT])
          else $error("routing conflict: two words want one outlet of a switch");
      end
`endif
    end
  end
endmodule
