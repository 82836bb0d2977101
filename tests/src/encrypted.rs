//! A program's five steps, in memory, with seeded keys.

use cer_bundle::Accelerator;
use cer_bundle::clear::Tensor;
use cer_bundle::files::{Bundle, Seeded};
use cer_client::{Encryptor, Garbled, Generator, SecretKey};
use cer_compiler::tensor::Program;
use cer_compiler::{Compiled, Options, compile};
use cer_kernels::simd::Simd;
use cer_runtime::{Backend, DeviceError, LoadedKeys, LoadedModel, Request};

use cer_steps::flags::{Flag, Received};

pub fn one_thread() -> Backend {
    Backend::Cpu { simd: Simd::widest(), threads: 1 }
}

/// The smallest ring that holds the tensors, which is quick and not secure.
pub fn test_ring() -> Options {
    Options { insecure_test_ring: true, account: true, ..Options::default() }
}

pub fn parse(source: &str) -> Program {
    cer_compiler::front::elaborate_text("test.cer", source, &[])
        .unwrap_or_else(|error| panic!("{error}\nin:\n{source}"))
}

pub fn build(program: &Program, options: &Options) -> Compiled {
    compile(program.clone(), options, &mut |_, _| {}).unwrap_or_else(|error| panic!("{error}"))
}

/// Asserts that no guard is raised.
pub fn simulate(compiled: &Compiled, program: &Program, inputs: &[Tensor], seed: u64) -> Vec<Tensor> {
    let run = compiled.simulate(&program.inputs_of(true, inputs), &program.inputs_of(false, inputs), seed);
    assert!(!run.raised.contains(&true), "{:?} of {:?} are raised", run.raised, compiled.bundle.report.guards);
    run.outputs
}

/// Keys and one sample's inputs, for any bundle with the same client.
pub struct Client {
    pub secret: SecretKey,
    keys: Vec<Seeded>,
    ciphertexts: Vec<Vec<u32>>,
    public: Vec<Tensor>,
}

impl Client {
    pub fn new(bundle: &Bundle, program: &Program, inputs: &[Tensor], seed: u64) -> Self {
        let spec = &bundle.spec;
        let generator = &mut Generator::insecure_from_seed(seed);
        let secret = SecretKey::generate(&spec.parameters, generator);
        let keys = spec.keys.iter().map(|key| secret.switching_key(key, generator)).collect();
        let encryptor = Encryptor::with_public_key(&spec.parameters, secret.public_key(spec, generator));
        let values = spec.inputs.iter().zip(program.inputs_of(true, inputs));
        let ciphertexts = values.map(|(input, value)| encryptor.encrypt(input, &value, generator)).collect();
        Self { secret, keys, ciphertexts, public: program.inputs_of(false, inputs) }
    }

    /// The words of each output, and then of each guard.
    pub fn run(&self, bundle: &Bundle, backend: Backend) -> Vec<Vec<u32>> {
        self.run_in(bundle, LoadedModel::new(bundle, backend, &|_, _| {}).unwrap())
    }

    /// As [`Client::run`], on a simulated accelerator.
    pub fn run_simulated(&self, bundle: &Bundle, accelerator: &Accelerator) -> Vec<Vec<u32>> {
        self.run_in(bundle, cer_simulator::open(bundle, accelerator, &|_, _| {}).unwrap().0)
    }

    pub fn run_in(&self, bundle: &Bundle, mut model: LoadedModel) -> Vec<Vec<u32>> {
        let keys = self.load_keys(bundle, &mut model).unwrap();
        self.run_request(bundle, Request::new(&mut model, &keys).unwrap())
    }

    pub fn load_keys(&self, bundle: &Bundle, model: &mut LoadedModel) -> Result<LoadedKeys, DeviceError> {
        let key = |index: usize| Ok(Seeded { seed: self.keys[index].seed, words: self.keys[index].words.clone() });
        model.load_keys(&bundle.spec, self.secret.owner(), key)
    }

    /// As [`Client::run`], on a model that is loaded already.
    pub fn run_request(&self, bundle: &Bundle, mut request: Request) -> Vec<Vec<u32>> {
        self.ciphertexts.iter().enumerate().for_each(|(index, words)| request.set_input(index, words).unwrap());
        request.set_public(&self.public).unwrap();
        request.run().unwrap();
        let mut results: Vec<_> = (0..bundle.spec.outputs.len()).map(|index| request.output(index).unwrap()).collect();
        results.extend((0..bundle.report.guards.len()).map(|index| request.guard(index).unwrap()));
        results
    }

    pub fn try_decrypt(&self, bundle: &Bundle, results: &[Vec<u32>]) -> Result<Vec<Tensor>, Garbled> {
        bundle.spec.outputs.iter().zip(results).map(|(output, words)| self.secret.decrypt(output, words)).collect()
    }

    /// Asserts that nothing is flagged.
    pub fn decrypt(&self, bundle: &Bundle, results: &[Vec<u32>]) -> Vec<Tensor> {
        let (outputs, flags) = self.receive(bundle, results);
        assert_eq!(flags, []);
        outputs
    }

    /// The outputs as they came, and their flags.
    pub fn receive(&self, bundle: &Bundle, results: &[Vec<u32>]) -> (Vec<Tensor>, Vec<Flag>) {
        let outputs = bundle.spec.outputs.iter().zip(results);
        let (values, faults): (Vec<_>, Vec<_>) =
            outputs.map(|(own, words)| self.secret.decrypt_group(own, None, words, 1)).unzip();
        let values = values.concat();
        let guards = bundle.report.guards.iter().zip(&results[values.len()..]);
        let received = Received {
            sample: None,
            has_neighbours: false,
            outputs: bundle.spec.outputs.iter().map(|output| &*output.tensor.name).zip(faults).collect(),
            raised: guards
                .filter(|(guard, words)| self.secret.is_raised(&bundle.spec, guard, words)[0])
                .map(|both| both.0)
                .collect(),
        };
        (values, received.flags())
    }
}

/// The largest difference between two tensors of one shape.
pub fn distance(a: &Tensor, b: &Tensor) -> f64 {
    assert_eq!(a.shape(), b.shape());
    a.data().iter().zip(b.data()).map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap_or(0.0)
}

/// Asserts that each result is within the bound that the compiler proved, and that bound within the promise.
pub fn assert_promise(bundle: &Bundle, results: &[Tensor], expected: &[Tensor]) {
    assert_bounds(bundle, &bundle.report.predicted_errors, results, expected);
}

/// The same for results that came in a file, and so may be trimmed.
pub fn assert_promise_of_file(bundle: &Bundle, results: &[Tensor], expected: &[Tensor]) {
    assert_bounds(bundle, &Vec::from_iter(bundle.predicted_errors().map(|(_, bound)| bound)), results, expected);
}

fn assert_bounds(bundle: &Bundle, bounds: &[f64], results: &[Tensor], expected: &[Tensor]) {
    assert_eq!(results.len(), expected.len());
    for (index, output) in bundle.spec.outputs.iter().enumerate() {
        let error = distance(&results[index], &expected[index]);
        let bound = bounds[index];
        assert!(
            error <= bound && bound <= output.within,
            "`{}` is off by {error:e}, with a bound of {bound:e}",
            output.tensor.name
        );
    }
}
