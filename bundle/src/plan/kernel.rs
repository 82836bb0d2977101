//! Kernels: the shapes of work, free of primes and addresses, so that many launches share one.

use cer_kernels::{MAX_SOURCES, MAX_TERMS};
use serde::{Deserialize, Serialize};

use super::{InvalidPlan, require};

/// The most operands, and the most scalars, of one kernel.
pub const MAX_OPERANDS: usize = 128;
const MAX_OPS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kernel {
    /// Works on each limb alone.
    Limbs(Body),
    /// Base conversions ([`cer_kernels::Conversion`]) from at most `sources` primes each.
    Convert { sources: u32, exact: bool },
    /// NCCL's, with no entry point here.
    Collective,
}

/// Straight-line code on one limb, with at most one transform, which no other value crosses.
///
/// Operands and scalars are numbered in the order in which they appear, and each appears once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Body {
    pub ops: Vec<Op>,
}

/// The body of a matrix product: it loads its sources, and then weighs them and stores the sum once for each target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrix {
    pub sources: usize,
    pub targets: usize,
}

impl Matrix {
    /// With these, a product's packed sources and its weights fit a core's L2.
    pub const MAX_SOURCES: usize = 512;
    pub const MAX_TARGETS: usize = 120;

    /// The words that the weights of one target take at the least.
    pub fn row_words(sources: usize) -> usize {
        sources.next_power_of_two().max(2)
    }

    /// The weight of source `k` is word `k` times this of its plaintext, as [`Op::Plain`] would read that.
    pub fn stride(sources: usize, n: usize) -> usize {
        n / Self::row_words(sources)
    }

    pub fn body(self) -> Body {
        let sources = self.sources as u16;
        let weighted = (sources..).step_by(2).take(self.targets);
        let targets = weighted.flat_map(|at| [Op::Weighted(at), Op::Store(at + 1, Value(at))]);
        Body { ops: (0..sources).map(Op::Load).chain(targets).collect() }
    }
}

/// The result of the op at this position in its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Value(pub u16);

impl Value {
    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Direction {
    /// [`cer_kernels::reference::ntt`].
    Forward,
    /// [`cer_kernels::reference::inverse_ntt`], which leaves a factor of `N`.
    Inverse,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    /// Word `i` of an operand.
    Load(u16),
    /// Word [`cer_kernels::reference::automorphism_source`] of an operand.
    Gather(u16),
    /// Word `i >> shift` of a plaintext operand. The shift is the plaintext's, so it varies by row.
    Plain(u16),
    /// The dot product of all the loads of a [`Matrix`] with the weights in a plaintext operand.
    Weighted(u16),
    /// One word for the whole limb.
    Scalar(u16),
    Add(Value, Value),
    Sub(Value, Value),
    Neg(Value),
    /// The sum of the products, times `2^-32`: the dot product of values in Montgomery form.
    Dot(Vec<(Value, Value)>),
    Transform(Direction, Value),
    Store(u16, Value),
}

impl Op {
    pub fn inputs(&self) -> Vec<Value> {
        let mut inputs = Vec::new();
        self.map_inputs(|value| {
            inputs.push(value);
            value
        });
        inputs
    }

    pub fn map_inputs(&self, mut map: impl FnMut(Value) -> Value) -> Op {
        match *self {
            Op::Load(_) | Op::Gather(_) | Op::Plain(_) | Op::Weighted(_) | Op::Scalar(_) => self.clone(),
            Op::Add(a, b) => Op::Add(map(a), map(b)),
            Op::Sub(a, b) => Op::Sub(map(a), map(b)),
            Op::Neg(a) => Op::Neg(map(a)),
            Op::Dot(ref terms) => Op::Dot(terms.iter().map(|&(a, b)| (map(a), map(b))).collect()),
            Op::Transform(direction, a) => Op::Transform(direction, map(a)),
            Op::Store(operand, a) => Op::Store(operand, map(a)),
        }
    }

    pub fn operand(&self) -> Option<usize> {
        match *self {
            Op::Load(operand)
            | Op::Gather(operand)
            | Op::Plain(operand)
            | Op::Weighted(operand)
            | Op::Store(operand, _) => Some(operand.into()),
            _ => None,
        }
    }
}

impl Body {
    /// The op that touches each operand, in the operands' order.
    pub fn accesses(&self) -> impl Iterator<Item = &Op> {
        self.ops.iter().filter(|op| op.operand().is_some())
    }

    pub fn scalars(&self) -> usize {
        self.ops.iter().filter(|op| matches!(op, Op::Scalar(_))).count()
    }

    pub fn matrix(&self) -> Option<Matrix> {
        let [.., Op::Weighted(_), _] = self.ops[..] else { return None };
        let sources = self.ops.partition_point(|op| matches!(op, Op::Load(_)));
        Some(Matrix { sources, targets: (self.ops.len() - sources) / 2 })
    }

    /// Whether each word of its results needs only the same word of its values, and can be made a few at a time.
    pub fn is_map(&self) -> bool {
        self.transform().is_none() && self.matrix().is_none()
    }

    /// The position and direction of the transform.
    pub fn transform(&self) -> Option<(usize, Direction)> {
        self.ops.iter().enumerate().find_map(|(at, op)| match op {
            Op::Transform(direction, _) => Some((at, *direction)),
            _ => None,
        })
    }

    /// Whether the body's store may go to the very limb that it reads through `operand`.
    ///
    /// So it may when there is one store, the last op, and the operand is an ordinary load ahead of any transform.
    pub fn may_overwrite(&self, operand: usize) -> bool {
        if self.matrix().is_some() {
            return false;
        }
        let stores = self.ops.iter().filter(|op| matches!(op, Op::Store(..))).count();
        let early = &self.ops[..self.transform().map_or(self.ops.len(), |(at, _)| at)];
        stores == 1 && matches!(self.ops.last(), Some(Op::Store(..))) && early.contains(&Op::Load(operand as u16))
    }

    pub fn check(&self) -> Result<(), InvalidPlan> {
        require(self.ops.len() <= MAX_OPS, "a kernel is too long")?;
        require(matches!(self.ops.last(), Some(Op::Store(..))), "a kernel does not end in a store")?;
        if self.ops.iter().any(|op| matches!(op, Op::Weighted(_))) {
            let fits =
                |own: &Matrix| (1..=Matrix::MAX_SOURCES).contains(&own.sources) && own.targets <= Matrix::MAX_TARGETS;
            return require(
                self.matrix().filter(fits).is_some_and(|own| own.body() == *self),
                "a matrix product is not one",
            );
        }
        let mut operands = 0;
        let mut scalars = 0;
        let mut transform = None;
        for (at, op) in self.ops.iter().enumerate() {
            let visible = transform.unwrap_or(0)..at;
            let usable = |v: &Value| visible.contains(&v.index()) && !matches!(self.ops[v.index()], Op::Store(..));
            require(op.inputs().iter().all(usable), "a kernel uses a value that is not at hand")?;
            if let Some(operand) = op.operand() {
                require(operand == operands, "a kernel's operands are out of order")?;
                operands += 1;
            }
            match op {
                Op::Scalar(scalar) => {
                    require(usize::from(*scalar) == scalars, "a kernel's scalars are out of order")?;
                    scalars += 1;
                }
                Op::Dot(terms) => require((1..=MAX_TERMS).contains(&terms.len()), "a lazy sum has a bad length")?,
                Op::Transform(..) => require(transform.replace(at).is_none(), "a kernel has two transforms")?,
                _ => {}
            }
        }
        require(operands.max(scalars) <= MAX_OPERANDS, "a kernel has too many operands")
    }
}

impl Kernel {
    pub fn check(&self) -> Result<(), InvalidPlan> {
        match self {
            Kernel::Limbs(body) => body.check(),
            Kernel::Convert { sources, .. } => {
                require((1..=MAX_SOURCES).contains(&(*sources as usize)), "a conversion has too many sources")
            }
            Kernel::Collective => Ok(()),
        }
    }

    /// The kind of work, for listings and profiles.
    pub fn kind(&self) -> &'static str {
        match self {
            Kernel::Convert { .. } => "convert",
            Kernel::Collective => "collective",
            Kernel::Limbs(body) => match body.transform() {
                None if body.matrix().is_some() => "matrix",
                None => "map",
                Some((_, Direction::Forward)) => "ntt",
                Some((_, Direction::Inverse)) => "intt",
            },
        }
    }
}
