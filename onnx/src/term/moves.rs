//! Operations that only move elements. Two of a kind in a row become one.

use cer_bundle::clear::shape::{self, Walk, checked_len};
use cer_bundle::clear::{Move, Op};

use super::{Result, Step, Term, ranks, shape_of};

/// The indices that a slice takes on one axis. All exist, and the step is 1 unless there are several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: usize,
    pub count: usize,
    pub step: isize,
}

impl Span {
    pub fn new(start: usize, count: usize, step: isize) -> Self {
        Self { start: if count == 0 { 0 } else { start }, count, step: if count > 1 { step } else { 1 } }
    }

    pub fn whole(len: usize) -> Self {
        Self::new(0, len, 1)
    }
}

pub(super) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(at, &axis)| inverse[axis] = at);
    inverse
}

pub fn concat<'g>(parts: &[Term<'g>], axis: usize) -> Result<Term<'g>> {
    let op = Op::Move(Move::Concat { axis });
    let first = parts.first().ok_or("there is nothing to join")?;
    shape_of(&op, parts)?;
    match &parts.iter().copied().filter(|part| part.shape[axis] > 0).collect::<Vec<_>>()[..] {
        [] => Ok(*first),
        [only] => Ok(*only),
        parts => ranks::joined(parts, axis).unwrap_or_else(|| first.graph.apply(op, parts)),
    }
}

impl<'g> Term<'g> {
    pub(super) fn transposed(self) -> Option<(Self, &'g [usize])> {
        match self.parts() {
            (Step::Op(Op::Move(Move::Transpose { axes })), &[x]) => Some((x, axes)),
            _ => None,
        }
    }

    pub fn reshaped(self) -> Option<Self> {
        matches!(self.step, Step::Op(Op::Move(Move::Reshape { .. }))).then(|| self.arguments[0])
    }

    /// A choice between constants stays one, with its parts moved. So does a look-up.
    fn moved_choice(self, how: &dyn Fn(Self) -> Result<Self>) -> Option<Result<Self>> {
        if let Some([table, index]) = self.lookup() {
            return Some(how(index).and_then(|index| table.take(0, index)));
        }
        let [bit, yes, no] = self.choice()?;
        let moved = |part: Self| how(part.broadcast(self.shape())?);
        let branch = |part: Self| if part.rank() == 0 { Ok(part) } else { moved(part) };
        Some(moved(bit).and_then(|bit| bit.choose(branch(yes)?, branch(no)?)))
    }

    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        let op = Op::Move(Move::Reshape { shape: shape.into() });
        if shape_of(&op, &[self])? == self.shape {
            return Ok(self);
        }
        let in_order = |&(x, order): &(Self, &[usize])| order.iter().filter(|&&axis| x.shape[axis] > 1).is_sorted();
        match self.reshaped().or(self.transposed().filter(in_order).map(|(x, _)| x)) {
            Some(x) => x.reshape(shape),
            None => self.moved_choice(&|part| part.reshape(shape)).unwrap_or_else(|| self.graph.apply(op, &[self])),
        }
    }

    /// With the axes in `from..to` replaced by others of as many elements.
    pub fn regroup(self, from: usize, to: usize, lengths: &[usize]) -> Result<Self> {
        self.reshape(&[&self.shape[..from], lengths, &self.shape[to..]].concat())
    }

    /// With leading axes of length 1, up to that rank.
    pub fn with_rank(self, rank: usize) -> Result<Self> {
        self.regroup(0, 0, &vec![1; rank.saturating_sub(self.rank())])
    }

    /// With so many more axes of length 1 at the end.
    pub fn standing(self, after: usize) -> Result<Self> {
        self.regroup(self.rank(), self.rank(), &vec![1; after])
    }

    pub fn broadcast(self, shape: &[usize]) -> Result<Self> {
        let op = Op::Move(Move::Broadcast { shape: shape.into() });
        match self.parts() {
            _ if checked_len(&shape_of(&op, &[self])?)? == self.len() => self.reshape(shape),
            (Step::Choice, parts) => self.graph.make(Step::Choice, parts, shape.into()),
            (Step::Op(Op::Move(Move::Broadcast { .. })), inner) => self.graph.apply(op, inner),
            _ => self.graph.apply(op, &[self]),
        }
    }

    pub fn transpose(self, order: &[usize]) -> Result<Self> {
        let op = Op::Move(Move::Transpose { axes: order.into() });
        shape_of(&op, &[self])?;
        match self.transposed() {
            _ if order.is_sorted() => Ok(self),
            Some((x, first)) => x.transpose(&order.iter().map(|&axis| first[axis]).collect::<Vec<_>>()),
            None => self.moved_choice(&|part| part.transpose(order)).unwrap_or_else(|| self.graph.apply(op, &[self])),
        }
    }

    /// Both axes exist.
    pub fn swap(self, a: usize, b: usize) -> Result<Self> {
        let mut order: Vec<_> = (0..self.rank()).collect();
        order.swap(a, b);
        self.transpose(&order)
    }

    /// `f` keeps the shape of a tensor whose last axis is all of `axes`.
    pub fn on_rows(self, axes: &[usize], f: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        let order: Vec<_> = (0..self.rank()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
        let moved = self.transpose(&order)?;
        let row = axes.iter().map(|&axis| self.shape[axis]).product();
        let rows = moved.regroup(self.rank() - axes.len(), self.rank(), &[row])?;
        f(rows)?.reshape(moved.shape())?.transpose(&inverse(&order))
    }

    pub fn pad(self, widths: &[[usize; 2]]) -> Result<Self> {
        let op = Op::Move(Move::Pad { widths: widths.into() });
        if shape_of(&op, &[self])? == self.shape { Ok(self) } else { self.graph.apply(op, &[self]) }
    }

    pub fn pad_axis(self, axis: usize, width: [usize; 2]) -> Result<Self> {
        self.pad(&(0..self.rank()).map(|at| if at == axis { width } else { [0, 0] }).collect::<Vec<_>>())
    }

    pub fn range(self, axis: usize, start: usize, count: usize) -> Result<Self> {
        if self.shape.get(axis).is_none_or(|&len| start.saturating_add(count) > len) {
            return Err(format!("shape {:?} has no {count} elements from {start} on axis {axis}", self.shape));
        }
        self.slice(axis, Span::new(start, count, 1))
    }

    pub fn slice(self, axis: usize, span: Span) -> Result<Self> {
        if let Some(choice) = self.moved_choice(&|part| part.slice(axis, span)) {
            return choice;
        }
        if self.step == Step::Op(Op::Move(Move::Concat { axis })) && span.step == 1 {
            let mut end = 0;
            for part in &self.arguments {
                let start = end;
                end += part.shape[axis];
                if start <= span.start && span.start + span.count <= end {
                    return part.slice(axis, Span::new(span.start - start, span.count, 1));
                }
            }
        }
        let whole = |x: Self| x.shape.iter().map(|&len| Span::whole(len)).collect::<Vec<_>>();
        let (x, mut spans) = match self.parts() {
            (Step::Slice(spans), &[x]) => (x, spans.clone()),
            _ => (self, whole(self)),
        };
        let Span { start, step, .. } = spans[axis];
        spans[axis] = Span::new(start.wrapping_add_signed(step * span.start as isize), span.count, step * span.step);
        let shape: Vec<_> = spans.iter().map(|span| span.count).collect();
        match x.known() {
            _ if spans == whole(x) => Ok(x),
            None => self.graph.make(Step::Slice(spans), &[x], shape),
            Some(value) => self.graph.fold(&shape, x.name, || {
                let both = || spans.iter().zip(shape::strides(x.shape()));
                let start = both().map(|(span, stride)| span.start * stride as usize).sum();
                let strides: Vec<_> = both().map(|(span, stride)| span.step * stride).collect();
                Walk::new(start, &shape, &strides).map(|at| value.data()[at]).collect()
            }),
        }
    }

    pub fn reversed(self, axis: usize) -> Result<Self> {
        self.slice(axis, Span::new(self.shape[axis].saturating_sub(1), self.shape[axis], -1))
    }

    /// The axis is replaced by those of `indices`, whose negative elements count from the end.
    pub fn take(self, axis: usize, indices: Self) -> Result<Self> {
        let len = self.shape[axis] as f64;
        let shape = [&self.shape[..axis], indices.shape(), &self.shape[axis + 1..]].concat();
        let Some(places) = indices.known().map(|known| known.data()) else {
            return self.look_up(axis, indices, &shape);
        };
        if let Some(bad) = places.iter().find(|&&at| !(-len..len).contains(&at) || at.fract() != 0.0) {
            return Err(format!("index {bad} is outside an axis of length {len}"));
        }
        let place = |at: usize| places[at].rem_euclid(len) as isize;
        if let count @ 1.. = places.len() {
            let step = if count > 1 { place(1) - place(0) } else { 1 };
            if step != 0 && (1..count).all(|at| place(at) - place(at - 1) == step) {
                return self.slice(axis, Span::new(place(0) as usize, count, step))?.reshape(&shape);
            }
        }
        if let Some(choice) = self.moved_choice(&|part| part.take(axis, indices)) {
            return choice;
        }
        let Some(value) = self.known() else { return self.graph.make(Step::Take(axis), &[self, indices], shape) };
        let block: usize = self.shape[axis + 1..].iter().product();
        self.graph.generate(&shape, |at| {
            let outer = at / block / places.len();
            let index = at / block % places.len();
            value.data()[(outer * self.shape[axis] + place(index) as usize) * block + at % block]
        })
    }

    /// As [`Term::take`], with the index for each flat place of `shape`.
    pub fn pick(self, axis: usize, shape: &[usize], mut index: impl FnMut(usize) -> usize) -> Result<Self> {
        self.take(axis, self.graph.generate(shape, |at| index(at) as f64)?)
    }

    /// With `step - 1` zeros between neighbours on the axis.
    pub fn spread(self, axis: usize, step: usize) -> Result<Self> {
        let len = self.shape[axis];
        if step == 1 || len < 2 {
            return Ok(self);
        }
        let cells = self.regroup(axis + 1, axis + 1, &[1])?.pad_axis(axis + 1, [0, step - 1])?;
        cells.regroup(axis, axis + 2, &[len * step])?.range(axis, 0, (len - 1) * step + 1)
    }
}
