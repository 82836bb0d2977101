// One bank of the scratchpad: ROWS rows of a 64-bit word for each lane, with a port that reads and one that writes.
// The two halves of the words have their own addresses, so that any two limbs can share a pass.
module bank #(
    parameter int LANES = 4,
    parameter int ROWS  = 256
) (
    input  logic                      clock,
    input  logic [               1:0] write,
    input  logic [2*$clog2(ROWS)-1:0] write_addresses,
    input  logic [      64*LANES-1:0] in,
    input  logic [               1:0] read,
    input  logic [2*$clog2(ROWS)-1:0] read_addresses,
    output logic [      64*LANES-1:0] out,
    // For assertions alone: what each row is, and what its reader takes it for.
    /* verilator lint_off UNUSEDSIGNAL */
    input  logic                      reset,
    input  logic [              31:0] write_tags,
    input  logic [              31:0] read_tags
    /* verilator lint_on UNUSEDSIGNAL */
);
  localparam int BITS = $clog2(ROWS);

  for (genvar half = 0; half < 2; half++) begin : halves
    logic [BITS-1:0] write_address, read_address;

    assign write_address = write_addresses[BITS*half+:BITS];
    assign read_address  = read_addresses[BITS*half+:BITS];

    ram #(.WIDTH(32 * LANES), .DEPTH(ROWS)) rows (
        .clock, .write(write[half]), .write_address, .in(in[32*LANES*half+:32*LANES]),
        .read(read[half]), .read_address, .out(out[32*LANES*half+:32*LANES])
    );

`ifndef SYNTHESIS
    // One check finds a read that comes too soon, a write that came too soon, and a limb sought in the wrong bank.
    logic [15:0] tags[ROWS];

    always_ff @(posedge clock) begin
      if (write[half]) tags[write_address] <= write_tags[16*half+:16];
      assert (reset || !read[half] || tags[read_address] == read_tags[16*half+:16])
      else $error("hazard: a row is read as %h, but holds %h", read_tags[16*half+:16], tags[read_address]);
    end
`endif
  end
endmodule
