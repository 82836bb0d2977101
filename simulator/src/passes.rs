//! Cuts an operation into the accelerator's passes.

use cer_hardware::isa::{Instruction, Opcode};

use super::emit::Word;
use super::program::{Operand, Operation, Program};

const NOTHING: Word = [Operand::ZERO; 2];

/// An instruction on slots, with no cycle and no banks yet.
pub(super) struct Pass {
    pub opcode: Opcode,
    /// `c`, `a` and `b`.
    pub sources: [Word; 3],
    pub results: Word,
    pub stage: u8,
    pub stages: u8,
}

impl Pass {
    /// Pass number `at`, if the operation has so many. All but the first work in the slots of the result.
    pub fn of(program: &Program, operation: &Operation, stages: &[u32], at: usize) -> Option<Self> {
        let operands = &program.operands[operation.span()];
        let inputs = usize::from(operation.inputs);
        let word = |index: usize| [operands[index], operands.get(inputs + 1 + index).copied().unwrap_or(Operand::ZERO)];
        let low = |index: usize| [operands[index], Operand::ZERO];
        let results = word(inputs);
        let carried = if at == 0 { word(0) } else { results };
        let pass = |opcode, sources| Self { opcode, sources, results, stage: 0, stages: 0 };
        match operation.opcode {
            Opcode::Forward | Opcode::Inverse => {
                let steps = 2 * stages.len();
                let step = if operation.opcode == Opcode::Inverse { steps.checked_sub(at + 1)? } else { at };
                let count = *stages.get(step / 2)? as u8;
                let stage = stages[..step / 2].iter().sum::<u32>() as u8;
                Some(if step % 2 == 0 {
                    Self { stage, stages: count, ..pass(operation.opcode, [carried, carried, word(1)]) }
                } else {
                    pass(Opcode::Permute, [carried, low(if step + 1 < steps { 2 } else { 3 }), NOTHING])
                })
            }
            Opcode::MulAdd | Opcode::Lift | Opcode::Fraction | Opcode::Round => (at < inputs / 2).then(|| {
                let is_last = at + 1 == inputs / 2;
                let opcode =
                    if operation.opcode == Opcode::Round && !is_last { Opcode::Fraction } else { operation.opcode };
                // A wide core reads a signed factor from the low half alone.
                let is_half = opcode != Opcode::MulAdd && is_wide(program, operation);
                let factor = if is_half { low(2 * at + 1) } else { word(2 * at + 1) };
                pass(opcode, [carried, factor, word(2 * at + 2)])
            }),
            _ if at > 0 => None,
            Opcode::Centre => Some(pass(Opcode::Centre, [NOTHING, word(0), word(1)])),
            Opcode::Permute => Some(pass(Opcode::Permute, [word(0), low(1), NOTHING])),
            opcode @ (Opcode::Add | Opcode::Sub) => Some(pass(opcode, [word(0), word(1), NOTHING])),
            opcode @ (Opcode::Load | Opcode::Store | Opcode::Halt) => Some(pass(opcode, [word(0), NOTHING, NOTHING])),
        }
    }

    pub fn reads(&self) -> impl Iterator<Item = usize> {
        self.sources.as_flattened().iter().filter_map(|source| source.limb())
    }

    pub fn writes(&self) -> impl Iterator<Item = usize> {
        self.results.iter().filter_map(|result| result.limb())
    }

    /// The row from which one of `c`, `a` and `b` is read. The second half of a limb starts in the bank of the first.
    pub fn first_row(&self, source: usize, lanes: usize) -> u64 {
        if self.opcode.is_butterfly() && source == 2 { (1 << self.stage) / lanes as u64 } else { 0 }
    }

    /// The fields that say what a pass computes.
    pub fn arithmetic(&self, program: &Program, operation: &Operation) -> Instruction {
        let [low, high] = operation.cores.map(|core| program.cores[usize::from(core)]);
        Instruction {
            opcode: self.opcode,
            account: operation.primitive as u8,
            wide: is_wide(program, operation),
            moduli: [low.prime() as u32, if low.is_wide() { low.prime() >> 32 } else { high.prime() } as u32],
            reducers: [low.reducer, high.reducer],
            stage: self.stage,
            stages: self.stages,
            ..Instruction::default()
        }
    }
}

fn is_wide(program: &Program, operation: &Operation) -> bool {
    matches!(operation.opcode, Opcode::Fraction | Opcode::Round)
        || program.cores[usize::from(operation.cores[0])].is_wide()
}
