//! Indices that are not constant.

use cer_bundle::clear::Op;

use super::Result;
use super::writer::Writer;
use crate::tensor::builder::Operand;

/// An index with more values is compared with each place, and not looked up.
const MOST_VALUES: usize = 4096;

/// An index that is secret or public.
pub struct Variable {
    /// The index less `first`, which lies in `0 .. count`.
    pub place: Operand,
    pub first: i64,
    pub count: usize,
}

impl Writer<'_> {
    fn require_whole(&mut self, index: &Operand) -> Result<()> {
        if self.grid(index).common().unit().fract() == 0.0 {
            return Ok(());
        }
        let error = self.error("an index must be a whole number, and this one need not be");
        Err(error.help("declare the input with `by 1`, or take its `floor`"))
    }

    pub fn variable(&mut self, index: &Operand) -> Result<Variable> {
        self.require_whole(index)?;
        let Some(range) = self.proved(index) else {
            return Err(self.error("this index has no range that is sure").help("limit it with `clip`"));
        };
        let [first, last] =
            [range.lo.min(), range.hi.max()].map(|end| self.e.whole(end.round(), "an index", self.span));
        let first = first?;
        let place = self.sub(index, &Operand::scalar(first as f64))?;
        Ok(Variable { place, first, count: (last? - first + 1) as usize })
    }

    /// For each of `0 .. len`, along a new first axis, whether the index is that.
    pub fn one_hot(&mut self, index: &Operand, len: usize) -> Result<Operand> {
        self.require_whole(index)?;
        if let Some(Variable { place, first, count }) = self.variable(index).ok().filter(|own| own.count <= MOST_VALUES)
        {
            let table =
                self.generate(&[len, count], |at| f64::from((at / count) as i64 == first + (at % count) as i64))?;
            return self.op(Op::Lookup, &[&place, &table]);
        }
        let places = self.generate(&[len], |at| at as f64)?;
        let places = self.upright(&places, self.shape(index).len())?;
        self.equal(index, &places)
    }

    /// The slices of `x` along an axis, at places that are sure to lie in it. Their axes stand in for that one.
    pub fn take(&mut self, x: &Operand, axis: usize, places: &Operand) -> Result<Operand> {
        let mut others = self.shape(x);
        let len = others.remove(axis);
        let own = self.shape(places);
        let table = self.move_axis(x, axis, others.len())?;
        let table = self.reshape(&table, &[others.iter().product(), len])?;
        let found = if table.constant().is_some() {
            self.op(Op::Lookup, &[places, &table])?
        } else {
            let flat = self.flatten(places)?;
            let marks = self.one_hot(&flat, len)?;
            let found = self.matmul(&table, &marks)?;
            match self.proved(&table).map(|range| range.hull()) {
                Some(hull) => self.bounded(&found, &Operand::scalar(hull.lo), &Operand::scalar(hull.hi))?,
                None => found,
            }
        };
        let found = self.reshape(&found, &[&others[..], &own].concat())?;
        let rank = others.len();
        self.transpose(&found, (0..axis).chain(rank..rank + own.len()).chain(axis..rank))
    }
}
