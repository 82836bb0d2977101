//! Spells out whole powers, `poly` and `chebyshev` of secrets as products and sums.
//!
//! A polynomial of degree d takes ceil(log2(d + 1)) levels, even if each product by a coefficient costs one, and about
//! 2 sqrt(d) + log2(d) products of secrets: it is split at powers of two until a part is a short sum that fits its depth.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cer_bundle::clear::{Move, Op, Tensor};

use super::builder::{Builder, Operand};
use super::rewrite::{copy, rewrite};
use super::{Def, Kind, Origin, Program};

/// The coefficients that are not zero, by degree.
type Terms = BTreeMap<u64, Operand>;

pub fn run(program: &mut Program) {
    rewrite(program, |builder, _, node, replacements| {
        let (Def::Op(op @ (Op::Pow | Op::Poly | Op::Chebyshev), arguments), Kind::Secret) = (&node.def, node.kind)
        else {
            return copy(builder, node, replacements);
        };
        let [x, parameter] = [0, 1].map(|at| &replacements[arguments[at].index()]);
        let terms = match op {
            Op::Pow => parameter.constant().and_then(|exponents| power_terms(exponents)),
            _ => Some(listed_terms(builder, parameter, node.origin)),
        };
        let Some(terms) = terms else { return copy(builder, node, replacements) };
        let depth = bits(terms.last_key_value().map_or(0, |(&degree, _)| degree));
        let mut evaluator = Evaluator {
            builder,
            origin: node.origin,
            chebyshev: *op == Op::Chebyshev,
            basis: HashMap::from([(0, Operand::scalar(1.0)), (1, x.clone())]),
            baby_steps: 1 << depth.div_ceil(2),
        };
        let result = evaluator.polynomial(terms, depth);
        builder.op(Op::Move(Move::Broadcast { shape: node.shape.clone() }), &[&result], node.origin)
    });
}

/// ceil(log2(n + 1))
fn bits(n: u64) -> u32 {
    u64::BITS - n.leading_zeros()
}

/// `x ** e` is the sum over each distinct exponent k of `(e == k) * x ** k`. `None` unless all are whole.
fn power_terms(exponents: &Tensor) -> Option<Terms> {
    let whole = |&e: &f64| (e.fract() == 0.0 && (0.0..u64::MAX as f64).contains(&e)).then_some(e as u64);
    let degrees: BTreeSet<u64> = exponents.data().iter().map(whole).collect::<Option<_>>()?;
    let mask = |degree: u64| match degrees.len() {
        1 => Operand::scalar(1.0),
        _ => exponents.map(|e| f64::from(e == degree as f64)).into(),
    };
    Some(degrees.iter().map(|&degree| (degree, mask(degree))).collect())
}

fn listed_terms(builder: &mut Builder, coeffs: &Operand, origin: Origin) -> Terms {
    let len = builder.shape(coeffs)[0];
    let element = |start| Op::Move(Move::View { start, shape: Vec::new(), strides: Vec::new() });
    let terms = (0..len).map(|degree| (degree as u64, builder.op(element(degree), &[coeffs], origin)));
    terms.filter(|(_, coeff)| !coeff.is_all(0.0)).collect()
}

struct Evaluator<'a> {
    builder: &'a mut Builder,
    origin: Origin,
    chebyshev: bool,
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
        let high = if self.chebyshev && n.is_multiple_of(2) { n / 2 } else { 1 << (n - 1).ilog2() };
        let (a, b) = (self.basis(high), self.basis(n - high));
        let mut result = self.op(Op::Mul, &a, &b);
        if self.chebyshev {
            // T_(a+b) = 2 T_a T_b - T_(a-b)
            let (twice, difference) = (self.op(Op::Add, &result, &result), self.basis(2 * high - n));
            result = self.op(Op::Sub, &twice, &difference);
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
            if self.chebyshev && degree > split {
                // c T_(s+j) = 2c T_j T_s - c T_(s-j)
                let mirror = terms.remove(&(2 * split - degree)).unwrap_or_else(|| Operand::scalar(0.0));
                let rest = self.op(Op::Sub, &mirror, &coeff);
                terms.extend((!rest.is_all(0.0)).then_some((2 * split - degree, rest)));
                coeff = self.op(Op::Add, &coeff, &coeff);
            }
            quotient.insert(degree - split, coeff);
        }
        let (giant, quotient) = (self.basis(split), self.polynomial(quotient, depth - 1));
        let (high, low) = (self.op(Op::Mul, &giant, &quotient), self.polynomial(terms, depth));
        self.op(Op::Add, &high, &low)
    }
}
