//! Random programs that rest on an `assume`, a calibration or a gap, with an input for which that is true or false.

use cer_bundle::clear::Tensor;
use cer_compiler::front::elaborate_text;
use cer_compiler::tensor::{self, Evaluation, Program};
use cer_compiler::{Options, calibrate};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::encrypted::{parse, test_ring};
use crate::random_program::{random_inputs, random_program};

const DRAWS: u64 = 100;

pub struct Case {
    pub source: String,
    pub program: Program,
    pub options: Options,
    pub inputs: Vec<Tensor>,
    /// What the outputs should be.
    pub expected: Evaluation,
}

/// A false premise misses by a thousandth of its range to a hundred times that range. The float64 meaning confirms that
/// it is false, unless the program is one of which calibration assumes nothing.
pub fn random_case(seed: u64, is_true: bool) -> Case {
    let mut rng = StdRng::seed_from_u64(seed);
    let is_calibrated = seed / 2 % 2 == 1;
    let mut draw = |program: u64| {
        let source = random_program(program);
        (0..DRAWS).find_map(|_| {
            let miss = (!is_true).then(|| 10f64.powf(rng.random_range(-3.0..2.0)));
            let case =
                if is_calibrated { calibrated(&source, miss, &mut rng) } else { assumed(&source, miss, &mut rng) }?;
            let evaluation = &case.expected;
            let assumes =
                case.program.nodes.iter().any(|node| matches!(node.def, tensor::Def::Hint(tensor::Hint::Assume(_), _)));
            let fits = match is_true {
                true => evaluation.broken_assumes.is_empty() && evaluation.broken_gaps.is_empty(),
                false => !evaluation.broken_assumes.is_empty() || !assumes,
            };
            fits.then_some(case)
        })
    };
    // The step keeps the seed's remainders, which choose the kind of program.
    (0..).find_map(|attempt| draw(seed + attempt * 14_000_000)).unwrap()
}

/// A comparison between two loops. A false gap has one element anywhere inside it, and a true one has that just outside.
pub fn random_tie(seed: u64, is_true: bool) -> Case {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut draw = || {
        let len = *[1, 3, 8, 16, 40].choose(&mut rng)?;
        let before = *[0, 2, 5, 12].choose(&mut rng)?;
        let after = *[0, 3, 14].choose(&mut rng)?;
        let gap = *[0.05, 0.02, 0.002].choose(&mut rng)?;
        let start = format!(
            "input x: secret[{len}] in -1 .. 1\nlet v = x\nfor i in 0 .. {before} {{ v = 0.25 * v * v + 0.5 * x }}\n"
        );
        let probe = parse(&format!("{start}output probe = v"));
        let inputs = random_inputs(&probe, rng.random());
        let value = tensor::interpret(&probe, &inputs).outputs.remove(0);
        let gaps = if is_true { rng.random_range(1.01..2.0) } else { 10f64.powf(rng.random_range(-2.5..0.0)) };
        let distance = gap * gaps * [-1.0, 1.0].choose(&mut rng)?;
        let level = value.data()[0] + distance;
        let rival = value.max() + distance;
        let comparisons = [
            format!("step(v - {level:e}, {gap})"),
            format!("sign(v - {level:e}, {gap})"),
            format!("mean(step(v - {level:e}, {gap}))"),
            format!("argmax(concat([v, [{rival:e}]]), {gap})[:{len}]"),
        ];
        let comparison = comparisons.choose(&mut rng)?;
        let weight = *[0.0, 1.0, 9.0].choose(&mut rng)?;
        let within = *[0.1, 1e-2, 1e-4].choose(&mut rng)?;
        let source = format!(
            "{start}let c = {comparison} * x\nlet s = c\nfor i in 0 .. {after} {{ s = 0.25 * s * s + 0.5 * s }}
output y = s + {weight} * c within {within:e}\noutput z = v within {within:e}"
        );
        let written = parse(&source);
        let (program, calibration) = match seed % 3 {
            0 => calibrate(&written, (0..32).map(|_| random_inputs(&written, rng.random())).collect()).ok()?,
            _ => (written, Default::default()),
        };
        let evaluation = tensor::interpret(&program, &inputs);
        (evaluation.broken_assumes.is_empty() && evaluation.broken_gaps.is_empty() == is_true).then_some(())?;
        // In the clear a `step` is a ramp across its gap, but a run that is not flagged must give one of its two values.
        let expected = tensor::interpret(&parse(&source.replace(&format!(", {gap})"), ", 1e-12)")), &inputs);
        Some(Case { source, program, options: Options { calibration, ..test_ring() }, inputs, expected })
    };
    (0..).find_map(|_| draw()).unwrap()
}

/// Some named value gets an `assume` that its elements just fill, or pass by `miss` of its radius.
fn assumed(source: &str, miss: Option<f64>, rng: &mut StdRng) -> Option<Case> {
    let lines: Vec<_> = source.lines().collect();
    let defines = |at: &usize| lines[*at].starts_with("input ") || lines[*at].starts_with("let v");
    let at = *(0..lines.len()).filter(defines).collect::<Vec<_>>().choose(rng)?;
    let name = lines[at].split([' ', ':']).nth(1)?;
    let probe = parse(&format!("{source}output probe = {name}"));
    let [inputs, other] = [(); 2].map(|()| random_inputs(&probe, rng.random()));
    let [value, other] = [&inputs, &other].map(|inputs| tensor::interpret(&probe, inputs).outputs.remove(2));

    let (lo, hi) = match miss {
        None => (value.min().min(other.data()[0]), value.max().max(other.data()[0])),
        Some(miss) => {
            let middle = other.data()[0];
            let radius = (value.max() - middle).max(middle - value.min()) / (1.0 + miss);
            (middle - radius, middle + radius)
        }
    };
    (hi - lo > 1e-4 * hi.abs()).then_some(())?;
    let claim = format!("let {name} = assume({name}, {lo:e}, {hi:e})");
    let source = [&lines[..=at], &[&claim], &lines[at + 1..]].concat().join("\n");
    let program = elaborate_text("test.cer", &source, &[]).ok()?;
    tensor::ranges(&program).ok()?;
    // An output must rest on it.
    let evaluation = tensor::interpret(&program, &inputs);
    (miss.is_none() || evaluation.voided.iter().any(Option::is_some)).then_some(())?;
    Some(Case { source, program, options: test_ring(), inputs, expected: evaluation })
}

/// The samples fill a part of the declared ranges, and the input lies among them, or `miss` of that part further out.
fn calibrated(source: &str, miss: Option<f64>, rng: &mut StdRng) -> Option<Case> {
    let written = parse(source);
    let share = 1.0 / (1.0 + miss.unwrap_or_else(|| 10f64.powf(rng.random_range(-3.0..2.0))));
    let centre = random_inputs(&written, rng.random());
    let count = *[2, 4, 16].choose(rng)?;
    let mut draw = |share: f64| -> Vec<_> {
        let far = random_inputs(&written, rng.random());
        centre.iter().zip(&far).map(|(centre, far)| centre.zip(far, |a, b| a * (1.0 - share) + b * share)).collect()
    };
    let samples: Vec<_> = (0..count).map(|_| draw(share)).collect();
    let inputs = draw(if miss.is_some() { 1.0 } else { share });

    // A true calibration also shows how large the outputs get.
    let size =
        |inputs: &Vec<Tensor>, output: usize| tensor::interpret(&written, inputs).outputs[output].map(f64::abs).max();
    let is_typical = |output| samples.iter().any(|sample| 4.0 * size(sample, output) >= size(&inputs, output));
    (miss.is_some() || (0..written.outputs.len()).all(is_typical)).then_some(())?;
    let source = format!("{source}# calibrated on {count} samples in {share:e} of the ranges");
    let (program, calibration) = calibrate(&written, samples).ok()?;
    tensor::ranges(&program).ok()?;
    let expected = tensor::interpret(&program, &inputs);
    Some(Case { source, program, options: Options { calibration, ..test_ring() }, inputs, expected })
}
