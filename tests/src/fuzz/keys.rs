//! A hostile `client.json`, key or ciphertext file, as its step takes it. The first byte picks a frozen file, and says
//! whether the rest are edits of its JSON, of its records or of its frame.

use std::path::Path;
use std::sync::LazyLock;

use cer_bundle::ClientSpec;
use cer_bundle::KeyForm;
use cer_bundle::clear::Tensor;
use cer_bundle::files::{Source, parse_client};
use cer_client::{Generator, SecretKey};
use cer_steps::{encrypt, keygen};
use serde_json::Value;

use super::edits::Places;
use crate::forge::{Container, sealed_client};
use crate::frozen::{self, KEYS_AND_CIPHERTEXTS};

/// A client that needs more bytes of keys, or more words of ciphertexts, is only loaded.
const MOST_WORK: u64 = 1 << 20;
const FILES: u8 = 7;

static CLIENTS: LazyLock<[(Value, Places); 2]> = LazyLock::new(|| {
    let clients = ["bundle/client.json", "bootstrap/client.json"]
        .map(|name| serde_json::from_slice(&frozen::bytes(name)).unwrap());
    clients.map(|client: Value| (client.clone(), Places::of(&client)))
});
static CONTAINERS: LazyLock<[(Container, Places); 5]> = LazyLock::new(|| {
    let containers = KEYS_AND_CIPHERTEXTS.map(|name| Container::of(&frozen::bytes(name)));
    containers.map(|container| (container.clone(), Places::of(&container.header)))
});

pub fn seeds() -> Vec<Vec<u8>> {
    (0..3 * FILES).map(|choice| vec![choice]).collect()
}

pub fn run(input: &[u8]) -> bool {
    let Some((&choice, script)) = input.split_first() else { return false };
    let file = usize::from(choice % FILES);
    let part = choice / FILES % 3;
    let Some((container, places)) = CONTAINERS.get(file) else {
        let (client, places) = &CLIENTS[file - CONTAINERS.len()];
        let mut client = client.clone();
        places.edit(&mut client, script);
        return parse_client(Path::new("client.json"), sealed_client(&mut client).as_bytes())
            .map(|spec| serve(&spec))
            .is_ok();
    };
    let mut container = container.clone();
    match part {
        0 => places.edit(&mut container.header, script),
        1 => script.as_chunks().0.iter().take(8).for_each(|&edit| edit_records(&mut container.records, edit)),
        _ => {}
    }
    let mut bytes = container.sealed();
    if part == 2 {
        script.as_chunks().0.iter().for_each(|&[a, b, value]| overwrite(&mut bytes, [a, b], value));
    }
    frozen::take(KEYS_AND_CIPHERTEXTS[file], bytes).is_ok()
}

fn overwrite(bytes: &mut [u8], at: [u8; 2], value: u8) {
    bytes.get_mut(usize::from(u16::from_le_bytes(at))).into_iter().for_each(|byte| *byte = value);
}

fn edit_records(records: &mut Vec<Vec<u8>>, [action, which, a, b, value]: [u8; 5]) {
    let Some(which) = usize::from(which).checked_rem(records.len()) else { return };
    match action % 5 {
        0 => drop(records.remove(which)),
        1 => records.push(records[which].clone()),
        2 => records[which].resize(u16::from_le_bytes([a, b]).into(), value),
        3 => records[which].fill(value),
        _ => overwrite(&mut records[which], [a, b], value),
    }
}

/// A client's three steps.
fn serve(spec: &ClientSpec) {
    _ = (spec.is_secure(), spec.key_bytes(), spec.parameters.top());
    if keygen::needs(spec, KeyForm::All).files > MOST_WORK {
        return;
    }
    let mut files = [Vec::new(), Vec::new(), Vec::new()];
    keygen::write(spec, KeyForm::All, files.each_mut().map(|file| file as _), &|_, _| {}).unwrap();
    let [secret, public, _] = files.map(|bytes| Source::memory("key", bytes));
    let words = |tensor: &cer_bundle::TensorSpec| {
        let limbs = 2 * tensor.encoding.layout.ciphertexts() * spec.parameters.window(tensor.encoding.level).len();
        Some(limbs * spec.parameters.n()).filter(|&words| {
            (tensor.shape.iter().product::<usize>() as u64).saturating_mul(spec.group_size() as u64).max(words as u64)
                < MOST_WORK
        })
    };
    for encryptor in [&secret, &public].map(|key| encrypt::encryptor(spec, key).unwrap()) {
        for input in spec.inputs.iter().filter(|input| words(input).is_some()) {
            let value = Tensor::full(&input.shape, input.range.hi.max());
            _ = input.range.admit(&input.name, value.clone(), None);
            encryptor.encrypt(input, &value, &mut Generator::insecure_from_seed(1));
        }
    }
    let secret = SecretKey::read(&secret, &spec.parameters).unwrap();
    for output in &spec.outputs {
        _ = words(&output.tensor).map(|words| secret.decrypt_group(output, None, &vec![0; words], 1));
    }
}
