// The instruction set, printed from ../src/isa.rs, which explains it. Do not edit.
package isa;
  localparam int INSTRUCTION_BITS = 510;
  localparam int OPERAND_BITS = 33;
  localparam int HALF_BANKS = 16;
  localparam int CHANNELS = 2;
  localparam int QUEUES = 4;
  localparam int QUEUE_DEPTH = 8;
  localparam int COUNT_BITS = 5;
  localparam int BURST_ROWS = 16;
  localparam int OPERAND_LATENCY = 4;
  localparam int CORE_LATENCY = 16;
  localparam int PRODUCT_LATENCY = 12;
  localparam int NARROW_ZEROS = 11;
  localparam int WIDE_ZEROS = 16;
  localparam int FRACTION_BITS = 54;

  localparam logic [3:0] HALT = 4'd0;
  localparam logic [3:0] LOAD = 4'd1;
  localparam logic [3:0] STORE = 4'd2;
  localparam logic [3:0] PERMUTE = 4'd3;
  localparam logic [3:0] MULADD = 4'd4;
  localparam logic [3:0] LIFT = 4'd5;
  localparam logic [3:0] FRACTION = 4'd6;
  localparam logic [3:0] ROUND = 4'd7;
  localparam logic [3:0] CENTRE = 4'd8;
  localparam logic [3:0] ADD = 4'd9;
  localparam logic [3:0] SUB = 4'd10;
  localparam logic [3:0] FORWARD = 4'd11;
  localparam logic [3:0] INVERSE = 4'd12;

  localparam logic [3:0] FAULT_NONE = 4'd0;
  localparam logic [3:0] FAULT_PARITY = 4'd1;
  localparam logic [3:0] FAULT_OPCODE = 4'd2;
  localparam logic [3:0] FAULT_END = 4'd3;
  localparam logic [3:0] FAULT_BUS = 4'd4;

  typedef struct packed {
    logic [0:0] is_limb;
    logic [7:0] version;
    logic [3:0] lag;
    logic [3:0] bank;
    logic [15:0] slot;
  } operand_t;

  typedef struct packed {
    logic [4:0] shift;
    logic [11:0] word;
    logic [31:0] address;
    logic [0:0] channel;
    logic [4:0] stages;
    logic [4:0] stage;
    logic [41:0] reducers;
    logic [63:0] moduli;
    logic [0:0] wide;
    logic [3:0] skew;
    logic [65:0] results;
    logic [197:0] sources;
    logic [19:0] awaits;
    logic [31:0] delay;
    logic [2:0] account;
    logic [3:0] opcode;
    logic [15:0] parity;
  } instruction_t;
endpackage
