//! Decryption, and its checks.

use cer_bundle::clear::Tensor;
use cer_bundle::trim::Trim;
use cer_bundle::{Basis, ClientSpec, Encoding, Guard, OutputSpec, Scale, encoder};
use cer_kernels::Modulus;
use num_complex::Complex64;
use rayon::prelude::*;
use zeroize::Zeroizing;

use crate::SecretKey;

/// A result that cannot be right.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Garbled {
    /// In words for the user.
    pub cause: String,
    /// As it came.
    pub value: Tensor,
}

impl SecretKey {
    /// Refuses a result that is beyond the output's bound, or that is not zero where it is known to be: in its imaginary
    /// part, and in its padding.
    pub fn decrypt(&self, output: &OutputSpec, ciphertexts: &[u32]) -> Result<Tensor, Garbled> {
        let (mut samples, cause) = self.decrypt_group(output, None, ciphertexts, 1);
        let value = samples.swap_remove(0);
        match cause {
            Some(cause) => Err(Garbled { cause, value }),
            None => Ok(value),
        }
    }

    /// The first so many samples of a group, and why they cannot be right, if that shows in any. What spoils one
    /// slot of a ciphertext mostly spoils them all.
    pub fn decrypt_group(
        &self,
        output: &OutputSpec,
        trim: Option<Trim>,
        ciphertexts: &[u32],
        count: usize,
    ) -> (Vec<Tensor>, Option<String>) {
        let OutputSpec { tensor, within, .. } = output;
        let layout = &tensor.encoding.layout;
        let parameters = self.ring().parameters();
        let slots = match trim {
            Some(trim) => {
                let key = if trim.is_switched(parameters) { self.small() } else { self };
                let scale = Scale(tensor.encoding.scale.0 * 2f64.powi(trim.shift.into()));
                let encoding = Encoding { scale, ..tensor.encoding.clone() };
                key.slots_over(Trim::basis(parameters, &encoding), &encoding, ciphertexts)
            }
            None => self.slots(&tensor.encoding, ciphertexts),
        };
        let gaps: Vec<_> = layout.gaps().filter(|_| output.zero_padded).collect();
        let mut samples = Vec::new();
        let mut cause = None;
        for sample in 0..layout.group_size() {
            let slots = layout.sample(sample, &slots);
            let elements = layout.gather(&slots);
            let value = Tensor::new(tensor.shape.clone(), elements.iter().map(|element| element.re).collect());
            let is_zero = |&at: &usize| slots[at].re.abs().max(slots[at].im.abs()) <= *within;
            let is_real = elements.iter().all(|element| element.im.abs() <= *within);
            cause = cause
                .or_else(|| output.excess(&value))
                .or_else(|| (!is_real).then(|| format!("it carries more noise than its promise of {within:e} allows")))
                .or_else(|| (!gaps.iter().all(is_zero)).then(|| "its padding is not zero".into()));
            samples.extend((sample < count).then_some(value));
        }
        (samples, cause)
    }

    /// For each sample of a full group.
    pub fn is_raised(&self, spec: &ClientSpec, guard: &Guard, ciphertext: &[u32]) -> Vec<bool> {
        let [lanes, size] = [spec.lanes(), spec.group_size()];
        let raised = guard.raised_lanes(&self.slots(&guard.encoding(self.ring().parameters()), ciphertext), lanes);
        (0..size).map(|sample| raised[sample / (size / lanes)]).collect()
    }

    /// One full period of each ciphertext, unchecked.
    pub fn slots(&self, encoding: &Encoding, ciphertexts: &[u32]) -> Vec<Complex64> {
        self.slots_over(self.ring().parameters().window(encoding.level), encoding, ciphertexts)
    }

    /// The same, where the ciphertexts were scaled from the modulus of their level to `basis`.
    fn slots_over(&self, basis: Basis, encoding: &Encoding, ciphertexts: &[u32]) -> Vec<Complex64> {
        let parameters = self.ring().parameters();
        let scale = Scale(encoding.scale.0 * parameters.ratio(parameters.window(encoding.level), basis));
        let each = ciphertexts.par_chunks(2 * basis.len() * parameters.n());
        each.flat_map_iter(|words| encoder::slots(&self.message(basis, encoding, words), scale)).collect()
    }

    /// The coefficients of `c0 + c1 s` in the subring of the layout's period. The others hold only noise, so leaving
    /// them out averages the copies of each slot.
    fn message(&self, basis: Basis, encoding: &Encoding, ciphertext: &[u32]) -> Zeroizing<Vec<f64>> {
        let ring = self.ring();
        let parameters = self.ring().parameters();
        let n = parameters.n();
        let count = 2 * encoding.layout.full_period();
        let primes: Vec<_> = basis.iter().collect();
        let (first, second) = ciphertext.split_at(primes.len() * n);
        let residues = |((&prime, first), second): ((&usize, &[u32]), &[u32])| {
            let q = parameters.modulus(prime);
            let sums = first.iter().zip(second).zip(self.limb(prime));
            let mut limb =
                Zeroizing::new(sums.map(|((&b, &a), &s)| q.add(b, q.montgomery_mul(a, s))).collect::<Vec<_>>());
            ring.ntt(prime).inverse(&mut limb);
            let normalise = q.invert(n as u32);
            (q, Zeroizing::new(limb.iter().step_by(n / count).map(|&word| q.montgomery_mul(word, normalise)).collect()))
        };
        compose(primes.par_iter().zip(first.par_chunks(n)).zip(second.par_chunks(n)).map(residues).collect())
    }
}

/// The centred integers that have these residues, by Garner's method with centred digits: a small number has only
/// low digits, so its float keeps full precision however large the modulus.
fn compose(mut limbs: Vec<(Modulus, Zeroizing<Vec<u32>>)>) -> Zeroizing<Vec<f64>> {
    for done in 1..limbs.len() {
        let (digits, rest) = limbs.split_at_mut(done);
        let (p, digits) = &digits[done - 1];
        for (q, limb) in rest {
            let inverse = q.to_montgomery(q.invert(p.value()));
            let half = p.value() / 2;
            let offset = q.montgomery_mul(half, inverse);
            for (word, &digit) in limb.iter_mut().zip(digits.iter()) {
                let digit = q.sub(q.montgomery_mul(p.add(digit, half), inverse), offset);
                *word = q.sub(q.montgomery_mul(*word, inverse), digit);
            }
        }
    }
    let number = |at: usize| {
        limbs.iter().rev().fold(0.0, |high, (q, digits)| high * f64::from(q.value()) + f64::from(q.centre(digits[at])))
    };
    Zeroizing::new((0..limbs[0].1.len()).map(number).collect())
}
