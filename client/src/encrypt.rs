//! Encryption, with either key.

use std::sync::Arc;

use cer_bundle::clear::Tensor;
use cer_bundle::files::{Owner, PublicKey, Seeded};
use cer_bundle::{Basis, Encoding, Parameters, Ring, TensorSpec, encoder};
use num_complex::Complex64;
use rayon::prelude::*;
use zeroize::{Zeroize, Zeroizing};

use crate::{Generator, SecretKey, sample};

pub struct Encryptor(Key);

enum Key {
    Secret(Arc<SecretKey>),
    /// With its uniform half expanded.
    Public(Box<Ring>, PublicKey, Vec<u32>),
}

/// A tensor's ciphertexts, as their key lets them be stored.
pub enum Fresh {
    Seeded(Seeded),
    /// Both polynomials of each.
    Whole(Vec<u32>),
}

impl Fresh {
    pub fn whole(self, parameters: &Parameters, encoding: &Encoding) -> Vec<u32> {
        match self {
            Fresh::Seeded(seeded) => seeded.whole(parameters, parameters.window(encoding.level)),
            Fresh::Whole(words) => words,
        }
    }
}

impl Encryptor {
    pub fn with_secret_key(key: impl Into<Arc<SecretKey>>) -> Self {
        Self(Key::Secret(key.into()))
    }

    pub fn with_public_key(parameters: &Parameters, key: PublicKey) -> Self {
        let ring = Ring::new(parameters);
        let uniform = key.key.uniform(parameters, key.basis, 0);
        Self(Key::Public(ring.into(), key, uniform))
    }

    pub fn owner(&self) -> &Owner {
        match &self.0 {
            Key::Secret(key) => key.owner(),
            Key::Public(_, key, _) => &key.owner,
        }
    }

    /// Whether its ciphertexts are [`Fresh::Seeded`].
    pub fn is_seeded(&self) -> bool {
        matches!(self.0, Key::Secret(_))
    }

    /// Both polynomials of each of a tensor's ciphertexts. `value` has the spec's shape, and
    /// [`cer_bundle::Domain::admit`] took it.
    pub fn encrypt(&self, spec: &TensorSpec, value: &Tensor, generator: &mut Generator) -> Vec<u32> {
        self.encrypt_group(spec, &[value], generator).whole(self.ring().parameters(), &spec.encoding)
    }

    /// The same for a group of samples: at least one, and at most its size.
    pub fn encrypt_group(&self, spec: &TensorSpec, samples: &[&Tensor], generator: &mut Generator) -> Fresh {
        let layout = &spec.encoding.layout;
        assert!((1..=layout.group_size()).contains(&samples.len()));
        let gains = spec.encoding.equalised.then(|| spec.range.gains());
        let scatter = |sample: &&Tensor| {
            let scaled = gains.as_ref().map(|gains| Zeroizing::new(sample.zip(gains, |x, gain| x * gain).into_data()));
            Zeroizing::new(layout.scatter(scaled.as_ref().map_or(sample.data(), |scaled| scaled)))
        };
        let blocks: Vec<_> = samples.iter().map(scatter).collect();
        let blocks: Vec<_> = blocks.iter().map(|own| &own[..]).collect();
        self.encrypt_each(&spec.encoding, |ciphertext| layout.interleave(ciphertext, &blocks), generator)
    }

    /// Both polynomials of each ciphertext, from one full period of each ciphertext.
    pub fn encrypt_slots(
        &self,
        encoding: &Encoding,
        slots: &[impl Copy + Sync + Into<Complex64>],
        generator: &mut Generator,
    ) -> Vec<u32> {
        let period = encoding.layout.full_period();
        let own = |ciphertext: usize| slots[ciphertext * period..][..period].iter().map(|&slot| slot.into()).collect();
        self.encrypt_each(encoding, own, generator).whole(self.ring().parameters(), encoding)
    }

    fn encrypt_each(
        &self,
        encoding: &Encoding,
        slots: impl Fn(usize) -> Vec<Complex64> + Sync,
        generator: &mut Generator,
    ) -> Fresh {
        let parameters = self.ring().parameters();
        let window = parameters.window(encoding.level);
        let half = window.len() * parameters.n();
        let words = if self.is_seeded() { half } else { 2 * half };
        let seed = generator.seed();
        let generators: Vec<_> = (0..encoding.layout.ciphertexts()).map(|_| generator.fork()).collect();
        let mut ciphertexts = vec![0; generators.len() * words];
        let each = ciphertexts.par_chunks_mut(words).zip(generators).enumerate();
        each.for_each(|(number, (ciphertext, mut generator))| {
            let (first, second) = ciphertext.split_at_mut(half);
            match &self.0 {
                Key::Secret(key) => key.encrypt_zero(&seed, number, window, &mut generator, first),
                Key::Public(ring, key, uniform) => {
                    let mask = generator.ternary(parameters.n());
                    masked(ring, key.basis, &key.key.words, &mask, window, &mut generator, first);
                    masked(ring, key.basis, uniform, &mask, window, &mut generator, second);
                }
            }
            let mut slots = slots(number);
            self.add_message(encoding, &slots, &mut generator, first);
            slots.iter_mut().for_each(|slot| [&mut slot.re, &mut slot.im].into_iter().for_each(Zeroize::zeroize));
        });
        if self.is_seeded() { Fresh::Seeded(Seeded { seed, words: ciphertexts }) } else { Fresh::Whole(ciphertexts) }
    }

    fn ring(&self) -> &Ring {
        match &self.0 {
            Key::Secret(key) => key.ring(),
            Key::Public(ring, ..) => ring,
        }
    }

    fn add_message(&self, encoding: &Encoding, slots: &[Complex64], generator: &mut Generator, first: &mut [u32]) {
        let ring = self.ring();
        let n = ring.parameters().n();
        let window = ring.parameters().window(encoding.level);
        let coefficients = Zeroizing::new(encoder::coefficients(slots, encoding.scale, || generator.fraction()));
        let message = Zeroizing::new(encoder::limbs(ring, &coefficients, window, n));
        for ((prime, limb), message) in window.iter().zip(first.chunks_mut(n)).zip(message.chunks(n)) {
            let q = ring.ntt(prime).modulus();
            limb.iter_mut().zip(message).for_each(|(word, &message)| *word = q.add(*word, message));
        }
    }
}

/// Writes `(mask * half + e) / p` over `window`, rounded, where `p` is the public key's special prime.
fn masked(
    ring: &Ring,
    basis: Basis,
    half: &[u32],
    mask: &[i8],
    window: Basis,
    generator: &mut Generator,
    to: &mut [u32],
) {
    let parameters = ring.parameters();
    let n = ring.parameters().n();
    let error = generator.error(n);
    let sum = |prime: usize| {
        let q = parameters.modulus(prime);
        let mask = sample::limb(ring, mask, prime);
        let mut limb = sample::limb(ring, &error, prime);
        for ((word, &mask), &key) in limb.iter_mut().zip(mask.iter()).zip(&half[basis.position(prime) * n..]) {
            *word = q.add(*word, q.montgomery_mul(mask, key));
        }
        limb
    };
    let special = (basis & parameters.special).iter().next().expect("a public key has a special prime");
    let p = parameters.modulus(special);
    let mut remainder = sum(special);
    ring.ntt(special).inverse(&mut remainder);
    let half_p = p.value() / 2;
    let normalise = p.invert(n as u32);
    // Raised by half of p, the centred remainder is a plain word that every prime can reduce.
    remainder.iter_mut().for_each(|word| *word = p.add(p.montgomery_mul(*word, normalise), half_p));
    to.par_chunks_mut(n).zip(window.iter().collect::<Vec<_>>()).for_each(|(limb, prime)| {
        let q = parameters.modulus(prime);
        let offset = q.to_montgomery(half_p);
        let inverse = q.to_montgomery(q.invert(p.value()));
        limb.iter_mut()
            .zip(remainder.iter())
            .for_each(|(word, &raised)| *word = q.sub(q.to_montgomery(raised), offset));
        ring.ntt(prime).forward(limb);
        limb.iter_mut()
            .zip(sum(prime).iter())
            .for_each(|(word, &sum)| *word = q.montgomery_mul(q.sub(sum, *word), inverse));
    });
}
