//! Shares each output's `within` between the approximations and the noise.
//!
//! The approximations get half, by sensitivities that are carried back from the outputs. Where the forward analysis then
//! finds more error than that, they get less. Under calibration they get as much as the samples allow.

use crate::calibrate::Calibration;
use crate::ckks::outline::Call;
use crate::ckks::slots::largest;
use crate::graph::Site;
use crate::promise::Judge;
use crate::select::{Choice, Failure, Selector};
use crate::tensor::{self, Diagnostic, Kind, Program};
use crate::{Options, fit};

/// The last is for a root at zero, whose margin shrinks with the square of its share, down to float64's rounding.
const SHARES: [f64; 5] = [0.5, 0.125, 1.0 / 64.0, 1.0 / 4096.0, 0.95];
/// Worst-case sensitivities can be too large by many powers of ten, so calibration searches up to this many doublings.
const MOST_DOUBLINGS: i32 = 64;
/// Under calibration, the share that the approximations are seen to take at most.
const CALIBRATED_SHARE: f64 = 0.7;

pub struct Positions {
    /// One for each value, and then one for each call.
    pub sites: Vec<String>,
    pub calls: Vec<Call>,
    /// The call that each value lies in.
    pub call_of: Vec<usize>,
}

pub struct Lowered {
    /// The program after each of the tensor IR's passes.
    pub stages: Vec<(&'static str, Program)>,
    pub positions: Positions,
    pub choice: Result<Choice, Diagnostic>,
}

pub fn lower(program: &Program, options: &Options) -> Result<Lowered, Diagnostic> {
    let samples = &options.calibration;
    // A sample that breaks a gap is promised nothing. If most do, the samples cannot vouch for the approximations.
    let meaning =
        |inputs: &Vec<_>| Some(tensor::interpret(program, inputs)).filter(|meaning| meaning.broken_gaps.is_empty());
    let exact: Vec<_> = samples.iter().map(|inputs| Some(meaning(inputs)?.outputs)).collect();
    let vouched = 2 * exact.iter().flatten().count() > samples.len();
    let calibration =
        |fitted: &Program| (!samples.is_empty()).then(|| Calibration::new(fitted, samples, vouched.then_some(&exact)));
    let shares = match (fit::is_needed(program), !vouched) {
        (false, _) => vec![SHARES[0]],
        (true, true) => SHARES.into(),
        (true, false) => {
            let used = |fitted: Program| {
                let errors = calibration(&fitted).map_or(Vec::new(), |seen| seen.errors);
                largest(errors.iter().zip(&program.outputs).map(|(error, output)| error / output.within))
            };
            let most = largest_share(|share| fit::approximate(program, share).map(used).ok());
            SHARES.map(|share| share / SHARES[0] * most).into()
        }
    };

    let mut first = None;
    for share in shares {
        let stages = match (stages(program, share), first.is_some()) {
            (Err(_), true) => continue,
            (stages, _) => stages?,
        };
        let last = &stages[stages.len() - 1].1;
        let (ranges, positions, calibration) = (tensor::ranges(last)?, positions(last), calibration(last));
        let judge = Judge { program: last, ranges: &ranges, calibration: calibration.as_ref() };
        let choice = Selector { judge, sites: &positions.sites, options }.choose();
        let settled = !matches!(choice, Err(Failure::Precision(_)));
        let lowered = Lowered { stages, positions, choice: choice.map_err(Diagnostic::from) };
        if settled {
            return Ok(lowered);
        }
        first.get_or_insert(lowered);
    }
    Ok(first.expect("a share was tried"))
}

/// The largest share, by bisection, of which no more than [`CALIBRATED_SHARE`] is used. `used` is `None` where the share
/// is too small to fit.
fn largest_share(used: impl Fn(f64) -> Option<f64>) -> f64 {
    let share = |doublings: i32| SHARES[0] * libm::exp2(doublings.into());
    let (mut good, mut bad) = (-2, MOST_DOUBLINGS);
    while bad - good > 1 {
        let middle = good + (bad - good) / 2;
        if used(share(middle)).is_none_or(|used| used <= CALIBRATED_SHARE) { good = middle } else { bad = middle }
    }
    share(good)
}

fn stages(program: &Program, share: f64) -> Result<Vec<(&'static str, Program)>, Diagnostic> {
    let mut stages = vec![("approximate", fit::approximate(program, share)?)];
    for &(name, pass) in tensor::PASSES {
        let mut program = stages[stages.len() - 1].1.clone();
        pass(&mut program);
        stages.push((name, program));
    }
    Ok(stages)
}

fn positions(program: &Program) -> Positions {
    let describe = |origin| [vec![program.locate(origin)], program.call_chain(origin)].concat().join(", ");
    let mut has_site: Vec<_> = program.nodes.iter().map(|node| node.kind == Kind::Secret).collect();
    program.outputs.iter().for_each(|output| has_site[output.value.index()] = true);
    let site = |(node, wanted): (&tensor::Node, bool)| if wanted { describe(node.origin) } else { String::new() };
    let mut sites: Vec<_> = program.nodes.iter().zip(has_site).map(site).collect();
    let call = |scope| {
        let origin = program.scopes.call_site(scope);
        sites.push(origin.map_or(String::new(), describe));
        let caller = origin.map_or(0, |origin| origin.scope.index());
        Call { function: program.scopes.function(scope).into(), caller, site: Site(sites.len() as u32 - 1) }
    };
    let calls = program.scopes.ids().map(call).collect();
    // Inputs and clear outputs belong to the program, wherever their values were first made.
    let call_of =
        program.nodes.iter().map(|node| if node.kind == Kind::Secret { node.origin.scope.index() } else { 0 });
    Positions { sites, calls, call_of: call_of.collect() }
}
