// a * b / 2^64 modulo a 62-bit Solinas prime, in twelve DSP slices of 26 by 17 bits. The reduction is shifts and sums.
module solinas_multiplier (
    input  logic                                 clock,
    input  logic                                 enable,
    // The prime and the reducer of the words in each stage, 64 bits apart. A stage reads only what it needs.
    /* verilator lint_off UNUSEDSIGNAL */
    input  logic [64*isa::PRODUCT_LATENCY-1:0] moduli,
    input  logic [64*isa::PRODUCT_LATENCY-1:0] reducers,
    /* verilator lint_on UNUSEDSIGNAL */
    input  logic [                         61:0] a,
    input  logic [                         61:0] b,
    // The low bits of the product over the integers, after three stages.
    output logic [                         63:0] integer_product,
    output logic [                         61:0] product
);
  // Each name ends in the stage that reads it.
  logic [87:0] strip_2[3];
  logic [127:0] whole_3;
  logic [111:0] reduced_5;
  logic [ 95:0] reduced_7;
  logic [ 79:0] reduced_9;
  logic [ 63:0] reduced_11;

  for (genvar i = 0; i < 3; i++) begin : strip
    localparam int BITS = i < 2 ? 26 : 10;
    logic [42:0] first, second, third, fourth;
    logic [87:0] sum;

    always_ff @(posedge clock)
      if (enable) begin
        first <= a[26*i+:BITS] * b[16:0];
        second <= a[26*i+:BITS] * b[33:17];
        third <= a[26*i+:BITS] * b[50:34];
        fourth <= a[26*i+:BITS] * b[61:51];
        sum <= {27'd0, 61'(first) + (61'(second) << 17)} + {54'(third) + (54'(fourth) << 17), 34'd0};
      end

    assign strip_2[i] = sum;
  end

  always_ff @(posedge clock)
    if (enable) begin
      whole_3 <= 128'(strip_2[0]) + (128'(strip_2[1]) << 26) + (128'(strip_2[2]) << 52);
      // The steps took away less than 2^64 q, so what is left lies between -q and q.
      product <= 62'(reduced_11 + (reduced_11[63] ? moduli[64*11+:64] : 64'd0));
    end

  assign integer_product = whole_3[63:0];

  solinas_step #(.WIDTH(128)) step_3 (.clock, .enable, .shape(reducers[64*3+:13]), .in(whole_3), .out(reduced_5));
  solinas_step #(.WIDTH(112)) step_5 (.clock, .enable, .shape(reducers[64*5+:13]), .in(reduced_5), .out(reduced_7));
  solinas_step #(.WIDTH(96)) step_7 (.clock, .enable, .shape(reducers[64*7+:13]), .in(reduced_7), .out(reduced_9));
  solinas_step #(.WIDTH(80)) step_9 (.clock, .enable, .shape(reducers[64*9+:13]), .in(reduced_9), .out(reduced_11));
endmodule
