//! Finds the circuit for each function once.

use std::collections::BTreeMap;
use std::f64::consts::FRAC_PI_2;
use std::sync::Arc;

use cer_bundle::clear::Unary;
use serde::{Deserialize, Serialize};

use super::circuit::Circuit;
use super::power::{self, Law};
use super::sign::Plateaus;
use super::{cusps, kinks, reciprocal, smooth};
use crate::tensor::interval::Interval;

/// A function whose domain is mapped to -1 .. 1.
#[derive(Clone, Copy, Debug)]
pub enum Goal {
    Abs,
    Relu,
    Sign {
        gap: f64,
    },
    /// `exp`, `sin`, `cos`, or a sigmoid or gated function as one series.
    Smooth(Unary, Interval),
    /// A sigmoid or gated function on a wide range around zero.
    Squeezed(Unary, f64),
    /// A power or the logarithm on `least .. 1`.
    Law {
        law: Law,
        least: f64,
        relative: bool,
    },
    /// `|t|` to a fractional power.
    Cusp {
        power: f64,
    },
    /// `1 / u` on `least .. 1` by [`reciprocal`] alone, whose slope is known as well as its error.
    Reciprocal {
        least: f64,
    },
}

/// Tolerances are rounded down to so many steps for each halving, so that like calls get the same code.
const STEPS_PER_BIT: f64 = 8.0;
/// Tolerances are capped at this, so that an unlimited one stays finite.
const LOOSEST: f64 = 1e100;
/// The loosest tolerance of a sign, which keeps its result well clear of zero.
const LOOSEST_SIGN: f64 = 0.25;

fn rounded_bits(tolerance: f64) -> f64 {
    (STEPS_PER_BIT * libm::log2(tolerance.min(LOOSEST))).floor() / STEPS_PER_BIT
}

/// What a circuit is fitted to, when it is asked for at this tolerance.
pub(super) fn rounded(tolerance: f64) -> f64 {
    libm::exp2(rounded_bits(tolerance))
}

/// Circuits by a name that spells out the function and its tolerance exactly. `None` where none is close enough.
type Circuits = BTreeMap<String, Option<Arc<Circuit>>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Library {
    /// The circuits that the last replacement of a program's functions looked at.
    used: Circuits,
    /// The circuits of earlier replacements.
    #[serde(skip)]
    earlier: Circuits,
    #[serde(skip)]
    plateaus: Plateaus,
    /// Whether the error is estimated from samples, so that a circuit's typical error counts for more than its largest.
    #[serde(skip)]
    pub(super) typical: bool,
    /// [`crate::decisions::Form::is_wide`], and whether any function so far had such a way.
    #[serde(skip)]
    is_wide: bool,
    #[serde(skip)]
    pub(crate) has_wide_ways: bool,
}

impl Library {
    /// Starts a replacement of a program's functions. `typical` must be the same each time for one library.
    pub(super) fn begin(&mut self, typical: bool, is_wide: bool) {
        self.typical = typical;
        self.is_wide = is_wide;
        self.earlier.append(&mut self.used);
    }

    /// Whether a function that has a wide way takes it.
    pub(super) fn takes_wide_way(&mut self) -> bool {
        self.has_wide_ways = true;
        self.is_wide
    }

    pub(super) fn find_named(
        &mut self,
        name: String,
        fit: impl FnOnce(&mut Plateaus) -> Option<Circuit>,
    ) -> Option<Arc<Circuit>> {
        let fetch = |name: &String| self.earlier.remove(name).unwrap_or_else(|| fit(&mut self.plateaus).map(Arc::new));
        self.used.entry(name).or_insert_with_key(fetch).clone()
    }

    /// `None` if no circuit is within the tolerance.
    pub(super) fn find(&mut self, goal: Goal, tolerance: f64) -> Option<Arc<Circuit>> {
        if tolerance.is_nan() || tolerance <= 0.0 {
            return None;
        }
        let bits = rounded_bits(tolerance);
        let tolerance = rounded(tolerance);
        let typical = self.typical;
        self.find_named(format!("{goal:?} within 2^{bits}"), |plateaus| match goal {
            Goal::Abs => kinks::abs(plateaus, tolerance, typical),
            Goal::Relu => kinks::relu(plateaus, tolerance, typical),
            Goal::Sign { gap } => plateaus.sign(gap, tolerance.min(LOOSEST_SIGN)),
            Goal::Smooth(Unary::Exp, domain) => smooth::exp(domain, tolerance),
            Goal::Smooth(Unary::Sin, domain) => smooth::cosine(domain, FRAC_PI_2, tolerance),
            Goal::Smooth(Unary::Cos, domain) => smooth::cosine(domain, 0.0, tolerance),
            Goal::Smooth(f, domain) => smooth::direct(f, domain, tolerance),
            Goal::Squeezed(f, radius) => smooth::squeezed(plateaus, f, radius, tolerance),
            Goal::Cusp { power } => cusps::circuit(plateaus, power, tolerance),
            Goal::Reciprocal { least } => reciprocal::circuit(least, tolerance),
            Goal::Law { law, least, relative } => power::circuit(law, least, tolerance, relative, typical),
        })
    }
}
