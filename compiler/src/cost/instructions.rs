//! The instructions that one thread of each CUDA entry point runs. The constants are read from NVRTC's SASS, and a test
//! holds the sums to it.

use std::iter::Sum;
use std::ops::{Add, Mul};

use cer_bundle::plan::abi::Routine;
use cer_bundle::plan::{Body, Direction, Matrix, Op};
use cer_kernels::cuda::log_conversion_width;

use crate::cuda::Read;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Instructions {
    pub all: f64,
    /// The multiplier's work. A product that gives the low word alone counts as a half.
    pub multiply_adds: f64,
}

const fn simple(all: f64) -> Instructions {
    Instructions { all, multiply_adds: 0.0 }
}

const PRODUCT: Instructions = Instructions { all: 1.0, multiply_adds: 1.0 };
const REDUCTION: Instructions = Instructions { all: 2.0, multiply_adds: 1.5 };
/// Of an operand, with its pointer and its address, which is a product.
const ACCESS: Instructions = Instructions { all: 3.25, multiply_adds: 1.0 };
/// What each routine spends on indices, its record, its twiddles and shared memory.
const MAP: Instructions = simple(15.0);
const COLUMNS: Instructions = Instructions { all: 113.0, multiply_adds: 1.0 };
const LINES: Instructions = Instructions { all: 165.0, multiply_adds: 10.0 };
const CONVERSION: Instructions = simple(75.0);
/// A quad from a seed. A draw is about 750 instructions, and a thread makes one for every three limbs.
const SEEDED: Instructions = simple(250.0);
/// A thread of a matrix product reduces 24 sums. For every eight sources it spreads some weights into bytes, and issues 24
/// products of the tensor cores, each of which is taken to be as long as four of the multiplier's.
const MATRIX: Instructions = Instructions { all: 450.0, multiply_adds: 36.0 };
const EIGHT_SOURCES: Instructions = Instructions { all: 130.0, multiply_adds: 108.0 };
const LINE_STAGES: u32 = 10;

/// Counts for one architecture, such as 90.
#[derive(Clone, Copy)]
pub struct Counter {
    /// A conditional addition or subtraction.
    correction: Instructions,
}

impl Counter {
    pub fn new(architecture: u32) -> Self {
        Self { correction: simple(if (90..120).contains(&architecture) { 1.0 } else { 2.0 }) }
    }

    /// For one entry point of a body, given how each operand is read.
    pub fn body(self, body: &Body, routine: Routine, log_n: u32, read: impl Fn(usize) -> Read) -> Instructions {
        let quad = |ops: &[Op]| ops.iter().map(|op| self.op(op, &read)).sum::<Instructions>();
        if let Some(Matrix { sources, .. }) = body.matrix() {
            return MATRIX + EIGHT_SOURCES * sources.div_ceil(8) as f64;
        }
        let Some((at, direction)) = body.transform() else { return MAP + quad(&body.ops) };
        // Each quad derives two of its twiddles.
        let lines = LINES + self.stages(LINE_STAGES) + (PRODUCT + REDUCTION) * 8.0;
        let transform = match routine {
            Routine::Columns(_) => self.columns(log_n),
            Routine::Lines(_) => lines,
            _ => self.columns(log_n) + lines,
        };
        let corrections = self.correction * if direction == Direction::Forward { 32.0 } else { 16.0 };
        let sides = [quad(&body.ops[..at]) * 4.0, corrections + quad(&body.ops[at + 1..]) * 4.0];
        transform + sides.into_iter().zip(routine.sides()).filter(|side| side.1).map(|side| side.0).sum()
    }

    /// Of the column phase, on 16 words.
    pub fn columns(self, log_n: u32) -> Instructions {
        COLUMNS + self.stages(log_n - LINE_STAGES)
    }

    fn stages(self, count: u32) -> Instructions {
        (PRODUCT + REDUCTION + self.correction + simple(2.0)) * f64::from(8 * count)
    }

    /// On four words.
    fn op(self, op: &Op, read: impl Fn(usize) -> Read) -> Instructions {
        match op {
            Op::Load(operand) if read(usize::from(*operand)) == Read::Summed => ACCESS + self.correction * 8.0,
            Op::Load(operand) if read(usize::from(*operand)) == Read::Seeded => SEEDED,
            Op::Load(_) | Op::Store(..) => ACCESS,
            Op::Gather(_) => ACCESS + Instructions { all: 19.0, multiply_adds: 0.5 },
            Op::Plain(operand) => match read(usize::from(*operand)) {
                Read::Streamed => ACCESS,
                Read::Repeated => ACCESS + simple(1.5),
                Read::General | Read::Summed | Read::Seeded => ACCESS + simple(14.0),
            },
            Op::Scalar(_) | Op::Transform(..) | Op::Weighted(_) => Instructions::default(),
            Op::Add(..) | Op::Sub(..) | Op::Neg(_) => (simple(1.0) + self.correction) * 4.0,
            Op::Dot(terms) => {
                let corrections = 1 + u32::from(terms.len() > 4) + u32::from(terms.len() > 12);
                (PRODUCT * terms.len() as f64 + REDUCTION + self.correction * corrections.into()) * 4.0
            }
        }
    }

    /// For one record of a conversion.
    pub fn conversion(self, sources: usize, exact: bool, targets: usize) -> Instructions {
        let width = f64::from(1 << log_conversion_width(sources));
        let count = sources as f64;
        let exact = f64::from(exact);
        let source = ACCESS + simple(4.0) + (simple(2.0) + PRODUCT * exact) * width;
        // A signed reduction takes 24 products, and one correction does for 8.
        let sum = |first: usize| {
            let corrections = 1 + u32::from(sources - first > 8) + u32::from(first > 0);
            REDUCTION + self.correction * corrections.into() + simple(f64::from(first > 0))
        };
        let word = PRODUCT * (count + exact) + (0..sources).step_by(24).map(sum).sum();
        CONVERSION + source * count + (word * width + ACCESS + simple(8.0 + (count / 4.0).ceil())) * targets as f64
    }
}

impl Add for Instructions {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { all: self.all + other.all, multiply_adds: self.multiply_adds + other.multiply_adds }
    }
}

impl Mul<f64> for Instructions {
    type Output = Self;
    fn mul(self, times: f64) -> Self {
        Self { all: self.all * times, multiply_adds: self.multiply_adds * times }
    }
}

impl Sum for Instructions {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}
