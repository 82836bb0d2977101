//! The benchmarks: single operations that enter the pipeline at the ckks IR, with given parameters.

use cer_bundle::clear::Tensor;
use cer_bundle::files::{Bundle, Report};
use cer_bundle::{ClientSpec, Domain, Encoding, Layout, Level, OutputSpec, TensorSpec, secure_bits};

use crate::Options;
use crate::ckks::chain::Primes;
use crate::ckks::levels::Ties;
use crate::ckks::{self, Function, Module, Op, Type};
use crate::graph::Site;
use crate::pipeline::finish;

const SCALE_BITS: u32 = 40;
/// Two terminal primes.
const BASE: (usize, usize) = (0, 2);
/// A result that is further than this from the exact one is wrong.
const TOLERANCE: f64 = 1.0 / 1024.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Of two ciphertexts, with its relinearisation and its rescale.
    Multiply,
    /// By one slot, to the left.
    Rotate,
}

/// One operation at the top of a chain with a 50-bit base and `depth` levels of 40 bits, on `N / 2` reals in -1 .. 1.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub name: &'static str,
    pub operation: Operation,
    log_n: u32,
    depth: u32,
    /// The primes in `P` and in a digit: as many as 128-bit security allows in the small ring, three digits in the large.
    special: usize,
    /// How many times it is run, unless the user says.
    pub runs: usize,
}

pub const WORKLOADS: [Workload; 4] = [
    Workload { name: "mul-small", operation: Operation::Multiply, log_n: 14, depth: 7, special: 3, runs: 51 },
    Workload { name: "rot-small", operation: Operation::Rotate, log_n: 14, depth: 7, special: 3, runs: 51 },
    Workload { name: "mul-large", operation: Operation::Multiply, log_n: 16, depth: 24, special: 12, runs: 11 },
    Workload { name: "rot-large", operation: Operation::Rotate, log_n: 16, depth: 24, special: 12, runs: 11 },
];

impl Workload {
    pub fn compile(&self, options: &Options) -> Bundle {
        let (top, site) = (Level(self.depth), Site::default());
        let (op, names, last): (_, &[&str], _) = match self.operation {
            Operation::Multiply => (Op::Mul, &["x", "y"], top.below()),
            Operation::Rotate => (Op::Rotate(1), &["x"], top),
        };
        let mut main = Function::new("main", names.len());
        let inputs: Vec<_> =
            (0..names.len()).map(|index| main.push(Op::Parameter(index), &[], Type::default(), site)).collect();
        main.results = vec![main.push(op, &inputs, Type::default(), site)];
        let mut module = Module::new(main, vec![self.name.into()]);
        ckks::levels::run(&mut module, &Ties { last, ..Ties::default() }).expect("nothing is fed back");
        ckks::lazy_moddown::run(&mut module, true);

        let chain =
            Primes::new(self.log_n).chain(top.index() + 1, SCALE_BITS, BASE, self.special).expect("there are primes");
        let (parameters, slots) = (&chain.parameters, chain.parameters.slots());
        let tensor = |name: &str, level| TensorSpec {
            name: name.into(),
            shape: vec![slots],
            range: Domain { lo: Tensor::scalar(-1.0), hi: Tensor::scalar(1.0) },
            encoding: Encoding { layout: Layout::new(slots, 0..slots), level, scale: parameters.scale(level) },
        };
        let spec = ClientSpec {
            parameters: parameters.clone(),
            public_key: chain.public_key(&[top]),
            keys: ckks::bind::keys(&module, &chain),
            inputs: names.iter().map(|name| tensor(name, top)).collect(),
            public_inputs: Vec::new(),
            outputs: vec![OutputSpec {
                tensor: tensor("result", last),
                within: TOLERANCE,
                zero_padded: true,
                like: None,
            }],
        };
        assert!(spec.log_pq() <= secure_bits(self.log_n), "every workload has 128-bit security");
        ckks::bind::run(&mut module, spec.parameters.clone(), spec.keys.clone());
        let report = Report { predicted_errors: vec![TOLERANCE], key_switches: 1, ..Report::default() };
        finish(&module, spec, report, options, &mut |_, _| {}).expect("the workloads compile")
    }

    /// What it computes, in the clear.
    pub fn expected(&self, inputs: &[Tensor]) -> Vec<f64> {
        match self.operation {
            Operation::Multiply => inputs[0].zip(&inputs[1], |x, y| x * y).into_data(),
            Operation::Rotate => ckks::slots::rotate(inputs[0].data(), 1),
        }
    }
}
