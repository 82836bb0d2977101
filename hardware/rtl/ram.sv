// A memory with one port that writes and one that reads. What is read shows a cycle later.
module ram #(
    parameter int WIDTH = 32,
    parameter int DEPTH = 16
) (
    input  logic                     clock,
    input  logic                     write,
    input  logic [$clog2(DEPTH)-1:0] write_address,
    input  logic [        WIDTH-1:0] in,
    input  logic                     read,
    input  logic [$clog2(DEPTH)-1:0] read_address,
    output logic [        WIDTH-1:0] out
);
  logic [WIDTH-1:0] words[DEPTH];

  always_ff @(posedge clock) begin
    if (write) words[write_address] <= in;
    if (read) out <= words[read_address];
  end
endmodule
