//! Where the elements of a tensor lie among the slots.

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

/// Where each element lies, in row-major order: position `i` is slot `i % period` of ciphertext `i / period`. The slots
/// of a ciphertext repeat every `period`, a power of two.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub ciphertexts: usize,
    pub period: usize,
    pub map: IndexMap,
}

impl Layout {
    pub const MAX_CIPHERTEXTS: usize = 1 << 16;

    pub fn new(period: usize, positions: impl IntoIterator<Item = usize>) -> Self {
        let map: IndexMap = positions.into_iter().zip(0..).collect();
        Self { ciphertexts: map.pairs().map(|(position, _)| position / period + 1).max().unwrap_or(0), period, map }
    }

    /// One period of each ciphertext, with zeros where no element lies.
    pub fn scatter(&self, elements: &[f64]) -> Vec<f64> {
        let mut slots = vec![0.0; self.ciphertexts * self.period];
        self.map.pairs().for_each(|(position, element)| slots[position] = elements[element]);
        slots
    }

    /// The elements, from one period of each ciphertext.
    pub fn gather<T: Copy>(&self, slots: &[T]) -> Vec<T> {
        self.map.pairs().map(|(position, _)| slots[position]).collect()
    }

    /// The positions that hold no element.
    pub fn gaps(&self) -> impl Iterator<Item = usize> + use<> {
        let mut free = vec![true; self.ciphertexts * self.period];
        self.map.pairs().for_each(|(position, _)| free[position] = false);
        (0..free.len()).filter(move |&position| free[position])
    }

    /// It takes a step for each run, and none for each element.
    pub(crate) fn is_valid(&self, slots: usize, elements: usize) -> bool {
        let follow = |next: u64, &Run(_, _, first, step, count): &Run| {
            (u64::from(first) == next && (step == 1 || count == 1)).then_some(next + u64::from(count))
        };
        (self.period.is_power_of_two() && self.period <= slots)
            && (1..=elements.min(Self::MAX_CIPHERTEXTS)).contains(&self.ciphertexts)
            && self.map.fits(self.ciphertexts * self.period, elements)
            && self.map.0.iter().try_fold(0, follow) == Some(elements as u64)
    }
}
