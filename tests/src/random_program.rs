//! Seeded random programs in the polynomial part of the language, with inputs.

use cer_bundle::clear::Tensor;
use cer_compiler::front::elaborate_text;
use cer_compiler::tensor::{self, Kind, Program};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

const MOST_ELEMENTS: usize = 400;
const MOST_MAGNITUDE: f64 = 1e9;
const PRELUDE: &str =
    "fn affine(v, w, b) { return v * w + b }\nfn twice(v, w) { return affine(v, w, 1) * affine(v, 0.5, w) }\n";

struct Writer {
    rng: StdRng,
    text: String,
    /// The name and shape of each tensor so far.
    values: Vec<(String, Vec<usize>)>,
    /// The largest that any value can be.
    magnitude: f64,
}

/// Its outputs are promised within `2^-20` of the largest intermediate value.
pub fn random_program(seed: u64) -> String {
    let mut writer =
        Writer { rng: StdRng::seed_from_u64(seed), text: PRELUDE.into(), values: Vec::new(), magnitude: 0.0 };
    let first = writer.shape();
    for index in 0..writer.rng.random_range(1..=3) {
        let shape = if index == 0 { first.clone() } else { writer.broadcastable(&first) };
        let kind = if index > 0 && writer.rng.random_ratio(1, 3) { "public" } else { "secret" };
        let size = *[1.0, 1.0, 1.0, 4.0, 1e-3, 300.0].choose(&mut writer.rng).unwrap();
        let lo = *[-size, 0.0, size / 2.0].choose(&mut writer.rng).unwrap();
        let dims = if shape.is_empty() { String::new() } else { format!("{shape:?}") };
        writer.text += &format!("input x{index}: {kind}{dims} in {lo:?} .. {size:?}\n");
        writer.values.push((format!("x{index}"), shape));
    }
    let length = writer.values.len() + writer.rng.random_range(1..=6);
    while writer.values.len() < length {
        writer.extend();
    }
    let within = writer.magnitude / f64::from(1 << 20);
    let other = writer.values.choose(&mut writer.rng).unwrap().0.clone();
    format!(
        "{}output y = {} within {within:e}\noutput z = {other} within {within:e}\n",
        writer.text,
        writer.values[length - 1].0
    )
}

/// Random values, the ends of the ranges, or one end throughout.
pub fn random_inputs(program: &Program, seed: u64) -> Vec<Tensor> {
    let mut rng = StdRng::seed_from_u64(!seed);
    let input = |input: &tensor::Input| {
        let style = rng.random_range(0..4);
        let ends = input.lo.stretched(&input.shape).zip(input.hi.stretched(&input.shape));
        let value = |(lo, hi): (f64, f64)| match style {
            0 => hi,
            1 => *[lo, hi].choose(&mut rng).unwrap(),
            _ => rng.random_range(lo..=hi),
        };
        Tensor::new(input.shape.clone(), ends.map(value).collect())
    };
    program.inputs.iter().map(input).collect()
}

impl Writer {
    fn dim(&mut self) -> usize {
        *[1, 2, 3, 4, 5, 6, 7, 8, 9, 13].choose(&mut self.rng).unwrap()
    }

    fn shape(&mut self) -> Vec<usize> {
        match self.rng.random_range(0..8) {
            0 => Vec::new(),
            1 => vec![self.rng.random_range(10..MOST_ELEMENTS)],
            2 => vec![self.dim()],
            3..=5 => vec![self.dim(), self.dim()],
            _ => vec![self.rng.random_range(1..5), self.dim().min(9), self.dim().min(9)],
        }
    }

    fn broadcastable(&mut self, shape: &[usize]) -> Vec<usize> {
        let first = if self.rng.random() { 0 } else { self.rng.random_range(0..=shape.len()) };
        shape[first..].iter().map(|&dim| if self.rng.random_ratio(1, 4) { 1 } else { dim }).collect()
    }

    fn scalar(&mut self) -> f64 {
        *[2.0, -3.0, 0.5, -0.25, 0.37, 1.7, -1e-4, 1e3, 0.1].choose(&mut self.rng).unwrap()
    }

    fn constant(&mut self, shape: &[usize]) -> String {
        let zeros = if self.rng.random_ratio(1, 5) { 0.8 } else { 0.0 };
        let element =
            |_| if self.rng.random_bool(zeros) { 0.0 } else { f64::from(self.rng.random_range(-99..100)) / 64.0 };
        format!("reshape({:?}, {shape:?})", (0..shape.iter().product()).map(element).collect::<Vec<_>>())
    }

    /// It may make no sense, or be too large; then it is dropped.
    fn expression(&mut self) -> String {
        let recent = if self.rng.random_ratio(2, 3) { self.values.len() - 1 } else { 0 };
        let (x, shape) = self.values[recent..].choose(&mut self.rng).unwrap().clone();
        let y = self.values.choose(&mut self.rng).unwrap().0.clone();
        let (op, axis) =
            (*["+", "-", "*"].choose(&mut self.rng).unwrap(), self.rng.random_range(0..shape.len().max(1)));
        let (last, dim, small) = (shape.last().copied().unwrap_or(1), self.dim(), self.rng.random_range(1..4usize));
        let (narrow, scalar) = (self.broadcastable(&shape), self.scalar());
        let reduction = *["sum", "mean", "var"].choose(&mut self.rng).unwrap();
        match self.rng.random_range(0..24) {
            0..=2 => format!("{x} {op} {y}"),
            3 => format!("{scalar:?} * {x} {op} {:?} * {y}", self.scalar()),
            4 => format!("{x} {op} {}", self.constant(&narrow)),
            5 => format!("{} {op} {x}", self.constant(&[&[small], &shape[..]].concat())),
            6 => format!("{scalar:?} {op} -{x}"),
            7 => format!("{x} ** {}", small + 1),
            8 => format!("poly({x}, {})", self.constant(&[dim.min(8)])),
            9 => format!("{x} @ {}", self.constant(&[last, dim])),
            10 => format!("{} @ {x}", self.constant(&[dim, shape.iter().rev().nth(1).copied().unwrap_or(last)])),
            11 => format!(
                "{x} @ {}",
                if small == 1 {
                    self.constant(&[last])
                } else if small == 2 {
                    y
                } else {
                    format!("transpose({y})")
                }
            ),
            12 => {
                let channels = shape.iter().rev().nth(2).copied().unwrap_or(1);
                let groups = if self.rng.random_ratio(1, 4) { channels } else { 1 };
                let size =
                    [groups * small, channels / groups, self.rng.random_range(1..4), self.rng.random_range(1..4)];
                let (weights, image) = (self.constant(&size), if shape.len() == 2 { format!("{x}[none]") } else { x });
                let (stride, padding) = (self.rng.random_range(1..3), self.rng.random_range(0..3));
                format!("conv2d({image}, {weights}, stride={stride}, padding={padding}, groups={groups})")
            }
            13 => format!("rotate({x}, {}, axis={axis}) {op} {x}", self.rng.random_range(-20..20)),
            14 => format!("reshape({x}, [{dim}, -1])"),
            15 => format!("{reduction}({x}, axis={axis}, keepdims={})", small == 1),
            16 => format!("{x} {op} {reduction}({x}, axis={axis}, keepdims=true)"),
            17 => format!("{reduction}({x})"),
            18 => {
                let mut axes: Vec<_> = (0..shape.len()).collect();
                axes.shuffle(&mut self.rng);
                format!("transpose({x}, {axes:?})")
            }
            19 => {
                format!("{x}[..., {}]", ["1:", "::2", "::-1", "0", "none", "[0, 0, -1]"].choose(&mut self.rng).unwrap())
            }
            20 => format!("concat([{x}, {}, {y}], axis={axis})", self.constant(&shape)),
            21 => format!("pad({x}, {:?})", vec![[small - 1, 1]; shape.len()]),
            22 => format!("twice({x}, {}) + twice({x}, {})", self.constant(&narrow), self.constant(&narrow)),
            _ => format!("affine({x}, {scalar:?}, {y}) {op} affine({x}, {:?}, {y})", self.scalar()),
        }
    }

    fn extend(&mut self) {
        let name = format!("v{}", self.values.len());
        let text = format!("{}let {name} = {}\n", self.text.clone(), self.expression());
        let Ok(program) = elaborate_text("random.cer", &format!("{text}output y = {name}"), &[]) else { return };
        let Ok(ranges) = tensor::ranges(&program) else { return };
        let magnitude = ranges.iter().map(|range| range.magnitude()).fold(self.magnitude, f64::max);
        let node = &program[program.outputs[0].value];
        if node.kind == Kind::Secret
            && magnitude <= MOST_MAGNITUDE
            && (1..=MOST_ELEMENTS).contains(&node.shape.iter().product())
        {
            self.values.push((name, node.shape.clone()));
            (self.text, self.magnitude) = (text, magnitude);
        }
    }
}
