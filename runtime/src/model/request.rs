//! One client's turn on a model: its ciphertexts and public inputs, its runs, and their results.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use cer_bundle::clear::Tensor;
use cer_bundle::files::{Bundle, Owner};
use cer_bundle::plan::{Block, Split};
use cer_bundle::trim::Trim;
use cer_bundle::{Guard, TensorSpec};

use super::passes::Carry;
use super::{LoadedKeys, LoadedModel};
use crate::device::{Timed, read_blocks, write_blocks};
use crate::nvtx::NvtxRange;
use crate::{DeviceError, Polynomials, Profile};

/// The inputs and results of some groups of samples, under one client's keys.
///
/// They lie in the model's memory, where an earlier request has left its own. So a request runs only on inputs that it
/// was given, and reads only results that it has made.
pub struct Request<'r, 'a> {
    pub(super) model: &'r mut LoadedModel<'a>,
    keys: &'r LoadedKeys,
    /// Empty until they are given.
    pub(super) public: Vec<Vec<Arc<Tensor>>>,
    /// The position in the batch and the index of each secret input that was given.
    given: BTreeSet<(usize, usize)>,
    /// The last position in the batch that a run takes.
    pub(super) position: usize,
    /// The positions below this one have results.
    pub(super) results: usize,
    pub(super) carry: Carry,
    /// Of the last run, while the log takes debugging messages.
    profile: Option<Profile>,
}

impl<'r, 'a> Request<'r, 'a> {
    /// `keys` are any that the model has loaded.
    pub fn new(model: &'r mut LoadedModel<'a>, keys: &'r LoadedKeys) -> Result<Self, DeviceError> {
        model.use_keys(keys)?;
        // An earlier request may have stopped at any point.
        model.device.overlap(false)?;
        model.device.select_position(0);
        Ok(Self {
            model,
            keys,
            public: Vec::new(),
            given: BTreeSet::new(),
            position: 0,
            results: 0,
            carry: Carry::default(),
            profile: None,
        })
    }

    pub fn model(&self) -> &LoadedModel<'a> {
        self.model
    }

    /// Of its keys. Its ciphertexts must have the same.
    pub fn owner(&self) -> &Owner {
        self.keys.owner()
    }

    /// Takes the public inputs, in the bundle's order and shapes, for the runs that follow.
    pub fn set_public(&mut self, inputs: &[Tensor]) -> Result<(), DeviceError> {
        self.set_public_of_group(inputs.iter().map(|input| vec![Arc::new(input.clone())]).collect())
    }

    /// The same, where an input has one value for the whole group, or one for each of its samples.
    pub fn set_public_of_group(&mut self, mut inputs: Vec<Vec<Arc<Tensor>>>) -> Result<(), DeviceError> {
        // The client has filled the spare lanes with the first sample too.
        for samples in inputs.iter_mut().filter(|samples| samples.len() > 1) {
            samples.resize(self.model.bundle.spec.group_size(), samples[0].clone());
        }
        if !inputs.is_empty() {
            self.public.clear();
            self.model.load_variable(&inputs, &|_, _| {})?;
            self.public = inputs;
        }
        Ok(())
    }

    /// Takes the ciphertexts of the secret input at `index`, for the runs that follow.
    pub fn set_input(&mut self, index: usize, words: &[u32]) -> Result<(), DeviceError> {
        self.keep_if_carried(index, words);
        self.write_input(index, words)?;
        self.given.insert((self.position, index));
        Ok(())
    }

    pub(super) fn write_input(&mut self, index: usize, words: &[u32]) -> Result<(), DeviceError> {
        let _range = NvtxRange::new("upload");
        let LoadedModel { device, bundle, split, .. } = self.model;
        write_blocks(&mut **device, input_blocks(bundle, split, index), words)
    }

    /// As [`Request::set_input`] for a plan of one pass, from wherever the polynomials are.
    pub fn put_input(&mut self, index: usize, polynomials: &Polynomials) -> Result<(), DeviceError> {
        let LoadedModel { device, bundle, split, .. } = self.model;
        device.put(input_blocks(bundle, split, index), polynomials)?;
        self.given.insert((self.position, index));
        Ok(())
    }

    /// Of the last run, if the log took debugging messages and the device can tell.
    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref()
    }

    /// Secret inputs and outputs now mean those of this position in the batch, and a run takes every position up to it.
    pub fn select_position(&mut self, position: usize) {
        self.position = position;
        self.model.device.select_position(position);
    }

    pub(super) fn is_profiling() -> bool {
        tracing::enabled!(tracing::Level::DEBUG)
    }

    pub(super) fn require_inputs(&self) -> Result<(), DeviceError> {
        let spec = &self.model.bundle.spec;
        let is_missing = |index| (0..=self.position).any(|position| !self.given.contains(&(position, index)));
        let secret = (0..spec.inputs.len()).find(|&index| is_missing(index)).map(|index| &spec.inputs[index].name);
        let public = spec.public_inputs.get(self.public.len()).map(|input| &input.name);
        secret.or(public).map_or(Ok(()), |name| Err(DeviceError(format!("the request lacks input `{name}`"))))
    }

    fn require_results(&self) -> Result<(), DeviceError> {
        if self.position < self.results { Ok(()) } else { Err(DeviceError("the request has not run".into())) }
    }

    /// Gives the time of each launch, if it is profiling.
    pub(super) fn run_plan(&mut self) -> Result<Vec<Timed>, DeviceError> {
        let _range = NvtxRange::new("run");
        let LoadedModel { device, bundle, .. } = self.model;
        let launches =
            if Self::is_profiling() { device.profile(&bundle.plan.sites) } else { device.run().map(|()| Vec::new()) }?;
        self.results = self.position + 1;
        Ok(launches)
    }

    pub fn run(&mut self) -> Result<(), DeviceError> {
        let _span = tracing::info_span!("run").entered();
        self.require_inputs()?;
        let launches = self.run_passes()?;
        self.profile = (!launches.is_empty()).then(|| Profile::new(&launches, &self.model.bundle.plan.sites));
        self.profile.iter().for_each(Profile::log);
        Ok(())
    }

    /// The ciphertexts of the output at `index`, from the last run.
    pub fn output(&mut self, index: usize) -> Result<Vec<u32>, DeviceError> {
        let _range = NvtxRange::new("download");
        self.require_results()?;
        let LoadedModel { device, bundle, split, .. } = self.model;
        read_blocks(&mut **device, output_blocks(bundle, split, index))
    }

    /// What to keep of the output at `index`, so as to add at most `error` to it.
    pub fn choose_trim(&self, index: usize, error: f64) -> Option<Trim> {
        let spec = &self.model.bundle.spec;
        self.keys.trimmer.choose(&spec.parameters, &spec.outputs[index], error)
    }

    /// As [`Request::output`], but only the fractions that a trim from [`Request::choose_trim`] keeps.
    pub fn trimmed_output(&mut self, index: usize, trim: Trim) -> Result<Vec<[Vec<u64>; 2]>, DeviceError> {
        let words = self.output(index)?;
        let encoding = &self.model.bundle.spec.outputs[index].tensor.encoding;
        Ok(self.keys.trimmer.apply(&self.model.ring, encoding, trim, &words))
    }

    /// The ciphertext of the guard at `index`, over all the passes of the last run.
    pub fn guard(&mut self, index: usize) -> Result<Vec<u32>, DeviceError> {
        let _range = NvtxRange::new("download");
        self.require_results()?;
        let LoadedModel { device, bundle, split, .. } = self.model;
        let results = split.whole().results();
        let first = results.len() - 2 * (bundle.report.guards.len() - index);
        let mut words = read_blocks(&mut **device, &results[first..first + 2])?;
        if let Some(earlier) = self.carry.earlier_guard(self.position, index) {
            Guard::accumulate(&bundle.spec.parameters, &mut words, earlier);
        }
        Ok(words)
    }

    /// As [`Request::output`], but on a GPU whose keys are pinned the words stay there.
    pub fn take_output(&mut self, index: usize) -> Result<Polynomials, DeviceError> {
        self.require_results()?;
        let LoadedModel { device, bundle, split, .. } = self.model;
        device.take(output_blocks(bundle, split, index))
    }
}

fn input_blocks<'a>(bundle: &Bundle, split: &'a Split, index: usize) -> &'a [Block] {
    &split.whole().arguments()[polynomials(&bundle.spec.inputs, index)]
}

fn output_blocks<'a>(bundle: &Bundle, split: &'a Split, index: usize) -> &'a [Block] {
    &split.whole().results()[polynomials(bundle.spec.outputs.iter().map(|output| &output.tensor), index)]
}

/// The polynomials of one tensor, among those of all.
fn polynomials<'a>(tensors: impl IntoIterator<Item = &'a TensorSpec>, index: usize) -> Range<usize> {
    let counts = tensors.into_iter().take(index + 1).map(|tensor| 2 * tensor.encoding.layout.ciphertexts());
    counts.fold(0..0, |before, count| before.end..before.end + count)
}
