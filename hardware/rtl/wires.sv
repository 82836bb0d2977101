// What the modules pass between them, apart from instructions.
package wires;
  // One row of a limb in the scratchpad. `limb` is an isa::operand_t, whose top bit says whether there is a request.
  typedef struct packed {
    logic [14:0] unused;
    logic [32:0] limb;
    logic [15:0] row;
  } request_t;
  localparam int REQUEST_BITS = 64;

  // The scratchpad's ports that the static schedule keeps apart. The gather-scatter unit has one more for each channel.
  localparam int COMPUTE_READS = 6;
  localparam int COMPUTE_WRITES = 4;
  localparam int NETWORK_READS = 3;
  localparam int NETWORK_WRITES = 2;
endpackage
