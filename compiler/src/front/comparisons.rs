//! Tests, logic and rounding, of values that need not be constant.
//!
//! On a grid, a jump is first moved halfway between two points. That changes no result, and keeps ties clear of it.

use std::collections::BTreeSet;

use cer_bundle::clear::{Binary, Op};

use super::Result;
use super::writer::Writer;
use crate::tensor::builder::Operand;
use crate::tensor::grids::{Points, common_step};
use crate::tensor::{Def, ValueId};

/// A gap that [`crate::tensor::settled`] is to choose.
pub fn open_gap() -> Operand {
    Operand::scalar(0.0)
}

/// A gap that it is to put so many bits below the argument's size. Until then it is the negative of those.
pub fn relative_gap(bits: f64) -> Operand {
    Operand::scalar(-bits)
}

impl Writer<'_> {
    /// `a > b`. A gap is for values that are on no grid.
    pub fn greater(&mut self, a: &Operand, b: &Operand, gap: &Operand) -> Result<Operand> {
        if let Some(bit) = self.greater_by_digits(a, b)? {
            return Ok(bit);
        }
        let difference = self.sub(a, b)?;
        if let Some(difference) = difference.constant() {
            return Ok(difference.map(|own| f64::from(own > 0.0)).into());
        }
        let shape = self.shape(&difference);
        let grid = self.grid(&difference);
        let mut jumps = grid.measure(&shape, |points| match points {
            Points { offset, step: 0.0 } => offset + if offset > 0.0 { -1.0 } else { 1.0 },
            Points { step: 0.0.., .. } => points.step / 2.0 - points.negated().first_from(0.0),
            _ => 0.0,
        });
        if let Some(range) = self.proved(&difference) {
            let [surely, possibly] =
                [&range.lo, &range.hi].map(|end| end.zip(&jumps, |end, jump| f64::from(end > jump)));
            if surely == possibly {
                return Ok(surely.into());
            }
            // Off a grid, an element whose range ends at the jump moves away from it.
            let sides = surely.zip(&possibly, |surely, possibly| surely + possibly - 1.0);
            let away = sides.zip(&range.magnitudes(), |side, size| side * (size + f64::from(size == 0.0)));
            let is_free = grid.measure(&shape, |points| points.is_any().into());
            jumps = jumps.zip(&away.zip(&is_free, |away, is_free| away * is_free), |jump, away| jump - away);
        }
        let x = self.sub(&difference, &Operand::plain(&jumps))?;
        let gap = if grid.is_whole() { &open_gap() } else { gap };
        self.op(Op::Binary(Binary::Greater), &[&x, gap])
    }

    /// `a >= b`.
    pub fn at_least(&mut self, a: &Operand, b: &Operand, gap: &Operand) -> Result<Operand> {
        let is_less = self.greater(b, a, gap)?;
        self.not(&is_less)
    }

    pub fn equal(&mut self, a: &Operand, b: &Operand) -> Result<Operand> {
        let difference = if self.is_float32(a) || self.is_float32(b) { None } else { Some(self.sub(a, b)?) };
        let Some(difference) = difference.filter(|own| self.grid(own).is_whole()) else {
            let is_above = self.at_least(a, b, &open_gap())?;
            let is_below = self.at_least(b, a, &open_gap())?;
            return self.mul(&is_above, &is_below);
        };
        let grid = self.grid(&difference);
        let gaps = grid.measure(&self.shape(&difference), |points| match (points.clearance(), points.step) {
            (0.0, 0.0) => 1.0,
            (0.0, half) | (half, _) => half / 2.0,
        });
        if grid.measure(&self.shape(&difference), Points::clearance).min() > 0.0 {
            return self.generate(&self.shape(&difference), |_| 0.0);
        }
        self.op(Op::Binary(Binary::Equal), &[&difference, &Operand::plain(&gaps)])
    }

    /// Of a value that is 0 or 1.
    pub fn not(&mut self, bit: &Operand) -> Result<Operand> {
        self.sub(&Operand::scalar(1.0), bit)
    }

    /// `x != 0`.
    pub fn truth(&mut self, x: &Operand) -> Result<Operand> {
        if let Some(tensor) = x.constant() {
            return Ok(tensor.map(|own| f64::from(own != 0.0)).into());
        }
        let grid = self.grid(x);
        if !grid.is_whole() && self.e.is_secret(x) {
            let error = self.error("a secret condition must be a comparison, or lie on a grid");
            return Err(error.help("compare it, as in `x > 0.5`, or declare the input with `by 1`"));
        }
        let is_whole = grid.common().unit().fract() == 0.0;
        if is_whole && self.proved(x).is_some_and(|range| range.lo.min() >= 0.0 && range.hi.max() <= 1.0) {
            return Ok(x.clone());
        }
        let is_zero = self.equal(x, &Operand::scalar(0.0))?;
        self.not(&is_zero)
    }

    /// Whether it is what NumPy would hold as Booleans: comparisons, and logic on those.
    pub fn is_test(&self, x: &Operand) -> bool {
        let program = &self.e.builder.program;
        let is_one = |value: ValueId| program[value].constant().is_some_and(|own| own.uniform() == Some(1.0));
        let mut pending = BTreeSet::from_iter(x.value());
        while let Some(value) = pending.pop_last() {
            match &program[value].def {
                Def::Op(Op::Binary(Binary::Greater | Binary::Equal), _) => {}
                Def::Op(Op::Sub, both) if is_one(both[0]) => _ = pending.insert(both[1]),
                Def::Op(Op::Mul | Op::Move(_), parts) => pending.extend(parts),
                _ => return false,
            }
        }
        x.value().is_some()
    }

    pub fn and(&mut self, a: &Operand, b: &Operand) -> Result<Operand> {
        let a = self.truth(a)?;
        let b = self.truth(b)?;
        self.mul(&a, &b)
    }

    pub fn or(&mut self, a: &Operand, b: &Operand) -> Result<Operand> {
        let [a, b] = [a, b].map(|own| self.truth(own).and_then(|bit| self.not(&bit)));
        let neither = self.mul(&a?, &b?)?;
        self.not(&neither)
    }

    /// The ranges know this form, and keep it between `yes` and `no`.
    pub fn choose(&mut self, condition: &Operand, yes: &Operand, no: &Operand) -> Result<Operand> {
        let bit = self.truth(condition)?;
        if bit.constant().is_some() {
            let other = self.not(&bit)?;
            let [yes, no] = [(&bit, yes), (&other, no)].map(|(mask, own)| self.mul(mask, own));
            return self.add(&yes?, &no?);
        }
        let difference = self.sub(yes, no)?;
        let change = self.mul(&bit, &difference)?;
        self.add(no, &change)
    }

    /// A gap is for a value that is on no grid.
    pub fn floor(&mut self, x: &Operand, gap: &Operand) -> Result<Operand> {
        if let Some(tensor) = x.constant() {
            return Ok(tensor.map(libm::floor).into());
        }
        let grid = self.grid(x);
        if grid.common().unit().fract() == 0.0 {
            return Ok(x.clone());
        }
        let shifts = grid.measure(&self.shape(x), |points| {
            let points = points.repeated();
            if points.is_any() { 0.0 } else { points.step / 2.0 - points.first_from(0.0) }
        });
        let shifted = self.add(x, &Operand::plain(&shifts))?;
        let gap = if grid.is_whole() { &open_gap() } else { gap };
        self.op(Op::Binary(Binary::Floor), &[&shifted, gap])
    }

    pub fn ceil(&mut self, x: &Operand, gap: &Operand) -> Result<Operand> {
        let negated = self.op(Op::Neg, &[x])?;
        let below = self.floor(&negated, gap)?;
        self.sub(&Operand::scalar(0.0), &below)
    }

    /// Halves go to the even neighbour: the floor jumps at every second one, and the ceiling just after the others.
    pub fn round(&mut self, x: &Operand, gap: &Operand) -> Result<Operand> {
        if let Some(tensor) = x.constant() {
            return Ok(tensor.map(|own| own.round_ties_even() + 0.0).into());
        }
        if self.grid(x).common().unit().fract() == 0.0 {
            return Ok(x.clone());
        }
        let gap = self.affine(gap, 0.5, 0.0)?;
        let [up, down] = [0.25, -0.25].map(|shift| self.affine(x, 0.5, shift));
        let first = self.floor(&up?, &gap)?;
        let second = self.ceil(&down?, &gap)?;
        self.add(&first, &second)
    }

    /// `a // b`.
    pub fn floor_divide(&mut self, a: &Operand, b: &Operand) -> Result<Operand> {
        let unit = common_step(self.grid(a).common().unit(), self.grid(b).common().unit());
        let positive = self.proved(b).filter(|range| range.lo.min() >= 0.0 && range.hi.max() > 0.0);
        let Some(range) = positive.filter(|_| b.constant().is_none() && unit > 0.0) else {
            let quotient = self.e.divide(a, b, self.span)?;
            return self.floor(&quotient, &open_gap());
        };
        // Both are multiples of the unit, so half of one more keeps their quotient clear of whole numbers.
        let a = self.add(a, &Operand::scalar(unit / 2.0))?;
        let quotient = self.e.divide(&a, b, self.span)?;
        self.floor(&quotient, &Operand::scalar(unit / (2.0 * range.hi.max())))
    }

    /// `a % b`, which has the sign of `b`.
    pub fn modulo(&mut self, a: &Operand, b: &Operand) -> Result<Operand> {
        let times = self.floor_divide(a, b)?;
        let taken = self.mul(&times, b)?;
        let rest = self.sub(a, &taken)?;
        let Some(divisors) = self.proved(b) else { return Ok(rest) };
        let unit = self.grid(&rest).common().unit();
        let unit = if unit.is_nan() { 0.0 } else { unit };
        let lo = divisors.lo.map(|end| (end + unit).min(0.0));
        let hi = divisors.hi.map(|end| (end - unit).max(0.0));
        self.bounded(&rest, &Operand::plain(&lo), &Operand::plain(&hi))
    }
}
