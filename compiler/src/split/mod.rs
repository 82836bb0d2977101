//! The split over devices. They form equal teams: a team holds a ciphertext by limbs, and different ciphertexts go to
//! different teams. No split changes a word of the result.

mod partition;
mod spread;
mod switches;
mod teams;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
pub use spread::Spread;

use crate::ckks::{Module, Type};
use crate::cost::{CostTable, Gpu, Machine, Prices};
use crate::graph::Id;
use crate::{Options, Pass};

/// The launches that follow each other in half a key switch, or in a rescale: transform, conversion, transform, product.
const LAUNCHES_IN_A_ROUND: f64 = 4.0;
/// Each device of a team makes its kernels smaller, and so less efficient. That adds this share of a collective to a round.
const SLOWER_FOR_EACH_DEVICE: f64 = 0.05;
/// The keys and the plaintexts may fill this share of a device. The rest is for its ciphertexts.
const MEMORY_SHARE: f64 = 0.5;

/// Where each node of a bound ckks module runs, and how its key switches are distributed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Arrangement {
    pub devices: usize,
    /// The devices in a team.
    pub team: usize,
    /// What it saves beside one device, as far as the ckks IR shows. It is negative where the split only saves memory.
    pub seconds_saved: f64,
    /// By function and node, counted from the team of the call. Empty where there is one team.
    teams: Vec<Vec<u8>>,
    /// By function and node: for a key switch that sums its outputs, the sum of switches that it is a term of.
    sums: Vec<Vec<Option<Id>>>,
}

impl Arrangement {
    pub fn single() -> Self {
        Self { devices: 1, team: 1, seconds_saved: 0.0, teams: Vec::new(), sums: Vec::new() }
    }

    /// The team of a node, in a call on team `caller`. That of a call is the one that its callee counts from.
    pub(crate) fn team_of(&self, function: usize, node: Id, caller: usize) -> usize {
        let own = self.teams.get(function).map_or(0, |teams| teams[node.index()]);
        (caller + usize::from(own)) % (self.devices / self.team)
    }

    pub(crate) fn spread(&self, team: usize) -> Spread {
        Spread::by_limbs(team * self.team..(team + 1) * self.team)
    }

    pub(crate) fn sum_of(&self, function: usize, node: Id) -> Option<Id> {
        self.sums.get(function)?[node.index()]
    }
}

/// The quickest arrangement that fits the devices, or else the smallest, among one for each size of team that gives every
/// team work. The module's plaintexts take `plaintext_bytes`.
pub fn choose(module: &Module, machine: &Machine, options: &Options, plaintext_bytes: u64) -> Arrangement {
    let devices = options.gpus;
    let Some(gpu) = machine.gpu.as_ref().filter(|_| devices > 1) else { return Arrangement::single() };
    let (parameters, keys) = module.bound();
    // A split shares out the work, but not the time that launches take to start.
    let busy = Machine { seconds_per_launch: 0.0, ..machine.clone() };
    let hoisting = options.runs(Pass::Hoisting);
    let costs = || Costs { module, gpu, cost_table: CostTable::new(&busy, parameters.log_n, false), hoisting };
    let rounds = teams::rounds(module) as f64;
    let seconds = |costs: &Costs, teams: &[Vec<u8>], team: usize| {
        let collectives = if team > 1 { 1.0 + SLOWER_FOR_EACH_DEVICE * (team - 1) as f64 } else { 0.0 };
        let latency = LAUNCHES_IN_A_ROUND * machine.seconds_per_launch + collectives * gpu.seconds_per_collective;
        teams::seconds(costs, teams, devices / team, team) + rounds * latency
    };
    let alone = seconds(&costs(), &[], 1);
    let key_bytes: u64 = keys.iter().map(|key| (4 * key.limbs() * parameters.n()) as u64).sum();
    let arrange = |team: usize| {
        let costs = costs();
        let teams = if team == devices { Vec::new() } else { teams::assign(&costs, devices / team)? };
        let seconds = seconds(&costs, &teams, team);
        // Each team uses most keys, and its own share of the plaintexts. Mapped weights are streamed.
        let resident = if module.clear.mapped.is_empty() { plaintext_bytes } else { 0 };
        let bytes = key_bytes / team as u64 + resident / devices as u64;
        tracing::debug!("teams of {team}: about {seconds:.2e} s, and {bytes} bytes on a device");
        Some((bytes.saturating_sub((MEMORY_SHARE * machine.memory_bytes as f64) as u64), seconds, team, teams))
    };
    let sizes: Vec<_> = (1..=devices).rev().filter(|&team| devices.is_multiple_of(team)).collect();
    let all = sizes.into_par_iter().filter_map(arrange);
    let (_, seconds, team, teams) =
        all.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).expect("one team of all devices always has work");
    let costs = costs();
    let shared = options.runs(Pass::Collectives);
    let sums = |(at, function)| switches::choose(&costs, function, teams.get(at).map(Vec::as_slice), team, shared);
    let sums = module.functions.iter().enumerate().map(sums).collect();
    Arrangement { devices, team, seconds_saved: alone - seconds, teams, sums }
}

struct Costs<'a> {
    module: &'a Module,
    gpu: &'a Gpu,
    cost_table: CostTable<'a>,
    hoisting: bool,
}

impl Costs<'_> {
    fn prices(&self, ty: Type) -> Prices {
        self.cost_table.at(&self.module.bound().0.levels[ty.level.index()])
    }

    /// The seconds that so many limbs take over one link.
    fn link(&self, limbs: f64) -> f64 {
        limbs * 4.0 * self.module.bound().0.n() as f64 / self.gpu.link_bytes_per_second
    }
}
