// a * b / 2^32 modulo a prime below 2^30, for a < 2^31 and b below the prime, in six DSP slices of 26 by 17 bits.
//
// The prime and its inverse are both 1 modulo 2^11, so only their upper bits need a multiplier.
module montgomery_multiplier (
    input  logic                                 clock,
    input  logic                                 enable,
    // The prime and the reducer of the words in each stage, 32 bits apart. A stage reads only what it needs.
    /* verilator lint_off UNUSEDSIGNAL */
    input  logic [32*isa::PRODUCT_LATENCY-1:0] moduli,
    input  logic [32*isa::PRODUCT_LATENCY-1:0] reducers,
    /* verilator lint_on UNUSEDSIGNAL */
    input  logic [                         30:0] a,
    input  logic [                         29:0] b,
    output logic [                         29:0] product
);
  localparam int ZEROS = isa::NARROW_ZEROS;
  localparam int STAGES = 8;

  // As shifts and sums, so that it takes no DSP slice.
  function automatic logic [8:0] small_product(input logic [4:0] x, input logic [3:0] y);
    small_product = '0;
    for (int i = 0; i < 4; i++) small_product = small_product + (y[i] ? 9'(x) << i : 9'd0);
  endfunction

  // Each name ends in the stage that reads it.
  logic [42:0] low_1;
  logic [39:0] middle_1;
  logic [29:0] side_1;
  logic [ 8:0] corner_1;
  logic [60:0] whole_2;
  logic [31:0] low_3, factor_4, factor_5;
  logic [20:0] scaled_3;
  logic [ 3:0] corner_3;
  logic [35:0] low_5;
  logic [33:0] high_5;
  logic [28:0] upper_6;
  logic [29:0] multiple_6, product_8;
  logic [30:0] difference_7;

  always_ff @(posedge clock)
    if (enable) begin
      low_1 <= b[25:0] * a[16:0];
      middle_1 <= b[25:0] * a[30:17];
      side_1 <= a[25:0] * b[29:26];
      corner_1 <= small_product(a[30:26], b[29:26]);

      whole_2 <= 61'(low_1) + (61'(middle_1) << 17) + (61'(side_1) << 26) + (61'(corner_1) << 52);

      // The factor is the product's low word over the prime, modulo 2^32.
      low_3 <= whole_2[31:0];
      scaled_3 <= whole_2[20:0] * reducers[32*2+:17];
      corner_3 <= 4'(small_product({1'b0, whole_2[3:0]}, reducers[32*2+17+:4]));
      factor_4 <= low_3 + {scaled_3 + {corner_3, 17'd0}, {ZEROS{1'b0}}};

      // That multiple of the prime has the product's low word, so the difference of the high words is exact.
      factor_5 <= factor_4;
      low_5 <= moduli[32*4+ZEROS+:19] * factor_4[16:0];
      high_5 <= moduli[32*4+ZEROS+:19] * factor_4[31:17];
      multiple_6 <= 30'((62'(factor_5) + (62'(low_5) << ZEROS) + (62'(high_5) << (ZEROS + 17))) >> 32);

      difference_7 <= 31'(upper_6) - 31'(multiple_6);
      product_8 <= difference_7[29:0] + (difference_7[30] ? moduli[32*7+:30] : 30'd0);
    end

  delay_line #(.WIDTH(29), .CYCLES(4)) upper (.clock, .enable, .in(whole_2[60:32]), .out(upper_6));

  // All cores take the same time.
  delay_line #(.WIDTH(30), .CYCLES(isa::PRODUCT_LATENCY - STAGES)) padding (
      .clock, .enable, .in(product_8), .out(product)
  );
endmodule
