//! Reads a client's keys, and derives those that it did not send. [`cer_bundle::Derivation`] has the method.

use std::collections::HashMap;

use cer_bundle::files::{EvalKeys, Sent};
use cer_bundle::interrupt::checkpoint;
use cer_bundle::{Error, KeyKind, KeySpec, Parameters, Ring, Seed};
use cer_kernels::reference::automorphism_source;
use rayon::prelude::*;

use super::switch::{Key, Limbs, switch};

/// Gives `take` each key of the file's client: its place in the spec, both halves of each digit, and its seed unless it is derived.
pub(crate) fn each_key<E: From<Error>>(
    parameters: &Parameters,
    file: &mut EvalKeys,
    mut take: impl FnMut(usize, &[u32], Option<&Seed>) -> Result<(), E>,
) -> Result<(), E> {
    let list = file.list.clone();
    let positions = file.positions.clone();
    let routes = &list.derivation.routes;
    let mut take = |key: usize, words: &[u32], seed: Option<&Seed>| {
        (0..positions.len()).filter(|&at| positions[at] == key).try_for_each(|at| take(at, words, seed))
    };
    let mut read = |sent: Sent| {
        let (parameters, spec) = list.describe(parameters, sent);
        let key = file.read(sent)?;
        Ok::<_, Error>((Key { words: key.whole(&parameters, spec.basis()), spec }, key.seed))
    };

    let mut sources = HashMap::new();
    for key in (0..list.keys.len()).filter(|key| positions.contains(key) && !list.derivation.derives(*key)) {
        let (own, seed) = read(Sent::Key(key))?;
        take(key, &own.words, Some(&seed))?;
        sources.extend(routes.iter().any(|route| route.from == Some(key)).then_some((key, own)));
    }

    let ring = Ring::new(&list.derivation.parameters(parameters));
    let master = |master: usize| read(Sent::Master(master)).map(|(key, _)| Master::new(&ring, key));
    let masters = (0..list.derivation.steps.len()).map(master).collect::<Result<Vec<_>, _>>()?;
    for (done, route) in routes.iter().enumerate() {
        let spec = list.keys[route.key].clone();
        let mut words =
            route.from.map_or_else(|| unrotated(parameters, &spec), |from| narrowed(&sources[&from], &spec));
        for (master, &uses) in masters.iter().zip(&route.uses) {
            for _ in 0..uses {
                checkpoint();
                words
                    .par_chunks_mut(2 * spec.basis().len() * parameters.n())
                    .for_each(|digit| master.rotate(&ring, &spec, digit));
            }
        }
        take(route.key, &words, None)?;
        sources.insert(route.key, Key { spec, words });
        sources.retain(|key, _| routes[done + 1..].iter().any(|route| route.from == Some(*key)));
    }
    Ok(())
}

/// The key of no rotation.
fn unrotated(parameters: &Parameters, spec: &KeySpec) -> Vec<u32> {
    let mut words = Vec::with_capacity(spec.limbs() * parameters.n());
    for digit in &spec.digits {
        for (half, prime) in [0, 1].into_iter().flat_map(|half| spec.basis().iter().map(move |prime| (half, prime))) {
            let special = parameters.modulus(prime).to_montgomery(parameters.product(spec.special, prime));
            words.resize(words.len() + parameters.n(), if half == 1 && digit.contains(prime) { special } else { 0 });
        }
    }
    words
}

/// The digits and the limbs of `source` that `spec` has.
fn narrowed(source: &Key, spec: &KeySpec) -> Vec<u32> {
    let halves = source
        .spec
        .live_digits(spec.basis())
        .into_iter()
        .flat_map(|(digit, _)| [0, 1].map(|half| source.half(digit, half)));
    halves.flat_map(|half| spec.basis().iter().map(move |prime| half.of(prime))).collect::<Vec<_>>().concat()
}

struct Master {
    key: Key,
    /// Where each word of a rotated limb comes from.
    sources: Vec<u32>,
}

impl Master {
    fn new(ring: &Ring, key: Key) -> Self {
        let parameters = ring.parameters();
        let KeyKind::Galois(element) = key.spec.kind else { unreachable!("a master key rotates") };
        let sources = (0..parameters.n()).map(|at| automorphism_source(at, element, parameters.log_n) as u32).collect();
        Self { key, sources }
    }

    /// Of both halves of one digit of a key.
    fn rotate(&self, ring: &Ring, spec: &KeySpec, digit: &mut [u32]) {
        let n = self.sources.len();
        let basis = spec.basis();
        digit.par_chunks_mut(n).for_each_init(Vec::new, |old, limb| {
            limb.clone_into(old);
            limb.iter_mut().zip(&self.sources).for_each(|(word, &source)| *word = old[source as usize]);
        });
        let (first, second) = digit.split_at_mut(basis.len() * n);
        let [added, switched] = switch(ring, &self.key, Limbs { basis, words: second });
        second.copy_from_slice(&switched);
        for ((limb, added), prime) in first.chunks_mut(n).zip(added.chunks(n)).zip(basis.iter()) {
            let q = ring.parameters().modulus(prime);
            limb.iter_mut().zip(added).for_each(|(word, &added)| *word = q.add(*word, added));
        }
    }
}
