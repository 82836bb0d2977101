//! What the steps of the search share: its inputs, and what a step gives.

use std::sync::atomic::AtomicUsize;

use crate::Options;
use crate::ckks::chain::{Chain, Limits};
use crate::cost::Thrift;
use crate::decisions::Placement;
use crate::estimate::{ErrorEstimate, ErrorEstimator};
use crate::pack::{Layouts, Packing};
use crate::pipeline::Arithmetic;
use crate::tensor::Diagnostic;

/// Spare bits at the outputs' level, for a scale that is not quite its nominal size, and for new weights under old keys.
pub const HEADROOM: f64 = 2.5;
/// An error so far over its promise has no bearing on the bits that are missing.
pub const WILD: f64 = 1e4;

/// The search for the parameters of one program of sums and products.
pub struct Search<'a> {
    pub arithmetic: &'a Arithmetic,
    pub estimator: ErrorEstimator<'a>,
    pub options: &'a Options,

    pub thrift: Thrift,
    pub packings: &'a AtomicUsize,
}

/// Some decisions, the levelled program that they give, and how it was judged.
#[derive(Clone)]
pub struct Candidate {
    pub layouts: Layouts,
    pub chain: Chain,
    pub placement: Placement,
    pub packing: Packing,
    pub estimate: ErrorEstimate,
    /// From the cost model. The least wins.
    pub score: f64,
    /// What one more byte of keys counts as, in the seconds of a run.
    pub key_seconds: f64,
}

pub enum Failure {
    /// A larger ring may do.
    Ring(Diagnostic),
    /// No scale will do, but closer approximations may.
    Precision(Diagnostic),
    Final(Diagnostic),
}

impl Search<'_> {
    pub fn limits(&self, log_n: u32) -> Limits {
        let own = Limits::new(log_n, self.options.insecure_test_ring);
        Limits { key_bits: own.key_bits.min(self.options.most_modulus_bits.unwrap_or(f64::INFINITY)), ..own }
    }
}

impl Candidate {
    /// Its bootstraps, and the words of a polynomial.
    pub fn size(&self) -> (usize, usize) {
        (self.placement.bootstraps.len(), self.chain.parameters.primes.len() << self.chain.parameters.log_n)
    }

    pub fn keeps_promise(&self) -> bool {
        self.estimate.excess <= 1.0 && holds(&self.chain, &self.packing, &self.estimate)
    }
}

/// Whether each output's level has room for what its ciphertexts hold.
pub fn holds(chain: &Chain, packing: &Packing, estimate: &ErrorEstimate) -> bool {
    let main = packing.module.main();
    let parameters = &chain.parameters;
    let level =
        packing.split_results(&main.results).0.iter().map(|&result| main[result].ty.level).min().unwrap_or_default();
    parameters.bits(parameters.window(level)) >= estimate.base_bits(parameters.scale(level).bits())
}
