//! What a command found: one JSON object, or the same as text.

use anyhow::Result;
use cer_bundle::bootstrap::failure_bits;
use cer_bundle::files::Bundle;
use cer_bundle::host::size;
use cer_bundle::plan::{Kernel, Split};
use cer_bundle::{ClientSpec, Guard, Promise};
use cer_compiler::cost::live_bytes;
use cer_runtime::{Encoded, Profile};
use cer_steps::flags::Flag;
use cer_steps::{Output, caveat};
use serde_json::{Value, json};

use crate::machine::Machine;
use crate::terminal::{counted, note, print};
use crate::usage::Usage;

/// Longer outputs are cut short in text; `--json` and `-o` have them whole.
const MOST_VALUES: usize = 2000;
const EDGE: usize = 3;
/// A longer label, which a name may make, is not lined up with the others.
const WIDEST_LABEL: usize = 60;

fn text(output: &Output) -> String {
    let shape = output.value.shape();
    let data = output.value.data();
    // One digit more than is promised.
    let decimals = (1.0 - output.within.log10()).ceil() as i32;
    let cut = data.len() > MOST_VALUES;
    if !output.stacked {
        return format!("{} = {}", output.name, nested(shape, data, decimals, cut));
    }
    let step = data.len() / shape[0];
    let line = |sample: usize| {
        let data = &data[sample * step..][..step];
        let has_largest = shape.len() == 2 && step > 1 && !data[0].is_nan();
        let largest = (0..step).max_by(|&a, &b| data[a].total_cmp(&data[b])).filter(|_| has_largest);
        let largest = largest.map_or(String::new(), |index| format!("  largest at {index}"));
        format!("{}[{sample}] = {}{largest}", output.name, nested(&shape[1..], data, decimals, cut && step > 16))
    };
    (0..shape[0]).map(line).collect::<Vec<_>>().join("\n")
}

/// Rounds to `decimals` places, which may be negative. Where that would show long runs of zeros, it takes an exponent.
fn number(value: f64, decimals: i32) -> String {
    if !(-6..=12).contains(&decimals) && value.is_finite() {
        let digits = value.abs().log10().floor() + f64::from(decimals);
        return if digits < 0.0 { "0".into() } else { format!("{value:.*e}", digits.min(16.0) as usize) };
    }
    let text = format!("{value:.*}", decimals.max(0) as usize);
    if text.bytes().all(|byte| b"-0.".contains(&byte)) { text.replace('-', "") } else { text }
}

fn nested(shape: &[usize], data: &[f64], decimals: i32, cut: bool) -> String {
    let Some((&length, inner)) = shape.split_first() else { return number(data[0], decimals) };
    let step: usize = inner.iter().product();
    let row = |at: usize| match at {
        _ if !cut || length <= 2 * EDGE || at < EDGE || at >= length - EDGE => {
            Some(nested(inner, &data[at * step..][..step], decimals, cut))
        }
        EDGE => Some("...".into()),
        _ => None,
    };
    format!("[{}]", (0..length).filter_map(row).collect::<Vec<_>>().join(", "))
}

#[derive(Default)]
pub struct Report {
    fields: serde_json::Map<String, Value>,
    results: Vec<String>,
    /// The rest of the text, as labelled lines.
    facts: Vec<(String, String)>,
}

pub fn duration(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.2} ms", seconds * 1e3) } else { format!("{seconds:.2} s") }
}

pub fn parameters(spec: &ClientSpec) -> Value {
    let security = if spec.is_secure() { 128 } else { 0 };
    let log_pq = (spec.log_pq() * 10.0).ceil() / 10.0;
    let top = spec.parameters.top().index();
    let log_scale = (spec.parameters.levels[top].scale.bits() * 10.0).round() / 10.0;
    let mut fields = json!({"log_n": spec.parameters.log_n, "log_pq": log_pq, "word_bits": 32, "security_bits": security, "levels": top, "log_scale": log_scale});
    if let Some(bootstrap) = &spec.parameters.bootstrap {
        let log_failure = failure_bits(spec.parameters.log_n).ceil();
        fields["bootstrap"] =
            json!({"levels_left": bootstrap.levels_left(), "passes": bootstrap.passes, "log_failure": log_failure});
    }
    fields
}

pub fn profile(profile: &Profile) -> Value {
    let object = |rows: &[(String, f64)]| rows.iter().cloned().collect::<Value>();
    json!({"kinds": object(&profile.kinds), "lines": object(&profile.lines)})
}

pub fn warn_if_unfit(spec: &ClientSpec, promise: Promise) {
    if let Some(caveat) = caveat(promise) {
        note(format_args!("warning: {caveat}"));
    }
    if !spec.is_secure() {
        note("warning: this ring is not secure; it is for tests only");
    }
}

impl Report {
    pub fn field(&mut self, name: &str, value: impl Into<Value>) {
        self.fields.insert(name.into(), value.into());
    }

    pub fn json(&self) -> Value {
        self.fields.clone().into()
    }

    fn member(&mut self, object: &str, name: &str, value: impl Into<Value>) {
        self.fields.entry(object).or_insert_with(|| json!({}))[name] = value.into();
    }

    /// Texts with one label share a line.
    pub fn fact(&mut self, label: &str, text: impl Into<String>) {
        match self.facts.iter_mut().find(|fact| fact.0 == label) {
            Some(fact) => fact.1 = format!("{}, {}", fact.1, text.into()),
            None => self.facts.push((label.into(), text.into())),
        }
    }

    pub fn outputs(&mut self, outputs: &[Output], as_text: bool) {
        for output in outputs {
            self.member("outputs", &output.name, output.value.to_json());
            self.results.extend(as_text.then(|| text(output)));
        }
    }

    pub fn flagged(&mut self, flags: &[Flag]) {
        self.field("flagged", json!(flags));
    }

    pub fn max_error(&mut self, name: &str, error: f64) {
        self.member("max_error", name, error);
        self.fact(&format!("`{name}`"), format!("measured error {error:.1e}"));
    }

    pub fn seconds(&mut self, step: &str, seconds: f64) {
        self.member("seconds", step, seconds);
        self.fact("time", format!("{step} {}", duration(seconds)));
    }

    pub fn bytes(&mut self, name: &str, bytes: u64) {
        self.member("bytes", name, bytes);
        if bytes > 0 {
            self.fact("memory", format!("{} {}", name.replace('_', " "), size(bytes)));
        }
    }

    pub fn device(&mut self, machine: &mut Machine) {
        self.field("device", machine.device());
        self.fact("device", machine.describe());
        self.seconds("run", machine.median_seconds());
        self.field("encoded", json!(machine.encoded));
        machine.profile.iter().for_each(|measured| self.field("profile", profile(measured)));
        machine.simulation.iter().for_each(|simulation| simulation.report(self));
    }

    pub fn client(&mut self, spec: &ClientSpec) {
        let fields = parameters(spec);
        let security = if spec.is_secure() { "128-bit security" } else { "NOT SECURE" };
        let [log_n, log_pq, scale] = ["log_n", "log_pq", "log_scale"].map(|name| &fields[name]);
        let levels = counted(spec.parameters.top().index(), "level");
        self.fact(
            "parameters",
            format!("ring 2^{log_n}, {log_pq} bits of modulus, {levels} at scale 2^{scale}, {security}"),
        );
        if let Some(bootstrap) = &spec.parameters.bootstrap {
            let levels = counted(bootstrap.levels_left() as usize, "level");
            let failure = &fields["bootstrap"]["log_failure"];
            self.fact(
                "bootstrap",
                format!("leaves {levels}, fails with probability below 2^{}", failure.as_f64().unwrap_or(0.0)),
            );
        }
        self.field("parameters", fields);
        self.member("batch", "group", spec.group_size());
        if spec.group_size() > 1 {
            self.fact("batch", format!("up to {} samples share a run", spec.group_size()));
        }
        warn_if_unfit(spec, spec.promise);
    }

    pub fn bundle(&mut self, bundle: &Bundle) -> Result<()> {
        self.scheduled_bundle(bundle, &Split::new(&bundle.plan)?)
    }

    /// The same, where the plan has been scheduled already.
    pub fn scheduled_bundle(&mut self, bundle: &Bundle, split: &Split) -> Result<()> {
        let report = &bundle.report;
        let ground = match report.calibrated {
            _ if bundle.spec.is_nominal() => "none",
            true => "calibrated",
            false => "analysed",
        };
        for (output, error) in bundle.predicted_errors() {
            let name = &output.tensor.name;
            self.member("predicted_error", name, error);
            self.fact(&format!("`{name}`"), format!("{ground} bound {error:.1e}, promised within {:e}", output.within));
        }
        for label in &bundle.spec.labels {
            self.member("predicted_error", &label.name, 0.0);
            let scores = &bundle.spec.outputs[label.scores].tensor.name;
            self.fact(&format!("`{}`", label.name), format!("found by the client, from `{scores}`"));
        }
        self.field("promise", ground);
        self.field("guarded", caveat(bundle.spec.promise).is_none());
        let guard = |guard: &Guard| json!({"premise": guard.premise, "places": guard.places, "outputs": guard.outputs});
        self.field("guards", report.guards.iter().map(guard).collect::<Vec<_>>());
        if !report.guards.is_empty() {
            self.fact("checks", counted(report.guards.len(), "guard"));
        }
        self.client(&bundle.spec);
        self.plan(bundle, split);
        Ok(())
    }

    /// Where a bundle's plaintexts are encoded, on the machine that it was planned for. Mapped ones count for each pass.
    pub fn encoding(&mut self, bundle: &Bundle) {
        let mapped = bundle.mapped_plaintexts().into_iter().filter(|&mapped| mapped).count();
        let all = bundle.plaintexts.len() + mapped * usize::from(bundle.clear.repeats);
        let encoded = match bundle.report.gpu_architecture {
            Some(_) => Encoded { on_host: 0, on_device: all },
            None => Encoded { on_host: all, on_device: 0 },
        };
        self.fact(
            "encoded",
            format!("{} on the host, {} on a GPU", counted(encoded.on_host, "plaintext"), encoded.on_device),
        );
        self.field("encoded", json!(encoded));
    }

    /// How many were run, in how many groups. The modelled time is then for one sample, as the measured one is.
    pub fn samples(&mut self, bundle: &Bundle, samples: usize, groups: usize) {
        let runs = groups * bundle.clear.passes();
        self.member("seconds", "modelled", bundle.report.modelled_seconds * runs as f64 / samples as f64);
        self.member("batch", "samples", samples);
        self.member("batch", "groups", groups);
        if bundle.spec.group_size() > 1 && samples > 1 {
            self.fact("batch", format!("{} in {}", counted(samples, "sample"), counted(groups, "group")));
        }
    }

    /// Its counts, its bytes and its modelled time.
    pub fn plan(&mut self, bundle: &Bundle, split: &Split) {
        let report = &bundle.report;
        let passes = bundle.clear.passes();
        let devices: Vec<_> = (0..split.ranks().len()).map(|rank| Usage::of(split, rank).repeated(passes)).collect();
        let total = |part: fn(&Usage) -> u64| devices.iter().map(part).sum::<u64>();
        let klss = report.levels.iter().map(|level| level.klss_switches).sum();
        let [bootstraps, switches, klss, collectives] =
            [report.bootstraps.len(), report.key_switches, klss, split.meetings().len()].map(|count| count * passes);
        let launches = total(|usage| usage.launches) as usize;
        self.field("counts", json!({"bootstraps": bootstraps, "key_switches": switches, "klss_switches": klss, "launches": launches, "collectives": collectives}));
        if passes > 1 {
            self.member("counts", "passes", passes);
            self.fact("work", format!("{passes} passes of one plan"));
        }
        if bootstraps > 0 {
            self.fact("work", counted(bootstraps, "bootstrap"));
        }
        self.fact(
            "work",
            counted(switches, "key switch") + &if klss > 0 { format!(" ({klss} by KLSS)") } else { String::new() },
        );
        let kernels = bundle.plan.kernels.iter().filter(|kernel| **kernel != Kernel::Collective).count();
        self.fact("work", format!("{} of {}", counted(launches, "launch"), counted(kernels, "kernel")));
        self.bytes("eval_keys", total(|usage| usage.eval_keys));
        self.bytes("plaintexts", total(|usage| usage.plaintexts));
        if !bundle.clear.mapped.is_empty() {
            self.bytes("mapped_plaintexts", passes as u64 * bundle.mapped_bytes());
        }
        self.bytes("pool", total(|usage| usage.pool));
        self.member("bytes", "live", split.ranks().iter().map(live_bytes).sum::<u64>());
        self.bytes("traffic", total(|usage| usage.traffic));
        self.bytes("collectives", total(|usage| usage.sent));
        let modelled = report.modelled_seconds * passes as f64;
        self.member("seconds", "modelled", modelled);
        self.field("machine", report.machine.clone());
        if !bundle.plan.abi.variants.is_empty() {
            self.field("variants", json!(bundle.plan.abi.variants));
            bundle.plan.abi.variants.iter().for_each(|variant| self.fact("variants", variant.name()));
        }
        let count = if devices.len() > 1 { format!("{} x ", devices.len()) } else { String::new() };
        self.fact("modelled", format!("{} a run on {count}`{}`", duration(modelled), report.machine));
        if let Some(alone) = report.unsplit_seconds.map(|seconds| seconds * passes as f64) {
            let verdict = if alone < modelled { ", so the split saves memory but no time" } else { "" };
            self.fact("modelled", format!("about {} on one{verdict}", duration(alone)));
        }
        self.field("devices", devices.iter().map(Usage::json).collect::<Vec<_>>());
        if devices.len() > 1 {
            self.fact("work", counted(collectives, "collective"));
            devices.iter().enumerate().for_each(|(rank, usage)| self.fact(&format!("device {rank}"), usage.text()));
        }
    }

    pub fn print(self, json: bool) -> Result<()> {
        if json {
            return print(Value::Object(self.fields));
        }
        let width = self.facts.iter().map(|fact| fact.0.len()).filter(|&len| len <= WIDEST_LABEL).max().unwrap_or(0);
        let facts = self.facts.iter().map(|(label, text)| format!("{label:width$}  {text}"));
        let parts = [self.results.join("\n"), facts.collect::<Vec<_>>().join("\n")];
        print(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n"))
    }
}
