//! Operations element by element. A constant stands second in a sum or a product.

use cer_bundle::clear::shape::broadcast;
use cer_bundle::clear::{Binary, Move, Op, Unary};

use super::choices::through_choice;
use super::moves::inverse;
use super::{Operand, Result, Sign, Step, Term, activations, layers, norms, softmax};

pub fn joint_shape(terms: &[Term]) -> Result<Vec<usize>> {
    terms.iter().try_fold(Vec::new(), |shape, term| broadcast(&shape, term.shape()))
}

pub fn pointwise<'g>(step: Step, arguments: &[Term<'g>]) -> Result<Term<'g>> {
    let graph = arguments[0].graph;
    let shape = joint_shape(arguments)?;
    if let Step::Op(op) = &step {
        if arguments.iter().all(|argument| argument.known().is_some()) {
            return graph.apply(op.clone(), arguments);
        }
        if let Some(chosen) = through_choice(arguments, &|branches| graph.apply(op.clone(), branches))? {
            return Ok(chosen);
        }
    }
    let arguments = arguments.iter().map(|argument| argument.narrow()).collect::<Result<Vec<_>>>()?;
    if let Some((inner, order)) = untransposed(&arguments)? {
        return pointwise(step, &inner)?.transpose(order)?.broadcast(&shape);
    }
    let simpler = match &step {
        Step::Op(op) => simplify(op, &arguments)?,
        _ => None,
    };
    simpler.map_or_else(|| graph.make(step, &arguments, joint_shape(&arguments)?), Ok)?.broadcast(&shape)
}

/// The arguments before a transpose that all but the constants share. Doing it last lets it meet its inverse.
fn untransposed<'g>(arguments: &[Term<'g>]) -> Result<Option<(Vec<Term<'g>>, &'g [usize])>> {
    let Some((_, order)) = arguments.iter().find_map(|argument| argument.transposed()) else { return Ok(None) };
    let fits = |argument: &Term| match argument.transposed() {
        Some((_, own)) => own == order,
        None => argument.known().is_some() && argument.rank() <= order.len(),
    };
    if !arguments.iter().all(fits) {
        return Ok(None);
    }
    let before = |argument: &Term<'g>| argument.with_rank(order.len())?.transpose(&inverse(order));
    Ok(Some((arguments.iter().map(before).collect::<Result<_>>()?, order)))
}

/// Something better than `op` as it stands, in a shape that broadcasts to the result's.
fn simplify<'g>(op: &Op, arguments: &[Term<'g>]) -> Result<Option<Term<'g>>> {
    let &[a, b] = arguments else {
        return match (op, arguments[0].of(Op::Neg)) {
            (Op::Neg, Some([x])) => Ok(Some(x)),
            (Op::Unary(Unary::Exp), _) => softmax::exponential(arguments[0]),
            (Op::Unary(Unary::Abs | Unary::Relu), _) if arguments[0].sign() > Sign::Unknown => Ok(Some(arguments[0])),
            _ => Ok(None),
        };
    };
    let simpler = match (op, a.number(), b.number()) {
        (Op::Add | Op::Mul | Op::Binary(_), ..) if a.known().is_some() && b.known().is_none() => {
            pointwise(Step::Op(op.clone()), &[b, a])?
        }
        (Op::Add | Op::Sub, _, Some(0.0)) | (Op::Mul | Op::Pow, _, Some(1.0)) => a,
        (Op::Mul, _, Some(0.0)) => b,
        (Op::Sub, Some(0.0), _) => b.negated()?,
        (Op::Mul, _, Some(-1.0)) => a.negated()?,
        (Op::Mul, ..) if a == b => a.power(2.0)?,
        (Op::Div, ..) if b.known().is_some() => a.times(b.graph.scalar(1.0).over(b)?)?,
        (Op::Pow, _, Some(0.5)) => a.unary(Unary::Sqrt)?,
        (Op::Pow, _, Some(-0.5)) => a.unary(Unary::Rsqrt)?,
        (Op::Binary(Binary::Maximum), _, Some(0.0)) => a.unary(Unary::Relu)?,
        // Exporters write a missing bound as infinity, or as the largest float32.
        (Op::Binary(Binary::Maximum), _, Some(bound)) if bound < -3e38 => a,
        (Op::Binary(Binary::Minimum), _, Some(bound)) if bound > 3e38 => a,
        (Op::Add, ..) => return first([layers::bias, norms::bias, norms::distributed], a, b),
        (Op::Sub, ..) => return norms::variance(a, b),
        (Op::Mul, ..) => return first([norms::gain, scalars, layers::gain, norms::scaled, activations::gated], a, b),
        (Op::Div, ..) => return first([by_root, softmax::quotient, activations::logistic], a, b),
        _ => return Ok(None),
    };
    Ok(Some(simpler))
}

type Idiom = for<'g> fn(Term<'g>, Term<'g>) -> Result<Option<Term<'g>>>;

fn first<'g, const N: usize>(idioms: [Idiom; N], a: Term<'g>, b: Term<'g>) -> Result<Option<Term<'g>>> {
    idioms.iter().find_map(|idiom| idiom(a, b).transpose()).transpose()
}

/// `x * c * d` is `x * (c * d)`.
fn scalars<'g>(a: Term<'g>, b: Term<'g>) -> Result<Option<Term<'g>>> {
    let product = a.of(Op::Mul).and_then(|[x, c]| Some((x, c.number()? * b.number()?)));
    product.map(|(x, factor)| x.times(factor)).transpose()
}

/// `a / sqrt(v)` is `a * rsqrt(v)`: one approximation in place of two. A floor under the root goes inside.
fn by_root<'g>(a: Term<'g>, b: Term<'g>) -> Result<Option<Term<'g>>> {
    let floored = b
        .of(Op::Binary(Binary::Maximum))
        .and_then(|[root, floor]| Some((root, floor.number().filter(|&floor| floor > 0.0)?)));
    let (root, floor) = floored.map_or((b, f64::NEG_INFINITY), |(root, floor)| (root, floor * floor));
    root.of(Op::Unary(Unary::Sqrt)).map(|[v]| a.times(v.at_least(floor)?.unary(Unary::Rsqrt)?)).transpose()
}

impl<'g> Term<'g> {
    pub fn binary(self, op: Op, other: impl Operand<'g>) -> Result<Self> {
        pointwise(Step::Op(op), &[self, other.term(self.graph)])
    }

    pub fn plus(self, other: impl Operand<'g>) -> Result<Self> {
        self.binary(Op::Add, other)
    }

    pub fn minus(self, other: impl Operand<'g>) -> Result<Self> {
        self.binary(Op::Sub, other)
    }

    pub fn times(self, other: impl Operand<'g>) -> Result<Self> {
        self.binary(Op::Mul, other)
    }

    pub fn over(self, other: impl Operand<'g>) -> Result<Self> {
        self.binary(Op::Div, other)
    }

    pub fn at_least(self, other: impl Operand<'g>) -> Result<Self> {
        self.binary(Op::Binary(Binary::Maximum), other)
    }

    pub fn at_most(self, other: impl Operand<'g>) -> Result<Self> {
        self.binary(Op::Binary(Binary::Minimum), other)
    }

    pub fn power(self, exponent: impl Operand<'g>) -> Result<Self> {
        self.binary(Op::Pow, exponent)
    }

    pub fn negated(self) -> Result<Self> {
        pointwise(Step::Op(Op::Neg), &[self])
    }

    /// `1 - self`.
    pub fn complement(self) -> Result<Self> {
        self.graph.scalar(1.0).minus(self)
    }

    pub fn unary(self, f: Unary) -> Result<Self> {
        pointwise(Step::Op(Op::Unary(f)), &[self])
    }

    /// The smallest term that broadcasts to this one. So a constant does not depend on the size of the batch.
    pub fn narrow(self) -> Result<Self> {
        match self.parts() {
            (Step::Op(Op::Move(Move::Broadcast { .. })), &[x]) => Ok(x),
            (Step::Choice, parts) => self.graph.make(Step::Choice, parts, joint_shape(parts)?),
            (Step::Constant, _) if self.len() > 0 => {
                let mut narrow = self;
                for axis in (0..self.rank()).filter(|&axis| self.shape[axis] > 1) {
                    let block = narrow.shape[axis + 1..].iter().product();
                    let data = narrow.known().expect("constant");
                    let repeats = |whole: &[f64]| whole.chunks(block).all(|part| part == &whole[..block]);
                    if data.data().chunks(block * self.shape[axis]).all(repeats) {
                        narrow = narrow.range(axis, 0, 1)?;
                    }
                }
                narrow.reshape(&narrow.shape[narrow.shape.iter().take_while(|&&len| len == 1).count()..])
            }
            _ => Ok(self),
        }
    }

    /// Each `(x, scale, shift)` for which this is `x * scale + shift`, from itself inwards.
    pub(super) fn affine(self) -> impl Iterator<Item = (Self, f64, f64)> {
        let inner = |&(term, scale, shift): &(Self, f64, f64)| match term.parts() {
            (Step::Op(Op::Neg), &[x]) => Some((x, -scale, shift)),
            (Step::Op(op), &[a, b]) => match (op, a.number(), b.number()) {
                (Op::Mul, _, Some(c)) => Some((a, scale * c, shift)),
                (Op::Add, _, Some(c)) => Some((a, scale, shift + scale * c)),
                (Op::Sub, _, Some(c)) => Some((a, scale, shift - scale * c)),
                (Op::Sub, Some(c), _) => Some((b, -scale, shift + scale * c)),
                _ => None,
            },
            _ => None,
        };
        std::iter::successors(Some((self, 1.0, 0.0)), inner).take(6)
    }
}
