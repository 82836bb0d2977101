//! Decrypts a result, and checks it.

use std::path::Path;

use anyhow::{Result, bail};
use cer_bundle::clear::Tensor;
use cer_bundle::files::{CiphertextReader, Source, refuse};
use cer_bundle::host::require_memory;
use cer_bundle::{ClientSpec, OutputSpec, Progress};
use cer_client::SecretKey;

use crate::{Broken, Output, inputs};

/// For each element of the sample that is being decrypted.
const DECODING_BYTES: u64 = 24;

/// One sample of one output.
pub fn one(secret: &SecretKey, output: &OutputSpec, ciphertext: &[u32]) -> Result<Tensor, Broken> {
    let help = "the server ran another program, or an input was not what the program assumes";
    secret.decrypt(output, ciphertext).map_err(|garbled| Broken(format!("error: {garbled}\nnote: {help}")))
}

/// Refuses a result that is not for the key at `key_path`.
pub fn open(spec: &ClientSpec, secret: &SecretKey, key_path: &Path, result: &Source) -> Result<CiphertextReader> {
    let file = CiphertextReader::open(result, spec)?;
    file.header.owner.require_key(result.path(), secret.owner(), key_path)?;
    Ok(file)
}

/// Of a file from [`open`].
pub fn all(
    spec: &ClientSpec,
    secret: &SecretKey,
    mut file: CiphertextReader,
    progress: Progress,
) -> Result<Vec<Output>> {
    let (tensors, mut outputs, mut done) = (file.header.tensors.clone(), Vec::new(), 0);
    let parts = tensors.iter().map(|(_, count)| count.unwrap_or(1)).sum();
    for (place, (tensor, count)) in tensors.iter().enumerate() {
        let Some(output) = spec.outputs.iter().find(|output| output.tensor.name == tensor.name) else {
            let names = inputs::names(spec.outputs.iter().map(|output| &output.tensor.name));
            let cause = format!(
                "it holds `{}`, but the outputs are: {names}\nhelp: decrypt the file that `cer run` wrote",
                tensor.name
            );
            bail!(refuse(file.path(), cause));
        };
        file.require(place, &output.tensor)?;
        // Any number of elements may lie in one slot, so the file's size does not bound them.
        let elements = tensor.encoding.layout.map.count();
        let bytes = elements.saturating_mul(8 * count.unwrap_or(1) as u64 + DECODING_BYTES);
        require_memory(bytes).map_err(|cause| refuse(file.path(), cause))?;
        let mut samples = Vec::new();
        for sample in 0..count.unwrap_or(1) {
            samples.push(one(secret, output, &file.read(spec, place, sample)?)?);
            done += 1;
            progress(done, parts);
        }
        outputs.push(Output::new(&tensor.name, samples, count.is_some(), output.within));
    }
    Ok(outputs)
}
