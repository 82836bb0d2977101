//! EvalMod: `sin(2 pi x)` as the cosine of a small angle, which is then doubled; and how its result answers to noise.
//!
//! With `y = a cos t`, `y^2 - a^2 / 2` is `a^2 / 2` times `cos 2t`. So any size of the result is only a choice of
//! constants, and one function serves values of every size.

use std::collections::HashMap;
use std::f64::consts::TAU;

use cer_bundle::Level;
use cer_bundle::bootstrap::{MOST_WRAPS, Sine};
use cer_bundle::plan::PlainRef;

use crate::ckks::levels::{self, Ties};
use crate::ckks::{Function, Op, Type, lazy_moddown};
use crate::graph::{Id, Site};
use crate::tensor::chebyshev::Grid;

/// The radius of EvalMod's domain, which holds `x - 1/4` for any wraps and messages up to a quarter of the modulus.
pub const RADIUS: f64 = MOST_WRAPS as f64 + 0.5;
/// The cosine is interpolated on so many intervals, far more than its degree, so that aliasing is negligible.
const GRID_INTERVALS: usize = 512;
/// So many omitted terms make up the truncation error. They fall off so fast that later ones are only rounding.
const TAIL_TERMS: usize = 16;
/// A safety factor on the first-order bound of how the doublings magnify the truncation error.
const TRUNCATION_SAFETY: f64 = 1.1;

/// A constant of the circuit.
#[derive(Clone, Copy)]
enum Scalar {
    Fixed(f64),
    /// This times the amplitude of the cosine that has some doublings to go.
    Amplitude(f64, u32),
    /// The arcsine's two coefficients.
    Linear,
    Cubic,
}

pub struct EvalMod {
    /// The levelled circuit. It takes `x / RADIUS`, and each use of a scalar as a plaintext of its own.
    pub function: Function,
    sine: Sine,
    scalars: Vec<Scalar>,
    /// What the series leaves out of a cosine of amplitude 1.
    truncation: f64,
}

/// The key switches and the rescales at each level, from the lowest.
pub type Work = Vec<[f64; 2]>;

/// The circuit on one `x`: each node's value, and the slope of the result in it.
pub struct Trace {
    pub values: Vec<f64>,
    pub slopes: Vec<f64>,
}

impl EvalMod {
    pub fn new(sine: Sine, last: Level, site: Site) -> Self {
        let grid = Grid::new(GRID_INTERVALS);
        let speed = TAU * RADIUS / f64::from(1 << sine.doublings);
        let series = grid.interpolate(&grid.points().map(|t| libm::cos(speed * t)).collect::<Vec<_>>()).0;
        // The cosine is even, so its series is one in T2 of half the degree.
        let terms: Vec<_> = series.iter().copied().step_by(2).collect();
        let (terms, rest) = terms.split_at(sine.degree as usize / 2 + 1);
        let truncation = rest.iter().take(TAIL_TERMS).map(|term| term.abs()).sum();

        let depth = (terms.len() - 1).ilog2() + 1;
        let mut writer = Writer {
            function: Function::new("eval_mod", 1),
            scalars: Vec::new(),
            basis: HashMap::new(),
            baby_steps: 1 << depth.div_ceil(2),
            doublings: sine.doublings,
            site,
        };
        let x = writer.push(Op::Parameter(0), &[]);
        let t = writer.with(Op::AddPlain, x, Scalar::Fixed(-0.25 / RADIUS));
        let square = writer.twice_product(t, t, None);
        writer.basis.insert(1, square);
        let mut y = writer.series(terms, depth);
        for left in (0..sine.doublings).rev() {
            let square = writer.push(Op::Mul, &[y, y]);
            y = writer.with(Op::AddPlain, square, Scalar::Amplitude(-1.0, left));
        }
        if sine.arcsine {
            let [linear, cubic] = [Scalar::Linear, Scalar::Cubic].map(|scalar| writer.with(Op::mul_plain, y, scalar));
            let square = writer.push(Op::Mul, &[y, y]);
            let cubic = writer.push(Op::Mul, &[cubic, square]);
            y = writer.push(Op::Add, &[linear, cubic]);
        }
        writer.function.results.push(y);

        let one = writer.scalar(Scalar::Fixed(1.0));
        let function = levels::apply(&writer.function, &Ties { last, ..Ties::default() }, one);
        let mut function = lazy_moddown::apply(&function.expect("nothing is fed back"), true);
        let mut scalars = Vec::new();
        for plain in function.nodes.iter_mut().flat_map(|node| node.op.plaintexts_mut()) {
            scalars.push(writer.scalars[number(*plain)]);
            *plain = PlainRef::Parameter(scalars.len() as u32 - 1);
        }
        debug_assert_eq!(function.nodes[0].ty.level.0, last.0 + sine.depth());
        Self { function, sine, scalars, truncation }
    }

    pub fn work(&self) -> Work {
        let last = self.function[self.function.results[0]].ty.level;
        let mut work = vec![[0.0; 2]; self.sine.depth() as usize + 1];
        for node in
            self.function.nodes.iter().filter(|node| matches!(node.op, Op::Relinearise | Op::Rescale | Op::Drop))
        {
            work[node.ty.level.index() - last.index()][usize::from(node.op != Op::Relinearise)] += 1.0;
        }
        work
    }

    /// The amplitude of the cosine that has `left` doublings to go, when a message of `1 / ratio` is to become `size`.
    fn amplitude(&self, ratio: f64, size: f64, left: u32) -> f64 {
        let last = ratio / TAU * if self.sine.arcsine { 1.0 } else { size };
        (0..left).fold(last, |amplitude, _| (2.0 * amplitude).sqrt())
    }

    /// The values of the function's plaintexts.
    pub fn scalars(&self, ratio: f64, size: f64) -> Vec<f64> {
        let value = |scalar: &Scalar| match *scalar {
            Scalar::Fixed(value) => value,
            Scalar::Amplitude(factor, left) => factor * self.amplitude(ratio, size, left),
            Scalar::Linear => size,
            Scalar::Cubic => size / (6.0 * self.amplitude(ratio, size, 0).powi(2)),
        };
        self.scalars.iter().map(value).collect()
    }

    /// The most by which cutting the series off moves the result, over `ratio` times `size`. The doublings magnify it
    /// most at the angle that is nearest to zero.
    pub fn truncation(&self) -> f64 {
        let turns = f64::from(1 << self.sine.doublings);
        TRUNCATION_SAFETY * self.truncation * turns / (TAU * libm::sin(TAU / 4.0 / turns))
    }

    /// One trace for each number of wraps, at the largest message.
    pub fn traces(&self, ratio: f64, size: f64) -> impl Iterator<Item = Trace> {
        let scalars = self.scalars(ratio, size);
        let nodes = &self.function.nodes;
        (-MOST_WRAPS..=MOST_WRAPS).map(move |wraps| {
            // Each node's value, and its slope in each argument.
            let mut values = Vec::<f64>::new();
            let mut partials = Vec::new();
            for node in nodes {
                let [a, b] = [0, 1].map(|at| node.args.get(at).map_or(0.0, |arg| values[arg.index()]));
                let (value, partial) = match node.op {
                    Op::Parameter(_) => ((f64::from(wraps) + 1.0 / ratio) / RADIUS, [0.0; 2]),
                    Op::Add => (a + b, [1.0, 1.0]),
                    Op::Sub => (a - b, [1.0, -1.0]),
                    Op::Neg => (-a, [-1.0, 0.0]),
                    Op::Mul => (a * b, [b, a]),
                    Op::AddPlain(plain) => (a + scalars[number(plain)], [1.0, 0.0]),
                    Op::MulPlain(_) | Op::MulInteger(_) => {
                        let scalar = scalars[number(node.op.plaintexts()[0])];
                        (a * scalar, [scalar, 0.0])
                    }
                    _ => (a, [1.0, 0.0]),
                };
                values.push(value);
                partials.push(partial);
            }
            let mut slopes = vec![0.0; nodes.len()];
            slopes[self.function.results[0].index()] = 1.0;
            for (at, (node, partial)) in nodes.iter().zip(partials).enumerate().rev() {
                node.args.iter().zip(partial).for_each(|(arg, partial)| slopes[arg.index()] += slopes[at] * partial);
            }
            Trace { values, slopes }
        })
    }
}

fn number(plain: PlainRef) -> usize {
    let (PlainRef::Parameter(index) | PlainRef::Global(index)) = plain;
    index as usize
}

struct Writer {
    function: Function,
    scalars: Vec<Scalar>,
    /// The Chebyshev polynomials of T2.
    basis: HashMap<usize, Id>,
    baby_steps: usize,
    doublings: u32,
    site: Site,
}

impl Writer {
    fn push(&mut self, op: Op, args: &[Id]) -> Id {
        self.function.push(op, args, Type::default(), self.site)
    }

    fn scalar(&mut self, scalar: Scalar) -> PlainRef {
        self.scalars.push(scalar);
        PlainRef::Parameter(self.scalars.len() as u32 - 1)
    }

    fn with(&mut self, op: fn(PlainRef) -> Op, value: Id, scalar: Scalar) -> Id {
        let plain = self.scalar(scalar);
        self.push(op(plain), &[value])
    }

    /// `2 a b - less`, or `2 a b - 1`.
    fn twice_product(&mut self, a: Id, b: Id, less: Option<Id>) -> Id {
        let product = self.push(Op::Mul, &[a, b]);
        let twice = self.push(Op::Add, &[product, product]);
        match less {
            Some(less) => self.push(Op::Sub, &[twice, less]),
            None => self.with(Op::AddPlain, twice, Scalar::Fixed(-1.0)),
        }
    }

    fn basis(&mut self, n: usize) -> Id {
        if let Some(&known) = self.basis.get(&n) {
            return known;
        }
        let [a, b] = [n.div_ceil(2), n / 2].map(|half| self.basis(half));
        let result = self.twice_product(a, b, (n % 2 == 1).then(|| self.basis[&1]));
        *self.basis.entry(n).or_insert(result)
    }

    /// Writes a Chebyshev series within `depth` levels. The number of terms is a power of two, and at least two.
    fn series(&mut self, terms: &[f64], depth: u32) -> Id {
        let half = terms.len() / 2;
        let doublings = self.doublings;
        if half == 1 || terms.len() <= self.baby_steps && terms.len().ilog2() < depth {
            let mut sum = None;
            for (degree, &term) in terms.iter().enumerate().skip(1) {
                let basis = self.basis(degree);
                let product = self.with(Op::mul_plain, basis, Scalar::Amplitude(term, doublings));
                sum = Some(sum.map_or(product, |sum| self.push(Op::Add, &[sum, product])));
            }
            return self.with(Op::AddPlain, sum.expect("there are two terms"), Scalar::Amplitude(terms[0], doublings));
        }
        // c T_(h+j) = 2c T_j T_h - c T_(h-j)
        let mut low = terms[..half].to_vec();
        let mut high = terms[half..].to_vec();
        for j in 1..half {
            low[half - j] -= high[j];
            high[j] *= 2.0;
        }
        let giant = self.basis(half);
        let quotient = self.series(&high, depth - 1);
        let product = self.push(Op::Mul, &[giant, quotient]);
        let rest = self.series(&low, depth);
        self.push(Op::Add, &[product, rest])
    }
}
