//! A benchmark's client, with throwaway keys and data from a seed.

use anyhow::{Context, Result, bail};
use cer_bundle::ClientSpec;
use cer_bundle::clear::Tensor;
use cer_bundle::files::Bundle;
use cer_client::{Generator, SecretKey};
use cer_runtime::{LoadedKeys, LoadedModel, Request};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::attempt::make_keys;

pub struct Specimen<'a> {
    spec: &'a ClientSpec,
    secret: SecretKey,
    keys: LoadedKeys,
    inputs: Vec<Tensor>,
    ciphertexts: Vec<Vec<u32>>,
}

/// In memory, in the forms that the plan reads.
pub fn key_bytes(bundle: &Bundle) -> u64 {
    bundle.plan.keys.iter().map(|&limbs| u64::from(limbs) << (bundle.plan.log_n + 2)).sum()
}

impl<'a> Specimen<'a> {
    pub fn new(spec: &'a ClientSpec, model: &mut LoadedModel, seed: u64) -> Result<Self> {
        let generator = &mut Generator::insecure_from_seed(seed);
        let (secret, encryptor, keys) = make_keys(spec, model, generator)?;
        let mut data = StdRng::seed_from_u64(!seed);
        let mut inputs = Vec::new();
        let mut ciphertexts = Vec::new();
        for input in &spec.inputs {
            let value = Tensor::vector((0..input.shape[0]).map(|_| data.random_range(-1.0..1.0)).collect());
            ciphertexts.push(encryptor.encrypt(input, &value, generator));
            inputs.push(value);
        }
        Ok(Self { spec, secret, keys, inputs, ciphertexts })
    }

    /// A request that is ready to run.
    pub fn request<'r, 'm>(&'r self, model: &'r mut LoadedModel<'m>) -> Result<Request<'r, 'm>> {
        let mut request = Request::new(model, &self.keys)?;
        self.ciphertexts.iter().enumerate().try_for_each(|(index, words)| request.set_input(index, words))?;
        Ok(request)
    }

    /// The digest of the last run's result, and the error of each slot. A wrong result fails.
    pub fn check(
        &self,
        request: &mut Request,
        name: &str,
        expected: impl Fn(&[Tensor]) -> Vec<f64>,
    ) -> Result<(String, Vec<f64>)> {
        let mut result = Vec::new();
        let mut values = Vec::new();
        for (index, output) in self.spec.outputs.iter().enumerate() {
            let words = request.output(index)?;
            let value = self.secret.decrypt(output, &words).with_context(|| format!("`{name}` gave a wrong result"))?;
            values.extend(value.into_data());
            result.extend(words);
        }
        let errors: Vec<_> = values.iter().zip(expected(&self.inputs)).map(|(a, b)| (a - b).abs()).collect();
        let error = errors.iter().copied().fold(0.0, f64::max);
        if error > self.spec.outputs[0].within {
            bail!("`{name}` gave a wrong result: it is off by {error:.1e}");
        }
        Ok((blake3::hash(bytemuck::cast_slice(&result)).to_hex()[..32].into(), errors))
    }
}
