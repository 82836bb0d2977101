//! Chooses the method of each key switch, hybrid or KLSS. Both give the same words, so only time and memory decide.

mod census;
mod quote;

use std::collections::{BTreeSet, HashMap};

use cer_bundle::files::LevelCosts;
use cer_bundle::{Basis, KeySpec, KlssKey, Parameters};

use crate::ckks::Module;
use crate::ckks::chain::Primes;
use crate::cost::{CostTable, Machine};
use crate::graph::Id;
use crate::{KeySwitch, Options, Pass};
use census::{Class, census};
use quote::Quoter;

/// Keys and plaintexts may fill this share of the machine's memory before KLSS keys are given up.
const MEMORY_SHARE: f64 = 0.75;

/// One KLSS switch.
#[derive(Clone, Copy, Debug)]
pub struct Klss {
    /// An index into [`Methods::keys`].
    pub key: usize,
    pub auxiliary: Basis,
    /// The auxiliary primes that any rotation of the same ciphertext needs, so that all share one lift.
    pub lifted: Basis,
    /// Whether its result is only added and divided, and so can stay in coefficients.
    pub divided: bool,
}

#[derive(Clone, Debug)]
pub struct Methods {
    /// The module's parameters, with the auxiliary primes at the end of the list.
    pub parameters: Parameters,
    pub keys: Vec<KlssKey>,
    /// The limbs that each hybrid key takes in memory, which are none if only KLSS uses it, and then each KLSS key.
    pub key_limbs: Vec<u32>,
    pub levels: Vec<LevelCosts>,
    /// The switches that take KLSS, by function and node.
    switches: HashMap<(usize, Id), Klss>,
}

impl Methods {
    pub(crate) fn klss(&self, function: usize, node: Id) -> Option<Klss> {
        self.switches.get(&(function, node)).copied()
    }
}

/// The numbers of the classes that take KLSS: all that can, if it is asked for, and else those that it speeds up by more than
/// their keys count as, at `key_seconds` a byte, as far as those fit beside `plaintext_bytes`. A switch whose auxiliary primes do not fit the list is always hybrid.
pub fn choose(
    module: &Module,
    machine: &Machine,
    options: &Options,
    plaintext_bytes: u64,
    key_seconds: f64,
) -> BTreeSet<usize> {
    let chooser = Chooser::new(module, machine, options);
    let costs = chooser.costs();
    let chosen = if options.key_switch == KeySwitch::Klss {
        costs.iter().map(|(_, klss)| klss.is_some()).collect()
    } else {
        let bytes = ((MEMORY_SHARE * machine.memory_bytes as f64) as u64).saturating_sub(plaintext_bytes);
        let limb = 4 * module.bound().0.n() as u64;
        chooser.within(
            &costs,
            (bytes.min(options.max_keys.unwrap_or(u64::MAX)) / limb) as usize,
            key_seconds * limb as f64,
        )
    };
    (0..chosen.len()).filter(|&class| chosen[class]).collect()
}

/// The keys and the method of each switch, where these classes take KLSS.
pub fn assign(module: &Module, machine: &Machine, options: &Options, klss: &BTreeSet<usize>) -> Methods {
    let (parameters, keys) = module.bound();
    let chooser = Chooser::new(module, machine, options);
    let classes = &chooser.classes;
    let costs = chooser.costs();
    let chosen: Vec<_> = (0..classes.len()).map(|class| klss.contains(&class)).collect();
    let (derived, key_limbs) = chooser.keys(&chosen);
    let mut switches = HashMap::new();
    let mut levels = Vec::<LevelCosts>::new();
    for ((class, &is_klss), &(hybrid, klss)) in classes.iter().zip(&chosen).zip(&costs) {
        let own = derived_for(class, &derived).filter(|_| is_klss);
        let own: Vec<_> = own.map(|key| (key, chooser.quoter.auxiliary(&derived[key], class.level))).collect();
        let lifted = own.iter().filter_map(|(_, auxiliary)| *auxiliary).collect();
        for (function, nodes) in &class.places {
            for ((&node, &(key, auxiliary)), &(_, divided)) in nodes.iter().zip(&own).zip(&class.switches) {
                let auxiliary = auxiliary.expect("it was priced");
                switches.insert((*function, node), Klss { key, auxiliary, lifted, divided });
            }
        }
        if levels.last().is_none_or(|last| last.level != class.level) {
            let limbs = parameters.window(class.level).len();
            levels.push(LevelCosts { level: class.level, limbs, klss_seconds: Some(0.0), ..LevelCosts::default() });
        }
        let level = levels.last_mut().expect("it was pushed");
        let runs = class.runs as f64;
        let digits = keys[class.switches[0].0].live_digits(parameters.window(class.level)).len();
        level.digits = level.digits.max(digits);
        level.switches += class.runs * class.switches.len();
        level.klss_switches += class.runs * own.len();
        level.hybrid_seconds += runs * hybrid;
        level.klss_seconds = level.klss_seconds.zip(klss).map(|(sum, klss)| sum + runs * klss);
    }
    let used = derived.iter().map(|key| key.auxiliary.len()).max().unwrap_or(0);
    Methods {
        parameters: parameters.with_primes(&Primes::new(parameters.log_n).spare(parameters)[..used]),
        keys: derived,
        key_limbs,
        levels,
        switches,
    }
}

/// The KLSS key of each of a class's switches that has one.
fn derived_for(class: &Class, derived: &[KlssKey]) -> impl Iterator<Item = usize> {
    class.switches.iter().filter_map(|&(key, _)| derived.iter().position(|own| own.source == key))
}

struct Chooser<'a> {
    quoter: Quoter<'a>,
    keys: &'a [KeySpec],
    classes: Vec<Class>,
    /// For each key, whether a switch that is always hybrid uses it.
    fixed: Vec<bool>,
    margin: f64,
}

impl<'a> Chooser<'a> {
    fn new(module: &'a Module, machine: &'a Machine, options: &Options) -> Self {
        let (parameters, keys) = module.bound();
        let (classes, fixed) = census(module, options.runs(Pass::Hoisting));
        let extended = parameters.with_primes(&Primes::new(parameters.log_n).spare(parameters));
        let cost_table = CostTable::new(machine, parameters.log_n, true);
        let is_forced = options.key_switch == KeySwitch::Klss;
        let quoter = Quoter::new(extended, parameters.primes.len(), keys, cost_table, &classes, is_forced);
        Self { quoter, keys, classes, fixed, margin: machine.klss_margin() }
    }

    /// The seconds of each class, hybrid and KLSS.
    fn costs(&self) -> Vec<(f64, Option<f64>)> {
        self.classes.iter().map(|class| self.quoter.costs(class)).collect()
    }

    /// The KLSS keys and [`Methods::key_limbs`], if these classes take KLSS.
    fn keys(&self, chosen: &[bool]) -> (Vec<KlssKey>, Vec<u32>) {
        let mut hybrid = self.fixed.to_vec();
        let mut levels = vec![Vec::new(); self.keys.len()];
        for (class, &is_klss) in self.classes.iter().zip(chosen) {
            for &(key, _) in &class.switches {
                if is_klss { levels[key].push(class.level) } else { hybrid[key] = true }
            }
        }
        let derived: Vec<_> =
            levels.iter().enumerate().filter_map(|(key, levels)| self.quoter.key(key, levels)).collect();
        let own = self.keys.iter().zip(hybrid).map(|(key, is_used)| if is_used { key.limbs() } else { 0 });
        let limbs = own.chain(derived.iter().map(|key| key.limbs(self.keys))).map(|limbs| limbs as u32).collect();
        (derived, limbs)
    }

    /// Takes the classes that KLSS speeds up, those whose keys gain most for their size first, while all keys fit. A
    /// KLSS key is about twice as large, so it must gain `limb_seconds` for each limb of the hybrid one.
    fn within(&self, costs: &[(f64, Option<f64>)], most_limbs: usize, limb_seconds: f64) -> Vec<bool> {
        let gain =
            |&(hybrid, klss): &(f64, Option<f64>)| Some(hybrid - klss.filter(|&own| own < self.margin * hybrid)?);
        let mut chosen: Vec<_> = costs.iter().map(|costs| gain(costs).is_some()).collect();
        let total = |chosen: &[bool]| self.keys(chosen).1.iter().map(|&limbs| limbs as usize).sum::<usize>();

        let mut worth = vec![0.0; self.keys.len()];
        for (class, gain) in self.classes.iter().zip(costs).filter_map(|(class, costs)| Some((class, gain(costs)?))) {
            for &(key, _) in &class.switches {
                worth[key] += gain * class.runs as f64 / (class.switches.len() * self.keys[key].limbs()) as f64;
            }
        }
        let score = |at: usize| self.classes[at].switches.iter().map(|&(key, _)| worth[key]).fold(f64::MAX, f64::min);
        (0..chosen.len()).for_each(|at| chosen[at] &= score(at) >= limb_seconds);
        if !chosen.contains(&true) || total(&chosen) <= most_limbs {
            return chosen;
        }
        let mut wanted: Vec<_> = (0..chosen.len()).filter(|&at| std::mem::take(&mut chosen[at])).collect();
        wanted.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
        for at in wanted {
            chosen[at] = true;
            chosen[at] = total(&chosen) <= most_limbs;
        }
        chosen
    }
}
