//! Operations on whole limbs, before they are cut into the accelerator's instructions. Like those, each works in both
//! halves of a word at once.

use cer_bundle::plan::Place;
use cer_hardware::isa::Opcode;

use super::cores::Core;
use super::network::Permutation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operand {
    /// A value, or after [`super::scratchpad::allocate`] the slot that holds it.
    Limb(u32),
    Scalar(u32),
}

impl Operand {
    pub const ZERO: Operand = Operand::Scalar(0);

    pub fn limb(self) -> Option<usize> {
        if let Operand::Limb(limb) = self { Some(limb as usize) } else { None }
    }

    /// The low and the high word.
    pub fn scalars(value: u64) -> [Operand; 2] {
        [value as u32, (value >> 32) as u32].map(Operand::Scalar)
    }
}

/// What the time of an operation counts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primitive {
    Ntt,
    InverseNtt,
    Conversion,
    InnerProduct,
    Automorphism,
    ElementWise,
}

impl Primitive {
    pub const NAMES: [&str; 6] = ["ntt", "intt", "conversion", "inner_product", "automorphism", "element_wise"];
}

/// What HBM holds of a limb.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Home {
    Limb {
        place: Place,
        half: u8,
    },
    /// One word of a plaintext, as the kernels count them, which fills a limb.
    Weight {
        place: Place,
        word: usize,
    },
    /// `core` is an index into [`Program::cores`].
    Twiddles {
        core: u16,
        inverse: bool,
        half: u8,
    },
    Routes(Permutation),
    /// Room for one value at a time that the scratchpad has none for.
    Spill,
}

/// It stands for several instructions in two cases. A sum of products has its first input, and then a pair for each
/// product. A transform has its input, its twiddles, the routes of each pass but the last, and those of the last.
#[derive(Clone, Copy, Debug)]
pub(super) struct Operation {
    pub opcode: Opcode,
    /// Of a load or a store: an index into [`Program::homes`].
    pub home: u32,
    pub primitive: Primitive,
    /// For each half.
    pub cores: [u16; 2],
    pub halves: u8,
    /// Of each half, whose inputs and then output lie in [`Program::operands`] from `first` on. A store's is a scalar.
    pub inputs: u8,
    pub first: u32,
}

#[derive(Default)]
pub(super) struct Program {
    pub cores: Vec<Core>,
    pub homes: Vec<Home>,
    pub operations: Vec<Operation>,
    pub operands: Vec<Operand>,
}

impl Operation {
    pub fn span(&self) -> std::ops::Range<usize> {
        self.first as usize..self.first as usize + usize::from(self.halves) * (usize::from(self.inputs) + 1)
    }
}

impl Program {
    /// The inputs and the output of each half.
    pub fn halves(&self, operation: &Operation) -> impl Iterator<Item = (&[Operand], Operand)> + Clone {
        let halves = self.operands[operation.span()].chunks(usize::from(operation.inputs) + 1);
        halves.map(|half| (&half[..half.len() - 1], half[half.len() - 1]))
    }

    pub fn reads(&self, operation: &Operation) -> impl Iterator<Item = usize> {
        self.halves(operation).flat_map(|(inputs, _)| inputs).filter_map(|input| input.limb())
    }

    pub fn writes(&self, operation: &Operation) -> impl Iterator<Item = usize> {
        self.halves(operation).filter_map(|(_, output)| output.limb())
    }

    /// A load or a store, of one half.
    pub fn push_transfer(&mut self, opcode: Opcode, limb: Operand, home: u32) {
        let primitive = Primitive::ElementWise;
        let first = self.operands.len() as u32;
        self.operations.push(Operation { opcode, home, primitive, cores: [0; 2], halves: 1, inputs: 1, first });
        self.operands.extend(if opcode == Opcode::Load { [Operand::ZERO, limb] } else { [limb, Operand::ZERO] });
    }
}
