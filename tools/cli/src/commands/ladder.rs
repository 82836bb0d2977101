//! `cer bench key-switch`: one rotation at each level, by both methods, beside the cost model and its choice.

use std::time::Instant;

use anyhow::{Result, bail};
use cer_bundle::Level;
use cer_bundle::clear::Tensor;
use cer_bundle::files::Bundle;
use cer_compiler::ckks::slots::rotate;
use cer_compiler::workloads::Ladder;
use cer_compiler::{KeySwitch, Options};
use serde_json::json;

use super::specimen::{Specimen, key_bytes};
use crate::arguments::{RunFlags, count};
use crate::machine::Machine;
use crate::simulation::Target;
use crate::terminal::print;

pub const NAME: &str = "key-switch";
const RUNS: usize = 9;

#[derive(clap::Args)]
#[command(next_help_heading = "For key-switch")]
pub struct LadderFlags {
    /// The ring has 2^N coefficients
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u32).range(12..=17))]
    log_n: u32,
    /// The top of a chain with one more prime at each level
    #[arg(long, value_name = "N", default_value_t = 38, value_parser = count(120))]
    levels: usize,
    /// The primes in a digit, and in P; one chain for each
    #[arg(long, value_name = "N,...", default_value = "13,2", value_delimiter = ',', value_parser = count(32))]
    digits: Vec<usize>,
}

impl LadderFlags {
    /// With no machine it is a dry run, which only the simulator can time.
    pub fn run(
        &self,
        options: &Options,
        flags: &RunFlags,
        mut machine: Option<&mut Machine>,
        seed: u64,
        json: bool,
    ) -> Result<()> {
        let ladders = self.digits.iter().map(|&digit| Ladder::new(self.log_n, self.levels, digit));
        let ladders = ladders.collect::<Result<Vec<_>, _>>()?;
        let target = Target::new(flags.device, &flags.accelerator)?;
        let ground = if target.is_some() { "simulated" } else { "measured" };
        if !json {
            print(format_args!(
                "{:14}{ground:^20}{:^20}\ndigit  level  hybrid ms   KLSS ms hybrid ms   KLSS ms  adaptive",
                "", "modelled"
            ))?;
        }
        for (ladder, digit) in ladders.iter().zip(&self.digits) {
            for level in (1..=self.levels as u32).rev() {
                let with = |key_switch| ladder.compile(Level(level), &Options { key_switch, ..options.clone() });
                let both = [with(KeySwitch::Hybrid)?, with(KeySwitch::Klss)?];
                let adaptive = with(KeySwitch::Adaptive)?;
                if both[1].klss.is_empty() {
                    bail!("at level {level} the list of primes has no room for those of KLSS; take fewer levels");
                }
                let seconds = match (machine.as_deref_mut(), &target) {
                    (Some(machine), _) => Some(race(&both, machine, seed, flags.repeat.unwrap_or(RUNS))?),
                    (_, Some(target)) => {
                        Some([target.time(&both[0])?.timing.seconds, target.time(&both[1])?.timing.seconds])
                    }
                    _ => None,
                };
                let costs = &adaptive.report.levels[0];
                let choice = ["hybrid", "klss"][adaptive.klss.len()];
                let modelled = [Some(costs.hybrid_seconds), costs.klss_seconds];
                let seconds = [0, 1].map(|at| seconds.map(|seconds| seconds[at]));
                if json {
                    let pair = |[hybrid, klss]: [Option<f64>; 2]| json!({"hybrid": hybrid, "klss": klss});
                    let bytes = json!({"hybrid": key_bytes(&both[0]), "klss": key_bytes(&both[1])});
                    print(json!({
                        "workload": NAME, "log_n": self.log_n, "digit": digit, "level": level, "adaptive": choice,
                        format!("{ground}_seconds"): pair(seconds), "modelled_seconds": pair(modelled), "key_bytes": bytes,
                    }))?;
                } else {
                    let cell =
                        |own: &Option<f64>| own.map_or(format!("{:>10}", "-"), |own| format!("{:10.3}", 1e3 * own));
                    let cells: String = seconds.iter().chain(&modelled).map(cell).collect();
                    print(format_args!("{digit:5} {level:6} {cells}  {choice}"))?;
                }
            }
        }
        Ok(())
    }
}

/// The median seconds of each. They take turns, so that both meet the same machine, and must give the same bytes.
fn race(bundles: &[Bundle; 2], machine: &mut Machine, seed: u64, runs: usize) -> Result<[f64; 2]> {
    let mut hybrid_model = machine.open(&bundles[0])?;
    let hybrid = Specimen::new(&bundles[0].spec, &mut hybrid_model, seed)?;
    let hybrid_timing = machine.simulation.take();
    let mut klss_model = machine.open(&bundles[1])?;
    let klss = Specimen::new(&bundles[1].spec, &mut klss_model, seed)?;
    let mut requests = [hybrid.request(&mut hybrid_model)?, klss.request(&mut klss_model)?];
    let timings = [hybrid_timing, machine.simulation.take()];
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..if timings[0].is_some() { 1 } else { runs } {
        for ((request, times), timing) in requests.iter_mut().zip(&mut times).zip(&timings) {
            let start = Instant::now();
            request.run()?;
            times.push(timing.as_ref().map_or(start.elapsed().as_secs_f64(), |own| own.timing.seconds));
        }
    }
    let expected = |inputs: &[Tensor]| rotate(inputs[0].data(), 1);
    if hybrid.check(&mut requests[0], NAME, expected)?.0 != klss.check(&mut requests[1], NAME, expected)?.0 {
        bail!("`{NAME}` gave a wrong result: the two methods differ");
    }
    Ok(times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    }))
}
