//! Hybrid key switching, up to the division by `P`. A team gathers its input, or sums its outputs: see `split::switches`.

use std::collections::BTreeMap;

use cer_bundle::{Basis, KeyKind, Level};

use super::Op;
use super::component::Component;
use super::lower::Builder;
use crate::graph::Id;
use crate::split::Spread;

impl Builder<'_> {
    pub fn relinearise(&mut self, ciphertext: &[Component], level: Level) -> Vec<Component> {
        let switched = self.switch(ciphertext[2].q, KeyKind::Relinearise, self.parameters.special_at(level), None);
        switched.into_iter().zip(ciphertext).map(|(switched, &old)| self.sum(Op::Add, switched, old)).collect()
    }

    /// A centred conversion commutes with the automorphism, so `hoisted` changes no word of the result: it permutes the
    /// digits, which all rotations of the ciphertext then share, instead of the polynomial.
    pub fn permute(&mut self, ciphertext: &[Component], level: Level, element: u32, hoisted: bool) -> Vec<Component> {
        let second = self.rescale(ciphertext[1], self.basis(ciphertext[1].q));
        let source = if hoisted { second } else { self.unary(Op::Automorphism(element), second) };
        let [switched, second] = self.switch(
            source,
            KeyKind::Galois(element),
            self.parameters.special_at(level),
            hoisted.then_some(element),
        );
        let first = self.each(ciphertext[0], |builder, x| builder.unary(Op::Automorphism(element), x));
        vec![self.sum(Op::Add, switched, first), second]
    }

    /// ModRaise. The switch back to the dense secret needs one digit, since the lifted polynomial is still small. All that
    /// comes before it is written once, however many rotations there are.
    pub fn raise_modulus(&mut self, ciphertext: &[Component], window: Basis, element: u32) -> Vec<Component> {
        let base = self.basis(ciphertext[0].q);
        let special = self.parameters.sparse_special();
        let [first, second] = self.switch(ciphertext[1].q, KeyKind::ToSparse, special, None);
        let first = self.sum(Op::Add, first, ciphertext[0]);
        let [first, second] = [(first, window), (second, window | special)].map(|(component, basis)| {
            let sparse = self.rescale(component, base);
            self.lift(sparse, base, basis, true)
        });
        let key = self.key(KeyKind::FromSparse(element), window, special);
        let automorphism = Some(element).filter(|&element| element != 1);
        let [switched, second] = self.inner_products(key, &[(0, second)], window, automorphism);
        let first = automorphism.map_or(first, |element| self.unary(Op::Automorphism(element), first));
        vec![self.sum(Op::Add, switched, first.into()), second]
    }

    fn key(&self, kind: KeyKind, window: Basis, special: Basis) -> usize {
        self.keys.iter().position(|key| key.serves(kind, window, special)).expect("the key was listed")
    }

    fn switch(&mut self, x: Id, kind: KeyKind, special: Basis, automorphism: Option<u32>) -> [Component; 2] {
        if let Some(klss) = self.klss {
            return self.switch_by_klss(x, klss, automorphism);
        }
        let window = self.basis(x);
        let key = self.key(kind, window, special);
        let live = self.keys[key].live_digits(window);
        if let Some(sum) = self.sum {
            return self.switch_by_digits(x, key, live, sum);
        }
        let lift = |(index, digit)| (index, self.lift(x, digit, window | special, false));
        let digits: Vec<_> = live.into_iter().map(lift).collect();
        self.inner_products(key, &digits, window, automorphism)
    }

    /// Each digit goes to the device that has the least to do for `sum`, and only that holds its rows of the key.
    fn switch_by_digits(&mut self, x: Id, key: usize, digits: Vec<(usize, Basis)>, sum: Id) -> [Component; 2] {
        let team = self.spread;
        let window = self.basis(x);
        let special = self.keys[key].special;
        let mut lifted: BTreeMap<Spread, Vec<(usize, Id)>> = BTreeMap::new();
        for (index, digit) in digits {
            let device = team.devices().min_by_key(|&device| self.loads.get(&(sum, device))).expect("a team has one");
            *self.loads.entry((sum, device)).or_default() += (window | special).len();
            self.spread = Spread::on(device);
            let own = self.restrict(x, digit);
            let own = self.send(own, self.spread);
            lifted.entry(self.spread).or_default().push((index, self.lift(own, digit, window | special, false)));
        }
        let mut terms = Vec::new();
        for (device, digits) in lifted {
            self.spread = device;
            terms.push(self.inner_products(key, &digits, window, None));
        }
        self.spread = team;
        [0, 1].map(|half| {
            let (q, p): (Vec<_>, Vec<_>) = terms.iter().filter_map(|term| Some((term[half].q, term[half].p?))).unzip();
            Component::raised(self.emit(Op::Sum, &q, window), self.emit(Op::Sum, &p, special))
        })
    }

    /// The inner products of some numbered digits, each under `automorphism`, with both halves of a key.
    fn inner_products(
        &mut self,
        key: usize,
        digits: &[(usize, Id)],
        window: Basis,
        automorphism: Option<u32>,
    ) -> [Component; 2] {
        let spec = &self.keys[key];
        let mut product = |half: usize, basis: Basis| {
            let mut sum = None;
            for &(index, digit) in digits {
                let digit = self.restrict(digit, basis);
                let digit = automorphism.map_or(digit, |element| self.unary(Op::Automorphism(element), digit));
                let row = self.emit(Op::Key { key, row: 2 * index + half }, &[], spec.basis());
                let row = self.restrict(row, basis);
                let term = self.binary(Op::Mul, digit, row);
                sum = Some(sum.map_or(term, |sum| self.binary(Op::Add, sum, term)));
            }
            sum.expect("a window meets a digit")
        };
        [0, 1].map(|half| Component::raised(product(half, window), product(half, spec.special)))
    }

    /// ModUp: the limbs of `x` in `digit`, lifted to the primes of `to`.
    pub(super) fn lift(&mut self, x: Id, digit: Basis, to: Basis, exact: bool) -> Id {
        let coefficients = self.unary(Op::InverseNtt, x);
        let coefficients = self.gather(coefficients);
        let coefficients = self.restrict(coefficients, digit);
        let lifted = self.emit(Op::Convert { exact }, &[coefficients], to - digit);
        let others = self.unary(Op::Ntt, lifted);
        if (digit & to).is_empty() {
            return others;
        }
        let own = self.restrict(x, digit & to);
        self.binary(Op::Join, own, others)
    }
}
