//! A user's data: reads it, fits it to its declaration, and checks its range.

use anyhow::{Result, anyhow, bail};
use cer_bundle::PublicSpec;
use cer_bundle::clear::Tensor;
pub use cer_bundle::data::Data;
use cer_bundle::data::{self, Columns, Wanted};

use crate::batch::Batch;

#[derive(Clone, Default)]
pub struct Inputs {
    pub named: Vec<(String, Data)>,
    /// The most samples to take.
    pub limit: Option<usize>,
}

type Given = Vec<Option<Batch>>;

impl Inputs {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.named.iter().map(|(name, _)| name)
    }

    /// The data of each declared input that was given, in memory. `what` says which inputs the step takes.
    #[cfg(feature = "server")]
    pub(crate) fn read_some(self, declared: &[PublicSpec], columns: &Columns, what: &str) -> Result<Given> {
        self.batches(declared, columns, what, false)
    }

    /// As [`Inputs::read_some`], for a step that takes one sample at a time.
    pub(crate) fn spool_some(self, declared: &[PublicSpec], columns: &Columns, what: &str) -> Result<Given> {
        self.batches(declared, columns, what, true)
    }

    fn batches(self, declared: &[PublicSpec], columns: &Columns, what: &str, may_spill: bool) -> Result<Given> {
        let mut given: Vec<_> = declared.iter().map(|_| None).collect();
        for (name, data) in self.named {
            let Some(index) = declared.iter().position(|input| input.name == name) else {
                bail!(
                    "`{name}` is not one of the program's {what}, which are: {}",
                    names(declared.iter().map(|input| &input.name))
                );
            };
            if given[index].is_some() {
                bail!("input `{name}` is given twice");
            }
            let wanted = columns.get(&name).map_or(&[][..], Vec::as_slice);
            given[index] = Some(read(&data, &declared[index], wanted, self.limit.unwrap_or(usize::MAX), may_spill)?);
        }
        Ok(given)
    }
}

/// Refuses a declared input that was not given.
pub(crate) fn all<T>(given: Vec<Option<T>>, declared: &[PublicSpec]) -> Result<Vec<T>> {
    let missing = |name: &str| anyhow!("input `{name}` is not given\nhelp: add `--input {name}=DATA`");
    given.into_iter().zip(declared).map(|(data, input)| data.ok_or_else(|| missing(&input.name))).collect()
}

/// Takes the first `limit` samples, and checks each as it comes.
fn read(data: &Data, input: &PublicSpec, columns: &[String], limit: usize, may_spill: bool) -> Result<Batch> {
    let name = &input.name;
    let (range, shape) = input.range.of_data(&input.shape);
    if matches!(data, Data::Text(source) if source.trim().is_empty()) {
        bail!("input `{name}` has no data after its `=`");
    }
    let place = place(data);
    let len = shape.iter().product::<usize>();
    let mut batch = Batch::new(may_spill && matches!(data, Data::Text(_)));
    let mut sample = Vec::new();
    let mut take = |whole: &[usize], mut values: &[f64]| -> Result<()> {
        let count = data::sample_count(whole, shape).map_err(|cause| anyhow!("input `{name}`: {place}{cause}"))?;
        batch.held.has_axis = count.is_some();
        while !values.is_empty() && batch.len() < limit {
            sample.extend(values.split_off(..values.len().min(len - sample.len())).unwrap_or_default());
            if sample.len() == len {
                sample.shrink_to_fit();
                let tensor = Tensor::new(shape.into(), std::mem::take(&mut sample));
                let admitted = range.admit(name, tensor, count.map(|_| batch.len()));
                batch.push(input.range.from_data(admitted.map_err(|cause| anyhow!("{place}{cause}"))?))?;
            }
        }
        Ok(())
    };
    // A fault that `take` finds has its own words, and only stops the reader.
    let mut taken = Ok(());
    let read = data.stream(Wanted { input: name, columns, cells: &range.cells }, &mut |whole, values| {
        taken = take(whole, &values);
        taken.as_ref().map_err(|_| String::new()).copied()
    });
    taken?;
    batch.columns = read.map_err(|cause| anyhow!("input `{name}`: {cause}"))?;
    Ok(batch)
}

/// The words that lead a message about its values.
fn place(data: &Data) -> String {
    match data {
        Data::Frame(_) | Data::Json(_) => String::new(),
        Data::Text(text) if text.trim_start().starts_with('[') || text.parse::<f64>().is_ok() => "inline data: ".into(),
        Data::Text(file) | Data::File { name: file, .. } => format!("{file}: "),
    }
}

pub fn names<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

/// The number of samples, where there is a sample axis.
#[cfg(feature = "server")]
pub(crate) fn count(samples: &data::Samples) -> Option<usize> {
    samples.has_axis.then_some(samples.tensors.len())
}

/// The one number of samples that all inputs with a sample axis have.
pub(crate) fn common_count<'a>(counts: impl IntoIterator<Item = (&'a String, Option<usize>)>) -> Result<Option<usize>> {
    let mut counts = counts.into_iter().filter_map(|(name, count)| Some((name, count?)));
    let Some((first, expected)) = counts.next() else { return Ok(None) };
    match counts.find(|&(_, count)| count != expected) {
        Some((other, count)) => bail!("input `{first}` has {expected} samples, but `{other}` has {count}"),
        None => Ok(Some(expected)),
    }
}
