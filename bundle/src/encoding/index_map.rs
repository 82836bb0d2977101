//! Lists of slots and their elements, as runs.

use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

/// `count` pairs in arithmetic progression: `[slot, slot step, element, element step, count]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, bytemuck::NoUninit)]
#[repr(C)]
pub struct Run(pub u32, pub i32, pub u32, pub i32, pub u32);

impl Run {
    fn pair(self, at: u32) -> (i64, i64) {
        let Run(slot, slot_step, element, element_step, _) = self;
        let term = |first: u32, step: i32| i64::from(first) + i64::from(step) * i64::from(at);
        (term(slot, slot_step), term(element, element_step))
    }

    pub fn pairs(self) -> impl Iterator<Item = (usize, usize)> {
        let Run(slot, slot_step, element, element_step, count) = self;
        let term = |first: u32, step: i32, at: u32| first.wrapping_add((step as u32).wrapping_mul(at)) as usize;
        (0..count).map(move |at| (term(slot, slot_step, at), term(element, element_step, at)))
    }
}

/// A list of (slot, element) pairs, stored as runs, so that a diagonal or a row costs a few words.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexMap(Vec<Run>);

/// As one slice of bytes, which is several times quicker than number by number.
impl Hash for IndexMap {
    fn hash<H: Hasher>(&self, state: &mut H) {
        bytemuck::cast_slice::<Run, u8>(&self.0).hash(state);
    }
}

impl IndexMap {
    /// Both numbers are below `2^31`.
    #[inline]
    pub fn push(&mut self, slot: usize, element: usize) {
        match self.0.last_mut() {
            Some(run) if run.4 == 1 => {
                *run = Run(run.0, slot as i32 - run.0 as i32, run.2, element as i32 - run.2 as i32, 2);
            }
            Some(run) if run.pair(run.4) == (slot as i64, element as i64) => run.4 += 1,
            _ => self.0.push(Run(slot as u32, 0, element as u32, 0, 1)),
        }
    }

    /// All the pairs of a run, which may have none.
    pub fn push_run(&mut self, run: Run) {
        self.0.extend((run.4 > 0).then_some(run));
    }

    pub fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        self.0.iter().flat_map(|run| run.pairs())
    }

    /// The elements in one slot. It takes a step for each run.
    pub fn elements_at(&self, slot: usize) -> impl Iterator<Item = usize> {
        self.0.iter().flat_map(move |&run| {
            let distance = slot as i64 - i64::from(run.0);
            let place = distance.checked_div(run.1.into()).filter(|place| (0..run.4.into()).contains(place));
            let places = if run.1 == 0 { 0..run.4 } else { place.map_or(0..0, |place| place as u32..place as u32 + 1) };
            places.map(move |at| run.pair(at)).filter(move |pair| pair.0 == slot as i64).map(|pair| pair.1 as usize)
        })
    }

    pub fn runs(&self) -> &[Run] {
        &self.0
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|run| u64::from(run.4)).sum()
    }

    /// Whether it names each of so many slots once, in order.
    pub fn fills(&self, slots: usize) -> bool {
        let follow = |next: u64, &Run(first, step, _, _, count): &Run| {
            (u64::from(first) == next && (step == 1 || count == 1)).then_some(next + u64::from(count))
        };
        self.0.iter().try_fold(0, follow) == Some(slots as u64)
    }

    /// Each slot becomes `lanes` neighbours, and each lane's element lies `stride` beyond that of the lane before.
    pub fn widened(&self, lanes: u32, stride: u32) -> Self {
        let mut runs = Vec::new();
        for &run in &self.0 {
            let Run(slot, slot_step, element, element_step, count) = run;
            // The pairs now form a grid, which is cut along its longer side.
            if count > lanes {
                let step = slot_step.wrapping_mul(lanes as i32);
                let lane = |lane: u32| Run(slot * lanes + lane, step, element + lane * stride, element_step, count);
                runs.extend((0..lanes).map(lane));
            } else {
                runs.extend(run.pairs().map(|(slot, at)| Run(slot as u32 * lanes, 1, at as u32, stride as i32, lanes)));
            }
        }
        Self(runs)
    }

    /// Whether every pair is below these bounds.
    pub fn fits(&self, slots: usize, elements: usize) -> bool {
        let inside = |(slot, element)| (0..slots as i64).contains(&slot) && (0..elements as i64).contains(&element);
        self.0.iter().all(|run| run.4 > 0 && inside(run.pair(0)) && inside(run.pair(run.4 - 1)))
    }
}

impl FromIterator<(usize, usize)> for IndexMap {
    fn from_iter<I: IntoIterator<Item = (usize, usize)>>(pairs: I) -> Self {
        let mut map = Self::default();
        pairs.into_iter().for_each(|(slot, element)| map.push(slot, element));
        map
    }
}
