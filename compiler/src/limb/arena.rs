//! Gives addresses to spans of limbs that each live for some steps.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// The most spans that are placed largest first, since that takes quadratic time.
const MOST_SORTED: usize = 1 << 15;

/// Some limbs that live from the start of step `first` to the end of step `last`.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub limbs: usize,
    pub first: usize,
    pub last: usize,
}

/// The first limb of each span, and the limbs that they take in all.
pub(super) fn pack(spans: &[Span]) -> (Vec<usize>, usize) {
    let (sweep, peak) = in_order(spans);
    // The slower placement is tried only where the sweep wastes over a 32nd of the peak, a tuned threshold.
    let is_loose = 32 * sweep.1 > 33 * peak && spans.iter().filter(|span| span.limbs > 0).count() <= MOST_SORTED;
    is_loose.then(|| largest_first(spans)).filter(|tight| tight.1 < sweep.1).unwrap_or(sweep)
}

/// Each span takes the lowest place that is free for all its life.
fn largest_first(spans: &[Span]) -> (Vec<usize>, usize) {
    let mut order: Vec<_> = (0..spans.len()).filter(|&at| spans[at].limbs > 0).collect();
    order.sort_by_key(|&at| Reverse(spans[at].limbs));
    // `placed` is in the order of the spans' addresses.
    let mut starts = vec![0; spans.len()];
    let mut placed = Vec::<usize>::new();
    let mut size = 0;
    for at in order {
        let Span { limbs, first, last } = spans[at];
        let mut start = 0;
        for &other in placed.iter().filter(|&&other| spans[other].first <= last && first <= spans[other].last) {
            if start + limbs <= starts[other] {
                break;
            }
            start = start.max(starts[other] + spans[other].limbs);
        }
        starts[at] = start;
        size = size.max(start + limbs);
        placed.insert(placed.partition_point(|&other| starts[other] <= start), at);
    }
    (starts, size)
}

/// Each span takes the best hole as it begins. Also gives the most limbs that live at once.
fn in_order(spans: &[Span]) -> ((Vec<usize>, usize), usize) {
    let events = spans.iter().enumerate().flat_map(|(at, span)| [(span.first, false, at), (span.last, true, at)]);
    let mut events: Vec<_> = events.filter(|event| spans[event.2].limbs > 0).collect();
    events.sort_unstable();
    let mut arena = Arena::default();
    let mut starts = vec![0; spans.len()];
    let mut live = 0;
    let mut peak = 0;
    for (_, ends, at) in events {
        live = if ends { live - spans[at].limbs } else { live + spans[at].limbs };
        peak = peak.max(live);
        if ends {
            arena.give(starts[at], spans[at].limbs);
        } else {
            starts[at] = arena.take(spans[at].limbs);
        }
    }
    ((starts, arena.size), peak)
}

#[derive(Default)]
struct Arena {
    /// The length of each hole, by its start. No two touch.
    holes: BTreeMap<usize, usize>,
    /// The same holes, as their lengths and starts.
    by_length: BTreeSet<(usize, usize)>,
    size: usize,
}

impl Arena {
    /// Takes the smallest hole that fits, or else grows the arena, starting in the hole at its end if there is one.
    fn take(&mut self, limbs: usize) -> usize {
        let fitting = self.by_length.range((limbs, 0)..).next().map(|&(_, start)| start);
        let start = fitting.or_else(|| self.hole_before(self.size)).unwrap_or(self.size);
        let length = self.close(start);
        self.size = self.size.max(start + limbs);
        self.give(start + limbs, length.saturating_sub(limbs));
        start
    }

    fn give(&mut self, start: usize, limbs: usize) {
        if limbs > 0 {
            let before = self.hole_before(start);
            let length = before.map_or(0, |before| self.close(before)) + limbs + self.close(start + limbs);
            let start = before.unwrap_or(start);
            self.holes.insert(start, length);
            self.by_length.insert((length, start));
        }
    }

    /// The start of the hole that ends at `end`.
    fn hole_before(&self, end: usize) -> Option<usize> {
        let (&start, &length) = self.holes.range(..end).next_back()?;
        (start + length == end).then_some(start)
    }

    /// Takes away the hole at `start`, and gives its length, which is 0 if there is none.
    fn close(&mut self, start: usize) -> usize {
        let length = self.holes.remove(&start).unwrap_or(0);
        self.by_length.remove(&(length, start));
        length
    }
}
