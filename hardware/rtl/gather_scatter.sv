// The gather-scatter unit: for each channel a queue of loads and one of stores, on STRIPES masters of AXI4.
module gather_scatter #(
    parameter int LANES = 4,
    parameter int LOG_N = 10,
    parameter int STRIPES = 1,
    localparam int MASTERS = isa::CHANNELS * STRIPES,
    localparam int DATA = isa::CHANNELS * 32 * LANES
) (
    input  logic                                         clock,
    input  logic                                         reset,
    input  logic [                       64*STRIPES-1:0] bases,
    input  logic [                      isa::QUEUES-1:0] start,
    input  isa::instruction_t                            instruction,
    output logic [                      isa::QUEUES-1:0] done,
    output logic [                      isa::QUEUES-1:0] failed,
    output logic [isa::CHANNELS*wires::REQUEST_BITS-1:0] read_requests,
    input  logic [                    isa::CHANNELS-1:0] read_grants,
    input  logic [                             DATA-1:0] read,
    output logic [isa::CHANNELS*wires::REQUEST_BITS-1:0] write_requests,
    input  logic [                    isa::CHANNELS-1:0] write_grants,
    output logic [                             DATA-1:0] written,
    output logic [MASTERS-1:0] arvalid, rready, awvalid, wvalid, wlast, bready,
    input  logic [MASTERS-1:0] arready, rvalid, awready, wready, bvalid,
    output logic [64*MASTERS-1:0] araddr, awaddr,
    output logic [8*MASTERS-1:0] arlen, awlen,
    input  logic [2*MASTERS-1:0] rresp, bresp,
    input  logic [DATA-1:0] rdata,
    output logic [DATA-1:0] wdata
);
  localparam int ROW = 32 * LANES;
  localparam int REQUEST = wires::REQUEST_BITS;

  for (genvar i = 0; i < isa::CHANNELS; i++) begin : channels
    localparam int FIRST = STRIPES * i;

    gather #(.LANES(LANES), .LOG_N(LOG_N), .STRIPES(STRIPES)) loads (
        .clock, .reset, .bases, .start(start[2*i]), .instruction, .done(done[2*i]), .failed(failed[2*i]),
        .request(write_requests[REQUEST*i+:REQUEST]), .grant(write_grants[i]), .written(written[ROW*i+:ROW]),
        .arvalid(arvalid[FIRST+:STRIPES]), .arready(arready[FIRST+:STRIPES]),
        .araddr(araddr[64*FIRST+:64*STRIPES]), .arlen(arlen[8*FIRST+:8*STRIPES]),
        .rvalid(rvalid[FIRST+:STRIPES]), .rready(rready[FIRST+:STRIPES]),
        .rdata(rdata[ROW*i+:ROW]), .rresp(rresp[2*FIRST+:2*STRIPES])
    );
    scatter #(.LANES(LANES), .LOG_N(LOG_N), .STRIPES(STRIPES)) stores (
        .clock, .reset, .bases, .start(start[2*i+1]), .instruction, .done(done[2*i+1]), .failed(failed[2*i+1]),
        .request(read_requests[REQUEST*i+:REQUEST]), .grant(read_grants[i]), .read(read[ROW*i+:ROW]),
        .awvalid(awvalid[FIRST+:STRIPES]), .awready(awready[FIRST+:STRIPES]),
        .awaddr(awaddr[64*FIRST+:64*STRIPES]), .awlen(awlen[8*FIRST+:8*STRIPES]),
        .wvalid(wvalid[FIRST+:STRIPES]), .wready(wready[FIRST+:STRIPES]),
        .wdata(wdata[ROW*i+:ROW]), .wlast(wlast[FIRST+:STRIPES]),
        .bvalid(bvalid[FIRST+:STRIPES]), .bready(bready[FIRST+:STRIPES]), .bresp(bresp[2*FIRST+:2*STRIPES])
    );
  end
endmodule
