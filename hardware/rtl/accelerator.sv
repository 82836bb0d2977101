// The key-switching accelerator. docs/internals/hardware.md describes it.
//
// The masters of `m_axi_data` lie side by side in each signal: those of channel 0 by stripe, then those of channel 1.
// Every burst is incrementing, has the master's full width and the identifier 0, and writes all its bytes.
module accelerator #(
    // A power of two, from 2 to a 32nd of the ring.
    parameter int LANES = 8,
    parameter int LOG_N = 10,
    // The rows of each of the scratchpad's eight banks.
    parameter int BANK_ROWS = 2048,
    // The masters that share a row, so that none is wider than 512 bits.
    parameter int STRIPES = (LANES + 15) / 16,
    localparam int MASTERS = isa::CHANNELS * STRIPES,
    localparam int DATA = isa::CHANNELS * 32 * LANES
) (
    input  logic ap_clk, ap_rst_n,
    // Vitis fixes the name.
    /* verilator lint_off SYMRSVDWORD */
    output logic interrupt,
    /* verilator lint_on SYMRSVDWORD */

    input  logic s_axi_control_awvalid, s_axi_control_wvalid, s_axi_control_bready,
    input  logic s_axi_control_arvalid, s_axi_control_rready,
    output logic s_axi_control_awready, s_axi_control_wready, s_axi_control_bvalid,
    output logic s_axi_control_arready, s_axi_control_rvalid,
    input  logic [11:0] s_axi_control_awaddr, s_axi_control_araddr,
    input  logic [31:0] s_axi_control_wdata,
    input  logic [3:0] s_axi_control_wstrb,
    output logic [31:0] s_axi_control_rdata,
    output logic [1:0] s_axi_control_bresp, s_axi_control_rresp,

    output logic m_axi_code_arvalid, m_axi_code_rready,
    input  logic m_axi_code_arready, m_axi_code_rvalid,
    output logic [63:0] m_axi_code_araddr,
    output logic [7:0] m_axi_code_arlen,
    input  logic [511:0] m_axi_code_rdata,
    input  logic [1:0] m_axi_code_rresp,

    output logic [MASTERS-1:0] m_axi_data_arvalid, m_axi_data_rready,
    output logic [MASTERS-1:0] m_axi_data_awvalid, m_axi_data_wvalid, m_axi_data_wlast, m_axi_data_bready,
    input  logic [MASTERS-1:0] m_axi_data_arready, m_axi_data_rvalid,
    input  logic [MASTERS-1:0] m_axi_data_awready, m_axi_data_wready, m_axi_data_bvalid,
    output logic [64*MASTERS-1:0] m_axi_data_araddr, m_axi_data_awaddr,
    output logic [8*MASTERS-1:0] m_axi_data_arlen, m_axi_data_awlen,
    input  logic [2*MASTERS-1:0] m_axi_data_rresp, m_axi_data_bresp,
    input  logic [DATA-1:0] m_axi_data_rdata,
    output logic [DATA-1:0] m_axi_data_wdata
);
  localparam int ROW = 32 * LANES;
  localparam int REQUEST = wires::REQUEST_BITS;
  // Where each unit's ports of the scratchpad begin. The compute units have the first.
  localparam int NETWORK_READ = wires::COMPUTE_READS;
  localparam int NETWORK_WRITE = wires::COMPUTE_WRITES;
  localparam int HBM_READ = NETWORK_READ + wires::NETWORK_READS;
  localparam int HBM_WRITE = NETWORK_WRITE + wires::NETWORK_WRITES;
  localparam int READS = HBM_READ + isa::CHANNELS;
  localparam int WRITES = HBM_WRITE + isa::CHANNELS;
  localparam logic [63:0] GEOMETRY = 64'(BANK_ROWS) << 32 | 64'(STRIPES) << 24 | 64'(LOG_N) << 16 | 64'(LANES);

  logic reset, start, running, stopping, done;
  logic [3:0] fault;
  logic [31:0] length, issued;
  logic [63:0] code, cycles, stalls;
  logic [64*STRIPES-1:0] bases;

  always_ff @(posedge ap_clk) reset <= !ap_rst_n;

  assign {s_axi_control_bresp, s_axi_control_rresp} = '0;

  control_registers #(.STRIPES(STRIPES), .GEOMETRY(GEOMETRY)) control (
      .clock(ap_clk), .reset, .awvalid(s_axi_control_awvalid), .awready(s_axi_control_awready),
      .awaddr(s_axi_control_awaddr), .wvalid(s_axi_control_wvalid), .wready(s_axi_control_wready),
      .wdata(s_axi_control_wdata), .wstrb(s_axi_control_wstrb), .bvalid(s_axi_control_bvalid),
      .bready(s_axi_control_bready), .arvalid(s_axi_control_arvalid), .arready(s_axi_control_arready),
      .araddr(s_axi_control_araddr), .rvalid(s_axi_control_rvalid), .rready(s_axi_control_rready),
      .rdata(s_axi_control_rdata), .interrupt, .start, .code, .length, .bases, .running, .done, .fault, .issued,
      .cycles, .stalls
  );

  isa::instruction_t next, instruction;
  logic next_valid, next_damaged, pop, fetch_idle, fetch_failed;
  logic start_compute, start_network, compute_busy, network_busy;
  logic [isa::QUEUES-1:0] start_transfer, transfer_done, transfer_failed;

  instruction_fetch fetch (
      .clock(ap_clk), .reset(reset || !running), .base(code), .length, .stop(stopping), .idle(fetch_idle),
      .failed(fetch_failed), .valid(next_valid), .instruction(next), .damaged(next_damaged), .pop,
      .arvalid(m_axi_code_arvalid), .arready(m_axi_code_arready), .araddr(m_axi_code_araddr),
      .arlen(m_axi_code_arlen), .rvalid(m_axi_code_rvalid), .rready(m_axi_code_rready), .rdata(m_axi_code_rdata),
      .rresp(m_axi_code_rresp)
  );
  scheduler sequencer (
      .clock(ap_clk), .reset, .start, .length, .running, .stopping, .done, .fault, .issued, .cycles, .stalls,
      .next_valid, .next, .next_damaged, .pop, .instruction, .start_compute, .start_network, .start_transfer,
      .transfer_done, .bus_failed(fetch_failed || transfer_failed != 0),
      .units_busy(compute_busy || network_busy || start_compute || start_network || !fetch_idle)
  );

  logic [READS*REQUEST-1:0] read_requests;
  logic [WRITES*REQUEST-1:0] write_requests;
  logic [READS*ROW-1:0] read;
  logic [WRITES*ROW-1:0] written;
  logic [isa::CHANNELS-1:0] read_grants, write_grants;

  scratchpad #(.LANES(LANES), .LOG_N(LOG_N), .BANK_ROWS(BANK_ROWS), .READS(READS), .WRITES(WRITES)) memory (
      .clock(ap_clk), .reset, .read_requests, .read_grants, .read, .write_requests, .write_grants, .written
  );
  compute_array #(.LANES(LANES), .LOG_N(LOG_N)) compute (
      .clock(ap_clk), .reset, .start(start_compute), .instruction, .busy(compute_busy),
      .read_requests(read_requests[REQUEST*NETWORK_READ-1:0]), .read(read[ROW*NETWORK_READ-1:0]),
      .write_requests(write_requests[REQUEST*NETWORK_WRITE-1:0]), .written(written[ROW*NETWORK_WRITE-1:0])
  );
  permutation_network #(.LANES(LANES), .LOG_N(LOG_N)) network (
      .clock(ap_clk), .reset, .start(start_network), .instruction, .busy(network_busy),
      .read_requests(read_requests[REQUEST*HBM_READ-1:REQUEST*NETWORK_READ]),
      .read(read[ROW*HBM_READ-1:ROW*NETWORK_READ]),
      .write_requests(write_requests[REQUEST*HBM_WRITE-1:REQUEST*NETWORK_WRITE]),
      .written(written[ROW*HBM_WRITE-1:ROW*NETWORK_WRITE])
  );
  gather_scatter #(.LANES(LANES), .LOG_N(LOG_N), .STRIPES(STRIPES)) transfers (
      .clock(ap_clk), .reset, .bases, .start(start_transfer), .instruction, .done(transfer_done),
      .failed(transfer_failed), .read_requests(read_requests[REQUEST*READS-1:REQUEST*HBM_READ]), .read_grants,
      .read(read[ROW*READS-1:ROW*HBM_READ]), .write_requests(write_requests[REQUEST*WRITES-1:REQUEST*HBM_WRITE]),
      .write_grants, .written(written[ROW*WRITES-1:ROW*HBM_WRITE]),
      .arvalid(m_axi_data_arvalid), .arready(m_axi_data_arready), .araddr(m_axi_data_araddr), .arlen(m_axi_data_arlen),
      .rvalid(m_axi_data_rvalid), .rready(m_axi_data_rready), .rdata(m_axi_data_rdata), .rresp(m_axi_data_rresp),
      .awvalid(m_axi_data_awvalid), .awready(m_axi_data_awready), .awaddr(m_axi_data_awaddr), .awlen(m_axi_data_awlen),
      .wvalid(m_axi_data_wvalid), .wready(m_axi_data_wready), .wdata(m_axi_data_wdata), .wlast(m_axi_data_wlast),
      .bvalid(m_axi_data_bvalid), .bready(m_axi_data_bready), .bresp(m_axi_data_bresp)
  );
endmodule
