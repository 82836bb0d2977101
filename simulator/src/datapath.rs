//! Runs a program on its data: in its slots, on the cores, and along the routes that the network's tables realise.

use std::collections::HashMap;
use std::sync::Arc;

use cer_bundle::Accelerator;
use cer_bundle::plan::Region;
use cer_kernels::{FRACTION_BITS, Modulus};
use rayon::prelude::*;

use super::cores::Core;
use super::network::{Permutation, Routes};
use super::program::{Home, Instruction, Opcode, Operand, Program};

type Limb = Arc<Vec<u32>>;

/// The limbs that the host writes and reads, by region, offset and half. A narrow one is as the plan has it.
pub(super) type Memory = HashMap<(Region, usize, u8), Vec<u32>>;

pub(super) struct Datapath {
    log_n: u32,
    stages: Vec<u32>,
    /// For each word that leaves the network, the one that entered.
    routes: HashMap<Permutation, Vec<u32>>,
    /// By core and direction, in halves.
    twiddles: HashMap<(u16, bool), [Limb; 2]>,
}

pub(super) fn halves(words: &[u64]) -> [Vec<u32>; 2] {
    [0, 32].map(|shift| words.iter().map(|word| (word >> shift) as u32).collect())
}

impl Datapath {
    pub fn new(program: &Program, accelerator: &Accelerator, log_n: u32) -> Self {
        let stages = accelerator.passes(log_n);
        let mut routes: HashMap<_, _> = stages
            .iter()
            .flat_map(|&bits| [bits, log_n - bits])
            .map(|bits| (Permutation::Rotate(bits), Vec::new()))
            .collect();
        for instruction in &program.instructions {
            if let Opcode::Automorphism(element) = instruction.opcode {
                routes.entry(Permutation::Automorphism(element)).or_default();
            }
        }
        routes.par_iter_mut().for_each(|(&permutation, sources)| {
            *sources = Routes::new(permutation, log_n, accelerator.lanes(log_n))
                .realised()
                .expect("a Benes network never blocks");
        });
        let table = |home: &Home| match *home {
            Home::Twiddles { core, inverse, half: 0 } => Some((
                (core, inverse),
                halves(&program.cores[usize::from(core)].twiddles(log_n, inverse)).map(Arc::new),
            )),
            _ => None,
        };
        Self { log_n, stages, routes, twiddles: program.homes.par_iter().filter_map(table).collect() }
    }

    pub fn run(&self, program: &Program, slots: usize, memory: &mut Memory) {
        let n = 1 << self.log_n;
        let mut slots = vec![Limb::default(); slots];
        let narrow = |core: u16| Some(program.cores[usize::from(core)]).filter(|core| !core.is_wide());
        let modulus = |core: u16| narrow(core).map(|core| Modulus::new(core.prime() as u32));
        for instruction in &program.instructions {
            let read = |operand: &Operand| match *operand {
                Operand::Limb(slot) => slots[slot as usize].clone(),
                Operand::Scalar(word) => Arc::new(vec![word; n]),
            };
            let inputs: Vec<Vec<_>> =
                program.halves(instruction).map(|half| half.0.iter().map(read).collect()).collect();
            let outputs = match (instruction.opcode, &inputs[0][0]) {
                (Opcode::Spill, limb) => vec![limb.clone()],
                (Opcode::Load(home), zeros) => vec![match program.homes[home as usize] {
                    Home::Limb { place, core, half } => {
                        let (words, q) =
                            (memory.get(&(place.region, place.offset, half)).unwrap_or(zeros), modulus(core));
                        let word = |at: usize| words.get(at >> place.shift).copied().unwrap_or(0);
                        Arc::new((0..n).map(word).map(|word| q.map_or(word, |q| q.to_plain(word))).collect())
                    }
                    Home::Twiddles { core, inverse, half } => {
                        self.twiddles[&(core, inverse)][usize::from(half)].clone()
                    }
                    Home::Weight { place, word, core } => {
                        let words = memory.get(&(place.region, place.offset, 0)).unwrap_or(zeros);
                        let word = words.get(word >> place.shift).copied().unwrap_or(0);
                        Arc::new(vec![modulus(core).map_or(word, |q| q.to_plain(word)); n])
                    }
                    Home::Routes(_) => zeros.clone(),
                }],
                (Opcode::Store(home), limb) => {
                    let Home::Limb { place, core, half } = program.homes[home as usize] else {
                        unreachable!("it is a result")
                    };
                    let q = modulus(core);
                    let words = limb.iter().map(|&word| q.map_or(word, |q| q.to_montgomery(word)));
                    memory.insert((place.region, place.offset, half), words.collect());
                    Vec::new()
                }
                _ => self.both_halves(program, instruction, &inputs).into_iter().map(Arc::new).collect(),
            };
            program.writes(instruction).zip(outputs).for_each(|(slot, limb)| slots[slot] = limb);
        }
    }

    fn both_halves(&self, program: &Program, instruction: &Instruction, inputs: &[Vec<Limb>]) -> Vec<Vec<u32>> {
        let opcode = instruction.opcode;
        let cores = instruction.cores.map(|core| program.cores[usize::from(core)]);
        if cores[0].is_wide() || matches!(opcode, Opcode::Fraction { .. }) {
            let join = |(low, high): (&Limb, &Limb)| {
                low.iter().zip(high.iter()).map(|(&low, &high)| u64::from(high) << 32 | u64::from(low)).collect()
            };
            return halves(&self.compute(opcode, cores[0], inputs[0].iter().zip(&inputs[1]).map(join).collect()))
                .into();
        }
        let half = |(inputs, core): (&Vec<Limb>, Core)| {
            let inputs = inputs.iter().map(|limb| limb.iter().map(|&word| word.into()).collect()).collect();
            self.compute(opcode, core, inputs).into_iter().map(|word| word as u32).collect()
        };
        inputs.par_iter().zip(cores).map(half).collect()
    }

    fn compute(&self, opcode: Opcode, core: Core, mut inputs: Vec<Vec<u64>>) -> Vec<u64> {
        let mut words = std::mem::take(&mut inputs[0]);
        let second = &inputs[1];
        let pairs = inputs[1..].as_chunks::<2>().0;
        match opcode {
            Opcode::Dot => accumulate(&mut words, pairs, |sum, a, b| core.add(sum, core.mul(a, b))),
            Opcode::Lift => accumulate(&mut words, pairs, |sum, a, b| core.add_signed(sum, a as i32, b)),
            Opcode::Fraction { rounds } => {
                accumulate(&mut words, pairs, |sum, a, b| sum.wrapping_add_signed(i64::from(a as i32) * b as i64));
                let round = |sum: u64| ((sum as i64 + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS) as u64;
                words.iter_mut().filter(|_| rounds).for_each(|sum| *sum = round(*sum));
            }
            Opcode::Centre => combine(&mut words, second, |a, b| {
                let centred = core.centre(core.mul(a, b));
                let high = (centred + (1 << 30)) >> 31;
                (high as u64) << 32 | u64::from((centred - (high << 31)) as u32)
            }),
            Opcode::Add => combine(&mut words, second, |a, b| core.add(a, b)),
            Opcode::Sub => combine(&mut words, second, |a, b| core.sub(a, b)),
            Opcode::Automorphism(element) => words = self.permute(Permutation::Automorphism(element), &words),
            Opcode::Transform { inverse } => words = self.transform(core, inverse, second, words),
            Opcode::Load(_) | Opcode::Store(_) | Opcode::Spill => unreachable!("a move computes nothing"),
        }
        words
    }

    fn permute(&self, permutation: Permutation, words: &[u64]) -> Vec<u64> {
        self.routes[&permutation].iter().map(|&source| words[source as usize]).collect()
    }

    /// Each pass works on the top bits of the index, so both words of a butterfly lie in one lane, and then rotates them
    /// to the bottom. All the rotations together leave every word in its place.
    pub fn transform(&self, core: Core, inverse: bool, twiddles: &[u64], mut words: Vec<u64>) -> Vec<u64> {
        let starts = self.stages.iter().scan(0, |done, &count| Some(std::mem::replace(done, *done + count)));
        let passes: Vec<_> = starts.zip(self.stages.iter().copied()).collect();
        if inverse {
            for &(done, count) in passes.iter().rev() {
                words = self.permute(Permutation::Rotate(self.log_n - count), &words);
                let butterfly = |a, b, w| (core.add(a, b), core.mul(core.sub(a, b), w));
                (0..count).rev().for_each(|stage| butterflies(&mut words, twiddles, done, stage, butterfly));
            }
            return words;
        }
        for (done, count) in passes {
            let butterfly = |a, b, w| {
                let product = core.mul(b, w);
                (core.add(a, product), core.sub(a, product))
            };
            (0..count).for_each(|stage| butterflies(&mut words, twiddles, done, stage, butterfly));
            words = self.permute(Permutation::Rotate(count), &words);
        }
        words
    }
}

fn combine(words: &mut [u64], other: &[u64], op: impl Fn(u64, u64) -> u64) {
    words.iter_mut().zip(other).for_each(|(a, &b)| *a = op(*a, b));
}

fn accumulate(sums: &mut [u64], pairs: &[[Vec<u64>; 2]], op: impl Fn(u64, u64, u64) -> u64) {
    pairs.iter().for_each(|[a, b]| sums.iter_mut().zip(a).zip(b).for_each(|((sum, &a), &b)| *sum = op(*sum, a, b)));
}

/// Stage `done + stage` of a transform whose indices are rotated by `done` bits.
fn butterflies(words: &mut [u64], twiddles: &[u64], done: u32, stage: u32, op: impl Fn(u64, u64, u64) -> (u64, u64)) {
    let span = words.len() >> stage;
    let twiddles = &twiddles[1 << (done + stage)..];
    for (top, block) in words.chunks_exact_mut(span).enumerate() {
        let (low, high) = block.split_at_mut(span / 2);
        for (at, (a, b)) in low.iter_mut().zip(high).enumerate() {
            (*a, *b) = op(*a, *b, twiddles[(at & ((1 << done) - 1)) << stage | top]);
        }
    }
}
