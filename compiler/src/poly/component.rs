//! One polynomial of a ciphertext, in the parts that it is kept in until it is divided by `P`.

use cer_bundle::Basis;

use super::lower::Builder;
use super::{Constant, Domain, Op};
use crate::graph::Id;

/// One polynomial of a ciphertext. A raised one has limbs modulo `P` too, and stands for its quotient by `P`.
///
/// KLSS leaves `q` and `p` in coefficients where only a division awaits them. What is added to such a `q` from the NTT
/// domain stays `beside` it.
#[derive(Clone, Copy)]
pub(super) struct Component {
    pub q: Id,
    pub p: Option<Id>,
    beside: Option<Id>,
}

impl From<Id> for Component {
    fn from(q: Id) -> Self {
        Self { q, p: None, beside: None }
    }
}

impl Component {
    pub fn raised(q: Id, p: Id) -> Self {
        Self { p: Some(p), ..q.into() }
    }
}

impl Builder<'_> {
    pub(super) fn each(
        &mut self,
        Component { q, p, beside }: Component,
        op: impl Fn(&mut Self, Id) -> Id,
    ) -> Component {
        Component { q: op(self, q), p: p.map(|p| op(self, p)), beside: beside.map(|beside| op(self, beside)) }
    }

    /// The terms modulo `Q`: the one in coefficients, and the one in the NTT domain.
    pub(super) fn terms(&self, x: Component) -> [Option<Id>; 2] {
        if self.domain(x.q) == Domain::Ntt { [None, Some(x.q)] } else { [Some(x.q), x.beside] }
    }

    /// Beside a raised component, a plain one is multiplied by `P`, which makes it zero modulo `P`.
    pub(super) fn sum(&mut self, op: Op, a: Component, b: Component) -> Component {
        let raise = Constant::new(1.0, a.p.or(b.p).map_or(Basis::EMPTY, |p| self.basis(p)), Basis::EMPTY);
        let [x, y] = [(a, b), (b, a)].map(|(own, other)| match (own.p, other.p) {
            (None, Some(_)) => [None, Some(self.scaled(own.q, raise))],
            _ => self.terms(own),
        });
        let p = self.combine(op.clone(), a.p, b.p);
        let [coefficients, values] = [0, 1].map(|domain| self.combine(op.clone(), x[domain], y[domain]));
        Component { q: coefficients.or(values).expect("each has a term"), p, beside: coefficients.and(values) }
    }

    /// A sum or a difference, where a term may be missing. It is in coefficients only if all its terms are.
    pub(super) fn combine(&mut self, op: Op, a: Option<Id>, b: Option<Id>) -> Option<Id> {
        match (a, b) {
            (Some(a), Some(b)) => {
                let differ = self.domain(a) != self.domain(b);
                let [a, b] = [a, b].map(|x| if differ { self.in_domain(x, Domain::Ntt) } else { x });
                Some(self.binary(op, a, b))
            }
            (None, Some(b)) if op == Op::Sub => Some(self.unary(Op::Neg, b)),
            (a, b) => a.or(b),
        }
    }

    pub(super) fn in_domain(&mut self, x: Id, domain: Domain) -> Id {
        match domain {
            _ if self.domain(x) == domain => x,
            Domain::Ntt => self.unary(Op::Ntt, x),
            Domain::Coefficients => self.unary(Op::InverseNtt, x),
        }
    }
}
