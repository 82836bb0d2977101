//! A bundle: `client.json`, `kernels.cu`, and `plan.bin`, which has the plan, the weights and a hash of the other two.

use std::borrow::Cow;
use std::collections::{BinaryHeap, HashMap};
use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::client::{self, CLIENT};
use super::{Folder, Kind, Reader, Source, Writer, refuse, text};
use crate::clear::{Tensor, shape};
use crate::encoding::WEIGHTS;
use crate::plan::Plan;
use crate::{
    Accelerator, Basis, ClearNode, ClearProgram, ClientSpec, Error, Guard, IndexMap, KlssKey, Level, OutputSpec,
    Parameters, Plaintext, Promise, TensorSpec, require,
};

const KERNELS: &str = "kernels.cu";
const PLAN: &str = "plan.bin";
/// Trimming takes at most this share of an output's `within`, and at most so many times the plan's own error. Each halving
/// costs a bit of each coefficient.
const TRIMMED_SHARE: f64 = 1.0 / 16.0;
const TRIMMED_GROWTH: f64 = 4.0;

/// What the compiler knows of a program, and its plan does not say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Whether the promise rests on sample inputs, and not on analysis alone.
    pub calibrated: bool,
    /// A bound on the error of each output, before it is trimmed.
    pub predicted_errors: Vec<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<Guard>,
    /// For each output, a step of which it is a multiple, if its error is small enough to round to that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Option<f64>>,
    /// The gaps and limits that the compiler chose, in words for the user.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chosen: Vec<String>,
    pub key_switches: usize,
    /// For each level with switches that could take either method.
    pub levels: Vec<LevelCosts>,
    pub bootstraps: Vec<Refreshed>,
    pub machine: String,
    /// That of the machine, such as 90 for `sm_90`, if it is a GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_architecture: Option<u32>,
    /// Of one run, which takes a whole group of samples.
    pub modelled_seconds: f64,
    /// About how many times less a sample would cost, if enough of them shared ciphertexts. 0 where that is not known.
    #[serde(default)]
    pub batch_gain: f64,
    /// For a plan of several devices, what it would take on one, unless it is too large to plan twice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsplit_seconds: Option<f64>,
    /// The machine, if it is one that the simulator can build.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accelerator: Option<Accelerator>,
    /// The hash of [`Bundle::account`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
}

impl Report {
    fn check(&self) -> Result<(), String> {
        self.accelerator.iter().try_for_each(Accelerator::check)?;
        self.guards.iter().try_for_each(Guard::check)?;
        let counted = self.levels.iter().all(|level| level.klss_switches <= level.switches.min(u32::MAX as usize));
        let placed = self.bootstraps.iter().all(|bootstrap| !bootstrap.sites.is_empty());
        require(counted && placed, "the report is not one of a run")
    }

    /// What is printed of it.
    fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        let sites = self.bootstraps.iter_mut().flat_map(|bootstrap| &mut bootstrap.sites);
        sites.chain(&mut self.chosen).chain([&mut self.machine])
    }
}

/// The key switches of one run at one level, and what the cost model makes of all of them under each method.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LevelCosts {
    pub level: Level,
    pub limbs: usize,
    pub digits: usize,
    pub switches: usize,
    pub klss_switches: usize,
    pub hybrid_seconds: f64,
    /// `None` where the list of primes has no room for the auxiliary ones.
    pub klss_seconds: Option<f64>,
}

/// One bootstrap of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refreshed {
    /// For each of its one or two ciphertexts, the source position and call chain of the value.
    pub sites: Vec<String>,
    /// The period of their slots.
    pub slots: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bundle {
    pub spec: ClientSpec,
    /// Its arguments are both polynomials of each ciphertext of each input in turn, and its results those of each output and
    /// then of each guard. Its keys are the client's, each with no limbs if only KLSS uses it, and then the KLSS keys.
    pub plan: Plan,
    pub klss: Vec<KlssKey>,
    pub clear: ClearProgram,
    pub plaintexts: Vec<Plaintext>,
    pub cuda: String,
    pub report: Report,
    /// The bytes of [`super::ACCOUNT`], in a bundle that was just compiled. [`Bundle::read`] leaves that file alone.
    pub account: Option<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
struct Header<'a> {
    /// The checksum in `client.json`, and the hash of `kernels.cu`.
    client: String,
    kernels: String,
    report: Cow<'a, Report>,
    /// The shape of each stored tensor; its `f64`s are a record.
    tensors: Vec<Vec<usize>>,
    clear: Cow<'a, ClearProgram>,
    plaintexts: Cow<'a, [Plaintext]>,
    /// The index maps, and which of them each plaintext has.
    maps: Vec<Arc<IndexMap>>,
    map_of: Vec<usize>,
    plan: Cow<'a, Plan>,
    klss: Cow<'a, [KlssKey]>,
}

/// Version 1 stored only the machine's name. These were its built-in GPUs.
fn architecture_in_version_1(machine: &str) -> Option<u32> {
    match machine {
        "a100" => Some(80),
        "h100" | "h200" => Some(90),
        "rtx5090" => Some(120),
        _ => None,
    }
}

pub(super) fn hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..32].into()
}

impl Bundle {
    /// Refuses a place that holds something other than nothing, or an older bundle.
    pub fn require_place(path: &Path) -> Result<(), Error> {
        let occupied = fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some());
        if path.is_file() || occupied && !matches!(Kind::of(&path.join(PLAN)), Ok(Some(Kind::Plan))) {
            return Err(refuse(path, "it exists and is not a bundle, so it is left alone; name another place"));
        }
        Ok(())
    }

    /// Replaces an older bundle's own files. Anything else in its folder stays.
    pub fn write(&self, path: &Path) -> Result<(), Error> {
        Self::require_place(path)?;
        let folder = Folder::at(path)?;
        let (client_json, client) = client::print(&self.spec);
        let mut maps = Vec::new();
        let mut numbers = HashMap::new();
        let number = |plain: &Plaintext| {
            *numbers.entry(plain.recipe.map.clone()).or_insert_with(|| {
                maps.push(plain.recipe.map.clone());
                maps.len() - 1
            })
        };
        let header = Header {
            map_of: self.plaintexts.iter().map(number).collect(),
            maps,
            client,
            kernels: hash(self.cuda.as_bytes()),
            report: Cow::Borrowed(&self.report),
            tensors: self.clear.tensors.iter().map(|tensor| tensor.shape().to_vec()).collect(),
            clear: Cow::Borrowed(&self.clear),
            plaintexts: Cow::Borrowed(&self.plaintexts),
            plan: Cow::Borrowed(&self.plan),
            klss: Cow::Borrowed(&self.klss),
        };
        let mut plan = Writer::new(folder.file(PLAN)?, Kind::Plan, &header, header.tensors.len())?;
        self.clear.tensors.iter().try_for_each(|tensor| plan.record(bytemuck::cast_slice(tensor.data())))?;
        let mut files = vec![plan.finish()];
        for (name, text) in [(CLIENT, &client_json), (KERNELS, &self.cuda)] {
            let mut file = folder.file(name)?;
            file.append(text.as_bytes())?;
            files.push(file);
        }
        files.extend(self.stage_account(&folder)?);
        files.extend(self.stage_weights(&folder, path)?);
        folder.commit(files)?;
        if !self.clear.mapped.is_empty() {
            fs::create_dir_all(path.join(WEIGHTS)).map_err(|error| refuse(path, error))?;
        }
        Ok(())
    }

    /// The bound on the error of each output that has one.
    pub fn predicted_errors(&self) -> impl Iterator<Item = (&OutputSpec, f64)> {
        let errors = self.report.predicted_errors.iter().enumerate();
        let errors = errors.map(|(index, error)| error + self.trim_error(index).unwrap_or(0.0));
        self.spec.outputs.iter().zip(errors).filter(|_| !self.spec.is_nominal())
    }

    /// What [trimming](crate::trim) may add to the error of an output. `None` for one that stays whole: it may be fed back, or
    /// nothing sure is known of its error.
    pub fn trim_error(&self, index: usize) -> Option<f64> {
        let output = &self.spec.outputs[index];
        let error = self.report.predicted_errors[index];
        // A value on a grid must stay nearest to its own point.
        let step = self.report.steps.get(index).copied().flatten().unwrap_or(f64::INFINITY);
        let most = output.within.min(step / 2.0);
        let spare = ((most - error) / 2.0).min(TRIMMED_SHARE * most).min(TRIMMED_GROWTH * error);
        let is_bounded = matches!(self.spec.promise, Promise::Analysed | Promise::Calibrated);
        (spare > 0.0 && is_bounded && output.like.is_none()).then_some(spare)
    }

    /// For each plaintext, whether it is made from mapped weights.
    pub fn mapped_plaintexts(&self) -> Vec<bool> {
        let nodes = self.clear.made_from(|input| input >= self.spec.public_inputs.len());
        self.plaintexts.iter().map(|plain| plain.recipe.source.is_some_and(|source| nodes[source.index()])).collect()
    }

    /// Of those plaintexts in one pass, encoded.
    pub fn mapped_bytes(&self) -> u64 {
        let mapped = self.plan.plaintexts.iter().zip(self.mapped_plaintexts()).filter(|(_, mapped)| *mapped);
        mapped.map(|(size, _)| 4 * u64::from(size.limbs) * (self.spec.parameters.n() >> size.shift) as u64).sum()
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        if !path.join(PLAN).exists() {
            let what = if path.exists() { format!("it has no {PLAN}") } else { "there is no such folder".into() };
            return Err(refuse(path, format!("it is not a bundle: {what}; `cer compile PROGRAM -o BUNDLE` makes one")));
        }
        let (mut reader, header) = Reader::open::<Header>(&path.join(PLAN), Kind::Plan)?;
        let (spec, checksum) = client::read(&path.join(CLIENT))?;
        // A checkout on Windows may have changed its line ends.
        let cuda = text(&Source::open(&path.join(KERNELS))?.to_vec()?).replace("\r\n", "\n");
        for (name, found, expected) in
            [(CLIENT, checksum, header.client), (KERNELS, hash(cuda.as_bytes()), header.kernels)]
        {
            if found != expected {
                return Err(refuse(&path.join(name), format!("it is not the one that was compiled with this {PLAN}")));
            }
        }
        let mut clear = header.clear.into_owned();
        clear.mapped.iter_mut().try_for_each(|mapped| mapped.root(path)).map_err(|cause| reader.damaged(&cause))?;
        for (record, dims) in header.tensors.into_iter().enumerate() {
            let count = shape::checked_len(&dims).map_err(|cause| reader.damaged(&cause))?;
            let tensor = Tensor::new(dims, reader.items(record, count)?);
            require(tensor.is_finite(), "a weight is not a finite number").map_err(|cause| reader.damaged(&cause))?;
            clear.tensors.push(Arc::new(tensor));
        }
        let mut plan = header.plan.into_owned();
        let mut plaintexts = header.plaintexts.into_owned();
        for (at, plain) in plaintexts.iter_mut().enumerate() {
            let map = header.map_of.get(at).and_then(|&number| header.maps.get(number));
            plain.recipe.map = map.ok_or_else(|| reader.damaged("a plaintext has no index map"))?.clone();
        }
        let klss = header.klss.into_owned();
        let mut report = header.report.into_owned();
        report.gpu_architecture = report.gpu_architecture.or(architecture_in_version_1(&report.machine));
        // These are shown, so nothing in them is left to steer a terminal.
        report.texts().chain(&mut plan.sites).for_each(|text| *text = text.replace(char::is_control, " "));
        let bundle = Self { spec, plan, klss, clear, plaintexts, cuda, report, account: None };
        bundle.check().map_err(|cause| reader.damaged(&cause))?;
        Ok(bundle)
    }

    /// The client's, with the plan's auxiliary primes.
    pub fn parameters(&self) -> Parameters {
        self.spec.parameters.with_primes(&self.plan.auxiliary)
    }

    /// What a loaded model computes in the clear, beside the stored weights. A few operations can ask for gigabytes.
    pub fn clear_bytes(&self) -> u64 {
        let sizes = self.clear.sizes(self.spec.public_inputs.iter().map(|input| &input.shape)).unwrap_or_default();
        let made = self.clear.nodes.iter().zip(sizes).filter(|(node, _)| !matches!(node, ClearNode::Stored(_)));
        made.map(|(_, elements)| 8 * elements as u64).sum()
    }

    fn check_keys(&self, parameters: &Parameters) -> Result<(), String> {
        let keys = &self.spec.keys;
        let mut limbs = self.plan.keys.iter().map(|&limbs| limbs as usize);
        for key in &self.klss {
            key.check(parameters, keys, self.spec.parameters.primes.len())?;
            // Each prime of the key is in a window that it serves, and there its auxiliary primes must suffice.
            let windows = parameters.levels.iter().map(|level| level.window);
            let served = windows.filter(|&own| key.basis().covers(own) && key.suffices(parameters, keys, own));
            let is_enough = served.chain([keys[key.source].special]).collect::<Basis>() == key.basis();
            require(is_enough, "a KLSS key has too few auxiliary primes")?;
        }
        let hybrid = keys.iter().all(|key| limbs.next().is_some_and(|limbs| limbs == key.limbs() || limbs == 0));
        require(hybrid && limbs.eq(self.klss.iter().map(|key| key.limbs(keys))), "the plan has other keys")
    }

    /// Checks that the parts agree. [`crate::plan::Schedule::new`] checks the plan itself.
    pub fn check(&self) -> Result<(), String> {
        let Self { spec, plan, .. } = self;
        spec.check()?;
        let parameters = &self.parameters();
        parameters.check()?;
        self.report.check()?;
        // A plan for several devices lists each one's primes together.
        let sorted = |primes: &[u32]| BinaryHeap::from(primes.to_vec()).into_sorted_vec();
        let reordered = !plan.ranks.is_empty() && sorted(&plan.primes) == sorted(&parameters.primes);
        let same = reordered || plan.primes == parameters.primes;
        require(plan.log_n == parameters.log_n && same, "the plan has other primes")?;
        self.check_keys(parameters)?;
        let halves = |TensorSpec { encoding, .. }: &TensorSpec| {
            std::iter::repeat_n(parameters.window(encoding.level).len() as u32, 2 * encoding.layout.ciphertexts())
        };
        let main = plan.functions.last().ok_or("the plan is empty")?;
        let inputs = spec.inputs.iter().flat_map(halves).eq(main.arguments.iter().copied());
        let guards = std::iter::repeat_n(parameters.window(Guard::LEVEL).len() as u32, 2 * self.report.guards.len());
        let results = spec.outputs.iter().flat_map(|output| halves(&output.tensor)).chain(guards);
        let outputs = results.eq(main.results.iter().copied());
        require(inputs && outputs, "the plan has other inputs or outputs")?;
        require(self.report.predicted_errors.len() == spec.outputs.len(), "the report has other outputs")?;
        require(self.plaintexts.len() == plan.plaintexts.len(), "the plan has other plaintexts")?;
        let is_like = |output: &OutputSpec, input: &TensorSpec| {
            output.like.as_ref() == Some(&input.name) && output.tensor.encoding == input.encoding
        };
        let feeds_itself = matches!(&spec.outputs[..], [only] if spec.inputs.iter().any(|input| is_like(only, input)));
        require(self.clear.repeats == 0 || feeds_itself, "the plan cannot run on its own result")?;
        let sizes = self.clear.sizes(spec.public_inputs.iter().map(|input| &input.shape))?;
        self.plaintexts
            .iter()
            .zip(&plan.plaintexts)
            .try_for_each(|(plain, &size)| plain.check(parameters, spec.lanes(), &sizes, size))
    }
}
