//! Encrypts some of a program's secret inputs.

use std::borrow::Cow;

use anyhow::{Result, bail};
use cer_bundle::clear::Tensor;
use cer_bundle::files::{CiphertextHeader, CiphertextWriter, Kind, PublicKey, Sink, Source};
use cer_bundle::{ClientSpec, InputSpec, Progress, PublicSpec};
use cer_client::{Encryptor, Fresh, Generator, SECRET_KEY, SecretKey};

use crate::batch::Batch;
use crate::inputs::{self, Inputs};

/// From either key.
pub fn encryptor(spec: &ClientSpec, key: &Source) -> Result<Encryptor> {
    Ok(match Kind::of_source(key)? {
        Some(kind) if kind == SECRET_KEY => Encryptor::with_secret_key(SecretKey::read(key, &spec.parameters)?),
        _ => Encryptor::with_public_key(&spec.parameters, PublicKey::read(key, spec)?),
    })
}

/// An input of a general client, as one sample with all the rows.
fn table<'a>(spec: &ClientSpec, input: &InputSpec, rows: &Batch) -> Result<(Cow<'a, InputSpec>, Batch)> {
    let most = input.shape.first().copied().unwrap_or(1);
    if rows.len() > most {
        bail!("input `{}` has {} rows, and is declared with at most {most}", input.name, rows.len());
    }
    let input = input.with_rows(rows.len(), spec.parameters.slots());
    let data = rows.group(0..rows.len())?.iter().flat_map(|row| row.data()).copied().collect();
    let mut whole = Batch::new(false);
    whole.push(Tensor::new(input.shape.clone(), data))?;
    Ok((Cow::Owned(input), whole))
}

/// Secret inputs that have passed their checks.
pub struct Query<'a> {
    spec: &'a ClientSpec,
    given: Vec<(Cow<'a, InputSpec>, Batch)>,
    pub samples: usize,
}

impl<'a> Query<'a> {
    pub fn new(spec: &'a ClientSpec, inputs: Inputs) -> Result<Self> {
        if let Some(name) = inputs.names().find(|&name| spec.public_inputs.iter().any(|input| input.name == *name)) {
            bail!("input `{name}` is public, so it is not encrypted\nhelp: give it to `cer run` with `--input`");
        }
        let declared: Vec<_> = spec
            .inputs
            .iter()
            .map(|input| PublicSpec {
                name: input.name.clone(),
                // The rows of a general client's table are read as samples are, so that it may have any number.
                shape: input.shape.iter().copied().skip(usize::from(spec.general)).collect(),
                range: input.range.clone(),
            })
            .collect();
        let given = spec.inputs.iter().zip(inputs.spool_some(&declared, &spec.columns, "secret inputs")?);
        let given = given.filter_map(|(input, samples)| Some((input, samples?)));
        let own = |(input, samples)| {
            if spec.general { table(spec, input, &samples) } else { Ok((Cow::Borrowed(input), samples)) }
        };
        let given = given.map(own).collect::<Result<Vec<_>>>()?;
        if given.is_empty() {
            let names = inputs::names(spec.inputs.iter().map(|input| &input.name));
            bail!("there is nothing to encrypt\nhelp: add `--input NAME=DATA`; the secret inputs are: {names}");
        }
        let count = inputs::common_count(given.iter().map(|(input, samples)| (&input.name, samples.count())))?;
        Ok(Self { spec, given, samples: count.unwrap_or(1) })
    }

    /// About the size of its file.
    pub fn bytes(&self, encryptor: &Encryptor) -> u64 {
        let each = self.given.iter().map(|(input, samples)| crate::bytes(self.spec, &input.encoding, samples.len()));
        each.fold(0, u64::saturating_add) >> u32::from(encryptor.is_seeded())
    }

    /// Of the largest input's ciphertexts, for one group.
    pub fn memory(&self, spec: &ClientSpec) -> u64 {
        self.given.iter().map(|(input, _)| crate::bytes(spec, &input.encoding, 1)).max().unwrap_or(0)
    }

    pub fn names(&self) -> String {
        inputs::names(self.given.iter().map(|(input, _)| &input.name))
    }

    pub fn write(&self, encryptor: &Encryptor, sink: &mut dyn Sink, progress: Progress) -> Result<()> {
        let generator = &mut Generator::from_system()?;
        let tensors = self.given.iter().map(|(input, samples)| (input.as_ref().clone(), samples.count())).collect();
        let header = CiphertextHeader {
            seeded: encryptor.is_seeded(),
            ..CiphertextHeader::new(encryptor.owner().clone(), tensors)
        };
        let mut file = CiphertextWriter::new(sink, &header, &self.spec.parameters)?;
        for group in self.spec.groups(self.samples) {
            for (input, samples) in self.given.iter().filter(|(_, samples)| group.start < samples.len()) {
                let values = samples.group(group.clone())?;
                match encryptor.encrypt_group(input, &Vec::from_iter(values.iter().map(Cow::as_ref)), generator) {
                    Fresh::Seeded(ciphertexts) => file.push_seeded(input.encoding.level, &ciphertexts)?,
                    Fresh::Whole(words) => file.push(input.encoding.level, &words)?,
                }
            }
            progress(group.end, self.samples);
        }
        file.finish();
        Ok(())
    }
}
