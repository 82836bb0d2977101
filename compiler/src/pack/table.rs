//! Where the elements of a tensor lie: a ciphertext, called a block, and a slot in it.

use std::hash::Hash;
use std::rc::Rc;

use cer_bundle::Layout;
use cer_bundle::hashed::HashMap;

/// A tensor has at most this many blocks.
pub(super) const MAX_BLOCKS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cell {
    block: u16,
    slot: u16,
}

impl Cell {
    pub fn block(self) -> usize {
        self.block.into()
    }

    pub fn slot(self) -> usize {
        self.slot.into()
    }
}

/// The cell of each element, in row-major order. Elements may share one. Blocks are numbered as they first appear, so
/// equal arrangements have equal tables. The slots of a block repeat every `period`, a power of two.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Table {
    pub cells: Rc<[Cell]>,
    pub period: usize,
    pub blocks: usize,
}

/// Numbers keys as they first appear. Runs of one key cost no lookup.
pub(super) struct Numbering<K> {
    pub keys: Vec<K>,
    known: HashMap<K, usize>,
    last: usize,
}

impl<K: Copy + Eq + Hash> Numbering<K> {
    pub fn new() -> Self {
        Self { keys: Vec::new(), known: HashMap::default(), last: 0 }
    }

    #[inline]
    pub fn number(&mut self, key: K) -> usize {
        if self.keys.get(self.last) != Some(&key) {
            self.look_up(key);
        }
        self.last
    }

    #[inline(never)]
    fn look_up(&mut self, key: K) {
        self.last = *self.known.entry(key).or_insert(self.keys.len());
        self.keys.extend((self.last == self.keys.len()).then_some(key));
    }
}

impl Table {
    /// From a key for each element's block, and its slot; with the key of each block, and the shortest period. Its cells
    /// mean nothing if it has more than [`MAX_BLOCKS`].
    pub fn keyed<K: Copy + Eq + Hash>(places: impl IntoIterator<Item = (K, usize)>) -> (Self, Vec<K>) {
        let mut blocks = Numbering::new();
        let cells: Rc<[Cell]> = places
            .into_iter()
            .map(|(key, slot)| Cell { block: blocks.number(key) as u16, slot: slot as u16 })
            .collect();
        let period = cells.iter().map(|cell| cell.slot() + 1).max().unwrap_or(1).next_power_of_two();
        (Self { cells, period, blocks: blocks.keys.len() }, blocks.keys)
    }

    /// From positions in one long row of slots, which is cut into blocks of `room`.
    pub fn cut(positions: impl IntoIterator<Item = usize>, room: usize) -> Self {
        Self::keyed(positions.into_iter().map(|position| (position >> room.ilog2(), position & (room - 1)))).0
    }

    /// An element's position is the sum of its indices times their axes' strides, and each block has `room` positions.
    pub fn strided(dims: &[usize], strides: &[usize], room: usize) -> Self {
        let extend = |positions: Vec<usize>, (&dim, &stride): (&usize, &usize)| {
            positions.iter().flat_map(|position| (0..dim).map(move |at| position + at * stride)).collect()
        };
        Self::cut(dims.iter().zip(strides).fold(vec![0], extend), room)
    }

    /// The same cells in a ciphertext of another period, each brought inside it.
    pub fn with_period(&self, period: usize) -> Self {
        let reduce = |cell: &Cell| Cell { slot: (cell.slot() & (period - 1)) as u16, ..*cell };
        let cells = if period < self.period { self.cells.iter().map(reduce).collect() } else { self.cells.clone() };
        Self { cells, period, blocks: self.blocks }
    }

    /// The number of a cell among all the slots of one period of each block.
    pub fn index(&self, cell: Cell) -> usize {
        cell.block() * self.period + cell.slot()
    }

    /// For each block, its slots and the elements in them.
    pub fn by_block(&self, elements: impl IntoIterator<Item = usize>) -> Vec<Vec<(u32, u32)>> {
        let mut blocks = vec![Vec::new(); self.blocks];
        self.cells
            .iter()
            .zip(elements)
            .for_each(|(cell, element)| blocks[cell.block()].push((cell.slot.into(), element as u32)));
        blocks
    }

    /// By [`Table::index`], whether no element lies there.
    pub fn gaps(&self) -> Vec<bool> {
        let mut gaps = vec![true; self.blocks * self.period];
        self.cells.iter().for_each(|&cell| gaps[self.index(cell)] = false);
        gaps
    }

    /// Whether each element has a cell of its own.
    pub fn is_injective(&self) -> bool {
        self.gaps().iter().filter(|gap| !**gap).count() == self.cells.len()
    }

    /// Whether each element is in the slot that `wanted` gives it, of whichever block.
    pub fn serves(&self, wanted: &Table) -> bool {
        self.cells.iter().zip(wanted.cells.iter()).all(|(own, cell)| own.slot() == cell.slot() & (self.period - 1))
    }

    /// The bits that are set in any slot.
    pub fn used_bits(&self) -> usize {
        self.cells.iter().fold(0, |used, cell| used | cell.slot())
    }

    pub fn layout(&self) -> Layout {
        Layout::new(self.period, self.cells.iter().map(|&cell| self.index(cell)))
    }
}

/// Strides that pad each axis to a power of two. With `reversed`, the first axis is the innermost.
pub(super) fn padded_strides(dims: &[usize], reversed: bool) -> Vec<usize> {
    let inner = |axis: usize| if reversed { &dims[..axis] } else { &dims[axis + 1..] };
    (0..dims.len()).map(|axis| inner(axis).iter().map(|dim| dim.next_power_of_two()).product()).collect()
}
