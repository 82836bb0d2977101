//! Writes arithmetic, hints and circuits into the program.

use cer_bundle::clear::{Move, Op, Tensor};

use super::Spelling;
use super::circuit::{Circuit, Join, Step};
use super::library::Library;
use crate::tensor::builder::{Builder, Operand};
use crate::tensor::chebyshev::Series;
use crate::tensor::interval::Interval;
use crate::tensor::polynomial::{Family, evaluate};
use crate::tensor::watch::{Watch, Zone};
use crate::tensor::{Hint, Origin, Range};

/// Writes the replacement of one node. Every new node has that node's origin.
pub struct Emitter<'a> {
    pub builder: &'a mut Builder,
    pub library: &'a mut Library,
    pub origin: Origin,
    pub spelling: Spelling,
    pub deferred: Option<Deferred>,
}

/// The guard on an activation's argument. Before the bootstrap it would lack the levels, so it watches the sine.
pub struct Deferred {
    pub watch: Watch,
    pub zone: Zone,
}

/// What a region tells the error analysis, in the units of its circuit.
pub struct Claim {
    /// The true argument lies this far inside -1 .. 1.
    pub margin: f64,
    /// The range of the true result.
    pub range: Interval,
    pub slope: f64,
    pub error: f64,
}

impl Emitter<'_> {
    pub fn op(&mut self, op: Op, arguments: &[&Operand]) -> Operand {
        self.builder.op(op, arguments, self.origin)
    }

    pub fn add(&mut self, a: &Operand, b: &Operand) -> Operand {
        self.op(Op::Add, &[a, b])
    }

    pub fn sub(&mut self, a: &Operand, b: &Operand) -> Operand {
        self.op(Op::Sub, &[a, b])
    }

    pub fn mul(&mut self, a: &Operand, b: &Operand) -> Operand {
        self.op(Op::Mul, &[a, b])
    }

    /// `gain * x + shift`, where both broadcast to `x`.
    pub fn affine(&mut self, x: &Operand, gain: &Tensor, shift: &Tensor) -> Operand {
        let scaled = self.mul(x, &Operand::plain(gain));
        self.add(&scaled, &Operand::plain(shift))
    }

    pub fn scale(&mut self, x: &Operand, gain: f64) -> Operand {
        self.mul(x, &Operand::scalar(gain))
    }

    /// `x` with `domain` mapped to -1 .. 1.
    pub fn locate(&mut self, x: &Operand, domain: Interval) -> Operand {
        self.affine(x, &Tensor::scalar(1.0 / domain.radius()), &Tensor::scalar(domain.locate(0.0)))
    }

    pub fn reshape(&mut self, x: &Operand, shape: &[usize]) -> Operand {
        self.op(Op::Move(Move::Reshape { shape: shape.to_vec() }), &[x])
    }

    pub fn broadcast(&mut self, x: &Operand, shape: &[usize]) -> Operand {
        self.op(Op::Move(Move::Broadcast { shape: shape.to_vec() }), &[x])
    }

    pub fn bound(&mut self, x: &Operand, range: &Range) -> Operand {
        self.builder.hint(Hint::Bound, &[x, &Operand::plain(&range.lo), &Operand::plain(&range.hi)], self.origin)
    }

    pub(super) fn enter(&mut self, x: &Operand, range: Interval, margin: f64) -> Operand {
        let [lo, hi, margin] = [range.lo, range.hi, margin].map(Operand::scalar);
        self.builder.hint(Hint::Enter, &[x, &lo, &hi, &margin], self.origin)
    }

    pub(super) fn leave(&mut self, y: &Operand, entered: &Operand, range: Interval, slope: f64, error: f64) -> Operand {
        let [lo, hi, slope, error] = [range.lo, range.hi, slope, error].map(Operand::scalar);
        self.builder.hint(Hint::Leave, &[y, entered, &lo, &hi, &slope, &error], self.origin)
    }

    /// The copies of a slot each have their own noise, and rotations mix them. So a value that is chosen freely, and
    /// whose error the analysis no longer follows, is one value only after a bootstrap has averaged them.
    pub fn with_equal_copies(&mut self, x: &Operand) -> Operand {
        self.builder.hint(Hint::Bootstrap, &[x], self.origin)
    }

    /// Has the analysis take `x` for exact, if its error is at most `margin`. The caller must allow for that much.
    pub fn taken_as_exact(&mut self, x: &Operand, range: Interval, margin: f64) -> Operand {
        let entered = self.enter(x, range, margin);
        self.leave(&entered, &entered, range.widened(margin), 0.0, 0.0)
    }

    /// A region that applies one series to each slice along the first axis of `t`, which lies its margin inside -1 .. 1.
    pub fn region_of_each(&mut self, t: &Operand, all: &[Series], claim: &Claim) -> Operand {
        let shape = self.builder.shape(t).to_vec();
        let upright = [&[all.len()], &vec![1; shape.len() - 1][..]].concat();
        let term =
            |k: usize| Operand::plain(&Tensor::new(upright.clone(), all.iter().map(|series| series.0[k]).collect()));
        let terms = (0..all[0].0.len()).map(|k| (k as u64, term(k))).filter(|(_, term)| !term.is_all(0.0));
        let entered = self.enter(t, Interval::around(1.0 - claim.margin), claim.margin);
        let y = evaluate(self.builder, self.origin, &entered, Family::Chebyshev { reach: 1.0 }, terms.collect());
        let y = self.broadcast(&y, &shape);
        self.leave(&y, &entered, claim.range, claim.slope, claim.error)
    }

    fn series(&mut self, t: &Operand, reach: f64, series: &Series) -> Operand {
        if self.spelling == Spelling::Whole {
            // Most series are even or odd, or even but for one term, so the two halves take half the time.
            let square = self.mul(t, t);
            let t2 = self.affine(&square, &Tensor::scalar(2.0), &Tensor::scalar(-1.0));
            let [even, odd] =
                series.halves().map(|half| self.op(Op::Chebyshev, &[&t2, &Tensor::vector(half.0).into()]));
            let odd = self.mul(t, &odd);
            return self.add(&even, &odd);
        }
        let terms = (0..).zip(&series.0).filter(|&(_, &c)| c != 0.0).map(|(k, &c)| (k, Operand::scalar(c)));
        let y = evaluate(self.builder, self.origin, t, Family::Chebyshev { reach }, terms.collect());
        self.broadcast(&y, self.builder.shape(t).to_vec().as_slice())
    }

    /// A region that applies the circuit to `t`, whose true value lies in `argument`.
    pub fn region_on(&mut self, t: &Operand, argument: Interval, circuit: &Circuit, claim: &Claim) -> Operand {
        let entered = self.enter(t, argument, claim.margin);
        let y = self.circuit(&entered, argument.widened(claim.margin), circuit);
        self.leave(&y, &entered, claim.range, claim.slope, claim.error)
    }

    /// The circuit's stages, on a value in this range that has entered a region.
    pub(super) fn circuit(&mut self, entered: &Operand, mut range: Interval, circuit: &Circuit) -> Operand {
        let mut value = entered.clone();
        let mut joined = None;
        for (index, stage) in circuit.stages.iter().enumerate() {
            // The first stage's argument is exact, so it needs no region of its own.
            let inner = (index > 0).then(|| self.enter(&value, range, stage.margin));
            let t = inner.as_ref().unwrap_or(entered);
            let reach = range.magnitude() + stage.margin;
            if let Some((series, range)) = &stage.companion {
                // Noise in `t` moves this part and the later ones in opposite ways; the stage's slope covers the rest.
                let mut part = self.series(t, reach, series);
                if series.degree() > 1 || index > 0 {
                    part = self.leave(&part, t, *range, 0.0, 0.0);
                }
                joined = Some(self.join(circuit.join, joined, part));
            }
            // Before another series, a series gives half its value and is doubled: there the packer takes the real part.
            let next = circuit.stages.get(index + 1).map(|next| &next.step);
            let halved = matches!((&stage.step, next), (Step::Series(own), Some(Step::Series(_))) if own.degree() > 2);
            let share = if halved { 0.5 } else { 1.0 };
            value = match &stage.step {
                Step::Series(series) => {
                    self.series(t, reach, &Series(series.0.iter().map(|term| term * share).collect()))
                }
                Step::Square => self.mul(t, t),
            };
            if let Some(inner) = &inner {
                value = self.leave(&value, inner, stage.range * Interval::point(share), stage.slope * share, 0.0);
            }
            if halved {
                value = self.add(&value, &value);
            }
            range = stage.range;
        }
        self.join(circuit.join, joined, value)
    }

    /// A region for a `t` that lies its margin inside -1 .. 1.
    pub fn region(&mut self, t: &Operand, circuit: &Circuit, claim: &Claim) -> Operand {
        self.region_on(t, Interval::around((1.0 - claim.margin).max(0.0)), circuit, claim)
    }

    fn join(&mut self, join: Join, earlier: Option<Operand>, part: Operand) -> Operand {
        let op = if join == Join::Sum { Op::Add } else { Op::Mul };
        earlier.map_or(part.clone(), |earlier| self.op(op, &[&earlier, &part]))
    }
}
