//! The flags of `compile`.

use cer_compiler::STAGES;

use crate::harness::{Desk, SHOP};

#[test]
fn every_ir_is_printed_after_each_of_its_passes() {
    let desk = Desk::with_program(SHOP);
    for (ir, passes) in STAGES {
        let line = format!("compile program.cer --emit {ir}");
        let texts: Vec<_> = passes.iter().map(|pass| desk.ok(&format!("{line} --after {pass}"))).collect();
        assert!(texts.iter().all(|text| text.lines().count() > 3), "{ir}");
        assert_eq!(texts.last(), Some(&desk.ok(&line)));
        assert_eq!(desk.json(&line)[ir].as_str().map(str::trim_end), texts.last().map(|text| text.trim_end()));
    }
    let limbs = |pass| desk.ok(&format!("compile program.cer --emit limb --after {pass}"));
    assert_ne!(limbs("lower"), limbs("vertical-fusion"));
    desk.refuses("compile program.cer --emit poly --after pack", &["`pack`", "lower"]);
}

#[test]
fn the_emitted_cuda_is_the_bundles() {
    let desk = Desk::with_program(SHOP);
    assert_eq!(desk.ok("compile program.cer --emit cuda -o bundle"), desk.text("bundle/kernels.cu"));
}

#[test]
fn an_early_ir_is_printed_even_if_a_later_pass_refuses() {
    let desk = Desk::with_program("input x: secret in -1 .. 1\noutput y = x * x within 1e-30\n");
    let outcome = desk.cer("compile program.cer --emit tensor").exits(0).says(&["warning", "program.cer:2:12"]);
    assert!(!outcome.stdout.is_empty());
    desk.refuses("compile program.cer --emit plan", &["program.cer:2:12"]);
    desk.refuses("compile program.cer --emit tensor -o bundle", &["program.cer:2:12"]);
}

#[test]
fn the_decisions_are_printed_as_json() {
    let desk = Desk::with_program(SHOP);
    let printed: serde_json::Value = serde_json::from_str(&desk.ok("compile program.cer --emit decisions")).unwrap();
    assert_eq!(desk.json("compile program.cer --emit decisions -o bundle")["decisions"], printed);
    assert_eq!(desk.json("inspect bundle")["parameters"]["log_n"], printed["chain"]["parameters"]["log_n"]);
    desk.refuses("compile program.cer --emit decisions --after pack", &["--after"]);
}

#[test]
fn compiling_twice_gives_the_same_bytes() {
    let desk = Desk::with_program(SHOP);
    desk.ok("compile program.cer -o bundle");
    let first = desk.snapshot();
    desk.ok("compile program.cer -o bundle");
    assert_eq!(desk.snapshot(), first);
}

#[test]
fn constants_rings_and_machines_can_be_chosen() {
    let desk = Desk::with_program(SHOP);
    let inputs = "--input price=[1,2,4] --input amount=[0,0,0] --input discount=0";
    assert_eq!(desk.json(&format!("eval program.cer {inputs} --set tax=1"))["outputs"]["gross"][2], 8.0);
    let compile = |flags: &str| format!("compile program.cer -o bundle {flags}");
    assert_eq!(desk.json(&compile("--log-n 15"))["parameters"]["log_n"], 15);
    let modelled = |machine| desk.json(&compile(machine))["seconds"]["modelled"].as_f64().unwrap();
    assert!(modelled("--machine h100") < modelled("--machine cpu"));
    desk.refuses(&compile("--set vat=1"), &["vat"]);
    desk.refuses(&compile("--log-n 12"), &["2^12"]);
    desk.refuses(&compile("--machine abacus"), &["abacus", "h100"]);
}

#[test]
fn a_program_that_needs_another_client_is_not_compatible() {
    let desk = Desk::with_keys(SHOP);
    desk.write("deeper.cer", SHOP.replace("price * (1 + tax)", "(price / 10) ** 32"));
    desk.write("wider.cer", SHOP.replace("0 .. 5", "0 .. 6"));
    for program in ["deeper.cer", "wider.cer", "program.cer --set tax=100"] {
        desk.refuses(&format!("compile {program} -o new --compatible bundle/client.json"), &["--compatible"]);
    }
}

#[test]
fn source_may_be_utf_16() {
    let desk = Desk::empty();
    desk.write(
        "p.cer",
        "\u{feff}# Größe\r\noutput y = 2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    assert_eq!(desk.json("eval p.cer")["outputs"]["y"], 2.0);
}
