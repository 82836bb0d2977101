// Issues each instruction in the cycle that the compiler chose. The compute units, the network and the queues of the
// gather-scatter unit then work side by side, so that one limb is permuted while the next is computed on.
//
// Only HBM can be late. The scheduler then waits for whole turns of the banks, which keeps apart the streams that the
// compiler set apart. Passes in flight go on, and every later one moves by the same time, so no hazard can arise.
module scheduler (
    input  logic                   clock,
    input  logic                   reset,
    input  logic                   start,
    input  logic [           31:0] length,
    output logic                   running,
    output logic                   stopping,
    output logic                   done,
    // What the run came to: its fault, the instructions issued, its cycles, and those of them spent waiting for HBM.
    output logic [            3:0] fault,
    output logic [           31:0] issued,
    output logic [           63:0] cycles,
    output logic [           63:0] stalls,
    input  logic                   next_valid,
    input  isa::instruction_t      next,
    input  logic                   next_damaged,
    output logic                   pop,
    output isa::instruction_t      instruction,
    output logic                   start_compute,
    output logic                   start_network,
    output logic [isa::QUEUES-1:0] start_transfer,
    input  logic [isa::QUEUES-1:0] transfer_done,
    input  logic                   bus_failed,
    input  logic                   units_busy
);
  localparam int BITS = isa::COUNT_BITS;

  // The cycles since the last issue, and those since the next was due.
  logic [31:0] waited, late;
  logic [BITS*isa::QUEUES-1:0] awaits;
  logic [isa::QUEUES-1:0] arrived, drained, queue;
  logic [3:0] found;
  logic active, is_due, is_transfer;

  assign awaits = next.awaits;

  for (genvar i = 0; i < isa::QUEUES; i++) begin : queues
    logic [BITS-1:0] begun, ended, lead;

    // The counts wrap round, but never differ by more than a queue holds.
    assign lead = ended - awaits[BITS*i+:BITS];
    assign arrived[i] = lead < BITS'(1 << (BITS - 1));
    assign drained[i] = begun == ended;
    assign queue[i] = is_transfer && {next.channel, next.opcode == isa::STORE} == 2'(i);

    always_ff @(posedge clock) begin
      if (pop && queue[i]) begun <= begun + 1;
      if (transfer_done[i]) ended <= ended + 1;
      if (!running) {begun, ended} <= '0;
    end
  end

  always_comb
    if (bus_failed) found = isa::FAULT_BUS;
    else if (stopping) found = isa::FAULT_NONE;
    else if (issued == length) found = isa::FAULT_END;
    else if (next_valid && next_damaged) found = isa::FAULT_PARITY;
    else if (next_valid && next.opcode > isa::INVERSE) found = isa::FAULT_OPCODE;
    else found = isa::FAULT_NONE;

  // Time starts with the first instruction, whenever that has been fetched.
  assign active = running && !stopping && found == isa::FAULT_NONE;
  assign is_due = next_valid && waited >= next.delay;
  assign late = waited - next.delay;
  assign is_transfer = next.opcode == isa::LOAD || next.opcode == isa::STORE;
  assign pop = active && is_due && (late % isa::HALF_BANKS == 0 || issued == 0) && &arrived;
  assign done = stopping && &drained && !units_busy;

  always_ff @(posedge clock) begin
    if (pop) instruction <= next;
    start_compute  <= pop && next.opcode >= isa::MULADD;
    start_network  <= pop && next.opcode == isa::PERMUTE;
    start_transfer <= pop ? queue : '0;

    if (running) begin
      cycles <= cycles + 1;
      waited <= pop ? 1 : waited + 1;
      if (pop) issued <= issued + 1;
      if (pop && issued != 0) stalls <= stalls + 64'(late);
      if (pop && next.opcode == isa::HALT) stopping <= 1;
      if (found != isa::FAULT_NONE && fault == isa::FAULT_NONE) {stopping, fault} <= {1'b1, found};
    end

    if (reset || start) {fault, issued, cycles, stalls, waited} <= '0;
    if (start) running <= 1;
    if (reset || done) {running, stopping, start_compute, start_network, start_transfer} <= '0;
  end
endmodule
