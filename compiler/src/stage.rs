//! The points of the pipeline at which an IR can be printed, verified or counted.

use std::fmt;

use cer_bundle::interrupt::checkpoint;
use cer_bundle::plan::{Plan, Schedule};

use crate::tensor::Program;
use crate::{ckks, limb, poly, tensor};

/// Each IR with its passes, in order. A pass that is switched off leaves the IR as it was.
pub const STAGES: [(&str, &[&str]); 6] = [
    ("tensor", &["elaborate", "guard", "chains", "merge", "approximate", "expand", "balance", "simplify", "equalise"]),
    ("ckks", &["pack", "rotations", "place", "levels", "lazy-moddown", "bind", "matrices", "compact", "outline"]),
    ("poly", &["lower", "collectives"]),
    ("limb", &["lower", "vertical-fusion", "collectives", "horizontal-fusion", "cache-batching", "co-scheduling"]),
    ("plan", &["pool-reuse"]),
    ("cuda", &["emit"]),
];

#[derive(Clone, Copy)]
pub enum Ir<'a> {
    Tensor(&'a Program),
    Ckks(&'a ckks::Module),
    Poly(&'a poly::Module),
    Limb(&'a limb::Module),
    Plan(&'a Plan),
    Cuda(&'a str),
}

impl<'a> Ir<'a> {
    fn parts(&self) -> (&'static str, &dyn fmt::Display) {
        match self {
            Ir::Tensor(program) => ("tensor", program),
            Ir::Ckks(module) => ("ckks", module),
            Ir::Poly(module) => ("poly", module),
            Ir::Limb(module) => ("limb", module),
            Ir::Plan(plan) => ("plan", plan),
            Ir::Cuda(text) => ("cuda", text),
        }
    }

    pub fn name(self) -> &'static str {
        self.parts().0
    }

    pub fn verify(self) -> Result<(), String> {
        match self {
            Ir::Tensor(program) => tensor::verify(program),
            Ir::Ckks(module) => ckks::verify(module),
            Ir::Poly(module) => poly::verify(module),
            Ir::Limb(module) => limb::verify(module),
            Ir::Plan(plan) => Schedule::new(plan).map(drop).map_err(|error| error.to_string()),
            Ir::Cuda(_) => Ok(()),
        }
    }
}

impl fmt::Display for Ir<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.parts().1.fmt(f)
    }
}

/// Sees the IR after each pass, with the pass's name.
pub type Observer<'a> = &'a mut dyn FnMut(&str, Ir);

/// A debug build verifies the IR here. Any build does after `bind`, since a plan whose scales or moduli disagree would still run.
pub fn show(observer: Observer, pass: &str, ir: Ir) {
    checkpoint();
    tracing::debug!("{} after {pass}", ir.name());
    if cfg!(debug_assertions) || pass == "bind" {
        ir.verify().unwrap_or_else(|error| panic!("the {} IR is broken after {pass}: {error}", ir.name()));
    }
    observer(pass, ir);
}

/// The observer of a candidate that nobody looks at.
pub fn unseen(_: &str, _: Ir) {}
