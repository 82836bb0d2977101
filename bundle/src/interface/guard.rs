//! Guards: ciphertexts that go with a result, and tell whether the run kept what its promise rests on.

use cer_kernels::Modulus;
use num_complex::Complex64;
use serde::{Deserialize, Serialize};

use crate::{Encoding, Layout, Level, Parameters, Scale, require};

/// Something that a plan takes on trust.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Premise {
    Assume,
    /// The `variance` of a norm.
    Variance,
    /// A range that samples showed.
    Calibration,
    /// That an output which is fed back has stayed in its input's range.
    Like,
    /// That the mask of a softmax holds 0 and 1, with a 1 in every row.
    Mask,
    Gap,
    /// That no value is so large that a bootstrap wraps it round.
    Bootstrap,
    /// That a divisor whose range ends at zero keeps some way from there.
    Divisor,
    /// That a matrix is far enough from singular to be inverted.
    Inverse,
}

impl Premise {
    pub fn name(self) -> &'static str {
        match self {
            Self::Assume => "assume",
            Self::Variance => "variance",
            Self::Calibration => "calibrated",
            Self::Like => "like",
            Self::Mask => "mask",
            Self::Gap => "gap",
            Self::Bootstrap => "bootstrap",
            Self::Divisor => "divisor",
            Self::Inverse => "inverse",
        }
    }

    /// What went wrong, in words for the user.
    pub fn breach(self) -> &'static str {
        match self {
            Self::Assume => "an `assume` does not hold",
            Self::Variance => "a variance is outside the range that was given for it",
            Self::Calibration => "a value is outside the range that the calibration samples showed",
            Self::Like => "an output that was fed back has left the range of its input",
            Self::Mask => "the mask of `softmax` must be 0 or 1, with a 1 in every row",
            Self::Gap => "a comparison is closer than its gap",
            Self::Bootstrap => "a value is far larger than its bootstrap was planned for",
            Self::Divisor => "a divisor is zero, or too near it",
            Self::Inverse => "a matrix is singular, or too near that",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Assume | Self::Variance | Self::Like => "compile with a wider range",
            Self::Calibration => "add samples like this one to `--calibrate`",
            Self::Mask => "mend the mask",
            Self::Gap => "compile with a smaller gap; an exact tie needs inputs that are declared with `by`",
            Self::Divisor => {
                "`cer inspect` shows how near it may be; `assume(divisor, lo, hi)` plans for a smaller one"
            }
            Self::Inverse => {
                "`cer inspect` shows how large the inverse may be; `limit` in `inv` or `solve` plans for a larger one"
            }
            Self::Bootstrap => "`cer eval` on the same input shows which range does not hold",
        }
    }
}

/// One ciphertext at level 0. In a sound run it holds only the noise of its last rounding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    pub premise: Premise,
    /// `file:line:column` of each line that it watches.
    pub places: Vec<String>,
    /// The names of the outputs that rest on it.
    pub outputs: Vec<String>,
    /// A breach makes some slot at least 1 at this scale.
    pub scale: Scale,
    /// Whether a sample that raises it leaves the others of its group alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_local: bool,
}

impl Guard {
    pub const LEVEL: Level = Level(0);
    /// A slot above this raises the guard.
    pub const THRESHOLD: f64 = 0.5;

    /// It has every slot, so an overflow of the modulus cannot hide between the copies of one.
    pub fn encoding(&self, parameters: &Parameters) -> Encoding {
        let layout = Layout::new(parameters.slots(), 0..parameters.slots());
        Encoding::new(layout, Self::LEVEL, self.scale)
    }

    /// For each lane. Where the guard itself overflows the modulus, it is raised in all.
    pub fn raised_lanes(&self, slots: &[Complex64], lanes: usize) -> Vec<bool> {
        let is_quiet = |slot: &Complex64| slot.norm_sqr() <= Self::THRESHOLD * Self::THRESHOLD;
        let raised: Vec<_> = (0..lanes).map(|lane| !slots[lane..].iter().step_by(lanes).all(is_quiet)).collect();
        if self.is_local { raised } else { vec![raised.contains(&true); lanes] }
    }

    /// Adds the words of another run's ciphertext. Breaches have one sign, so the sum is raised if either is.
    pub fn accumulate(parameters: &Parameters, sum: &mut [u32], words: &[u32]) {
        let moduli: Vec<Modulus> = parameters.window(Self::LEVEL).iter().map(|at| parameters.modulus(at)).collect();
        let limbs = sum.chunks_mut(parameters.n()).zip(words.chunks(parameters.n()));
        for ((sum, words), q) in limbs.zip(moduli.iter().cycle()) {
            sum.iter_mut().zip(words).for_each(|(sum, &word)| *sum = q.add(*sum, word));
        }
    }

    /// Its texts come from another party, and messages will show them.
    pub(crate) fn check(&self) -> Result<(), String> {
        let is_printable = !self.places.iter().chain(&self.outputs).any(|text| text.contains(char::is_control));
        require(is_printable && self.scale.0.is_normal() && self.scale.0 > 0.0, "a guard is wrong")
    }
}
