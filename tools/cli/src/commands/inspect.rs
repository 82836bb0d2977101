//! `cer inspect`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use cer_bundle::files::{
    ACCOUNT, Bundle, CiphertextHeader, Kind, LevelCosts, Owner, Reader, Refreshed, client_version, read_client, refuse,
};
use cer_bundle::host::size;
use cer_bundle::{ClientSpec, Guard, TensorSpec};
use cer_steps::inputs::names;
use serde_json::{Value, from_value, json};

use crate::arguments::DeviceChoice;
use crate::report::{Report, duration};
use crate::simulation::{AcceleratorFlags, Target};
use crate::terminal::counted;

#[derive(clap::Args)]
#[command(after_help = "Example: cer inspect score.bundle --html score.html")]
pub struct Arguments {
    /// A bundle, a client.json, a key or a ciphertext file
    path: PathBuf,
    /// Count the cycles of a bundle's run on the simulator, with no keys and no data
    #[arg(long, value_parser = ["u280-sim"])]
    device: Option<String>,
    #[command(flatten)]
    accelerator: AcceleratorFlags,
    /// Also write a page on a bundle: what each line costs, its levels, timeline, keys and IRs
    #[arg(long, value_name = "REPORT.html")]
    html: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    // A general client's folder holds no plan.
    let is_general = arguments.path.is_dir() && read_client(&arguments.path).is_ok_and(|spec| spec.outputs.is_empty());
    let path = &if is_general { arguments.path.join("client.json") } else { arguments.path.clone() };
    let device = if arguments.device.is_some() { DeviceChoice::U280Sim } else { DeviceChoice::Auto };
    let target = Target::new(device, &arguments.accelerator)?;
    let mut report = Report::default();
    if path.is_dir() {
        let bundle = Bundle::read(path)?;
        interface(&mut report, "bundle", &bundle.spec, client_version(path)?);
        report.bundle(&bundle)?;
        report.encoding(&bundle);
        for (index, Refreshed { sites, slots }) in bundle.report.bootstraps.iter().enumerate() {
            let places = if sites.iter().all(|site| *site == sites[0]) { &sites[..1] } else { &sites[..] };
            let what = format!("{} of {}", counted(sites.len(), "ciphertext"), counted(*slots, "slot"));
            report.fact(&format!("bootstrap {}", index + 1), format!("{what} at {}", places.join("; and at ")));
        }
        report.field("bootstraps", json!(bundle.report.bootstraps));
        for (index, Guard { premise, places, outputs, .. }) in bundle.report.guards.iter().enumerate() {
            let text = format!("{} for {}, at {}", premise.name(), names(outputs.iter()), places.join(", "));
            report.fact(&format!("guard {}", index + 1), text.trim_end_matches(", at "));
        }
        bundle.report.chosen.iter().for_each(|line| report.fact("chosen", line));
        report.field("chosen", json!(bundle.report.chosen));
        key_switching(&mut report, &bundle.report.levels);
        if let Some(target) = target {
            target.time(&bundle)?.report(&mut report);
        }
        if let Some(target) = &arguments.html {
            cer_report::write(&bundle, path, &report.json(), target, crate::terminal::note)?;
            report.fact("page", target.display().to_string());
        } else {
            bundle.read_account(path)?;
        }
    } else if arguments.html.is_some() {
        let what = if path.exists() { "it is not a bundle" } else { "there is no such folder" };
        bail!(refuse(
            path,
            format!("{what}, and `--html` needs one\nhelp: name the folder that `cer compile PROGRAM -o BUNDLE` makes")
        ));
    } else if arguments.device.is_some() {
        bail!(refuse(path, "it is not a bundle, and only that can be simulated"));
    } else if let Some(kind) = Kind::of(path)? {
        container(&mut report, path, kind)?;
    } else if path.ends_with(ACCOUNT) {
        bail!(refuse(path, "it is a bundle's account\nhelp: `cer inspect BUNDLE --html REPORT.html` shows it"));
    } else if path.extension().is_some_and(|extension| extension == "cer") {
        bail!(refuse(
            path,
            "it is a program\nhelp: inspect the bundle that `cer compile PROGRAM -o BUNDLE` makes of it"
        ));
    } else {
        let spec = read_client(path)?;
        interface(&mut report, "client", &spec, client_version(path)?);
        report.field("promise", spec.promise.name());
        report.fact("promise", spec.promise.name());
        report.client(&spec);
    }
    report.print(json)
}

fn key_switching(report: &mut Report, levels: &[LevelCosts]) {
    for own in levels.iter().rev() {
        let method = match own.klss_switches {
            0 => "hybrid".into(),
            all if all == own.switches => "KLSS".into(),
            some => format!("{some} KLSS"),
        };
        let each = |seconds: f64| duration(seconds / own.switches as f64);
        let hybrid = each(own.hybrid_seconds);
        let klss = own.klss_seconds.map_or("impossible".into(), each);
        let [switches, digits] = [counted(own.switches, "key switch"), counted(own.digits, "digit")];
        let text = format!("{switches} of {digits}, {method}; each is modelled at {hybrid} hybrid, {klss} KLSS");
        report.fact(&format!("level {}", own.level.0), text);
    }
    report.field("key_switching", json!(levels));
}

fn tensor(report: &mut Report, role: &str, tensor: &TensorSpec) -> Value {
    let TensorSpec { name, encoding, .. } = tensor;
    let (range, shape) = tensor.range.of_data(&tensor.shape);
    let level = encoding.level.0;
    let scale = encoding.scale;
    let period = encoding.layout.period;
    let text =
        format!("{role}{shape:?} in {} .. {}, level {level}, scale {scale}, period {period}", range.lo, range.hi);
    report.fact(&format!("`{name}`"), text);
    json!({"name": name, "role": role, "shape": shape, "level": level, "scale": scale.0, "period": period})
}

fn interface(report: &mut Report, kind: &str, spec: &ClientSpec, version: u32) {
    report.field("format_version", version);
    report.field("kind", kind);
    report.field("fingerprint", spec.parameters.fingerprint());
    report.fact(
        kind,
        format!(
            "format {version}, parameters {}, {}",
            spec.parameters.fingerprint(),
            counted(spec.keys.len(), "evaluation key")
        ),
    );
    let mut tensors: Vec<_> = spec.inputs.iter().map(|input| tensor(report, "secret", input)).collect();
    for input in &spec.public_inputs {
        report.fact(
            &format!("`{}`", input.name),
            format!("public{:?} in {} .. {}", input.shape, input.range.lo, input.range.hi),
        );
        tensors.push(json!({"name": input.name, "role": "public", "shape": input.shape}));
    }
    tensors.extend(spec.outputs.iter().map(|output| tensor(report, "output", &output.tensor)));
    report.field("tensors", tensors);
}

fn container(report: &mut Report, path: &Path, kind: Kind) -> Result<()> {
    let (mut reader, header) = Reader::open::<Value>(path, kind)?;
    reader.verify()?;
    let name = match kind {
        Kind::Plan => "plan",
        Kind::Foreign { .. } if kind == cer_client::SECRET_KEY => "secret key",
        Kind::Foreign { .. } => bail!(refuse(path, "it is of a kind that this cer does not know")),
        Kind::PublicKey => "public key",
        Kind::EvalKeys => "evaluation keys",
        Kind::Ciphertexts => "ciphertexts",
    };
    let version = reader.version()?;
    report.field("format_version", version);
    report.field("kind", name);
    report.fact(name, format!("format {version}, {}, intact", size(path.metadata()?.len())));
    if let Ok(Owner { parameters, key }) = from_value(header["owner"].clone()) {
        report.fact("fingerprints", format!("parameters {parameters}, key {key}"));
        report.field("fingerprint", parameters);
        report.field("key_fingerprint", key);
    }
    if let Ok(CiphertextHeader { tensors, .. }) = from_value(header) {
        let describe = |(spec, samples): &(TensorSpec, Option<usize>)| {
            let mut fields = tensor(report, "encrypted", spec);
            report.fact(&format!("`{}`", spec.name), counted(samples.unwrap_or(1), "sample"));
            fields["samples"] = json!(samples);
            fields
        };
        let tensors: Vec<_> = tensors.iter().map(describe).collect();
        report.field("tensors", tensors);
    }
    Ok(())
}
