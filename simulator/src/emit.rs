//! Writes operations on values, each of which is written once.

use std::collections::HashMap;

use cer_bundle::plan::Place;
use cer_hardware::isa::Opcode;
use cer_kernels::FRACTION_BITS;

use super::cores::Core;
use super::network::Permutation;
use super::program::{Home, Operand, Operation, Primitive, Program};

/// The products in one operation, which bounds the limbs that it needs at once.
pub(super) const MOST_TERMS: usize = 4;

/// One operand for each half of a word. With one half, both are the same.
pub(super) type Word = [Operand; 2];

/// The cores that an operation runs on.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub cores: [u16; 2],
    pub halves: u8,
}

/// The sources of a conversion, ready for any target.
pub(super) struct Prepared {
    from: Vec<Core>,
    /// Signed halves, each with its source and its worth there.
    digits: Vec<(Operand, usize, u64)>,
    /// How many times their product an exact conversion takes away.
    excess: Option<Operand>,
}

#[derive(Default)]
pub(super) struct Emitter {
    pub program: Program,
    /// For each value, where it is if no operation writes it: an index into [`Program::homes`].
    pub values: Vec<Option<u32>>,
    /// The stages in each pass of a forward transform.
    stages: Vec<u32>,
    homes: HashMap<Home, u32>,
    known: HashMap<Home, Operand>,
}

impl Emitter {
    pub fn new(cores: Vec<Core>, stages: Vec<u32>) -> Self {
        Self { program: Program { cores, ..Program::default() }, stages, ..Self::default() }
    }

    pub fn core(&self, core: u16) -> Core {
        self.program.cores[usize::from(core)]
    }

    /// For one wide core, or for one or two narrow ones.
    pub fn lanes(&self, cores: &[u16]) -> Lanes {
        let halves = if self.core(cores[0]).is_wide() { 2 } else { cores.len() as u8 };
        Lanes { cores: [cores[0], cores[cores.len() - 1]], halves }
    }

    fn is_wide(&self, lanes: Lanes) -> bool {
        self.core(lanes.cores[0]).is_wide()
    }

    fn value(&mut self, home: Option<u32>) -> Operand {
        self.values.push(home);
        Operand::Limb(self.values.len() as u32 - 1)
    }

    fn home(&mut self, home: Home) -> u32 {
        *self.homes.entry(home).or_insert_with(|| {
            self.program.homes.push(home);
            self.program.homes.len() as u32 - 1
        })
    }

    fn fixed(&mut self, home: Home) -> Operand {
        self.known.get(&home).copied().unwrap_or_else(|| {
            let index = self.home(home);
            let value = self.value(Some(index));
            *self.known.entry(home).or_insert(value)
        })
    }

    /// The halves of a limb that the host has written.
    pub fn stored(&mut self, place: Place, core: u16) -> Word {
        let last = u8::from(self.core(core).is_wide());
        let place = Place { galois: 1, summed: false, ..place };
        [0, last].map(|half| self.fixed(Home::Limb { place, half }))
    }

    /// One word of a plaintext, for a narrow core.
    pub fn weight(&mut self, place: Place, word: usize) -> Operand {
        self.fixed(Home::Weight { place, word })
    }

    pub fn store(&mut self, value: Operand, place: Place, half: u8) {
        let home = self.home(Home::Limb { place, half });
        self.program.push_transfer(Opcode::Store, value, home);
    }

    pub fn push(&mut self, opcode: Opcode, primitive: Primitive, lanes: Lanes, inputs: &[Word]) -> Word {
        let Lanes { cores, halves } = lanes;
        let first = self.program.operands.len() as u32;
        let mut outputs = [Operand::ZERO; 2];
        for half in 0..usize::from(halves) {
            outputs[half..].fill(self.value(None));
            self.program.operands.extend(inputs.iter().map(|input| input[half]).chain([outputs[half]]));
        }
        let inputs = inputs.len() as u8;
        self.program.operations.push(Operation { opcode, home: 0, primitive, cores, halves, inputs, first });
        outputs
    }

    /// `opcode` is told whether its products are the last.
    fn sum(
        &mut self,
        opcode: impl Fn(bool) -> Opcode,
        primitive: Primitive,
        lanes: Lanes,
        terms: &[[Word; 2]],
    ) -> Word {
        let chunks = terms.chunks(MOST_TERMS).enumerate();
        chunks.fold([Operand::ZERO; 2], |sum, (at, chunk)| {
            let inputs = [&[sum], chunk.as_flattened()].concat();
            self.push(opcode((at + 1) * MOST_TERMS >= terms.len()), primitive, lanes, &inputs)
        })
    }

    pub fn dot(&mut self, primitive: Primitive, lanes: Lanes, terms: &[[Word; 2]]) -> Word {
        self.sum(|_| Opcode::MulAdd, primitive, lanes, terms)
    }

    pub fn transform(&mut self, lanes: Lanes, inverse: bool, input: Word) -> Word {
        let twiddles = [0, 1].map(|at| {
            let core = lanes.cores[at];
            let half = if self.is_wide(lanes) { at as u8 } else { 0 };
            self.fixed(Home::Twiddles { core, inverse, half })
        });
        let log_n: u32 = self.stages.iter().sum();
        let [routes, last_routes] = [self.stages[0], self.stages[self.stages.len() - 1]].map(|count| {
            let bits = if inverse { log_n - count } else { count };
            [self.fixed(Home::Routes(Permutation::Rotate(bits))); 2]
        });
        let (opcode, primitive) =
            if inverse { (Opcode::Inverse, Primitive::InverseNtt) } else { (Opcode::Forward, Primitive::Ntt) };
        self.push(opcode, primitive, lanes, &[input, twiddles, routes, last_routes])
    }

    /// Both halves pass the network together only if they go the same way.
    pub fn automorphism(&mut self, lanes: Lanes, elements: [u32; 2], input: Word) -> Word {
        if elements[0] != elements[1] {
            let each =
                |at: usize| self.automorphism(self.lanes(&lanes.cores[at..=at]), [elements[at]; 2], [input[at]; 2])[0];
            return [0, 1].map(each);
        }
        let routes = self.fixed(Home::Routes(Permutation::Automorphism(elements[0])));
        self.push(Opcode::Permute, Primitive::Automorphism, lanes, &[input, [routes; 2]])
    }

    /// A constant for each core.
    pub fn constant(&self, lanes: Lanes, value: impl Fn(Core) -> u64) -> Word {
        let [first, second] = lanes.cores.map(|core| Operand::scalars(value(self.core(core))));
        if self.is_wide(lanes) { first } else { [first[0], second[0]] }
    }

    /// A narrow source is one that the plan has scaled already, and taken out of Montgomery form. A wide one is as its
    /// inverse transform left it, and the product that scales it also takes it out.
    pub fn prepare(&mut self, sources: &[(u16, Word)], exact: bool, log_n: u32) -> Prepared {
        let from: Vec<_> = sources.iter().map(|source| self.core(source.0)).collect();
        let wide = from[0].is_wide();
        let mut digits = Vec::new();
        let mut fractions = Vec::new();
        let together = if wide { 1 } else { 2 };
        for (first, chunk) in (0..).step_by(together).zip(sources.chunks(together)) {
            let lanes = self.lanes(&chunk.iter().map(|source| source.0).collect::<Vec<_>>());
            let scale = |core: Core| match wide {
                true => core.invert(core.mul(core.product(&from, Some(first)), 1 << log_n)),
                false => core.to_montgomery(1),
            };
            let inputs = [[chunk[0].1[0], chunk[chunk.len() - 1].1[1]], self.constant(lanes, scale)];
            let centred = self.push(Opcode::Centre, Primitive::Conversion, lanes, &inputs);
            for (half, &digit) in centred.iter().enumerate().take(lanes.halves.into()) {
                let (source, worth) = if wide { (first, 1 << (31 * half)) } else { (first + half, 1) };
                let reciprocal = (u128::from(worth) << FRACTION_BITS) / u128::from(from[source].prime());
                digits.push((digit, source, worth));
                fractions.extend((reciprocal > 0).then_some([[digit; 2], Operand::scalars(reciprocal as u64)]));
            }
        }
        let lanes = Lanes { cores: [sources[0].0; 2], halves: 2 };
        let opcode = |is_last| if is_last { Opcode::Round } else { Opcode::Fraction };
        let excess = exact.then(|| self.sum(opcode, Primitive::Conversion, lanes, &fractions)[0]);
        Prepared { from, digits, excess }
    }

    /// One wide target of a conversion, or one or two narrow ones.
    pub fn lift(&mut self, Prepared { from, digits, excess }: &Prepared, lanes: Lanes) -> Word {
        let term = |&(digit, source, worth): &(Operand, usize, u64)| {
            [[digit; 2], self.constant(lanes, |core| core.weight(core.mul(core.product(from, Some(source)), worth)))]
        };
        let correction = excess.map(|excess| {
            [[excess; 2], self.constant(lanes, |core| core.weight(core.sub(0, core.product(from, None))))]
        });
        let terms: Vec<_> = digits.iter().map(term).chain(correction).collect();
        self.sum(|_| Opcode::Lift, Primitive::Conversion, lanes, &terms)
    }
}
