//! Trims a result. [`cer_bundle::trim`] has the form.

use cer_bundle::files::{EvalKeys, Sent};
use cer_bundle::trim::{SmallRing, Trim, from_fractions, to_fractions};
use cer_bundle::{Encoding, Error, OutputSpec, Parameters, Ring};
use rayon::prelude::*;

use super::switch::{Key, Limbs, switch};

/// What one client's results are trimmed with. The default has no key, and leaves them in their ring.
#[derive(Default)]
pub(crate) struct Trimmer(Option<Box<Switch>>);

struct Switch {
    small: SmallRing,
    ring: Ring,
    key: Key,
}

impl Trimmer {
    pub fn read(parameters: &Parameters, file: &mut EvalKeys) -> Result<Self, Error> {
        let Some(small) = SmallRing::of(parameters).filter(|_| file.has(Sent::ToSmallRing)) else {
            return Ok(Self(None));
        };
        let words = file.read(Sent::ToSmallRing)?.whole(&small.parameters, small.key.basis());
        let key = Key { spec: small.key.clone(), words };
        Ok(Self(Some(Switch { ring: Ring::new(&small.parameters), key, small }.into())))
    }

    /// As [`Trim::choose`].
    pub fn choose(&self, parameters: &Parameters, output: &OutputSpec, error: f64) -> Option<Trim> {
        Trim::choose(parameters, output, self.0.as_ref().map(|own| &own.small), error)
    }

    /// The fractions that a trim of its own choice keeps of both polynomials of each ciphertext.
    pub fn apply(&self, ring: &Ring, encoding: &Encoding, trim: Trim, words: &[u32]) -> Vec<[Vec<u64>; 2]> {
        let parameters = ring.parameters();
        let window = parameters.window(encoding.level);
        let half = window.len() * parameters.n();
        let kept = 2 * encoding.layout.full_period();
        let one = |ciphertext: &[u32]| {
            let (first, second) = ciphertext.split_at(half);
            let (mut first, second) = rayon::join(
                || to_fractions(ring, window, first, kept, trim.shift),
                || to_fractions(ring, window, second, parameters.n(), trim.shift),
            );
            let Some(Switch { small, ring, key }) = self.0.as_deref().filter(|_| trim.is_switched(parameters)) else {
                return [first, second];
            };
            let basis = small.window();
            let [added, second] = switch(ring, key, Limbs { basis, words: &from_fractions(ring, basis, &second) });
            let added = to_fractions(ring, basis, &added, kept, 0);
            first.iter_mut().zip(added).for_each(|(fraction, added)| *fraction = fraction.wrapping_add(added));
            [first, to_fractions(ring, basis, &second, trim.coefficients, 0)]
        };
        words.par_chunks(2 * half).map(one).collect()
    }
}
