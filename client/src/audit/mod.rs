//! Tests of what docs/reference/security.md says of secrets. They see this crate's insides.

mod distributions;
mod freshness;
pub(crate) mod memcheck;
mod wiping;

use cer_bundle::{Basis, ClientSpec, Encoding, KeyKind, KeySpec, Layout, Level, LevelParameters, Parameters, Scale};
use cer_kernels::Modulus;

use crate::{Encryptor, Flood, Generator, SecretKey};

const LOG_N: u32 = 10;
const N: usize = 1 << LOG_N;
const SCALE: Scale = Scale((1u64 << 40) as f64);

/// Two primes and a special one, with a key of each kind.
fn spec() -> ClientSpec {
    let primes = (1..1 << 30).rev().filter(|&q| Modulus::supports(q, LOG_N)).take(3).collect();
    let window = Basis::range(0..2);
    let special = Basis::range(2..3);
    let levels = vec![LevelParameters { window, scale: SCALE, special }];
    let key = |kind| KeySpec { kind, digits: vec![Basis::range(0..1), Basis::range(1..2)], special };
    ClientSpec {
        parameters: Parameters { log_n: LOG_N, primes, special, levels, bootstrap: None },
        public_key: window | special,
        keys: [KeyKind::Relinearise, KeyKind::Galois(5), KeyKind::ToSparse, KeyKind::FromSparse(1)].map(key).into(),
        inputs: Vec::new(),
        public_inputs: Vec::new(),
        outputs: Vec::new(),
        columns: Default::default(),
        labels: Vec::new(),
        promise: Default::default(),
        general: false,
    }
}

/// Of two full ciphertexts.
fn encoding() -> Encoding {
    Encoding::new(Layout::new(N / 2, 0..N), Level(0), SCALE)
}

/// Does all that a client does with a secret, and gives a flooded zero.
fn live_a_life(generator: &mut Generator) -> f64 {
    let spec = spec();
    let mut file = zeroize::Zeroizing::new(Vec::with_capacity(2 * N));
    let secret = std::sync::Arc::new(SecretKey::generate(&spec.parameters, generator));
    secret.write(&mut *file).unwrap();
    for key in &spec.keys {
        std::hint::black_box(secret.switching_key(key, generator));
    }
    std::hint::black_box(secret.small().switching_key(&spec.keys[0], generator));
    let public = Encryptor::with_public_key(&spec.parameters, secret.public_key(&spec, generator));
    let mut sum = [0.0];
    for encryptor in [public, Encryptor::with_secret_key(secret.clone())] {
        sum[0] += secret.slots(&encoding(), &encryptor.encrypt_slots(&encoding(), &[0.0; N], generator))[0].re;
    }
    Flood::new(10, 1).unwrap().add(&mut sum, 1e-6, generator);
    sum[0]
}
