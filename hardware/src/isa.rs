//! The instruction set. The assembler and the simulator use these types, and `rtl/isa.sv` is printed from them.
//!
//! An instruction is one pass over some limbs, a row of them in each cycle. It works on both halves of a 64-bit word at
//! once: on two narrow primes, or on the low and the high words of one wide prime. Residues are in Montgomery form, for
//! `2^32` with a narrow prime and `2^64` with a wide one.

use std::fmt;

use cer_kernels::FRACTION_BITS;

use crate::layout::{Bits, Field, choice, record};

/// The 32-bit words of an instruction, which is one beat of AXI.
pub const WORDS: usize = 16;
/// Each of the eight banks has two halves, with addresses of their own. A limb's rows take them in turn.
pub const HALF_BANKS: u32 = 16;
/// The gather-scatter unit's. Each has a queue of loads and a queue of stores.
pub const CHANNELS: usize = 2;
pub const QUEUES: usize = 2 * CHANNELS;
/// The transfers that a queue holds, with those in progress.
pub const QUEUE_DEPTH: u64 = 8;
/// Transfers are counted modulo two to this.
pub const COUNT_BITS: usize = 5;
/// The most rows in a burst of AXI. Nothing in HBM lies across a multiple of this, unless it starts at one.
pub const BURST_ROWS: u64 = 16;
/// The cycles from an instruction's issue until its first rows reach its unit, but for [`Instruction::skew`].
pub const OPERAND_LATENCY: u64 = 4;
/// The stages of a compute unit.
pub const CORE_LATENCY: u32 = 16;
/// Those of them that multiply. Two come before, and two after.
const PRODUCT_LATENCY: u32 = CORE_LATENCY - 4;
/// Every narrow prime is 1 modulo two to this, and so is its inverse.
pub const NARROW_ZEROS: u32 = 11;
/// The same for a wide prime: its reduction clears so many bits in a step.
pub const WIDE_ZEROS: u32 = 16;

choice! {
    /// `c`, `a` and `b` are the [`Instruction::sources`], and `*` is the Montgomery product.
    Opcode {
        /// Ends the run.
        Halt = "halt",
        /// From HBM. Word `i` of the result is word `word + (i >> shift)` from `address`.
        Load = "load",
        /// The low half of `c`, to HBM.
        Store = "store",
        /// Sends each word of `c` along its route, which is the same word of the low half of `a`. From its lowest bit, a
        /// route has the index that the word goes to, and the lane in which it waits between the two networks.
        Permute = "permute",
        /// `c + a * b`.
        MulAdd = "muladd",
        /// The same, where `a` is a signed half of a word, and at most `2^30` in size.
        Lift = "lift",
        /// As `Lift`, in 64-bit integers on the wide core.
        Fraction = "fraction",
        /// The same, then rounded at [`FRACTION_BITS`].
        Round = "round",
        /// `a * b`, centred. A wide one is two signed halves, the second worth `2^31`.
        Centre = "centre",
        /// `c + a`.
        Add = "add",
        /// `c - a`.
        Sub = "sub",
        /// Butterflies between the first half of the rows of `c` and the second half of those of `a`, with twiddles `b`.
        Forward = "forward",
        Inverse = "inverse",
    }
}

choice! {
    /// Why a run ended.
    Fault {
        None = "none",
        Parity = "parity",
        Opcode = "opcode",
        /// The instructions ran out before a [`Opcode::Halt`].
        End = "end",
        /// HBM answered with an error.
        Bus = "bus",
    }
}

record! {
    /// Half a word of each of a limb's coefficients, or else one scalar for them all, which lies in the low 32 bits.
    Operand {
        slot: u16 = 16,
        /// The half bank of row 0.
        bank: u8 = 4,
        /// The cycles by which a source's reading starts late, so that it never meets another in a bank.
        lag: u8 = 4,
        /// Counts the writes of the slot. Only assertions read it, to find hazards.
        version: u8 = 8,
        is_limb: bool = 1,
    }
}

record! {
    Instruction {
        /// The exclusive or of every other 16 bits, and of the instruction's number. [`Instruction::encode`] sets it.
        parity: u16 = 16,
        opcode: Opcode = 4,
        /// What a profile counts it for. The hardware ignores it.
        account: u8 = 3,
        /// The cycles from the issue of the one before, at least 1.
        delay: u32 = 32,
        /// For each queue, the transfers that must have ended. If they are late it waits, in whole turns of the banks.
        awaits: [u8; QUEUES] = COUNT_BITS,
        /// The low and the high half of `c`, `a` and `b`.
        sources: [Operand; 6] = Operand::BITS,
        /// A scalar here means that the half is not written.
        results: [Operand; 2] = Operand::BITS,
        /// The largest [`Operand::lag`].
        skew: u8 = 4,
        wide: bool = 1,
        /// Two narrow primes, or the halves of a wide one.
        moduli: [u32; 2] = 32,
        /// For a narrow prime, its inverse modulo `2^32` without the low [`NARROW_ZEROS`] bits. For a wide one,
        /// `2^62 - 2^high +- 2^low + 1`, the first has `high` and `low` less [`WIDE_ZEROS`] in six bits each, then the sign.
        reducers: [u32; 2] = 21,
        /// The first of a transform's stages that these butterflies make, and how many. The RTL makes one.
        stage: u8 = 5,
        stages: u8 = 5,
        channel: u8 = 1,
        /// In rows of HBM, each of one 32-bit word for every lane.
        address: u32 = 32,
        word: u16 = 12,
        shift: u8 = 5,
    }
}

impl Opcode {
    pub fn is_transfer(self) -> bool {
        matches!(self, Self::Load | Self::Store)
    }

    pub fn is_butterfly(self) -> bool {
        matches!(self, Self::Forward | Self::Inverse)
    }
}

impl Fault {
    /// Of the run that stopped at instruction `index`.
    pub fn describe(self, index: usize) -> String {
        match self {
            Self::None => format!("the binary halted at instruction {index}"),
            Self::Parity => format!("the binary is damaged: instruction {index} fails its parity check"),
            Self::Opcode => format!("the binary is damaged: instruction {index} has no known opcode"),
            Self::End => format!("the binary is damaged: it ends after {index} instructions, with no `halt`"),
            Self::Bus => format!("a transfer at or before instruction {index} reached outside HBM"),
        }
    }
}

impl Operand {
    pub fn scalar(word: u32) -> Self {
        Self::take(&mut Bits { words: &mut [word, 0], at: 0 }, Self::BITS).expect("any bits are an operand")
    }

    /// The value of a scalar.
    pub fn word(self) -> u32 {
        let mut words = [0; 2];
        self.put(&mut Bits { words: &mut words, at: 0 }, Self::BITS);
        words[0]
    }
}

fn parity(words: &[u32; WORDS], index: usize) -> u32 {
    let all = words.iter().fold(index as u32, |all, word| all ^ word);
    (all ^ all >> 16) & 0xffff
}

impl Instruction {
    /// As instruction `index` of its binary.
    pub fn encode(self, index: usize) -> [u32; WORDS] {
        const { assert!(Self::BITS <= 32 * WORDS) };
        let mut words = [0; WORDS];
        Self { parity: 0, ..self }.put(&mut Bits { words: &mut words, at: 0 }, Self::BITS);
        words[0] |= parity(&words, index);
        words
    }

    pub fn decode(mut words: [u32; WORDS], index: usize) -> Result<Self, Fault> {
        if parity(&words, index) != 0 {
            return Err(Fault::Parity);
        }
        Self::take(&mut Bits { words: &mut words, at: 0 }, Self::BITS).ok_or(Fault::Opcode)
    }

    /// Of a transfer.
    pub fn queue(&self) -> usize {
        2 * usize::from(self.channel) + usize::from(self.opcode == Opcode::Store)
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self { is_limb: false, .. } => write!(f, "{}", self.word()),
            Self { slot, bank, lag: 0, .. } => write!(f, "s{slot}@{bank}"),
            Self { slot, bank, lag, .. } => write!(f, "s{slot}@{bank}+{lag}"),
        }
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { opcode, sources, results, channel, address, .. } = *self;
        let halves = if results[1].is_limb { 2 } else { 1 };
        let word = |own: &[Operand]| own[..halves].iter().map(Operand::to_string).collect::<Vec<_>>().join(":");
        let [c, a, b] = [0, 2, 4].map(|at| word(&sources[at..]));
        let result = word(&results);
        let modulus = match self.moduli {
            [low, high] if self.wide => format!("{:#x}", u64::from(high) << 32 | u64::from(low)),
            [low, high] if halves == 2 => format!("{low}:{high}"),
            [low, _] => low.to_string(),
        };
        let name = opcode.name();
        match opcode {
            Opcode::Halt => write!(f, "{name}"),
            Opcode::Load if self.shift > 0 => {
                write!(f, "{name:8} {result} = hbm{channel}[{address}] from word {} by 2^{}", self.word, self.shift)
            }
            Opcode::Load => write!(f, "{name:8} {result} = hbm{channel}[{address}]"),
            Opcode::Store => write!(f, "{name:8} hbm{channel}[{address}] = {c}"),
            Opcode::Permute => write!(f, "{name:8} {result} = {c} by {}", sources[2]),
            Opcode::Fraction | Opcode::Round => write!(f, "{name:8} {result} = {c}, {a}, {b}"),
            Opcode::MulAdd | Opcode::Lift => write!(f, "{name:8} {result} = {c}, {a}, {b} mod {modulus}"),
            Opcode::Centre => write!(f, "{name:8} {result} = {a}, {b} mod {modulus}"),
            Opcode::Add | Opcode::Sub => write!(f, "{name:8} {result} = {c}, {a} mod {modulus}"),
            Opcode::Forward | Opcode::Inverse => {
                write!(f, "{name:8} {result} = {c}, {a}, {b} mod {modulus} stage {}", self.stage)
            }
        }
    }
}

/// The text of `rtl/isa.sv`.
pub fn package() -> String {
    let mut text =
        String::from("// The instruction set, printed from ../src/isa.rs, which explains it. Do not edit.\n");
    text += "package isa;\n";
    for (name, value) in [
        ("INSTRUCTION_BITS", Instruction::BITS as u64),
        ("OPERAND_BITS", Operand::BITS as u64),
        ("HALF_BANKS", HALF_BANKS.into()),
        ("CHANNELS", CHANNELS as u64),
        ("QUEUES", QUEUES as u64),
        ("QUEUE_DEPTH", QUEUE_DEPTH),
        ("COUNT_BITS", COUNT_BITS as u64),
        ("BURST_ROWS", BURST_ROWS),
        ("OPERAND_LATENCY", OPERAND_LATENCY),
        ("CORE_LATENCY", CORE_LATENCY.into()),
        ("PRODUCT_LATENCY", PRODUCT_LATENCY.into()),
        ("NARROW_ZEROS", NARROW_ZEROS.into()),
        ("WIDE_ZEROS", WIDE_ZEROS.into()),
        ("FRACTION_BITS", FRACTION_BITS.into()),
    ] {
        text += &format!("  localparam int {name} = {value};\n");
    }
    for (prefix, names) in [("", &Opcode::NAMES[..]), ("FAULT_", &Fault::NAMES)] {
        text += "\n";
        for (number, name) in names.iter().enumerate() {
            text += &format!("  localparam logic [3:0] {prefix}{} = 4'd{number};\n", name.to_uppercase());
        }
    }
    text + &format!("\n{}\n{}endpackage\n", Operand::typedef(), Instruction::typedef())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rtl_has_this_instruction_set() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/rtl/isa.sv");
        let committed = std::fs::read_to_string(path).unwrap_or_default();
        if committed != package() {
            std::fs::write(path, package()).unwrap();
            panic!("{path} was out of date, and has been printed again");
        }
    }

    #[test]
    fn an_instruction_survives_its_encoding_but_no_flipped_bit_or_other_place() {
        let limb = Operand { slot: u16::MAX, bank: 15, lag: 9, version: 200, is_limb: true };
        let scalar = Operand::scalar(0xdead_beef);
        let instruction = Instruction {
            opcode: Opcode::Inverse,
            delay: u32::MAX,
            awaits: [31, 0, 7, 16],
            sources: [limb, scalar, limb, limb, scalar, scalar],
            results: [limb; 2],
            moduli: [u32::MAX, 1],
            shift: 31,
            ..Instruction::default()
        };
        let words = instruction.encode(70_000);
        assert_eq!(Instruction { parity: 0, ..Instruction::decode(words, 70_000).unwrap() }, instruction);
        assert_eq!(scalar.word(), 0xdead_beef);
        assert_eq!(Instruction::decode(words, 70_001), Err(Fault::Parity));
        for bit in 0..32 * WORDS {
            let mut damaged = words;
            damaged[bit / 32] ^= 1 << (bit % 32);
            assert_eq!(Instruction::decode(damaged, 70_000), Err(Fault::Parity));
        }
    }
}
