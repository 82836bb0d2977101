//! Masks. A secret that is 0 or 1 picks between two constants, so any function of it is another such choice: exporters'
//! casts, comparisons and infinities on a mask all fold away.

use cer_bundle::clear::shape::broadcast_indices;

use super::arithmetic::joint_shape;
use super::lookups::through_lookup;
use super::{Operand, Result, Step, Term};

impl<'g> Term<'g> {
    /// `yes` where this is 1, and `no` where it is 0. It must be one or the other.
    pub fn choose(self, yes: impl Operand<'g>, no: impl Operand<'g>) -> Result<Self> {
        let parts = [self, yes.term(self.graph), no.term(self.graph)];
        if let Some(table) = tabulate(&parts, &|v| if v[0] != 0.0 { v[1] } else { v[2] })? {
            return Ok(table);
        }
        let [bit, yes, no] = [parts[0].narrow()?, parts[1].narrow()?, parts[2].narrow()?];
        if let Some(continuous) = bit.without_jump(yes, no) {
            return continuous?.broadcast(&joint_shape(&parts)?);
        }
        let chosen = match bit.number() {
            Some(0.0) => no,
            Some(_) => yes,
            None if yes.matches(no) => yes,
            None => self.graph.make(Step::Choice, &[bit, yes, no], joint_shape(&[bit, yes, no])?)?,
        };
        chosen.broadcast(&joint_shape(&parts)?)
    }

    /// The bit and the branches of a choice between constants.
    pub fn choice(self) -> Option<[Self; 3]> {
        match self.parts() {
            (Step::Choice, &[bit, yes, no]) if yes.known().is_some() && no.known().is_some() => Some([bit, yes, no]),
            _ => None,
        }
    }

    /// The bit, if this is only the choice of 1 or 0 by it.
    pub fn bare(mut self) -> Self {
        while let Some([bit, yes, no]) = self.choice()
            && (yes.number(), no.number(), &bit.shape) == (Some(1.0), Some(0.0), &self.shape)
        {
            self = bit;
        }
        self
    }

    /// Every value that a constant, a choice between constants or a look-up in one can have.
    pub fn possible(self) -> Option<impl Iterator<Item = f64> + Clone + use<'g>> {
        let [yes, no] = match self.choice() {
            Some([_, yes, no]) => [yes.known()?.data(), no.known()?.data()],
            None => [self.lookup().map_or(self, |[table, _]| table).known()?.data(), &[]],
        };
        Some(yes.iter().chain(no).copied())
    }
}

type OnConstants<'a, 'g> = &'a dyn Fn(&[Term<'g>]) -> Result<Term<'g>>;

/// `f` on either branch, if the arguments are constants and choices between constants by one bit; or [`through_lookup`].
pub(super) fn through_choice<'g>(arguments: &[Term<'g>], f: OnConstants<'_, 'g>) -> Result<Option<Term<'g>>> {
    let Some([bit, ..]) = arguments.iter().find_map(|argument| argument.choice()) else {
        return through_lookup(arguments, f);
    };
    let branch = |side: usize| {
        let own = |argument: &Term<'g>| match argument.choice() {
            Some(parts) => (parts[0] == bit).then_some(Ok(parts[side])),
            None => argument.known().map(|_| argument.narrow()),
        };
        arguments.iter().map(own).collect::<Option<Result<Vec<_>>>>().map(|constants| f(&constants?))
    };
    let (Some(yes), Some(no)) = (branch(1), branch(2)) else { return Ok(None) };
    bit.choose(yes?, no?)?.broadcast(&joint_shape(arguments)?).map(Some)
}

/// Any function of one element of each argument, where all their values are [possible](Term::possible) ones.
pub fn tabulate<'g>(arguments: &[Term<'g>], f: &dyn Fn(&[f64]) -> f64) -> Result<Option<Term<'g>>> {
    let on_constants = |constants: &[Term<'g>]| {
        let shape = joint_shape(constants)?;
        let mut row = vec![0.0; constants.len()];
        constants[0].graph.fold(&shape, constants[0].name.filter(|_| constants.len() == 1), || {
            let columns = constants.iter().filter_map(|constant| constant.known());
            let mut columns: Vec<_> = columns.map(|x| (x.data(), broadcast_indices(x.shape(), &shape))).collect();
            let element = |_| {
                for (cell, (data, places)) in row.iter_mut().zip(&mut columns) {
                    *cell = data[places.next().expect("each has the result's length")];
                }
                f(&row)
            };
            (0..shape.iter().product::<usize>()).map(element).collect()
        })
    };
    if arguments.iter().all(|argument| argument.known().is_some()) {
        return on_constants(arguments).map(Some);
    }
    through_choice(arguments, &on_constants)
}
