//! The client's steps, for JavaScript. `web/src/lib/steps.ts` is the only caller.
//!
//! Nothing is decided here: each call turns its arguments into those of a step in `cer-steps`, and its result back.

#![cfg(target_family = "wasm")]

mod describe;
mod host;
mod inputs;

use std::path::Path;

use anyhow::ensure;
use cer_bundle::files::{Source, parse_client, text};
use cer_bundle::host::size;
use cer_bundle::{ClientSpec, KeyForm};
use cer_client::SecretKey;
use cer_steps::decrypt::{self, Decrypted};
use cer_steps::encrypt::{Query, encryptor};
use cer_steps::{caveat, flags, keygen, public};
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;
use zeroize::Zeroizing;

use host::{Host, thrown};
use inputs::Inputs;

const CLIENT: &str = "client.json";
const SECRET: &str = keygen::NAMES[0];

/// A `client.json` that has passed its checks.
#[wasm_bindgen]
pub struct Client {
    spec: ClientSpec,
    checksum: String,
}

#[wasm_bindgen]
impl Client {
    #[wasm_bindgen(constructor)]
    pub fn new(json: &[u8]) -> Result<Self, String> {
        thrown(|| {
            let spec = parse_client(Path::new(CLIENT), json)?;
            let file: Value = serde_json::from_str(&text(json))?;
            Ok(Self { spec, checksum: file["checksum"].as_str().unwrap_or_default().into() })
        })
    }

    /// A `Model` in JSON.
    pub fn describe(&self) -> String {
        describe::model(&self.spec, &self.checksum).to_string()
    }

    #[wasm_bindgen(js_name = requireSecure)]
    pub fn require_secure(&self) -> Result<(), String> {
        thrown(|| keygen::require_secure(&self.spec, Path::new(CLIENT)))
    }

    /// Writes the secret, the public and the evaluation keys as files 0, 1 and 2.
    pub fn keygen(&self, few: bool, host: &Host) -> Result<(), String> {
        let form = if few { KeyForm::Few } else { KeyForm::All };
        let [mut secret, mut public, mut eval] = [0, 1, 2].map(|file| host.file(file));
        thrown(|| keygen::write(&self.spec, form, [&mut secret, &mut public, &mut eval], &host.reporter()))
    }

    pub fn fingerprint(&self, secret: Vec<u8>) -> Result<String, String> {
        thrown(|| Ok(self.secret(secret)?.owner().key.clone()))
    }

    /// Reads secret inputs as `encrypt` does, and gives the number of samples.
    pub fn check(&self, inputs: Inputs) -> Result<usize, String> {
        thrown(|| Ok(Query::new(&self.spec, inputs.into())?.samples))
    }

    /// Checks public inputs, and gives their JSON.
    #[wasm_bindgen(js_name = publicInputs)]
    pub fn public_inputs(&self, inputs: Inputs) -> Result<Vec<u8>, String> {
        let inputs = cer_steps::inputs::Inputs::from(inputs);
        let is_public = |name: &&String| self.spec.public_inputs.iter().any(|input| input.name == **name);
        let names: Vec<_> = inputs.names().filter(is_public).cloned().collect();
        thrown(|| public::to_json(&self.spec, &names, inputs))
    }

    /// Writes the ciphertexts as file 0. `key` is the secret or the public one. A file that would be far larger than
    /// `most_bytes` is refused before it fills the memory.
    pub fn encrypt(&self, key: Vec<u8>, inputs: Inputs, most_bytes: f64, host: &Host) -> Result<(), String> {
        thrown(|| {
            let encryptor = encryptor(&self.spec, &Source::memory("the key", Zeroizing::new(key)))?;
            let query = Query::new(&self.spec, inputs.into())?;
            let about = query.bytes(&encryptor);
            ensure!(
                about / 2 <= most_bytes as u64,
                "these {} samples would take about {}, and there is room for {}\nhelp: take fewer samples at a time",
                query.samples,
                size(about),
                size(most_bytes as u64)
            );
            query.write(&encryptor, &mut host.file(0), &host.reporter())
        })
    }

    /// Writes each output's float64 values as the file of its number, and gives all else in JSON.
    pub fn decrypt(
        &self,
        secret: Vec<u8>,
        result: Vec<u8>,
        flood: Option<u32>,
        keep_flagged: bool,
        host: &Host,
    ) -> Result<String, String> {
        thrown(|| {
            let spec = &self.spec;
            let secret = self.secret(secret)?;
            let file = decrypt::open(spec, &secret, Path::new(SECRET), &Source::memory("the result", result))?;
            let Decrypted { mut outputs, flags, promise } = decrypt::all(spec, &secret, file, &host.reporter())?;
            let flooded = flood.map(|bits| decrypt::flood(spec, &mut outputs, bits)).transpose()?;
            let floods = flooded.into_iter().flatten().map(|flooded| flooded.warning);
            let warnings: Vec<_> = caveat(promise).map(String::from).into_iter().chain(floods).collect();
            if !keep_flagged {
                flags::blank(&mut outputs, &flags);
            }
            for (file, output) in outputs.iter().enumerate() {
                host.append(file, bytemuck::cast_slice(output.value.data()));
            }
            let described = json!({
                "outputs": Vec::from_iter(outputs.iter().map(describe::output)),
                "flags": Vec::from_iter(flags.iter().map(describe::flag)),
                "broken": flags::check(&flags).err().map(|broken| broken.0),
                "promise": promise.name(),
                "warnings": warnings,
            });
            Ok(described.to_string())
        })
    }
}

impl Client {
    fn secret(&self, bytes: Vec<u8>) -> anyhow::Result<SecretKey> {
        Ok(SecretKey::read(&Source::memory(SECRET, Zeroizing::new(bytes)), &self.spec.parameters)?)
    }
}
