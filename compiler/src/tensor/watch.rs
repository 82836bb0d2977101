//! Writes the hints of a guard.

use cer_bundle::Premise;
use cer_bundle::clear::{Binary, Op, Tensor, Unary};

use super::builder::{Builder, Operand};
use super::{Hint, Kind, Origin, Range, Sharpness};

/// `m - m^2` is taken for zero up to this size, so a mask that is off by about 2% raises its guard.
const MASK_ERROR: f64 = 1.0 / 256.0;
/// An empty row of a mask lies 1 outside its zone, and its guard must be raised by this distance: a safety margin.
const EMPTY_ROW_REACH: f64 = 0.75;

/// The range that a guard watches. Both tensors broadcast to the value, and no radius is zero.
#[derive(Clone)]
pub struct Zone {
    pub middle: Tensor,
    pub radius: Tensor,
    pub sharpness: Sharpness,
}

impl Zone {
    pub fn around(middle: f64, radius: f64, sharpness: Sharpness) -> Self {
        Self { middle: Tensor::scalar(middle), radius: Tensor::scalar(radius), sharpness }
    }

    /// That of a guard whose hint has this gain and this shift.
    pub fn of_map(gain: &Tensor, shift: &Tensor, sharpness: Sharpness) -> Self {
        let radius = gain.map(|gain| 1.0 / ((1.0 + sharpness.margin()) * gain.abs()));
        Self { middle: shift.zip(gain, |shift, gain| -shift / gain), radius, sharpness }
    }

    /// The one that has these [ends](Zone::ends).
    pub fn with_ends([lo, hi]: [Tensor; 2], sharpness: Sharpness) -> Self {
        let radius = hi.zip(&lo, |hi, lo| (hi - lo) / (2.0 * sharpness.reach()));
        Self { middle: lo.zip(&hi, f64::midpoint), radius, sharpness }
    }

    /// The ends of the range that holds wherever the guard is not raised.
    pub fn ends(&self) -> [Tensor; 2] {
        let reach = self.sharpness.reach();
        [-reach, reach].map(|radii| self.middle.zip(&self.radius, |middle, radius| middle + radii * radius))
    }
}

/// One guard, at one node.
#[derive(Clone, Copy)]
pub struct Watch {
    pub guard: u32,
    pub origin: Origin,
}

impl Watch {
    /// `x`, with its widened range and its guard.
    pub fn range(self, builder: &mut Builder, premise: Premise, x: &Operand, zone: &Zone) -> Operand {
        let [lo, hi] = zone.ends().map(Operand::from);
        let assumed = builder.hint(Hint::Assume(premise), &[x, &lo, &hi], self.origin);
        if builder.kind(x) == Kind::Secret {
            return self.secret(builder, &assumed, zone);
        }
        self.public(builder, x, zone);
        assumed
    }

    pub fn secret(self, builder: &mut Builder, x: &Operand, Zone { middle, radius, sharpness }: &Zone) -> Operand {
        let quiet = 1.0 + sharpness.margin();
        let gain = radius.map(|radius| 1.0 / (quiet * radius));
        let shift = middle.zip(&gain, |middle, gain| -middle * gain);
        self.hint(builder, *sharpness, x, [gain, shift], sharpness.margin() / quiet)
    }

    fn public(self, builder: &mut Builder, x: &Operand, Zone { middle, radius, .. }: &Zone) {
        let mut op = |op: Op, arguments: &[&Operand]| builder.op(op, arguments, self.origin);
        let offset = op(Op::Sub, &[x, &middle.clone().into()]);
        let distance = op(Op::Unary(Unary::Abs), &[&offset]);
        let excess = op(Op::Sub, &[&distance, &radius.clone().into()]);
        let is_outside = op(Op::Binary(Binary::Step), &[&excess, &Operand::scalar(f64::MIN_POSITIVE)]);
        self.hint(builder, Sharpness::EXACT, &is_outside, [1.0, 0.0].map(Tensor::scalar), 1.0);
    }

    /// Guards a value that should be zero, and may be off by `error` in a sound run. [`Sharpness::alarm`] times that
    /// surely raises the guard.
    pub fn zero(self, builder: &mut Builder, x: &Operand, error: f64) {
        if builder.kind(x) == Kind::Secret {
            self.hint(builder, Sharpness::BLUNT, x, [1.0 / error, 0.0].map(Tensor::scalar), 1.0);
        } else {
            self.public(builder, x, &Zone::around(0.0, error, Sharpness::EXACT));
        }
    }

    /// Guards that a mask is 0 or 1 with no empty row. Rows lie along axis `from_last` from the end, counted from 1.
    pub fn mask(self, builder: &mut Builder, mask: &Operand, range: &Range, from_last: usize) {
        let square = builder.op(Op::Mul, &[mask, mask], self.origin);
        let fraction = builder.op(Op::Sub, &[mask, &square], self.origin);
        self.zero(builder, &fraction, MASK_ERROR);

        let shape = builder.shape(mask).to_vec();
        let axes = Vec::from_iter(shape.len().checked_sub(from_last));
        let radius = axes.iter().map(|&axis| shape[axis]).product::<usize>() as f64 / 2.0;
        let sum = Op::Sum { axes };
        if sum.eval(&[&range.lo]).min() > 0.5 {
            return;
        }
        // A row keeps from 1 to `2 * radius` elements, so an empty one lies 1 outside this zone.
        let kept = builder.op(sum, &[mask], self.origin);
        let tells = |sharpness: &Sharpness| (sharpness.reach() - 1.0) * radius < EMPTY_ROW_REACH;
        let sharpness = (Sharpness::BLUNT.0..).map(Sharpness).find(tells).expect("the reach tends to 1");
        match builder.kind(mask) {
            Kind::Secret => _ = self.secret(builder, &kept, &Zone::around(1.0 + radius, radius, sharpness)),
            _ => self.public(builder, &kept, &Zone::around(1.0 + radius, radius + 0.5, Sharpness::EXACT)),
        }
    }

    fn hint(self, builder: &mut Builder, sharpness: Sharpness, x: &Operand, map: [Tensor; 2], margin: f64) -> Operand {
        let [gain, shift] = map.map(Operand::from);
        builder.hint(Hint::Guard(self.guard, sharpness), &[x, &gain, &shift, &Operand::scalar(margin)], self.origin)
    }
}
