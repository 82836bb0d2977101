// Stores limbs in HBM, in order, on the write channels of AXI4. A store is done when its last burst has been answered.
module scatter #(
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
    input  logic [           32*LANES-1:0] read,
    output logic [            STRIPES-1:0] awvalid,
    input  logic [            STRIPES-1:0] awready,
    output logic [         64*STRIPES-1:0] awaddr,
    output logic [          8*STRIPES-1:0] awlen,
    output logic [            STRIPES-1:0] wvalid,
    input  logic [            STRIPES-1:0] wready,
    output logic [           32*LANES-1:0] wdata,
    output logic [            STRIPES-1:0] wlast,
    input  logic [            STRIPES-1:0] bvalid,
    output logic [            STRIPES-1:0] bready,
    input  logic [          2*STRIPES-1:0] bresp
);
  localparam int LOG_ROWS = LOG_N - $clog2(LANES);
  localparam int LOG_BURST = $clog2(isa::BURST_ROWS);
  localparam int BUFFERED = 8;

  burst_generator #(.STRIPES(STRIPES), .BYTES(4 * LANES / STRIPES)) bursts (
      .clock, .reset, .bases, .start, .address(instruction.address), .last_row(16'((1 << LOG_ROWS) - 1)),
      .valid(awvalid), .ready(awready), .addresses(awaddr), .lengths(awlen)
  );

  logic [31:0] limb;
  logic [$clog2(isa::QUEUE_DEPTH):0] queued;
  logic [$clog2(BUFFERED):0] buffered;
  logic [LOG_ROWS-1:0] row;
  logic [LOG_BURST-1:0] beat;
  logic [LOG_ROWS-LOG_BURST-1:0] answers;
  logic arriving, sent, answered;

  fifo #(.WIDTH(32), .DEPTH(isa::QUEUE_DEPTH)) transfers (
      .clock, .reset, .push(start), .in(32'(instruction.sources)), .pop(grant && &row), .out(limb), .count(queued)
  );
  fifo #(.WIDTH(32 * LANES), .DEPTH(BUFFERED)) rows (
      .clock, .reset, .push(arriving), .in(read), .pop(sent), .out(wdata), .count(buffered)
  );
  stream_fork #(.WAYS(STRIPES)) masters (
      .clock, .reset, .offered(buffered != 0), .taken(sent), .valid(wvalid), .ready(wready)
  );

  // There must be room for this row, and for one that is on its way.
  assign request = {15'd0, queued != 0 && 32'(buffered) < BUFFERED - 1, limb, 16'(row)};
  assign wlast = {STRIPES{&beat}};
  assign answered = &bvalid;
  assign bready = {STRIPES{answered}};
  assign failed = answered && bresp != 0;
  assign done = answered && &answers;

  always_ff @(posedge clock) begin
    arriving <= grant;
    if (grant) row <= row + 1;
    if (sent) beat <= beat + 1;
    if (answered) answers <= answers + 1;
    if (reset) {arriving, row, beat, answers} <= '0;
  end
endmodule
