//! Which outputs of which samples are not to be trusted, and why.

use cer_bundle::clear::Tensor;
use cer_bundle::{ClientSpec, Guard, Premise};
use serde::Serialize;

use crate::{Broken, Output};

/// A message lists so many samples, and so many causes.
const MOST_LISTED: usize = 8;
const NEIGHBOURS: &str = " (in one of the samples that share these ciphertexts; `cer eval` shows which)";
const IMPOSSIBLE: &str = "the server ran another program, or an input was not what the program assumes";

/// One output of one sample.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Flag {
    pub output: String,
    /// `None` where the inputs had no sample axis.
    pub sample: Option<usize>,
    /// `file:line:column` of each line whose guard was raised. A breach can raise the guards after it too.
    pub places: Vec<String>,
    pub reason: String,
    #[serde(skip)]
    pub remedy: &'static str,
}

/// What came back for one sample.
pub struct Received<'a> {
    pub sample: Option<usize>,
    /// Each output's name, and why its value is impossible, if it is.
    pub outputs: Vec<(&'a str, Option<String>)>,
    pub raised: Vec<&'a Guard>,
    /// Whether other samples lay in its ciphertexts. A value far out of range overflows the modulus, which spoils every
    /// slot, so what any of them raises holds for all, unless the guard is local.
    pub has_neighbours: bool,
}

impl Received<'_> {
    pub fn flags(&self) -> Vec<Flag> {
        let guards = |name: &str| -> Vec<_> {
            self.raised.iter().filter(|guard| guard.outputs.iter().any(|output| output == name)).collect()
        };
        // An impossible value that no guard explains leaves no ground to trust the sample's other outputs.
        let unexplained = self.outputs.iter().find_map(|(name, fault)| {
            let fault = fault.as_ref().filter(|_| guards(name).is_empty())?;
            Some(format!("output `{name}` cannot be right: {fault}"))
        });
        let flag = |&(name, _): &(&str, _)| {
            let guards = guards(name);
            let (reason, remedy) = match guards.first() {
                Some(Guard { premise, places, .. }) => (at(premise.breach(), places), premise.remedy()),
                None => (unexplained.clone()?, IMPOSSIBLE),
            };
            // A bootstrap's guard only repeats the others' places.
            let own = guards.iter().enumerate().filter(|(at, guard)| *at == 0 || guard.premise != Premise::Bootstrap);
            let places = own.flat_map(|(_, guard)| guard.places.clone()).collect();
            let is_shared = guards.is_empty() || guards.iter().any(|guard| !guard.is_local);
            let reason = if self.has_neighbours && is_shared { reason + NEIGHBOURS } else { reason };
            Some(Flag { output: name.into(), sample: self.sample, places, reason, remedy })
        };
        self.outputs.iter().filter_map(flag).collect()
    }
}

/// Adds the labels of one sample to its outputs, and their flags to its own.
pub fn add_labels(spec: &ClientSpec, sample: Option<usize>, outputs: &mut Vec<Tensor>, flags: &mut Vec<Flag>) {
    for label in &spec.labels {
        let scores = &spec.outputs[label.scores];
        let name = &scores.tensor.name;
        let (labels, is_sure) = label.read(&outputs[label.scores], scores.within);
        outputs.push(labels);
        let inherited = flags.iter().find(|flag| flag.output == *name).cloned();
        let tie = || Flag {
            output: String::new(),
            sample,
            places: Vec::new(),
            reason: format!("the best two scores in `{name}` are too close to tell apart"),
            remedy: "a smaller `within` for the scores tells more of them apart, but for exact ties",
        };
        let is_new = flags.iter().all(|flag| flag.output != label.name);
        let flag = inherited.or_else(|| (!is_sure).then(tie)).filter(|_| is_new);
        flags.extend(flag.map(|flag| Flag { output: label.name.clone(), ..flag }));
    }
}

fn at(breach: &str, places: &[String]) -> String {
    if places.is_empty() { breach.into() } else { format!("{breach}, at {}", places.join(" or ")) }
}

/// Makes each flagged value NaN.
pub fn blank(outputs: &mut [Output], flags: &[Flag]) {
    for output in outputs.iter_mut().filter(|output| flags.iter().any(|flag| flag.output == output.name)) {
        let shape = output.value.shape().to_vec();
        let mut data = output.value.data().to_vec();
        let each = if output.stacked { data.len() / shape[0] } else { data.len() };
        for flag in flags.iter().filter(|flag| flag.output == output.name) {
            data[flag.sample.unwrap_or(0) * each..][..each].fill(f64::NAN);
        }
        output.value = Tensor::new(shape, data);
    }
}

/// Fails if anything is flagged, with each cause once.
pub fn check(flags: &[Flag]) -> Result<(), Broken> {
    let mut causes: Vec<Vec<&Flag>> = Vec::new();
    for flag in flags {
        match causes.iter_mut().find(|alike| alike[0].reason == flag.reason) {
            Some(alike) => alike.push(flag),
            None => causes.push(vec![flag]),
        }
        if causes.len() > MOST_LISTED {
            break;
        }
    }
    let mut parts: Vec<_> = causes.iter().take(MOST_LISTED).map(|alike| describe(alike)).collect();
    if causes.len() > MOST_LISTED {
        parts.push(format!("note: {} values are flagged in all; `flagged` lists them", flags.len()));
    }
    if parts.is_empty() { Ok(()) } else { Err(Broken(parts.join("\n"))) }
}

/// Of flags with one reason, in the order of their samples.
fn describe(flags: &[&Flag]) -> String {
    let Flag { reason, remedy, .. } = flags[0];
    let outputs = listed(flags.iter().map(|flag| format!("`{}`", flag.output)));
    let samples = listed(flags.iter().filter_map(|flag| Some(flag.sample?.to_string())));
    let samples = match samples.as_str() {
        "" => samples,
        _ if samples.contains(' ') => format!(" in samples {samples}"),
        _ => format!(" in sample {samples}"),
    };
    let later = listed(flags.iter().flat_map(|flag| &flag.places).filter(|place| !reason.contains(*place)).cloned());
    let later = if later.is_empty() { later } else { format!("\nnote: guards were also raised at {later}") };
    format!("error: {reason}\nnote: so the result is not to be trusted for {outputs}{samples}{later}\nhelp: {remedy}")
}

/// The first few distinct items.
fn listed(items: impl Iterator<Item = String>) -> String {
    let mut distinct = Vec::new();
    for item in items {
        if !distinct.contains(&item) {
            if distinct.len() == MOST_LISTED {
                return distinct.join(", ") + " and more";
            }
            distinct.push(item);
        }
    }
    distinct.join(", ")
}
