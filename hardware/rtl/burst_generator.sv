// Cuts transfers into the bursts of an AXI address channel. It runs ahead of the data, which hides HBM's latency.
//
// Each of the STRIPES masters moves BYTES of every row, from a buffer of its own.
module burst_generator #(
    parameter int STRIPES = 1,
    parameter int BYTES   = 64
) (
    input  logic                  clock,
    input  logic                  reset,
    input  logic [64*STRIPES-1:0] bases,
    input  logic                  start,
    input  logic [          31:0] address,
    // The rows, less one. They are a power of two.
    input  logic [          15:0] last_row,
    output logic [   STRIPES-1:0] valid,
    input  logic [   STRIPES-1:0] ready,
    output logic [64*STRIPES-1:0] addresses,
    output logic [ 8*STRIPES-1:0] lengths
);
  localparam logic [15:0] IN_BURST = 16'(isa::BURST_ROWS - 1);

  logic [31:0] own_address;
  logic [15:0] own_last, row;
  logic [$clog2(isa::QUEUE_DEPTH):0] queued;
  logic taken, is_last;

  assign is_last = (row | IN_BURST) >= own_last;

  fifo #(.WIDTH(48), .DEPTH(isa::QUEUE_DEPTH)) transfers (
      .clock, .reset, .push(start), .in({address, last_row}), .pop(taken && is_last), .out({own_address, own_last}),
      .count(queued)
  );
  stream_fork #(.WAYS(STRIPES)) masters (.clock, .reset, .offered(queued != 0), .taken, .valid, .ready);

  always_ff @(posedge clock) begin
    if (taken) row <= is_last ? '0 : row + 16'(isa::BURST_ROWS);
    if (reset) row <= 0;
  end

  for (genvar i = 0; i < STRIPES; i++) begin : stripes
    assign addresses[64*i+:64] = bases[64*i+:64] + ((64'(own_address) + 64'(row)) << $clog2(BYTES));
    assign lengths[8*i+:8] = 8'(own_last & IN_BURST);
  end
endmodule
