//! The clear values that the simulated runs of a packed program share.

use std::sync::{Arc, OnceLock};

use cer_bundle::clear::Tensor;
use cer_bundle::host::has_memory_to_spare;
use cer_bundle::{ClearNode, ClearProgram};

use crate::ckks::Module;

/// For each node of a clear program.
pub type Values = Vec<Option<Arc<Tensor>>>;

/// By pass, what is made from stored and mapped weights alone. It is empty where that would crowd the memory.
#[derive(Default)]
pub struct SharedValues(OnceLock<Vec<Values>>);

impl SharedValues {
    /// Those that plaintexts are made from, unless the mapped weights cannot be read.
    pub fn with(&self, module: &Module, public: &[Tensor], pass: usize) -> Option<Values> {
        let clear = &module.clear;
        let of_weights = |pass: usize| {
            let mut values = complete(clear, vec![None; clear.nodes.len()], (public.len(), &[]), pass)?;
            let mut is_needed = vec![false; values.len()];
            let sources = module.plaintexts.iter().filter_map(|plain| plain.recipe.source);
            let open = clear.nodes.iter().zip(&values).filter(|(_, value)| value.is_none());
            let arguments = open.flat_map(|(node, _)| if let ClearNode::Op(_, own) = node { &own[..] } else { &[] });
            sources.chain(arguments.copied()).for_each(|id| is_needed[id.index()] = true);
            // An empty tensor stands for a value that was made, and that nothing needs any more.
            let spent = values.iter_mut().zip(is_needed).filter(|(_, is_needed)| !is_needed);
            spent
                .filter_map(|(value, _)| value.as_mut())
                .for_each(|value| *value = Arc::new(Tensor::vector(Vec::new())));
            Some(values)
        };
        // Nothing in here may use the thread pool: a thread that waited for it could take up a run that waits for this.
        let passes = self.0.get_or_init(|| {
            let elements: usize = clear.mapped.iter().map(|mapped| mapped.shape.iter().product::<usize>()).sum();
            let kept = if has_memory_to_spare(8 * (elements * clear.passes()) as u64) { clear.passes() } else { 0 };
            (0..kept).map_while(of_weights).collect()
        });
        let known = passes.get(pass).cloned().unwrap_or_else(|| vec![None; clear.nodes.len()]);
        complete(clear, known, (public.len(), public), pass)
    }
}

/// Fills in the values that can be made. The program has `count` public inputs, of which `public` are the first.
fn complete(
    clear: &ClearProgram,
    mut values: Values,
    (count, public): (usize, &[Tensor]),
    pass: usize,
) -> Option<Values> {
    for (at, node) in clear.nodes.iter().enumerate() {
        values[at] = match *node {
            _ if values[at].is_some() => continue,
            ClearNode::Stored(index) => Some(clear.tensors[index].clone()),
            ClearNode::Input(index) if index < count => public.get(index).cloned().map(Arc::new),
            ClearNode::Input(index) => Some(Arc::new(clear.mapped[index - count].read(pass).ok()?)),
            ClearNode::Op(ref op, ref arguments) => {
                let own: Option<Vec<_>> = arguments.iter().map(|id| values[id.index()].as_deref()).collect();
                own.map(|own| Arc::new(op.eval(&own)))
            }
        };
    }
    Some(values)
}
