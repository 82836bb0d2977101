//! What `--batch` would gain, for a bundle that is given many more samples than it was planned for.

use cer_bundle::ClientSpec;
use cer_bundle::files::Bundle;

/// Fewer groups, or a smaller gain, are not worth new keys.
const MANY_GROUPS: usize = 100;
const LEAST_GAIN: f64 = 2.0;

/// For a client, who can tell how empty its ciphertexts are.
pub fn on_bytes(spec: &ClientSpec, samples: usize) -> Option<String> {
    let ciphertexts: usize = spec.inputs.iter().map(|input| input.encoding.layout.ciphertexts()).sum();
    let elements: usize = spec.inputs.iter().map(|input| input.shape.iter().product::<usize>()).sum();
    let gain = (ciphertexts * spec.parameters.slots()) as f64 / (elements * spec.group_size()) as f64;
    advice(spec, samples, gain, "smaller")
}

/// For a server, whose bundle has the compiler's estimate.
pub fn on_time(bundle: &Bundle, samples: usize) -> Option<String> {
    advice(&bundle.spec, samples, bundle.report.batch_gain, "faster")
}

fn advice(spec: &ClientSpec, samples: usize, most: f64, better: &str) -> Option<String> {
    let groups = spec.groups(samples).len();
    let gain = most.min(groups as f64);
    (groups >= MANY_GROUPS && most >= LEAST_GAIN).then(|| {
        format!(
            "note: these {samples} samples take {groups} runs, each with ciphertexts of its own\n\
             help: compiled with `--batch {samples}`, they would share them, and be up to about {gain:.0} times {better}"
        )
    })
}
