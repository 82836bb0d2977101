// Asks the scratchpad to take one row of a result, for each half that the instruction names.
module row_writer (
    input  logic                             valid,
    input  logic [  2*isa::OPERAND_BITS-1:0] results,
    input  logic [                     15:0] row,
    output logic [2*wires::REQUEST_BITS-1:0] requests
);
  for (genvar half = 0; half < 2; half++) begin : halves
    logic [isa::OPERAND_BITS-1:0] result;

    assign result = results[isa::OPERAND_BITS*half+:isa::OPERAND_BITS];
    assign requests[wires::REQUEST_BITS*half+:wires::REQUEST_BITS] = {15'd0, valid && result[32], result[31:0], row};
  end
endmodule
