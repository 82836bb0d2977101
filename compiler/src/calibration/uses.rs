//! Gives each use of a function the depth that its own effect on the outputs needs.
//!
//! [`Trial::loosest`] moves all shares together, so the most delicate use sets them for the rest. From there, each use first takes
//! the precision that its levels hold for nothing. Then uses give up a level at a time, for as long as the samples allow.

use std::collections::{BTreeSet, VecDeque};

use super::trial::{Calibration, DISTURBED_RUNS, FEWEST_HALVINGS, Trial, halved};
use crate::fit::{Budget, Library};

/// A use is made up to so many bits finer where that takes no level. Its error then hardly counts.
const MOST_FINER_BITS: i32 = 3;
/// No use is made more bits looser.
const MOST_LOOSER_BITS: i32 = 12;
/// The most sets of uses that are tried, and the most that their number times the products in a run may be.
const MOST_TRIALS: usize = 64;
const MOST_TERMS: usize = 1 << 31;
/// The search meets only some samples. Where others object, it is made again with those too, at most so many times in all.
const MOST_SEARCHES: usize = 3;
/// A smaller share of the functions' levels is not worth a second search for parameters.
const LEAST_SAVING: f64 = 0.05;

/// The finest share that a use can have at one depth.
#[derive(Clone, Copy)]
struct Rung {
    share: f64,
    depth: usize,
}

fn shares(rungs: &[Rung]) -> Vec<f64> {
    rungs.iter().map(|rung| rung.share).collect()
}

impl<'a> Trial<'a> {
    /// A budget with fewer levels than `common`, which keeps the promise, and what all the samples show of it. `hardest`
    /// are the samples on which `common` errs most.
    pub fn by_use(
        &self,
        common: &[f64],
        hardest: &[usize],
        library: &mut Library,
    ) -> Option<(Budget, Calibration<'a>)> {
        let _span = tracing::info_span!("calibrate").entered();
        let trials = MOST_TRIALS.min(MOST_TERMS / self.terms.max(1));
        (common.len() > 1 && trials >= self.groups.len()).then_some(())?;
        let ladders = self.ladders(common, library);
        let usual_levels: usize = ladders.iter().map(|ladder| ladder[0].depth).sum();
        let mut searched = BTreeSet::from_iter(hardest.iter().copied());
        for _ in 0..MOST_SEARCHES {
            let samples = Vec::from_iter(searched.iter().copied());
            let holds = |shares: &[f64]| {
                self.fits(shares, &samples, library).unwrap_or(false) && self.bears(shares, DISTURBED_RUNS)
            };
            let rungs = descend(&ladders, self.groups.iter().map(Vec::len), trials, holds);
            let levels: usize = rungs.iter().map(|rung| rung.depth).sum();
            ((levels as f64) < (1.0 - LEAST_SAVING) * usual_levels as f64).then_some(())?;
            let budget = Budget::Relative(shares(&rungs));
            let measured = self.measure(&budget, false, library).ok()??;
            tracing::debug!("use by use, within {budget:?}, the errors are {:?}", (&measured.seen, &measured.worst));
            if self.accepts(&measured.seen) {
                return Some((budget, measured));
            }
            searched.extend(&measured.hardest);
        }
        None
    }

    /// For each use, the rung of the depth that it has in `common`, and then each lower one.
    fn ladders(&self, common: &[f64], library: &mut Library) -> Vec<Vec<Rung>> {
        let mut least = self.functions.depths(common, library);
        let mut ladders = vec![Vec::new(); common.len()];
        for bits in -MOST_FINER_BITS..=MOST_LOOSER_BITS {
            let shares: Vec<_> =
                common.iter().map(|&share| libm::ldexp(share, bits).min(halved(FEWEST_HALVINGS))).collect();
            for (at, depth) in self.functions.depths(&shares, library).into_iter().enumerate() {
                if depth < least[at] || depth == least[at] && ladders[at].is_empty() {
                    ladders[at].push(Rung { share: shares[at], depth });
                    least[at] = depth;
                }
            }
        }
        ladders
    }
}

/// The lowest rungs that so many trials find to hold. Uses step down in sets, which start as groups of these sizes.
/// A set that holds steps again later, and one that does not is halved.
fn descend(
    ladders: &[Vec<Rung>],
    groups: impl Iterator<Item = usize>,
    trials: usize,
    mut holds: impl FnMut(&[f64]) -> bool,
) -> Vec<Rung> {
    let rungs = |steps: &[usize]| Vec::from_iter(ladders.iter().zip(steps).map(|(ladder, &step)| ladder[step]));
    let mut uses = 0..ladders.len();
    let mut open: VecDeque<Vec<_>> = groups.map(|size| uses.by_ref().take(size).collect()).collect();
    let mut steps = vec![0; ladders.len()];
    let mut tried = 0;
    while let Some(mut set) = open.pop_front().filter(|_| tried < trials) {
        set.retain(|&at| steps[at] + 1 < ladders[at].len());
        if set.is_empty() {
            continue;
        }
        let mut lower = steps.clone();
        set.iter().for_each(|&at| lower[at] += 1);
        tried += 1;
        if holds(&shares(&rungs(&lower))) {
            steps = lower;
            open.push_back(set);
        } else if set.len() > 1 {
            open.extend(set.chunks(set.len().div_ceil(2)).map(Vec::from));
        }
    }
    rungs(&steps)
}
