//! Spells a collective out as one device's calls of NCCL. A call takes limbs that lie side by side, and an all-gather or
//! a reduce-scatter takes equal shares; unequal ones are a broadcast or a reduction for each rank, in one group.

use std::ops::Range;

use cer_bundle::Basis;
use cer_bundle::plan::Pattern;

use super::project::Projector;
use super::{Buffer, Function, Source, Transfer, View, team_of};
use crate::split::Spread;

pub(super) struct Calls {
    pub communicator: Range<usize>,
    pub members: Vec<usize>,
    /// Each call's pattern, all its primes, and the limbs that this device gives and gets.
    pub exchanges: Vec<(Pattern, Basis, [View; 2])>,
}

/// The device's calls of NCCL for these transfers, or `None` where it has no part in them.
pub(super) fn calls(projector: &Projector, function: &Function, transfers: &[Transfer]) -> Option<Calls> {
    let module = projector.module;
    let device = projector.device;
    let devices = function.devices_of(transfers);
    let mut members = 0;
    let mut exchanges = Vec::new();
    for transfer in transfers.iter().filter(|_| devices >> device & 1 == 1) {
        let spread = function.buffers[transfer.to.index()].spread;
        let own = transfer.from.iter().find(|(_, spread)| spread.devices().contains(&device));
        let given = own.map_or(View(Vec::new()), |(view, spread)| projector.view(view, *spread));
        let taken = projector.view(&function.view(transfer.to), spread);
        for (rank, pattern, primes) in patterns(projector, function, transfer) {
            members |= rank.map_or(spread.mask(), |rank| 1 << rank);
            if rank.is_none_or(|rank| rank == device) {
                let given =
                    given.restrict(if matches!(pattern, Pattern::Receive { .. }) { Basis::EMPTY } else { primes });
                let taken = taken.restrict(if matches!(pattern, Pattern::Send { .. }) { Basis::EMPTY } else { primes });
                exchanges.push((pattern, primes, [given, taken]));
            }
        }
    }
    let communicator = team_of(devices, module.team).map_or(0..module.devices, |first| first..first + module.team);
    let members = (0..module.devices).filter(|rank| members >> rank & 1 == 1).collect();
    (!exchanges.is_empty()).then_some(Calls { communicator, members, exchanges })
}

/// Each call, with the rank that makes it unless all do.
fn patterns(projector: &Projector, function: &Function, transfer: &Transfer) -> Vec<(Option<usize>, Pattern, Basis)> {
    let Buffer { limbs, spread: to, .. } = function.buffers[transfer.to.index()];
    let share = |spread: Spread, rank: usize, limbs: Basis| projector.renumbered(spread.share(rank, limbs));
    let is_even = |spread: Spread| {
        spread.devices().all(|rank| share(spread, rank, limbs).len() * spread.devices().len() == limbs.len())
    };
    let all = projector.renumbered(limbs);
    let [(view, from)] = &transfer.from[..] else {
        let reduce =
            |root| Some((None, Pattern::Reduce { root }, share(to, root, limbs))).filter(|call| !call.2.is_empty());
        return match (to.is_copied(), is_even(to)) {
            (true, _) => vec![(None, Pattern::AllReduce, all)],
            (_, true) => vec![(None, Pattern::ReduceScatter, all)],
            _ => to.devices().filter_map(reduce).collect(),
        };
    };
    let mut calls = Vec::new();
    for (&(piece, source), sender) in view.0.iter().flat_map(|piece| from.devices().map(move |rank| (piece, rank))) {
        for receiver in to.devices().take(if to.is_copied() { 1 } else { usize::MAX }) {
            let layouts = [
                share(*from, sender, layout(function, source)),
                share(to, receiver, layout(function, Source::Buffer(transfer.to))),
            ];
            for run in runs(share(*from, sender, piece) & layouts[1], layouts) {
                if to.is_copied() {
                    calls.push((None, Pattern::Broadcast { root: sender }, run));
                } else {
                    calls.push((Some(sender), Pattern::Send { to: receiver }, run));
                    calls.push((Some(receiver), Pattern::Receive { from: sender }, run));
                }
            }
        }
    }
    let is_gather = to.is_copied() && is_even(*from) && calls.len() == to.devices().len();
    if is_gather { vec![(None, Pattern::AllGather, all)] } else { calls }
}

/// The limbs that lie side by side with those of `source`, on all devices.
fn layout(function: &Function, source: Source) -> Basis {
    match source {
        Source::Fixed(address) => address.layout,
        Source::Buffer(id) => {
            function.buffers[id.index()].home.map_or(function.buffers[id.index()].limbs, |home| home.layout)
        }
    }
}

/// Cuts `primes` into runs whose limbs are neighbours in both layouts.
fn runs(primes: Basis, layouts: [Basis; 2]) -> Vec<Basis> {
    let primes: Vec<_> = primes.iter().collect();
    let follows = |&a: &usize, &b: &usize| layouts.iter().all(|layout| layout.position(b) == layout.position(a) + 1);
    primes.chunk_by(follows).map(|run| run.iter().map(|&prime| Basis::range(prime..prime + 1)).collect()).collect()
}
