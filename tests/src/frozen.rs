//! The frozen files of format 1, and the step that takes each. `tests/frozen/README.md` says how they were made.

use std::fs;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::Result;
use cer_bundle::clear::Tensor;
use cer_bundle::files::{Bundle, Source};
use cer_client::{Generator, SecretKey};
use cer_runtime::{LoadedModel, Request};
use cer_steps::inputs::{Data, Inputs};
use cer_steps::run::{Given, Keys, Work};
use cer_steps::{Output, decrypt, encrypt};

use crate::encrypted::one_thread;

pub const KEYS_AND_CIPHERTEXTS: [&str; 5] =
    ["keys/secret.key", "keys/public.key", "keys/eval.keys", "query.ct", "result.ct"];

pub static BUNDLE: LazyLock<Bundle> = LazyLock::new(|| Bundle::read(&path("bundle")).unwrap());
static MODEL: LazyLock<Mutex<LoadedModel>> =
    LazyLock::new(|| LoadedModel::new(&BUNDLE, one_thread(), &|_, _| {}).unwrap().into());

pub fn path(name: &str) -> PathBuf {
    crate::root().join("tests/frozen/1").join(name)
}

pub fn bytes(name: &str) -> Vec<u8> {
    fs::read(path(name)).unwrap()
}

pub fn source(name: &str) -> Source {
    Source::memory(name, bytes(name))
}

/// The result's file, with the public input of the frozen one.
pub fn run(model: &mut LoadedModel, keys: &Source, query: &Source) -> Result<Vec<u8>> {
    let mut keys = Keys::open(&BUNDLE.spec, keys)?;
    let mut result = Vec::new();
    let public = Inputs { named: vec![("p".into(), Data::Text("[[0.5, 1], [0, 0.25]]".into()))], limit: None };
    let work = Work::open(&BUNDLE, &keys.holder, vec![Given { source: query.clone(), fed_back: None }], public)?;
    let keys = keys.load(model, &|_, _| {})?;
    work.run(&mut Request::new(model, &keys)?, 1, Some(&mut result), &|_, _| {})?;
    Ok(result)
}

pub fn decrypt(key: &Source, result: &Source) -> Result<Vec<Output>> {
    let spec = &BUNDLE.spec;
    let secret = SecretKey::read(key, &BUNDLE.spec.parameters)?;
    let decrypted = decrypt::all(spec, &secret, decrypt::open(spec, &secret, key.path(), result)?, &|_, _| {})?;
    cer_steps::flags::check(&decrypted.flags)?;
    Ok(decrypted.outputs)
}

/// All that comes of a step, when it is given `bytes` in place of one of [`KEYS_AND_CIPHERTEXTS`].
pub fn take(name: &str, bytes: Vec<u8>) -> Result<Vec<u8>> {
    let given = Source::memory(name, bytes);
    let file = |own: &str| if own == name { given.clone() } else { source(own) };
    match name {
        "keys/public.key" => {
            let encryptor = encrypt::encryptor(&BUNDLE.spec, &given)?;
            let input = &BUNDLE.spec.inputs[0];
            let words =
                encryptor.encrypt(input, &Tensor::full(&input.shape, 0.5), &mut Generator::insecure_from_seed(1));
            Ok([encryptor.owner().key.as_bytes(), bytemuck::cast_slice(&words)].concat())
        }
        "keys/eval.keys" | "query.ct" => {
            run(&mut MODEL.lock().unwrap_or_else(PoisonError::into_inner), &file("keys/eval.keys"), &file("query.ct"))
        }
        _ => {
            let outputs = decrypt(&file("keys/secret.key"), &file("result.ct"))?;
            Ok(outputs.iter().flat_map(|output| format!("{} {:?}", output.name, output.value).into_bytes()).collect())
        }
    }
}
