//! The kernels of test plans.

use cer_bundle::plan::{Body, Direction, Kernel, Matrix, Op, Value};
use cer_kernels::MAX_TERMS;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub(super) fn copy() -> Kernel {
    BodyBuilder::default().map(BodyBuilder::load)
}

/// Kernels with every op, transform and kind of conversion. The first is a bare forward transform.
pub(super) fn random_kernels(seed: u64, log_n: u32) -> Vec<Kernel> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let mut kernels = Vec::new();
    for direction in [Direction::Forward, Direction::Inverse] {
        kernels.push(BodyBuilder::default().around(direction, |d| d.load(), |_, x| x));
        kernels.push(BodyBuilder::default().around(direction, BodyBuilder::product, BodyBuilder::scaled));
        kernels.push(random_body(rng, Some(direction)));
    }
    kernels.push(random_body(rng, None));
    kernels.push(BodyBuilder::default().map(|d| {
        let x = d.gather();
        let terms = (0..log_n.div_ceil(2)).map(|_| (x, d.plain())).collect();
        let sum = d.push(Op::Dot(terms));
        let y = d.load();
        let y = d.push(Op::Neg(y));
        d.push(Op::Sub(y, sum))
    }));
    kernels.push(Kernel::Limbs(Matrix { sources: rng.random_range(1..=7), targets: rng.random_range(1..=5) }.body()));
    kernels.extend([false, true].map(|exact| Kernel::Convert { sources: rng.random_range(1..=3), exact }));
    kernels
}

/// The largest kernels that the compiler emits, and its most common ones. They need 65 primes or more.
pub fn heavy_kernels() -> Vec<Kernel> {
    let key_product = |d: &mut BodyBuilder, digits: usize| {
        let mut terms: Vec<_> = (0..digits).map(|_| (d.gather(), d.load())).collect();
        terms.push((d.load(), d.scalar()));
        d.push(Op::Dot(terms))
    };
    let mod_down = |digits| {
        BodyBuilder::default().around(Direction::Forward, BodyBuilder::load, |d, x| {
            let sum = key_product(d, digits);
            let difference = d.push(Op::Sub(sum, x));
            let quotient = d.scaled(difference);
            let addend = d.load();
            d.push(Op::Add(quotient, addend))
        })
    };
    // Sixteen shared values, and a sum of products with fresh operands for each store.
    let shared_sums = |shared: fn(&mut BodyBuilder) -> Value, fresh: fn(&mut BodyBuilder) -> Value| {
        BodyBuilder::default().map(|d| {
            let xs: Vec<_> = (0..MAX_TERMS).map(|_| shared(d)).collect();
            let sum = |d: &mut BodyBuilder| {
                let terms = xs.iter().map(|&x| (x, fresh(d))).collect();
                d.push(Op::Dot(terms))
            };
            for _ in 0..2 {
                let value = sum(d);
                d.store(value);
            }
            sum(d)
        })
    };
    let mut kernels = vec![
        BodyBuilder::default().around(Direction::Forward, BodyBuilder::load, |_, x| x),
        BodyBuilder::default().around(Direction::Inverse, BodyBuilder::load, BodyBuilder::scaled),
        BodyBuilder::default().around(Direction::Inverse, BodyBuilder::gather, BodyBuilder::scaled),
        BodyBuilder::default().around(Direction::Inverse, |d| key_product(d, 10), BodyBuilder::scaled),
        BodyBuilder::default().around(Direction::Forward, BodyBuilder::load, |d, x| {
            let y = d.load();
            let y = d.scaled(y);
            let difference = d.push(Op::Sub(y, x));
            d.scaled(difference)
        }),
        mod_down(3),
        mod_down(10),
        shared_sums(BodyBuilder::load, BodyBuilder::load),
        shared_sums(BodyBuilder::gather, BodyBuilder::plain),
    ];
    kernels.push(Kernel::Limbs(Matrix { sources: Matrix::MAX_SOURCES, targets: 2 }.body()));
    let conversions = [(1, false), (8, true), (12, false), (20, true), (24, true), (40, false), (64, true)];
    kernels.extend(conversions.map(|(sources, exact)| Kernel::Convert { sources, exact }));
    kernels
}

/// A body in the making, which numbers its operands and scalars.
#[derive(Default)]
struct BodyBuilder {
    body: Body,
}

impl BodyBuilder {
    fn push(&mut self, op: Op) -> Value {
        self.body.ops.push(op);
        Value(self.body.ops.len() as u16 - 1)
    }

    fn next_operand(&self) -> u16 {
        self.body.accesses().count() as u16
    }

    fn load(&mut self) -> Value {
        self.push(Op::Load(self.next_operand()))
    }

    fn gather(&mut self) -> Value {
        self.push(Op::Gather(self.next_operand()))
    }

    fn plain(&mut self) -> Value {
        self.push(Op::Plain(self.next_operand()))
    }

    fn scalar(&mut self) -> Value {
        self.push(Op::Scalar(self.body.scalars() as u16))
    }

    fn store(&mut self, value: Value) {
        self.push(Op::Store(self.next_operand(), value));
    }

    fn product(&mut self) -> Value {
        let term = (self.load(), self.load());
        self.push(Op::Dot(vec![term]))
    }

    fn scaled(&mut self, value: Value) -> Value {
        let term = (value, self.scalar());
        self.push(Op::Dot(vec![term]))
    }

    fn map(mut self, compute: impl FnOnce(&mut Self) -> Value) -> Kernel {
        let value = compute(&mut self);
        self.store(value);
        Kernel::Limbs(self.body)
    }

    fn around(
        self,
        direction: Direction,
        before: impl FnOnce(&mut Self) -> Value,
        after: impl FnOnce(&mut Self, Value) -> Value,
    ) -> Kernel {
        self.map(|builder| {
            let input = before(builder);
            let output = builder.push(Op::Transform(direction, input));
            after(builder, output)
        })
    }

    /// Random ops on `first` and fresh operands, with at most one store. The result depends on all of them.
    fn random(&mut self, rng: &mut StdRng, first: Value) -> Value {
        let mut values = vec![first];
        let mut last = first;
        let store_at = rng.random_range(0..10);
        for step in 0..rng.random_range(1..6) {
            let mut other = |builder: &mut Self, rng: &mut StdRng| {
                let leaves: [fn(&mut Self) -> Value; 4] = [Self::load, Self::gather, Self::plain, Self::scalar];
                if values.len() > 12 || rng.random_bool(0.3) {
                    return values[rng.random_range(0..values.len())];
                }
                values.push(leaves[rng.random_range(0..4)](builder));
                values[values.len() - 1]
            };
            let op = match rng.random_range(0..6) {
                0 => Op::Add(last, other(self, rng)),
                1 => Op::Sub(other(self, rng), last),
                2 => Op::Neg(last),
                _ => {
                    let mut terms = vec![(last, other(self, rng))];
                    let length = [1, 2, 4, 5, 8, 9, MAX_TERMS][rng.random_range(0..7)];
                    terms.extend((1..length).map(|_| (other(self, rng), other(self, rng))));
                    Op::Dot(terms)
                }
            };
            last = self.push(op);
            if step == store_at {
                self.store(last);
            }
        }
        last
    }
}

fn random_body(rng: &mut StdRng, direction: Option<Direction>) -> Kernel {
    BodyBuilder::default().map(|builder| {
        let first = builder.load();
        let value = builder.random(rng, first);
        direction.map_or(value, |direction| {
            let output = builder.push(Op::Transform(direction, value));
            builder.random(rng, output)
        })
    })
}
