//! Hybrid key switching, up to the division by `P`.

use cer_bundle::{Basis, KeyKind};

use super::Op;
use super::lower::{Builder, Component};
use crate::graph::Id;

impl Builder<'_> {
    pub fn relinearise(&mut self, ciphertext: &[Component]) -> Vec<Component> {
        let switched = self.switch(ciphertext[2].q, KeyKind::Relinearise, None);
        switched.into_iter().zip(ciphertext).map(|(switched, &old)| self.sum(Op::Add, switched, old)).collect()
    }

    /// A centred conversion commutes with the automorphism, so `hoisted` changes no word of the result: it permutes the
    /// digits, which all rotations of the ciphertext then share, instead of the polynomial.
    pub fn permute(&mut self, ciphertext: &[Component], element: u32, hoisted: bool) -> Vec<Component> {
        let second = self.rescale(ciphertext[1], self.basis(ciphertext[1].q));
        let source = if hoisted { second } else { self.unary(Op::Automorphism(element), second) };
        let [switched, second] = self.switch(source, KeyKind::Galois(element), hoisted.then_some(element));
        let first = self.each(ciphertext[0], |builder, x| builder.unary(Op::Automorphism(element), x));
        vec![self.sum(Op::Add, switched, first), second]
    }

    /// The inner products of the digits of `x`, each under `automorphism`, with both halves of a key.
    fn switch(&mut self, x: Id, kind: KeyKind, automorphism: Option<u32>) -> [Component; 2] {
        let (keys, window) = (self.keys, self.basis(x));
        let key = keys.iter().position(|key| key.kind == kind).expect("the key was listed");
        let spec = &keys[key];
        let live = spec.digits.iter().enumerate().filter(|&(_, &digit)| !(digit & window).is_empty());
        let digits: Vec<_> = live.map(|(index, &digit)| (index, self.raise(x, digit & window, spec.special))).collect();
        let mut product = |half: usize, basis: Basis| {
            let mut sum = None;
            for &(index, digit) in &digits {
                let digit = self.restrict(digit, basis);
                let digit = automorphism.map_or(digit, |element| self.unary(Op::Automorphism(element), digit));
                let row = self.emit(Op::Key { key, row: 2 * index + half }, &[], spec.basis());
                let row = self.restrict(row, basis);
                let term = self.binary(Op::Mul, digit, row);
                sum = Some(sum.map_or(term, |sum| self.binary(Op::Add, sum, term)));
            }
            sum.expect("a window meets a digit")
        };
        [0, 1].map(|half| Component { q: product(half, window), p: Some(product(half, spec.special)) })
    }

    /// ModUp: the limbs of `x` in `digit`, lifted to all its other primes and the special ones.
    fn raise(&mut self, x: Id, digit: Basis, special: Basis) -> Id {
        let coefficients = self.unary(Op::InverseNtt, x);
        let coefficients = self.restrict(coefficients, digit);
        let lifted = self.emit(Op::Convert { exact: false }, &[coefficients], (self.basis(x) - digit) | special);
        let (own, others) = (self.restrict(x, digit), self.unary(Op::Ntt, lifted));
        self.binary(Op::Join, own, others)
    }
}
