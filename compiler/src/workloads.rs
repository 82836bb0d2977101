//! Single operations, which enter the pipeline at the ckks IR with given parameters: the benchmarks here, and those of
//! the library in [`Singles`].

mod context;
mod single;

use cer_bundle::clear::Tensor;
use cer_bundle::files::{Bundle, Refreshed, Report};
use cer_bundle::{ClientSpec, Domain, Encoding, Layout, Level, OutputSpec, Parameters, TensorSpec, secure_bits};

pub use context::Wishes;
pub use single::{Clear, Single, Singles};

use crate::bootstrap::costs::PricedDesign;
use crate::bootstrap::design::{Goal, designs};
use crate::bootstrap::precision::noise_model;
use crate::bootstrap::{cheddar, expand};
use crate::ckks::chain::{Chain, Limits, MIN_SCALE_BITS, Primes};
use crate::ckks::levels::Ties;
use crate::ckks::{self, Function, Module, Op, Refresh, Type};
use crate::graph::Site;
use crate::pipeline::{self, BoundModule};
use crate::stage::unseen;
use crate::tensor::Diagnostic;
use crate::{KeySwitch, Options, Pass, search};

const SCALE_BITS: u32 = 40;
/// Two terminal primes.
const BASE: (usize, usize) = (0, 2);
/// The bootstrap is designed for this error at one deviation of its worst slot, which is about 19 bits on average.
const BOOTSTRAP_ERROR: f64 = 1.0 / (1 << 17) as f64;
/// A result that is further than this from the exact one is wrong.
const TOLERANCE: f64 = 1.0 / 1024.0;
/// The same at the scale of a [`Ladder`], where the noise of many digits shows.
const LADDER_TOLERANCE: f64 = 1.0 / 16.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Of two ciphertexts, with its relinearisation and its rescale.
    Multiply,
    /// By one slot, to the left.
    Rotate,
    /// From the lowest level that it takes, to `depth` levels above that.
    Bootstrap,
    /// Of two ciphertexts at once, which hold as much as one with complex slots.
    BootstrapPair,
}

/// One operation at the top of a chain with a 50-bit base and `depth` levels of 40 bits, on `N / 2` reals in -1 .. 1.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub name: &'static str,
    pub operation: Operation,
    log_n: u32,
    depth: u32,
    /// The primes in `P` and in a digit: as many as 128-bit security allows in the small ring, three digits in the large.
    /// A bootstrap chooses its own.
    special: usize,
    /// How many times it is run, unless the user says.
    pub runs: usize,
}

pub const WORKLOADS: [Workload; 6] = [
    Workload { name: "mul-small", operation: Operation::Multiply, log_n: 14, depth: 7, special: 3, runs: 51 },
    Workload { name: "rot-small", operation: Operation::Rotate, log_n: 14, depth: 7, special: 3, runs: 51 },
    Workload { name: "mul-large", operation: Operation::Multiply, log_n: 16, depth: 24, special: 12, runs: 11 },
    Workload { name: "rot-large", operation: Operation::Rotate, log_n: 16, depth: 24, special: 12, runs: 11 },
    Workload { name: "bootstrap", operation: Operation::Bootstrap, log_n: 16, depth: 13, special: 0, runs: 3 },
    Workload { name: "bootstrap-pair", operation: Operation::BootstrapPair, log_n: 16, depth: 13, special: 0, runs: 3 },
];

/// A plan with the parameters and the passes of Cheddar's bootstrap. It can be costed, but computes nothing of use.
pub fn cheddar(options: &Options) -> Bundle {
    let disabled = [&options.disabled[..], &[Pass::CacheBatching, Pass::CoScheduling]].concat();
    let options = Options { disabled, key_switch: KeySwitch::Hybrid, ..options.clone() };
    let module = cheddar::module();
    let chain = cheddar::chain();
    bundle(module, &chain, &["x"], [Level(0), cheddar::LEVELS[0]], Vec::new(), &options).expect("it compiles")
}

/// One rotation at each level of a chain that has one more 30-bit prime at each.
pub struct Ladder(Chain);

impl Ladder {
    /// A digit has `digit` primes, and so has `P`.
    pub fn new(log_n: u32, levels: usize, digit: usize) -> Result<Self, Diagnostic> {
        let chain = Primes::new(log_n).chain(&vec![MIN_SCALE_BITS; levels], MIN_SCALE_BITS, (1, 0), digit);
        let refusal = || {
            let message = format!("a ring of 2^{log_n} has no secure chain of {levels} levels with digits of {digit}");
            Diagnostic::plain(message).help("take a larger ring, fewer levels or smaller digits")
        };
        chain.filter(|chain| chain.largest_band() <= secure_bits(log_n)).map(Self).ok_or_else(refusal)
    }

    /// Its key is for this level alone, which is above 0.
    pub fn compile(&self, level: Level, options: &Options) -> Result<Bundle, Diagnostic> {
        let module = single(Op::Rotate(1), 1, "key-switch", &Ties { last: level, ..Ties::default() });
        let mut bundle = bundle(module, &self.0, &["x"], [level; 2], Vec::new(), options)?;
        (bundle.spec.outputs[0].within, bundle.report.predicted_errors[0]) = (LADDER_TOLERANCE, LADDER_TOLERANCE);
        Ok(bundle)
    }
}

/// A levelled module that applies `op` to its inputs.
fn single(op: Op, inputs: usize, name: &str, ties: &Ties) -> Module {
    let mut main = Function::new("main", inputs);
    let site = Site::default();
    let inputs: Vec<_> = (0..inputs).map(|index| main.push(Op::Parameter(index), &[], Type::default(), site)).collect();
    let operands = inputs.chunks(if op == Op::Mul { 2 } else { 1 });
    main.results = operands.map(|args| main.push(op.clone(), args, Type::default(), site)).collect();
    let mut module = Module::new(main, vec![name.into()]);
    ckks::levels::run(&mut module, ties).expect("nothing is fed back");
    ckks::lazy_moddown::run(&mut module, true);
    module
}

impl Workload {
    fn chain(&self, options: &Options) -> Chain {
        if matches!(self.operation, Operation::Multiply | Operation::Rotate) {
            return Primes::new(self.log_n)
                .chain(&vec![SCALE_BITS; self.depth as usize], SCALE_BITS, BASE, self.special)
                .expect("there are primes");
        }
        let goal = Goal {
            log_n: self.log_n,
            scale_bits: SCALE_BITS,
            error: BOOTSTRAP_ERROR,
            tail: 1.0,
            is_calibrated: false,
            refreshes: vec![self.refresh()],
            output_bits: 0.0,
            limits: Limits::new(self.log_n, false),
        };
        bootstrapped(&goal, self.depth, options).expect("a design fits")
    }

    fn refresh(&self) -> Refresh {
        Refresh::ordinary(1 << (self.log_n - 1), 0)
    }

    pub fn compile(&self, options: &Options) -> Bundle {
        let chain = self.chain(options);
        let top = chain.parameters.top();
        let floor = Level(chain.parameters.top().0 - self.depth);
        let (op, names, [first, last]): (_, &[&str], _) = match self.operation {
            Operation::Multiply => (Op::Mul, &["x", "y"], [top, top.below()]),
            Operation::Rotate => (Op::Rotate(1), &["x"], [top, top]),
            Operation::Bootstrap => (Op::Bootstrap(self.refresh()), &["x"], [floor, top]),
            Operation::BootstrapPair => (Op::Bootstrap(self.refresh()), &["x", "y"], [floor, top]),
        };
        let mut module = single(op, names.len(), self.name, &Ties { last, bootstrap: [floor, top], ..Ties::default() });
        let model = noise_model(&chain, &module);
        let expand = |bootstrap| expand::run(&mut module, bootstrap, &model, &[], options.runs(Pass::Hoisting));
        let bootstraps = chain.parameters.bootstrap.as_ref().map_or(Vec::new(), expand);
        let bundle = bundle(module, &chain, names, [first, last], bootstraps, options).expect("the workloads compile");
        assert!(bundle.spec.is_secure(), "every workload has 128-bit security");
        bundle
    }

    /// What it computes, in the clear: the slots of each output in turn.
    pub fn expected(&self, inputs: &[Tensor]) -> Vec<f64> {
        match self.operation {
            Operation::Multiply => inputs[0].zip(&inputs[1], |x, y| x * y).into_data(),
            Operation::Rotate => ckks::slots::rotate(inputs[0].data(), 1),
            Operation::Bootstrap | Operation::BootstrapPair => inputs.iter().flat_map(Tensor::data).copied().collect(),
        }
    }
}

/// The chain with the quickest bootstrap that meets the goal and leaves `depth` levels.
fn bootstrapped(goal: &Goal, depth: u32, options: &Options) -> Option<Chain> {
    let designs = [1, 2].map(|passes| designs(goal, passes, false)).concat();
    let cost_table = options.cost_table(goal.log_n);
    let primes = Primes::new(goal.log_n);
    let all_priced = designs
        .iter()
        .filter_map(|design| PricedDesign::new(design, goal, Level(design.bootstrap.floor().0 + depth), &cost_table));
    let mut all_priced: Vec<_> = all_priced.collect();
    all_priced.sort_by(|a, b| a.seconds(goal, &cost_table).total_cmp(&b.seconds(goal, &cost_table)));
    all_priced.iter().find_map(|priced| priced.chain(goal, &primes, &cost_table))
}

/// A vector that fills one period of one ciphertext.
fn slots_at(parameters: &Parameters, name: &str, slots: usize, bound: f64, level: Level) -> TensorSpec {
    TensorSpec {
        name: name.into(),
        shape: vec![slots],
        range: Domain::around(bound),
        encoding: Encoding::new(Layout::new(slots, 0..slots), level, parameters.scale(level)),
    }
}

/// Of a levelled module, whose inputs arrive at `first` and whose results leave at `last`.
fn bundle(
    mut module: Module,
    chain: &Chain,
    inputs: &[&str],
    [first, last]: [Level; 2],
    bootstraps: Vec<Refreshed>,
    options: &Options,
) -> Result<Bundle, Diagnostic> {
    let parameters = &chain.parameters;
    let slots = chain.parameters.slots();
    let tensor = |name: &str, level| slots_at(parameters, name, slots, 1.0, level);
    let output =
        |name: &&str| OutputSpec { tensor: tensor(name, last), within: TOLERANCE, zero_padded: true, like: None };
    let spec = ClientSpec {
        parameters: parameters.clone(),
        public_key: chain.public_key(&[first]),
        keys: ckks::bind::keys(&module, chain),
        inputs: inputs.iter().map(|name| tensor(name, first)).collect(),
        public_inputs: Vec::new(),
        outputs: ["result", "partner"][..module.main().results.len()].iter().map(output).collect(),
        columns: Default::default(),
        labels: Vec::new(),
        promise: cer_bundle::Promise::Analysed,
        general: false,
    };
    ckks::bind::run(&mut module, spec.parameters.clone(), spec.keys.clone());
    let report = Report { predicted_errors: vec![TOLERANCE; spec.outputs.len()], bootstraps, ..Report::default() };
    finish(BoundModule { module, spec, report }, options)
}

fn finish(bound: BoundModule, options: &Options) -> Result<Bundle, Diagnostic> {
    let execution = search::execution::choose(&bound.module, u64::MAX, 0.0, options);
    pipeline::bundle(bound, &execution, options, &mut unseen).map(|(bundle, _)| bundle)
}
