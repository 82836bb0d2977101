//! The plan's interpreter: one launch at a time, on the reference primitives. Every back end must agree with it.

use cer_kernels::{Modulus, reference};

use super::{Block, Body, Direction, Kernel, Matrix, Op, Place, Region, Schedule, Work};

/// Runs a body on one limb. `read` gives an operand as its op sees it: whole, gathered or expanded.
///
/// Returns what each store writes, by operand.
pub fn run_body(
    body: &Body,
    q: Modulus,
    n: usize,
    scalars: &[u32],
    read: impl Fn(usize) -> Vec<u32>,
) -> Vec<(usize, Vec<u32>)> {
    let mut values: Vec<Vec<u32>> = Vec::new();
    let mut stores = Vec::new();
    for op in &body.ops {
        let each = |word: &dyn Fn(usize) -> u32| (0..n).map(word).collect();
        let value = match op {
            Op::Load(operand) | Op::Gather(operand) | Op::Plain(operand) => read((*operand).into()),
            Op::Weighted(operand) => {
                let sources = body.matrix().expect("the body was checked").sources;
                let weights: Vec<_> = read((*operand).into()).into_iter().step_by(Matrix::stride(sources, n)).collect();
                let terms = || values[..sources].iter().zip(&weights);
                each(&|i| terms().fold(0, |sum, (source, &weight)| q.add(sum, q.montgomery_mul(source[i], weight))))
            }
            Op::Scalar(scalar) => vec![scalars[usize::from(*scalar)]; n],
            Op::Add(a, b) => each(&|i| q.add(values[a.index()][i], values[b.index()][i])),
            Op::Sub(a, b) => each(&|i| q.sub(values[a.index()][i], values[b.index()][i])),
            Op::Neg(a) => each(&|i| q.neg(values[a.index()][i])),
            Op::Dot(terms) => each(&|i| {
                let products = terms.iter().map(|(a, b)| q.montgomery_mul(values[a.index()][i], values[b.index()][i]));
                products.fold(0, |sum, product| q.add(sum, product))
            }),
            Op::Transform(direction, a) => {
                let mut words = values[a.index()].clone();
                match direction {
                    Direction::Forward => reference::ntt(q, &mut words),
                    Direction::Inverse => reference::inverse_ntt(q, &mut words),
                }
                words
            }
            Op::Store(operand, a) => {
                stores.push(((*operand).into(), values[a.index()].clone()));
                Vec::new()
            }
        };
        values.push(value);
    }
    stores
}

/// The three regions of a [whole](super::Split::whole) schedule, in host memory.
pub struct Interpreter<'a> {
    schedule: &'a Schedule,
    memory: [Vec<u32>; 3],
}

impl<'a> Interpreter<'a> {
    pub fn new(schedule: &'a Schedule) -> Self {
        Self { schedule, memory: Region::ALL.map(|region| vec![0; schedule.words(region)]) }
    }

    /// Fills a block from `words`, which holds its limbs side by side.
    pub fn write(&mut self, block: Block, words: &[u32]) {
        assert_eq!(words.len(), block.limbs * block.words);
        for (limb, words) in words.chunks_exact(block.words).enumerate() {
            self.memory[block.region as usize][block.offset + limb * block.stride..][..block.words]
                .copy_from_slice(words);
        }
    }

    pub fn read(&self, block: Block) -> Vec<u32> {
        let limb = |limb| &self.memory[block.region as usize][block.offset + limb * block.stride..][..block.words];
        (0..block.limbs).flat_map(limb).copied().collect()
    }

    pub fn run(&mut self) {
        let schedule = self.schedule;
        let n = 1 << schedule.log_n();
        for launch in schedule.launches() {
            match (&schedule.kernels()[launch.kernel], &launch.work) {
                (Kernel::Limbs(body), Work::Rows(rows)) => {
                    let accesses: Vec<_> = body.accesses().collect();
                    for row in rows {
                        let read = |operand: usize| {
                            let place = &row.operands[operand];
                            let words = self.limb(&row.operands[operand]);
                            match accesses[operand] {
                                Op::Gather(_) => reference::automorphism(words, place.galois),
                                _ => (0..n).map(|i| words[i >> place.shift]).collect(),
                            }
                        };
                        for (operand, words) in run_body(body, schedule.primes()[row.prime], n, &row.scalars, read) {
                            self.store(&row.operands[operand], &words);
                        }
                    }
                }
                (_, Work::Jobs(jobs)) => {
                    for job in jobs {
                        let sources: Vec<_> = job.sources.iter().map(|place| self.limb(place)).collect();
                        let limbs = reference::convert(&schedule.conversions()[job.conversion], &sources);
                        job.targets.iter().zip(limbs).for_each(|(place, words)| self.store(place, &words));
                    }
                }
                _ => unreachable!("rows are made from a body, and a whole schedule has no collective"),
            }
        }
    }

    fn limb(&self, place: &Place) -> &[u32] {
        &self.memory[place.region as usize][place.offset..][..1 << (self.schedule.log_n() - place.shift)]
    }

    fn store(&mut self, place: &Place, words: &[u32]) {
        self.memory[place.region as usize][place.offset..][..words.len()].copy_from_slice(words);
    }
}
