//! An activation inside a bootstrap.
//!
//! A bootstrap takes a sine, and an ordinary one keeps its angle so small that this is nearly a line. That costs some six bits in
//! each of its levels. Here the angle is [wide](crate::ckks::sine), and the activation's series undoes the bend at no further depth.

use cer_bundle::clear::{Op, Tensor, Unary};

use super::circuit::{Circuit, Stage, Step};
use super::emit::{Claim, Deferred, Emitter};
use super::is_function;
use crate::ckks::sine;
use crate::tensor::builder::Operand;
use crate::tensor::chebyshev::{Grid, OVERSAMPLING, Series};
use crate::tensor::interval::Interval;
use crate::tensor::watch::{Watch, Zone};
use crate::tensor::{Def, Hint, Node, Program, Sharpness, ValueId};

/// Undoing the bend may add this share to a series' error.
const ADDED_ERROR: f64 = 0.25;
/// A term below this share of the error is dropped, which keeps an even series nearly even.
const NEGLIGIBLE: f64 = 1.0 / 64.0;
/// A short series is given so many terms, for the arcsine's sake.
const FEWEST_TERMS: usize = 16;

fn is_activation(node: &Node) -> bool {
    use Unary::{Abs, Erf, Gelu, Relu, Sigmoid, Silu, Tanh};
    matches!(node.def, Def::Op(Op::Unary(Abs | Erf | Gelu | Relu | Sigmoid | Silu | Tanh), _))
}

/// The guard that nothing but this node reads, if the node is an activation.
fn own_guard(program: &Program, uses: &[usize], node: &Node) -> Option<ValueId> {
    let x = node.def.arguments().get(..1).filter(|_| is_activation(node))?;
    let is_guard =
        matches!(program[x[0]].def, Def::Hint(Hint::Guard(_, sharpness), _) if sharpness != Sharpness::EXACT);
    (is_guard && uses[x[0].index()] == 1).then_some(x[0])
}

/// Whether the program's functions are all activations. An ordinary bootstrap loses precision beside a wide one, so other
/// programs seldom gain.
pub fn has_work(program: &Program) -> bool {
    let mut functions = program.nodes.iter().filter(|node| is_function(program, node)).peekable();
    functions.peek().is_some() && functions.all(is_activation)
}

/// Each such guard, with its activation.
pub fn guards(program: &Program) -> impl Iterator<Item = (ValueId, ValueId)> {
    let uses = program.use_counts();
    program.values().filter_map(move |(id, node)| Some((own_guard(program, &uses, node)?, id)))
}

impl Deferred {
    pub fn of(program: &Program, guard: &Node) -> Self {
        let Def::Hint(Hint::Guard(number, sharpness), arguments) = &guard.def else { unreachable!("it is a guard") };
        let [gain, shift] = [1, 2].map(|at| &**program[arguments[at]].constant().expect("a guard's map is constant"));
        Self { watch: Watch { guard: *number, origin: guard.origin }, zone: Zone::of_map(gain, shift, *sharpness) }
    }
}

/// The circuit in the sine that stands for this one, if that takes the change well. It is for a kink with these slopes on the left
/// and the right, if any are given. The sine is steeper there than its argument, so a series of the kink itself gains.
fn unbent(circuit: &Circuit, kink: Option<[f64; 2]>) -> Option<Circuit> {
    let mut own = circuit.clone();
    let added = match &mut own.stages[..] {
        [Stage { step: Step::Series(series), companion: None, .. }] => {
            let f = |t: f64| kink.map_or_else(|| series.eval(t), |[left, right]| (left * t).max(right * t));
            let (series, missed) = in_the_sine(f, series.degree(), circuit.error);
            let slope = series.slope();
            own.stages[0] = Stage::new(series, 0.0, slope);
            if kink.is_some() { (missed - circuit.error).max(0.0) } else { missed }
        }
        // A kink is `t` times a step. The sine has the sign of `t` and is no nearer to zero, so the step stays as it is.
        [Stage { companion: Some((line, range)), .. }, ..] if line.0 == [0.0, 1.0] => {
            let step = circuit.stages[circuit.stages.len() - 1].range.magnitude();
            let added;
            (*line, added) = in_the_sine(|t| t, 1, circuit.error / step);
            *range = line.range();
            step * added
        }
        _ => return None,
    };
    (added <= ADDED_ERROR * circuit.error).then_some(Circuit { error: circuit.error + added, ..own })
}

/// A series in the sine for `f`, as deep as one of this degree or enough for the arcsine, with what it misses by.
fn in_the_sine(f: impl Fn(f64) -> f64, degree: usize, error: f64) -> (Series, f64) {
    let terms = (degree + 1).next_power_of_two().max(FEWEST_TERMS);
    let grid = Grid::new(OVERSAMPLING * terms);
    let wanted: Vec<_> = grid.points().map(|y| f(sine::unbend(y))).collect();
    let mut own = grid.interpolate(&wanted).truncated(terms - 1);
    own.0
        .iter_mut()
        .filter(|term| term.abs() < NEGLIGIBLE * error / (terms as f64).sqrt())
        .for_each(|term| *term = 0.0);
    let added = grid.values(&own).iter().zip(&wanted).map(|(own, wanted)| (own - wanted).abs()).fold(0.0, f64::max);
    (own, added)
}

impl Emitter<'_> {
    /// As [`Emitter::region`], for a `t` that is `gain * x + shift` of an activation's argument. If the guard on that was
    /// deferred, the region starts with a bootstrap. `kink` is as [`unbent`] takes it.
    pub(super) fn activation(
        &mut self,
        t: &Operand,
        [gain, shift]: [&Tensor; 2],
        kink: Option<[f64; 2]>,
        circuit: &Circuit,
        claim: &Claim,
    ) -> Operand {
        let own = self.deferred.as_ref().filter(|_| gain.min() > 0.0).and_then(|_| unbent(circuit, kink));
        let Some((own, Deferred { watch, zone })) = own.and_then(|own| Some((own, self.deferred.take()?))) else {
            return self.region(t, circuit, claim);
        };
        let slots = self.scale(t, sine::SIZE);
        let entered =
            self.enter(&slots, Interval::around(sine::SIZE * (1.0 - claim.margin)), sine::SIZE * claim.margin);
        let y = self.builder.hint(Hint::Sine, &[&entered], self.origin);
        // The outer ends stay where they were, so all that follows may still rest on them.
        let bent = |end: Tensor| {
            let located = end.zip(gain, |end, gain| end * gain).zip(shift, |end, shift| end + shift);
            located.map(|t| sine::bend(t.clamp(-sine::MOST_WATCHED, sine::MOST_WATCHED)))
        };
        watch.secret(self.builder, &y, &Zone::with_ends(zone.ends().map(bent), zone.sharpness));
        let value = self.circuit(&y, Interval::around(1.0), &own);
        self.leave(&value, &entered, claim.range, claim.slope / sine::SIZE, claim.error + own.error - circuit.error)
    }

    /// Puts a guard that no bootstrap has taken back on its argument.
    pub(super) fn settle_guard(&mut self, x: &Operand) {
        self.deferred.take().into_iter().for_each(|Deferred { watch, zone }| _ = watch.secret(self.builder, x, &zone));
    }
}

#[cfg(test)]
mod tests {
    use super::super::kinks;
    use super::super::sign::Plateaus;
    use super::*;

    #[test]
    fn a_relu_in_the_sine_keeps_its_error_as_one_series_and_as_a_chain() {
        for (tolerance, is_chain) in [(2e-3, false), (5e-5, true)] {
            let plain = kinks::relu(&mut Plateaus::default(), tolerance, true).unwrap();
            let own = unbent(&plain, Some([0.0, 1.0])).unwrap();
            assert_eq!(own.stages.len() > 1, is_chain);
            for t in (-5000..=5000).map(|step| f64::from(step) / 5000.0).map(|t| t * t * t) {
                let y = sine::bend(t);
                let factor = own.stages[0].companion.as_ref().map_or(1.0, |(series, _)| series.eval(y));
                let found = factor * own.stages.iter().fold(y, |s, stage| stage.step.eval(s));
                assert!((found - t.max(0.0)).abs() <= own.error, "{found} at {t}");
            }
        }
    }
}
