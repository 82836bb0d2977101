//! The random steps of a test plan's functions.

use std::ops::Range;

use cer_bundle::plan::abi::Variant;
use cer_bundle::plan::{
    Action, Body, Call, Function, Kernel, Op, Operand, PlainRef, Plan, Segment, Space, Step, Transfer,
};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

/// The polynomials in a function's own frame. Few, so that reuse adds edges.
pub(super) const SLOTS: u32 = 6;
/// The key that comes from a seed, where any kernel is to make it from that.
pub(super) const UNIFORM_KEY: u32 = 1;

/// The first limb of a polynomial.
type Polynomial = (Space, u32);

fn operand((space, first): Polynomial, prime: u32) -> Operand {
    Operand { space, limb: first + prime, galois: 1 }
}

/// A function in the making.
pub(super) struct Writer<'a> {
    plan: &'a Plan,
    rng: &'a mut StdRng,
    primes: u32,
    /// Used in turn, so that every shift is.
    plaintexts: Vec<PlainRef>,
    /// The frame's slots that hold a value, oldest first.
    live: Vec<Polynomial>,
    results: u32,
    steps: Vec<Step>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(plan: &'a Plan, rng: &'a mut StdRng, plaintexts: Vec<PlainRef>) -> Self {
        let primes = plan.primes.len() as u32;
        Self { plan, rng, primes, plaintexts, live: Vec::new(), results: 0, steps: Vec::new() }
    }

    fn step(&mut self, action: Action) {
        self.steps.push(Step { action, site: 0 });
    }

    fn copy(&mut self, from: Polynomial, to: Polynomial) {
        let operands = vec![operand(from, 0), operand(to, 0)];
        let segments = vec![Segment { primes: 0..self.primes, operands, scalars: Vec::new() }];
        self.step(Action::Limbs { kernel: self.plan.kernels.len() as u32 - 1, segments });
    }

    fn new_result(&mut self) -> Polynomial {
        self.results += 1;
        (Space::Result(self.results - 1), 0)
    }

    /// Moves the oldest values to results until at most `most` are left.
    fn evict(&mut self, most: usize) {
        while self.live.len() > most {
            let from = self.live.remove(0);
            let to = self.new_result();
            self.copy(from, to);
        }
    }

    /// Slots that hold nothing. The caller adds them to `live` once they are written.
    fn free_slots(&mut self, count: usize) -> Vec<Polynomial> {
        self.evict(SLOTS as usize - count);
        let slots = (0..SLOTS).map(|slot| (Space::Frame, slot * self.primes));
        slots.filter(|slot| !self.live.contains(slot)).take(count).collect()
    }

    fn readable(&mut self) -> Polynomial {
        let given = [Space::Argument(0), Space::Argument(1), Space::Key(0), Space::Key(1)];
        match self.live.choose(self.rng) {
            Some(&slot) if self.rng.random_bool(0.5) => slot,
            _ => (given[self.rng.random_range(0..4)], 0),
        }
    }

    fn plaintext(&mut self) -> PlainRef {
        self.plaintexts.rotate_left(1);
        self.plaintexts[0]
    }

    /// The second variant works in place where a body may, and gives a conversion fewer sources than it could take.
    pub(super) fn launch(&mut self, kernel: usize, second: bool) {
        match self.plan.kernels[kernel] {
            Kernel::Limbs(ref body) => self.limbs(kernel as u32, body, second),
            Kernel::Convert { sources, .. } => self.convert(kernel as u32, sources, second),
            Kernel::Collective => unreachable!("a random plan has one device"),
        }
    }

    fn limbs(&mut self, kernel: u32, body: &Body, in_place: bool) {
        let written = self.free_slots(body.accesses().filter(|op| matches!(op, Op::Store(..))).count());
        let overwritten = (0..body.accesses().count()).find(|&operand| in_place && body.may_overwrite(operand));
        if overwritten.is_some() {
            let from = self.readable();
            self.copy(from, written[0]);
        }
        let cut = self.rng.random_range(0..self.primes);
        let ranges = [cut..self.primes, 0..cut].into_iter().filter(|range| !range.is_empty());
        let segments = ranges.map(|primes| self.segment(kernel, body, primes, &written, overwritten)).collect();
        self.step(Action::Limbs { kernel, segments });
        self.live.extend(written);
    }

    fn segment(
        &mut self,
        kernel: u32,
        body: &Body,
        primes: Range<u32>,
        stores: &[Polynomial],
        reused: Option<usize>,
    ) -> Segment {
        let mut targets = stores.iter();
        let seeded = self.plan.abi.seeded(kernel as usize);
        let place = |(index, op): (usize, &Op)| match op {
            Op::Store(..) => operand(*targets.next().expect("each store has a slot"), primes.start),
            Op::Plain(_) | Op::Weighted(_) => operand((Space::Plain(self.plaintext()), 0), primes.start),
            Op::Gather(_) => {
                let galois = 2 * self.rng.random_range(0..1 << self.plan.log_n) + 1;
                Operand { galois, ..operand(self.readable(), primes.start) }
            }
            _ if seeded.contains(&(index as u16)) => operand((Space::Key(UNIFORM_KEY), 0), primes.start),
            _ if reused == Some(index) => operand(stores[0], primes.start),
            _ => operand(self.readable(), primes.start),
        };
        let operands = body.accesses().enumerate().map(place).collect();
        let mut word = |prime: u32| {
            let q = self.plan.primes[prime as usize];
            if self.rng.random_bool(0.2) { q - 1 } else { self.rng.random_range(1..q) }
        };
        let scalars = (0..body.scalars()).map(|_| primes.clone().map(&mut word).collect()).collect();
        Segment { primes, operands, scalars }
    }

    /// Two conversions in one launch, each of which extends some limbs of a polynomial to all the others.
    fn convert(&mut self, kernel: u32, most: u32, fewer: bool) {
        let slots = self.free_slots(2);
        let mut conversions = Vec::new();
        for &slot in &slots {
            let from = self.readable();
            self.copy(from, slot);
            let count = if fewer { self.rng.random_range(1..=most) } else { most };
            let first = self.rng.random_range(0..=self.primes - count);
            let spans = |ranges: [Range<u32>; 2]| {
                let ranges = ranges.into_iter().filter(|range| !range.is_empty());
                ranges.map(|range| (range.clone(), operand(slot, range.start))).collect()
            };
            let middle = first + count / 2;
            let end = first + count;
            conversions
                .push(Transfer { from: spans([middle..end, first..middle]), to: spans([0..first, end..self.primes]) });
        }
        // The first slot is transformed whole, and the second only where it was converted. So under the variant one launch
        // has some rows that are fused, and the other has only such rows.
        let transformed =
            [Vec::from([0..self.primes; 1]), conversions[1].to.iter().map(|span| span.0.clone()).collect()];
        self.step(Action::Convert { kernel, conversions });
        for (&slot, ranges) in slots.iter().zip(transformed).filter(|_| self.plan.abi.has(Variant::FusedConversion)) {
            let in_place = |primes: Range<u32>| Segment {
                operands: vec![operand(slot, primes.start); 2],
                primes,
                scalars: Vec::new(),
            };
            self.step(Action::Limbs { kernel: 0, segments: ranges.into_iter().map(in_place).collect() });
        }
        self.live.extend(slots);
    }

    pub(super) fn call(&mut self, callee: &Function) {
        let call = Call {
            function: 0,
            arguments: callee.arguments.iter().map(|_| operand(self.readable(), 0)).collect(),
            results: callee.results.iter().map(|_| operand(self.new_result(), 0)).collect(),
            plaintexts: vec![self.plaintext()],
            frame: SLOTS * self.primes,
        };
        self.step(Action::Call(call));
    }

    pub(super) fn finish(mut self, name: &str, slots: u32) -> Function {
        self.evict(0);
        Function {
            name: name.into(),
            arguments: vec![self.primes; 2],
            results: vec![self.primes; self.results as usize],
            frame: slots * self.primes,
            steps: self.steps,
        }
    }
}
