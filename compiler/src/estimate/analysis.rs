//! Bounds the value and the error of every slot, those that hold no element too. Errors add with their full size.

use std::iter::repeat_n;
use std::sync::Arc;

use cer_bundle::Recipe;
use cer_bundle::hashed::HashMap;
use num_complex::Complex64;

use super::readings::Watch;
use super::slot::{Regions, Slot, shortened};
use crate::ckks::evaluate::{Semantics, evaluate};
use crate::ckks::noise::{Model, rounded};
use crate::ckks::slots::{FLOAT, Periodic, largest, shortest_period};
use crate::ckks::{Function, Module, Node, Op};
use crate::graph::Id;

/// The largest error in a slot of a plaintext is about this times the root of its period, before the division by its scale.
const TYPICAL_ROUNDING: f64 = 1.5;

/// The ends of the range of each element of a tensor, or of all of them at once.
pub type Ends<'a> = (&'a [f64], &'a [f64]);

/// What is known of a program's inputs.
pub struct Given<'a> {
    /// A period of each parameter.
    pub parameters: Vec<Vec<Slot>>,
    /// For each clear value.
    pub clear: Vec<Ends<'a>>,
}

impl Given<'_> {
    /// A period of the slots of a plaintext, before it is encoded.
    pub fn plaintext(&self, Recipe { source, map, period, factor }: &Recipe) -> Vec<Slot> {
        let (lo, hi): Ends = source.map_or((&[1.0], &[1.0]), |source| self.clear[source.index()]);
        // A negative factor turns a range round.
        let [lo, hi] = if *factor < 0.0 { [hi, lo] } else { [lo, hi] };
        if lo.len() == 1 && map.fills(*period) {
            return vec![Slot::between(lo[0] * factor, hi[0] * factor)];
        }
        let mut slots = vec![Slot::default(); *period];
        map.pairs().for_each(|(slot, element)| {
            let element = element.min(lo.len() - 1);
            slots[slot].lo += lo[element] * factor;
            slots[slot].hi += hi[element] * factor;
        });
        slots
    }
}

pub struct Analysis {
    /// Whole periods of each result.
    pub results: Vec<Vec<Slot>>,
    /// The largest that a slot of each node can be.
    pub sizes: Vec<f64>,
    /// [`Regions::overrun`].
    pub overrun: f64,
}

/// What the encoder's or the decoder's float64 transform may add to each of these slots, in a period of this length.
pub fn transform_error(slots: &[Slot], period: usize) -> f64 {
    largest(slots.iter().map(|slot| slot.size())) * f64::from(2 + period.max(slots.len()).ilog2()) * f64::EPSILON
}

/// Bounds a program without calls, where no noise exceeds `tail` deviations.
pub fn analyse(module: &Module, model: &Model, tail: f64, given: &Given, watch: Option<&Watch>) -> Analysis {
    let Distinct { function, originals, stand_ins } = Distinct::new(module.main(), &given.parameters);
    let regions = Regions::default();
    let mut bounds = Bounds { module, model, tail, given, watch, originals, regions, sizes: Vec::new() };
    let results = evaluate(&[function], &mut bounds);
    let sizes = stand_ins.iter().map(|id| bounds.sizes[id.index()]).collect();
    Analysis { results, sizes, overrun: bounds.regions.overrun }
}

/// A program with one node for all those that are sure to get the same bounds. The ciphertexts of a long tensor mostly
/// do, so they are analysed once.
struct Distinct {
    function: Function,
    /// For each of its nodes, the first that it stands for.
    originals: Vec<Id>,
    /// For each node of the program.
    stand_ins: Vec<Id>,
}

impl Distinct {
    fn new(main: &Function, parameters: &[Vec<Slot>]) -> Self {
        let mut function = Function::new(&main.name, 0);
        let mut originals = Vec::new();
        let mut stand_ins: Vec<Id> = Vec::new();
        let mut known = HashMap::default();
        for (id, node) in main.iter() {
            let op = match node.op {
                Op::Parameter(index) if index > 0 && parameters[index] == parameters[index - 1] => {
                    function[stand_ins[index - 1]].op.clone()
                }
                ref op => op.clone(),
            };
            let args: Vec<_> = node.args.iter().map(|arg| stand_ins[arg.index()]).collect();
            let key = (op, args, node.ty, node.site, is_square(node));
            let stand_in = *known.entry(key).or_insert_with_key(|(op, args, ..)| {
                originals.push(id);
                function.push(op.clone(), args, node.ty, node.site)
            });
            stand_ins.push(stand_in);
        }
        function.results = main.results.iter().map(|result| stand_ins[result.index()]).collect();
        Self { function, originals, stand_ins }
    }
}

pub fn is_square(node: &Node) -> bool {
    node.op == Op::Mul && node.args[0] == node.args[1]
}

struct Bounds<'a> {
    module: &'a Module,
    model: &'a Model,
    tail: f64,
    given: &'a Given<'a>,
    watch: Option<&'a Watch<'a>>,
    originals: Vec<Id>,
    regions: Regions,
    sizes: Vec<f64>,
}

impl Bounds<'_> {
    /// An imaginary error in a factor brings a twin's value in, and a transform errs by the size of both.
    fn partners(&self) -> f64 {
        if self.module.sharing.twins { 2.0 } else { 1.0 }
    }

    /// The slots of a plaintext with what its encoding changes: exactly that, where the slots are known.
    fn encoded(&self, recipe: &Recipe, slots: &[Slot], scale: f64) -> Vec<Slot> {
        let is_known = slots.iter().all(|slot| slot.lo == slot.hi);
        let period = if is_known { shortest_period(slots) } else { recipe.period };
        let lanes = self.module.sharing.lanes_of(recipe, period);
        let float = transform_error(slots, recipe.period * lanes) * self.partners();
        let widened = |error: f64| slots.iter().map(|slot| slot.widen(error / scale + float)).collect();
        if !is_known {
            return widened((period * lanes) as f64 * self.partners());
        }
        // No promise rests on this model, so it is spared two long transforms.
        if lanes > 1 && self.model.is_nominal() {
            return widened(TYPICAL_ROUNDING * ((period * lanes) as f64).sqrt());
        }
        let held = rounded(&Vec::from_iter(slots[..period].iter().flat_map(|slot| repeat_n(slot.lo, lanes))), scale);
        let error_of = |error: Complex64| error.re.abs() + error.im.abs() * self.partners();
        let with_error = |(slot, held): (&Slot, &[Complex64])| {
            slot.widen(largest(held.iter().map(|held| error_of(held - slot.lo))) + float)
        };
        slots.iter().zip(held.chunks(lanes)).map(with_error).collect()
    }
}

impl Semantics for Bounds<'_> {
    type Plain = Slot;
    type Slot = Slot;

    fn parameter(&mut self, index: usize) -> Vec<Slot> {
        let slots = &self.given.parameters[index];
        let float = transform_error(slots, slots.len() * self.module.sharing.lanes) * self.partners();
        shortened(slots.iter().map(|slot| slot.widen(float)).collect())
    }

    fn plaintext(&mut self, id: Id, term: usize, index: usize) -> Arc<Vec<Slot>> {
        let main = self.module.main();
        let node = &main[self.originals[id.index()]];
        let recipe = &self.module.plaintexts[index].recipe;
        let slots = self.given.plaintext(recipe);
        let is_exact = matches!(node.op, Op::MulInteger(_));
        shortened(if is_exact { slots } else { self.encoded(recipe, &slots, self.model.plain_scale(main, node, term)) })
            .into()
    }

    fn finish(&mut self, id: Id, _: &Node, value: Periodic<Slot>) -> Periodic<Slot> {
        let Self { module, model, tail, .. } = *self;
        let id = self.originals[id.index()];
        let node = &module.main()[id];
        let value = match node.op {
            Op::Mul if is_square(node) => value.map(|slot| Slot { lo: slot.lo.max(0.0), ..slot }),
            Op::Drop => {
                let share = model.drift(module.main(), node).abs() + FLOAT;
                value.map(|slot| slot.widen(slot.size() * share))
            }
            Op::Join => value.map(|slot| slot.widen(slot.error)),
            Op::Note(note) => self.regions.apply(&module.notes[note], value),
            Op::Bootstrap(refresh) => {
                let error = |slot: Slot| model.bootstrap_error(refresh, slot.size(), tail);
                // A slot that is far too large harms them all.
                let harm = if value.largest(error).is_finite() { 0.0 } else { f64::INFINITY };
                value.map(|slot| slot.widen(error(slot) + harm))
            }
            _ => value,
        };
        let added = tail * model.added(module.main(), node);
        let value = if added > 0.0 { value.map(|slot| slot.widen(added)) } else { value };
        self.watch.iter().for_each(|watch| watch.bound(id, &value));
        self.sizes.push(value.largest(Slot::size));
        value
    }
}
