//! Derives the edges between launches from the pool limbs that they touch, and refuses races within a launch.

use std::collections::HashMap;

use super::{Block, InvalidPlan, Kernel, Op, Place, Region, Work, require};

#[derive(Default)]
struct History {
    /// `None` for a limb of an input, which nothing may write.
    writer: Option<usize>,
    readers: Vec<usize>,
}

pub(super) struct Hazards {
    /// The limbs that hold a value, by offset.
    limbs: HashMap<usize, History>,
    stride: usize,
}

impl Hazards {
    pub(super) fn new(stride: usize, inputs: &[Block]) -> Self {
        let offsets = inputs.iter().flat_map(|block| (0..block.limbs).map(move |limb| block.offset + limb * stride));
        Self { limbs: offsets.map(|offset| (offset, History::default())).collect(), stride }
    }

    pub(super) fn is_written(&self, block: &Block) -> bool {
        (0..block.limbs).all(|limb| self.limbs.contains_key(&(block.offset + limb * self.stride)))
    }

    /// Records launch number `launch`, and returns the launches that it must wait for.
    pub(super) fn order(&mut self, launch: usize, kernel: &Kernel, work: &Work) -> Result<Vec<usize>, InvalidPlan> {
        let (mut reads, mut writes, mut overwritten): (Vec<&Place>, Vec<&Place>, Vec<&Place>) = Default::default();
        match (kernel, work) {
            (Kernel::Limbs(body), Work::Rows(rows)) => {
                for (operand, op) in body.accesses().enumerate() {
                    let in_place = body.may_overwrite(operand);
                    for row in rows {
                        let (place, last) = (&row.operands[operand], &row.operands[row.operands.len() - 1]);
                        match op {
                            Op::Store(..) => writes.push(place),
                            _ if in_place && (place.region, place.offset) == (last.region, last.offset) => {
                                overwritten.push(place);
                            }
                            _ => reads.push(place),
                        }
                    }
                }
            }
            (_, Work::Jobs(jobs)) => {
                reads.extend(jobs.iter().flat_map(|job| &job.sources));
                writes.extend(jobs.iter().flat_map(|job| &job.targets));
            }
            (Kernel::Convert { .. }, Work::Rows(_)) => unreachable!("rows are made from a body"),
        }

        const UNWRITTEN: &str = "a limb is read before it is written";
        require(overwritten.iter().all(|place| self.limbs.contains_key(&place.offset)), UNWRITTEN)?;
        let mut after = Vec::new();
        for place in reads.iter().filter(|place| place.region == Region::Pool) {
            let history = self.limbs.get_mut(&place.offset).ok_or_else(|| InvalidPlan(UNWRITTEN.into()))?;
            after.extend(history.writer);
            if history.readers.last() != Some(&launch) {
                history.readers.push(launch);
            }
        }
        for place in writes {
            require(place.region == Region::Pool, "a launch writes to a key")?;
            if let Some(old) = self.limbs.insert(place.offset, History { writer: Some(launch), readers: Vec::new() }) {
                require(old.writer.is_some(), "a launch writes to an input")?;
                // Each reader already follows the old writer.
                if old.readers.is_empty() { after.extend(old.writer) } else { after.extend(old.readers) }
            }
        }
        after.sort_unstable();
        after.dedup();
        require(after.last() != Some(&launch), "two rows of one launch race for a limb")?;
        Ok(after)
    }
}
