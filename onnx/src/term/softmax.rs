//! Softmax. Exporters mask a score by making it hugely negative, which no polynomial can follow; here that is a mask again.

use cer_bundle::clear::{Move, Op, Unary};

use super::{Fold, Result, Step, Term, tabulate};

/// An offset at or below the first masks its score, provided that all others are above the second.
const MASKED: f64 = -1e4;
const KEPT: f64 = -1e3;
/// Sums and choices that are searched for masks, one inside another.
const DEPTH: usize = 4;

/// `exp(x) / sum(exp(x))`, where `x` may have had its largest element subtracted.
pub(super) fn quotient<'g>(powers: Term<'g>, sum: Term<'g>) -> Result<Option<Term<'g>>> {
    let (Some([x]), Some((terms, axes))) = (powers.of(Op::Unary(Unary::Exp)), sum.reduced(Fold::Sum)) else {
        return Ok(None);
    };
    let unshifted = x.of(Op::Sub).filter(|&[x, top]| top.reduced(Fold::Max) == Some((x, axes)));
    (terms == powers).then(|| unshifted.map_or(x, |[x, _]| x).softmax(axes)).transpose()
}

/// `exp(x - log(sum(exp(x))))`.
pub(super) fn exponential(exponent: Term) -> Result<Option<Term>> {
    match exponent.of(Op::Sub).map(|[x, total]| (x, total.parts())) {
        Some((x, (Step::LogSumExp(axes), &[same]))) if same == x => x.softmax(axes).map(Some),
        _ => Ok(None),
    }
}

impl<'g> Term<'g> {
    /// Over all of these axes together, which exist.
    pub fn softmax(self, axes: &[usize]) -> Result<Self> {
        let &[axis] = axes else { return self.on_rows(axes, |rows| rows.softmax(&[rows.rank() - 1])) };
        if self.known().is_some() && self.len() > 0 {
            return self.graph.apply(Op::Softmax { axis }, &[self]);
        }
        if let Some((x, order)) = self.transposed() {
            return x.softmax(&[order[axis]])?.transpose(order);
        }
        let same_rows = self.reshaped().filter(|x| axis + 1 == self.rank() && x.shape.last() == self.shape.last());
        let (x, axis_of_x) = same_rows.map_or((self, axis), |x| (x, x.rank() - 1));
        let (scores, mask) = x.unmasked(DEPTH)?;
        let kept = mask.with_rank(x.rank())?.reduce(Fold::Max, &[axis_of_x])?;
        if mask.number().is_some() || kept.known().is_some_and(|kept| kept.data().contains(&0.0)) {
            return self.graph.make(Step::Op(Op::Softmax { axis }), &[self], self.shape.clone());
        }
        // tf2onnx also multiplies the scores by their mask.
        let mask = mask.narrow()?;
        let factors = scores.of(Op::Mul).into_iter().flat_map(|[a, b]| [(a, b), (b, a)]);
        let scores = factors.into_iter().find(|(_, factor)| factor.matches(mask)).map_or(scores, |(scores, _)| scores);
        let arguments = [scores.broadcast(x.shape())?, mask];
        self.graph.make(Step::Op(Op::Softmax { axis: axis_of_x }), &arguments, x.shape.clone())?.reshape(self.shape())
    }

    /// The scores without their masks, and 1 for each that is kept.
    fn unmasked(self, depth: usize) -> Result<(Self, Self)> {
        let is_masked = |x: Self| x.possible().is_some_and(|mut values| values.all(|value| value <= MASKED));
        let is_mask = |x: Self| {
            x.possible().is_some_and(|mut values| {
                values.clone().any(|value| value <= MASKED) && values.all(|value| value <= MASKED || value > KEPT)
            })
        };
        let within = |x: Self, outer: Self| {
            let (scores, mask) = x.unmasked(depth - 1)?;
            Ok::<_, String>((scores, mask.times(outer)?))
        };
        let all = self.graph.scalar(1.0);
        let table = |f: fn(&[f64]) -> f64| tabulate(&[self], &f);
        let (x, scale, shift) = self.affine().last().expect("it starts with itself");
        match self.parts() {
            _ if is_mask(self) => {
                let offsets = table(|v| if v[0] <= MASKED { 0.0 } else { v[0] })?;
                Ok(offsets.zip(table(|v| f64::from(v[0] > MASKED))?).expect("its values are known"))
            }
            // A mask of floats. That each is 0 or 1 is for the language's `softmax` to check.
            _ if depth < DEPTH && scale <= MASKED && shift == 0.0 => Ok((self.graph.scalar(0.0), x.complement()?)),
            _ if depth < DEPTH && shift <= MASKED && scale == -shift => Ok((self.graph.scalar(0.0), x)),
            _ if depth == 0 => Ok((self, all)),
            (Step::Op(Op::Add), &[a, b]) => {
                let (a, mask) = within(a, all)?;
                let (b, mask) = within(b, mask)?;
                Ok((a.plus(b)?, mask))
            }
            (Step::Op(Op::Sub), &[a, b]) if b.possible().is_some() => within(a.plus(b.negated()?)?, all),
            (Step::Op(Op::Move(Move::Broadcast { .. })), &[x]) => within(x, all),
            (Step::Choice, &[bit, yes, no]) if is_masked(no) => within(yes, bit),
            (Step::Choice, &[bit, yes, no]) if is_masked(yes) => within(no, bit.complement()?),
            _ => Ok((self, all)),
        }
    }

    /// `log(sum(exp(self)))` over axes that exist, which stay with length 1.
    pub fn log_sum_exp(self, axes: &[usize]) -> Result<Self> {
        match self.len() {
            0 => self.reduce(Fold::Sum, axes)?.unary(Unary::Log),
            _ if axes.is_empty() => Ok(self),
            _ if self.known().is_some() => {
                let top = self.reduce(Fold::Max, axes)?;
                self.minus(top)?.unary(Unary::Exp)?.reduce(Fold::Sum, axes)?.unary(Unary::Log)?.plus(top)
            }
            _ => self.graph.make(Step::LogSumExp(axes.into()), &[self], self.shape_over(axes)),
        }
    }
}
