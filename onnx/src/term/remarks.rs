//! What an operator shows of the data that it takes. Where that is an input's own, the input is declared to match.

use cer_bundle::clear::Op;

use super::{Result, Step, Term, needed};

pub enum Remark {
    /// An imputer puts these for NaN, one for each place on the last axis.
    Filled(Vec<f64>),
    /// The model tells NaN from any number, so none can stand for it.
    Tested,
    /// An encoder knows only whole numbers between these.
    Categories([f64; 2]),
    /// The term is an index among some names, and an encoder knows these.
    Names(Vec<String>),
}

impl Term<'_> {
    pub fn remark(self, remark: Remark) {
        self.graph.remarks.borrow_mut().push((self, remark));
    }

    /// Whether it only moves the elements of its first argument, or joins those of all.
    pub fn is_move(self) -> bool {
        match self.parts() {
            (Step::Take(_), &[_, indices]) => indices.known().is_some(),
            (step, _) => matches!(step, Step::Op(Op::Move(_)) | Step::Slice(_) | Step::Filled),
        }
    }

    /// Whether its elements are those of the inputs.
    pub fn is_given(self) -> bool {
        let is_kept = |term: Term| term.is_move() || matches!(term.step, Step::Input(_) | Step::Constant);
        needed([self], |term| term).into_values().all(|(term, _)| is_kept(term))
    }

    pub fn filled(self, values: Vec<f64>) -> Result<Self> {
        self.remark(Remark::Filled(values));
        self.graph.make(Step::Filled, &[self], self.shape.clone())
    }
}
