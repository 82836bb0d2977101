// Reads the binary from HBM ahead of the scheduler, one instruction in a beat, and checks the parity of each.
module instruction_fetch (
    input  logic              clock,
    // Held between runs.
    input  logic              reset,
    input  logic [      63:0] base,
    input  logic [      31:0] length,
    // Asks for no more. The fetch is idle once what it has asked for has come.
    input  logic              stop,
    output logic              idle,
    output logic              failed,
    output logic              valid,
    output isa::instruction_t instruction,
    output logic              damaged,
    input  logic              pop,
    output logic              arvalid,
    input  logic              arready,
    output logic [      63:0] araddr,
    output logic [       7:0] arlen,
    input  logic              rvalid,
    output logic              rready,
    input  logic [     511:0] rdata,
    input  logic [       1:0] rresp
);
  localparam int DEPTH = 64;
  localparam int BURST = isa::BURST_ROWS;

  logic [31:0] requested, received, popped, left, folded;
  logic [$clog2(DEPTH):0] count;

  always_comb begin
    folded = received;
    for (int word = 0; word < 16; word++) folded = folded ^ rdata[32*word+:32];
  end

  fifo #(.WIDTH(isa::INSTRUCTION_BITS + 1), .DEPTH(DEPTH)) instructions (
      .clock, .reset, .push(rvalid), .in({folded[31:16] != folded[15:0], rdata[isa::INSTRUCTION_BITS-1:0]}), .pop,
      .out({damaged, instruction}), .count
  );

  // A burst is asked for only when it has room, so every beat can be taken.
  assign rready = 1;
  assign left = length - requested;
  assign araddr = base + (64'(requested) << 6);
  assign arlen = 8'(left < BURST ? left - 1 : BURST - 1);
  assign valid = count != 0;
  assign failed = rvalid && rresp != 0;
  assign idle = !arvalid && received == requested;

  always_ff @(posedge clock) begin
    if (!arvalid) arvalid <= !stop && left != 0 && requested - popped <= DEPTH - BURST;
    else if (arready) {arvalid, requested} <= {1'b0, requested + 32'(arlen) + 32'd1};
    if (rvalid) received <= received + 1;
    if (pop) popped <= popped + 1;
    if (reset) {arvalid, requested, received, popped} <= '0;
  end
endmodule
