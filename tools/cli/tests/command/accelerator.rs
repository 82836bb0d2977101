//! Both methods of key switching and the accelerator, as the command shows them.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{CER, DECRYPT, Desk, Outcome, RUN};

fn number(report: &Value, pointer: &str) -> f64 {
    report.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("{report} has no {pointer}"))
}

/// `own.json` is the U280 but for one field.
fn write_machine(desk: &Desk, field: &str, value: Value) {
    let u280 = std::fs::read_to_string(cer_tests::root().join("compiler/machines/u280.json")).unwrap();
    let mut machine: Value = serde_json::from_str(&u280).unwrap();
    machine["accelerator"][field] = value;
    desk.write("own.json", machine.to_string());
}

#[test]
fn the_simulator_gives_the_cpus_file_under_each_method_and_counts_the_same_without_data() {
    let desk = Desk::with_result();
    let expected = desk.read("result.ct");
    for method in ["hybrid", "klss", "adaptive"] {
        let compile = format!("compile program.cer -o bundle --compatible bundle --key-switch {method}");
        let counts = desk.json(&compile)["counts"].clone();
        assert_eq!(counts["klss_switches"], if method == "klss" { counts["key_switches"].clone() } else { json!(0) });
        let run = desk.json(&format!("{RUN} --device u280-sim"));
        assert!(desk.read("result.ct") == expected && run["device"] == "u280-sim", "{method}");
        assert_eq!(desk.json("inspect bundle --device u280-sim")["simulation"], run["simulation"]);
        assert!(number(&run, "/simulation/primitives/ntt/network") < number(&run, "/simulation/cycles"));
    }
    desk.ok(DECRYPT);
    let levels = desk.json("inspect bundle")["key_switching"].clone();
    assert!(0.0 < number(&levels, "/0/hybrid_seconds") && 0.0 < number(&levels, "/0/klss_seconds"));
    assert!(desk.ok("inspect bundle").contains(", hybrid; each is modelled at "));
    desk.refuses("inspect result.ct --device u280-sim", &["result.ct", "not a bundle"]);
}

#[test]
fn the_machine_is_a_file() {
    let desk = Desk::with_program("input x: secret[8] in -1 .. 1\noutput y = rotate(x * x, 1)");
    let cycles = [256, 16].map(|units| {
        write_machine(&desk, "compute_units", json!(units));
        desk.ok("compile program.cer -o bundle --machine own.json");
        number(&desk.json("inspect bundle --device u280-sim"), "/simulation/cycles")
    });
    assert!(cycles[1] > 4.0 * cycles[0], "{cycles:?}");
    for (field, value, cause) in [
        ("network_words", json!(100), "power of two"),
        ("hertz", json!(0), "out of range"),
        ("lanes", json!(512), "unknown field `lanes`"),
    ] {
        write_machine(&desk, field, value);
        desk.refuses("compile program.cer -o bundle --machine own.json", &["own.json", cause]);
    }
}

#[test]
fn the_benchmark_runs_both_methods_at_each_level() {
    let desk = Desk::empty();
    for (flags, ground) in [("--device cpu --repeat 1", "measured"), ("--device u280-sim --dry-run", "simulated")] {
        let text = desk.ok(&format!("bench key-switch --log-n 14 --levels 4 --digits 1,2 {flags} --json"));
        let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(lines.iter().map(|line| number(line, "/level") as u32).eq([4, 3, 2, 1, 4, 3, 2, 1]), "{text}");
        for (line, method) in lines.iter().flat_map(|line| [(line, "hybrid"), (line, "klss")]) {
            assert!([ground, "modelled"].iter().all(|own| number(line, &format!("/{own}_seconds/{method}")) > 0.0));
            assert_eq!(line["adaptive"], "hybrid");
        }
    }
}

#[test]
fn the_rtl_rotates_as_the_cpu_does_under_each_method_in_the_simulators_cycles() {
    let desk = Desk::empty();
    for method in ["hybrid", "klss"] {
        let bench = |device: &str| desk.json(&format!("bench rot-small --machine u280 --key-switch {method} {device}"));
        let rtl = bench("--device u280-rtl --lanes 8");
        assert_eq!(rtl["digest"], bench("--device cpu --repeat 1")["digest"]);
        assert_eq!(rtl["simulation"], bench("--device u280-sim --lanes 8 --dry-run")["simulation"]);
        let ratio = number(&rtl, "/simulation/cycles") / number(&rtl, "/rtl/cycles");
        assert!((0.95..=1.05).contains(&ratio) && rtl["device"] == "u280-rtl", "{rtl}");
    }
}

#[test]
fn a_binary_runs_on_both_devices_unless_it_is_damaged_or_another_bundles() {
    let desk = Desk::with_result();
    let expected = desk.read("result.ct");
    let assembled = desk.json("assemble bundle --lanes 8 -o shop.u280");
    for device in ["u280-sim", "u280-rtl"] {
        let run = desk.json(&format!("{RUN} --device {device} --binary shop.u280"));
        assert!(desk.read("result.ct") == expected && run["simulation"] == assembled["simulation"], "{device}");
        assert_eq!(run["rtl"].is_object(), device == "u280-rtl");
    }
    let run = format!("{RUN} --device u280-rtl --binary other.u280");
    let bytes = desk.read("shop.u280");
    // The checksum, the plan's hash, the header, an instruction and a table.
    for at in [10, 50, 80, 5000, bytes.len() - 1] {
        let mut damaged = bytes.clone();
        damaged[at] ^= 4;
        desk.write("other.u280", damaged);
        desk.refuses(&run, &["other.u280", "the binary is damaged", "cer assemble"]);
    }
    desk.write("other.u280", "text");
    desk.refuses(&run, &["other.u280", "not a binary"]);
    desk.ok("compile program.cer -o second --compatible bundle --key-switch klss");
    desk.ok("assemble second -o other.u280");
    desk.refuses(&run, &["other.u280", "another bundle"]);
    desk.refuses(&format!("{RUN} --device cpu --binary shop.u280"), &["--device u280-sim"]);
}

#[test]
fn the_assembly_lists_each_instruction_and_the_kernel_passes_the_linter() {
    let desk = Desk::with_program("input x: secret[8] in -1 .. 1\noutput y = rotate(x * x, 1)");
    let listing = desk.ok("compile program.cer -o bundle --machine u280 --key-switch klss --emit assembly");
    assert_eq!(listing, desk.ok("assemble bundle"));
    let opcodes: Vec<_> =
        listing.lines().filter(|line| line.starts_with(' ')).flat_map(|line| line.split_whitespace().nth(1)).collect();
    assert_eq!(
        opcodes.len() as f64,
        number(&desk.json("inspect bundle --device u280-sim"), "/simulation/instructions")
    );
    for opcode in ["load", "store", "permute", "muladd", "lift", "round", "centre", "forward", "inverse", "halt"] {
        assert!(opcodes.contains(&opcode), "{opcode}");
    }
    desk.ok("assemble bundle --lanes 32 --verilog kernel");
    let lint = "--lint-only -Wall -F kernel/files.f --top-module cer_kernel";
    Outcome::of(desk.prepare(Command::new("verilator"), lint)).exits(0);
}

#[test]
fn the_rtl_is_refused_without_verilator_or_for_a_machine_that_it_cannot_be() {
    let desk = Desk::with_result();
    let run = format!("{RUN} --device u280-rtl");
    let mut bare = desk.prepare(Command::new(CER), &run);
    bare.env("PATH", "");
    Outcome::of(bare).exits(1).says(&["`verilator` is missing", "apt-get install verilator"]);
    desk.cer(&format!("{run} --lanes 12")).exits(2).says(&["power of two"]);
    for (field, value, cause) in
        [("bank_rows", 8, "the scratchpad has 128"), ("stages_per_pass", 2, "`stages_per_pass` of 1")]
    {
        write_machine(&desk, field, json!(value));
        desk.ok("compile program.cer -o bundle --compatible bundle --machine own.json");
        desk.refuses(&run, &[cause, "help: "]);
    }
}
