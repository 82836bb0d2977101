// The addresses of the reorder buffer, which has two pages. Each word of one limb is written at the row that its route
// names, while the limb before is read from the other page in order.
module address_generator #(
    parameter int LANES = 4,
    parameter int LOG_ROWS = 8
) (
    input  logic                          clock,
    input  logic                          reset,
    input  logic                          write,
    input  logic [    LANES*LOG_ROWS-1:0] destinations,
    output logic [LANES*(LOG_ROWS+1)-1:0] write_addresses,
    // The row that is being written completes its limb.
    output logic                          fills,
    output logic                          read,
    output logic [            LOG_ROWS:0] read_address
);
  // Its top bit is the page, as in an address.
  logic [LOG_ROWS:0] written;

  assign fills = write && &written[LOG_ROWS-1:0];

  for (genvar lane = 0; lane < LANES; lane++) begin : lanes
    assign write_addresses[(LOG_ROWS+1)*lane+:LOG_ROWS+1] = {written[LOG_ROWS], destinations[LOG_ROWS*lane+:LOG_ROWS]};
  end

  always_ff @(posedge clock) begin
    if (write) written <= written + 1;
    if (read) read_address <= read_address + 1;
    if (&read_address[LOG_ROWS-1:0]) read <= 0;
    if (fills) read <= 1;
    if (reset) {written, read_address, read} <= '0;
  end
endmodule
