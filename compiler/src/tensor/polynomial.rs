//! Spells out a polynomial as products and sums.
//!
//! Degree d takes ceil(log2(d + 1)) levels, even if each product by a coefficient costs one, and about
//! 2 sqrt(d) + log2(d) products of secrets: it is split at powers of two until a part is a short sum that fits its depth.

use std::collections::{BTreeMap, HashMap};

use cer_bundle::clear::Op;

use super::builder::{Builder, Operand};
use super::{Hint, Origin, chebyshev};

/// The coefficients that are not zero, by degree.
pub type Terms = BTreeMap<u64, Operand>;

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Powers,
    /// Chebyshev polynomials of an argument that is at most `reach` in size.
    Chebyshev {
        reach: f64,
    },
}

/// The levels that a polynomial takes: ceil(log2(degree + 1)).
pub fn bits(degree: u64) -> u32 {
    u64::BITS - degree.leading_zeros()
}

/// The result is a constant if no term has a positive degree.
pub fn evaluate(builder: &mut Builder, origin: Origin, x: &Operand, family: Family, terms: Terms) -> Operand {
    let depth = bits(terms.last_key_value().map_or(0, |(&degree, _)| degree));
    let basis = HashMap::from([(0, Operand::scalar(1.0)), (1, x.clone())]);
    Evaluator { builder, origin, family, basis, baby_steps: 1 << depth.div_ceil(2) }.polynomial(terms, depth)
}

struct Evaluator<'a> {
    builder: &'a mut Builder,
    origin: Origin,
    family: Family,
    /// x^n or T_n(x), each at depth ceil(log2(n)).
    basis: HashMap<u64, Operand>,
    /// Sums of terms use only the basis below this degree.
    baby_steps: u64,
}

impl Evaluator<'_> {
    fn op(&mut self, op: Op, a: &Operand, b: &Operand) -> Operand {
        self.builder.op(op, &[a, b], self.origin)
    }

    fn basis(&mut self, n: u64) -> Operand {
        if let Some(known) = self.basis.get(&n) {
            return known.clone();
        }
        // An even T_n is a square, whose interval is exact. A power takes the binary split, whose squares are shared.
        let chebyshev = self.family != Family::Powers;
        let high = if chebyshev && n.is_multiple_of(2) { n / 2 } else { 1 << (n - 1).ilog2() };
        let a = self.basis(high);
        let b = self.basis(n - high);
        let mut result = self.op(Op::Mul, &a, &b);
        if chebyshev {
            // T_(a+b) = 2 T_a T_b - T_(a-b)
            let twice = self.op(Op::Add, &result, &result);
            let difference = self.basis(2 * high - n);
            result = self.op(Op::Sub, &twice, &difference);
        }
        if let (Family::Chebyshev { reach }, false) = (self.family, n.is_multiple_of(2)) {
            let top = chebyshev::growth(n as usize, reach);
            let ends = [-top, top].map(Operand::scalar);
            result = self.builder.hint(Hint::Bound, &[&result, &ends[0], &ends[1]], self.origin);
        }
        self.basis.insert(n, result.clone());
        result
    }

    /// `depth` is at least `bits(degree)`.
    fn polynomial(&mut self, mut terms: Terms, depth: u32) -> Operand {
        let degree = terms.last_key_value().map_or(0, |(&degree, _)| degree);
        if degree <= 1 || (degree < self.baby_steps && bits(degree - 1) < depth) {
            return terms.iter().rev().fold(Operand::scalar(0.0), |sum, (&degree, coeff)| {
                let basis = self.basis(degree);
                let term = self.op(Op::Mul, &basis, coeff);
                self.op(Op::Add, &sum, &term)
            });
        }
        let split = 1 << degree.ilog2();
        let mut quotient = Terms::new();
        for (degree, mut coeff) in terms.split_off(&split) {
            if self.family != Family::Powers && degree > split {
                // c T_(s+j) = 2c T_j T_s - c T_(s-j)
                let mirror = terms.remove(&(2 * split - degree)).unwrap_or_else(|| Operand::scalar(0.0));
                let rest = self.op(Op::Sub, &mirror, &coeff);
                terms.extend((!rest.is_all(0.0)).then_some((2 * split - degree, rest)));
                coeff = self.op(Op::Add, &coeff, &coeff);
            }
            quotient.insert(degree - split, coeff);
        }
        let giant = self.basis(split);
        let quotient = self.polynomial(quotient, depth - 1);
        let high = self.op(Op::Mul, &giant, &quotient);
        let low = self.polynomial(terms, depth);
        self.op(Op::Add, &high, &low)
    }
}
