// A value now, and as it was in each of the cycles before.
module tapped_line #(
    parameter int WIDTH = 1,
    parameter int TAPS  = 2
) (
    input  logic                  clock,
    input  logic [     WIDTH-1:0] in,
    output logic [WIDTH*TAPS-1:0] taps
);
  logic [WIDTH*(TAPS-1)-1:0] earlier;

  assign taps = {earlier, in};

  always_ff @(posedge clock) earlier <= taps[WIDTH*(TAPS-1)-1:0];
endmodule
