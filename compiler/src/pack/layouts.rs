//! The choices that packing follows. [`super::choose`] makes them. The rest of the packer weighs no alternatives, but for
//! the baby steps of [`super::strips`] and [`super::tall`], which follow from the shape alone.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layouts {
    /// Of a ciphertext, those that one sample may take.
    pub slots: usize,
    /// For the samples of a group. No period, times this, is longer than a ciphertext.
    pub lanes: usize,
    /// Whether each lane has two samples: see [`crate::ckks::twins`].
    pub twins: bool,
    /// Whether a tall matrix times a secret vector is packed in closed form, by [`super::tall`].
    pub tall_products: bool,
    /// For a general client, the level at which the inputs arrive. Their layouts then follow from their shapes alone.
    pub general: Option<cer_bundle::Level>,
    pub order: Order,
    /// Whether the slots between the elements are cleared before each product, and in each output. That takes a level.
    pub mask_operands: bool,
    pub mask_outputs: bool,
    /// In the order in which the packer meets them, each with the number of the tensor IR's value that it is for.
    pub choices: Vec<(usize, Choice)>,
}

/// How a large tensor is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// The last axis is innermost, so a row broadcasts for nothing, and a sum of rows adds whole ciphertexts.
    Rows,
    /// The other way round.
    Columns,
    /// Squares of the last two axes, so that a transpose moves each ciphertext into just one.
    Tiles,
    /// Each ciphertext has a few columns of all the rows. What is the same for each row then has a short period.
    Strips,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    /// Where the results of a product or a sum go, and how.
    Result(Target, Route),
    /// How elements get to cells that are already given.
    Move(Route),
    /// They get there in two moves, of which the first sets only so many of the lowest bits of each slot's number.
    MoveInTwo { low_bits: u32 },
    /// Where the two operands of an element-wise operation meet.
    Meet(Meeting),
    /// How two secret matrices are multiplied.
    Product(Method),
    /// Whether an operand of a product of secret matrices is first moved and then skewed, for a second level.
    SkewInTwo(bool),
    /// Whether elements that lie far apart are brought together before they meet a matrix, for a level.
    Condense(bool),
}

/// A layout for the results of a linear map. [`super::targets`] makes its table.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// That of the program's [`Order`].
    Usual,
    /// In row-major order, with no padding.
    Contiguous,
    /// Each result stays at the slot of an element that it is made from. Results that share one are told apart by so
    /// many bits above the input's period, by so many of the lowest or the highest free bits within it, and by their ciphertexts.
    Anchored { above: usize, within: usize, highest: bool },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meeting {
    /// In the layout of that operand.
    Left,
    Right,
    Usual,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Shifts,
    InnerProducts,
}

/// How a linear map is computed: see [`super::map`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Route {
    /// The bits of a slot's number that are folded.
    pub folded: usize,
    /// Without masks, the map is rotations, sums and the folds: it takes no level.
    pub masked: bool,
    pub cut: Cut,
}

/// Counts diagonals in steps of an odd stride, so that those of a transpose, which are far apart, become neighbours.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ruler {
    pub modulus: i64,
    stride: i64,
    inverse: i64,
}

impl Ruler {
    pub fn new(modulus: usize, stride: i64) -> Self {
        // An odd number is its own inverse to 3 bits, and each Newton step doubles the bits.
        let inverse = (0..3).fold(stride, |x, _| x.wrapping_mul(2i64.wrapping_sub(stride.wrapping_mul(x))));
        Self { modulus: modulus as i64, stride, inverse: inverse & (modulus as i64 - 1) }
    }

    /// Centred.
    pub fn count(self, diagonal: usize) -> i64 {
        let count = (diagonal as i64 * self.inverse) & (self.modulus - 1);
        if 2 * count > self.modulus { count - self.modulus } else { count }
    }

    fn steps(self, count: i64) -> usize {
        ((count * self.stride) & (self.modulus - 1)) as usize
    }
}

/// Cuts a diagonal into a baby and a giant step, one of which is its count's remainder by `divisor`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cut {
    pub ruler: Ruler,
    pub divisor: i64,
    pub offset: i64,
    pub swapped: bool,
}

impl Cut {
    pub fn steps(self, diagonal: usize) -> (usize, usize) {
        let whole = self.ruler.count(diagonal);
        let remainder = (whole + self.offset).rem_euclid(self.divisor) - self.offset;
        let baby = if self.swapped { whole - remainder } else { remainder };
        (self.ruler.steps(baby), self.ruler.steps(whole - baby))
    }
}
