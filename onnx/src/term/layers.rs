//! Products, convolutions, pools and reductions.

use cer_bundle::clear::{Binary, Op};

use super::{Fold, Result, Span, Step, Term, near, shape_of};

/// A product of constants with more multiplications than this is left to the compiler.
const MOST_FOLDED: usize = 1 << 22;

/// A constant for each channel, added to a convolution, is its bias.
pub(super) fn bias<'g>(maps: Term<'g>, bias: Term<'g>) -> Result<Option<Term<'g>>> {
    match (maps.parts(), bias.shape()) {
        ((step @ Step::Op(Op::Conv2d { .. }), &[x, w]), &[count, 1, 1]) if count == w.shape[0] => {
            maps.graph.make(step.clone(), &[x, w, bias.reshape(&[count])?], maps.shape.clone()).map(Some)
        }
        _ => Ok(None),
    }
}

/// A sum over its count is a mean. And a gain goes next to a 1-D convolution, where the compiler folds it in.
pub(super) fn gain<'g>(x: Term<'g>, gain: Term<'g>) -> Result<Option<Term<'g>>> {
    if let ((Step::Reduce(Fold::Sum, axes), &[terms]), Some(factor)) = (x.parts(), gain.number()) {
        let is_mean = near(factor * (terms.len() / x.len()) as f64, 1.0);
        return is_mean.then(|| terms.reduce(Fold::Mean, axes)).transpose();
    }
    let maps = x.reshaped().filter(|maps| matches!(maps.step, Step::Op(Op::Conv2d { .. })));
    match (maps, x.shape(), gain.shape()) {
        (Some(maps), &[batch, count, len], &[gains, 1]) if maps.shape == [batch, count, 1, len] && gains == count => {
            maps.times(gain.standing(1)?)?.reshape(x.shape()).map(Some)
        }
        _ => Ok(None),
    }
}

impl<'g> Term<'g> {
    pub fn product(self, op: Op, other: Self) -> Result<Self> {
        let shape = shape_of(&op, &[self, other])?;
        if self.len() == 0 || self.number() == Some(0.0) {
            return self.graph.scalar(0.0).broadcast(&shape);
        }
        let terms = if op == Op::MatMul { self.shape[self.rank() - 1] } else { other.len() / other.shape[0].max(1) };
        match shape.iter().product::<usize>().saturating_mul(terms) {
            work @ ..=MOST_FOLDED if self.known().and(other.known()).is_some() => {
                self.graph.spend(work / 16).and_then(|()| self.graph.apply(op, &[self, other]))
            }
            _ => self.graph.make(Step::Op(op), &[self, other], shape),
        }
    }

    pub fn matmul(self, other: Self) -> Result<Self> {
        // Exporters lay a tensor flat for a dense layer, and then restore its axes.
        match self
            .reshaped()
            .filter(|x| other.rank() == 2 && x.rank() > self.rank() && x.shape.last() == self.shape.last())
        {
            Some(x) => x.product(Op::MatMul, other)?.reshape(&shape_of(&Op::MatMul, &[self, other])?),
            None => self.product(Op::MatMul, other),
        }
    }

    /// Multiplies each line along the axis by a matrix.
    pub fn mix(self, axis: usize, matrix: Self) -> Result<Self> {
        let last = self.rank() - 1;
        self.swap(axis, last)?.matmul(matrix)?.swap(axis, last)
    }

    /// Of a `[B, C, H, W]` in which the window fits.
    pub fn pool(self, fold: Fold, size: [usize; 2], stride: [usize; 2]) -> Result<Self> {
        let mut shape = self.shape.clone();
        (0..2).for_each(|side| shape[2 + side] = (shape[2 + side] - size[side]) / stride[side] + 1);
        if self.known().is_none() {
            return self.graph.make(Step::Pool { fold, size, stride }, &[self], shape);
        }
        let join = if fold == Fold::Max { Op::Binary(Binary::Maximum) } else { Op::Add };
        let mut pooled = self;
        for (side, axis) in [(0, 2), (1, 3)] {
            let shifted = |offset| pooled.slice(axis, Span::new(offset, shape[axis], stride[side] as isize));
            pooled = (1..size[side]).try_fold(shifted(0)?, |all, offset| all.binary(join.clone(), shifted(offset)?))?;
        }
        pooled.over(if fold == Fold::Mean { (size[0] * size[1]) as f64 } else { 1.0 })
    }

    /// The shape with these axes cut to length 1.
    pub fn shape_over(self, axes: &[usize]) -> Vec<usize> {
        (0..self.rank()).map(|axis| if axes.contains(&axis) { 1 } else { self.shape[axis] }).collect()
    }

    /// Over axes that exist, which stay with length 1.
    pub fn reduce(self, fold: Fold, axes: &[usize]) -> Result<Self> {
        if let Some((x, order)) = self.transposed() {
            return x.reduce(fold, &axes.iter().map(|&axis| order[axis]).collect::<Vec<_>>())?.transpose(order);
        }
        let shape = self.shape_over(axes);
        let axes: Vec<_> = (0..self.rank()).filter(|&axis| shape[axis] != self.shape[axis]).collect();
        if axes.is_empty() {
            return Ok(self);
        }
        if let Some(tally) = self.tallied(fold, &axes) {
            return tally;
        }
        // Keras corrects a variance by the mean of what it has already centred.
        if fold == Fold::Mean && self.of(Op::Sub).is_some_and(|[x, mean]| mean.reduced(Fold::Mean) == Some((x, &axes)))
        {
            return self.graph.scalar(0.0).broadcast(&shape);
        }
        if self.known().is_none() {
            return self.graph.make(Step::Reduce(fold, axes), &[self], shape);
        }
        let count = axes.iter().map(|&axis| self.shape[axis]).product::<usize>() as f64;
        let folded = |op| self.graph.apply(op, &[self])?.reshape(&shape);
        match fold {
            Fold::Sum => folded(Op::Sum { axes }),
            Fold::Mean => folded(Op::Sum { axes })?.over(count),
            Fold::Max => folded(Op::Max { axes }),
            Fold::Min => folded(Op::Min { axes }),
        }
    }

    /// The argument and the axes, if this is such a reduction.
    pub(super) fn reduced(self, wanted: Fold) -> Option<(Self, &'g [usize])> {
        match self.parts() {
            (Step::Reduce(fold, axes), &[x]) if *fold == wanted => Some((x, axes)),
            _ => None,
        }
    }
}
