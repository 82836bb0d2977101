//! Executes a binary on the data, one instruction after another: in its slots, on the cores, and along its routes.

use std::sync::{Arc, OnceLock};

use cer_hardware::isa::{Fault, Instruction, Opcode, Operand};
use cer_kernels::FRACTION_BITS;
use cer_runtime::DeviceError;

use super::assembly::slots;
use super::binary::Binary;
use super::cores::Core;
use super::network::realised;

/// Half a word of each coefficient.
struct Limb {
    words: Vec<u32>,
    /// If they are routes: for each word that leaves the network, the one that entered.
    sources: OnceLock<Option<Vec<u32>>>,
}

struct Datapath<'a> {
    log_n: u32,
    lanes: usize,
    slots: Vec<Option<Arc<Limb>>>,
    hbm: &'a mut [u32],
}

/// The words of a narrow core, or of a wide one.
pub(super) trait Word: Copy + Into<u64> {
    fn low_bits(word: u64) -> Self;
}

impl Word for u32 {
    fn low_bits(word: u64) -> Self {
        word as u32
    }
}

impl Word for u64 {
    fn low_bits(word: u64) -> Self {
        word
    }
}

pub(super) fn halves(words: &[u64]) -> [Vec<u32>; 2] {
    [0, 32].map(|shift| words.iter().map(|word| (word >> shift) as u32).collect())
}

pub(super) fn run(binary: &Binary, hbm: &mut [u32]) -> Result<(), DeviceError> {
    let log_n = binary.header.log_n;
    let slots = vec![None; slots(binary.accelerator(), log_n)];
    let mut datapath = Datapath { log_n, lanes: binary.header.lanes(), slots, hbm };
    for (index, instruction) in binary.instructions().enumerate() {
        let instruction = instruction?;
        if instruction.opcode == Opcode::Halt {
            return Ok(());
        }
        let invalid = |cause| DeviceError(format!("the binary is invalid: instruction {index} {cause}"));
        datapath.execute(&instruction).map_err(invalid)?;
    }
    Err(DeviceError(Fault::End.describe(binary.code.len())))
}

fn limb(words: Vec<u32>) -> Arc<Limb> {
    Arc::new(Limb { words, sources: OnceLock::new() })
}

impl Datapath<'_> {
    fn read(&self, operand: Operand) -> Result<Arc<Limb>, &'static str> {
        if !operand.is_limb {
            return Ok(limb(vec![operand.word(); 1 << self.log_n]));
        }
        self.slots.get(usize::from(operand.slot)).cloned().flatten().ok_or("reads a slot that holds nothing")
    }

    /// The words of HBM that a transfer moves.
    fn moved(&mut self, instruction: &Instruction) -> Result<&mut [u32], &'static str> {
        let first = instruction.address as usize * self.lanes + usize::from(instruction.word);
        let count = ((1usize << self.log_n) >> instruction.shift).max(1);
        self.hbm.get_mut(first..first + count).ok_or("reaches outside HBM")
    }

    fn execute(&mut self, instruction: &Instruction) -> Result<(), &'static str> {
        let Instruction { opcode, sources, results, moduli, stage, stages, .. } = *instruction;
        if u32::from(stage + stages) > self.log_n {
            return Err("names a stage that the ring lacks");
        }
        let n = 1usize << self.log_n;
        let outputs: [Result<_, &str>; 2] = match opcode {
            Opcode::Store => {
                let source = self.read(sources[0])?;
                self.moved(instruction)?.iter_mut().zip(&source.words).for_each(|(word, &own)| *word = own);
                return Ok(());
            }
            Opcode::Load => {
                let words = self.moved(instruction)?;
                [Ok((0..n).map(|at| words[at >> instruction.shift]).collect()), Err("loads two halves")]
            }
            Opcode::Permute => {
                let routes = self.read(sources[2])?;
                let from = routes.sources.get_or_init(|| realised(&routes.words, self.lanes));
                let from = from.as_ref().ok_or("has a routing conflict")?;
                self.each_half(results, |half| {
                    let source = self.read(sources[half])?;
                    Ok(from.iter().map(|&at| source.words[at as usize]).collect())
                })
            }
            _ if instruction.wide => {
                let join = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
                let word = |at: usize| -> Result<Vec<_>, &str> {
                    let [low, high] = [self.read(sources[at])?, self.read(sources[at + 1])?];
                    Ok(low.words.iter().zip(&high.words).map(|(&low, &high)| join(low, high)).collect())
                };
                let core = Core::new(join(moduli[0], moduli[1]), true);
                halves(&compute(instruction, core, &word(0)?, &word(2)?, &word(4)?)).map(Ok)
            }
            _ => self.each_half(results, |half| {
                let [c, a, b] = [0, 2, 4].map(|at| self.read(sources[at + half]));
                Ok(compute(instruction, Core::new(moduli[half].into(), false), &c?.words, &a?.words, &b?.words))
            }),
        };
        for (result, words) in results.into_iter().zip(outputs).filter(|(result, _)| result.is_limb) {
            *self.slots.get_mut(usize::from(result.slot)).ok_or("writes beyond the scratchpad")? = Some(limb(words?));
        }
        Ok(())
    }

    /// Of those that are written.
    fn each_half(
        &self,
        results: [Operand; 2],
        work: impl Fn(usize) -> Result<Vec<u32>, &'static str>,
    ) -> [Result<Vec<u32>, &'static str>; 2] {
        [0, 1].map(|half| if results[half].is_limb { work(half) } else { Ok(Vec::new()) })
    }
}

fn compute<T: Word>(instruction: &Instruction, core: Core, c: &[T], a: &[T], b: &[T]) -> Vec<T> {
    let fraction = |c: u64, a: u64, b: u64| c.wrapping_add((a as i32 as u64).wrapping_mul(b));
    match instruction.opcode {
        Opcode::MulAdd => each(c, a, b, |c, a, b| core.add(c, core.montgomery_mul(a, b))),
        Opcode::Lift => each(c, a, b, |c, a, b| core.add_signed(c, a as i32, b)),
        Opcode::Fraction => each(c, a, b, fraction),
        Opcode::Round => each(c, a, b, |c, a, b| {
            (fraction(c, a, b).wrapping_add(1 << (FRACTION_BITS - 1)) as i64 >> FRACTION_BITS) as u64
        }),
        Opcode::Centre => each(c, a, b, |_, a, b| {
            let centred = core.centre(core.montgomery_mul(a, b));
            let high = centred.wrapping_add(1 << 30) >> 31;
            (high as u64) << 32 | u64::from(centred.wrapping_sub(high << 31) as u32)
        }),
        Opcode::Add => each(c, a, b, |c, a, _| core.add(c, a)),
        Opcode::Sub => each(c, a, b, |c, a, _| core.sub(c, a)),
        Opcode::Forward | Opcode::Inverse => {
            let mut words = [&c[..c.len() / 2], &a[a.len() / 2..]].concat();
            let inverse = instruction.opcode == Opcode::Inverse;
            transform(core, inverse, &mut words, b, instruction.stage.into(), instruction.stages.into());
            words
        }
        Opcode::Halt | Opcode::Load | Opcode::Store | Opcode::Permute => unreachable!("it computes nothing"),
    }
}

fn each<T: Word>(c: &[T], a: &[T], b: &[T], op: impl Fn(u64, u64, u64) -> u64) -> Vec<T> {
    c.iter().zip(a).zip(b).map(|((&c, &a), &b)| T::low_bits(op(c.into(), a.into(), b.into()))).collect()
}

/// So many stages of a transform whose indices are rotated by `done` bits. They work on the top bits of the index, so both
/// words of a butterfly lie in one lane. The network then rotates those bits to the bottom.
pub(super) fn transform<T: Word>(core: Core, inverse: bool, words: &mut [T], twiddles: &[T], done: u32, stages: u32) {
    if inverse {
        let butterfly = |a, b, w| (core.add(a, b), core.montgomery_mul(core.sub(a, b), w));
        return (0..stages).rev().for_each(|stage| butterflies(words, twiddles, done, stage, butterfly));
    }
    let butterfly = |a, b, w| {
        let product = core.montgomery_mul(b, w);
        (core.add(a, product), core.sub(a, product))
    };
    (0..stages).for_each(|stage| butterflies(words, twiddles, done, stage, butterfly));
}

/// Stage `done + stage`.
fn butterflies<T: Word>(
    words: &mut [T],
    twiddles: &[T],
    done: u32,
    stage: u32,
    op: impl Fn(u64, u64, u64) -> (u64, u64),
) {
    let span = words.len() >> stage;
    let twiddles = &twiddles[1 << (done + stage)..];
    for (top, block) in words.chunks_exact_mut(span).enumerate() {
        let (low, high) = block.split_at_mut(span / 2);
        for (at, (a, b)) in low.iter_mut().zip(high).enumerate() {
            let (x, y) = op((*a).into(), (*b).into(), twiddles[(at & ((1 << done) - 1)) << stage | top].into());
            (*a, *b) = (T::low_bits(x), T::low_bits(y));
        }
    }
}
