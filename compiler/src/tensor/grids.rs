//! Grid analysis, element by element: which values can only be an offset plus a multiple of a step.
//!
//! A comparison whose argument's grid keeps clear of its gap is *decided*. It is exact, and needs no guard.

use std::iter::once;
use std::sync::Arc;

use cer_bundle::clear::shape::broadcast_indices;
use cer_bundle::clear::{Binary, Move, Op, Tensor, Unary};

use super::{Def, Node, Program, RANGE_SLACK, ValueId};

/// Two numbers have a common step if their ratio is this near to a fraction, whose denominator is at most this large.
const ROUNDING: f64 = 64.0 * f64::EPSILON;
const MOST_PARTS: f64 = (1 << 20) as f64;
/// A point this near to zero, in steps, is zero.
const TIE: f64 = 1e-9;
/// A value with more steps in its size is not treated as on its grid. Telling them apart would ask too much of float64.
pub const MOST_STEPS: f64 = (1u64 << 31) as f64;

/// The values `offset + k * step` for whole `k`. A step of 0 is a constant, and one of NaN allows any value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Points {
    pub offset: f64,
    pub step: f64,
}

/// The largest step of which both are multiples, or NaN.
pub fn common_step(a: f64, b: f64) -> f64 {
    let [small, large] = if a.abs() < b.abs() { [a.abs(), b.abs()] } else { [b.abs(), a.abs()] };
    if small == 0.0 || small == large {
        return large;
    }
    // The denominators of the ratio's continued fraction.
    let ratio = large / small;
    let mut rest = ratio;
    let mut before = 0.0;
    let mut parts = 1.0;
    while parts <= MOST_PARTS {
        let whole = ratio * parts;
        if (whole - whole.round()).abs() <= ROUNDING * whole {
            return small / parts;
        }
        rest = 1.0 / (rest - rest.floor());
        (before, parts) = (parts, rest.floor() * parts + before);
    }
    f64::NAN
}

impl Points {
    pub const ANY: Self = Self::multiples(f64::NAN);

    const fn multiples(step: f64) -> Self {
        Self { offset: 0.0, step }
    }

    fn only(value: f64) -> Self {
        Self { offset: value, step: 0.0 }
    }

    pub fn is_any(self) -> bool {
        self.step.is_nan()
    }

    /// The largest step of which every point is a multiple.
    pub fn unit(self) -> f64 {
        common_step(self.step, self.offset)
    }

    /// The points of both.
    fn or(self, other: Self) -> Self {
        Self { step: self.plus(other.negated()).unit(), ..self }
    }

    pub fn negated(self) -> Self {
        Self { offset: -self.offset, ..self }
    }

    fn plus(self, other: Self) -> Self {
        let sum = self.offset + other.offset;
        let offset = if sum.abs() <= ROUNDING * self.offset.abs() { 0.0 } else { sum };
        Self { offset, step: common_step(self.step, other.step) }
    }

    fn times(self, other: Self) -> Self {
        let steps = [self.offset * other.step, self.step * other.offset, self.step * other.step];
        Self { offset: self.offset * other.offset, step: steps.into_iter().fold(0.0, common_step) }
    }

    /// With those that lie a whole number away.
    pub fn repeated(self) -> Self {
        self.plus(Self::multiples(1.0))
    }

    /// The first point from `x` upwards. The step must be positive.
    pub fn first_from(self, x: f64) -> f64 {
        let steps = (x - self.offset) / self.step;
        self.offset + (steps - TIE - ROUNDING * steps.abs()).ceil() * self.step
    }

    /// The distance from zero to the nearest point.
    pub fn clearance(self) -> f64 {
        if self.step == 0.0 {
            return self.offset.abs();
        }
        let above = self.first_from(0.0);
        let distance = above.min(self.step - above);
        if distance > 2.0 * (TIE * self.step + ROUNDING * self.offset.abs()) { distance } else { 0.0 }
    }
}

/// The points of each element, or one entry for all.
#[derive(Clone, Debug)]
pub struct Grid(Arc<[Points]>);

impl Grid {
    fn collect(points: impl Iterator<Item = Points>) -> Self {
        let mut all: Vec<_> = points.collect();
        if all.iter().all(|own| *own == all[0]) || all.iter().all(|own| own.is_any()) {
            all.resize(1, Points::only(0.0));
        }
        Self(all.into())
    }

    fn all(points: Points) -> Self {
        Self::collect(once(points))
    }

    pub fn constant(tensor: &Tensor) -> Self {
        Self::collect(tensor.data().iter().copied().map(Points::only))
    }

    pub fn at(&self, index: usize) -> Points {
        self.0[index.min(self.0.len() - 1)]
    }

    /// Whether every element is on a grid.
    pub fn is_whole(&self) -> bool {
        !self.0.iter().any(|points| points.is_any())
    }

    /// The points of all the elements.
    pub fn common(&self) -> Points {
        let both = |all: Points, own: &Points| Some(all.or(*own)).filter(|all| !all.is_any());
        self.0.iter().try_fold(self.0[0], both).unwrap_or(Points::ANY)
    }

    /// A number for each element of a tensor of this shape, or one for all.
    pub fn measure(&self, shape: &[usize], f: impl Fn(Points) -> f64) -> Tensor {
        let shape = if self.0.len() == 1 { &[] } else { shape };
        Tensor::new(shape.into(), self.0.iter().copied().map(f).collect())
    }

    fn map(&self, f: impl Fn(Points) -> Points) -> Self {
        Self::collect(self.0.iter().copied().map(f))
    }

    fn is_any(&self) -> bool {
        matches!(*self.0, [all] if all.is_any())
    }
}

/// The grid of each node.
#[derive(Default)]
pub struct Grids {
    /// `None` for a constant, whose grid is made when it is needed.
    known: Vec<Option<Grid>>,
}

impl Grids {
    pub fn new(program: &Program) -> Self {
        let mut grids = Self::default();
        grids.catch_up(program);
        grids
    }

    /// Takes in the nodes that are new since the last call.
    pub fn catch_up(&mut self, program: &Program) {
        for node in &program.nodes[self.known.len()..] {
            self.known.push(node.constant().is_none().then(|| self.find(program, node)));
        }
    }

    pub fn of(&self, program: &Program, value: ValueId) -> Grid {
        let constant = || Grid::constant(program[value].constant().expect("every other node has its grid"));
        self.known[value.index()].clone().unwrap_or_else(constant)
    }

    /// How far each argument of a comparison is sure to be from a jump. It broadcasts to the argument.
    pub fn clearance(&self, program: &Program, comparison: &Node) -> Tensor {
        let Def::Op(op, arguments) = &comparison.def else { unreachable!("it is a comparison") };
        let grid = self.of(program, arguments[0]);
        let shape = &program[arguments[0]].shape;
        match op {
            Op::Binary(Binary::Floor) => grid.measure(shape, |points| points.repeated().clearance()),
            Op::Argmax { axis } => Tensor::scalar(least_lead(&grid, shape, *axis)),
            _ => grid.measure(shape, Points::clearance),
        }
    }

    pub fn is_decided(&self, program: &Program, comparison: &Node) -> bool {
        let gap = program[comparison.def.arguments()[1]].constant().expect("a gap is constant");
        let spare = |clearance: f64, gap: f64| clearance - gap * (1.0 - RANGE_SLACK);
        let is_equal = matches!(comparison.def, Def::Op(Op::Binary(Binary::Equal), _));
        is_equal || self.clearance(program, comparison).zip(gap, spare).min() >= 0.0
    }

    fn find(&self, program: &Program, node: &Node) -> Grid {
        let (op, arguments) = match &node.def {
            Def::Input(index) => {
                let input = &program.inputs[*index];
                let Some(steps) = &input.step else { return Grid::all(Points::ANY) };
                let points =
                    |(offset, step): (f64, f64)| if step > 0.0 { Points { offset, step } } else { Points::ANY };
                return Grid::collect(input.lo.stretched(&node.shape).zip(steps.stretched(&node.shape)).map(points));
            }
            Def::Hint(_, arguments) => return self.of(program, arguments[0]),
            Def::Op(op, arguments) => (op, arguments),
            Def::Mapped(_) | Def::Const(_) => return Grid::all(Points::ANY),
        };
        let grid = |at: usize| self.of(program, arguments[at]);
        let shape = |at: usize| &program[arguments[at]].shape[..];
        let zip = |f: fn(Points, Points) -> Points| {
            let [a, b] = [0, 1].map(grid);
            let [left, right] = [0, 1].map(|at| broadcast_indices(shape(at), &node.shape));
            let count = if a.0.len() == 1 && b.0.len() == 1 { 1 } else { usize::MAX };
            Grid::collect(left.zip(right).take(count).map(|(i, j)| f(a.at(i), b.at(j))))
        };
        let are_any = || arguments.iter().map(|own| self.known[own.index()].as_ref().is_some_and(Grid::is_any));
        match op {
            Op::Binary(Binary::Greater | Binary::Equal | Binary::Floor) | Op::Argmax { .. } => {
                Grid::all(Points::multiples(1.0))
            }
            Op::Lookup => Grid::all(grid(1).common()),
            _ if are_any().all(|is_any| is_any) => Grid::all(Points::ANY),
            Op::Move(how) if grid(0).0.len() == 1 && !matches!(how, Move::Pad { .. } | Move::Concat { .. }) => grid(0),
            Op::Move(how) => {
                let grids: Vec<_> = (0..arguments.len()).map(grid).collect();
                let sources = how.sources(&Vec::from_iter((0..arguments.len()).map(shape))).into_iter();
                Grid::collect(sources.map(|source| source.map_or(Points::only(0.0), |(own, at)| grids[own].at(at))))
            }
            _ if are_any().any(|is_any| is_any) => Grid::all(Points::ANY),
            Op::Binary(Binary::Step) if self.is_decided(program, node) => Grid::all(Points::multiples(1.0)),
            Op::Binary(Binary::Sign) if self.is_decided(program, node) => Grid::all(Points { offset: 1.0, step: 2.0 }),
            Op::Add => zip(Points::plus),
            Op::Sub => zip(|a, b| a.plus(b.negated())),
            Op::Mul => zip(Points::times),
            Op::Binary(Binary::Maximum | Binary::Minimum) => zip(Points::or),
            Op::Pow => zip(|x, Points { offset: power, .. }| match power >= 0.0 && power.fract() == 0.0 {
                true => Points::multiples(libm::pow(x.unit(), power)),
                false => Points::ANY,
            }),
            Op::Neg => grid(0).map(Points::negated),
            Op::Unary(Unary::Relu) => grid(0).map(|x| x.or(Points::only(0.0))),
            Op::Unary(Unary::Abs) => grid(0).map(|x| x.or(x.negated())),
            Op::Max { .. } | Op::Min { .. } | Op::Ranked { .. } => Grid::all(grid(0).common()),
            Op::Sum { axes } => {
                let terms = grid(0);
                let mut kept = shape(0).to_vec();
                axes.iter().for_each(|&axis| kept[axis] = 1);
                let mut sums = vec![Points::only(0.0); kept.iter().product()];
                broadcast_indices(&kept, shape(0))
                    .enumerate()
                    .for_each(|(at, to)| sums[to] = sums[to].plus(terms.at(at)));
                Grid::collect(sums.into_iter())
            }
            Op::MatMul | Op::Conv2d { .. } => {
                Grid::all(Points::multiples(grid(0).common().unit() * grid(1).common().unit()))
            }
            _ => Grid::all(Points::ANY),
        }
    }
}

/// The least distance between two elements along an axis, or 0 if they may tie.
fn least_lead(grid: &Grid, shape: &[usize], axis: usize) -> f64 {
    let step = grid.0.iter().map(|points| points.step).fold(0.0, common_step);
    if grid.0.len() == 1 || step.is_nan() || step == 0.0 {
        return 0.0;
    }
    let mut rows = shape.to_vec();
    rows[axis] = 1;
    let mut residues = vec![Vec::new(); rows.iter().product()];
    for (points, row) in grid.0.iter().zip(broadcast_indices(&rows, shape)) {
        residues[row].push(points.offset.rem_euclid(step));
    }
    let least = |mut row: Vec<f64>| {
        row.sort_by(f64::total_cmp);
        row.push(row[0] + step);
        row.windows(2).map(|pair| pair[1] - pair[0]).fold(step, f64::min)
    };
    residues.into_iter().map(least).fold(step, f64::min)
}
