//! The cost model. A machine is data, and each primitive takes the longer of its compute time and its memory time.

pub(crate) mod batch;
mod cache;
mod gpu;
pub mod instructions;
mod keys;
mod links;
mod live;
mod prices;
pub(crate) mod relative;
mod timeline;

use std::collections::BTreeMap;
use std::path::Path;

use cer_bundle::Accelerator;
use cer_bundle::files::text;
use cer_bundle::plan::{Body, Kernel, Op, Region, Row, Split, Work};
use serde::{Deserialize, Serialize};

pub use gpu::{Estimate, Gpu};
pub use keys::{KeyPrice, Thrift};
pub use live::{live_bytes, live_profile};
pub use prices::{CostTable, Expense, KlssPrices, Prices};
pub use timeline::Order;

/// A butterfly, and a modular reduction, in multiply-adds.
const BUTTERFLY: f64 = 3.5;
const REDUCTION: f64 = 2.5;
/// A sum or a difference of residues, in multiply-adds.
const ADDITION: f64 = 0.75;
/// A term of a matrix product, whose operands are in registers.
const MATRIX_TERM: f64 = 0.5;
/// The share of the hybrid time that KLSS must stay below, since its keys take memory and time to derive. On a CPU its
/// lifted digits also leave the cache between two groups, which the model does not see.
const KLSS_MARGIN: f64 = 0.96;
const KLSS_MARGIN_ON_A_CPU: f64 = 0.88;
/// A plan whose own keys and plaintexts take this share of the memory counts as twice as slow. The rest is for those
/// of the bootstrap, for the ciphertexts, and for the user's other work.
const AMPLE_SHARE: f64 = 0.29;

const BUILT_IN: [&str; 7] = [
    include_str!("../../machines/cpu.json"),
    include_str!("../../machines/a100.json"),
    include_str!("../../machines/h100.json"),
    include_str!("../../machines/h100-pcie.json"),
    include_str!("../../machines/h200.json"),
    include_str!("../../machines/rtx5090.json"),
    include_str!("../../machines/u280.json"),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    pub name: String,
    /// Products of two words, added to a 64-bit sum. An accelerator's file leaves out this and the next three.
    #[serde(default)]
    pub multiply_adds_per_second: f64,
    #[serde(default)]
    pub bytes_per_second: f64,
    #[serde(default)]
    pub seconds_per_launch: f64,
    /// What a split, the keys and the plaintexts should fit. With none, no switch takes KLSS unless it is asked for.
    #[serde(default)]
    pub memory_bytes: u64,
    /// The most that the launches of one batch of horizontal fusion write.
    pub batch_bytes: u64,
    /// The most primes in `P`, and so in a digit, where there is a bootstrap. Its keys may then have any size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub most_special_primes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<Gpu>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accelerator: Option<Accelerator>,
    /// Where each constant comes from, by the name of its field, such as `gpu.l2_bytes`.
    #[serde(default)]
    pub sources: BTreeMap<String, String>,
}

impl Default for Machine {
    fn default() -> Self {
        Self::find("cpu").expect("it is built in")
    }
}

impl Machine {
    pub fn known() -> [Self; BUILT_IN.len()] {
        BUILT_IN.map(|json| Self::parse(json).expect("the built-in machines are sound"))
    }

    pub fn built_in(name: &str) -> Option<Self> {
        Self::known().into_iter().find(|machine| machine.name == name)
    }

    /// A built-in machine, or the one in a JSON file.
    pub fn find(name: &str) -> Result<Self, String> {
        if let Some(machine) = Self::built_in(name) {
            return Ok(machine);
        }
        if Path::new(name).extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("json")) {
            let names = Self::known().map(|machine| machine.name).join(", ");
            return Err(format!("there is no machine `{name}`; name one of {names}, or a .json file"));
        }
        Self::read(Path::new(name))
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        let bytes = std::fs::read(path).map_err(|error| error.to_string());
        bytes.and_then(|bytes| Self::parse(&text(&bytes))).map_err(|cause| format!("{}: {cause}", path.display()))
    }

    fn parse(json: &str) -> Result<Self, String> {
        let mut machine: Self = serde_json::from_str(json).map_err(|error| error.to_string())?;
        if let Some(accelerator) = machine.accelerator {
            let rates = [machine.multiply_adds_per_second, machine.bytes_per_second, machine.seconds_per_launch];
            if machine.gpu.is_some() || machine.memory_bytes > 0 || rates != [0.0; 3] {
                return Err(
                    "beside `accelerator` it may have only `name`, `batch_bytes` and `most_special_primes`".into()
                );
            }
            machine.multiply_adds_per_second = 2.0 * f64::from(accelerator.compute_units) * accelerator.hertz;
            (machine.bytes_per_second, machine.memory_bytes) =
                (accelerator.hbm_bytes_per_second, accelerator.hbm_bytes);
        }
        machine.check().map(|()| machine)
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        self.accelerator.iter().try_for_each(Accelerator::check)?;
        if self.most_special_primes.is_some_and(|most| most < 3) {
            return Err("a bootstrap needs `most_special_primes` of at least 3".into());
        }
        let sound = self.multiply_adds_per_second >= 1.0 && self.bytes_per_second >= 1.0;
        if sound && self.seconds_per_launch >= 0.0 && self.gpu.as_ref().is_none_or(Gpu::is_sound) {
            Ok(())
        } else {
            Err("its rates, such as `multiply_adds_per_second` and `bytes_per_second`, must be positive".into())
        }
    }

    /// The bytes of memory, where the machine's file gives any.
    pub(crate) fn memory(&self) -> u64 {
        if self.memory_bytes > 0 { self.memory_bytes } else { u64::MAX }
    }

    /// The bytes that a program's own rotation keys should fit.
    pub(crate) fn room_for_keys(&self) -> u64 {
        self.memory() / 4
    }

    /// The share of the hybrid time that KLSS must stay below.
    pub fn klss_margin(&self) -> f64 {
        if self.gpu.is_some() || self.accelerator.is_some() { KLSS_MARGIN } else { KLSS_MARGIN_ON_A_CPU }
    }

    /// Seconds for work that is given for each coefficient of a ring.
    fn seconds(&self, log_n: u32, multiply_adds: f64, words: f64) -> f64 {
        // Half of a product's words are a key or a plaintext. Only a CPU has no room on chip for the rest.
        let words = if self.gpu.is_some() || self.accelerator.is_some() { words / 2.0 } else { words };
        f64::from(1 << log_n) * (multiply_adds / self.multiply_adds_per_second).max(4.0 * words / self.bytes_per_second)
    }

    pub fn transforms(&self, log_n: u32, limbs: usize) -> f64 {
        if let Some(gpu) = &self.gpu {
            return limbs as f64 * gpu.transform(self, log_n) + 2.0 * self.seconds_per_launch;
        }
        if let Some(accelerator) = &self.accelerator {
            // Two limbs share a word, and the network permutes one pair while the units compute on another.
            let passes = (accelerator.passes(log_n).len() << log_n) / accelerator.lanes(log_n);
            let network = passes as f64 / accelerator.hertz / 2.0;
            return limbs as f64 * network.max(self.seconds(log_n, f64::from(log_n) / 2.0, 0.0));
        }
        limbs as f64 * self.seconds(log_n, transform_work(log_n), 2.0)
    }

    fn conversion(&self, log_n: u32, from: usize, to: usize) -> f64 {
        if let Some(gpu) = &self.gpu {
            return gpu.conversion(self, log_n, from, to) + self.seconds_per_launch;
        }
        if self.accelerator.is_some() {
            return self.seconds(log_n, ((to + 1) * from) as f64, 0.0);
        }
        self.rough_conversion(log_n, from, to)
    }

    /// One row on an accelerator, whose scratchpad is taken to hold all but the keys and the plaintexts.
    fn accelerated(&self, log_n: u32, body: &Body, row: &Row) -> f64 {
        let work = |op: &Op| match op {
            Op::Dot(terms) => terms.len(),
            Op::Weighted(_) => body.matrix().map_or(0, |matrix| matrix.sources),
            Op::Add(..) | Op::Sub(..) | Op::Neg(_) => 1,
            _ => 0,
        };
        let fetched = row.operands.iter().filter(|place| place.region != Region::Pool);
        let words: f64 = fetched.map(|place| 2.0 / f64::from(1 << place.shift)).sum();
        let transforms = self.transforms(log_n, usize::from(body.transform().is_some()));
        transforms + self.seconds(log_n, body.ops.iter().map(work).sum::<usize>() as f64, words)
    }

    /// One run on GPUs, with its parts.
    pub fn estimate(&self, split: &Split, order: Order) -> Option<Estimate> {
        self.gpu.as_ref().map(|gpu| gpu.estimate(self, split, order))
    }

    /// One run: as a graph on each GPU, and else with its launches one after another.
    pub fn run(&self, split: &Split) -> f64 {
        self.spans(split).iter().flatten().map(|span| span[1]).fold(0.0, f64::max)
    }

    /// When each launch of that run starts and ends: for each rank on GPUs, and else for [`Split::whole`].
    pub fn spans(&self, split: &Split) -> Vec<Vec<[f64; 2]>> {
        if let Some(estimate) = self.estimate(split, Order::Graph) {
            return estimate.spans;
        }
        let schedule = split.whole();
        let log_n = split.whole().log_n();
        let launch = |launch: &cer_bundle::plan::Launch| match (&schedule.kernels()[launch.kernel], &launch.work) {
            (Kernel::Limbs(body), Work::Rows(rows)) if self.accelerator.is_some() => {
                rows.iter().map(|row| self.accelerated(log_n, body, row)).sum()
            }
            (Kernel::Limbs(body), Work::Rows(rows)) => {
                let words = (schedule.traffic(launch) >> (log_n + 2)) as f64;
                self.rough_rows(log_n, body, rows.len(), words)
            }
            (_, Work::Jobs(jobs)) => {
                jobs.iter().map(|job| self.conversion(log_n, job.sources.len(), job.targets.len())).sum()
            }
            _ => unreachable!("rows are made from a body, and a whole schedule has no collective"),
        };
        let next =
            |now: &mut f64, each| Some([std::mem::replace(now, *now + (launch(each) + self.seconds_per_launch)), *now]);
        vec![schedule.launches().iter().scan(0.0, next).collect()]
    }

    /// By arithmetic and memory alone, to compare parts of a program that have no schedule yet. `words` is of all the
    /// rows, for each coefficient.
    pub(crate) fn rough_rows(&self, log_n: u32, body: &Body, rows: usize, words: f64) -> f64 {
        self.seconds(log_n, rows as f64 * body_work(body, log_n), words)
    }

    pub(crate) fn rough_conversion(&self, log_n: u32, from: usize, to: usize) -> f64 {
        self.seconds(log_n, to as f64 * (from as f64 + REDUCTION), (from + to) as f64)
    }
}

fn transform_work(log_n: u32) -> f64 {
    f64::from(log_n) / 2.0 * BUTTERFLY
}

fn body_work(body: &Body, log_n: u32) -> f64 {
    let work = |op: &Op| match op {
        Op::Dot(terms) => terms.len() as f64 + REDUCTION,
        Op::Add(..) | Op::Sub(..) | Op::Neg(_) => ADDITION,
        Op::Transform(..) => transform_work(log_n),
        Op::Weighted(_) => body.matrix().map_or(0.0, |matrix| matrix.sources as f64 * MATRIX_TERM) + REDUCTION,
        _ => 0.0,
    };
    body.ops.iter().map(work).sum()
}
