//! The accelerator's instructions. Each works on whole limbs, in both halves of a word at once: on two narrow primes,
//! or on the low and the high words of one wide prime.

use cer_bundle::plan::Place;

use super::cores::Core;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Opcode {
    /// The first input, plus the product of each later pair.
    Dot,
    /// The same, where the first of each pair is signed, and has one half.
    Lift,
    /// As `Lift`, in 64-bit integers. With `rounds`, the sum is a fraction, and is rounded.
    Fraction {
        rounds: bool,
    },
    /// The centred product of two inputs. A wide one is two signed halves, the second worth `2^31`.
    Centre,
    Add,
    Sub,
    /// Of the first input, with the second as its twiddles.
    Transform {
        inverse: bool,
    },
    /// Of the first input. The second stands for the routing tables.
    Automorphism(u32),
    /// From and to one of [`Program::homes`].
    Load(u32),
    Store(u32),
    /// Between the scratchpad and a slot beyond it, which is in HBM.
    Spill,
}

/// What the time of an instruction counts for.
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

/// What HBM holds before a run, or after it. `core` is an index into [`Program::cores`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Home {
    Limb {
        place: Place,
        core: u16,
        half: u8,
    },
    /// One word of a plaintext, as the kernels count them, which fills a limb.
    Weight {
        place: Place,
        word: usize,
        core: u16,
    },
    Twiddles {
        core: u16,
        inverse: bool,
        half: u8,
    },
    /// Of an automorphism.
    Routes(u32),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Instruction {
    pub opcode: Opcode,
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
    pub instructions: Vec<Instruction>,
    pub operands: Vec<Operand>,
}

impl Instruction {
    pub fn span(&self) -> std::ops::Range<usize> {
        self.first as usize..self.first as usize + usize::from(self.halves) * (usize::from(self.inputs) + 1)
    }
}

impl Program {
    /// The inputs and the output of each half.
    pub fn halves(&self, instruction: &Instruction) -> impl Iterator<Item = (&[Operand], Operand)> + Clone {
        let halves = self.operands[instruction.span()].chunks(usize::from(instruction.inputs) + 1);
        halves.map(|half| (&half[..half.len() - 1], half[half.len() - 1]))
    }

    pub fn reads(&self, instruction: &Instruction) -> impl Iterator<Item = usize> {
        self.halves(instruction).flat_map(|(inputs, _)| inputs).filter_map(|input| input.limb())
    }

    pub fn writes(&self, instruction: &Instruction) -> impl Iterator<Item = usize> {
        self.halves(instruction).filter_map(|(_, output)| output.limb())
    }

    /// An instruction of one half that only moves a limb.
    pub fn push_move(&mut self, opcode: Opcode, from: Operand, to: Operand) {
        let primitive = Primitive::ElementWise;
        let first = self.operands.len() as u32;
        self.instructions.push(Instruction { opcode, primitive, cores: [0; 2], halves: 1, inputs: 1, first });
        self.operands.extend([from, to]);
    }
}
