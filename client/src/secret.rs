//! The secret key, its file, and the keys that are made from it.

use std::sync::OnceLock;

use cer_bundle::bootstrap::SPARSE_WEIGHT;
use cer_bundle::files::{KeyList, Kind, Owner, PublicKey, Reader, Seeded, Sent, Sink, Source, Writer, refuse};
use cer_bundle::trim::SMALL_LOG_N;
use cer_bundle::{Basis, ClientSpec, Error, KeyKind, KeySpec, Parameters, Ring, Seed};
use cer_kernels::reference;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::Generator;
use crate::sample::{self, Small};

/// The kind of `secret.key`. No crate of the server's knows it.
pub const SECRET_KEY: Kind = Kind::Foreign { magic: *b"\x89CERskey", name: "a secret key" };

/// Tells the user what the file is, if a secret key was given for one that travels.
pub fn refuse_secret(source: &Source) -> Result<(), Error> {
    if Kind::of_source(source)? == Some(SECRET_KEY) {
        return Err(refuse(source.path(), "it is a secret key, which stays with the client and has no place here"));
    }
    Ok(())
}

/// A uniform ternary secret.
pub struct SecretKey {
    owner: Owner,
    ring: Ring,
    coefficients: Small,
    limbs: Vec<OnceLock<Zeroizing<Vec<u32>>>>,
    sparse: OnceLock<Box<SecretKey>>,
    small: OnceLock<Box<SecretKey>>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    owner: Owner,
}

impl SecretKey {
    fn new(parameters: &Parameters, owner: Owner, coefficients: Small) -> Self {
        let limbs = parameters.primes.iter().map(|_| OnceLock::new()).collect();
        Self {
            owner,
            ring: Ring::new(parameters),
            coefficients,
            limbs,
            sparse: OnceLock::new(),
            small: OnceLock::new(),
        }
    }

    pub fn generate(parameters: &Parameters, generator: &mut Generator) -> Self {
        // The key's fingerprint is drawn, not derived, so it says nothing of the key.
        let key = generator.seed()[..Owner::KEY_BYTES].iter().map(|byte| format!("{byte:02x}")).collect();
        Self::new(parameters, Owner { parameters: parameters.fingerprint(), key }, generator.ternary(parameters.n()))
    }

    pub fn write(&self, sink: &mut dyn Sink) -> Result<(), Error> {
        let mut writer = Writer::new(sink, SECRET_KEY, &Header { owner: self.owner.clone() }, 1)?;
        writer.record(bytemuck::cast_slice(&self.coefficients))
    }

    pub fn read(source: &Source, parameters: &Parameters) -> Result<Self, Error> {
        let (mut reader, Header { owner }) = Reader::new(source, SECRET_KEY)?;
        owner.require_parameters(source.path(), parameters)?;
        let coefficients: Small = Zeroizing::new(reader.items(0, parameters.n())?);
        if coefficients.iter().fold(false, |bad, small| bad | (small.unsigned_abs() > 1)) {
            return Err(reader.damaged("the secret is not ternary"));
        }
        Ok(Self::new(parameters, owner, coefficients))
    }

    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    #[cfg(test)]
    pub(crate) fn coefficients(&self) -> &[i8] {
        &self.coefficients
    }

    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    pub(crate) fn limb(&self, prime: usize) -> &[u32] {
        self.limbs[prime].get_or_init(|| sample::limb(&self.ring, &self.coefficients, prime))
    }

    /// Writes `-a s + e` over `basis`, where `a` is what `seed` gives for `digit`.
    pub(crate) fn encrypt_zero(
        &self,
        seed: &Seed,
        digit: usize,
        basis: Basis,
        generator: &mut Generator,
        to: &mut [u32],
    ) {
        let n = self.ring.parameters().n();
        let error = generator.error(n);
        let primes: Vec<_> = basis.iter().collect();
        to.par_chunks_mut(n).zip(primes).for_each(|(limb, prime)| {
            let q = self.ring.ntt(prime).modulus();
            let error = sample::limb(&self.ring, &error, prime);
            self.ring.uniform(seed, digit, prime).expand(limb);
            for ((word, &secret), &error) in limb.iter_mut().zip(self.limb(prime)).zip(error.iter()) {
                *word = q.sub(error, q.montgomery_mul(*word, secret));
            }
        });
    }

    pub fn public_key(&self, spec: &ClientSpec, generator: &mut Generator) -> PublicKey {
        let basis = spec.public_key;
        let mut key = Seeded { seed: generator.seed(), words: vec![0; basis.len() * spec.parameters.n()] };
        self.encrypt_zero(&key.seed, 0, basis, generator, &mut key.words);
        PublicKey { owner: self.owner.clone(), basis, key }
    }

    /// The secret that a bootstrap switches to and from. It is derived, so all its keys agree and no file holds it.
    pub(crate) fn sparse(&self) -> &Self {
        self.sparse.get_or_init(|| {
            let parameters = self.ring.parameters();
            let mut generator = Generator::derived_from(&self.coefficients, "cer sparse secret 1");
            Self::new(parameters, self.owner.clone(), generator.sparse(parameters.n(), SPARSE_WEIGHT)).into()
        })
    }

    /// The secret of trimmed results: that of a small ring, at a power of `X`. It is derived, as the sparse one is.
    pub(crate) fn small(&self) -> &Self {
        self.small.get_or_init(|| {
            let parameters = self.ring.parameters();
            let own = Generator::derived_from(&self.coefficients, "cer small secret 1").ternary(1 << SMALL_LOG_N);
            let mut coefficients: Small = Zeroizing::new(vec![0; parameters.n()]);
            let places = coefficients.iter_mut().step_by((parameters.n() >> SMALL_LOG_N).max(1));
            places.zip(own.iter()).for_each(|(place, &coefficient)| *place = coefficient);
            Self::new(parameters, self.owner.clone(), coefficients).into()
        })
    }

    /// The same secret, modulo other primes.
    fn over(&self, parameters: &Parameters) -> Self {
        Self::new(parameters, self.owner.clone(), self.coefficients.clone())
    }

    /// One of the keys that a file holds.
    pub fn sent_key(&self, list: &KeyList, sent: Sent, generator: &mut Generator) -> Seeded {
        let (parameters, spec) = list.describe(self.ring.parameters(), sent);
        match sent {
            Sent::Key(_) => self.switching_key(&spec, generator),
            Sent::Master(_) => self.over(&parameters).switching_key(&spec, generator),
            Sent::ToSmallRing => self.small().over(&parameters).key_from(&self.over(&parameters), &spec, generator),
        }
    }

    pub fn switching_key(&self, spec: &KeySpec, generator: &mut Generator) -> Seeded {
        match spec.kind {
            KeyKind::ToSparse => self.sparse().key_from(self, spec, generator),
            KeyKind::FromSparse(_) => self.key_from(self.sparse(), spec, generator),
            KeyKind::Relinearise | KeyKind::Galois(_) => self.key_from(self, spec, generator),
        }
    }

    /// Encrypts under this secret what the key's kind makes of `old`.
    fn key_from(&self, old: &Self, spec: &KeySpec, generator: &mut Generator) -> Seeded {
        let parameters = self.ring.parameters();
        let basis = spec.basis();
        let n = parameters.n();
        let seed = generator.seed();
        let sources: Vec<_> = match spec.kind {
            KeyKind::Galois(g) | KeyKind::FromSparse(g) => {
                (0..n).map(|i| reference::automorphism_source(i, g, parameters.log_n)).collect()
            }
            _ => Vec::new(),
        };
        let generators: Vec<_> = spec.digits.iter().map(|_| generator.fork()).collect();
        let mut words = vec![0; spec.digits.len() * basis.len() * n];
        let rows = words.par_chunks_mut(basis.len() * n).zip(generators).enumerate();
        rows.for_each(|(digit, (row, mut generator))| {
            self.encrypt_zero(&seed, digit, basis, &mut generator, row);
            for prime in spec.digits[digit].iter() {
                let q = parameters.modulus(prime);
                let secret = old.limb(prime);
                let special = q.to_montgomery(parameters.product(spec.special, prime));
                for (i, word) in row[basis.position(prime) * n..][..n].iter_mut().enumerate() {
                    let old = match spec.kind {
                        KeyKind::Galois(_) | KeyKind::FromSparse(_) => secret[sources[i]],
                        KeyKind::Relinearise => q.montgomery_mul(secret[i], secret[i]),
                        KeyKind::ToSparse => secret[i],
                    };
                    *word = q.add(*word, q.montgomery_mul(old, special));
                }
            }
        });
        Seeded { seed, words }
    }
}
