//! The inverse of a matrix, by Schulz's iteration.
//!
//! No analysis can follow errors through it, and none needs to. Whatever `X` it comes to, `X - inv(A)` is
//! `-(I - X A) inv(A)`. So the guards watch `X` and that residual, and the margins on the way only keep them quiet.

use cer_bundle::clear::{Move, Op, Tensor};

use super::comparisons::Check;
use super::elementwise::Applied;
use super::emit::Emitter;
use super::{Argument, Demand, HIGHER_ORDERS};
use crate::tensor::Sharpness;
use crate::tensor::builder::Operand;
use crate::tensor::interval::Interval;

/// The first steps take one product in a row, and do not correct their own noise. They stop at this residual, and their
/// noise may be this share of the least eigenvalue.
const ROUGH: f64 = 1.0 / 128.0;
const ROUGH_MARGIN: f64 = 1.0 / 1024.0;
/// The shares of a quiet residual that are for the iteration, and for each source of noise.
const ITERATION_SHARE: f64 = 1.0 / 4.0;
const NOISE_SHARE: f64 = 1.0 / 8.0;
/// Room above an eigenvalue or an element that is at most 1 without noise.
const ROOM: f64 = 1.05;

impl Emitter<'_> {
    /// For a matrix whose inverse has a norm of at most `limit`.
    pub fn inverse(&mut self, x: Argument, limit: f64, tolerance: f64, check: Option<&Check>) -> Applied {
        let shape = x.range.lo.shape();
        let rank = shape.len();
        let n = shape[rank - 1] as f64;
        let norm = x.range.matrix_norm().max(1.0 / limit);
        let largest = Sharpness::BLUNT.reach() * limit;
        let tolerance = tolerance.min(ROUGH * largest);
        let quiet = tolerance / (HIGHER_ORDERS * n * largest * Sharpness::BLUNT.reach());
        (quiet > f64::EPSILON).then_some(())?;
        let side = shape[rank - 1];
        let identity = Tensor::new(vec![side; 2], (0..side * side).map(|at| f64::from(at % (side + 1) == 0)).collect());

        // `m` is `y @ a`, whose eigenvalues rise from `least` towards 1. The norm of `y` is at most the root of `gain`.
        let a = self.scale(x.value, 1.0 / norm);
        let axes = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
        let mut y = self.op(Op::Move(Move::Transpose { axes }), &[&a]);
        let mut m = self.op(Op::MatMul, &[&y, &a]);
        let mut least = (norm * limit).powi(-2);
        let mut gain: f64 = 1.0;
        let first_margin = ROUGH_MARGIN * least / n;
        let up_to = |gain: f64| Interval::around(ROOM * gain.sqrt());
        while 1.0 - least > ROUGH {
            let margin = ROUGH_MARGIN * least / n;
            m = self.taken_as_exact(&m, up_to(1.0), margin);
            y = self.taken_as_exact(&y, up_to(gain), margin);
            let k = 2.0 / (1.0 + least);
            let factor = self.affine(&m, &Tensor::scalar(-k * k), &identity.map(|one| 2.0 * k * one));
            [m, y] = [&m, &y].map(|own| self.op(Op::MatMul, &[&factor, own]));
            least *= k * k;
            gain *= 2.0 * k;
        }

        let residual_of = |emitter: &mut Self, y: &Operand| {
            let product = emitter.op(Op::MatMul, &[y, &a]);
            emitter.sub(&identity.clone().into(), &product)
        };
        let mut residual = 2.0 * ROUGH;
        loop {
            let margin = |residual: f64| NOISE_SHARE * residual.max(quiet) / n;
            let settled = self.with_equal_copies(&y);
            y = self.taken_as_exact(&settled, up_to(gain), margin(residual));
            if residual <= ITERATION_SHARE * quiet {
                break;
            }
            residual = (ROOM * residual).powi(2) / (1.0 - 2.0 * NOISE_SHARE);
            let rest = residual_of(self, &y);
            let rest = self.taken_as_exact(&rest, up_to(1.0), margin(residual));
            let correction = self.op(Op::MatMul, &[&rest, &y]);
            y = self.add(&y, &correction);
            gain *= 2.0;
        }

        let inverse = self.scale(&y, 1.0 / norm);
        if let Some(Check { watch, .. }) = check {
            let rest = residual_of(self, &y);
            watch.zero(self.builder, &rest, quiet);
            watch.zero(self.builder, &inverse, limit);
        }
        let margin = norm * (NOISE_SHARE * quiet / (ROOM * gain.sqrt() * n * n)).min(first_margin / (2.0 * n));
        let demand = Demand { slope: Tensor::scalar(0.0), margin: Tensor::scalar(margin) };
        Some((self.doubt(&inverse, Interval::around(largest), tolerance), demand))
    }
}
