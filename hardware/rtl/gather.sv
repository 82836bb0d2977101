// Loads limbs from HBM, in order, on the read channels of AXI4. It repeats the words of a periodic plaintext.
module gather #(
    parameter int LANES   = 4,
    parameter int LOG_N   = 10,
    parameter int STRIPES = 1
) (
    input  logic                           clock,
    input  logic                           reset,
    input  logic [         64*STRIPES-1:0] bases,
    input  logic                           start,
    /* verilator lint_off UNUSEDSIGNAL */
    input  isa::instruction_t              instruction,
    /* verilator lint_on UNUSEDSIGNAL */
    output logic                           done,
    output logic                           failed,
    output logic [wires::REQUEST_BITS-1:0] request,
    input  logic                           grant,
    output logic [           32*LANES-1:0] written,
    output logic [            STRIPES-1:0] arvalid,
    input  logic [            STRIPES-1:0] arready,
    output logic [         64*STRIPES-1:0] araddr,
    output logic [          8*STRIPES-1:0] arlen,
    input  logic [            STRIPES-1:0] rvalid,
    output logic [            STRIPES-1:0] rready,
    input  logic [           32*LANES-1:0] rdata,
    input  logic [          2*STRIPES-1:0] rresp
);
  localparam int LOG_LANES = $clog2(LANES);
  localparam logic [15:0] LAST_ROW = 16'((1 << LOG_N) / LANES - 1);
  localparam int BUFFERED = 4;

  burst_generator #(.STRIPES(STRIPES), .BYTES(4 * LANES / STRIPES)) bursts (
      .clock, .reset, .bases, .start, .address(instruction.address), .last_row(LAST_ROW >> instruction.shift),
      .valid(arvalid), .ready(arready), .addresses(araddr), .lengths(arlen)
  );

  logic [31:0] new_limb, limb;
  logic [LOG_LANES-1:0] new_word, word, first;
  logic [4:0] shift;
  logic [$clog2(isa::QUEUE_DEPTH):0] queued;

  assign new_limb = 32'(instruction.results);
  assign new_word = LOG_LANES'(instruction.word);

  fifo #(.WIDTH(32 + LOG_LANES + 5), .DEPTH(isa::QUEUE_DEPTH)) transfers (
      .clock, .reset, .push(start), .in({new_limb, new_word, instruction.shift}),
      .pop(done), .out({limb, word, shift}), .count(queued)
  );

  // A row arrives when all its stripes have.
  logic arrives, is_spent;
  logic [15:0] row;
  logic [32*LANES-1:0] oldest;
  logic [$clog2(BUFFERED):0] buffered;

  assign arrives = &rvalid && !buffered[$clog2(BUFFERED)];
  assign rready = {STRIPES{arrives}};
  assign failed = arrives && rresp != 0;
  assign is_spent = (~row & LAST_ROW & ~(16'hffff << shift)) == 0;
  assign first = word | LOG_LANES'((32'(row) << LOG_LANES) >> shift);

  fifo #(.WIDTH(32 * LANES), .DEPTH(BUFFERED)) rows (
      .clock, .reset, .push(arrives), .in(rdata), .pop(grant && is_spent), .out(oldest), .count(buffered)
  );
  word_repeater #(.LANES(LANES)) repeater (.in(oldest), .first, .shift, .out(written));

  assign request = {15'd0, queued != 0 && buffered != 0, limb, row};
  assign done = grant && row == LAST_ROW;

  always_ff @(posedge clock) begin
    if (grant) row <= (row + 1) & LAST_ROW;
    if (reset) row <= 0;
  end
endmodule
