//! What one run of the bootstrap circuit adds to a slot. `bootstrap::precision` works out the figures.

/// Slots that are this many times the size that was planned for may harm their neighbours.
const MOST_OVERSIZE: f64 = 4.0;

/// One run of the circuit, of which a precise bootstrap takes two, in the units of the slots.
#[derive(Clone, Copy, Debug)]
pub struct Iteration {
    /// The run is made for slots of up to 2 to this power.
    pub exponent: i32,
    /// The angle that a slot of 1 becomes.
    pub angle: f64,
    pub arcsine: bool,
    /// The most that the series, the rounded constants and float64 add.
    pub fixed: f64,
    pub deviation: f64,
    /// The deviation of the part of that noise which is the same in all copies of a slot.
    pub shared: f64,
}

impl Iteration {
    /// What the sine makes of a value, less that value.
    pub fn bias(&self, value: f64) -> f64 {
        let sine = libm::sin(self.angle * value);
        (sine + f64::from(self.arcsine) * sine.powi(3) / 6.0) / self.angle - value
    }

    /// The most that the run adds to a slot of this size, where no noise exceeds `tail` deviations.
    pub fn error(&self, size: f64, tail: f64) -> f64 {
        let oversize = (size / libm::exp2(self.exponent.into())).max(1.0);
        let error = size * bend(self.angle * size, self.arcsine) + oversize * (self.fixed + tail * self.deviation);
        if oversize <= MOST_OVERSIZE { error } else { f64::INFINITY }
    }
}

/// A bound on the share of an angle that its sine loses, or its sine's cubic arcsine.
pub fn bend(angle: f64, arcsine: bool) -> f64 {
    // These are the first Taylor terms of the arcsine that are left uncorrected.
    if arcsine { 3.0 / 40.0 * angle.powi(4) } else { angle.powi(2) / 6.0 }
}
