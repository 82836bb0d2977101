//! Ranges that interval arithmetic misses, because the arguments of an operation depend on each other.

use cer_bundle::clear::{Move, Op, Tensor};

use super::interval::Interval;
use super::{Def, Hint, Node, Program, Range, ValueId};

/// A safety margin for float64's rounding in the sum of a softmax, which would otherwise be exactly 1.
const SUM_ROUNDING: f64 = 1e-12;
/// A safety margin, as a share of a row's sum, for the cancellation when one term is taken out of that sum.
const CANCELLATION: f64 = 1e-9;

/// What is known of the nodes so far.
pub struct Relations<'a> {
    pub program: &'a Program,
    pub ranges: &'a [Range],
}

/// `shape` with length 1 on `axes`.
fn kept(shape: &[usize], axes: &[usize]) -> Vec<usize> {
    shape.iter().enumerate().map(|(axis, &len)| if axes.contains(&axis) { 1 } else { len }).collect()
}

/// The least interval that holds the elements along `axes`.
fn hull_over(range: &Range, shape: &[usize], axes: &[usize]) -> Range {
    let lo = Op::Min { axes: axes.to_vec() }.eval(&[&range.lo.broadcast_to(shape)]);
    Range { lo: lo.into(), hi: Op::Max { axes: axes.to_vec() }.eval(&[&range.hi.broadcast_to(shape)]).into() }
}

impl Relations<'_> {
    /// A second range for the node, besides `naive`.
    pub fn range(&self, node: &Node, naive: &Range) -> Option<Range> {
        let Def::Op(op, arguments) = &node.def else { return None };
        match (op, &arguments[..]) {
            (Op::Sub, _) => {
                // An element's own share of the mean moves with it.
                let (x, axes) = self.centred(&node.def)?;
                let count = (naive.lo.len() / kept(&node.shape, axes).iter().product::<usize>()) as f64;
                let pairs = naive.stretched(&node.shape).zip(self.of(x).stretched(&node.shape));
                let narrowed = |(naive, x): (Interval, Interval)| {
                    let narrow = naive.widened(-2.0 * x.radius() / count);
                    Interval::between(narrow.lo, narrow.hi)
                };
                Some(Range::collect(&node.shape, pairs.map(narrowed)))
            }
            (Op::Sum { axes }, &[x]) => self.sum(x, axes, &node.shape),
            (Op::MatMul, &[a, b]) => self.weighted_product(a, b, &node.shape),
            (Op::Add, &[a, b]) => self.blend(a, b, &node.shape).or_else(|| self.blend(b, a, &node.shape)),
            (Op::Div, &[total, weight]) => self.weighted_mean(total, weight, &node.shape),
            _ => None,
        }
    }

    fn of(&self, value: ValueId) -> &Range {
        &self.ranges[value.index()]
    }

    fn operation(&self, mut value: ValueId) -> Option<(&Op, &[ValueId])> {
        loop {
            match &self.program[value].def {
                Def::Op(op, arguments) => return Some((op, arguments)),
                Def::Hint(Hint::Assume(_) | Hint::Guard(..) | Hint::Bootstrap, arguments) => value = arguments[0],
                _ => return None,
            }
        }
    }

    /// The axis along which the value is a softmax, and so is not negative and sums to 1.
    fn weights(&self, value: ValueId) -> Option<usize> {
        if let (Op::Softmax { axis }, _) = self.operation(value)? { Some(*axis) } else { None }
    }

    /// `x` and the axes, if this is `x - mean(x, axes)`.
    fn centred(&self, def: &Def) -> Option<(ValueId, &[usize])> {
        let Def::Op(Op::Sub, arguments) = def else { return None };
        let x = arguments[0];
        let mean = arguments[1];
        let (Op::Mul, &[mut sum, factor]) = self.operation(mean)? else { return None };
        if let (Op::Move(Move::Reshape { .. }), &[inner]) = self.operation(sum)? {
            sum = inner;
        }
        let (Op::Sum { axes }, &[summed]) = self.operation(sum)? else { return None };
        let shape = &self.program[x].shape;
        let own = &self.program[mean].shape;
        let count: usize = axes.iter().map(|&axis| self.program[summed].shape[axis]).product();
        let aligned =
            own.len() <= shape.len() && [&vec![1; shape.len() - own.len()], &own[..]].concat() == kept(shape, axes);
        let is_mean = self.program[factor].constant()?.uniform()? == 1.0 / count as f64;
        (summed == x && aligned && is_mean).then_some((x, axes))
    }

    fn sum(&self, terms: ValueId, axes: &[usize], shape: &[usize]) -> Option<Range> {
        let from = &self.program[terms].shape;
        let count = axes.iter().map(|&axis| from[axis]).product::<usize>() as f64;
        // Each row of weights gives a mean of its values.
        let means = |weights: ValueId, values: &Range| {
            let axis =
                self.weights(weights).filter(|axis| axes.contains(axis) && self.program[weights].shape == *from)?;
            Some(hull_over(values, from, axes).monotone(|end| end.map(|end| end * count / from[axis] as f64)))
        };
        let is_two = |value: ValueId| self.program[value].constant().is_some_and(|p| p.uniform() == Some(2.0));
        match self.operation(terms)? {
            (Op::Softmax { .. }, _) => means(terms, &Range::full(&[], Interval::point(1.0).widened(SUM_ROUNDING))),
            (Op::Mul, &[a, b]) if a != b => means(a, self.of(b)).or_else(|| means(b, self.of(a))),
            (op @ (Op::Mul | Op::Pow), &[a, b]) if *op == Op::Mul || is_two(b) => {
                // Popoviciu: a variance is at most the square of half the range.
                let (x, _) = self
                    .centred(&self.program[a].def)
                    .filter(|&(x, own)| own == axes && self.program[x].shape == *from)?;
                let hi = hull_over(self.of(x), from, axes).measure(|x| count * x.radius() * x.radius());
                Some(Range { lo: Tensor::full(shape, 0.0).into(), hi: hi.into() })
            }
            _ => None,
        }
    }

    /// The range of `no + c * (yes - no)`, if `change` is that product. It is a straight line in `c`.
    fn blend(&self, no: ValueId, change: ValueId, shape: &[usize]) -> Option<Range> {
        let (Op::Mul, &[a, b]) = self.operation(change)? else { return None };
        let split = |(c, difference): (ValueId, ValueId)| match self.operation(difference)? {
            (Op::Sub, &[yes, own]) if own == no => Some([c, yes, no]),
            _ => None,
        };
        let [c, yes, no] = [(a, b), (b, a)].into_iter().find_map(split)?.map(|value| self.of(value).stretched(shape));
        let between = |(c, (yes, no)): (Interval, (Interval, Interval))| {
            let [first, last] = [c.lo, c.hi].map(|c| Interval::point(c) * yes + Interval::point(1.0 - c) * no);
            first.hull(last)
        };
        Some(Range::collect(shape, c.zip(yes.zip(no)).map(between)))
    }

    /// A sum of `w * x` over the sum of `w` lies among the values of `x`, if no `w` is negative.
    fn weighted_mean(&self, total: ValueId, weight: ValueId, shape: &[usize]) -> Option<Range> {
        let (Op::Sum { axes }, &[w]) = self.operation(weight)? else { return None };
        let of_w = &self.program[w].shape;
        let is_w = |own: ValueId| own == w || matches!(&self.program[own].def, Def::Hint(_, inner) if inner[0] == w);
        let x = match self.operation(total)? {
            (Op::Sum { axes: own }, &[terms]) if own == axes && self.program[terms].shape == *of_w => {
                let (Op::Mul, &[a, b]) = self.operation(terms)? else { return None };
                [(a, b), (b, a)].into_iter().find(|pair| is_w(pair.0))?.1
            }
            (Op::MatMul, &[a, b]) if is_w(a) && *axes == [of_w.len() - 1] => b,
            (Op::MatMul, &[a, b]) if is_w(b) && *axes == [of_w.len().saturating_sub(2)] => a,
            _ => return None,
        };
        // A matrix of weights and one of values would put each sum of weights against another row's total.
        let is_aligned = of_w.len() == 1 || self.program[weight].shape == self.program[total].shape;
        (is_aligned && self.of(w).lo.min() >= 0.0).then(|| Range::full(shape, self.of(x).hull()))
    }

    /// A product that sums along the weights of one factor lies among the values of the other.
    fn weighted_product(&self, a: ValueId, b: ValueId, shape: &[usize]) -> Option<Range> {
        let shapes = [a, b].map(|value| &self.program[value].shape[..]);
        let first = self.weights(a) == Some(shapes[0].len() - 1);
        (first || self.weights(b) == Some(shapes[1].len().saturating_sub(2))).then_some(())?;
        let mut hulls = vec![Interval { lo: f64::INFINITY, hi: f64::NEG_INFINITY }; shape.iter().product()];
        Op::MatMul.for_each_term(shapes[0], shapes[1], |out, i, j| {
            hulls[out] = hulls[out].hull(if first { self.of(b).at(j) } else { self.of(a).at(i) });
        });
        Some(Range::collect(shape, hulls.into_iter()))
    }
}

/// The range of a softmax. An element is largest when it is at its top and the rest of its row at their bottoms.
pub fn softmax(x: &Range, mask: Option<&Range>, axis: usize) -> Range {
    let shape = x.lo.shape();
    let rows = kept(shape, &[axis]);
    let tops = Op::Max { axes: vec![axis] }.eval(&[&x.hi]).reshaped(&rows);
    let terms = |end: &Tensor, mask: Option<&Tensor>| {
        let terms = end.zip(&tops, |end, top| libm::exp(end - top));
        mask.map_or(terms.clone(), |mask| terms.zip(mask, |term, kept| if kept > 0.5 { term } else { 0.0 }))
    };
    let lo = terms(&x.lo, mask.map(|mask| &*mask.lo));
    let hi = terms(&x.hi, mask.map(|mask| &*mask.hi));
    // The factors cover the cancellation in the sum of the others. Underflow leaves NaN, which `min` and `max` drop.
    let share = |own: &Tensor, rest: &Tensor, factor: f64| {
        let sums = Op::Sum { axes: vec![axis] }.eval(&[rest]).reshaped(&rows);
        own.zip(&sums.zip(rest, |sum, rest| (sum * factor - rest).max(0.0)), |own, others| own / (own + others))
    };
    let least = share(&lo, &hi, 1.0 + CANCELLATION).map(|share| share.max(0.0));
    let most = share(&hi, &lo, 1.0 - CANCELLATION).map(|share| share.min(1.0));
    Range { lo: least.into(), hi: most.into() }
}
