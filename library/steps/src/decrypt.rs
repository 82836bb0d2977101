//! Decrypts a result, and checks it.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail};
use cer_bundle::clear::Tensor;
use cer_bundle::files::{CiphertextHeader, CiphertextReader, Source, refuse};
use cer_bundle::host::require_memory;
use cer_bundle::{ClientSpec, OutputSpec, Progress, Promise, nearest_multiple};
use cer_client::{Flood, Generator, SecretKey};

use crate::flags::{Flag, Received};
use crate::{Output, inputs};

/// For each element of the sample that is being decrypted.
const DECODING_BYTES: u64 = 24;

/// A result's outputs, flagged or not.
pub struct Decrypted {
    pub outputs: Vec<Output>,
    pub flags: Vec<Flag>,
    pub promise: Promise,
}

/// Refuses a result that is not for the key at `key_path`.
pub fn open(spec: &ClientSpec, secret: &SecretKey, key_path: &Path, result: &Source) -> Result<CiphertextReader> {
    let file = CiphertextReader::open(result, spec)?;
    file.header.owner.require_key(result.path(), secret.owner(), key_path)?;
    Ok(file)
}

/// Of a file from [`open`].
pub fn all(spec: &ClientSpec, secret: &SecretKey, mut file: CiphertextReader, progress: Progress) -> Result<Decrypted> {
    let CiphertextHeader { tensors, promise, guards, steps, .. } = file.header.clone();
    let count = tensors[0].1;
    let samples = count.unwrap_or(1);
    let mut declared = Vec::new();
    for (place, (tensor, own)) in tensors.iter().enumerate() {
        let Some(output) = spec.outputs.iter().find(|output| output.tensor.name == tensor.name) else {
            let names = inputs::names(spec.outputs.iter().map(|output| &output.tensor.name));
            let cause = format!(
                "it holds `{}`, but the outputs are: {names}\nhelp: decrypt the file that `cer run` wrote",
                tensor.name
            );
            bail!(refuse(file.path(), cause));
        };
        file.require(place, &output.tensor)?;
        if *own != count {
            bail!(refuse(file.path(), "its outputs differ in their numbers of samples"));
        }
        // Any number of elements may lie in one slot, so the file's size does not bound them.
        let elements = tensor.shape.iter().product::<usize>() as u64;
        let bytes = elements.saturating_mul(8 * samples as u64 + DECODING_BYTES);
        require_memory(bytes).map_err(|cause| refuse(file.path(), cause))?;
        declared.push(output);
    }

    let mut values = vec![Vec::new(); declared.len()];
    let mut flags = Vec::new();
    for (number, group) in spec.groups(samples).enumerate() {
        let mut faults = Vec::new();
        for (place, output) in declared.iter().enumerate() {
            let (own, fault) = secret.decrypt_group(output, &file.read(spec, place, number)?, group.len());
            values[place].extend(own.into_iter().flat_map(Tensor::into_data));
            faults.push((&*output.tensor.name, fault));
        }
        let mut raised = Vec::new();
        for (index, guard) in guards.iter().enumerate() {
            raised.extend(secret.is_raised(guard, &file.read_guard(spec, index, number)?).then_some(guard));
        }
        let mut received = Received { sample: None, outputs: faults, raised, has_neighbours: group.len() > 1 };
        for sample in group.clone() {
            received.sample = count.map(|_| sample);
            flags.extend(received.flags());
        }
        progress(group.end, samples);
    }
    let output = |(output, values): (&OutputSpec, Vec<f64>)| {
        let value = Tensor::new(count.iter().chain(&output.tensor.shape).copied().collect(), values);
        Output { name: output.tensor.name.clone(), value, stacked: count.is_some(), within: output.within }
    };
    let mut outputs: Vec<_> = declared.into_iter().zip(values).map(output).collect();
    round(&mut outputs, &steps, &flags);
    let unstated = if spec.is_nominal() { Promise::None } else { Promise::Unguarded };
    Ok(Decrypted { outputs, flags, promise: promise.unwrap_or(unstated) })
}

/// Takes the error off the outputs that have one of these steps. A flagged value stays as it came.
pub fn round(outputs: &mut [Output], steps: &[Option<f64>], flags: &[Flag]) {
    for (output, step) in outputs.iter_mut().zip(steps) {
        let Some(step) = step.filter(|step| step.is_normal()) else { continue };
        let own = flags.iter().filter(|flag| flag.output == output.name);
        let flagged: HashSet<_> = own.map(|flag| flag.sample.unwrap_or(0)).collect();
        let each = output.value.shape()[usize::from(output.stacked)..].iter().product::<usize>();
        let rounded = |(at, &value): (usize, &f64)| {
            let nearest = nearest_multiple(value, step);
            // The step comes from the server, and must not carry a value beyond its promise.
            if flagged.contains(&(at / each)) || (nearest - value).abs() > output.within { value } else { nearest }
        };
        let data = output.value.data().iter().enumerate().map(rounded).collect();
        output.value = Tensor::new(output.value.shape().into(), data);
    }
}

/// What a flood did to one output.
pub struct Flooded {
    pub deviation: f64,
    /// For the user, who no longer has the promised precision.
    pub warning: String,
}

/// Adds noise for `bits` of statistical security to all the outputs together, and widens the `within` of each.
pub fn flood(spec: &ClientSpec, outputs: &mut [Output], bits: u32) -> Result<Vec<Flooded>> {
    if spec.is_nominal() {
        bail!("a flood must drown the error, and a plan of nominal precision has no bound on that");
    }
    let flood = Flood::new(bits, outputs.iter().map(|output| output.value.len()).sum());
    let flood = flood.with_context(|| format!("a flood may have {} bits, not {bits}", Flood::MOST_BITS))?;
    let generator = &mut Generator::from_system()?;
    let one = |Output { name, value, within, .. }: &mut Output| {
        let promised = *within;
        let deviation = flood.deviation(*within);
        let mut data = value.data().to_vec();
        flood.add(&mut data, promised, generator);
        (*value, *within) = (Tensor::new(value.shape().to_vec(), data), Flood::REACH * deviation);
        let mut warning = format!(
            "`{name}` is flooded with noise of deviation {deviation:.1e}, so it is within {within:.1e}, not {promised:e}"
        );
        if spec.outputs.iter().any(|own| own.tensor.name == *name && own.tensor.range.hi.max() < deviation) {
            warning +=
                "\nhelp: that is more than any value it can have; compile with a smaller `within`, or take fewer bits";
        }
        value.is_finite().then_some(Flooded { deviation, warning })
    };
    outputs.iter_mut().map(one).collect::<Option<_>>().context("this flood is too large for float64")
}
