//! Plans ResNet-20 and BERT-tiny from seeded weights. A change to the search shows here, in the plan or in the work of finding it.

use std::path::Path;
use std::process::Command;

use cer_bundle::clear::Tensor;
use cer_bundle::data;
use cer_compiler::{Options, calibrate, front};
use cer_tests::encrypted::build;

/// The ring, the bootstraps and the key switches; then the packings and the error estimates that the search made.
fn counts(network: &str, source: &str) -> ([usize; 3], [usize; 2]) {
    let models = Path::new(env!("CARGO_MANIFEST_DIR")).join("../models");
    let folder = tempfile::tempdir().unwrap();
    assert!(
        Command::new("python3")
            .arg(models.join("seeded.py"))
            .arg(network)
            .arg(folder.path())
            .status()
            .unwrap()
            .success()
    );
    let weights = folder.path().join("weights.safetensors").display().to_string();
    let program = front::elaborate(&models.join(network).join(source), &[("weights".into(), weights)]).unwrap();

    let read = |name: &str| data::read_file(&folder.path().join("samples.safetensors"), Some(name)).unwrap();
    let stacks: Vec<_> = program.inputs.iter().map(|input| read(&input.name)).collect();
    let sample = |sample: usize| {
        let part = |stack: &Tensor| {
            let elements = stack.data().chunks(stack.len() / stack.shape()[0]).nth(sample).unwrap();
            Tensor::new(stack.shape()[1..].into(), elements.into())
        };
        stacks.iter().map(part).collect()
    };
    let (program, calibration) = calibrate(&program, (0..stacks[0].shape()[0]).map(sample).collect()).unwrap();
    let compiled = build(&program, &Options { calibration, ..Options::default() });
    let report = &compiled.bundle.report;
    let plan = [compiled.bundle.spec.parameters.log_n as usize, report.bootstraps.len(), report.key_switches];
    (plan, [compiled.effort.packings, compiled.effort.estimates].map(|count| count.into_inner()))
}

#[test]
fn resnet_20() {
    assert_eq!(counts("resnet20", "resnet20.cer"), ([15, 19, 3715], [8, 5]));
}

#[test]
fn bert_tiny() {
    assert_eq!(counts("bert-tiny", "bert.cer"), ([15, 24, 4182], [12, 9]));
}
