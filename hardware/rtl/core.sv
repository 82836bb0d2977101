// One sum, product, multiply-add or butterfly in each cycle, modulo a narrow prime (WIDTH 32) or a wide one (64).
//
// Two stages add and subtract, the multiplier follows, and two more stages add and subtract again. A residue leaves two
// bits of its word free, so the top bit of any sum or difference is its sign.
module core #(
    parameter int WIDTH = 32
) (
    input  logic                               clock,
    input  logic                               enable,
    // The instruction of the words in each stage. A stage reads only what it needs.
    /* verilator lint_off UNUSEDSIGNAL */
    input  logic [    4*isa::CORE_LATENCY-1:0] opcodes,
    input  logic [WIDTH*isa::CORE_LATENCY-1:0] moduli,
    input  logic [WIDTH*isa::CORE_LATENCY-1:0] reducers,
    /* verilator lint_on UNUSEDSIGNAL */
    input  logic [                  WIDTH-1:0] c,
    input  logic [                  WIDTH-1:0] a,
    input  logic [                  WIDTH-3:0] b,
    // Only a butterfly has a second result.
    output logic [                  WIDTH-1:0] first,
    output logic [                  WIDTH-1:0] second
);
  localparam int PRODUCT = isa::PRODUCT_LATENCY;
  localparam int FACTOR_BITS = WIDTH == 32 ? 31 : 62;

  // From (-q, q) to [0, q).
  function automatic logic [WIDTH-1:0] raised(input logic [WIDTH-1:0] x, input logic [WIDTH-1:0] q);
    raised = x + (x[WIDTH-1] ? q : '0);
  endfunction

  // Each name ends in the stage that reads it.
  logic [3:0] opcode_0, opcode_1, opcode_14, opcode_15;
  logic [WIDTH-1:0] q_0, q_1, q_14, q_15;
  logic [WIDTH-1:0] carried_1, difference_1, carried_2, carried_14, first_15, second_15, finished_15;
  logic [FACTOR_BITS-1:0] a_1, a_2;
  logic [WIDTH-3:0] b_1, b_2, product_14;
  logic is_signed_0, negative_1, negative_5, negative_14;

  assign {opcode_1, opcode_0} = opcodes[0+:8];
  assign {opcode_15, opcode_14} = opcodes[4*14+:8];
  assign {q_1, q_0} = moduli[0+:2*WIDTH];
  assign {q_15, q_14} = moduli[WIDTH*14+:2*WIDTH];
  assign is_signed_0 = opcode_0 == isa::LIFT || opcode_0 == isa::FRACTION || opcode_0 == isa::ROUND;

  always_ff @(posedge clock)
    if (enable) begin
      // A signed factor enters as its size, and its product is then taken away.
      negative_1 <= is_signed_0 && a[31];
      a_1 <= is_signed_0 ? FACTOR_BITS'(31'(a[31] ? -a[30:0] : a[30:0])) : a[FACTOR_BITS-1:0];
      b_1 <= b;
      difference_1 <= c - a;
      carried_1 <= opcode_0 == isa::ADD || opcode_0 == isa::INVERSE ? c + a - q_0 : c;

      a_2 <= opcode_1 == isa::INVERSE ? FACTOR_BITS'(raised(difference_1, q_1)) : a_1;
      b_2 <= b_1;
      carried_2 <= opcode_1 == isa::SUB ? difference_1 : carried_1;

      // Both of these lie in [-q, q), but for a centred product or a fraction.
      case (opcode_14)
        isa::MULADD, isa::LIFT, isa::FORWARD:
        first_15 <= negative_14 ? carried_14 - WIDTH'(product_14) : carried_14 + WIDTH'(product_14) - q_14;
        isa::CENTRE: first_15 <= WIDTH'(product_14) - (WIDTH'(product_14) > q_14 >> 1 ? q_14 : '0);
        default: first_15 <= carried_14;
      endcase
      second_15 <= opcode_14 == isa::INVERSE ? WIDTH'(product_14) : carried_14 - WIDTH'(product_14);

      case (opcode_15)
        isa::CENTRE, isa::FRACTION, isa::ROUND: first <= finished_15;
        default: first <= raised(first_15, q_15);
      endcase
      second <= raised(second_15, q_15);
    end

  delay_line #(.CYCLES(4)) early_sign (.clock, .enable, .in(negative_1), .out(negative_5));
  delay_line #(.CYCLES(9)) late_sign (.clock, .enable, .in(negative_5), .out(negative_14));

  if (WIDTH == 32) begin : narrow
    montgomery_multiplier multiplier (
        .clock, .enable, .moduli(moduli[WIDTH*2+:WIDTH*PRODUCT]), .reducers(reducers[WIDTH*2+:WIDTH*PRODUCT]),
        .a(a_2), .b(b_2), .product(product_14)
    );
    delay_line #(.WIDTH(WIDTH), .CYCLES(PRODUCT)) carry (.clock, .enable, .in(carried_2), .out(carried_14));

    assign finished_15 = first_15;
  end else begin : wide
    logic [63:0] integer_5, carried_5, carried_6;

    solinas_multiplier multiplier (
        .clock, .enable, .moduli(moduli[WIDTH*2+:WIDTH*PRODUCT]), .reducers(reducers[WIDTH*2+:WIDTH*PRODUCT]),
        .a(a_2), .b(b_2), .integer_product(integer_5), .product(product_14)
    );
    delay_line #(.WIDTH(WIDTH), .CYCLES(3)) early_carry (.clock, .enable, .in(carried_2), .out(carried_5));
    delay_line #(.WIDTH(WIDTH), .CYCLES(8)) late_carry (.clock, .enable, .in(carried_6), .out(carried_14));

    always_ff @(posedge clock)
      if (enable)
        case (opcodes[4*5+:4])
          isa::FRACTION, isa::ROUND: carried_6 <= negative_5 ? carried_5 - integer_5 : carried_5 + integer_5;
          default: carried_6 <= carried_5;
        endcase

    // To round is to add the highest bit that is dropped.
    always_comb
      case (opcode_15)
        isa::CENTRE: finished_15 = {first_15[62:31] + 32'(first_15[30]), first_15[30], first_15[30:0]};
        isa::ROUND: finished_15 = 64'($signed(first_15) >>> isa::FRACTION_BITS) + 64'(first_15[isa::FRACTION_BITS-1]);
        default: finished_15 = first_15;
      endcase
  end
endmodule
