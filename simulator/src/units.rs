//! Each unit of the RTL against `kernels::reference`, by programs that use it alone.
//!
//! Every program runs on the simulator, on the RTL, and on the RTL with all its interfaces stalling at random.

use cer_bundle::Accelerator;
use cer_bundle::plan::{Place, Region};
use cer_hardware::isa::{Instruction, Opcode};
use cer_hardware::{Bench, Counts, Design};
use cer_kernels::{Conversion, Modulus, bit_reverse, reference};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::assembly::Assembly;
use super::binary::Binary;
use super::cores::Core;
use super::datapath;
use super::emit::{Emitter, Lanes, Word};
use super::program::{Operand, Primitive};

const LOG_N: u32 = 10;
const N: usize = 1 << LOG_N;
const LANES: u32 = 4;
/// The narrow cores come first.
const WIDE: u16 = 4;

/// It has 32 slots.
fn machine() -> Accelerator {
    Accelerator {
        hertz: 3e8,
        hbm_bytes: 1 << 30,
        hbm_bytes_per_second: 7e9,
        compute_units: LANES,
        solinas_cores: true,
        network_words: LANES,
        stages_per_pass: 1,
        banks: 8,
        bank_words: LANES,
        bank_rows: 512,
        core_latency: 16,
        hbm_latency: 64,
    }
}

/// The two largest and the two smallest.
fn primes() -> Vec<Modulus> {
    let candidates = (1..cer_kernels::MAX_PRIME).step_by(2 * N).filter(|&q| Modulus::supports(q, LOG_N));
    let all: Vec<_> = candidates.map(Modulus::new).collect();
    vec![all[all.len() - 1], all[0], all[all.len() - 2], all[1]]
}

/// Two stripes, so that the masters of a channel can fall out of step.
fn bench(binary: &Binary, stall_seed: u32) -> Bench {
    let design = Design { stripes: 2, ..binary.design().unwrap() };
    Bench::new(design, cer_hardware::Hbm { stall_seed, ..binary.hbm() }, &|| {}).unwrap()
}

struct Test {
    out: Emitter,
    random: StdRng,
    /// By offset and half.
    inputs: Vec<(Place, u8, Vec<u32>)>,
    expected: Vec<(Place, Vec<u32>)>,
}

impl Test {
    fn new() -> Self {
        let cores = primes().into_iter().map(Core::narrow).chain(Core::wide()).collect();
        let out = Emitter::new(cores, machine().passes(LOG_N));
        Self { out, random: StdRng::seed_from_u64(1), inputs: Vec::new(), expected: Vec::new() }
    }

    /// Three calls with each `turn` from 0 to 2 begin with every triple of the extreme values. The rest are seeded.
    fn residues(&mut self, core: u16, turn: u32) -> Vec<u64> {
        let q = self.out.core(core).prime();
        let extremes = [0, 1, 2, q / 2, q / 2 + 1, 1 << q.ilog2(), q - 2, q - 1];
        let word = |at: usize| if at < 512 { extremes[at >> (3 * turn) & 7] } else { self.random.random_range(0..q) };
        (0..N).map(word).collect()
    }

    fn place(&self, region: Region, shift: u32) -> Place {
        Place { region, offset: self.inputs.len() + self.expected.len(), shift, galois: 1, summed: false }
    }

    fn input(&mut self, core: u16, words: &[u64]) -> Word {
        let place = self.place(Region::Plaintexts, LOG_N - words.len().ilog2());
        let halves = (0..).zip(datapath::halves(words)).take(if core < WIDE { 1 } else { 2 });
        self.inputs.extend(halves.map(|(half, words)| (place, half, words)));
        self.out.stored(place, core)
    }

    /// A word of residues for two narrow cores, or for one wide one, with each core's own.
    fn operand(&mut self, cores: &[u16], turn: u32) -> (Word, Vec<Vec<u64>>) {
        let words: Vec<_> = cores.iter().map(|&core| self.residues(core, turn)).collect();
        let own: Vec<_> = cores.iter().zip(&words).map(|(&core, words)| self.input(core, words)).collect();
        ([own[0][0], own[own.len() - 1][1]], words)
    }

    fn expect_half(&mut self, value: Operand, words: Vec<u32>) {
        let place = self.place(Region::Pool, 0);
        self.out.store(value, place, 0);
        self.expected.push((place, words));
    }

    /// `words` gives those of the core with each index.
    fn expect(&mut self, cores: &[u16], value: Word, words: impl Fn(usize) -> Vec<u64>) {
        let halves = match cores[0] < WIDE {
            true => (0..cores.len()).map(|at| narrow(&words(at))).collect(),
            false => datapath::halves(&words(0)).to_vec(),
        };
        value.into_iter().zip(halves).for_each(|(half, words)| self.expect_half(half, words));
    }

    fn assemble(self) -> Case {
        let binary = Assembly::of(self.out, &machine(), LOG_N).unwrap().link().unwrap();
        let first = |place: Place, half| {
            binary.header.map.limbs[&(place.region as u8, place.offset, half)].0 as usize * LANES as usize
        };
        let mut hbm = binary.tables.clone();
        hbm.resize(binary.header.words(), 0);
        for (place, half, words) in self.inputs {
            hbm[first(place, half)..][..words.len()].copy_from_slice(&words);
        }
        let expected = self.expected.into_iter().map(|(place, words)| (first(place, 0), words)).collect();
        Case { binary, hbm, expected }
    }
}

#[derive(Clone)]
struct Case {
    binary: Binary,
    hbm: Vec<u32>,
    expected: Vec<(usize, Vec<u32>)>,
}

impl Case {
    /// `None` is the simulator.
    fn run(&self, stall_seed: Option<u32>) -> Result<Counts, String> {
        let mut hbm = self.hbm.clone();
        let bench = stall_seed.map(|seed| bench(&self.binary, seed));
        match &bench {
            Some(bench) => bench.run(&self.binary.code, &mut hbm, 1_000_000)?,
            None => datapath::run(&self.binary, &mut hbm).map_err(|error| error.0)?,
        }
        for (result, (first, words)) in self.expected.iter().enumerate() {
            let wrong = (0..N).find(|&at| hbm[first + at] != words[at]);
            assert_eq!(wrong, None, "a word of result {result} is wrong, with stalls {stall_seed:?}");
        }
        Ok(bench.and_then(|bench| bench.counts()).unwrap_or_default())
    }

    fn check(&self) {
        self.run(None).unwrap();
        let cycles = self.binary.timing().unwrap().cycles;
        assert_eq!(self.run(Some(0)).unwrap(), Counts { cycles, stalls: 0 }, "the RTL keeps to the schedule");
        for seed in [1, 2] {
            assert!(self.run(Some(seed)).unwrap().stalls > 0, "the stalls reach the scheduler");
        }
    }

    /// With the first instruction of an opcode changed, and its parity made good.
    fn forged(&self, opcode: Opcode, change: impl Fn(&mut Instruction)) -> Self {
        let instructions = self.binary.instructions().map(Result::unwrap);
        let (index, mut instruction) = instructions.enumerate().find(|(_, own)| own.opcode == opcode).unwrap();
        change(&mut instruction);
        let mut forged = self.clone();
        forged.binary.code[index] = instruction.encode(index);
        forged
    }

    #[track_caller]
    fn assert_refused(&self, stall_seed: Option<u32>, cause: &str) {
        let refusal = self.run(stall_seed).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

fn narrow(words: &[u64]) -> Vec<u32> {
    words.iter().map(|&word| word as u32).collect()
}

fn widened(words: Vec<u32>) -> Vec<u64> {
    words.into_iter().map(u64::from).collect()
}

/// `kernels` has no wide primes, so their reference is the arithmetic of 128-bit integers.
fn wide_mul(a: u64, b: u64, q: u64) -> u64 {
    (u128::from(a) * u128::from(b) % u128::from(q)) as u64
}

/// `a / 2^64 mod q`, by halving.
fn wide_plain(a: u64, q: u64) -> u64 {
    (0..64).fold(a, |a, _| (a + (a % 2) * q) / 2)
}

/// The sum, the difference, the product and the multiply-add of three operands.
fn arithmetic(test: &mut Test, cores: &[u16], mul: impl Fn(u64, u64, u64) -> u64) {
    let lanes = test.out.lanes(cores);
    let q: Vec<_> = cores.iter().map(|&core| test.out.core(core).prime()).collect();
    let [(c, cs), (a, as_), (b, bs)] = [0, 1, 2].map(|turn| test.operand(cores, turn));
    let mut check = |opcode, inputs: &[Word], op: &dyn Fn(u64, u64, u64, u64) -> u64| {
        let result = test.out.push(opcode, Primitive::ElementWise, lanes, inputs);
        test.expect(cores, result, |own| (0..N).map(|at| op(cs[own][at], as_[own][at], bs[own][at], q[own])).collect());
    };
    check(Opcode::Add, &[c, a], &|c, a, _, q| (c + a) % q);
    check(Opcode::Sub, &[c, a], &|c, a, _, q| (c + q - a) % q);
    check(Opcode::MulAdd, &[[Operand::ZERO; 2], a, b], &|_, a, b, q| mul(a, b, q));
    check(Opcode::MulAdd, &[c, a, b], &|c, a, b, q| (c + mul(a, b, q)) % q);
}

fn narrow_mul(a: u64, b: u64, q: u64) -> u64 {
    Modulus::new(q as u32).montgomery_mul(a as u32, b as u32).into()
}

fn narrow_arithmetic() -> Case {
    let mut test = Test::new();
    [&[0, 1][..], &[3, 2], &[0]].into_iter().for_each(|cores| arithmetic(&mut test, cores, narrow_mul));
    test.assemble()
}

#[test]
fn the_narrow_cores_add_and_multiply() {
    narrow_arithmetic().check();
}

#[test]
fn the_solinas_core_adds_and_multiplies_modulo_every_wide_prime() {
    let mut test = Test::new();
    for core in WIDE..test.out.program.cores.len() as u16 {
        arithmetic(&mut test, &[core], |a, b, q| wide_plain(wide_mul(a, b, q), q));
    }
    test.assemble().check();
}

#[test]
fn the_cores_convert_between_bases_directly_and_through_wide_primes() {
    let mut test = Test::new();
    let primes = primes();
    let words = [0, 1].map(|core| test.residues(core, core.into()));
    let sources = [0, 1].map(|core| (core, test.input(core, &words[usize::from(core)])));
    let limbs = words.each_ref().map(|words| narrow(words));
    for exact in [false, true] {
        let conversion = Conversion::new(primes[..2].to_vec(), primes[2..].to_vec(), exact);
        let expected = reference::convert(&conversion, &[&limbs[0], &limbs[1]]);
        let prepared = test.out.prepare(&sources, exact, LOG_N);
        let targets = test.out.lanes(&[2, 3]);
        let direct = test.out.lift(&prepared, targets);
        test.expect(&[2, 3], direct, |at| widened(expected[at].clone()));

        // A wide source is as an inverse transform leaves it, which multiplies by N.
        let wide = [WIDE, WIDE + 70].map(|core| {
            let lanes = test.out.lanes(&[core]);
            let lifted = test.out.lift(&prepared, lanes);
            let values = test.out.transform(lanes, false, lifted);
            (core, test.out.transform(lanes, true, values))
        });
        let prepared = test.out.prepare(&wide, true, LOG_N);
        let recovered = test.out.lift(&prepared, targets);
        test.expect(&[2, 3], recovered, |at| widened(expected[at].clone()));
    }
    test.assemble().check();
}

#[test]
fn the_cores_and_the_network_take_turns_on_transforms() {
    let mut test = Test::new();
    let primes = primes();
    for (cores, inverse) in [(&[0, 1][..], false), (&[1, 0], true), (&[2], false), (&[3], true)] {
        let (input, words) = test.operand(cores, 0);
        let result = test.out.transform(test.out.lanes(cores), inverse, input);
        let transform = if inverse { reference::inverse_ntt } else { reference::ntt };
        test.expect(cores, result, |at| {
            let mut words = narrow(&words[at]);
            transform(primes[usize::from(cores[at])], &mut words);
            widened(words)
        });
    }

    // Index i holds the polynomial's value at root^(2 brv(i) + 1).
    let core = test.out.core(WIDE);
    let q = core.prime();
    let root = wide_plain(core.twiddles(LOG_N, false)[N / 2], q);
    let (input, words) = test.operand(&[WIDE], 0);
    let result = test.out.transform(test.out.lanes(&[WIDE]), false, input);
    let value = |at: usize| {
        let point = core.pow(root, 2 * bit_reverse(at, LOG_N) as u64 + 1);
        words[0].iter().rev().fold(0, |sum, &word| (wide_mul(sum, point, q) + word) % q)
    };
    test.expect(&[WIDE], result, |_| (0..N).map(value).collect());
    let case = test.assemble();
    case.check();
    let timing = case.binary.timing().unwrap();
    assert!(timing.cycles < timing.busy[0] + timing.busy[1], "one limb is permuted while another is computed on");
}

fn automorphisms() -> Case {
    let mut test = Test::new();
    let (input, words) = test.operand(&[0, 1], 0);
    let seeded: Vec<_> = (0..12).map(|_| test.random.random_range(0..N as u32) * 2 + 1).collect();
    for element in [1, 3, 5, N as u32 + 1, 2 * N as u32 - 1].into_iter().chain(seeded) {
        let result = test.out.automorphism(test.out.lanes(&[0, 1]), [element; 2], input);
        test.expect(&[0, 1], result, |at| widened(reference::automorphism(&narrow(&words[at]), element)));
    }
    test.assemble()
}

#[test]
fn the_network_applies_automorphisms() {
    automorphisms().check();
}

#[test]
fn the_gather_scatter_unit_repeats_periodic_plaintexts_and_single_words() {
    let mut test = Test::new();
    for shift in 0..=LOG_N {
        let words = test.residues(0, 0).split_off(N - (N >> shift));
        let place = test.place(Region::Plaintexts, shift);
        let limb = test.input(0, &words);
        test.expect(&[0], limb, |_| (0..N).map(|at| words[at >> shift]).collect());
        for word in [0, 1, 2, N / 2 + 3, N - 1] {
            let weight = test.out.weight(place, word);
            test.expect_half(weight, vec![words[word >> shift] as u32; N]);
        }
    }
    test.assemble().check();
}

#[test]
fn the_scratchpad_spills_what_it_has_no_room_for() {
    let mut test = Test::new();
    let q = primes()[0];
    let lanes = Lanes { cores: [0; 2], halves: 1 };
    let (step, words) = test.operand(&[0], 0);
    let mut multiples = vec![step];
    for last in 0..80 {
        multiples.push(test.out.push(Opcode::Add, Primitive::ElementWise, lanes, &[multiples[last], step]));
    }
    for (times, multiple) in (1..).zip(multiples) {
        test.expect(&[0], multiple, |_| words[0].iter().map(|&word| q.mul(word as u32, times).into()).collect());
    }
    let case = test.assemble();
    assert!(case.binary.timing().unwrap().bytes[4] >= 2 * 48 * 4 * N as u64);
    case.check();
}

#[test]
fn the_scheduler_and_the_simulator_refuse_a_damaged_binary_alike() {
    let case = narrow_arithmetic();
    for device in [None, Some(0), Some(1)] {
        for (index, bit) in [(0, 0), (7, 17), (20, 300), (case.binary.code.len() - 1, 511)] {
            let mut damaged = case.clone();
            damaged.binary.code[index][bit / 32] ^= 1 << (bit % 32);
            damaged.assert_refused(device, &format!("damaged: instruction {index} fails its parity check"));
        }
        // The same bits in two halves of a word leave the parity as it was.
        let mut unknown = case.clone();
        unknown.binary.code.last_mut().unwrap()[0] ^= 0x000f_000f;
        unknown.assert_refused(device, "has no known opcode");
        let mut short = case.clone();
        short.binary.code.pop();
        short.assert_refused(device, "with no `halt`");
        for opcode in [Opcode::Load, Opcode::Store] {
            case.forged(opcode, |transfer| transfer.address = 1 << 20).assert_refused(device, "outside HBM");
        }
    }
}

#[test]
fn assertions_find_conflicts_and_hazards() {
    let case = narrow_arithmetic();
    let same_track = |add: &mut Instruction| add.sources[2] = add.sources[0];
    case.forged(Opcode::Add, same_track).assert_refused(Some(0), "bank conflict");
    let wrong_bank = |store: &mut Instruction| store.sources[0].bank ^= 1;
    case.forged(Opcode::Store, wrong_bank).assert_refused(Some(0), "hazard: a row is read");

    let mut test = Test::new();
    let (limb, _) = test.operand(&[0], 0);
    let sum = test.out.dot(Primitive::ElementWise, test.out.lanes(&[0]), &[[limb; 2]; 2]);
    test.expect_half(sum[0], Vec::new());
    let case = test.assemble();
    let too_soon = |store: &mut Instruction| store.delay = 1;
    case.forged(Opcode::Store, too_soon).assert_refused(Some(0), "hazard: a row is read");
    let too_long = |first: &mut Instruction| first.skew += 1;
    case.forged(Opcode::MulAdd, too_long).assert_refused(Some(0), "hazard: a pass starts");

    let mut misrouted = automorphisms();
    misrouted.hbm[5] ^= 1 << LOG_N;
    [None, Some(0)].into_iter().for_each(|device| misrouted.assert_refused(device, "routing conflict"));
}
