//! A benchmark's client, with throwaway keys and data from a seed.

use anyhow::{Result, bail};
use cer_bundle::clear::Tensor;
use cer_bundle::files::Bundle;
use cer_bundle::{ClientSpec, InputSpec};
use cer_client::{Generator, SecretKey};
use cer_runtime::{LoadedKeys, LoadedModel, Request};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::attempt::make_keys;

pub struct Specimen<'a> {
    spec: &'a ClientSpec,
    secret: SecretKey,
    keys: LoadedKeys,
    /// The inputs of each sample of a full group.
    samples: Vec<Vec<Tensor>>,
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
        let mut draw = |input: &InputSpec| {
            let ends = input.range.lo.stretched(&input.shape).zip(input.range.hi.stretched(&input.shape));
            Tensor::new(input.shape.clone(), ends.map(|(lo, hi)| data.random_range(lo..hi)).collect())
        };
        let samples: Vec<Vec<_>> =
            (0..spec.group_size()).map(|_| spec.inputs.iter().map(&mut draw).collect()).collect();
        let encrypt = |(index, input): (usize, &InputSpec)| {
            let values: Vec<_> = samples.iter().map(|sample| &sample[index]).collect();
            encryptor.encrypt_group(input, &values, generator).whole(&spec.parameters, &input.encoding)
        };
        let ciphertexts = spec.inputs.iter().enumerate().map(encrypt).collect();
        Ok(Self { spec, secret, keys, samples, ciphertexts })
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
        let mut values = vec![Vec::new(); self.samples.len()];
        for (index, output) in self.spec.outputs.iter().enumerate() {
            let words = request.output(index)?;
            let (samples, fault) = self.secret.decrypt_group(output, None, &words, values.len());
            if let Some(fault) = fault {
                bail!("`{name}` gave a wrong result: {fault}");
            }
            values.iter_mut().zip(samples).for_each(|(all, value)| all.extend(value.into_data()));
            result.extend(words);
        }
        let exact = self.samples.iter().flat_map(|inputs| expected(inputs));
        let errors: Vec<_> = values.iter().flatten().zip(exact).map(|(a, b)| (a - b).abs()).collect();
        let error = errors.iter().copied().fold(0.0, f64::max);
        if error > self.spec.outputs[0].within {
            bail!("`{name}` gave a wrong result: it is off by {error:.1e}");
        }
        Ok((blake3::hash(bytemuck::cast_slice(&result)).to_hex()[..32].into(), errors))
    }
}
