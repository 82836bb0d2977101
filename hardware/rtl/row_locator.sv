// Where the row of a request lies. Row r of a limb is r half banks after its first, and a slot has the same addresses in all.
module row_locator #(
    parameter int LOG_ROWS = 8,
    parameter int ADDRESS_BITS = 8
) (
    /* verilator lint_off UNUSEDSIGNAL */
    input  wires::request_t         request,
    /* verilator lint_on UNUSEDSIGNAL */
    output logic                    wanted,
    output logic [             3:0] bank,
    output logic [ADDRESS_BITS-1:0] address,
    // The limb's version, and what the address does not say of the row.
    output logic [            15:0] tag
);
  // The lag is its reader's concern.
  /* verilator lint_off UNUSEDSIGNAL */
  isa::operand_t limb;
  /* verilator lint_on UNUSEDSIGNAL */

  assign limb = request.limb;
  assign wanted = limb.is_limb;
  assign bank = limb.bank + 4'(request.row);
  assign address = ADDRESS_BITS'((32'(limb.slot) << (LOG_ROWS - 4)) | 32'(request.row) >> 4);
  assign tag = {4'd1, limb.version, 4'(request.row)};
endmodule
