//! `--input`: reads the data, fits it to its declaration, and checks its range.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use cer_bundle::clear::Tensor;
use cer_bundle::data::{self, Samples};
use cer_bundle::{Domain, PublicSpec};
use cer_compiler::tensor::Program;

use crate::arguments::{InputFlags, Named};

/// The declared inputs of a program, in its order.
pub fn declared(program: &Program) -> Vec<PublicSpec> {
    let range = |input: &cer_compiler::tensor::Input| Domain { lo: input.lo.clone(), hi: input.hi.clone() };
    program
        .inputs
        .iter()
        .map(|input| PublicSpec { name: input.name.clone(), shape: input.shape.clone(), range: range(input) })
        .collect()
}

pub fn names<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

/// The data of each declared input that was given. `what` says which inputs the command takes.
pub fn read_some(flags: &InputFlags, declared: &[PublicSpec], what: &str) -> Result<Vec<Option<Samples>>> {
    let mut given = vec![None; declared.len()];
    for (name, source) in &flags.input {
        let Some(index) = declared.iter().position(|input| input.name == *name) else {
            bail!(
                "`{name}` is not one of the program's {what}, which are: {}",
                names(declared.iter().map(|input| &input.name))
            );
        };
        if given[index].is_some() {
            bail!("input `{name}` is given twice");
        }
        if source.trim().is_empty() {
            bail!("input `{name}` has no data after its `=`");
        }
        let PublicSpec { shape, range, .. } = &declared[index];
        let place =
            if source.trim_start().starts_with('[') || source.parse::<f64>().is_ok() { "inline data" } else { source };
        let tensor = data::read(source).with_context(|| format!("input `{name}`"))?;
        let mut samples = data::fit(tensor, shape).map_err(|cause| anyhow!("input `{name}`: {place}: {cause}"))?;
        samples.tensors.truncate(flags.limit.unwrap_or(usize::MAX));
        for (sample, tensor) in samples.tensors.iter().enumerate() {
            range.admit(name, tensor, samples.has_axis.then_some(sample)).with_context(|| place.to_owned())?;
        }
        given[index] = Some(samples);
    }
    Ok(given)
}

pub fn read_all(flags: &InputFlags, declared: &[PublicSpec], what: &str) -> Result<Vec<Samples>> {
    let given = read_some(flags, declared, what)?.into_iter().zip(declared);
    let missing = |name: &str| anyhow!("input `{name}` is not given\nhelp: add `--input {name}=DATA`");
    given.map(|(samples, input)| samples.ok_or_else(|| missing(&input.name))).collect()
}

/// The files that `--input` may name: each source, with and without a last `:NAME`.
pub fn files(flags: &InputFlags) -> impl Iterator<Item = &str> {
    let sources = flags.input.iter().map(|(_, source)| source.as_str());
    sources.flat_map(|source| [source, source.rsplit_once(':').map_or(source, |(file, _)| file)])
}

/// Refuses an `output` that is one of the files that the command reads.
pub fn spare(output: &Path, files: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
    let Ok(place) = output.canonicalize() else { return Ok(()) };
    if files.into_iter().any(|file| file.as_ref().canonicalize().is_ok_and(|file| file == place)) {
        bail!("{}: this command reads it, so its result cannot replace it", output.display());
    }
    Ok(())
}

/// The inputs of each sample of `--calibrate`.
pub fn calibration(given: &[Named], program: &Program) -> Result<Vec<Vec<Tensor>>> {
    let declared = declared(program);
    let some =
        read_some(&InputFlags { input: given.into(), limit: None }, &declared, "inputs").context("--calibrate")?;
    let missing = |name| anyhow!("calibration needs samples of every input\nhelp: add `--calibrate {name}=DATA`");
    let all = some.into_iter().zip(&declared).map(|(samples, input)| samples.ok_or_else(|| missing(&input.name)));
    let all = all.collect::<Result<Vec<_>>>()?;
    let samples = common_count(declared.iter().map(|input| &input.name).zip(all.iter().map(count)))?.unwrap_or(1);
    Ok((0..samples).map(|index| all.iter().map(|samples| sample(samples, index).clone()).collect()).collect())
}

/// The number of samples, where there is a sample axis.
pub fn count(samples: &Samples) -> Option<usize> {
    samples.has_axis.then_some(samples.tensors.len())
}

/// The one number of samples that all inputs with a sample axis have.
pub fn common_count<'a>(counts: impl IntoIterator<Item = (&'a String, Option<usize>)>) -> Result<Option<usize>> {
    let mut counts = counts.into_iter().filter_map(|(name, count)| Some((name, count?)));
    let Some((first, expected)) = counts.next() else { return Ok(None) };
    match counts.find(|&(_, count)| count != expected) {
        Some((other, count)) => bail!("input `{first}` has {expected} samples, but `{other}` has {count}"),
        None => Ok(Some(expected)),
    }
}

/// An input with no sample axis serves every sample.
pub fn sample(samples: &Samples, index: usize) -> &Tensor {
    &samples.tensors[if samples.has_axis { index } else { 0 }]
}
