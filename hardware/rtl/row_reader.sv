// Streams one source of a pass. It reads `lag` cycles late, and keeps each row until the latest source has caught up.
//
// Row i of the pass is row first + (i & mask) of the limb. Rows that repeat sooner than the banks do are read only once.
module row_reader #(
    parameter int LANES = 4
) (
    input  logic                           clock,
    input  logic                           start,
    input  logic [  isa::OPERAND_BITS-1:0] source,
    input  logic [                   15:0] first,
    input  logic [                   15:0] mask,
    // The pass's rows, the cycles since its start, and the row that is due at the unit three cycles from now.
    input  logic                           running,
    input  logic [                   16:0] rows,
    input  logic [                   16:0] tick,
    input  logic [                    3:0] due,
    output logic [wires::REQUEST_BITS-1:0] request,
    input  logic [           32*LANES-1:0] read,
    output logic [           32*LANES-1:0] out
);
  localparam int KEPT = isa::HALF_BANKS;

  isa::operand_t own;
  logic [15:0] own_first, own_mask;
  logic [16:0] index;
  logic wanted, arriving;
  logic [3:0] arriving_at, leaving_at;
  logic [isa::OPERAND_BITS-1:0] leaving;
  logic [32*LANES-1:0] kept[KEPT];

  // Before the lag has passed, the index wraps round to more than any pass has.
  assign index = tick - 17'(own.lag);
  assign wanted = running && own.is_limb && index < rows && (own_mask >= 16'(KEPT - 1) || index <= 17'(own_mask));
  assign request = {15'd0, wanted, own[31:0], own_first + (index[15:0] & own_mask)};

  always_ff @(posedge clock) begin
    if (start) {own, own_first, own_mask} <= {source, first, mask};
    {arriving, arriving_at} <= {wanted, index[3:0]};
    if (arriving) kept[arriving_at] <= read;
    out <= leaving[32] ? kept[leaving_at] : {LANES{leaving[31:0]}};
  end

  delay_line #(.WIDTH(isa::OPERAND_BITS + 4), .CYCLES(isa::OPERAND_LATENCY - 2)) wait_for_bank (
      .clock, .enable(1'b1), .in({own, due & own_mask[3:0]}), .out({leaving, leaving_at})
  );
endmodule
