//! The circuits of the guards: see [`crate::tensor::Sharpness`].
//!
//! A guard works slot by slot, and adds up whole ciphertexts whatever their layouts. So it takes no rotation.

use std::sync::Arc;

use cer_bundle::clear::Tensor;
use cer_bundle::plan::PlainRef;
use cer_bundle::{Premise, Recipe};

use super::value::Packed;
use super::{Packer, Packing, Result, top_site};
use crate::ckks::Op;
use crate::ckks::notes::NoteKind;
use crate::graph::Id;
use crate::tensor::{Def, Guard, Hint, Sharpness, ValueId};

/// A gain is worth [a level](Packer::eased) if it is below the first, and its product with the margin is below the second.
const SMALL_GAIN: f64 = 1.0 / (1 << 14) as f64;
const FINEST_ROUNDING: f64 = 1.0 / (1 << 28) as f64;

/// One ciphertext among the results, after those of the outputs.
#[derive(Clone, Debug)]
pub struct GuardPort {
    pub guard: Guard,
    /// The constants of its last products, which no other node has. They are shrunk once the scale is known.
    pub weights: Vec<PlainRef>,
    /// At a smaller scale, the rounding of its gains would take more than its margin.
    pub least_scale: f64,
}

impl Packing {
    /// For each node, the guard whose squarings and sums have it. Those begin after a note. Bootstraps' own guards have none.
    pub fn inside_guards(&self) -> Vec<Option<usize>> {
        let main = self.module.main();
        let mut inside = vec![None; main.nodes.len()];
        for (guard, (port, result)) in self.guards.iter().zip(self.split_results(&main.results).1).enumerate() {
            inside[result.index()] = (port.guard.premise != Premise::Bootstrap).then_some(guard);
        }
        for (id, node) in main.iter().rev() {
            let guard = inside[id.index()];
            let own = node.args.iter().filter(|&&arg| guard.is_some() && !matches!(main[arg].op, Op::Note(_)));
            own.for_each(|arg| inside[arg.index()] = guard);
        }
        inside
    }
}

/// A guard so far.
#[derive(Clone, Default)]
pub(super) struct Tally {
    sum: Option<Id>,
    least_scale: f64,
}

impl Packer<'_> {
    /// Adds `x` to a guard. It is the value of this hint.
    pub(super) fn watch(&mut self, hint: ValueId, x: Packed) -> Result<()> {
        let Def::Hint(Hint::Guard(guard, sharpness), _) = self.program[hint].def else { unreachable!("it is a guard") };
        let guard = guard as usize;
        let terms = if sharpness == Sharpness::EXACT {
            self.noted(x, NoteKind::Range, constants([0.0, 0.0]))
        } else {
            let located = self.located(hint, guard, x, sharpness.factor(0))?;
            (0..sharpness.0).fold(located, |u, done| self.doubled_angle(u, sharpness.factor(done)))
        };
        // The sum belongs to no call, so that the first of several equal calls stays equal to the others.
        let site = top_site(self.program);
        for block in &terms.blocks {
            let term = self.joint(block.node);
            let sum = self.tallies[guard].sum.map(|sum| self.push(Op::Add, &[sum, term], site));
            self.tallies[guard].sum = sum.or(Some(term));
        }
        Ok(())
    }

    /// `T_1` of the guard's argument, with its factor, and with zeros between the elements.
    fn located(&mut self, hint: ValueId, guard: usize, x: Packed, factor: f64) -> Result<Packed> {
        let &[_, gain, shift, margin] = self.program[hint].def.arguments() else {
            unreachable!("the hint has four arguments")
        };
        let margin = self.uniform(margin).expect("the margin is a number");
        let may_share = self.uniform(gain).and(self.uniform(shift)).is_some();
        let x = if may_share || x.table.is_injective() { x } else { self.spread(x, self.shape(self.at))? };

        let x = self.apart(x);
        let x = self.eased(x, Some(gain), (FINEST_ROUNDING / margin).min(SMALL_GAIN));
        let least_gain = self.ranges[gain.index()].magnitudes().min() * x.factor.abs();
        let least_scale = ((x.table.period * self.layouts.lanes) as f64).sqrt() / (least_gain * margin);
        self.tallies[guard].least_scale = self.tallies[guard].least_scale.max(least_scale);

        let [gains, shifts] = [gain, shift].map(|constant| x.table.by_block(self.stretched(constant)));
        let scaled = self.mul_clear(Packed { factor: factor * x.factor, ..x }, Some(gain), gains);
        let t = if self.uniform(shift) == Some(0.0) { scaled } else { self.add_clear(scaled, shift, shifts, factor) };
        let inner = factor * (1.0 - margin);
        Ok(self.noted(t, NoteKind::Enter { region: hint.index() }, constants([-inner, inner, factor * margin])))
    }

    /// From `T_k` times `factor` to `T_2k` times half its square.
    fn doubled_angle(&mut self, mut u: Packed, factor: f64) -> Packed {
        let offset = self.plaintext(Recipe::constant(-factor * factor / 2.0));
        for block in &mut u.blocks {
            let square = self.emit(Op::Mul, &[block.node, block.node]);
            block.node = self.emit(Op::AddPlain(offset), &[square]);
        }
        u
    }

    /// Makes a result of each guard that watches something.
    pub(super) fn guard_ports(&mut self) -> Vec<GuardPort> {
        let mut ports = Vec::new();
        for (guard, Tally { sum, least_scale }) in self.program.guards.iter().zip(std::mem::take(&mut self.tallies)) {
            let Some(sum) = sum else { continue };
            let weight = self.module.add_plaintext(Recipe::constant(1.0));
            let result = self.push(Op::mul_plain(weight), &[sum], top_site(self.program));
            self.module.main_mut().results.push(result);
            ports.push(GuardPort { guard: guard.clone(), weights: vec![weight], least_scale });
        }
        ports
    }
}

fn constants<const N: usize>(numbers: [f64; N]) -> Arc<[Arc<Tensor>]> {
    numbers.map(|number| Arc::new(Tensor::scalar(number))).into()
}
