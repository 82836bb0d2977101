//! The types of the tensor IR.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use cer_bundle::clear::{Binary, Op, Tensor, Unary};
use cer_bundle::data::{Cells, Columns};
use cer_bundle::{Domain, LabelSpec, Mapped, Premise};

use super::interval::Interval;
use super::rewrite::{copy, rewrite};
use super::{Guard, Sharpness};
use crate::source::{Diagnostic, Origin, Scopes, Sources};

/// A value may pass an end of its range by this share of that end's magnitude, since float32 files round.
pub const RANGE_SLACK: f64 = cer_bundle::Domain::SLACK;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(u32);

impl ValueId {
    pub fn new(index: usize) -> Self {
        Self(u32::try_from(index).expect("programs are limited to far fewer nodes"))
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for ValueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

/// Who knows a value, and when. An operation has the greatest kind among its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    Const,
    Public,
    Secret,
}

/// Advice to the compiler. A hint has the value and the shape of its first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hint {
    /// `(x, lo, hi)`, with constant bounds that broadcast to `x`.
    Assume(Premise),
    /// `(x, gain, shift, margin)`: one of the [`Program::guards`] watches `t = x * gain + shift`. The true `t` lies
    /// `margin` inside -1 .. 1, and its error must be at most that. The node stays though nothing uses it.
    Guard(u32, Sharpness),
    /// `(x, lo, hi, error)`: a comparison in `lo ..= hi`, which may be off by `error` more before its guard is raised.
    Doubt,
    /// `(x)`, a secret.
    Bootstrap,
    /// `(entered)`: a bootstrap that gives the [sine](crate::ckks::sine) of a region's argument. It is the one hint that
    /// changes its value.
    Sine,
    /// `(f(x), x)`: the nodes between the two may be fitted as one polynomial in the secret `x`.
    Approx,
    /// `(x, lo, hi, margin)`: the true `x` lies in `lo ..= hi`, and the region that follows is valid `margin` beyond
    /// each end. The error that `x` carries must be at most `margin`; the region takes `x` as exact. Where `x` is
    /// `h + h`, it is computed as `h` plus its conjugate, which clears the imaginary noise.
    Enter,
    /// `(y, entered, lo, hi, slope, error)`: `y` is made from the [`Hint::Enter`] node `entered` by element-wise sums
    /// and products alone, and stands for a function whose true value lies in `lo ..= hi`. Its error is the noise made
    /// inside the region, plus `slope` times the error carried into it, plus `error`. Regions nest, and one with no
    /// slope may start at a [`Hint::Sine`].
    Leave,
    /// `(x, lo, hi)`: a range that the compiler proved, so nothing checks it.
    Bound,
}

impl Hint {
    pub fn name(self) -> &'static str {
        match self {
            Self::Assume(premise) => premise.name(),
            Self::Guard(..) => "guard",
            Self::Doubt => "doubt",
            Self::Bootstrap => "bootstrap",
            Self::Sine => "bootstrap_sine",
            Self::Approx => "approx",
            Self::Enter => "enter",
            Self::Leave => "leave",
            Self::Bound => "bound",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Def {
    /// An index into [`Program::inputs`].
    Input(usize),
    /// An index into [`Program::mapped`]. It is public.
    Mapped(usize),
    /// The only definition of kind [`Kind::Const`]: operations on constants are always folded.
    Const(Arc<Tensor>),
    Op(Op, Vec<ValueId>),
    Hint(Hint, Vec<ValueId>),
}

impl Def {
    pub fn arguments(&self) -> &[ValueId] {
        match self {
            Self::Input(_) | Self::Mapped(_) | Self::Const(_) => &[],
            Self::Op(_, arguments) | Self::Hint(_, arguments) => arguments,
        }
    }

    pub(crate) fn arguments_mut(&mut self) -> &mut [ValueId] {
        match self {
            Self::Input(_) | Self::Mapped(_) | Self::Const(_) => &mut [],
            Self::Op(_, arguments) | Self::Hint(_, arguments) => arguments,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub def: Def,
    pub shape: Vec<usize>,
    pub kind: Kind,
    pub origin: Origin,
}

impl Node {
    /// The node in a user's words, such as "`relu`" or "division by a secret".
    pub fn describe(&self) -> String {
        match &self.def {
            Def::Input(_) => "an input".into(),
            Def::Mapped(_) => "mapped weights".into(),
            Def::Const(_) => "a constant".into(),
            Def::Op(Op::Div, _) if self.kind == Kind::Secret => "division by a secret".into(),
            Def::Op(Op::Pow, _) => "a fractional or negative power".into(),
            Def::Op(Op::Binary(Binary::Greater | Binary::Equal), _) => "this comparison".into(),
            Def::Op(Op::Lookup, _) => "this look-up".into(),
            Def::Op(op, _) => format!("`{}`", op.name()),
            Def::Hint(hint, _) => format!("`{}`", hint.name()),
        }
    }

    /// Whether it is a function of a secret that jumps, and has a gap for its second argument.
    pub fn is_comparison(&self) -> bool {
        let compares = match self.def {
            Def::Op(Op::Binary(f), _) => f.is_comparison(),
            _ => matches!(self.def, Def::Op(Op::Argmax { .. }, _)),
        };
        compares && self.kind == Kind::Secret
    }

    /// Whether it is a `sign` or a `step`, whose meaning inside its gap is any value between its two.
    pub fn is_soft(&self) -> bool {
        matches!(self.def, Def::Op(Op::Binary(Binary::Sign | Binary::Step), _))
    }

    pub fn is_kink(&self) -> bool {
        self.kind == Kind::Secret && matches!(self.def, Def::Op(Op::Unary(Unary::Relu | Unary::Abs), _))
    }

    pub fn is_guard(&self) -> bool {
        matches!(self.def, Def::Hint(Hint::Guard(..), _))
    }

    pub fn constant(&self) -> Option<&Arc<Tensor>> {
        match &self.def {
            Def::Const(value) => Some(value),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Input {
    pub name: String,
    pub secret: bool,
    pub shape: Vec<usize>,
    /// The bounds as written: `lo` and `hi` broadcast to `shape`.
    pub lo: Tensor,
    pub hi: Tensor,
    /// As in [`Domain`].
    pub step: Option<Tensor>,
    pub cells: Vec<Cells>,
    pub float32: Option<Box<Domain>>,
    /// Whether the client multiplies it by its [gains](Domain::gains). That product is then its only use.
    pub is_equalised: bool,
    /// A name for each place on the last axis, or none.
    pub columns: Vec<String>,
    pub origin: Origin,
}

impl Input {
    pub fn domain(&self) -> Domain {
        Domain {
            lo: self.lo.clone(),
            hi: self.hi.clone(),
            step: self.step.clone(),
            cells: self.cells.clone(),
            float32: self.float32.clone(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Output {
    pub name: String,
    pub value: ValueId,
    /// The absolute error allowed in each element.
    pub within: f64,
    /// The part of `within` that comparisons may take unguarded, where they are closer than their gaps.
    pub undecided: f64,
    /// The input that this output may be fed back as, by its index in [`Program::inputs`].
    pub like: Option<usize>,
    /// How the client could find it from an earlier output.
    pub label: Option<LabelSpec>,
    pub origin: Origin,
}

impl Output {
    /// What is left of `within` for approximations and noise.
    pub fn allowance(&self) -> f64 {
        self.within - self.undecided
    }
}

/// Nodes are in program order, so arguments come before their users.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub sources: Sources,
    pub scopes: Scopes,
    pub inputs: Vec<Input>,
    pub mapped: Vec<Mapped>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Output>,
    /// The outputs that were [left to the client](Program::leave_labels).
    pub labels: Vec<LabelSpec>,
    pub guards: Vec<Guard>,
    /// For a calibrated softmax, and each number of halvings of its argument, the range that is assumed of the logarithm of
    /// a row's sum of exponentials. A guard checks it where the softmax is fitted.
    pub log_sums: HashMap<Origin, Vec<Interval>>,
    /// How many more times the nodes run after their first pass, each time on their one output. See [`super::roll`].
    pub repeats: u16,
    /// Of source that compiles, but may not mean what it seems to.
    pub warnings: Vec<Diagnostic>,
    /// What [`super::settled`] has chosen, in words for the user.
    pub chosen: Vec<String>,
}

impl Program {
    pub fn columns(&self) -> Columns {
        let named = self.inputs.iter().filter(|input| !input.columns.is_empty());
        named.map(|input| (input.name.clone(), input.columns.clone())).collect()
    }

    /// Moves the last outputs to [`Program::labels`], as far as the client can find them.
    pub fn leave_labels(&mut self) {
        let kept = self.outputs.iter().rposition(|output| output.label.is_none()).map_or(0, |last| last + 1);
        self.labels.extend(self.outputs.drain(kept..).filter_map(|output| output.label));
        if !self.labels.is_empty() {
            rewrite(self, |builder, _, node, replacements| copy(builder, node, replacements));
        }
    }

    /// How often each node is an argument or an output.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.nodes.len()];
        let arguments = self.nodes.iter().flat_map(|node| node.def.arguments());
        arguments.chain(self.outputs.iter().map(|output| &output.value)).for_each(|value| counts[value.index()] += 1);
        counts
    }

    pub fn passes(&self) -> usize {
        usize::from(self.repeats) + 1
    }

    /// Each node of mapped weights, with their index.
    pub fn mapped_nodes(&self) -> impl Iterator<Item = (&Node, usize)> {
        self.nodes.iter().filter_map(|node| if let Def::Mapped(index) = node.def { Some((node, index)) } else { None })
    }

    pub fn node(&self, value: ValueId) -> &Node {
        &self.nodes[value.index()]
    }

    /// Every node with its id, in order.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = (ValueId, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (ValueId::new(index), node))
    }

    /// The secret or the public ones among the values of all the inputs.
    pub fn inputs_of<'a>(&self, secret: bool, values: impl IntoIterator<Item = &'a Tensor>) -> Vec<Tensor> {
        let chosen = self.inputs.iter().zip(values).filter(|(input, _)| input.secret == secret);
        chosen.map(|(_, value)| value.clone()).collect()
    }

    /// `file:line:column`.
    pub fn locate(&self, origin: Origin) -> String {
        self.sources.locate(origin.span)
    }

    /// The loop indices and calls that led to `origin`, innermost first.
    pub fn call_chain(&self, origin: Origin) -> Vec<String> {
        self.scopes.call_chain(&self.sources, origin)
    }

    /// An error that shows the source line, with the call chain as notes.
    pub fn error(&self, origin: Origin, message: impl Into<String>) -> Diagnostic {
        self.call_chain(origin).into_iter().fold(Diagnostic::at(&self.sources, origin.span, message), Diagnostic::note)
    }
}

impl std::ops::Index<ValueId> for Program {
    type Output = Node;

    fn index(&self, value: ValueId) -> &Node {
        self.node(value)
    }
}

pub fn is_secret_product(program: &Program, node: &Node) -> bool {
    matches!(&node.def, Def::Op(Op::Mul | Op::MatMul, both) if both.iter().all(|&one| program[one].kind == Kind::Secret))
}

/// For each value, the most products of secrets in a row that it is made by.
pub fn product_depths(program: &Program) -> Vec<usize> {
    let mut depths = Vec::<usize>::new();
    for node in &program.nodes {
        let before = node.def.arguments().iter().map(|argument| depths[argument.index()]).max().unwrap_or(0);
        depths.push(before + usize::from(is_secret_product(program, node)));
    }
    depths
}
