// One lane's arithmetic: a narrow core for each half of a word, and a Solinas core for the whole.
module compute_unit (
    input  logic                            clock,
    // A core stands still while it holds no words.
    input  logic                            narrow_enable,
    input  logic                            wide_enable,
    // The instruction of the words in each stage, which all units share.
    input  logic [ 4*isa::CORE_LATENCY-1:0] opcodes,
    input  logic [32*isa::CORE_LATENCY-1:0] low_moduli,
    input  logic [32*isa::CORE_LATENCY-1:0] low_reducers,
    input  logic [32*isa::CORE_LATENCY-1:0] high_moduli,
    input  logic [32*isa::CORE_LATENCY-1:0] high_reducers,
    input  logic [64*isa::CORE_LATENCY-1:0] wide_moduli,
    input  logic [64*isa::CORE_LATENCY-1:0] wide_reducers,
    // Of the words that leave.
    input  logic                            is_wide,
    input  logic [                    63:0] c,
    input  logic [                    63:0] a,
    input  logic [                    61:0] b,
    output logic [                    63:0] first,
    output logic [                    63:0] second
);
  logic [31:0] low_first, low_second, high_first, high_second;
  logic [63:0] wide_first, wide_second;

  core #(.WIDTH(32)) low (
      .clock, .enable(narrow_enable), .opcodes, .moduli(low_moduli), .reducers(low_reducers),
      .c(c[31:0]), .a(a[31:0]), .b(b[29:0]), .first(low_first), .second(low_second)
  );
  core #(.WIDTH(32)) high (
      .clock, .enable(narrow_enable), .opcodes, .moduli(high_moduli), .reducers(high_reducers),
      .c(c[63:32]), .a(a[63:32]), .b(b[61:32]), .first(high_first), .second(high_second)
  );
  core #(.WIDTH(64)) solinas (
      .clock, .enable(wide_enable), .opcodes, .moduli(wide_moduli), .reducers(wide_reducers),
      .c, .a, .b, .first(wide_first), .second(wide_second)
  );

  assign first  = is_wide ? wide_first : {high_first, low_first};
  assign second = is_wide ? wide_second : {high_second, low_second};
endmodule
