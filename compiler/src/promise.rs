//! Holds a packed program's error bounds against each output's `within`.

use cer_bundle::Layout;

use crate::ckks::noise::{self, Ends, Model, Slot};
use crate::pack::Packing;
use crate::tensor::{Def, Program, Range};

/// What the analysis proves of one output.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    /// The largest size and the largest error of its elements.
    pub magnitude: f64,
    pub error: f64,
    /// The largest size of anything in its ciphertext's slots, between the elements too, before the output's factor.
    pub content: f64,
}

pub fn bounds(program: &Program, ranges: &[Range], packing: &Packing, model: &Model) -> Vec<Bound> {
    let ends = |index: usize| -> Ends { (ranges[index].lo.data(), ranges[index].hi.data()) };
    let mut secrets: Vec<_> = program
        .values()
        .filter_map(|(id, node)| match node.def {
            Def::Input(input) if program.inputs[input].secret => Some((input, id.index())),
            _ => None,
        })
        .collect();
    secrets.sort_unstable();
    let input = |(port, &(_, value)): (&crate::pack::Port, &(usize, usize))| {
        let Layout { period, map } = port.layout.clone();
        noise::placed(
            &cer_bundle::Recipe { source: None, map: map.into(), period, factor: 1.0 / port.factor },
            ends(value),
        )
    };
    let inputs: Vec<_> = packing.inputs.iter().zip(&secrets).map(input).collect();
    let clear: Vec<_> = packing.clear.iter().map(|value| ends(value.index())).collect();
    let results = noise::analyse(&packing.module, model, &inputs, &clear);
    let bound = |(slots, port): (&Vec<Slot>, &crate::pack::Port)| {
        let (elements, factor) = (port.layout.gather(slots), port.factor.abs());
        let error = elements.iter().map(|slot| slot.error).fold(0.0, f64::max) + noise::transform_error(slots);
        let content = slots.iter().map(|slot| slot.magnitude() + slot.error).fold(0.0, f64::max);
        Bound { magnitude: noise::largest(&elements) * factor, error: error * factor, content }
    };
    results.iter().zip(&packing.outputs).map(bound).collect()
}

/// The output that is furthest from its promise, and its error over its `within`.
pub fn worst(program: &Program, bounds: &[Bound]) -> (usize, f64) {
    let excess = program.outputs.iter().zip(bounds).map(|(output, bound)| bound.error / output.within);
    excess.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((0, 0.0))
}

/// The bits that level 0 needs at this scale: the largest content, its sign, and one to spare. Only the outputs count,
/// since a value that wraps around on the way comes back.
pub fn base_bits(bounds: &[Bound], scale_bits: f64) -> f64 {
    libm::log2(bounds.iter().map(|bound| bound.content).fold(0.0, f64::max)) + scale_bits + 2.0
}
