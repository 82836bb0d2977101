//! Cuts a whole schedule into stages that run one after another, so that only one need be in memory at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Block, Kernel, Launch, Op, Place, Region, Schedule, Work};

/// Some launches of a schedule, in a row.
pub struct Cut {
    launches: Range<usize>,
    /// The limbs of the pool that it writes and that a later stage reads, or that are results. They ascend.
    results: Vec<usize>,
}

/// A schedule of its own, on the keys of the whole.
pub struct Stage {
    pub schedule: Schedule,
    /// For each of its arguments and each of its results, which have one limb each, that limb in the whole.
    pub arguments: Vec<Block>,
    pub results: Vec<Block>,
    /// For each of its plaintexts, the number that it has in the whole.
    pub plaintexts: Vec<usize>,
}

/// Visits each place of a launch with whether it is written, the reads of a row or a conversion before its writes.
fn visit(kernel: &Kernel, work: &mut Work, mut see: impl FnMut(&mut Place, bool)) {
    match (kernel, work) {
        (Kernel::Limbs(body), Work::Rows(rows)) => {
            let stores: Vec<_> = body.accesses().map(|op| matches!(op, Op::Store(..))).collect();
            for row in rows {
                for writes in [false, true] {
                    let own = row.operands.iter_mut().zip(&stores).filter(|(_, stores)| **stores == writes);
                    own.for_each(|(place, _)| see(place, writes));
                }
            }
        }
        (_, Work::Jobs(jobs)) => {
            for job in jobs {
                job.sources.iter_mut().for_each(|place| see(place, false));
                job.targets.iter_mut().for_each(|place| see(place, true));
            }
        }
        _ => unreachable!("rows are made from a body, and a whole schedule has no collective"),
    }
}

impl Schedule {
    /// The number of the plaintext that has this offset of its region.
    pub fn plaintext_at(&self, offset: usize) -> usize {
        self.plaintexts().partition_point(|block| block.offset <= offset) - 1
    }

    /// Each takes about so many bytes, if a place of a launch takes `place_bytes`, or else is one launch.
    pub fn cuts(&self, most_bytes: usize, place_bytes: usize) -> Vec<Cut> {
        let stride = self.stride();
        let mut is_live = vec![false; self.words(Region::Pool) / stride + 1];
        self.results().iter().flat_map(|block| block.offsets()).for_each(|offset| is_live[offset / stride] = true);
        let mut cuts = Vec::new();
        let mut end = self.launches().len();
        while end > 0 {
            let mut is_awaited = is_live.clone();
            let mut is_counted = vec![false; self.plaintexts().len()];
            let mut cut = Cut { launches: end..end, results: Vec::new() };
            let mut bytes = 0;
            while cut.launches.start > 0 && (bytes < most_bytes || cut.launches.is_empty()) {
                cut.launches.start -= 1;
                let launch = &self.launches()[cut.launches.start];
                let mut read = Vec::new();
                visit(&self.kernels()[launch.kernel], &mut launch.work.clone(), |place, writes| {
                    bytes += place_bytes;
                    match place.region {
                        Region::Pool if writes => {
                            let limb = place.offset / stride;
                            cut.results.extend(std::mem::take(&mut is_awaited[limb]).then_some(limb));
                            is_live[limb] = false;
                        }
                        Region::Pool => read.push(place.offset / stride),
                        Region::Keys => {}
                        Region::Plaintexts => {
                            let index = self.plaintext_at(place.offset);
                            let Block { limbs, stride, .. } = self.plaintexts()[index];
                            bytes += 4 * limbs * stride * usize::from(!std::mem::replace(&mut is_counted[index], true));
                        }
                    }
                });
                read.into_iter().for_each(|limb| is_live[limb] = true);
            }
            cut.results.sort_unstable();
            end = cut.launches.start;
            cuts.push(cut);
        }
        cuts.reverse();
        cuts
    }

    /// Its pool holds the results, then the arguments, and then the limbs of the whole's pool. So no launch writes an argument.
    pub fn stage(&self, Cut { launches: range, results }: &Cut) -> Stage {
        let stride = self.stride();
        let limbs = self.words(Region::Pool) / stride + 1;
        let mut launches = self.launches()[range.clone()].to_vec();
        let mut visit_all = |see: &mut dyn FnMut(&mut Place, bool)| {
            launches
                .iter_mut()
                .for_each(|Launch { kernel, work, .. }| visit(&self.kernels()[*kernel], work, &mut *see));
        };

        // The limb here that has the present value of each limb of the whole.
        let mut homes = vec![None; limbs];
        let mut arguments = Vec::new();
        let mut used = BTreeMap::new();
        visit_all(&mut |place, writes| match place.region {
            Region::Pool => {
                let limb = place.offset / stride;
                if homes[limb].is_none() {
                    homes[limb] = Some(results.len() + arguments.len());
                    arguments.extend((!writes).then_some(limb));
                }
            }
            Region::Keys => {}
            Region::Plaintexts => _ = used.insert(self.plaintext_at(place.offset), 0),
        });
        let mut plaintexts = Vec::new();
        let mut plaintext_words = 0;
        for (&index, offset) in &mut used {
            let block = Block { offset: plaintext_words, ..self.plaintexts()[index] };
            *offset = block.offset;
            plaintext_words += block.reserved();
            plaintexts.push(block);
        }
        let frame = results.len() + arguments.len();
        visit_all(&mut |place, writes| match place.region {
            Region::Pool => {
                let limb = place.offset / stride;
                if writes {
                    homes[limb] = Some(results.binary_search(&limb).unwrap_or(frame + limb));
                }
                place.offset = homes[limb].expect("the first visit saw it") * stride;
            }
            Region::Keys => {}
            Region::Plaintexts => {
                let index = self.plaintext_at(place.offset);
                place.offset = place.offset - self.plaintexts()[index].offset + used[&index];
            }
        });
        for Launch { after, .. } in &mut launches {
            *after = after.iter().filter_map(|earlier| earlier.checked_sub(range.start)).collect();
        }

        let block = |limb: usize| Block { offset: limb * stride, limbs: 1, ..self.frame };
        let mut schedule = self.with_work(launches, plaintexts);
        schedule.results = (0..results.len()).map(block).collect();
        schedule.arguments = (results.len()..frame).map(block).collect();
        schedule.frame = Block { limbs, ..block(frame) };
        schedule.words[Region::Pool as usize] = (frame + limbs) * stride + Self::SLACK;
        schedule.words[Region::Plaintexts as usize] = plaintext_words + Self::SLACK;
        schedule.footprint = self.footprint * range.len() as u64 / self.launches().len() as u64;
        Stage {
            schedule,
            arguments: arguments.into_iter().map(block).collect(),
            results: results.iter().copied().map(block).collect(),
            plaintexts: used.into_keys().collect(),
        }
    }
}
