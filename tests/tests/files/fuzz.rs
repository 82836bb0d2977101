//! The fuzz targets on their seeds, on all that they once failed on, and on seeded changes to those.

use cer_tests::damage::damage;
use cer_tests::fuzz::Target;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

fn exercise(name: &str, cases: usize, change: fn(&mut Vec<u8>, &[u8], &mut StdRng)) {
    let rounds = std::env::var("CER_FUZZ_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let (target, cases, rng) = (Target::named(name), cases * rounds, &mut StdRng::seed_from_u64(rounds as u64));
    let seeds = (target.seeds)();
    seeds.iter().for_each(|seed| assert!((target.run)(seed), "{}", String::from_utf8_lossy(seed)));
    target.findings().iter().for_each(|input| _ = (target.run)(input));
    let accepts = |_: &usize| {
        let mut input = seeds.choose(rng).unwrap().clone();
        change(&mut input, seeds.choose(rng).unwrap(), rng);
        let accepted = std::panic::catch_unwind(|| (target.run)(&input));
        accepted.unwrap_or_else(|_| panic!("it fails on b\"{}\"", input.escape_ascii()))
    };
    let accepted = (0..cases).filter(accepts).count();
    assert!((cases / 100..cases * 9 / 10).contains(&accepted), "{accepted} of {cases} are accepted");
}

fn add_edits(script: &mut Vec<u8>, _: &[u8], rng: &mut StdRng) {
    script.extend((0..6 * rng.random_range(1..3)).map(|_| rng.random::<u8>()));
}

#[test]
fn source() {
    exercise("source", 1_000, damage);
}

#[test]
fn onnx() {
    exercise("onnx", 3_000, damage);
}

#[test]
fn data() {
    exercise("data", 3_000, damage);
}

#[test]
fn bundle() {
    exercise("bundle", 600, |script, other, rng| {
        script[0] = rng.random();
        add_edits(script, other, rng);
    });
}

#[test]
fn keys() {
    exercise("keys", 1_000, add_edits);
}
