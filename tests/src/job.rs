//! Many samples through a program's steps, in the files that the command writes.

use cer_bundle::KeyForm;
use cer_bundle::clear::Tensor;
use cer_bundle::files::{Bundle, Source};
use cer_client::SecretKey;
use cer_compiler::tensor::{self, Program};
use cer_runtime::{Backend, LoadedModel, Request};
use cer_steps::decrypt::{self, Decrypted};
use cer_steps::encrypt::{Query, encryptor};
use cer_steps::inputs::{Data, Inputs};
use cer_steps::keygen;
use cer_steps::run::{Given, Keys, Work};

use crate::encrypted::assert_promise_of_file;

pub fn quietly(_: usize, _: usize) {}

pub struct Job<'a> {
    bundle: &'a Bundle,
    program: &'a Program,
    /// The inputs of each.
    samples: &'a [Vec<Tensor>],
    secret: Source,
    pub eval: Source,
    pub query: Source,
}

/// An input that is the same in several samples gets no sample axis, unless it is the first.
fn stacked(program: &Program, samples: &[Vec<Tensor>], secret: bool) -> Inputs {
    let chosen = program.inputs.iter().enumerate().filter(|(_, input)| input.secret == secret);
    let named = chosen.map(|(index, input)| {
        let mut all: Vec<_> = samples.iter().map(|sample| sample[index].clone()).collect();
        let is_shared = index > 0 && all.iter().all(|own| *own == all[0]);
        let value = if is_shared { all.swap_remove(0) } else { Tensor::stack(&all) };
        (input.name.clone(), Data::Frame(value.into()))
    });
    Inputs { named: named.collect(), limit: None }
}

impl<'a> Job<'a> {
    /// An odd number of samples is encrypted under the secret key, and an even one under the public key.
    pub fn new(bundle: &'a Bundle, program: &'a Program, samples: &'a [Vec<Tensor>]) -> Self {
        Self::with_keys(KeyForm::All, bundle, program, samples)
    }

    pub fn with_keys(form: KeyForm, bundle: &'a Bundle, program: &'a Program, samples: &'a [Vec<Tensor>]) -> Self {
        let spec = &bundle.spec;
        let [mut secret, mut public, mut eval, mut query] = [const { Vec::new() }; 4];
        keygen::write(spec, form, [&mut secret, &mut public, &mut eval], &quietly).unwrap();
        let [secret, public, eval] = [secret, public, eval].map(|bytes| Source::memory("key", bytes));
        let encryptor = encryptor(spec, if samples.len() % 2 == 1 { &secret } else { &public }).unwrap();
        Query::new(spec, stacked(program, samples, true)).unwrap().write(&encryptor, &mut query, &quietly).unwrap();
        Self { bundle, program, samples, secret, eval, query: Source::memory("query", query) }
    }

    /// The result's file.
    pub fn run(&self, backend: Backend) -> Vec<u8> {
        self.run_in(LoadedModel::for_samples(self.bundle.into(), backend, self.samples.len(), &quietly).unwrap())
    }

    pub fn run_in(&self, mut model: LoadedModel) -> Vec<u8> {
        let mut file = Keys::open(&self.bundle.spec, &self.eval).unwrap();
        let keys = file.load(&mut model, &quietly).unwrap();
        let given = vec![Given { source: self.query.clone(), fed_back: None }];
        let work = Work::open(self.bundle, &file.holder, given, stacked(self.program, self.samples, false)).unwrap();
        let mut result = Vec::new();
        work.run(&mut Request::new(&mut model, &keys).unwrap(), 1, Some(&mut result), &quietly).unwrap();
        result
    }

    pub fn decrypt(&self, result: &[u8]) -> Decrypted {
        let spec = &self.bundle.spec;
        let secret = SecretKey::read(&self.secret, &spec.parameters).unwrap();
        let file = decrypt::open(spec, &secret, self.secret.path(), &Source::memory("result", result.to_vec()));
        decrypt::all(spec, &secret, file.unwrap(), &quietly).unwrap()
    }

    /// Asserts that each sample keeps the promise or is flagged, and returns those that are flagged.
    pub fn check(&self, result: &[u8]) -> Vec<usize> {
        let Decrypted { outputs, flags, .. } = self.decrypt(result);
        let mut flagged: Vec<_> = flags.iter().map(|flag| flag.sample.expect("there is a sample axis")).collect();
        flagged.dedup();
        assert!(outputs.iter().all(|output| output.value.shape()[0] == self.samples.len()));
        for (number, inputs) in self.samples.iter().enumerate().filter(|(number, _)| !flagged.contains(number)) {
            let own = |all: &Tensor| {
                let len = all.len() / self.samples.len();
                Tensor::new(all.shape()[1..].to_vec(), all.data()[number * len..][..len].to_vec())
            };
            let found: Vec<_> = outputs.iter().map(|output| own(&output.value)).collect();
            assert_promise_of_file(self.bundle, &found, &tensor::interpret(self.program, inputs).outputs);
        }
        flagged
    }
}
