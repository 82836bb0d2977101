//! What a long step says that it needs.

use crate::harness::{Desk, RUN};

/// In a large ring, its nine keys take more than 256 MiB.
const DEEP: &str = "input x: secret in 0 .. 0.5\noutput y = mean(x * sin(arange(256))) ** 65536";

#[test]
fn a_large_need_is_announced() {
    let desk = Desk::with_program(DEEP);
    let outcome = desk.cer("try program.cer --input x=0.5 --log-n 17 --device cpu");
    outcome.exits(0).says(&["note: loading the keys needs", "iB of memory"]);
}

#[test]
fn a_small_one_is_not() {
    let desk = Desk::with_result();
    for line in [&format!("{RUN} --device cpu"), "keygen bundle -o other"] {
        assert_eq!(desk.cer(line).exits(0).stderr, "");
    }
}
