//! The server's step: checks the keys and the inputs against a bundle, and runs every sample.

use std::cell::RefCell;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use blake3::{Hash, Hasher};
use cer_bundle::files::{
    Bundle, CiphertextHeader, CiphertextReader, CiphertextWriter, EvalKeys, Owner, Sink, Source, refuse,
};
use cer_bundle::{ClientSpec, Guard, Progress};
use cer_client::refuse_secret;
use cer_runtime::{Groups, LoadedKeys, LoadedModel, Request};

use crate::batch::Batch;
use crate::carried::{self, Carried, Earlier};
use crate::inputs::{self, Inputs};

/// Whose evaluation keys a file has.
#[derive(Clone)]
pub struct Keyholder {
    pub owner: Owner,
    /// Of their file.
    pub path: PathBuf,
}

/// An open `eval.keys` that has every key of a client.
pub struct Keys {
    pub holder: Keyholder,
    file: EvalKeys,
}

impl Keys {
    pub fn open(spec: &ClientSpec, source: &Source) -> Result<Self> {
        refuse_secret(source)?;
        let file = EvalKeys::open(source, spec)?;
        Ok(Self { holder: Keyholder { owner: file.owner.clone(), path: source.path().into() }, file })
    }

    /// Reads every key, to check that a model which does or does not [derive keys](LoadedModel::derives_keys) can load it.
    pub fn verify(&mut self, can_derive: bool) -> Result<()> {
        self.file.require_usable(can_derive)?;
        Ok(self.file.verify()?)
    }

    /// Tells these keys from all others.
    pub fn digest(&self) -> Result<Hash> {
        Ok(blake3::hash(&self.file.last_checksum()?))
    }

    pub fn load(&mut self, model: &mut LoadedModel, progress: Progress) -> Result<LoadedKeys> {
        model.load_key_file(&mut self.file, progress)
    }
}

/// A ciphertext file.
pub struct Given<'a> {
    pub source: Source,
    /// For an earlier result, the one output that is taken, and the input that it is.
    pub fed_back: Option<(&'a str, &'a str)>,
}

struct Opened<'a> {
    reader: CiphertextReader,
    fed_back: Option<(&'a str, &'a str)>,
}

/// For each secret input, its file and its place there.
fn locate(spec: &ClientSpec, files: &[Opened]) -> Result<Vec<(usize, usize)>> {
    let mut found: Vec<Option<(usize, usize)>> = vec![None; spec.inputs.len()];
    for (file, Opened { reader, fed_back }) in files.iter().enumerate() {
        let held = || reader.header.tensors.iter().map(|(tensor, _)| tensor);
        if let Some((output, _)) = fed_back.filter(|(output, _)| !held().any(|tensor| tensor.name == *output)) {
            let names = inputs::names(held().map(|tensor| &tensor.name));
            bail!(refuse(reader.path(), format!("it has no `{output}`; it holds: {names}")));
        }
        for (place, tensor) in
            held().enumerate().filter(|(_, tensor)| fed_back.is_none_or(|names| names.0 == tensor.name))
        {
            let name = fed_back.map_or(tensor.name.as_str(), |(_, input)| input);
            let Some(index) = spec.inputs.iter().position(|input| input.name == name) else {
                // A question need not use all of a table.
                if spec.general && fed_back.is_none() {
                    continue;
                }
                let names = inputs::names(spec.inputs.iter().map(|input| &input.name));
                bail!(refuse(reader.path(), format!("it holds `{name}`, but the secret inputs are: {names}")));
            };
            let expected = match (fed_back, spec.outputs.iter().find(|output| output.tensor.name == tensor.name)) {
                (None, _) => &spec.inputs[index],
                (_, Some(output)) if output.like.as_deref() == Some(name) => &output.tensor,
                _ => bail!("`{}` is not an output that is `like {name}`, so it cannot be that input", tensor.name),
            };
            if let (true, Some(held), Some(wanted)) = (spec.general, tensor.shape.first(), expected.shape.first())
                && held != wanted
            {
                let help = format!("compile it for {held} rows; the keys and the ciphertexts stay as they are");
                bail!(refuse(
                    reader.path(),
                    format!("`{name}` has {held} rows, and the program is for {wanted}\nhelp: {help}")
                ));
            }
            reader.require(place, expected)?;
            if let Some((other, _)) = found[index].replace((file, place)) {
                let [first, second] = [&files[other].reader, reader].map(|reader| reader.path().display());
                bail!("input `{name}` is given twice: in {first} and in {second}");
            }
        }
    }
    let missing =
        |name| anyhow!("secret input `{name}` is in none of the ciphertext files\nhelp: `cer encrypt` makes one");
    found.into_iter().zip(&spec.inputs).map(|(place, input)| place.ok_or_else(|| missing(&input.name))).collect()
}

/// The inputs, open and checked against the bundle and its keys.
pub struct Work<'a> {
    spec: &'a ClientSpec,
    files: Vec<Opened<'a>>,
    /// For each secret input: its file and its place there, and its number of samples if it has that axis.
    places: Vec<(usize, usize)>,
    counts: Vec<Option<usize>>,
    public: Vec<Batch>,
    count: Option<usize>,
    guards: Vec<Carried>,
    bundle: &'a Bundle,
}

impl<'a> Work<'a> {
    /// The limit of `public` holds for the ciphertexts too.
    pub fn open(bundle: &'a Bundle, keys: &Keyholder, given: Vec<Given<'a>>, public: Inputs) -> Result<Self> {
        let spec = &bundle.spec;
        if let Some(name) = public.names().find(|&name| spec.inputs.iter().any(|input| input.name == *name)) {
            bail!(
                "input `{name}` is secret, and `--input` is for public ones and for `RESULT.ct:OUTPUT`\n\
                 help: encrypt it with `cer encrypt`, and name that file"
            );
        }
        let mut files = Vec::new();
        for Given { source, fed_back } in given {
            refuse_secret(&source)?;
            let reader = CiphertextReader::open(&source, spec)?;
            reader.header.owner.require_key(source.path(), &keys.owner, &keys.path)?;
            files.push(Opened { reader, fed_back });
        }
        let limit = public.limit.unwrap_or(usize::MAX);
        let places = locate(spec, &files)?;
        let public = public.spool_some(&spec.public_inputs, &spec.columns, "public inputs")?;
        let public = inputs::all(public, &spec.public_inputs)?;
        let counts: Vec<_> = places
            .iter()
            .map(|&(file, place)| files[file].reader.header.tensors[place].1.map(|count| count.min(limit)))
            .collect();
        let names =
            spec.inputs.iter().map(|input| &input.name).chain(spec.public_inputs.iter().map(|input| &input.name));
        let count = inputs::common_count(names.zip(counts.iter().copied().chain(public.iter().map(Batch::count))))?;
        let taken = files.iter().enumerate().filter_map(|(at, file)| Some((at, &file.reader.header, file.fed_back?.0)));
        let guards = carried::guards(spec, &bundle.report.guards, taken);
        Ok(Self { spec, files, places, counts, public, count, guards, bundle })
    }

    pub fn samples(&self) -> usize {
        self.count.unwrap_or(1)
    }

    /// About the most that the result's file takes.
    pub fn bytes(&self) -> u64 {
        let guards = self.guards.iter().map(|carried| carried.guard.encoding(&self.spec.parameters));
        let encodings = self.spec.outputs.iter().map(|output| output.tensor.encoding.clone()).chain(guards);
        let each = encodings.map(|encoding| crate::bytes(self.spec, &encoding, self.samples()));
        each.fold(0, u64::saturating_add)
    }

    fn public_varies(&self) -> bool {
        self.public.iter().any(|samples| samples.count().is_some())
    }

    /// The samples that have the same public inputs, and so can share a run.
    pub fn sharing(&self) -> usize {
        if self.public_varies() { 1 } else { self.samples() }
    }

    /// Of all that decides what each run is given, and how many samples there are.
    pub fn digest(&self) -> Result<Hasher> {
        let hash = |file: &Opened| {
            let mut hasher = Hasher::new();
            file.reader.source().copy_to(&mut hasher).map(|()| hasher.finalize())
        };
        let files: Vec<_> = self.files.iter().map(hash).collect::<Result<_, _>>()?;
        let places: Vec<_> = self.places.iter().map(|&(file, place)| (files[file], place)).collect();
        let mut hasher = Hasher::new();
        hasher.update(format!("{places:?} {:?}", self.count).as_bytes());
        for sample in 0..if self.public_varies() { self.samples() } else { 1 } {
            for samples in &self.public {
                hasher.update(bytemuck::cast_slice(samples.get(sample)?.data()));
            }
        }
        Ok(hasher)
    }

    /// Runs each group `repeat` times, and gives the seconds for a sample each time. Of several ranks only one has a `sink`,
    /// but all take part in reading the outputs.
    pub fn run(
        mut self,
        request: &mut Request,
        repeat: usize,
        sink: Option<&mut dyn Sink>,
        progress: Progress,
    ) -> Result<Vec<f64>> {
        for Opened { reader, .. } in &self.files {
            reader.header.owner.require_key(reader.path(), request.owner(), Path::new("the request's"))?;
        }
        let total = self.samples();
        let samples: Vec<_> = self.spec.groups(total).collect();
        let public_varies = self.public_varies();
        let job = Groups { count: samples.len(), are_alike: !public_varies, repeat };
        let trim = |index| request.choose_trim(index, self.bundle.trim_error(index)?);
        let trims: Vec<_> = (0..self.spec.outputs.len()).map(trim).collect();
        let Self { spec, files, places, counts, public, count, guards, bundle } = &mut self;
        let files = RefCell::new(files);
        let tensors = spec.outputs.iter().map(|output| (output.tensor.clone(), *count)).collect();
        let header = CiphertextHeader {
            promise: Some(spec.promise),
            guards: guards.iter().map(|carried| carried.guard.clone()).collect(),
            steps: bundle.report.steps.clone(),
            trims: if trims.iter().any(Option::is_some) { trims.clone() } else { Vec::new() },
            described: spec.general.then(|| (spec.outputs.clone(), spec.labels.clone())),
            ..CiphertextHeader::new(request.owner().clone(), tensors)
        };
        let mut result = sink.map(|sink| CiphertextWriter::new(sink, &header, &spec.parameters)).transpose()?;
        let load = |request: &mut Request, groups: Range<usize>| {
            let is_first = groups.start == 0;
            if is_first || public_varies {
                let values = |batch: &Batch| {
                    let own = batch.group(samples[groups.start].clone())?;
                    Ok(own.into_iter().map(|value| Arc::new(value.into_owned())).collect())
                };
                request.set_public_of_group(public.iter().map(values).collect::<Result<_>>()?)?;
            }
            for (position, group) in groups.enumerate() {
                request.select_position(position);
                // An input with no sample axis stays on the device.
                for (index, &(file, place)) in
                    places.iter().enumerate().filter(|(at, _)| is_first || counts[*at].is_some())
                {
                    request.set_input(
                        index,
                        &files.borrow_mut()[file].reader.read(spec, place, counts[index].map_or(0, |_| group))?,
                    )?;
                }
            }
            anyhow::Ok(())
        };
        let store = |request: &mut Request, groups: Range<usize>| {
            for (position, group) in groups.enumerate() {
                request.select_position(position);
                for (index, output) in spec.outputs.iter().enumerate() {
                    if let (Some(trim), Some(result)) = (trims[index], &mut result) {
                        result.push_trimmed(trim, &request.trimmed_output(index, trim)?)?;
                    } else {
                        let words = request.output(index)?;
                        result.iter_mut().try_for_each(|result| result.push(output.tensor.encoding.level, &words))?;
                    }
                }
                for Carried { own, earlier, .. } in guards.iter() {
                    let mut parts = Vec::from_iter(own.map(|index| request.guard(index)).transpose()?);
                    for &Earlier { file, guard } in earlier {
                        parts.push(files.borrow_mut()[file].reader.read_guard(spec, guard, group)?);
                    }
                    let words = carried::sum(spec, parts);
                    result.iter_mut().try_for_each(|result| result.push(Guard::LEVEL, &words))?;
                }
                progress(samples[group].end, total);
            }
            Ok(())
        };
        let seconds = request.run_groups(job, load, store)?;
        result.into_iter().for_each(CiphertextWriter::finish);
        Ok(seconds.into_iter().map(|all| all / total as f64).collect())
    }
}
