//! What a *wide* bootstrap makes of an argument in -1 .. 1: the sine of a large angle, scaled to that range again.

use std::f64::consts::{PI, TAU};

use super::chain::{MAX_SCALE_BITS, SCALE_STEP};

/// Its slots are the argument times 2 to this power, which leaves the roundings of the layer before it behind.
pub const EXPONENT: i32 = 3;
pub const SIZE: f64 = (1 << EXPONENT) as f64;
/// Of an argument of 1. A wider one needs less precision, but a longer series to undo it, and leaves less room for a guard.
const ANGLE: f64 = 0.8;
/// The lowest modulus over an argument of 1.
pub const RATIO: f64 = TAU / ANGLE;
/// A guard on the sine lets no argument beyond this size pass, until the sine has turned and come back.
pub const MOST_WATCHED: f64 = 1.25;
/// The line of this slope stays within 0.01 of [`bend`] as far as samples reach, which is about 0.6, and within 0.09 up to 1.
pub const NEAREST_SLOPE: f64 = 1.09;
/// An ordinary bootstrap beside wide ones takes its slots to be so many bits larger than they are, for a small angle.
pub const ORDINARY_BITS: i32 = 4;

/// The bits that each of a program's levels adds to the one below. Where wide bootstraps come back at level `top`, the next
/// level down has more: an activation begins with a square, whose rounding it magnifies most.
pub fn steps(scale_bits: u32, levels: usize, top: Option<usize>) -> Vec<u32> {
    let more = |level: usize| if top == Some(level + 1) { SCALE_STEP } else { 0 };
    (1..=levels).map(|level| (scale_bits + more(level)).min(MAX_SCALE_BITS)).collect()
}

pub fn bend(argument: f64) -> f64 {
    libm::sin(ANGLE * argument) / libm::sin(ANGLE)
}

pub fn of_slot(slot: f64) -> f64 {
    bend(slot / SIZE)
}

pub fn unbend(sine: f64) -> f64 {
    libm::asin(sine * libm::sin(ANGLE)) / ANGLE
}

/// Of [`of_slot`], at zero.
pub fn slope() -> f64 {
    ANGLE / libm::sin(ANGLE) / SIZE
}

/// The least by which an argument times [`NEAREST_SLOPE`] exceeds its sine, where that has turned and come back past its guard.
pub fn least_loss() -> f64 {
    NEAREST_SLOPE * (PI / ANGLE - MOST_WATCHED) - bend(MOST_WATCHED)
}
