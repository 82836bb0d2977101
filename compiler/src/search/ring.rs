//! The program packed for one ring, with all that the search learns of it. Nothing is worked out twice.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use rayon::prelude::*;

use super::candidate::{Failure, Search};
use crate::bootstrap::layers::Layers;
use crate::ckks::levels::Ties;
use crate::ckks::noise::Model;
use crate::ckks::{Op, sine};
use crate::cost::relative::{BABY_STEP, BASE_LIMBS, GIANT_STEP, PLAINTEXT_PRODUCT, STORED_PLAINTEXT};
use crate::estimate::{ErrorEstimate, ErrorEstimator};
use crate::pack::{self, Layouts, Packing, Refusal};
use crate::pipeline;
use crate::stage::unseen;
use crate::tensor::Diagnostic;

pub struct Ring {
    pub log_n: u32,
    /// The runs that the batch takes. A score is of them all.
    pub groups: f64,
    pub layouts: Layouts,
    /// Before any bootstrap is placed.
    pub packed: Packing,
    /// With the levels that it would have with no bootstrap.
    pub levelled: Packing,
    /// Why it needs a bootstrap, however long the chain.
    pub obstacle: Option<Diagnostic>,
    layers: OnceCell<Layers>,
    /// By the bits of the scale.
    estimates: RefCell<BTreeMap<u32, ErrorEstimate>>,
}

impl Ring {
    /// Packs the program in each order that is worth a try, and keeps the cheapest. `tiling` has no choices yet.
    pub fn new(search: &Search, log_n: u32, tiling: Layouts) -> Result<Self, Failure> {
        let _span = tracing::debug_span!("pack", log_n, tiling.lanes).entered();
        let Search { arithmetic, options, packings, .. } = *search;

        let pack = |order| {
            packings.fetch_add(1, Ordering::Relaxed);
            let mut layouts = Layouts { order, ..tiling.clone() };
            let packed = pipeline::pack(arithmetic, &mut layouts, &mut unseen)?;
            Ok((cost(&packed, tiling.slots), layouts, packed))
        };
        let all: Vec<Result<_, Refusal>> =
            pack::orders(&arithmetic.program, &tiling).into_par_iter().map(pack).collect();
        let cost = |own: &Result<(f64, _, _), _>| own.as_ref().map_or(f64::INFINITY, |own| own.0);
        let (_, layouts, packed) =
            match all.into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("there is an order") {
                Ok(cheapest) => cheapest,
                Err(Refusal::TooLarge(error)) => return Err(Failure::Ring(error)),
                Err(Refusal::Unsupported(error)) => return Err(Failure::Final(error)),
            };

        let asked = packed.module.main().nodes.iter().find(|node| matches!(node.op, Op::Bootstrap(_)));
        let mut obstacle = asked.map(|node| search.cannot_bootstrap(node.site, log_n));
        let level = |ties: &Ties| pipeline::level(packed.clone(), ties, options, &mut unseen);
        let levelled = level(&packed.ties()).unwrap_or_else(|result| {
            obstacle.get_or_insert_with(|| search.not_like(&packed, result, log_n));
            level(&Ties::default()).expect("nothing is fed back")
        });
        let groups = options.batch.unwrap_or(1).div_ceil(packed.module.sharing.group_size()) as f64;
        Ok(Self {
            log_n,
            groups,
            layouts,
            packed,
            levelled,
            obstacle,
            layers: OnceCell::new(),
            estimates: RefCell::default(),
        })
    }

    pub fn depth(&self) -> usize {
        self.levelled.module.depth()
    }

    pub fn is_wide(&self) -> bool {
        self.packed.module.refreshes().any(|refresh| refresh.is_wide)
    }

    /// The median of the levels that its wide bootstraps must give, if it has any.
    fn usual_top(&self) -> Option<usize> {
        let nodes = self.levelled.module.main().nodes.iter();
        let wide = nodes.filter(|node| matches!(node.op, Op::Bootstrap(refresh) if refresh.is_wide));
        let mut levels: Vec<_> = wide.map(|node| node.ty.level.index()).collect();
        levels.sort_unstable();
        levels.get(levels.len() / 2).copied()
    }

    pub fn layers(&self) -> &Layers {
        self.layers.get_or_init(|| {
            Layers::new(&self.packed.module, &Packing::periods(&self.packed.inputs), 1 << (self.log_n - 1))
        })
    }

    /// The error from the roundings at this scale alone: keys and bootstraps add nothing.
    pub fn rounding_error(&self, estimator: &ErrorEstimator, scale_bits: u32) -> ErrorEstimate {
        let estimate = || {
            let steps = sine::steps(scale_bits, self.depth(), self.usual_top());
            let model = Model::unbuilt(self.log_n, f64::INFINITY, scale_bits, &steps);
            let estimate = estimator.estimate(&self.levelled, &model);
            tracing::debug!(
                "in 2^{} at {scale_bits} bits, the error is {:.2e} of the promise",
                self.log_n,
                estimate.excess
            );
            estimate
        };
        self.estimates.borrow_mut().entry(scale_bits).or_insert_with(estimate).clone()
    }
}

/// The operations and the plaintexts in key switches, weighted by the limbs that the program's depth gives them.
fn cost(packing: &Packing, slots: usize) -> f64 {
    let main = packing.module.main();
    let depths = main.evaluate(|node, args: &[&u32]| {
        args.iter().map(|&&depth| depth).max().unwrap_or(0) + u32::from(node.op.takes_level())
    });
    let work = main.nodes.iter().map(|node| match node.op {
        Op::Mul | Op::Rotate(_) | Op::Conjugate | Op::Part => GIANT_STEP,
        Op::Parameter(_) => BABY_STEP,
        _ => node.op.operations() as f64 * PLAINTEXT_PRODUCT,
    });
    let stored: usize = packing.module.plaintexts.iter().map(|plain| plain.period).sum();
    let limbs = BASE_LIMBS + depths.into_iter().max().unwrap_or(0);
    (work.sum::<f64>() + STORED_PLAINTEXT * stored as f64 / slots as f64) * f64::from(limbs)
}
