//! Winners, and the nearest few. Only the order of the scores matters to them, so what keeps that is left out.

use cer_bundle::clear::{Op, Unary};

use super::{Call, Fold, Result, Sign, Step, Term, concat};

impl<'g> Term<'g> {
    /// The earliest term whose rows, along the last axis, are in the same order as its own.
    pub fn order_key(mut self) -> Result<Self> {
        let is_level = |x: Self| x.shape.last().is_none_or(|&len| len == 1);
        loop {
            let inner = match self.parts() {
                (Step::Op(Op::Unary(Unary::Sigmoid | Unary::Exp | Unary::Sqrt | Unary::Tanh | Unary::Log)), &[x]) => x,
                (&Step::Op(Op::Softmax { axis }), &[x]) if axis + 1 == self.rank() => x,
                (Step::Op(Op::Mul | Op::Div), &[x, by]) if is_level(by) && by.sign() == Sign::Positive => x,
                (Step::Op(Op::Add | Op::Sub), &[x, by]) if is_level(by) => x,
                _ if let Some((x, order)) = self.transposed()
                    && let Some([square]) = x.of(Op::Unary(Unary::Sqrt)) =>
                {
                    square.transpose(order)?
                }
                _ => return Ok(self),
            };
            if inner.shape != self.shape {
                return Ok(self);
            }
            self = inner;
        }
    }

    /// Of a constant: the indices of each row's least, in rising order.
    fn known_places(self, count: usize) -> Option<Vec<usize>> {
        let places = |row: &[f64]| {
            let mut places: Vec<_> = (0..row.len()).collect();
            places.sort_by(|&a, &b| (row[a] + 0.0).total_cmp(&(row[b] + 0.0)));
            places.into_iter().take(count)
        };
        Some(self.known()?.data().chunks(self.shape[self.rank() - 1].max(1)).flat_map(places).collect())
    }

    /// The index of the first of the largest, or of the least, along an axis that is not empty. That axis goes.
    pub fn winner(self, axis: usize, is_least: bool) -> Result<Self> {
        let shape = [&self.shape[..axis], &self.shape[axis + 1..]].concat();
        if self.known().is_none() {
            return self.graph.make(Step::Winner { axis, is_least }, &[self], shape)?.as_place(self.shape[axis]);
        }
        let order: Vec<_> = (0..self.rank()).filter(|&own| own != axis).chain([axis]).collect();
        self.transpose(&order)?.best(1, is_least)?[1].reshape(&shape)
    }

    /// The values and the indices of each row's `count` largest or least, the best first. A row has that many.
    pub fn best(self, count: usize, is_least: bool) -> Result<[Self; 2]> {
        let last = self.rank() - 1;
        let len = self.shape[last];
        let shape = [&self.shape[..last], &[count]].concat();
        let signed = |x: Self, is_negated: bool| if is_negated { x.negated() } else { Ok(x) };
        if let (Some(places), Some(known)) = (signed(self, !is_least)?.known_places(count), self.known()) {
            let values = self.graph.generate(&shape, |at| known.data()[at / count * len + places[at]])?;
            return Ok([values, self.graph.generate(&shape, |at| places[at] as f64)?]);
        }
        let call = |call, x| self.graph.make(Step::Call(call), &[x, self.graph.scalar(count as f64)], shape.clone());
        let values = signed(call(Call::TopK, signed(self, is_least)?)?, is_least)?;
        Ok([values, call(Call::FirstPlaces, signed(self.order_key()?, !is_least)?)?.as_place(len)?])
    }

    /// The sum or the mean of each row, if its elements are a table's at the first places. They then need no sorting.
    pub(super) fn tallied(self, fold: Fold, axes: &[usize]) -> Option<Result<Self>> {
        (matches!(fold, Fold::Sum | Fold::Mean) && axes == [self.rank().checked_sub(1)?]).then_some(())?;
        let share = if fold == Fold::Sum { 1.0 } else { 1.0 / self.shape[axes[0]] as f64 };
        let (scores, count, rows) = match (self.lookup(), self.parts()) {
            (Some([table, index]), _) if index.step == Step::Call(Call::FirstPlaces) => {
                (index.arguments[0], index.arguments[1], table.standing(1))
            }
            (_, (Step::Call(Call::Tally), &[scores, count, rows])) => (scores, count, rows.reduce(Fold::Sum, &[1])),
            _ => return None,
        };
        Some(rows.and_then(|rows| scores.tally(count, rows)?.times(share)))
    }

    fn tally(self, count: Self, rows: Self) -> Result<Self> {
        let shape = [&self.shape[..self.rank() - 1], &[rows.shape[1]]].concat();
        match rows.number() {
            Some(each) => count.times(each)?.broadcast(&shape),
            None if count.number() == Some(rows.shape[0] as f64) => {
                rows.reduce(Fold::Sum, &[0])?.reshape(&[rows.shape[1]])?.broadcast(&shape)
            }
            None => self.graph.make(Step::Call(Call::Tally), &[self, count, rows], shape),
        }
    }
}

/// Tallies of the same places, side by side, are one.
pub(super) fn joined<'g>(parts: &[Term<'g>], axis: usize) -> Option<Result<Term<'g>>> {
    let first = parts[0];
    let is_alike =
        |part: &Term<'g>| part.step == Step::Call(Call::Tally) && part.arguments[..2] == first.arguments[..2];
    (axis + 1 == first.rank() && parts.iter().all(is_alike)).then(|| {
        let rows: Vec<_> = parts.iter().map(|part| part.arguments[2]).collect();
        first.arguments[0].tally(first.arguments[1], concat(&rows, 1)?)
    })
}
