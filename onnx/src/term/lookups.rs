//! Look-ups by a secret index. A function of a look-up in a vector is a look-up in another, so encoders and casts fold away.

use super::{Call, Result, Step, Term, joint_shape};

impl<'g> Term<'g> {
    /// The constant vector and the secret index, if this is a look-up in one.
    pub fn lookup(self) -> Option<[Self; 2]> {
        match self.parts() {
            (Step::Take(0), &[table, index]) if table.rank() == 1 && table.known().is_some() => Some([table, index]),
            _ => None,
        }
    }

    /// [`Term::take`] by secret indices, to give that shape.
    pub(super) fn look_up(self, axis: usize, indices: Self, shape: &[usize]) -> Result<Self> {
        if let (Step::Tokens, &[table, embeddings]) = indices.reshaped().unwrap_or(indices).parts()
            && axis == 0
            && table.matches(self)
        {
            return embeddings.reshape(shape);
        }
        // A table of two rows, such as BERT's of token types, needs no look-up.
        if let (Some([bit, yes, no]), 0) = (indices.choice(), axis) {
            return bit.standing(self.rank() - 1)?.choose(self.take(0, yes)?, self.take(0, no)?)?.broadcast(shape);
        }
        match indices.lookup() {
            _ if axis > 0 && self.shape[..axis].iter().all(|&len| len == 1) => {
                self.regroup(0, axis, &[])?.take(0, indices)?.reshape(shape)
            }
            Some([inner, index]) => self.take(axis, inner)?.take(axis, index),
            None => self.graph.make(Step::Take(axis), &[self, indices], shape.into()),
        }
    }

    /// An index among so many places, as a look-up of itself.
    pub(super) fn as_place(self, len: usize) -> Result<Self> {
        self.graph.generate(&[len], |at| at as f64)?.take(0, self)
    }

    /// What [`Term::as_place`] was given, if this is such a look-up.
    pub fn place(self) -> Option<Self> {
        let [table, index] = self.lookup()?;
        let is_place =
            matches!(index.reshaped().unwrap_or(index).step, Step::Winner { .. } | Step::Call(Call::FirstPlaces));
        (is_place && table.known()?.data().iter().zip(0..).all(|(&own, at)| own == f64::from(at))).then_some(index)
    }
}

/// `f` on the tables, if the arguments are single numbers and look-ups by one index.
pub(super) fn through_lookup<'g>(
    arguments: &[Term<'g>],
    f: &dyn Fn(&[Term<'g>]) -> Result<Term<'g>>,
) -> Result<Option<Term<'g>>> {
    let Some([first, index]) = arguments.iter().find_map(|argument| argument.lookup()) else { return Ok(None) };
    let table = |argument: &Term<'g>| match argument.lookup() {
        Some([table, own]) => (own == index && table.shape == first.shape).then_some(table),
        None => argument.number().map(|number| index.graph.scalar(number)),
    };
    let Some(tables) = arguments.iter().map(table).collect::<Option<Vec<_>>>() else { return Ok(None) };
    f(&tables)?.take(0, index)?.broadcast(&joint_shape(arguments)?).map(Some)
}
