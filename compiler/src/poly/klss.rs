//! KLSS key switching: the hybrid inner product, computed over the integers in a few auxiliary primes, and recovered
//! modulo `PQ` one group of primes at a time. Its digits are lifted by the same conversion, so its words are the same.

use cer_bundle::Basis;

use super::Op;
use super::component::Component;
use super::lower::Builder;
use crate::graph::Id;
use crate::switching::Klss;

impl Builder<'_> {
    /// The KLSS key switch of `x`, with its digits under `automorphism`.
    pub(super) fn switch_by_klss(&mut self, x: Id, klss: Klss, automorphism: Option<u32>) -> [Component; 2] {
        let key = &self.methods.keys[klss.key];
        let window = self.basis(x);
        let special = self.keys[key.source].special;
        let mut digits = Vec::new();
        for (at, (_, digit)) in key.digits(self.keys).into_iter().enumerate().filter(|(_, own)| own.1.meets(window)) {
            let lifted = self.lift(x, digit & window, klss.lifted, false);
            let lifted = self.restrict(lifted, klss.auxiliary);
            digits.push((at, automorphism.map_or(lifted, |element| self.unary(Op::Automorphism(element), lifted))));
        }
        let mut halves = [None; 2];
        for (group, &primes) in key.groups.iter().enumerate().filter(|(_, primes)| primes.meets(window | special)) {
            for (half, joined) in halves.iter_mut().enumerate() {
                let row = |at| Op::KlssKey { key: klss.key, row: key.row(at, half, group) };
                let terms: Vec<_> = digits.iter().map(|&(at, digit)| (digit, row(at))).collect();
                let part = self.recover(&terms, key.auxiliary, primes & (window | special));
                *joined = Some(joined.map_or(part, |others| self.binary(Op::Join, others, part)));
            }
        }
        halves.map(|joined| {
            let [q, p] = [window, special].map(|basis| {
                let part = self.restrict(joined.expect("a window meets a group"), basis);
                if klss.divided { part } else { self.unary(Op::Ntt, part) }
            });
            Component::raised(q, p)
        })
    }

    /// The coefficients, modulo `primes`, of the inner product of digits with polynomials that are stored over `stored`.
    fn recover(&mut self, terms: &[(Id, Op)], stored: Basis, primes: Basis) -> Id {
        let mut sum = None;
        for (digit, row) in terms {
            let row = self.emit(row.clone(), &[], stored);
            let row = self.restrict(row, self.basis(*digit));
            let term = self.binary(Op::Mul, *digit, row);
            sum = Some(sum.map_or(term, |sum| self.binary(Op::Add, sum, term)));
        }
        let coefficients = self.unary(Op::InverseNtt, sum.expect("a window meets a digit"));
        let coefficients = self.gather(coefficients);
        self.emit(Op::Convert { exact: true }, &[coefficients], primes)
    }
}
