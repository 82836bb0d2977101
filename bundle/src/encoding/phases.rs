//! Plaintexts of roots of unity, which a bundle names and does not store.

use std::f64::consts::TAU;

use num_complex::Complex64;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Phases {
    /// `i` in every slot: the polynomial `X^(N/2)`.
    Imaginary,
    Diagonal(Diagonal),
}

/// A diagonal of some stages of the transform from bit-reversed coefficients to slots. Stage `s` mixes the slots that
/// differ in bit `s`, so these mix those that differ in one digit of `stages` bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Diagonal {
    pub first: u32,
    pub stages: u32,
    /// The conjugate transpose, which is the inverse times `2^stages`.
    pub inverse: bool,
    /// Each slot takes the one whose digit is this much larger.
    pub distance: i32,
    /// Whether the digit is the highest of the data's period, and so wraps around.
    pub cyclic: bool,
    /// The diagonal is rotated to the right by this many digits, which a giant step undoes.
    pub giant: i32,
}

impl Phases {
    pub fn period(self) -> usize {
        match self {
            Phases::Imaginary => 1,
            Phases::Diagonal(Diagonal { first, stages, .. }) => 1 << (first + stages),
        }
    }

    pub fn slots(self) -> Vec<Complex64> {
        let Phases::Diagonal(Diagonal { first, stages, inverse, distance, cyclic, giant }) = self else {
            return vec![Complex64::I];
        };
        let period = self.period();
        let digits = 1i64 << stages;
        let order = 4 * self.period();
        let powers: Vec<_> = std::iter::successors(Some(1), |power| Some(power * 5 % order)).take(period).collect();
        // Where its input has bit `s`, a stage turns it by the output's power of 5 in `2^(s + 3)` steps.
        let entry = |output: usize, input: usize| {
            let stages = (first..first + stages).filter(|stage| input >> stage & 1 == 1);
            let turns: usize = stages.map(|stage| powers[output] * (order >> (stage + 3)) % order).sum();
            let (sin, cos) = libm::sincos(TAU * (turns % order) as f64 / order as f64);
            Complex64::new(cos, sin)
        };
        let slot = |at: usize| {
            let low = at % (1 << first);
            let own = ((at >> first) as i64 - i64::from(giant)).rem_euclid(digits);
            let other = own + i64::from(distance);
            let [own, wrapped] = [own, other.rem_euclid(digits)].map(|digit| low + ((digit as usize) << first));
            match (cyclic || (0..digits).contains(&other), inverse) {
                (false, _) => Complex64::ZERO,
                (true, false) => entry(own, wrapped),
                (true, true) => entry(wrapped, own).conj(),
            }
        };
        (0..period).map(slot).collect()
    }

    pub(crate) fn fits(self, log_n: u32) -> bool {
        match self {
            Phases::Imaginary => true,
            Phases::Diagonal(Diagonal { first, stages, .. }) => first.saturating_add(stages) < log_n,
        }
    }
}

#[cfg(test)]
mod tests {
    use cer_kernels::bit_reverse;

    use super::*;
    use crate::{Scale, encoder};

    fn apply(values: &[Complex64], first: u32, stages: u32, inverse: bool) -> Vec<Complex64> {
        let mut result = vec![Complex64::ZERO; values.len()];
        for distance in 1 - (1 << stages)..1 << stages {
            let diagonal = Diagonal { first, stages, inverse, distance, cyclic: false, giant: 0 };
            let phases = Phases::Diagonal(diagonal).slots();
            for (at, sum) in result.iter_mut().enumerate() {
                let source = (at as i32 + (distance << first)).rem_euclid(values.len() as i32);
                *sum += phases[at % phases.len()] * values[source as usize];
            }
        }
        result
    }

    #[test]
    fn the_stages_make_the_encoders_transform_and_undo_it() {
        let coefficients: Vec<f64> = (0..64).map(|k| f64::from(k * k % 11) - 5.0).collect();
        let pair = |at| Complex64::new(coefficients[bit_reverse(at, 5)], coefficients[bit_reverse(at, 5) + 32]);
        let pairs: Vec<_> = (0..32).map(pair).collect();
        let slots = apply(&apply(&pairs, 0, 2, false), 2, 3, false);
        assert!(slots.iter().zip(encoder::slots(&coefficients, Scale(1.0))).all(|(a, b)| (a - b).norm() < 1e-12));
        let back = apply(&apply(&slots, 4, 1, true), 0, 4, true);
        assert!(back.iter().zip(pairs).all(|(a, b)| (a / 32.0 - b).norm() < 1e-12));
    }
}
