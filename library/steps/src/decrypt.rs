//! Decrypts a result, and checks it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail};
use cer_bundle::clear::Tensor;
use cer_bundle::files::{CiphertextHeader, CiphertextReader, Source, refuse};
use cer_bundle::host::require_memory;
use cer_bundle::{ClientSpec, OutputSpec, Progress, Promise, nearest_multiple};
use cer_client::{Flood, Generator, SecretKey};

use crate::flags::{Flag, Received, add_labels};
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

/// The client, with the outputs that the result describes if it is a general one.
pub fn with_outputs<'a>(spec: &'a ClientSpec, file: &CiphertextReader) -> Result<Cow<'a, ClientSpec>> {
    let Some((outputs, labels)) = file.header.described.clone().filter(|_| spec.general) else {
        return Ok(Cow::Borrowed(spec));
    };
    let outputs = outputs.into_iter().map(|output| OutputSpec { like: None, ..output }).collect();
    let described = ClientSpec { outputs, labels, ..spec.clone() };
    described.check().map_err(|cause| refuse(file.path(), format!("the file is damaged: {cause}")))?;
    Ok(Cow::Owned(described))
}

/// Of a file from [`open`].
pub fn all(spec: &ClientSpec, secret: &SecretKey, mut file: CiphertextReader, progress: Progress) -> Result<Decrypted> {
    let spec = &*with_outputs(spec, &file)?;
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

    if !spec.labels.is_empty() && !declared.iter().copied().eq(&spec.outputs) {
        bail!(refuse(file.path(), "it lacks some of the outputs"));
    }

    let mut values = vec![Vec::new(); declared.len() + spec.labels.len()];
    let mut flags = Vec::new();
    for (number, group) in spec.groups(samples).enumerate() {
        let mut decrypted = Vec::new();
        let mut faults = Vec::new();
        for (place, output) in declared.iter().enumerate() {
            let words = file.read_result(spec, secret.ring(), place, number)?;
            let (own, fault) = secret.decrypt_group(output, file.header.trim(place), &words, group.len());
            decrypted.push(own.into_iter());
            faults.push((&*output.tensor.name, fault));
        }
        let mut are_raised = Vec::new();
        for (index, guard) in guards.iter().enumerate() {
            are_raised.push(secret.is_raised(spec, guard, &file.read_guard(spec, index, number)?));
        }
        let mut received =
            Received { sample: None, outputs: faults, raised: Vec::new(), has_neighbours: group.len() > 1 };
        for (at, sample) in group.clone().enumerate() {
            received.sample = count.map(|_| sample);
            received.raised = guards.iter().zip(&are_raised).filter(|(_, own)| own[at]).map(|both| both.0).collect();
            let mut own: Vec<_> = decrypted.iter_mut().filter_map(Iterator::next).collect();
            let mut own_flags = received.flags();
            add_labels(spec, received.sample, &mut own, &mut own_flags);
            values.iter_mut().zip(own).for_each(|(all, own)| all.extend(own.into_data()));
            flags.extend(own_flags);
        }
        progress(group.end, samples);
    }
    let kinds = declared.iter().map(|output| (&output.tensor.name, &output.tensor.shape, output.within));
    let kinds = kinds.chain(spec.labels.iter().map(|label| (&label.name, &label.shape, label.within)));
    let output = |((name, shape, within), values): ((&String, &Vec<usize>, f64), Vec<f64>)| {
        let value = Tensor::new(count.iter().chain(shape).copied().collect(), values);
        Output { name: name.clone(), value, stacked: count.is_some(), within }
    };
    let mut outputs: Vec<_> = kinds.zip(values).map(output).collect();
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
