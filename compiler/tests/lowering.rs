//! Each pass below the tensor IR: its interpreter gives the same before and after, and its text form is as recorded.

use cer_bundle::clear::Tensor;
use cer_bundle::files::Bundle;
use cer_bundle::plan::interpret::Interpreter;
use cer_bundle::plan::{Action, Schedule};
use cer_bundle::{Basis, Ring, plan};
use cer_compiler::cost::Machine;
use cer_compiler::poly::interpret::Memory;
use cer_compiler::{Ir, Options, Pass, STAGES, ckks, compile, front, limb, poly, tensor};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// A matrix product, a fold, calls, a level drop, a public input and a clear output.
const RICH: &str = "input x: secret[6] in -1 .. 1
input p: public[3] in 0 .. 2
fn layer(v, w) { return (v * w + 1) ** 2 }
let h = x @ (reshape(arange(18), [6, 3]) / 9 - 1) + p
output y = (layer(h, [1, 2, 3]) - layer(h, [3, 1, 2])) * sum(x) within 0.1
output same = x
output clear = p * p
";
const SMALL: &str = "input x: secret[2] in 0 .. 1\noutput y = x * x + rotate(x, 1) * [1, 2] within 0.1\n";

fn options(disabled: &[Pass]) -> Options {
    Options { insecure_test_ring: true, batch: Some(1), disabled: disabled.into(), ..Options::default() }
}

/// Its L2 holds eight limbs of the smallest ring.
fn small_gpu() -> Machine {
    let mut machine = Machine { seconds_per_launch: 0.0, ..Machine::find("h100").unwrap() };
    let gpu = machine.gpu.as_mut().unwrap();
    (gpu.l2_bytes, gpu.cache_batching) = (32 << 10, true);
    machine
}

fn observe(source: &str, options: &Options, mut observer: impl FnMut(&str, Ir)) -> Bundle {
    let program = front::elaborate_text("test.cer", source, &[]).unwrap();
    compile(program, options, &mut observer).unwrap_or_else(|error| panic!("{error}")).bundle
}

fn bundle(source: &str, disabled: &[Pass]) -> Bundle {
    observe(source, &options(disabled), |_, _| {})
}

fn text(source: &str, wanted: (&str, &str)) -> String {
    let mut text = String::new();
    observe(source, &options(&[]), |pass, ir| text.extend(((ir.name(), pass) == wanted).then(|| ir.to_string())));
    text
}

#[test]
fn the_listed_stages_are_those_that_run_and_each_verifies() {
    let mut seen = Vec::new();
    observe(RICH, &options(&[]), |pass, ir| {
        ir.verify().unwrap();
        seen.push((ir.name(), pass.to_owned()));
    });
    let listed = STAGES.iter().flat_map(|&(ir, passes)| passes.iter().map(move |&pass| (ir, pass.to_owned())));
    assert_eq!(seen, listed.collect::<Vec<_>>());
}

#[test]
fn every_ckks_pass_keeps_the_slots() {
    let x = Tensor::vector(vec![0.5, -1.0, 0.25, 1.0, 0.0, -0.75]);
    let p = Tensor::vector(vec![2.0, 0.5, 1.0]);
    let program = front::elaborate_text("test.cer", RICH, &[]).unwrap();
    let expected = tensor::interpret(&program, &[x.clone(), p.clone()]).outputs;
    let spec = bundle(RICH, &[]).spec;
    let slots = [spec.inputs[0].encoding.layout.scatter(x.data())];
    let mut passes = 0;
    observe(RICH, &options(&[]), |pass, ir| {
        let Ir::Ckks(module) = ir else { return };
        let results = ckks::interpret::interpret(module, &[&slots[0]], std::slice::from_ref(&p));
        for ((output, slots), expected) in spec.outputs.iter().zip(results).zip(&expected) {
            let found = output.tensor.encoding.layout.gather(&slots);
            assert!(found.iter().zip(expected.data()).all(|(a, b)| (a - b).norm() < 1e-9), "after {pass}: {found:?}");
        }
        passes += 1;
    });
    assert_eq!(passes, 9);
}

/// Random residues for the inputs and the keys: the lower IRs must agree on any words.
fn memory(bundle: &Bundle) -> Memory {
    let spec = &bundle.spec;
    let rng = &mut StdRng::seed_from_u64(1);
    let mut random = |basis: Basis, count: usize| {
        let primes = basis.iter().cycle().take(count * basis.len()).map(|prime| spec.parameters.primes[prime]);
        primes.flat_map(|q| vec![q; spec.parameters.n()]).map(|q| rng.random_range(0..q)).collect::<Vec<_>>()
    };
    let ring = Ring::new(&spec.parameters);
    let values = bundle.clear.evaluate(Some(&[Tensor::vector(vec![1.0, 0.5, 2.0])]));
    Memory {
        arguments: spec
            .inputs
            .iter()
            .flat_map(|input| vec![input.encoding.level; 2 * input.encoding.layout.ciphertexts()])
            .map(|level| random(spec.parameters.window(level), 1))
            .collect(),
        keys: spec.keys.iter().map(|key| random(key.basis(), 2 * key.digits.len())).collect(),
        plaintexts: bundle
            .plaintexts
            .iter()
            .map(|plain| plain.encode(&ring, &values, ring.parameters().n()).unwrap())
            .collect(),
    }
}

fn run_plan(plan: &plan::Plan, memory: &Memory) -> Vec<Vec<u32>> {
    let schedule = Schedule::new(plan).unwrap();
    let mut machine = Interpreter::new(&schedule);
    let blocks = schedule.arguments().iter().chain(schedule.keys()).chain(schedule.plaintexts());
    for (&block, words) in blocks.zip(memory.arguments.iter().chain(&memory.keys).chain(&memory.plaintexts)) {
        machine.write(block, &words.iter().copied().step_by((1 << plan.log_n) / block.words).collect::<Vec<_>>());
    }
    machine.run();
    schedule.results().iter().map(|&block| machine.read(block)).collect()
}

#[test]
fn the_poly_ir_the_limb_ir_and_the_plan_give_the_same_words_whatever_is_fused() {
    let memory = memory(&bundle(RICH, &[]));
    let mut results = Vec::new();
    let all = [Pass::VerticalFusion, Pass::HorizontalFusion, Pass::PoolReuse, Pass::PeriodicPlaintexts];
    for disabled in all.chunks(1).chain([&[][..], &all]) {
        observe(RICH, &options(disabled), |pass, ir| {
            let words = match ir {
                Ir::Poly(module) => poly::interpret::interpret(module, &memory),
                Ir::Limb(module) => limb::interpret::interpret(module, &memory),
                Ir::Plan(plan) => run_plan(plan, &memory),
                _ => return,
            };
            results.push(words);
            assert!(results[0] == results[results.len() - 1], "{} after {pass}, without {disabled:?}", ir.name());
        });
    }
    assert_eq!(results.len(), 6 * 9);
}

#[test]
fn a_gpus_passes_change_no_word() {
    let gpu = |disabled: &[Pass]| Options { machine: small_gpu(), ..options(disabled) };
    let memory = memory(&observe(RICH, &gpu(&[]), |_, _| {}));
    let mut results = Vec::new();
    let all = [Pass::CacheBatching, Pass::CoScheduling, Pass::VerticalFusion, Pass::HorizontalFusion, Pass::PoolReuse];
    let launches = [&[][..]].into_iter().chain(all.chunks(1)).map(|disabled| {
        let bundle = observe(RICH, &gpu(disabled), |_, ir| match ir {
            Ir::Limb(module) => results.push(limb::interpret::interpret(module, &memory)),
            Ir::Plan(plan) => results.push(run_plan(plan, &memory)),
            _ => {}
        });
        Schedule::new(&bundle.plan).unwrap().launches().len()
    });
    let launches: Vec<_> = launches.collect();
    assert!(launches[0] > 2 * launches[1], "the stages are cut: {launches:?}");
    assert!(results.len() == 6 * 7 && results.iter().all(|words| *words == results[0]));
}

/// Over this link, summing the outputs of key switches beats gathering their inputs.
fn slow_link() -> Machine {
    let mut machine = small_gpu();
    let gpu = machine.gpu.as_mut().unwrap();
    (gpu.link_bytes_per_second, gpu.seconds_per_collective) = (1e6, 0.0);
    machine
}

/// A sum and a difference of the rotations of several ciphertexts.
fn rotations(terms: usize) -> String {
    let inputs: String = (0..terms).map(|i| format!("input x{i}: secret[16] in -1 .. 1\n")).collect();
    let sum: String = (1..terms).map(|i| format!(" {} rotate(x{i}, {i})", ["+", "-"][i % 2])).collect();
    format!("{inputs}input p: public[3] in 0 .. 2\noutput y = ((x0{sum}) / {terms}) ** 4 within 0.1")
}

#[test]
fn no_split_changes_a_word_in_any_ir() {
    let many =
        "input x: secret[4, 512] in -1 .. 1\ninput p: public[3] in 0 .. 2\nfn f(v) { return v * v + rotate(v, 1) }
                output y = f(f(x[0])) + f(f(x[1])) * f(x[2]) - f(f(x[3])) within 0.1";
    let mut seen = String::new();
    let all = [Pass::Collectives, Pass::VerticalFusion, Pass::HorizontalFusion, Pass::PoolReuse];
    for (source, machine) in [(RICH, small_gpu()), (&rotations(13), slow_link()), (many, small_gpu())] {
        let split = |gpus, disabled: &[Pass]| Options { machine: machine.clone(), gpus, ..options(disabled) };
        let single = observe(source, &split(1, &[]), |_, _| {});
        let memory = memory(&single);
        let splits = [2, 3, 4, 8].map(|gpus| split(gpus, &[]));
        let expected = run_plan(&single.plan, &memory);
        for options in splits.into_iter().chain(all.chunks(1).map(|disabled| split(4, disabled))) {
            let bundle = observe(source, &options, |pass, ir| {
                let words = match (ir, pass) {
                    (Ir::Poly(module), "collectives") => poly::interpret::interpret(module, &memory),
                    (Ir::Limb(module), "co-scheduling") => limb::interpret::interpret(module, &memory),
                    (Ir::Plan(plan), _) => run_plan(plan, &memory),
                    _ => return,
                };
                assert!(words == expected, "{} on {}, without {:?}", ir.name(), options.gpus, options.disabled);
            });
            assert!(bundle.spec == single.spec);
            seen += &bundle.plan.to_string();
        }
    }
    for call in ["all-gather", "broadcast from", "reduce-scatter", "reduce to", "all-reduce", "send to", "receive from"]
    {
        assert!(seen.contains(call), "no plan has {call}");
    }
}

#[test]
fn each_pass_pays() {
    let measure = |disabled: &[Pass]| {
        let schedule = Schedule::new(&bundle(RICH, disabled).plan).unwrap();
        let traffic: u64 = schedule.launches().iter().map(|launch| schedule.traffic(launch)).sum();
        let [pool, plaintexts] = [plan::Region::Pool, plan::Region::Plaintexts].map(|region| schedule.words(region));
        (schedule.launches().len(), traffic, pool, plaintexts)
    };
    let (launches, traffic, pool, plaintexts) = measure(&[]);
    assert!(2 * measure(&[Pass::VerticalFusion]).1 > 3 * traffic);
    assert!(2 * measure(&[Pass::HorizontalFusion]).0 > 3 * launches);
    assert!(measure(&[Pass::PoolReuse]).2 > 2 * pool);
    assert!(measure(&[Pass::PeriodicPlaintexts]).3 > 30 * plaintexts);
    assert!(measure(&[Pass::Hoisting]).1 > traffic);
}

#[test]
fn a_function_called_ten_times_with_other_weights_appears_once() {
    let bodies = [
        ("v @ w", "reshape(arange(64), [8, 8]) / 50 + i + 0.5"),
        ("(v @ w + w[0]) ** 2", "reshape(arange(64), [8, 8]) / 50 + i + 0.5"),
        ("v * w + 1", "arange(8) + i"),
        ("v * w", "0.3 * i + 1.1"),
        ("v * v * w + rotate(v, 1)", "i + 2"),
        ("poly(v, w)", "[0.5 + i, 1.5, 0.25 * i + 0.1, 2 + i]"),
        ("sum(inner(v, w) * inner(v, 2 * w))", "arange(8) + i"),
    ];
    for ((body, weights), finish) in bodies.into_iter().zip(["total", "total * total"].iter().cycle()) {
        let source = format!(
            "input x: secret[8] in -1 .. 1\nfn inner(v, w) {{ return v * w }}\nfn layer(v, w) {{ return {body} }}\n\
             let total = 0\nfor i in 0 .. 10 {{ total = total + layer(x, {weights}) }}\noutput y = {finish} within 1"
        );
        let plan = bundle(&source, &[]).plan;
        assert_eq!(plan.to_string().matches("fn layer(").count(), 1, "{body}");
        let steps = &plan.functions.last().unwrap().steps;
        assert_eq!(steps.iter().filter(|step| matches!(step.action, Action::Call(_))).count(), 10, "{body}");
    }
}

#[test]
fn the_verifiers_notice_damage() {
    let mut checked = 0;
    observe(SMALL, &options(&[]), |pass, ir| {
        let verdict = match (ir, pass) {
            (Ir::Ckks(module), "outline") => {
                let mut module = module.clone();
                module.main_mut().nodes[1].ty.wide ^= true;
                ckks::verify(&module)
            }
            (Ir::Poly(module), _) => {
                let mut module = module.clone();
                module.functions[0].nodes[0].ty.basis = Basis::range(0..1);
                poly::verify(&module)
            }
            (Ir::Limb(module), _) => {
                let mut module = module.clone();
                module.functions[0].steps.reverse();
                limb::verify(&module)
            }
            (Ir::Plan(plan), _) => {
                let mut plan = plan.clone();
                plan.functions[0].frame -= 1;
                Ir::Plan(&plan).verify()
            }
            _ => return,
        };
        assert!(verdict.is_err(), "{} after {pass}", ir.name());
        checked += 1;
    });
    assert_eq!(checked, 10);
}

#[test]
fn compiling_twice_gives_the_same_bundle() {
    assert!(bundle(RICH, &[]) == bundle(RICH, &[]));
}

#[test]
fn snapshots() {
    for pass in ["pack", "levels", "lazy-moddown", "bind"] {
        insta::assert_snapshot!(format!("ckks-{pass}"), text(SMALL, ("ckks", pass)));
    }
    let calls = "input x: secret[2] in 0 .. 1\nfn f(v, w) { return v * w + 1 }\noutput y = f(x, [1, 2]) - f(x, [3, 4])";
    insta::assert_snapshot!("ckks-outline", text(calls, ("ckks", "outline")));
    let scaled = "input x: secret[2] in 0 .. 1\noutput y = x * [1, 2] + 1 within 0.1";
    for (ir, pass) in STAGES[2..5].iter().flat_map(|&(ir, passes)| passes.iter().map(move |&pass| (ir, pass))) {
        if ["cache-batching", "co-scheduling"].contains(&pass) {
            assert_eq!(text(RICH, (ir, pass)), text(RICH, (ir, "horizontal-fusion")), "a CPU's plan stays as it is");
        } else if pass != "collectives" {
            insta::assert_snapshot!(format!("{ir}-{pass}"), text(scaled, (ir, pass)));
        }
    }
    let rotated = "input x: secret[2] in 0 .. 1\noutput y = x + rotate(x, 1) within 0.1";
    observe(rotated, &Options { gpus: 2, ..options(&[]) }, |pass, ir| {
        if pass == "collectives" {
            insta::assert_snapshot!(format!("{}-collectives", ir.name()), ir.to_string());
        }
    });
    observe(scaled, &Options { machine: small_gpu(), ..options(&[]) }, |pass, ir| {
        if pass == "co-scheduling" {
            insta::assert_snapshot!("limb-co-scheduling", ir.to_string());
        }
    });
}
