// The AXI4-Lite slave of a Vitis RTL kernel, with the protocol ap_ctrl_hs. docs/internals/hardware.md has the map.
module control_registers #(
    parameter int STRIPES = 1,
    parameter logic [63:0] GEOMETRY = 0
) (
    input  logic                  clock,
    input  logic                  reset,
    input  logic                  awvalid,
    output logic                  awready,
    input  logic [          11:0] awaddr,
    input  logic                  wvalid,
    output logic                  wready,
    input  logic [          31:0] wdata,
    input  logic [           3:0] wstrb,
    output logic                  bvalid,
    input  logic                  bready,
    input  logic                  arvalid,
    output logic                  arready,
    input  logic [          11:0] araddr,
    output logic                  rvalid,
    input  logic                  rready,
    output logic [          31:0] rdata,
    output logic                  interrupt,
    output logic                  start,
    output logic [          63:0] code,
    output logic [          31:0] length,
    output logic [64*STRIPES-1:0] bases,
    input  logic                  running,
    input  logic                  done,
    input  logic [           3:0] fault,
    input  logic [          31:0] issued,
    input  logic [          63:0] cycles,
    input  logic [          63:0] stalls
);
  localparam logic [11:0] CONTROL = 12'h00, GLOBAL_ENABLE = 12'h04, ENABLE = 12'h08, STATUS = 12'h0c;
  localparam logic [11:0] CODE = 12'h10, LENGTH = 12'h18, FAULT = 12'h20, ISSUED = 12'h24;
  localparam logic [11:0] CYCLES = 12'h28, STALLS = 12'h30, SHAPE = 12'h38, BASES = 12'h40;

  logic [11:0] address;
  logic [31:0] mask;
  logic writes, reads, ap_start, ap_done, global_enable;
  // Bit 0 is for ap_done and bit 1 for ap_ready, which come together.
  logic [1:0] enable, status;

  function automatic logic [31:0] merged(input logic [31:0] old, input logic [31:0] data, input logic [31:0] bits);
    merged = old & ~bits | data & bits;
  endfunction

  assign awready = !reset && !wready && !bvalid;
  assign arready = !reset && !rvalid;
  assign writes = wvalid && wready;
  assign reads = arvalid && arready;
  assign mask = {{8{wstrb[3]}}, {8{wstrb[2]}}, {8{wstrb[1]}}, {8{wstrb[0]}}};
  assign start = ap_start && !running;
  assign interrupt = global_enable && status != 0;

  always_ff @(posedge clock) begin
    if (awvalid && awready) {wready, address} <= {1'b1, awaddr};
    if (writes) {wready, bvalid} <= 2'b01;
    if (bvalid && bready) bvalid <= 0;

    if (writes && wstrb[0]) begin
      if (address == CONTROL && wdata[0]) ap_start <= 1;
      if (address == GLOBAL_ENABLE) global_enable <= wdata[0];
      if (address == ENABLE) enable <= wdata[1:0];
      if (address == STATUS) status <= status ^ wdata[1:0];
    end
    // The arguments stand still during a run.
    if (writes && !running) begin
      if (address == CODE) code[31:0] <= merged(code[31:0], wdata, mask);
      if (address == CODE + 4) code[63:32] <= merged(code[63:32], wdata, mask);
      if (address == LENGTH) length <= merged(length, wdata, mask);
      for (int i = 0; i < 2 * STRIPES; i++)
      if (address == BASES + 12'(4 * i)) bases[32*i+:32] <= merged(bases[32*i+:32], wdata, mask);
    end

    if (rready) rvalid <= 0;
    if (reads) begin
      rvalid <= 1;
      case (araddr)
        CONTROL: rdata <= {28'd0, ap_done, !running && !ap_start, ap_done, ap_start};
        GLOBAL_ENABLE: rdata <= 32'(global_enable);
        ENABLE: rdata <= 32'(enable);
        STATUS: rdata <= 32'(status);
        CODE: rdata <= code[31:0];
        CODE + 4: rdata <= code[63:32];
        LENGTH: rdata <= length;
        FAULT: rdata <= 32'(fault);
        ISSUED: rdata <= issued;
        CYCLES: rdata <= cycles[31:0];
        CYCLES + 4: rdata <= cycles[63:32];
        STALLS: rdata <= stalls[31:0];
        STALLS + 4: rdata <= stalls[63:32];
        SHAPE: rdata <= GEOMETRY[31:0];
        SHAPE + 4: rdata <= GEOMETRY[63:32];
        default: rdata <= 0;
      endcase
      for (int i = 0; i < 2 * STRIPES; i++) if (araddr == BASES + 12'(4 * i)) rdata <= bases[32*i+:32];
      if (araddr == CONTROL) ap_done <= 0;
    end

    if (done) {ap_start, ap_done, status} <= {2'b01, status | enable};
    if (reset) {wready, bvalid, rvalid, ap_start, ap_done, global_enable, enable, status} <= '0;
  end
endmodule
