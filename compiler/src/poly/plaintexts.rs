//! Products of ciphertexts with plaintexts.

use cer_bundle::Basis;
use cer_bundle::plan::{Matrix, PlainRef};

use super::component::Component;
use super::lower::Builder;
use super::{Constant, Op};
use crate::ckks;
use crate::graph::Id;

/// A long sum is cut into parts of so many terms, which vertical fusion joins again as far as a kernel has room.
const TERMS: usize = 10;

impl Builder<'_> {
    /// The sum of the ciphertexts, each times its own plaintext of the node.
    pub(super) fn sum_of_products(&mut self, node: &ckks::Node, ciphertexts: &[&[Component]]) -> Vec<Component> {
        let is_raised = |term: usize| ciphertexts[term][0].p.is_some();
        let terms: Vec<_> = (0..ciphertexts.len()).collect();
        let mut total: Vec<Component> = Vec::new();
        for terms in terms.chunk_by(|&a, &b| is_raised(a) == is_raised(b)).flat_map(|alike| alike.chunks(TERMS)) {
            let basis = ckks::Type { raised: is_raised(terms[0]), ..node.ty }.basis(self.parameters);
            let plaintexts: Vec<_> = terms.iter().map(|&term| self.plaintext(&node.op, term, basis)).collect();
            let component = |at: usize| {
                let own = || terms.iter().map(|&term| ciphertexts[term][at]);
                let q = self.products(own().map(|own| own.q), &plaintexts);
                match own().map(|own| own.p).collect::<Option<Vec<_>>>() {
                    Some(p) => Component::raised(q, self.products(p.into_iter(), &plaintexts)),
                    None => q.into(),
                }
            };
            let part: Vec<_> = (0..ciphertexts[0].len()).map(component).collect();
            total = match total.is_empty() {
                true => part,
                false => total.into_iter().zip(part).map(|(total, part)| self.sum(Op::Add, total, part)).collect(),
            };
        }
        total
    }

    /// The sum of the ciphertexts, each times its weight. Each of the rows has those of as many as a kernel takes.
    pub(super) fn weighted_sum(
        &mut self,
        rows: &[PlainRef],
        ciphertexts: &[&[Component]],
        basis: Basis,
    ) -> Vec<Component> {
        let component = |at: usize| {
            let mut total = None;
            for (&row, ciphertexts) in rows.iter().zip(ciphertexts.chunks(Matrix::MAX_SOURCES)) {
                let sources: Vec<_> = ciphertexts.iter().map(|own| self.restrict(own[at].q, basis)).collect();
                let part = self.emit(Op::Weighted(row), &sources, basis);
                total = self.combine(Op::Add, total, Some(part));
            }
            total.expect("it has a row").into()
        };
        (0..ciphertexts[0].len()).map(component).collect()
    }

    /// A polynomial of a higher level forgets its other limbs.
    fn products(&mut self, polynomials: impl Iterator<Item = Id>, plaintexts: &[Id]) -> Id {
        let mut factors = Vec::new();
        for (x, &plain) in polynomials.zip(plaintexts) {
            let basis = self.basis(x) & self.basis(plain);
            factors.extend([x, plain].map(|factor| self.restrict(factor, basis)));
        }
        self.emit(Op::Mul, &factors, self.basis(factors[0]))
    }

    /// One of the operation's plaintexts, in all these primes.
    fn plaintext(&mut self, op: &ckks::Op, term: usize, basis: Basis) -> Id {
        let stored = if let ckks::Op::MulCompact(_, stored) = op { stored[term] } else { basis };
        let plain = self.emit(Op::Plain(op.plaintexts()[term]), &[], stored);
        if stored == basis {
            return plain;
        }
        let coefficients = self.unary(Op::InverseNtt, plain);
        let coefficients = self.gather(coefficients);
        let lifted = self.emit(Op::Convert { exact: true }, &[coefficients], basis - stored);
        // A kernel reads a plaintext in a way of its own, so the stored limbs join the others as a copy.
        let own = self.scaled(plain, Constant::new(1.0, Basis::EMPTY, Basis::EMPTY));
        let others = self.unary(Op::Ntt, lifted);
        self.binary(Op::Join, own, others)
    }
}
