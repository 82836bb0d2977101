//! The schedules of all ranks as one, for a CPU: each frame gets a place of its own, and collectives become rows.

use std::ops::Range;

use super::collective::{Group, MAX_SUMMANDS, Message, Pattern};
use super::hazards::Hazards;
use super::split::{Meeting, Offsets};
use super::{Body, InvalidPlan, Kernel, Launch, Op, Place, Region, Row, Schedule, Value, Work};
use crate::hashed::HashMap;

/// `whole` has the program's buffers and no launch. `origins` gives the place there of each rank's shares.
pub(super) fn run(
    mut whole: Schedule,
    ranks: &[Schedule],
    origins: &[Offsets],
    meetings: &[Meeting],
) -> Result<Schedule, InvalidPlan> {
    let mut frames = Vec::new();
    let mut conversions = Vec::new();
    for rank in ranks {
        frames.push(whole.words[Region::Pool as usize] - Schedule::SLACK);
        whole.words[Region::Pool as usize] += rank.frame.limbs * rank.frame.stride;
        conversions.push(whole.conversions.len());
        whole.conversions.extend_from_slice(&rank.conversions);
    }
    let sums = whole.kernels.len();
    whole.kernels.extend((1..=MAX_SUMMANDS).map(sum));
    let hazards = Hazards::new(&whole.arguments);
    let mut joiner = Joiner { whole, hazards, ranks, origins, frames, conversions, sums };

    let mut next = vec![0; ranks.len()];
    for meeting in meetings {
        for &(rank, launch) in meeting {
            joiner.launches(rank, std::mem::replace(&mut next[rank], launch + 1)..launch)?;
        }
        joiner.collective(meeting)?;
    }
    for (rank, first) in next.into_iter().enumerate() {
        joiner.launches(rank, first..ranks[rank].launches().len())?;
    }
    Ok(joiner.whole)
}

/// The sum of one term is a copy.
fn sum(terms: usize) -> Kernel {
    let mut ops = vec![Op::Load(0)];
    for term in 1..terms as u16 {
        ops.extend([Op::Load(term), Op::Add(Value(2 * term - 2), Value(2 * term - 1))]);
    }
    ops.push(Op::Store(terms as u16, Value(ops.len() as u16 - 1)));
    Kernel::Limbs(Body { ops })
}

struct Joiner<'a> {
    whole: Schedule,
    hazards: Hazards,
    ranks: &'a [Schedule],
    origins: &'a [Offsets],
    /// For each rank, where its frame and its conversions start in `whole`.
    frames: Vec<usize>,
    conversions: Vec<usize>,
    /// The kernel that copies. Those for longer sums follow it.
    sums: usize,
}

impl Joiner<'_> {
    fn place(&self, rank: usize, place: Place) -> Place {
        let offset = match place.offset.checked_sub(self.ranks[rank].frame.offset) {
            Some(offset) if place.region == Region::Pool => self.frames[rank] + offset,
            _ => self.origins[rank][&(place.region, place.offset)],
        };
        Place { offset, summed: false, ..place }
    }

    fn push(&mut self, kernel: usize, mut work: Work, site: usize) -> Result<(), InvalidPlan> {
        let after = self.hazards.order(self.whole.launches().len(), &self.whole.kernels[kernel], &mut work)?;
        self.whole.push(Launch { kernel, work, after, site });
        Ok(())
    }

    fn launches(&mut self, rank: usize, launches: Range<usize>) -> Result<(), InvalidPlan> {
        for launch in &self.ranks[rank].launches()[launches] {
            let mut work = launch.work.clone();
            let shift = |place: &mut Place| *place = self.place(rank, *place);
            match &mut work {
                Work::Rows(rows) => rows.iter_mut().flat_map(|row| &mut row.operands).for_each(shift),
                Work::Jobs(jobs) => {
                    jobs.iter_mut().for_each(|job| job.conversion += self.conversions[rank]);
                    jobs.iter_mut().flat_map(|job| job.sources.iter_mut().chain(&mut job.targets)).for_each(shift);
                }
                Work::Collective(_) => unreachable!("each is in a meeting"),
            }
            self.push(launch.kernel, work, launch.site)?;
        }
        Ok(())
    }

    fn collective(&mut self, meeting: &Meeting) -> Result<(), InvalidPlan> {
        let launch = |&(rank, at): &(usize, usize)| &self.ranks[rank].launches()[at];
        let groups = meeting.iter().filter_map(|member| match &launch(member).work {
            Work::Collective(group) => Some((member.0, group)),
            _ => None,
        });
        let groups = groups.collect::<Vec<_>>();
        let site = launch(&meeting[0]).site;
        let mut rows: [Vec<Row>; MAX_SUMMANDS] = Default::default();
        for parts in calls(&groups) {
            // The ranks that give, and those that get, share the limbs out in turn unless each has them all.
            let limbs = parts[0].1.primes.len();
            let side = |places: fn(&Message) -> &[Place]| {
                let all = parts.iter().flat_map(|&(rank, part)| places(part).iter().map(move |&place| (rank, place)));
                all.map(|(rank, place)| self.place(rank, place)).collect::<Vec<_>>()
            };
            let sources = side(|part| &part.sources);
            let targets = side(|part| &part.targets);
            for (at, (&target, prime)) in targets.iter().zip(parts[0].1.primes.iter().cycle()).enumerate() {
                let operands = sources[at % limbs..].iter().step_by(limbs).copied().chain([target]).collect();
                rows[sources.len() / limbs - 1].push(Row { prime, operands, scalars: Vec::new() });
            }
        }
        for (more, mut rows) in rows.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
            rows.sort_by_key(|row| row.prime);
            self.push(self.sums + more, Work::Rows(rows), site)?;
        }
        Ok(())
    }
}

/// The messages that answer each other, in the order of their ranks.
fn calls<'a>(groups: &[(usize, &'a Group)]) -> Vec<Vec<(usize, &'a Message)>> {
    let mut calls = Vec::<Vec<_>>::new();
    let mut numbers = HashMap::default();
    for &(rank, group) in groups {
        let mut counts = HashMap::default();
        for message in &group.messages {
            let channel = match message.pattern {
                Pattern::Send { to } => Some((rank, to)),
                Pattern::Receive { from } => Some((from, rank)),
                _ => None,
            };
            let count = counts.entry((channel, message.from.is_some() && channel.is_some())).or_insert(0);
            *count += 1;
            let number = *numbers.entry((channel, *count)).or_insert(calls.len());
            calls.resize_with(calls.len().max(number + 1), Vec::new);
            calls[number].push((rank, message));
        }
    }
    calls
}
