//! What a bootstrap does to a value, for the worst message and the worst wraps.

use std::collections::{BTreeSet, HashMap};
use std::f64::consts::TAU;

use cer_bundle::Level;
use cer_bundle::bootstrap::Bootstrap;

use super::eval_mod::{EvalMod, RADIUS, Trace};
use super::transform::{Transform, wraps_deviation};
use crate::ckks::bootstrap_error::Iteration;
use crate::ckks::chain::Chain;
use crate::ckks::noise::Model;
use crate::ckks::slots::{FLOAT, largest};
use crate::ckks::{Module, Op, Refresh, Type, sine};
use crate::graph::Site;

/// A second pass is sized for an error of this many deviations.
pub(super) const SECOND_PASS_TAIL: f64 = 32.0;
/// A safety margin: a second pass allows for slots that exceed their planned size by this factor.
const OVERSIZE: f64 = 1.1;

/// The size to which every bootstrap of a program brings its slots. It is twice any of theirs, since a value and its
/// conjugate add up to twice its real part.
pub fn common_exponent(refreshes: impl IntoIterator<Item = Refresh>) -> i32 {
    refreshes.into_iter().map(|refresh| refresh.exponent).max().unwrap_or(0) + 1
}

/// The variance of the noise in `x` that comes before the modulus is raised, and of that which comes after.
pub fn linear_noise(bootstrap: &Bootstrap, model: &Model, period: usize, common: i32) -> [f64; 2] {
    let down = Transform::down(bootstrap, model, period, libm::exp2(common.into())).noise(model);
    // The two switches round, and their keys add about as much again.
    let rounding = model.fresh(Type::default()) * model.scale(Type::default());
    let raise = 4.0 * (rounding / model.base()).powi(2) / model.slots() as f64;
    let up = Transform::up(bootstrap, model, period).noise(model) * wraps_deviation().powi(2);
    [down / bootstrap.ratio.powi(2) + raise, up + (real_part(model, bootstrap.middle()) * RADIUS).powi(2)]
}

/// The deviation that adding a value to its conjugate adds.
fn real_part(model: &Model, level: Level) -> f64 {
    model.fresh(Type::at(level)).hypot(model.switch(level))
}

/// The noise of a module on a chain, with that of its bootstraps.
pub fn noise_model(chain: &Chain, module: &Module) -> Model {
    let model = Model::with_exact_bootstraps(chain);
    let Some(bootstrap) = &chain.parameters.bootstrap else { return model };
    let passes = passes(bootstrap, &model, &module.refreshes().collect());
    model.with_bootstraps(passes)
}

/// The passes of each kind of bootstrap in a program.
fn passes(bootstrap: &Bootstrap, model: &Model, refreshes: &BTreeSet<Refresh>) -> HashMap<Refresh, Vec<Iteration>> {
    let eval_mod = EvalMod::new(bootstrap.sine, bootstrap.top, Site::default());
    let common = common_exponent(refreshes.iter().copied());
    let ratio = bootstrap.ratio;
    // Taking real parts, here and for a second pass, adds noise that no size scales.
    let outside = 2.0 * real_part(model, bootstrap.floor()).max(real_part(model, bootstrap.top));
    // A given client's circuit may have been made for the other kind.
    let can_be_wide = ratio == sine::RATIO && bootstrap.passes == 1 && !bootstrap.sine.arcsine;
    let pass = |refresh @ Refresh { period, .. }: Refresh, exponent: i32| {
        let size = libm::exp2(exponent.into()) * refresh.gain();
        let misfit = if refresh.is_wide && !can_be_wide { f64::INFINITY } else { 0.0 };
        let linear = linear_noise(bootstrap, model, period, common);
        let inside: Vec<_> = eval_mod.traces(ratio, size).map(|trace| own_error(&eval_mod, model, &trace)).collect();
        let shared = ratio * size * (linear[0] + linear[1]).sqrt();
        Iteration {
            exponent,
            angle: TAU / (ratio * size),
            arcsine: bootstrap.sine.arcsine,
            fixed: misfit
                + largest(inside.iter().map(|error| error.0))
                + ratio * size * fixed_share(&eval_mod, bootstrap.up.len()),
            deviation: largest(inside.iter().map(|error| error.1)).sqrt().hypot(shared).hypot(outside),
            shared,
        }
    };
    let all = |&refresh: &Refresh| {
        let next = |last: &Iteration| {
            let error = last.error(OVERSIZE * libm::exp2(last.exponent.into()), SECOND_PASS_TAIL);
            Some(pass(refresh, (libm::log2(error).ceil() as i32).min(last.exponent)))
        };
        let passes = std::iter::successors(Some(pass(refresh, refresh.exponent)), next);
        (refresh, passes.take(bootstrap.passes as usize).collect())
    };
    refreshes.iter().map(all).collect()
}

/// What the series and the float64 scales of CoeffsToSlots' levels may add to `x`.
pub fn fixed_share(eval_mod: &EvalMod, matrices: usize) -> f64 {
    eval_mod.truncation() + (matrices + 1) as f64 * FLOAT * RADIUS
}

/// What rounded constants and scales may add to EvalMod's result, and the variance of its noise.
fn own_error(eval_mod: &EvalMod, model: &Model, Trace { values, slopes }: &Trace) -> (f64, f64) {
    let function = &eval_mod.function;
    let mut fixed = 0.0;
    let mut variance = 0.0;
    for (id, node) in function.iter().skip(1) {
        let argument = values[node.args[0].index()].abs();
        let value = values[id.index()].abs();
        let error = match node.op {
            Op::MulPlain(_) => 0.5 * argument / model.plain_scale(function, node, 0) + value * f64::EPSILON,
            Op::AddPlain(_) => 0.5 / model.plain_scale(function, node, 0) + (argument + value) * f64::EPSILON,
            Op::Rescale | Op::Drop => value * (model.drift(function, node).abs() + 2.0 * f64::EPSILON),
            _ => 0.0,
        };
        fixed += error * slopes[id.index()].abs();
        variance += (model.added(function, node) * slopes[id.index()]).powi(2);
    }
    (fixed, variance)
}
