//! The limits of `docs/reference/limits.md`, with a gigabyte of memory. The compiler's own tests have the rest of the language's.

use std::fs::File;
use std::process::Command;

use crate::harness::{CER, Desk, Outcome};

#[track_caller]
fn assert_refused(desk: &Desk, line: &str, words: &[&str]) {
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -d 1048576 && exec \"$@\"", "sh", CER]);
    Outcome::of(desk.prepare(limited, line)).exits(1).says(words);
    assert!(!desk.path("out").exists());
}

#[test]
fn a_program_past_a_limit_is_refused_at_its_place() {
    let brackets = format!("output y = {}x{}", "(".repeat(201), ")".repeat(201));
    let sum = format!("output y = {}x", "x+".repeat(6_000_000));
    for (text, words) in [
        (sum.as_str(), "1000000 operators"),
        (brackets.as_str(), "nested more than 200"),
        ("for i in 0 .. 10000001 { }", "10000000 steps"),
        ("input z: secret[2 ** 29 + 1] in 0 .. 1", "536870912 elements"),
        ("output y = reshape(x, ones([33]))", "32 axes"),
        ("output y = poly(x, ones([4098]))", "4096"),
        ("input a: secret[600, 600] in 0 .. 1; output y = a @ a", "216000000 products"),
        ("output y = x * sum(ones([2 ** 27]))", "1.0 GiB of memory"),
        ("input z: secret[2 ** 26] in 0 .. 1; for i in 0 .. 1000 { x = x + z }; output y = x", "elements in all"),
    ] {
        let desk = Desk::with_program(&format!("input s: secret in 0 .. 1\nlet x = s\n{}", text.replace("; ", "\n")));
        assert_refused(&desk, "compile program.cer -o out", &["program.cer:", words]);
    }
}

#[test]
fn a_huge_file_is_refused_unread() {
    let desk = Desk::empty();
    // It is all a hole, but for the start of a plan with one record.
    let length = 1u64 << 36;
    desk.write("huge", [b"\x89CERplan\x01\0\0\0", &1u64.to_le_bytes()[..], &(length - 44).to_le_bytes()].concat());
    File::options().write(true).open(desk.path("huge")).unwrap().set_len(length).unwrap();
    File::create(desk.path("huge.json")).unwrap().set_len(length).unwrap();
    assert_refused(&desk, "compile huge -o out", &["huge", "16777216 bytes"]);
    assert_refused(&desk, "import huge -o out --range 0..1", &["huge", "2147483648 bytes"]);
    assert_refused(&desk, "inspect huge", &["huge", "of memory"]);
    assert_refused(&desk, "keygen huge.json -o out", &["huge.json", "of memory"]);
}

#[test]
fn memory_that_no_step_foresaw_ends_in_a_message() {
    let desk = Desk::with_program("input x: secret[12000] in 0 .. 1\noutput y = sum(x[:, none] * x[:11000])");
    desk.write("x.json", format!("{:?}", [1; 12000]));
    assert_refused(&desk, "eval program.cer --input x=x.json", &["error: this needs more memory"]);
}
