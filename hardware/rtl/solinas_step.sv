// Divides a signed number by 2^16 modulo q = 2^62 - 2^high +- 2^low + 1, in two stages and with no multiplier.
//
// q is 1 modulo 2^16, so taking away q times the low 16 bits clears them.
module solinas_step #(
    parameter int WIDTH = 128
) (
    input  logic                             clock,
    input  logic                             enable,
    // From the lowest bit: high - 16, low - 16, and whether 2^low is taken away.
    input  logic [                     12:0] shape,
    input  logic [                WIDTH-1:0] in,
    output logic [WIDTH-isa::WIDE_ZEROS-1:0] out
);
  localparam int STEP = isa::WIDE_ZEROS;
  localparam int REST = WIDTH - STEP;

  logic [REST-1:0] rest;
  logic [61:0] digit, multiple;

  assign digit = 62'(in[STEP-1:0]);

  always_ff @(posedge clock)
    if (enable) begin
      rest <= in[WIDTH-1:STEP];
      multiple <= (digit << (62 - STEP)) - (digit << shape[5:0]) + ((digit << shape[11:6]) ^ {62{shape[12]}})
          + 62'(shape[12]);
      out <= rest - REST'(multiple);
    end
endmodule
