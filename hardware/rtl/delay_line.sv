// A value, so many enabled cycles later.
module delay_line #(
    parameter int WIDTH  = 1,
    parameter int CYCLES = 1
) (
    input  logic             clock,
    input  logic             enable,
    input  logic [WIDTH-1:0] in,
    output logic [WIDTH-1:0] out
);
  (* mem2reg *) logic [WIDTH-1:0] stages[CYCLES];

  always_ff @(posedge clock)
    if (enable) begin
      stages[0] <= in;
      for (int stage = 1; stage < CYCLES; stage++) stages[stage] <= stages[stage-1];
    end

  assign out = stages[CYCLES-1];
endmodule
