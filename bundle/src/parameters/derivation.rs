//! Rotation keys that the server derives from a few master keys (Lee, Lee, Kim and No, 2023).
//!
//! Each digit of a key is a ciphertext modulo `PQ`. Rotating it with a master key, which has further special primes, gives
//! the same digit of the key for a longer rotation. That needs no secret, and adds to the key's error.

use std::mem::discriminant;

use serde::{Deserialize, Serialize};

use crate::{Basis, KeyKind, KeySpec, Level, Parameters, require};

/// The variance of the client's errors.
pub(crate) const ERROR_VARIANCE: f64 = 10.5;
/// A switch with a derived key adds at most this share of the deviation of one rounding, so no promise needs to count it.
const QUIET_SHARE: f64 = 1.0 / 256.0;
/// So much [work](Derivation::work) is worth one limb less to send. Each takes well under a millisecond in a ring of 2^16,
/// at every load, and that limb takes 65 ms at 30 Mbit/s, once.
pub(super) const WORK_OF_A_LIMB: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Derivation {
    /// The special primes of the master keys. They follow the parameters' own in the list.
    pub primes: Vec<u32>,
    /// Of each master key.
    pub digits: Vec<Basis>,
    /// The rotation that each master key makes.
    pub steps: Vec<usize>,
    /// Each comes after the one that it starts from.
    pub routes: Vec<Route>,
}

/// How one key is derived. The numbers are places in the list of keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub key: usize,
    /// `None` starts from the key of no rotation, `(0, P)` on each digit, which has no error and no secret.
    pub from: Option<usize>,
    /// How often each master key is applied.
    pub uses: Vec<u16>,
}

impl Route {
    pub fn rotations(&self) -> usize {
        self.uses.iter().copied().map(usize::from).sum()
    }
}

impl KeySpec {
    /// Of the keys that rotations turn into one another.
    pub(super) fn element(&self) -> Option<u32> {
        match self.kind {
            KeyKind::Galois(element) | KeyKind::FromSparse(element) => Some(element),
            KeyKind::Relinearise | KeyKind::ToSparse => None,
        }
    }

    /// Whether some limbs of `source`, or of the key of no rotation, make this key but for its automorphism.
    pub(super) fn can_come_from(&self, source: Option<&KeySpec>) -> bool {
        let Some(source) = source else { return matches!(self.kind, KeyKind::Galois(_)) };
        let digits = source.live_digits(self.basis()).into_iter().map(|(_, digit)| digit);
        let is_alike = discriminant(&source.kind) == discriminant(&self.kind) && source.special == self.special;
        is_alike && digits.eq(self.digits.iter().copied())
    }
}

/// The variance that a switch adds to a coefficient, for each unit of variance in its key's error.
pub(crate) fn gain(parameters: &Parameters, digits: &[Basis], special: Basis) -> f64 {
    let each =
        |&digit: &Basis| digit.len() as f64 * libm::exp2(2.0 * (parameters.bits(digit) - parameters.bits(special)));
    parameters.n() as f64 * digits.iter().map(each).sum::<f64>() / 12.0
}

/// The variance that rounding both polynomials adds to a coefficient, under a ternary secret of so many.
pub(crate) fn rounding_variance(coefficients: usize) -> f64 {
    coefficients as f64 / 18.0 + 1.0 / 12.0
}

impl Derivation {
    /// With the master keys' primes.
    pub fn parameters(&self, parameters: &Parameters) -> Parameters {
        parameters.with_primes(&self.primes)
    }

    fn special(&self, parameters: &Parameters) -> Basis {
        Basis::range(parameters.primes.len()..parameters.primes.len() + self.primes.len())
    }

    /// Over [`Derivation::parameters`].
    pub fn masters(&self, parameters: &Parameters) -> Vec<KeySpec> {
        let special = self.special(parameters);
        let kinds = self.steps.iter().map(|&step| KeyKind::Galois(parameters.rotation(step)));
        kinds.map(|kind| KeySpec { kind, digits: self.digits.clone(), special }).collect()
    }

    pub fn derives(&self, key: usize) -> bool {
        self.routes.iter().any(|route| route.key == key)
    }

    /// Of one rotation of a key: the limbs that are lifted, transformed and multiplied.
    pub fn work(&self, key: &KeySpec) -> usize {
        let live = self.digits.iter().filter(|digit| digit.meets(key.basis())).count();
        key.digits.len() * (live + 2) * (key.basis().len() + self.primes.len())
    }

    /// The most rotations that may lie between a key and one that the client made.
    pub(super) fn most_rotations(&self, parameters: &Parameters, key: &KeySpec) -> usize {
        if !self.digits.iter().copied().collect::<Basis>().covers(key.basis()) {
            return 0;
        }
        let rounding = rounding_variance(parameters.n());
        let each =
            rounding + ERROR_VARIANCE * gain(&self.parameters(parameters), &self.digits, self.special(parameters));
        // What leaves the sparse secret has just been raised from level 0, so it is no larger than that modulus.
        let lowest = [parameters.window(Level(0))];
        let digits = if matches!(key.kind, KeyKind::FromSparse(_)) { &lowest[..] } else { &key.digits };
        (QUIET_SHARE * QUIET_SHARE * rounding / gain(parameters, digits, key.special) / each) as usize
    }

    /// It comes from a client, so it must not make the server fail, or work for longer than a sound one can.
    pub(crate) fn check(&self, parameters: &Parameters, keys: &[KeySpec]) -> Result<(), String> {
        if *self == Self::default() {
            return Ok(());
        }
        self.parameters(parameters).check()?;
        let basis: Basis = self.digits.iter().copied().collect();
        let is_cut = basis.len() == self.digits.iter().map(|digit| digit.len()).sum::<usize>();
        let sizes = self.digits.iter().map(|digit| digit.len()).chain([self.primes.len()]);
        let can_convert = sizes.into_iter().all(|primes| (1..=cer_kernels::MAX_SOURCES).contains(&primes));
        let is_inside = Basis::range(0..parameters.primes.len()).covers(basis);
        require(is_cut && can_convert && is_inside, "the master keys' digits are wrong")?;

        // The rotations behind each key that there is so far.
        let mut depths: Vec<_> = (0..keys.len()).map(|key| (!self.derives(key)).then_some(0)).collect();
        let wrong = || "a key is not derived as it must be".to_string();
        for route in &self.routes {
            let key = keys.get(route.key).filter(|_| depths[route.key].is_none()).ok_or_else(wrong)?;
            let before = route.from.map_or(Some(0), |from| *depths.get(from)?).ok_or_else(wrong)?;
            let source = route.from.map(|from| &keys[from]);
            let turn = |sum: usize, (&step, &uses): (&usize, &u16)| sum.wrapping_add(step.wrapping_mul(uses.into()));
            let turned = parameters.rotation(self.steps.iter().zip(&route.uses).fold(0, turn));
            let reached = source.map_or(Some(1), KeySpec::element).map(|own| own.wrapping_mul(turned));
            let arrives = reached.is_some_and(|element| Some(element % (2 << parameters.log_n)) == key.element());
            let depth = before + route.rotations();
            let is_quiet = depth <= self.most_rotations(parameters, key);
            let is_brief = route.rotations() * self.work(key) <= WORK_OF_A_LIMB * key.limbs();
            let is_sound = route.uses.len() == self.steps.len() && key.can_come_from(source) && arrives;
            require(is_sound && is_quiet && is_brief, &wrong())?;
            depths[route.key] = Some(depth);
        }
        Ok(())
    }
}
