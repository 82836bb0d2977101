//! What a program means in float64, on given data and on calibration samples.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, anyhow};
use cer_bundle::clear::Tensor;
use cer_bundle::data::{Samples, check_columns};
use cer_bundle::{Premise, Progress, PublicSpec};
use cer_compiler::Options;
use cer_compiler::tensor::{self, Breach, Evaluation, Interpreter, Program};
use rayon::prelude::*;

use crate::flags::Flag;
use crate::inputs::{self, Inputs};
use crate::{Broken, Output};

/// In the program's order.
fn declared(program: &Program) -> Vec<PublicSpec> {
    let declare = |input: &tensor::Input| PublicSpec {
        name: input.name.clone(),
        shape: input.shape.clone(),
        range: input.domain(),
    };
    program.inputs.iter().map(declare).collect()
}

/// The program with the ranges and the names of columns that the samples give it, if there are any, and the options to
/// compile it with.
pub fn calibrate(mut program: Program, options: Options, samples: Inputs) -> Result<(Program, Options)> {
    if samples.named.is_empty() {
        return Ok((program, options));
    }
    let declared = declared(&program);
    // A given client has settled which inputs have names, and their order.
    let mut columns = options.compatible.as_ref().map(|client| client.columns.clone()).unwrap_or_default();
    columns.extend(program.columns());
    let some = samples.read_some(&declared, &columns, "inputs").context("--calibrate")?;
    let mut all = Vec::new();
    for (batch, input) in some.into_iter().zip(&mut program.inputs) {
        let name = &input.name;
        let missing = || anyhow!("calibration needs samples of every input\nhelp: add `--calibrate {name}=DATA`");
        let batch = batch.ok_or_else(missing)?;
        // One column has no order to get wrong.
        let has_names = batch.columns.len() > 1 && check_columns(&batch.columns, &input.shape).is_ok();
        if let Some(names) = columns.remove(name) {
            input.columns = names;
        } else if has_names && options.compatible.is_none() {
            input.columns = batch.columns;
        }
        all.push(batch.held);
    }
    let meaning = Meaning::of(program, all)?;
    let each = (0..meaning.samples()).map(|sample| meaning.values(sample).cloned().collect()).collect();
    let (program, calibration) = cer_compiler::calibrate(&meaning.program, each)?;
    Ok((program, Options { calibration, ..options }))
}

/// A program with its data.
pub struct Meaning {
    pub program: Program,
    inputs: Vec<Samples>,
    count: Option<usize>,
}

impl Meaning {
    pub fn new(program: Program, inputs: Inputs) -> Result<Self> {
        let declared = declared(&program);
        let given = inputs::all(inputs.read_some(&declared, &program.columns(), "inputs")?, &declared)?;
        let given = given.into_iter().map(|batch| batch.held).collect();
        Self::of(program, given)
    }

    fn of(program: Program, inputs: Vec<Samples>) -> Result<Self> {
        let names = program.inputs.iter().map(|input| &input.name);
        let count = inputs::common_count(names.zip(inputs.iter().map(inputs::count)))?;
        Ok(Self { program, inputs, count })
    }

    pub fn samples(&self) -> usize {
        self.count.unwrap_or(1)
    }

    pub fn public_inputs_vary(&self) -> bool {
        self.program.inputs.iter().zip(&self.inputs).any(|(input, samples)| !input.secret && samples.has_axis)
    }

    /// Whether the input of this name has a sample axis.
    pub fn varies(&self, name: &str) -> bool {
        self.program.inputs.iter().zip(&self.inputs).any(|(input, samples)| input.name == name && samples.has_axis)
    }

    fn values(&self, sample: usize) -> impl Iterator<Item = &Tensor> {
        self.inputs.iter().map(move |samples| crate::batch::sample(samples, sample))
    }

    /// The secret or the public inputs of one sample.
    pub fn inputs(&self, secret: bool, sample: usize) -> Vec<Tensor> {
        self.program.inputs_of(secret, self.values(sample))
    }

    /// The values of each secret or each public input in some samples. One with no sample axis has a single value.
    pub fn group(&self, secret: bool, samples: &[usize]) -> Vec<Vec<&Tensor>> {
        let chosen = self.program.inputs.iter().zip(&self.inputs).filter(|(input, _)| input.secret == secret);
        let own = |given: &Samples| if given.has_axis { samples } else { &[0] };
        chosen.map(|(_, given)| own(given).iter().map(|&sample| &given.tensors[sample]).collect()).collect()
    }

    /// The number of a sample, where the inputs have a sample axis.
    pub fn number(&self, sample: usize) -> Option<usize> {
        self.count.map(|_| sample)
    }

    /// Computes every sample, whatever it breaks. `warn` takes each broken gap.
    pub fn evaluations(&self, progress: Progress, mut warn: impl FnMut(String)) -> Result<Vec<Evaluation>> {
        let begun = AtomicUsize::new(0);
        let interpreter = Interpreter::new(&self.program);
        let interpret = |sample| {
            progress(begun.fetch_add(1, Ordering::Relaxed) + 1, self.samples());
            interpreter.run(&self.values(sample).cloned().collect::<Vec<_>>())
        };
        let evaluations: Vec<_> = (0..self.samples()).into_par_iter().map(interpret).collect();
        for (sample, evaluation) in evaluations.iter().enumerate() {
            if evaluation.lacks_weights {
                return Err(evaluation.broken_assumes[0].clone().into());
            }
            evaluation.broken_gaps.iter().for_each(|gap| warn(format!("{gap}{}", self.which(sample))));
        }
        Ok(evaluations)
    }

    /// As [`Meaning::evaluations`], but it refuses a sample that breaks an assumption.
    pub fn evaluate(&self, progress: Progress, warn: impl FnMut(String)) -> Result<Vec<Output>> {
        let evaluations = self.evaluations(progress, warn)?;
        self.require_sound(&evaluations)?;
        Ok(self.outputs(&evaluations.into_iter().map(|evaluation| evaluation.outputs).collect::<Vec<_>>()))
    }

    /// Fails with the first broken assumption.
    pub fn require_sound(&self, evaluations: &[Evaluation]) -> Result<(), Broken> {
        let mut all = evaluations.iter().enumerate();
        let Some((sample, broken)) = all.find_map(|(sample, own)| Some((sample, own.broken_assumes.first()?))) else {
            return Ok(());
        };
        let is_calibrated = broken.message().starts_with(Premise::Calibration.breach());
        let help = if is_calibrated { format!("\nhelp: {}", Premise::Calibration.remedy()) } else { String::new() };
        Err(Broken(format!("{broken}{}{help}", self.which(sample))))
    }

    /// The outputs of one sample that rest on a broken assumption.
    pub fn flags(&self, sample: usize, evaluation: &Evaluation) -> Vec<Flag> {
        let flag = |(output, breach): (&tensor::Output, &Option<Breach>)| {
            let Breach { origin, premise, fault } = breach.as_ref()?;
            let place = self.program.locate(*origin);
            Some(Flag {
                output: output.name.clone(),
                sample: self.number(sample),
                reason: format!("{fault}, at {place}"),
                places: vec![place],
                remedy: premise.map_or("keep each function's argument in its domain", Premise::remedy),
            })
        };
        self.program.outputs.iter().zip(&evaluation.voided).filter_map(flag).collect()
    }

    fn which(&self, sample: usize) -> String {
        self.number(sample).map_or(String::new(), |sample| format!("\nnote: in sample {sample}"))
    }

    /// `results` has each output of each sample.
    pub fn outputs(&self, results: &[Vec<Tensor>]) -> Vec<Output> {
        let output = |(index, output): (usize, &tensor::Output)| {
            let samples = results.iter().map(|sample| sample[index].clone()).collect();
            Output::new(&output.name, samples, self.count.is_some(), output.within)
        };
        self.program.outputs.iter().enumerate().map(output).collect()
    }
}
