//! What a *wide* bootstrap makes of a slot in -1 .. 1: the sine of a large angle, scaled to that range again.

use std::f64::consts::{PI, TAU};

/// Of a slot of 1. A wider one needs less precision, but a longer series to undo it, and leaves less room for a guard.
const ANGLE: f64 = 0.8;
/// The lowest modulus over a slot of 1.
pub const RATIO: f64 = TAU / ANGLE;
/// A guard on the sine lets no slot beyond this size pass, until the sine has turned and come back.
pub const MOST_WATCHED: f64 = 1.25;
/// The line of this slope stays within 0.03 of [`bend`] from -1 to 1.
pub const NEAREST_SLOPE: f64 = 1.03;
/// An ordinary bootstrap beside wide ones takes its slots to be so many bits larger than they are, for a small angle.
pub const ORDINARY_BITS: i32 = 4;

pub fn bend(slot: f64) -> f64 {
    libm::sin(ANGLE * slot) / libm::sin(ANGLE)
}

pub fn unbend(sine: f64) -> f64 {
    libm::asin(sine * libm::sin(ANGLE)) / ANGLE
}

/// Of [`bend`], at zero.
pub fn slope() -> f64 {
    ANGLE / libm::sin(ANGLE)
}

/// The least by which a slot times [`NEAREST_SLOPE`] exceeds its sine, where that has turned and come back past its guard.
pub fn least_loss() -> f64 {
    NEAREST_SLOPE * (PI / ANGLE - MOST_WATCHED) - bend(MOST_WATCHED)
}
