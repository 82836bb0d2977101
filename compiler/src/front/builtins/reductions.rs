//! Sums, products, means, variances, norms and extremes.

use cer_bundle::clear::{Op, Unary};

use super::{Call, Elaborator, Operand, Result, Span, Writer, axis_or};

/// A running sum is a product with a triangle of ones, in blocks of at most this length.
const BLOCK: usize = 128;

pub struct Reduction {
    /// Ascending.
    pub axes: Vec<usize>,
    pub keepdims: bool,
    pub span: Span,
}

impl Reduction {
    /// From the arguments `(x, axis, keepdims)`.
    pub fn of(e: &mut Elaborator, call: &Call) -> Result<(Operand, Self)> {
        Self::with_axis_at(e, call, 1)
    }

    /// `x` is the first argument, and `keepdims` follows `axis`.
    pub fn with_axis_at(e: &mut Elaborator, call: &Call, position: usize) -> Result<(Operand, Self)> {
        let x = e.tensor(&call[0])?;
        let rank = e.shape(&x).len();
        let mut axes: Vec<_> = (0..rank).collect();
        if let Some(given) = call.given(position) {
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
        let keepdims = call.given(position + 1).map_or(Ok(0.0), |flag| e.number(flag, "`keepdims`"))? != 0.0;
        Ok((x, Self { axes, keepdims, span: call.span }))
    }

    /// Reduces by `f`, which gets the axes as one last axis, and may put others in front.
    pub fn by_rows(
        &self,
        e: &mut Elaborator,
        x: &Operand,
        f: impl FnOnce(&mut Writer, &Operand) -> Result<Operand>,
    ) -> Result<Operand> {
        let w = &mut e.writer(self.span);
        let mut shape = w.shape(x);
        let kept: Vec<_> = (0..shape.len()).filter(|axis| !self.axes.contains(axis)).collect();
        let len = self.axes.iter().map(|&axis| shape[axis]).product();
        let rows = w.transpose(x, [&kept[..], &self.axes].concat())?;
        let rows = w.reshape(&rows, &Vec::from_iter(kept.iter().map(|&axis| shape[axis]).chain([len])))?;
        let result = f(w, &rows)?;
        if !self.keepdims {
            return Ok(result);
        }
        self.axes.iter().for_each(|&axis| shape[axis] = 1);
        let own = w.shape(&result);
        w.reshape(&result, &[&own[..own.len() - kept.len()], &shape].concat())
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
        // One element is its own mean, and the builder knows that `x - x` is zero.
        if self.axes.iter().all(|&axis| e.shape(x)[axis] == 1) {
            return e.apply(Op::Sub, &[x, x], self.span);
        }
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
    let variance = reduction.mean_square(e, &centred)?;
    let Some(given) = call.given(3) else { return Ok(variance) };
    let count = reduction.axes.iter().map(|&axis| e.shape(&x)[axis]).product::<usize>() as f64;
    let left = count - e.number(given, "`ddof`")?;
    if left <= 0.0 {
        return Err(e.error(given.span, format!("`ddof` must be below the number of elements, which is {count}")));
    }
    e.writer(call.span).affine(&variance, count / left, 0.0)
}

pub fn std(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let variance = var(e, call)?;
    e.apply(Op::Unary(Unary::Sqrt), &[&variance], call.span)
}

pub fn prod(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let (x, reduction) = Reduction::of(e, call)?;
    reduction.by_rows(e, &x, |w, rows| w.product(rows, w.shape(rows).len() - 1))
}

pub fn norm(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let (x, reduction) = Reduction::with_axis_at(e, call, 2)?;
    let order = call.given(1).map(|given| e.number(given, "`ord`")).transpose()?;
    let sum = |axes| Op::Sum { axes };
    match (order, reduction.axes.len()) {
        (Some(1.0), 1) => {
            let sizes = e.apply(Op::Unary(Unary::Abs), &[&x], call.span)?;
            reduction.fold(e, &sizes, sum)
        }
        (None, _) | (Some(2.0), 1) => {
            let squares = e.apply(Op::Mul, &[&x, &x], call.span)?;
            let total = reduction.fold(e, &squares, sum)?;
            e.apply(Op::Unary(Unary::Sqrt), &[&total], call.span)
        }
        _ => Err(e.error(call[1].span, "`ord` may be 1 or 2, over one axis").help("an axis is given as `axis=1`")),
    }
}

pub fn cumsum(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let x = e.tensor(&call[0])?;
    let x = if call.given(1).is_some() { x } else { e.writer(call.span).flatten(&x)? };
    let rank = e.shape(&x).len();
    let axis = axis_or(e, call, 1, 0, rank)?;
    let w = &mut e.writer(call.span);
    let rows = w.move_axis(&x, axis, rank - 1)?;
    let sums = running_sums(w, &rows)?;
    w.move_axis(&sums, rank - 1, axis)
}

/// Along the last axis. A long one is cut into blocks, each of which then gains the sum of those before it.
fn running_sums(w: &mut Writer, x: &Operand) -> Result<Operand> {
    let shape = w.shape(x);
    let last = shape.len() - 1;
    let len = shape[last];
    if len <= BLOCK {
        let triangle = w.generate(&[len, len], |at| f64::from(at / len <= at % len))?;
        return w.matmul(x, &triangle);
    }
    let count = len.div_ceil(BLOCK);
    let with_last = |axes: &[usize]| [&shape[..last], axes].concat();
    let blocks = w.pad(x, last, [0, count * BLOCK - len])?;
    let blocks = w.reshape(&blocks, &with_last(&[count, BLOCK]))?;
    let within = running_sums(w, &blocks)?;
    let totals = w.sum(&blocks, last + 1)?;
    let totals = w.slice(&totals, last, 0..count - 1)?;
    let before = running_sums(w, &totals)?;
    let before = w.pad(&before, last, [1, 0])?;
    let before = w.reshape(&before, &with_last(&[count, 1]))?;
    let sums = w.add(&within, &before)?;
    let sums = w.reshape(&sums, &with_last(&[count * BLOCK]))?;
    w.slice(&sums, last, 0..len)
}
