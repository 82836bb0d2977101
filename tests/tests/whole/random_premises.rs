//! Under a false `assume`, calibration or gap a random program is right or flagged, and under a true one right and not
//! flagged. `CER_RANDOM_PROGRAMS=FIRST..END` picks other seeds.

use std::ops::Range;

use cer_compiler::{Options, compile};
use cer_tests::encrypted::{Client, one_thread};
use cer_tests::random_premise::{Case, random_case, random_tie};
use cer_tests::random_program::{Witness, seeds};

/// A few programs in a thousand need more, and would take minutes and most of a small machine's memory.
const MOST_KEY_BYTES: u64 = 1 << 30;

/// The limits of a modulus to try, from about that of a secure ring of 2^15 to that of 2^16.
const MODULUS_BITS: [f64; 4] = [870.0, 1050.0, 1300.0, 1750.0];

/// On the shortest of those chains that will do, so that its guards are bootstrapped too.
fn cramped(seed: u64, case: Case) -> Case {
    let witness = Witness(seed, &case.source);
    let with_bits = |&bits: &f64| Options { most_modulus_bits: Some(bits), log_n: Some(10), ..case.options.clone() };
    let compiles = |options: &Options| compile(case.program.clone(), options, &mut |_, _| {}).is_ok();
    let options = MODULUS_BITS.iter().map(with_bits).find(compiles).unwrap_or(case.options);
    drop(witness);
    Case { options, ..case }
}

/// Gives the numbers of programs that were run, and that had a flag.
fn sweep(usual_seeds: Range<u64>, is_true: bool, case: impl Fn(u64, bool) -> Case) -> (usize, usize) {
    let seeds = seeds(usual_seeds);
    let mut refused = Vec::new();
    let mut faults = Vec::new();
    let mut guarded = 0;
    let mut flagged = 0;
    let mut bootstrapped = 0;
    for seed in seeds.clone() {
        let Case { source, program, options, inputs, expected } = case(seed, is_true);
        let _witness = Witness(seed, &source);
        let bundle = match compile(program.clone(), &options, &mut |_, _| {}) {
            Ok(compiled) if compiled.bundle.spec.key_bytes() > MOST_KEY_BYTES => {
                println!("seed {seed} is left out for the size of its keys");
                refused.push(seed);
                continue;
            }
            Ok(compiled) => compiled.bundle,
            Err(error) => {
                println!("seed {seed} is refused: {}", error.message());
                refused.push(seed);
                continue;
            }
        };
        let client = Client::new(&bundle, &program, &inputs, seed);
        let (outputs, flags) = client.receive(&bundle, &client.run(&bundle, one_thread()));
        guarded += usize::from(!bundle.report.guards.is_empty());
        flagged += usize::from(!flags.is_empty());
        bootstrapped += usize::from(!bundle.report.bootstraps.is_empty());

        for (index, output) in program.outputs.iter().enumerate() {
            let mut errors = outputs[index].zip(&expected.outputs[index], |found, exact| (found - exact).abs());
            if let Some(undecided) = &expected.undecided[index] {
                errors = errors.zip(undecided, |error, mark| error * (1.0 - mark));
            }
            let fault = match flags.iter().find(|flag| flag.output == output.name) {
                Some(flag) => is_true.then(|| flag.reason.clone()),
                None => {
                    (!errors.is_finite() || errors.max() > output.within).then(|| format!("off by {:e}", errors.max()))
                }
            };
            if let Some(fault) = fault {
                println!("seed {seed}: `{}`: {fault}\n{}", output.name, &source[source.find("input").unwrap()..]);
                faults.push(seed);
            }
        }
    }
    let run = seeds.clone().count() - refused.len();
    println!("{run} were run: {guarded} have guards, {bootstrapped} bootstrap, and {flagged} were flagged");
    assert_eq!(faults, [0u64; 0]);
    assert!(refused.len() <= 1 + seeds.count() / 25, "{refused:?} are refused");
    assert!(guarded >= run / 5);
    (run, flagged)
}

#[test]
fn a_false_premise_gives_the_right_result_or_a_flag() {
    let (run, flagged) = sweep(cer_tests::effort(0..24, 0..60), false, random_case);
    assert!(flagged >= run / 10);
}

#[test]
fn a_true_premise_is_never_flagged() {
    assert_eq!(sweep(cer_tests::effort(0..24, 0..60), true, random_case).1, 0);
}

fn sweep_short_chains(is_true: bool, case: fn(u64, bool) -> Case) -> (usize, usize) {
    sweep(cer_tests::effort(0..8, 0..30), is_true, |seed, is_true| cramped(seed, case(seed, is_true)))
}

#[test]
fn on_a_short_chain_a_false_premise_gives_the_right_result_or_a_flag() {
    assert!(sweep_short_chains(false, random_case).1 > 0);
}

#[test]
fn on_a_short_chain_a_true_premise_is_never_flagged() {
    assert_eq!(sweep_short_chains(true, random_case).1, 0);
}

#[test]
fn on_a_short_chain_a_tie_gives_the_right_result_or_a_flag() {
    let (run, flagged) = sweep_short_chains(false, random_tie);
    assert!(flagged >= run / 2);
}

#[test]
fn on_a_short_chain_a_kept_gap_is_never_flagged() {
    assert_eq!(sweep_short_chains(true, random_tie).1, 0);
}
