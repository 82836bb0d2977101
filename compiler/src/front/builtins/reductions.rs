//! Sums, means, variances and extremes.

use cer_bundle::clear::Op;

use super::{Call, Elaborator, Operand, Result, Span};

pub struct Reduction {
    /// Ascending.
    pub axes: Vec<usize>,
    pub keepdims: bool,
    pub span: Span,
}

impl Reduction {
    /// From the arguments `(x, axis, keepdims)`.
    fn of(e: &mut Elaborator, call: &Call) -> Result<(Operand, Self)> {
        let x = e.tensor(&call[0])?;
        let rank = e.shape(&x).len();
        let mut axes: Vec<_> = (0..rank).collect();
        if let Some(given) = call.given(1) {
            axes = e
                .integers(given, "an axis")?
                .iter()
                .map(|&axis| e.axis(axis, rank, given.span))
                .collect::<Result<_>>()?;
            axes.sort_unstable();
            if let Some(pair) = axes.windows(2).find(|pair| pair[0] == pair[1]) {
                return Err(e.error(given.span, format!("axis {} is named twice", pair[0])));
            }
        }
        let keepdims = call.given(2).map_or(Ok(0.0), |flag| e.number(flag, "`keepdims`"))? != 0.0;
        Ok((x, Self { axes, keepdims, span: call.span }))
    }

    fn fold(&self, e: &mut Elaborator, x: &Operand, op: fn(Vec<usize>) -> Op) -> Result<Operand> {
        let result = e.apply(op(self.axes.clone()), &[x], self.span)?;
        if !self.keepdims {
            return Ok(result);
        }
        let mut shape = e.shape(x);
        self.axes.iter().for_each(|&axis| shape[axis] = 1);
        e.reshape(&result, &shape, self.span)
    }

    fn mean(&self, e: &mut Elaborator, x: &Operand) -> Result<Operand> {
        let shape = e.shape(x);
        let count: usize = self.axes.iter().map(|&axis| shape[axis]).product();
        if count == 0 {
            return Err(e.error(self.span, format!("a mean needs at least one element, but the shape is {shape:?}")));
        }
        let sum = self.fold(e, x, |axes| Op::Sum { axes })?;
        e.divide(&sum, &Operand::scalar(count as f64), self.span)
    }

    /// `x` less its mean.
    pub fn centre(&self, e: &mut Elaborator, x: &Operand) -> Result<Operand> {
        let mean = Self { axes: self.axes.clone(), keepdims: true, span: self.span }.mean(e, x)?;
        e.apply(Op::Sub, &[x, &mean], self.span)
    }

    pub fn mean_square(&self, e: &mut Elaborator, x: &Operand) -> Result<Operand> {
        let square = e.apply(Op::Mul, &[x, x], self.span)?;
        self.mean(e, &square)
    }
}

pub fn fold(e: &mut Elaborator, call: &Call, op: fn(Vec<usize>) -> Op) -> Result<Operand> {
    let (x, reduction) = Reduction::of(e, call)?;
    reduction.fold(e, &x, op)
}

pub fn mean(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let (x, reduction) = Reduction::of(e, call)?;
    reduction.mean(e, &x)
}

pub fn var(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let (x, reduction) = Reduction::of(e, call)?;
    let centred = reduction.centre(e, &x)?;
    reduction.mean_square(e, &centred)
}
