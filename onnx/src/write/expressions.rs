//! How each step is spelt.

use std::fmt;

use cer_bundle::clear::{Move, Op};

use super::Printer;
use crate::term::{Call, Fold, Relation, Span, Step, Term, joint_shape};

/// Stands on both sides of each length that might follow the batch. No name or comment can hold it.
pub const LENGTH: char = '\u{1}';
/// The most whole numbers that are written as a list.
const LISTED: usize = 12;

const SELECT: &str = "fn select(bit, yes, no) { return no + bit * (yes - no) }";
const LOG_SUM_EXP: &str = "\
fn log_sum_exp(v, axes, count) {
    let top = max(v, axes, keepdims=true)
    let total = sum(exp(assume(v - top, -1e30, 0)), axes, keepdims=true)
    return top + log(assume(total, 1, count))
}";

/// From the loosest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    Test,
    Sum,
    Product,
    Sign,
    Power,
    Call,
    Name,
}

#[derive(Clone)]
pub struct Text(String, Binding);

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Text {
    pub fn name(name: &str) -> Self {
        Self(name.into(), Binding::Name)
    }

    fn number(value: f64) -> Self {
        Self(number(value), if value < 0.0 { Binding::Sign } else { Binding::Call })
    }

    fn call(text: String) -> Self {
        Self(text, Binding::Call)
    }

    pub fn is_name(&self) -> bool {
        self.1 == Binding::Name
    }

    /// Without lengths, so that it is the same for every size of the batch, and without the names of weights.
    pub fn width(&self) -> usize {
        self.0.split([LENGTH, '"']).step_by(2).map(|piece| piece.len() + 2).sum()
    }

    fn at_least(&self, binding: Binding) -> String {
        if self.1 >= binding { self.0.clone() } else { format!("({self})") }
    }

    fn infix(&self, operator: &str, other: &Self) -> Self {
        let (own, left, right) = match operator {
            ">" | ">=" | "==" => (Binding::Test, Binding::Sum, Binding::Sum),
            "+" | "-" => (Binding::Sum, Binding::Sum, Binding::Product),
            "**" => (Binding::Power, Binding::Call, Binding::Sign),
            _ => (Binding::Product, Binding::Product, Binding::Sign),
        };
        Self(format!("{} {operator} {}", self.at_least(left), other.at_least(right)), own)
    }

    fn subscript(&self, indices: &[String]) -> Self {
        Self::call(format!("{}[{}]", self.at_least(Binding::Call), indices.join(", ")))
    }

    fn widened(self, from: &[usize], to: &[usize]) -> Self {
        match from.iter().product::<usize>() {
            _ if from == to => self,
            len if len == to.iter().product::<usize>() => Self::call(format!("reshape({self}, {})", lengths(to))),
            _ => self.infix("+", &Self::call(format!("zeros({})", lengths(to)))),
        }
    }
}

pub fn number(value: f64) -> String {
    format!("{:?}", value + 0.0).trim_end_matches(".0").into()
}

/// A fraction that is a float32 is written with the digits that the model's author gave it.
fn as_written(value: f64) -> f64 {
    let is_single = f64::from(value as f32) == value && value.fract() != 0.0;
    if is_single { (value as f32).to_string().parse().unwrap_or(value) } else { value }
}

fn length(len: usize) -> String {
    format!("{LENGTH}{len}{LENGTH}")
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}

fn lengths(shape: &[usize]) -> String {
    list(shape.iter().map(|&len| length(len)))
}

/// One number where all are the same.
fn each(values: &[usize]) -> String {
    if values.iter().all(|&value| value == values[0]) { values[0].to_string() } else { format!("{values:?}") }
}

fn slice(Span { start, count, step }: Span, len: usize) -> String {
    let end = start as isize + step * count as isize;
    let first = if step > 0 { 0 } else { len - 1 };
    let stop = usize::try_from(end).ok().filter(|&end| end < len).map_or(String::new(), length);
    let start = if start == first { String::new() } else { length(start) };
    if step == 1 { format!("{start}:{stop}") } else { format!("{start}:{stop}:{step}") }
}

/// A word for the step: the function that it calls, where it calls one.
pub fn kind(term: Term) -> &'static str {
    match &term.step {
        Step::Op(Op::Add | Op::Sub) | Step::Reduce(Fold::Sum, _) => "sum",
        Step::Op(Op::Mul | Op::Div | Op::Neg | Op::Pow | Op::MatMul) => "product",
        Step::Op(op) => op.name(),
        Step::Reduce(Fold::Mean, _) => "mean",
        Step::Reduce(Fold::Max, _) => "max",
        Step::Reduce(Fold::Min, _) => "min",
        Step::Pool { fold: Fold::Max, .. } => "max_pool2d",
        Step::Pool { .. } => "avg_pool2d",
        Step::Norm { centred: true } => "layer_norm",
        Step::Norm { .. } => "rms_norm",
        Step::Helper(helper) => helper.definition().0,
        Step::Choice => "select",
        Step::LogSumExp(_) => "log_sum_exp",
        Step::Test(_) => "test",
        Step::Call(call) => call.definition().0,
        Step::Winner { is_least: true, .. } => "argmin",
        Step::Winner { .. } => "argmax",
        Step::Slice(_) | Step::Take(_) | Step::Filled | Step::Tokens | Step::Input(_) | Step::Constant => "part",
    }
}

/// A word for a step's argument.
pub fn role(term: Term, at: usize) -> &'static str {
    match (&term.step, at) {
        (Step::Op(Op::Conv2d { .. }), 2) | (Step::Op(Op::Add | Op::Sub), _) | (Step::Norm { .. }, 3) => "bias",
        (Step::Op(Op::Conv2d { .. } | Op::MatMul), _) => "weight",
        (Step::Op(Op::Mul) | Step::Norm { .. }, _) => "gain",
        (Step::Op(Op::Softmax { .. }) | Step::Choice, _) => "mask",
        (Step::Take(_), 0) | (Step::Call(Call::Tally), _) => "table",
        (Step::Take(_), _) => "indices",
        (Step::Call(Call::Above | Call::Below), _) => "thresholds",
        _ => "constant",
    }
}

/// `reshaped`, if it only drops the axes of a reduction of `x`.
pub fn dropping_axes(reshaped: Term, reduced: Term, x: &Text) -> Option<Text> {
    let Step::Reduce(_, axes) = &reduced.step else { return None };
    let rest = (0..reduced.rank()).filter(|axis| !axes.contains(axis)).map(|axis| &reduced.shape[axis]);
    rest.eq(reshaped.shape()).then(|| Text::call(format!("{}({x}, axis={})", kind(reduced), each(axes))))
}

impl Printer {
    pub(super) fn constant(&mut self, term: Term, title: &str) -> Result<Text, String> {
        let narrow = term.narrow()?;
        let value = narrow.value.clone().expect("it is a constant");
        if !value.is_finite() {
            return Err("it needs a constant that is infinite or NaN, and is not a mask of a softmax".into());
        }
        let text = match value.data() {
            // A threshold keeps all its digits.
            &[single] if title.ends_with(".thresholds") => Text::number(single),
            [0.0] | [] if term.rank() > 0 => return Ok(Text::call(format!("zeros({})", lengths(term.shape())))),
            &[single] => Text::number(as_written(single)),
            few if value.shape().len() == 1 && few.len() <= LISTED && few.iter().all(|x| x.fract() == 0.0) => {
                Text::call(list(few.iter().map(|&x| number(x))))
            }
            _ => Text::call(format!("weight(\"{}\")", self.weights.add(value, term.name, title))),
        };
        Ok(text.widened(narrow.shape(), term.shape()))
    }

    pub(super) fn expression(&mut self, term: Term, texts: &[Text]) -> Text {
        let x = &texts[0];
        let name = kind(term);
        let numbers = |at: usize| term.arguments[at].number();
        let all = texts.iter().map(Text::to_string).collect::<Vec<_>>().join(", ");
        let unless = |is_default: bool, name: &str, value: String| {
            if is_default { String::new() } else { format!(", {name}={value}") }
        };
        let arguments = match &term.step {
            Step::Op(Op::Neg) => return Text(format!("-{}", x.at_least(Binding::Power)), Binding::Sign),
            Step::Op(op @ (Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Pow | Op::MatMul)) => {
                let is_shorter = |c: f64| number(as_written(1.0 / c)).len() + 4 < number(as_written(c)).len();
                return match (op, numbers(1).filter(|_| term.arguments[1].rank() == 0)) {
                    (Op::Add, Some(c)) if c < 0.0 => x.infix("-", &Text::number(as_written(-c))),
                    (Op::Mul, Some(c)) if (1.0 / c).is_finite() && is_shorter(c) => {
                        x.infix("/", &Text::number(as_written(1.0 / c)))
                    }
                    _ => x.infix(op.name(), &texts[1]),
                };
            }
            Step::Op(Op::Move(Move::Broadcast { shape })) => {
                return x.clone().widened(term.arguments[0].shape(), shape);
            }
            Step::Op(Op::Move(Move::Reshape { shape })) => format!("{x}, {}", lengths(shape)),
            Step::Op(Op::Move(Move::Transpose { axes })) => format!("{x}, {axes:?}"),
            Step::Op(Op::Move(Move::Pad { widths })) => format!("{x}, {widths:?}"),
            Step::Op(Op::Move(Move::Concat { axis })) => format!("[{all}], axis={axis}"),
            Step::Op(Op::Conv2d { stride, padding, groups }) => {
                all + &unless(*stride == [1, 1], "stride", each(stride))
                    + &unless(*padding == [0, 0], "padding", each(padding))
                    + &unless(*groups == 1, "groups", groups.to_string())
            }
            Step::Op(Op::Softmax { axis }) => {
                let mask = texts.get(1).map_or(String::new(), |mask| format!(", mask={mask}"));
                format!("{x}{}{mask}", unless(axis + 1 == term.rank(), "axis", axis.to_string()))
            }
            Step::Reduce(_, axes) => format!("{x}, axis={}, keepdims=true", each(axes)),
            Step::Pool { size, stride, .. } => {
                format!("{x}, {}{}", each(size), unless(stride == size, "stride", each(stride)))
            }
            Step::Norm { centred: true } => format!("{x}, {}, {}, eps={}", texts[2], texts[3], texts[1]),
            Step::Norm { centred: false } => format!("{x}, {}, eps={}", texts[2], texts[1]),
            Step::Slice(spans) => {
                let mut slices: Vec<_> =
                    spans.iter().zip(term.arguments[0].shape()).map(|(&span, &len)| slice(span, len)).collect();
                while slices.pop_if(|last| last == ":").is_some() {}
                return x.subscript(&slices);
            }
            Step::Take(axis) => return x.subscript(&[vec![":".into(); *axis], vec![texts[1].to_string()]].concat()),
            Step::Choice => {
                let chosen = match (numbers(1), numbers(2)) {
                    (Some(1.0), Some(0.0)) => x.clone(),
                    (Some(0.0), Some(1.0)) => Text::number(1.0).infix("-", x),
                    (_, Some(0.0)) => texts[1].infix("*", x),
                    _ => {
                        self.functions.insert(name, SELECT.into());
                        Text::call(format!("{name}({all})"))
                    }
                };
                return chosen.widened(&joint_shape(&term.arguments).unwrap_or_default(), term.shape());
            }
            Step::Helper(helper) => {
                self.functions.insert(name, format!("fn {name}(v) {{ return {} }}", helper.definition().1));
                return Text::call(format!("approx({name}, {x})"));
            }
            Step::LogSumExp(axes) => {
                self.functions.insert(name, LOG_SUM_EXP.into());
                format!("{x}, {axes:?}, {}", length(term.arguments[0].len() / term.len()))
            }
            Step::Test(Relation::Greater) => return x.infix(">", &texts[1]),
            Step::Test(Relation::AtLeast) => return x.infix(">=", &texts[1]),
            Step::Test(Relation::Equal) => return x.infix("==", &texts[1]),
            Step::Winner { axis, .. } => format!("{x}, axis={axis}"),
            Step::Call(call) => {
                self.functions.extend(call.definition().1.map(|definition| (definition, definition.into())));
                all + if matches!(call, Call::Above | Call::Below) { ", bits=tie_bits" } else { "" }
            }
            Step::Op(_) | Step::Filled | Step::Tokens | Step::Input(_) | Step::Constant => all,
        };
        Text::call(format!("{name}({arguments})"))
    }
}
