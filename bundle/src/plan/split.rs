//! A plan on its devices: each rank's schedule, the limbs that it holds, and the one order of their collectives.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::collective::{Group, MAX_DEVICES, agree};
use super::schedule::Sizes;
use super::{Block, InvalidPlan, PlainSize, Plan, Region, Schedule, Work, extent, inline, join, require};
use crate::hashed::HashMap;

/// One device's part of a plan. Its arguments, results, keys and plaintexts are shares of the program's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    /// The function that it runs.
    pub main: u32,
    pub arguments: Vec<Share>,
    pub results: Vec<Share>,
    pub keys: Vec<Share>,
    pub plaintexts: Vec<Share>,
}

/// The numbers of some limbs, in the order in which a device holds them, as progressions: first, step and count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Share(Vec<(u32, u32, u32)>);

impl Share {
    pub fn limbs(&self) -> usize {
        self.0.iter().map(|run| run.2 as usize).sum()
    }

    fn iter(&self) -> impl Iterator<Item = u64> {
        let run = |&(first, step, count): &(u32, u32, u32)| {
            (0..count).map(move |at| u64::from(first) + u64::from(at) * u64::from(step))
        };
        self.0.iter().flat_map(run)
    }
}

impl FromIterator<usize> for Share {
    fn from_iter<I: IntoIterator<Item = usize>>(limbs: I) -> Self {
        let mut runs: Vec<(u32, u32, u32)> = Vec::new();
        for limb in limbs.into_iter().map(|limb| limb as u32) {
            match runs.last_mut() {
                Some((first, step, count @ 1)) if limb > *first => (*step, *count) = (limb - *first, 2),
                Some((first, step, count)) if limb == *first + *step * *count => *count += 1,
                _ => runs.push((limb, 1, 1)),
            }
        }
        Self(runs)
    }
}

/// One collective: each member, with the number of its launch.
pub type Meeting = Vec<(usize, usize)>;
/// From a limb's place in one schedule to its offset in another.
pub(super) type Offsets = HashMap<(Region, usize), usize>;

pub struct Split {
    whole: Schedule,
    /// Both are empty for a plan of one device.
    ranks: Vec<Schedule>,
    held: Vec<Offsets>,
    meetings: Vec<Meeting>,
}

impl Split {
    pub fn new(plan: &Plan) -> Result<Self, InvalidPlan> {
        require(plan.ranks.len() <= MAX_DEVICES, "it has too many ranks")?;
        let footprint = extent::admit(plan)?;
        let mut split = Self::inline(plan)?;
        split.whole.footprint = footprint;
        Ok(split)
    }

    fn inline(plan: &Plan) -> Result<Self, InvalidPlan> {
        let program = plan.functions.last().ok_or_else(|| InvalidPlan("it has no function".into()))?;
        let sizes = Sizes { function: program, keys: &plan.keys, plaintexts: &plan.plaintexts };
        if plan.ranks.is_empty() {
            let whole = inline::run(plan, plan.functions.len() - 1, &sizes, 0)?;
            return Ok(Self { whole, ranks: Vec::new(), held: Vec::new(), meetings: Vec::new() });
        }
        require(program.steps.is_empty() && program.frame == 0, "it has work that is no rank's")?;
        let whole = Schedule::empty(plan, &sizes)?;
        let each: Vec<_> =
            (0..plan.ranks.len()).into_par_iter().map(|rank| schedule_rank(plan, rank, &whole)).collect();
        let (ranks, origins): (Vec<_>, Vec<_>) = each.into_iter().collect::<Result<_, _>>()?;
        let turned = |origin: &Offsets| origin.iter().map(|(&(region, own), &all)| ((region, all), own)).collect();
        let held: Vec<Offsets> = origins.iter().map(turned).collect();
        let holders = |offset| held.iter().filter(|held| held.contains_key(&(Region::Pool, offset))).count();
        let distinct = held.iter().zip(&origins).all(|(held, origin)| held.len() == origin.len());
        let single = whole.results().iter().flat_map(|block| block.offsets()).all(|offset| holders(offset) == 1);
        require(distinct && single, "a limb is held twice, or a result by no rank")?;
        let meetings = order(&ranks)?;
        Ok(Self { whole: join::run(whole, &ranks, &origins, &meetings)?, ranks, held, meetings })
    }

    /// All the work in one memory, with each key and plaintext once, and no collective.
    pub fn whole(&self) -> &Schedule {
        &self.whole
    }

    pub fn into_whole(self) -> Schedule {
        self.whole
    }

    /// One for each device. They have the same kernels.
    pub fn ranks(&self) -> &[Schedule] {
        if self.ranks.is_empty() { std::slice::from_ref(&self.whole) } else { &self.ranks }
    }

    /// The limbs that `rank` holds of an input, a result, a key or a plaintext of [`Split::whole`], or of a part of one:
    /// the number of each in the block, and its offset in the rank's region.
    pub fn held(&self, rank: usize, block: Block) -> impl Iterator<Item = (usize, usize)> {
        let own =
            move |offset| self.held.get(rank).map_or(Some(offset), |held| held.get(&(block.region, offset)).copied());
        block.offsets().enumerate().filter_map(move |(limb, offset)| Some((limb, own(offset)?)))
    }

    /// The collectives, in an order that every rank keeps.
    pub fn meetings(&self) -> &[Meeting] {
        &self.meetings
    }

    /// The bytes that other devices get from `rank` in one run.
    pub fn bytes_sent(&self, rank: usize) -> u64 {
        groups(&self.ranks()[rank]).map(|(_, group)| group.bytes_sent(rank)).sum()
    }
}

/// Also gives the offset in `whole` of each limb of its shares.
fn schedule_rank(plan: &Plan, rank: usize, whole: &Schedule) -> Result<(Schedule, Offsets), InvalidPlan> {
    const WRONG: &str = "a rank's shares are not of the program's buffers";
    let Rank { main, arguments, results, keys, plaintexts } = &plan.ranks[rank];
    let function = plan.functions.get(*main as usize).ok_or_else(|| InvalidPlan("a rank has no function".into()))?;
    let shares = [arguments, results, keys, plaintexts];
    for (shares, blocks) in shares.iter().zip(whole.blocks()) {
        let inside = |(share, block): (&Share, &Block)| {
            share.limbs() <= block.limbs && share.iter().all(|limb| limb < block.limbs as u64)
        };
        require(shares.len() == blocks.len() && shares.iter().zip(blocks).all(inside), WRONG)?;
    }
    let [arguments, results, keys, limbs] =
        shares.map(|shares| shares.iter().map(|share| share.limbs() as u32).collect::<Vec<_>>());
    require(function.arguments == arguments && function.results == results, WRONG)?;
    let plaintexts: Vec<_> =
        plan.plaintexts.iter().zip(limbs).map(|(&all, limbs)| PlainSize { limbs, ..all }).collect();
    let schedule = inline::run(plan, *main as usize, &Sizes { function, keys: &keys, plaintexts: &plaintexts }, rank)?;

    let mut origins = Offsets::default();
    let blocks = schedule.blocks().into_iter().flatten().zip(whole.blocks().into_iter().flatten());
    for (share, (own, all)) in shares.into_iter().flatten().zip(blocks) {
        let offsets = share.iter().map(|limb| all.offset + limb as usize * all.stride);
        origins.extend(own.offsets().map(|offset| (own.region, offset)).zip(offsets));
    }
    Ok((schedule, origins))
}

fn groups(schedule: &Schedule) -> impl Iterator<Item = (usize, &Group)> {
    schedule.launches().iter().enumerate().filter_map(|(at, launch)| match &launch.work {
        Work::Collective(group) => Some((at, group)),
        _ => None,
    })
}

/// Plays the ranks' collectives, each when all its members have come to it. That ends only if one order suits them all.
fn order(ranks: &[Schedule]) -> Result<Vec<Meeting>, InvalidPlan> {
    let queue = |schedule| groups(schedule).collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>();
    let mut queues = ranks.iter().map(queue).collect::<Vec<_>>();
    let mut meetings = Vec::new();
    loop {
        let next = |rank: usize| queues[rank].last().map(|(_, group)| &group.members);
        let all_there = |members: &&Vec<usize>| members.iter().all(|&member| next(member) == Some(members));
        let Some(members) = (0..ranks.len()).filter_map(next).find(all_there) else { break };
        let mut meeting = Meeting::new();
        let mut groups = Vec::new();
        for (member, (launch, group)) in members.iter().filter_map(|&member| Some((member, queues[member].pop()?))) {
            meeting.push((member, launch));
            groups.push((member, group));
        }
        require(agree(&groups), "the ranks disagree on a collective")?;
        meetings.push(meeting);
    }
    require(queues.iter().all(Vec::is_empty), "the ranks do not issue their collectives in one order")?;
    Ok(meetings)
}
