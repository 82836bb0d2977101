//! Short names for the operations that NumPy's functions are made of.

use cer_bundle::clear::{Move, Op, Tensor, shape};
use cer_grammar::ast::Span;

use super::elaborator::Elaborator;
use super::{Diagnostic, Result};
use crate::tensor::builder::Operand;
use crate::tensor::grids::Grid;
use crate::tensor::{Hint, Range};

/// Writes operations that all come from one expression.
pub struct Writer<'a> {
    pub e: &'a mut Elaborator,
    pub span: Span,
}

impl Elaborator {
    pub fn writer(&mut self, span: Span) -> Writer<'_> {
        Writer { e: self, span }
    }
}

impl Writer<'_> {
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        self.e.error(self.span, message)
    }

    pub fn shape(&self, x: &Operand) -> Vec<usize> {
        self.e.shape(x)
    }

    pub fn grid(&mut self, x: &Operand) -> Grid {
        let program = &self.e.builder.program;
        self.e.grids.catch_up(program);
        match x {
            Operand::Const(tensor) => Grid::constant(tensor),
            Operand::Value(value) => self.e.grids.of(program, *value),
        }
    }

    /// The range that holds whatever is assumed, if there is one.
    pub fn proved(&mut self, x: &Operand) -> Option<Range> {
        match x {
            Operand::Const(tensor) => Some(Range { lo: tensor.clone(), hi: tensor.clone() }),
            Operand::Value(value) => self.e.proved.of(&self.e.builder.program, *value).cloned(),
        }
    }

    /// The constant whose element at each flat index is `element(index)`.
    pub fn generate(&mut self, shape: &[usize], element: impl Fn(usize) -> f64) -> Result<Operand> {
        let len = self.admit(shape)?;
        Ok(Tensor::new(shape.into(), (0..len).map(element).collect()).into())
    }

    /// The length of a table of this shape, once it is counted against the limits.
    fn admit(&mut self, shape: &[usize]) -> Result<usize> {
        let len = shape::checked_len(shape).map_err(|message| self.error(message))?;
        self.e.spend_folding(len as u64, self.span)?;
        Ok(len)
    }

    pub fn op(&mut self, op: Op, arguments: &[&Operand]) -> Result<Operand> {
        self.e.apply(op, arguments, self.span)
    }

    pub fn add(&mut self, a: &Operand, b: &Operand) -> Result<Operand> {
        self.op(Op::Add, &[a, b])
    }

    pub fn sub(&mut self, a: &Operand, b: &Operand) -> Result<Operand> {
        self.op(Op::Sub, &[a, b])
    }

    pub fn mul(&mut self, a: &Operand, b: &Operand) -> Result<Operand> {
        self.op(Op::Mul, &[a, b])
    }

    pub fn matmul(&mut self, a: &Operand, b: &Operand) -> Result<Operand> {
        self.op(Op::MatMul, &[a, b])
    }

    /// `gain * x + shift`.
    pub fn affine(&mut self, x: &Operand, gain: f64, shift: f64) -> Result<Operand> {
        let scaled = self.mul(x, &Operand::scalar(gain))?;
        self.add(&scaled, &Operand::scalar(shift))
    }

    pub fn sum(&mut self, x: &Operand, axis: usize) -> Result<Operand> {
        self.op(Op::Sum { axes: vec![axis] }, &[x])
    }

    /// `x`, which is sure to lie between these constants.
    pub fn bounded(&mut self, x: &Operand, lo: &Operand, hi: &Operand) -> Result<Operand> {
        self.e.hint(Hint::Bound, &[x, lo, hi], self.span)
    }

    pub fn reshape(&mut self, x: &Operand, shape: &[usize]) -> Result<Operand> {
        self.e.reshape(x, shape, self.span)
    }

    pub fn flatten(&mut self, x: &Operand) -> Result<Operand> {
        self.reshape(x, &[self.shape(x).iter().product()])
    }

    /// A vector along a first axis, in front of `rank` more.
    pub fn upright(&mut self, vector: &Operand, rank: usize) -> Result<Operand> {
        self.reshape(vector, &[self.shape(vector), vec![1; rank]].concat())
    }

    pub fn broadcast(&mut self, x: &Operand, shape: &[usize]) -> Result<Operand> {
        self.op(Op::Move(Move::Broadcast { shape: shape.into() }), &[x])
    }

    pub fn transpose(&mut self, x: &Operand, axes: impl IntoIterator<Item = usize>) -> Result<Operand> {
        self.op(Op::Move(Move::Transpose { axes: axes.into_iter().collect() }), &[x])
    }

    pub fn move_axis(&mut self, x: &Operand, from: usize, to: usize) -> Result<Operand> {
        let mut axes: Vec<_> = (0..self.shape(x).len()).filter(|&axis| axis != from).collect();
        axes.insert(to, from);
        self.transpose(x, axes)
    }

    pub fn slice(&mut self, x: &Operand, axis: usize, places: std::ops::Range<usize>) -> Result<Operand> {
        let mut shape = self.shape(x);
        let strides = shape::strides(&shape);
        shape[axis] = places.len();
        self.op(Op::Move(Move::View { start: places.start * strides[axis] as usize, shape, strides }), &[x])
    }

    /// The tensor whose element at each flat index is that of `x` at `source(index)`.
    pub fn gather(&mut self, x: &Operand, shape: &[usize], source: impl Fn(usize) -> usize) -> Result<Operand> {
        let indices = (0..self.admit(shape)?).map(source).collect();
        self.op(Op::Move(Move::Gather { shape: shape.into(), indices }), &[x])
    }

    /// With zeros before and after, along one axis.
    pub fn pad(&mut self, x: &Operand, axis: usize, width: [usize; 2]) -> Result<Operand> {
        let widths = (0..self.shape(x).len()).map(|own| if own == axis { width } else { [0, 0] }).collect();
        self.op(Op::Move(Move::Pad { widths }), &[x])
    }

    /// Each element but the first along an axis, less the one before it.
    pub fn differences(&mut self, x: &Operand, axis: usize) -> Result<Operand> {
        let len = self.shape(x)[axis];
        let later = self.slice(x, axis, 1..len)?;
        let earlier = self.slice(x, axis, 0..len - 1)?;
        self.sub(&later, &earlier)
    }

    /// The product along an axis, as a tree.
    pub fn product(&mut self, x: &Operand, axis: usize) -> Result<Operand> {
        let mut shape = self.shape(x);
        let len = shape.remove(axis);
        if len == 0 {
            return self.generate(&shape, |_| 1.0);
        }
        if len == 1 {
            return self.reshape(x, &shape);
        }
        let half = len.next_power_of_two() / 2;
        let first = self.slice(x, axis, 0..half)?;
        let rest = self.slice(x, axis, half..len)?;
        let rest = self.pad(&rest, axis, [0, 2 * half - len])?;
        let ones = self.generate(&[half], |at| f64::from(half + at >= len))?;
        let ones = self.upright(&ones, shape.len() - axis)?;
        let rest = self.add(&rest, &ones)?;
        let pairs = self.mul(&first, &rest)?;
        self.product(&pairs, axis)
    }
}
