//! The primitive operations: their shapes and their values.

use serde::{Deserialize, Serialize};

use super::products::{Conv2d, MatMul};
use super::shape::{self, check_axis};
use super::{Binary, Move, Tensor, Unary, dense, inverse, reduce, scalar};

/// Real parameters are arguments and never fields, so that operations can be compared and hashed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    Add,
    Sub,
    Mul,
    Neg,
    Div,
    Pow,
    Unary(Unary),
    Binary(Binary),
    MatMul,
    /// `(x, w)`, with no bias.
    Conv2d {
        stride: [usize; 2],
        padding: [usize; 2],
        groups: usize,
    },
    /// The axes ascend, and the result lacks them.
    Sum {
        axes: Vec<usize>,
    },
    Max {
        axes: Vec<usize>,
    },
    Min {
        axes: Vec<usize>,
    },
    /// `(x, coeffs)`, constant term first.
    Poly,
    /// `(x, coeffs)`: the series in T0, T1, ... of an `x` that is already mapped to -1 .. 1.
    Chebyshev,
    /// `(x)` or `(x, mask)`.
    Softmax {
        axis: usize,
    },
    /// `(x, gap)`, one-hot. The gap is a condition on `x`, and does not change the value.
    Argmax {
        axis: usize,
    },
    /// `(x, v)` gives `x / sqrt(v)`, where `v` is at least the mean of `x * x` over the last axis: the heart of
    /// `rms_norm`, and of `layer_norm` when `x` is `centred`.
    Normalize {
        centred: bool,
    },
    Move(Move),
    /// `(i, table)` gives `table[:, i]` of a matrix, for the column that is nearest to each `i`.
    Lookup,
    /// The elements that would have these places if the last axis were sorted.
    Ranked {
        ranks: Vec<usize>,
    },
    /// `(a, limit)`, over the last two axes. The limit is a condition on the norm of the result, and does not change it.
    Inverse,
}

impl Op {
    /// The operator or function that a program writes for this.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub | Self::Neg => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::Pow => "**",
            Self::Unary(f) => f.name(),
            Self::Binary(f) => f.name(),
            Self::MatMul => "@",
            Self::Conv2d { .. } => "conv2d",
            Self::Sum { .. } => "sum",
            Self::Max { .. } => "max",
            Self::Min { .. } => "min",
            Self::Poly => "poly",
            Self::Chebyshev => "chebyshev",
            Self::Softmax { .. } => "softmax",
            Self::Argmax { .. } => "argmax",
            Self::Normalize { centred: true } => "layer_norm",
            Self::Normalize { centred: false } => "rms_norm",
            Self::Move(how) => how.name(),
            Self::Lookup => "lookup",
            Self::Ranked { .. } => "sort",
            Self::Inverse => "inv",
        }
    }

    /// The result's shape, or why the operation does not apply. Once this accepts the shapes, no other method panics.
    pub fn shape(&self, arguments: &[&[usize]]) -> Result<Vec<usize>, String> {
        arguments.iter().try_for_each(|argument| shape::checked_len(argument).map(drop))?;
        let name = self.name();
        let shape = match (self, arguments) {
            (Self::Add | Self::Sub | Self::Mul | Self::Div | Self::Pow | Self::Binary(_), [a, b]) => {
                shape::broadcast(a, b)?
            }
            (Self::Neg | Self::Unary(_), [x]) => x.to_vec(),
            (Self::MatMul, [a, b]) => MatMul::new(a, b)?.shape(),
            (&Self::Conv2d { stride, padding, groups }, [x, w]) => Conv2d::new(x, w, stride, padding, groups)?.shape(),
            (Self::Max { .. } | Self::Min { .. }, [x]) if x.contains(&0) => {
                return Err(format!("`{name}` needs at least one element, but the shape is {x:?}"));
            }
            (Self::Sum { axes } | Self::Max { axes } | Self::Min { axes }, [x]) => reduce::shape(x, axes)?,
            (Self::Poly | Self::Chebyshev, [x, [terms]]) if *terms > 0 => x.to_vec(),
            (Self::Poly | Self::Chebyshev, [_, coeffs]) => {
                return Err(format!("`{name}` needs a list of one or more coefficients, not shape {coeffs:?}"));
            }
            (Self::Softmax { .. } | Self::Argmax { .. } | Self::Normalize { .. }, [x, other])
                if !shape::broadcasts_to(other, x) =>
            {
                return Err(format!("shape {other:?} does not broadcast to {x:?}"));
            }
            (Self::Softmax { axis }, [x] | [x, _]) | (Self::Argmax { axis }, [x, _]) => {
                check_axis(*axis, x)?;
                x.to_vec()
            }
            (Self::Normalize { .. }, [x, _]) => x.to_vec(),
            (Self::Lookup, [index, [rows, columns]]) if *columns > 0 => [&[*rows], *index].concat(),
            (Self::Ranked { ranks }, [[rows @ .., len]]) if ranks.iter().all(|rank| rank < len) => {
                [rows, &[ranks.len()]].concat()
            }
            (Self::Inverse, [a @ [.., rows, columns], []]) if rows == columns => a.to_vec(),
            (Self::Inverse, [a, []]) => return Err(format!("this needs a square matrix, but the shape is {a:?}")),
            (Self::Move(how), _) => how.shape(arguments)?,
            _ => return Err(format!("`{name}` cannot take {} tensors", arguments.len())),
        };
        shape::checked_len(&shape)?;
        Ok(shape)
    }

    /// The float64 result. Outside a function's domain it holds NaN or an infinity.
    pub fn eval(&self, arguments: &[&Tensor]) -> Tensor {
        let shapes: Vec<_> = arguments.iter().map(|argument| argument.shape()).collect();
        let shape = self.shape(&shapes).expect("the operation was validated");
        let x = arguments[0];
        match self {
            Self::Add => x.zip(arguments[1], |a, b| a + b),
            Self::Sub => x.zip(arguments[1], |a, b| a - b),
            Self::Mul => x.zip(arguments[1], |a, b| a * b),
            Self::Neg => x.map(|a| -a),
            Self::Div => x.zip(arguments[1], |a, b| a / b),
            Self::Pow => x.zip(arguments[1], libm::pow),
            Self::Unary(Unary::Relu) => x.map(|a| Unary::Relu.eval(a)),
            Self::Unary(f) => x.map(|a| f.eval(a)),
            Self::Binary(f) => x.zip(arguments[1], |a, b| f.eval(a, b)),
            Self::MatMul | Self::Conv2d { .. } => {
                let mut data = vec![0.0; shape.iter().product()];
                if !x.is_empty() && !data.is_empty() {
                    self.multiply(x, arguments[1], &mut data);
                }
                Tensor::new(shape, data)
            }
            Self::Sum { axes } => Tensor::new(shape, reduce::fold(x, axes, 0.0, |a, b| a + b)),
            Self::Max { axes } => {
                Tensor::new(shape, reduce::fold(x, axes, f64::NEG_INFINITY, |a, b| Binary::Maximum.eval(a, b)))
            }
            Self::Min { axes } => {
                Tensor::new(shape, reduce::fold(x, axes, f64::INFINITY, |a, b| Binary::Minimum.eval(a, b)))
            }
            Self::Poly => x.map(|a| scalar::poly(a, arguments[1].data())),
            Self::Chebyshev => Tensor::new(shape, dense::chebyshev(x.data(), arguments[1].data())),
            Self::Softmax { axis } => Tensor::new(shape, reduce::softmax(x, arguments.get(1).copied(), *axis)),
            Self::Argmax { axis } => Tensor::new(shape, reduce::argmax(x, *axis)),
            Self::Normalize { .. } => x.zip(arguments[1], |a, v| a / libm::sqrt(v)),
            Self::Move(how) => Tensor::new(shape, how.eval(arguments)),
            Self::Lookup => {
                let rows = arguments[1].data().chunks(arguments[1].shape()[1]);
                let nearest = |row: &[f64], at: f64| row[(at.round() as usize).min(row.len() - 1)];
                Tensor::new(shape, rows.flat_map(|row| x.data().iter().map(move |&at| nearest(row, at))).collect())
            }
            Self::Ranked { ranks } => Tensor::new(shape, reduce::ranked(x, ranks)),
            Self::Inverse => Tensor::new(shape, inverse::of_each(x)),
        }
    }

    /// Both ways add each result's terms in the same order. `result` holds zeros.
    fn multiply(&self, a: &Tensor, b: &Tensor, result: &mut [f64]) {
        let left = a.data();
        let right = b.data();
        if let &Self::Conv2d { stride, padding, groups } = self {
            if let Some(product) =
                Conv2d::new(a.shape(), b.shape(), stride, padding, groups).ok().filter(Conv2d::is_dense)
            {
                return product.multiply(left, right, result);
            }
        } else if let Some(product) = MatMul::new(a.shape(), b.shape()).ok().filter(MatMul::is_dense) {
            return product.multiply(left, right, result);
        }
        self.for_each_term(a.shape(), b.shape(), |out, i, j| result[out] += left[i] * right[j]);
    }

    /// Calls `term(out, i, j)` for each product in `result[out] = Σ a[i] * b[j]`, by ascending `out`. Indices are flat.
    /// Panics unless this is `MatMul` or `Conv2d`.
    pub fn for_each_term(&self, a: &[usize], b: &[usize], term: impl FnMut(usize, usize, usize)) {
        let done = match *self {
            Self::MatMul => MatMul::new(a, b).map(|product| product.for_each_term(term)),
            Self::Conv2d { stride, padding, groups } => {
                Conv2d::new(a, b, stride, padding, groups).map(|product| product.for_each_term(term))
            }
            _ => Err(format!("`{}` is not a sum of products", self.name())),
        };
        done.expect("the operation was validated");
    }
}
