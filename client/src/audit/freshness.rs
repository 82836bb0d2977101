//! No two encryptions share randomness, and none lacks it.

use std::collections::HashSet;
use std::sync::Arc;

use cer_bundle::files::Seeded;
use cer_bundle::{Basis, KeyKind};

use super::{N, encoding, spec};
use crate::{Encryptor, Generator, SecretKey};

/// The centred coefficients of a limb of the first prime.
fn coefficients(secret: &SecretKey, mut limb: Vec<u32>) -> Vec<i32> {
    let ntt = secret.ring().ntt(0);
    let q = secret.ring().ntt(0).modulus();
    ntt.inverse(&mut limb);
    limb.iter().map(|&word| q.centre(q.montgomery_mul(word, q.invert(N as u32)))).collect()
}

/// Each pair is the first limb of both halves of an encryption of zero, with an error of about that variance.
#[track_caller]
fn assert_unrelated(secret: &SecretKey, pairs: &[(Vec<u32>, Vec<u32>)], variance: f64) {
    let q = secret.ring().ntt(0).modulus();
    let error = |(b, a): &(Vec<u32>, Vec<u32>)| {
        let sums = b.iter().zip(a).zip(secret.limb(0)).map(|((&b, &a), &s)| q.add(b, q.montgomery_mul(a, s)));
        coefficients(secret, sums.collect())
    };
    let errors: Vec<_> = pairs.iter().map(error).collect();
    for (i, j) in (0..pairs.len()).flat_map(|i| (0..=i).map(move |j| (i, j))) {
        let products = errors[i].iter().zip(&errors[j]).map(|(&a, &b)| f64::from(a) * f64::from(b));
        let correlation = products.sum::<f64>() / (N as f64 * variance);
        assert!((correlation - f64::from(i == j)).abs() < 0.5, "errors {i} and {j}: {correlation}");
        // With one mask or one seed, the second halves would differ by no more than an error.
        let gap = coefficients(secret, pairs[i].1.iter().zip(&pairs[j].1).map(|(&a, &b)| q.sub(a, b)).collect());
        assert!(i == j || gap.iter().filter(|gap| gap.unsigned_abs() > q.value() / 4).count() > N / 3, "{i} and {j}");
    }
}

#[test]
fn ciphertexts_share_no_mask_and_no_error() {
    let spec = spec();
    let generator = &mut Generator::insecure_from_seed(1);
    let secret = Arc::new(SecretKey::generate(&spec.parameters, generator));
    let public = Encryptor::with_public_key(&spec.parameters, secret.public_key(&spec, generator));
    // The public key's error is divided away, and leaves that of rounding both halves.
    let rounding = (1.0 + 2.0 * N as f64 / 3.0) / 12.0;
    for (encryptor, variance) in [(public, rounding), (Encryptor::with_secret_key(secret.clone()), 10.5)] {
        let words: Vec<_> = (0..8).flat_map(|_| encryptor.encrypt_slots(&encoding(), &[0.0; N], generator)).collect();
        let pairs: Vec<_> = words.chunks(4 * N).map(|one| (one[..N].to_vec(), one[2 * N..3 * N].to_vec())).collect();
        assert_unrelated(&secret, &pairs, variance);
    }
}

#[test]
fn keys_share_no_mask_and_no_error() {
    let mut spec = spec();
    let generator = &mut Generator::insecure_from_seed(2);
    let secret = SecretKey::generate(&spec.parameters, generator);
    let public = secret.public_key(&spec, generator);
    let pair = |key: &Seeded, basis: Basis, digit: usize| {
        (
            key.words[digit * basis.len() * N..][..N].to_vec(),
            key.uniform(secret.ring().parameters(), basis, digit)[..N].to_vec(),
        )
    };
    let mut pairs = vec![pair(&public.key, public.basis, 0)];
    spec.keys.retain(|key| key.kind != KeyKind::ToSparse);
    for wanted in &mut spec.keys {
        // On the first prime, a digit that lacks it is an encryption of zero.
        wanted.digits.push(wanted.digits[1]);
        let key = secret.switching_key(wanted, generator);
        pairs.extend([1, 2].map(|digit| pair(&key, wanted.basis(), digit)));
    }
    assert_unrelated(&secret, &pairs, 10.5);
}

#[test]
fn no_two_generators_share_a_stream() {
    let mut first = Generator::from_system().unwrap();
    let seeds = [first.fork().seed(), first.fork().seed(), first.seed(), Generator::from_system().unwrap().seed()];
    assert_eq!(seeds.iter().collect::<HashSet<_>>().len(), 4);
}
