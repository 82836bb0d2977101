//! Holds the results of `try` and of `eval --simulate` against the float64 meaning.

use anyhow::Result;
use cer_bundle::Premise;
use cer_bundle::clear::Tensor;
use cer_bundle::files::Bundle;
use cer_compiler::tensor::Evaluation;
use cer_steps::flags::{self, Flag, Received};
use cer_steps::meaning::Meaning;
use cer_steps::{Broken, decrypt};

use crate::report::Report;
use crate::terminal::{Bar, note};

/// Each sample that breaks a premise has a run of its own, while there are no more than this.
const MOST_BROKEN_GROUPS: usize = 8;

/// What a run gave for one sample.
pub struct Found {
    /// Each output, and why it cannot be right, if that shows.
    pub outputs: Vec<(Tensor, Option<String>)>,
    /// For each of the bundle's guards.
    pub raised: Vec<bool>,
    /// Whether other samples lay in its ciphertexts.
    pub has_neighbours: bool,
}

pub struct Reference<'a> {
    meaning: &'a Meaning,
    expected: Vec<Evaluation>,
}

impl<'a> Reference<'a> {
    pub fn new(meaning: &'a Meaning) -> Result<Self> {
        let mut warnings = Vec::new();
        let expected = Bar::during("float64", |progress| meaning.evaluations(progress, |gap| warnings.push(gap)));
        warnings.into_iter().for_each(note);
        Ok(Self { meaning, expected: expected? })
    }

    /// The samples of each group. Those that break a premise are kept apart, where they would flag their neighbours.
    pub fn groups(&self, bundle: &Bundle) -> Vec<Vec<usize>> {
        let size = bundle.spec.group_size();
        let gaps_are_local = bundle.report.guards.iter().all(|guard| guard.premise != Premise::Gap || guard.is_local);
        let is_sound = |&sample: &usize| {
            let Evaluation { broken_assumes, broken_gaps, .. } = &self.expected[sample];
            size == 1 || broken_assumes.is_empty() && (gaps_are_local || broken_gaps.is_empty())
        };
        let (sound, broken): (Vec<_>, Vec<_>) = (0..self.expected.len()).partition(is_sound);
        let together = broken.len().div_ceil(MOST_BROKEN_GROUPS).clamp(1, size);
        sound.chunks(size).chain(broken.chunks(together)).map(<[usize]>::to_vec).collect()
    }

    /// Reports the results, their errors and their flags, and says whether they keep the promise.
    pub fn report(
        &self,
        bundle: &Bundle,
        found: Vec<Found>,
        keep_flagged: bool,
        report: &mut Report,
        json: bool,
    ) -> Result<(), Broken> {
        let program = &self.meaning.program;
        let mut flags: Vec<_> =
            found.iter().enumerate().map(|(sample, found)| self.flags(bundle, sample, found)).collect();
        let mut results: Vec<Vec<_>> =
            found.into_iter().map(|found| found.outputs.into_iter().map(|(value, _)| value).collect()).collect();
        for (sample, (outputs, flags)) in results.iter_mut().zip(&mut flags).enumerate() {
            flags::add_labels(&bundle.spec, self.meaning.number(sample), outputs, flags);
        }
        let mut messages = Vec::new();
        for (index, output) in program.outputs.iter().enumerate() {
            let sound =
                (0..results.len()).filter(|&sample| flags[sample].iter().all(|flag| flag.output != output.name));
            let errors = sound.map(|sample| error(&results[sample][index], &self.expected[sample], index));
            let Some(error) = errors.max_by(f64::total_cmp) else { continue };
            report.max_error(&output.name, error);
            if error.is_nan() || error > output.within {
                let fault =
                    format!("`{}` is off by {error:.3e}, and was promised within {:e}", output.name, output.within);
                messages.push(program.error(output.origin, fault).to_string());
            }
        }

        let flags = flags.concat();
        let mut outputs = self.meaning.outputs(&results);
        decrypt::round(&mut outputs, &bundle.report.steps, &flags);
        if !keep_flagged {
            flags::blank(&mut outputs, &flags);
        }
        report.outputs(&outputs, !json);
        report.flagged(&flags);
        // The first breach in the clear shows its line, and then needs no second word.
        let in_clear = self.meaning.require_sound(&self.expected).err();
        let said = in_clear.as_ref().and_then(|_| self.expected.iter().position(|own| !own.broken_assumes.is_empty()));
        let rest = flags.into_iter().filter(|flag| said.is_none_or(|said| flag.sample != self.meaning.number(said)));
        let failures = in_clear.into_iter().chain(flags::check(&rest.collect::<Vec<_>>()).err());
        messages.extend(failures.map(|Broken(message)| message));
        if messages.is_empty() { Ok(()) } else { Err(Broken(messages.join("\n"))) }
    }

    /// Those of the float64 meaning, which knows more, and then those of the run.
    fn flags(&self, bundle: &Bundle, sample: usize, found: &Found) -> Vec<Flag> {
        let outputs = bundle.spec.outputs.iter().zip(&found.outputs);
        let received = Received {
            sample: self.meaning.number(sample),
            outputs: outputs.map(|(output, (_, fault))| (&*output.tensor.name, fault.clone())).collect(),
            raised: bundle
                .report
                .guards
                .iter()
                .zip(&found.raised)
                .filter(|(_, raised)| **raised)
                .map(|both| both.0)
                .collect(),
            has_neighbours: found.has_neighbours,
        };
        let mut flags = self.meaning.flags(sample, &self.expected[sample]);
        for flag in received.flags() {
            if flags.iter().all(|known| known.output != flag.output) {
                flags.push(flag);
            }
        }
        flags
    }
}

/// The largest in any element of which the program promises one.
fn error(found: &Tensor, expected: &Evaluation, output: usize) -> f64 {
    let mut errors = found.zip(&expected.outputs[output], |found, exact| (found - exact).abs());
    if let Some(undecided) = &expected.undecided[output] {
        errors = errors.zip(undecided, |error, mark| if mark == 1.0 { 0.0 } else { error });
    }
    errors.into_data().into_iter().max_by(f64::total_cmp).unwrap_or(0.0)
}
