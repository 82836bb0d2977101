// Offers one transfer to several receivers, each of which takes it in its own time.
module stream_fork #(
    parameter int WAYS = 1
) (
    input  logic            clock,
    input  logic            reset,
    input  logic            offered,
    // The last of them takes it now.
    output logic            taken,
    output logic [WAYS-1:0] valid,
    input  logic [WAYS-1:0] ready
);
  logic [WAYS-1:0] served;

  assign valid = offered ? ~served : '0;
  assign taken = offered && &(served | ready);

  always_ff @(posedge clock) served <= reset || taken ? '0 : served | (valid & ready);
endmodule
