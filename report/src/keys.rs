//! The size of each key and ciphertext.

use std::collections::HashMap;
use std::iter::successors;

use cer_bundle::files::{Bundle, KeyList};
use cer_bundle::trim::{SmallRing, Trim};
use cer_bundle::{KeyForm, KeyKind, KeySpec, KlssKey, TensorSpec};
use serde_json::{Value, json};

pub fn figures(bundle: &Bundle) -> Value {
    let spec = &bundle.spec;
    let parameters = &bundle.spec.parameters;
    let bytes = |limbs: usize| 4 * limbs * parameters.n();
    let slots = parameters.slots() as i64;
    let next = |&element: &u64| Some(element * u64::from(parameters.rotation(1)) % (2 * parameters.n() as u64));
    let steps: HashMap<u64, i64> = successors(Some(1), next).zip(0..slots).collect();
    let steps =
        |element: u32| steps.get(&element.into()).map(|&left| if 2 * left > slots { left - slots } else { left });
    let purpose = |kind: KeyKind| match kind {
        KeyKind::Relinearise => ("relinearisation", None),
        KeyKind::Galois(element) if steps(element).is_none() => ("conjugation", None),
        KeyKind::Galois(element) => ("rotation", steps(element)),
        KeyKind::ToSparse => ("to the sparse secret", None),
        KeyKind::FromSparse(element) => ("from the sparse secret", steps(element)),
    };
    let hybrid = |(index, key): (usize, &KeySpec)| {
        let (kind, steps) = purpose(key.kind);
        let primes = key.basis().len();
        // The server keeps only the derived key of one that KLSS alone uses.
        let loaded = bytes(bundle.plan.keys[index] as usize);
        let derived = bundle.klss.iter().filter(|derived: &&KlssKey| derived.source == index);
        let klss = bytes(derived.map(|derived| derived.limbs(&spec.keys)).sum());
        json!({"kind": kind, "steps": steps, "digits": key.digits.len(), "primes": primes, "file": parameters.packed_bytes(key.basis(), key.digits.len()), "hybrid": loaded, "klss": klss})
    };
    let encrypted = |role: &str, TensorSpec { name, shape, encoding, .. }: &TensorSpec, trim: Option<Trim>| {
        let count = encoding.layout.ciphertexts();
        let level = encoding.level;
        let bytes =
            count * trim.map_or(parameters.packed_bytes(parameters.window(level), 2), |trim| trim.bytes(encoding));
        json!({"role": role, "name": name, "shape": shape, "ciphertexts": count, "level": level.0, "bytes": bytes})
    };
    let inputs = spec.inputs.iter().map(|input| encrypted("input", input, None));
    let small = SmallRing::of(parameters);
    let trim = |index: usize| Trim::choose(parameters, &spec.outputs[index], small.as_ref(), bundle.trim_error(index)?);
    let outputs =
        spec.outputs.iter().enumerate().map(|(index, output)| encrypted("output", &output.tensor, trim(index)));
    json!({
        "evaluation": spec.keys.iter().enumerate().map(hybrid).collect::<Vec<_>>(),
        "file": KeyList::new(spec, KeyForm::All).bytes(parameters),
        "public": parameters.packed_bytes(spec.public_key, 1),
        "tensors": inputs.chain(outputs).collect::<Vec<_>>(),
    })
}
