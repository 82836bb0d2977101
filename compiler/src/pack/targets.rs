//! The layouts that the results of a linear map may take. A new one is a [`Target`], listed and made here.

use super::layouts::Target;
use super::table::Table;
use super::{Packer, Result};

/// For each result of a map, the cell of the element that it could replace.
pub(super) struct Anchors {
    table: Table,
    /// For each result, how many before it have its anchor.
    ranks: Vec<usize>,
    /// The bits of a slot's number that no anchor has.
    free: Vec<u32>,
}

impl Anchors {
    pub fn new(table: Table) -> Self {
        let mut counts = vec![0; table.blocks * table.period];
        let rank = |&cell| {
            counts[table.index(cell)] += 1;
            counts[table.index(cell)] - 1
        };
        let ranks = table.cells.iter().map(rank).collect();
        let used = table.used_bits();
        let free = (0..table.period.ilog2()).filter(|bit| used >> bit & 1 == 0).collect();
        Self { table, ranks, free }
    }
}

impl Packer<'_> {
    /// Those that are worth a try, the usual one first. A map with no terms has no anchors.
    pub(super) fn targets(&self, anchors: Option<&Anchors>) -> Vec<Target> {
        let mut targets = vec![Target::Usual, Target::Contiguous];
        let Some(Anchors { table, ranks, free }) = anchors else { return targets };
        let needed = ranks.iter().max().map_or(0, |most| (most + 1).next_power_of_two().ilog2()) as usize;
        let most = needed.min((self.slots / table.period).ilog2() as usize);
        let fewest = needed.saturating_sub(free.len()).min(most);
        let mut splits: Vec<_> =
            [fewest, fewest.midpoint(most), most].map(|above| (above, free.len().min(needed - above))).into();
        // With a block for each rank, no term need move at all.
        splits.extend((table.blocks > 1 || table.period == self.slots).then_some((0, 0)));
        splits.dedup();
        for (above, within) in splits {
            targets.extend([false, true].map(|highest| Target::Anchored { above, within, highest }));
        }
        targets
    }

    /// The cell of each element of the value being packed. No two share one.
    pub(super) fn target_table(&self, target: Target, anchors: Option<&Anchors>) -> Result<Table> {
        let dims = self.shape(self.at);
        Ok(match target {
            Target::Usual => self.usual(dims)?,
            Target::Contiguous => Table::cut(0..dims.iter().product(), self.slots),
            Target::Anchored { above, within, highest } => {
                let Anchors { table, ranks, free } = anchors.expect("the map has terms");
                let inner = if highest { &free[free.len() - within..] } else { &free[..within] };
                let bits: Vec<_> = inner.iter().copied().chain((table.period.ilog2()..).take(above)).collect();
                let spread =
                    |rank: usize| bits.iter().enumerate().map(|(at, bit)| (rank >> at & 1) << bit).sum::<usize>();
                let cells = table.cells.iter().zip(ranks);
                Table::keyed(
                    cells.map(|(cell, &rank)| ((cell.block(), rank >> bits.len()), cell.slot() + spread(rank))),
                )
                .0
            }
        })
    }
}
