//! A model as expressions of the language, with known shapes. Making a term folds constants, shares equal terms and
//! recognises what exporters take apart, so the operators need say only what they mean.

mod activations;
mod arithmetic;
mod calls;
mod choices;
mod comparisons;
mod layers;
mod lookups;
mod moves;
mod norms;
mod ranks;
mod remarks;
mod signs;
mod softmax;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use cer_bundle::clear::shape::checked_len;
use cer_bundle::clear::{Op, Tensor};
use cer_bundle::host::require_memory;
use typed_arena::Arena;

pub use activations::Helper;
pub use arithmetic::{joint_shape, pointwise};
pub use calls::Call;
pub use choices::tabulate;
pub use comparisons::Relation;
pub use moves::{Span, concat};
pub use remarks::Remark;
pub use signs::Sign;

/// The error is why a node cannot be imported.
pub type Result<T> = std::result::Result<T, String>;

/// What one term counts as, in numbers, so that one allowance bounds both time and memory.
const TERM_COST: usize = 128;
/// The allowance: masks and tables of positions are made from nothing, and weights are rearranged a few times.
const FREE_NUMBERS: usize = 1 << 25;
const NUMBERS_PER_BYTE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    Sum,
    Mean,
    Max,
    Min,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// A secret input, or the stand-in for what a refused node gives. No two have the same number.
    Input(usize),
    Constant,
    /// A convolution may have its bias as a third argument.
    Op(Op),
    /// The axes ascend, and stay with length 1.
    Reduce(Fold, Vec<usize>),
    Slice(Vec<Span>),
    /// `(x, indices)`, along an axis. Either may be secret.
    Take(usize),
    Pool {
        fold: Fold,
        size: [usize; 2],
        stride: [usize; 2],
    },
    /// `(x, eps, gain, bias)`, over the last axis. The bias is 0 unless `centred`.
    Norm {
        centred: bool,
    },
    /// `(bit, yes, no)`, where every element of `bit` is 0 or 1. Its shape may be wider than theirs.
    Choice,
    Test(Relation),
    Call(Call),
    /// The index of the first of the largest, or of the least. Its axis goes.
    Winner {
        axis: usize,
        is_least: bool,
    },
    /// Its argument, whose missing values an imputer has filled in. The client does that.
    Filled,
    /// `(table, embeddings)`: tokens that the client has looked up. No program can hold it.
    Tokens,
    Helper(Helper),
    LogSumExp(Vec<usize>),
}

/// The node that a term came from.
#[derive(Default)]
pub struct Origin {
    /// For names in the program.
    pub label: String,
    /// For messages.
    pub description: String,
}

pub struct Entry<'g> {
    pub graph: &'g Graph<'g>,
    /// Above those of its arguments.
    pub index: usize,
    pub step: Step,
    pub arguments: Vec<Term<'g>>,
    pub shape: Vec<usize>,
    pub value: Option<Arc<Tensor>>,
    /// The model's name for a constant, or for the one whose elements it rearranges.
    pub name: Option<&'g str>,
    pub origin: Rc<Origin>,
}

#[derive(Clone, Copy)]
pub struct Term<'g>(&'g Entry<'g>);

impl<'g> Deref for Term<'g> {
    type Target = &'g Entry<'g>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl PartialEq for Term<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

type Key = (Step, Vec<usize>, Vec<usize>);

#[derive(Default)]
pub struct Graph<'g> {
    entries: Arena<Entry<'g>>,
    count: Cell<usize>,
    shared: RefCell<HashMap<Key, Term<'g>>>,
    scalars: RefCell<HashMap<u64, Term<'g>>>,
    pub origin: RefCell<Rc<Origin>>,
    pub remarks: RefCell<Vec<(Term<'g>, Remark)>>,
    /// The numbers that may be made in all, and those that were asked for.
    allowance: Cell<usize>,
    spent: Cell<usize>,
}

impl<'g> Graph<'g> {
    pub fn spend(&self, numbers: usize) -> Result<()> {
        self.spent.set(self.spent.get().saturating_add(numbers));
        if self.spent.get() > self.allowance.get() {
            return Err("it makes far more constants or steps than a model of this size can need".into());
        }
        require_memory(8 * numbers as u64)
    }

    /// For a model of so many bytes.
    pub fn allow(&self, bytes: u64) {
        self.allowance.set(FREE_NUMBERS + NUMBERS_PER_BYTE * bytes as usize);
    }

    /// A secret of its own.
    pub fn unknown(&'g self, shape: Vec<usize>) -> Result<Term<'g>> {
        self.make(Step::Input(self.count.get()), &[], shape)
    }

    fn entry(&'g self, step: Step, arguments: &[Term<'g>], shape: Vec<usize>) -> Entry<'g> {
        let index = self.count.replace(self.count.get() + 1);
        let origin = self.origin.borrow().clone();
        Entry { graph: self, index, step, arguments: arguments.into(), shape, value: None, name: None, origin }
    }

    pub fn named(&'g self, value: Arc<Tensor>, name: Option<&'g str>) -> Term<'g> {
        let shape = value.shape().to_vec();
        let bits = shape.is_empty().then(|| value.data()[0].to_bits());
        let make =
            || Term(self.entries.alloc(Entry { value: Some(value), name, ..self.entry(Step::Constant, &[], shape) }));
        match bits {
            Some(bits) => *self.scalars.borrow_mut().entry(bits).or_insert_with(make),
            None => make(),
        }
    }

    pub fn scalar(&'g self, value: f64) -> Term<'g> {
        self.named(Arc::new(Tensor::scalar(value)), None)
    }

    pub fn vector(&'g self, values: impl IntoIterator<Item = f64>) -> Result<Term<'g>> {
        let values: Vec<_> = values.into_iter().collect();
        self.generate(&[values.len()], |at| values[at])
    }

    /// The constant whose element at each flat index is `element(index)`.
    pub fn generate(&'g self, shape: &[usize], element: impl FnMut(usize) -> f64) -> Result<Term<'g>> {
        self.fold(shape, None, || (0..shape.iter().product()).map(element).collect())
    }

    fn fold(&'g self, shape: &[usize], name: Option<&'g str>, data: impl FnOnce() -> Vec<f64>) -> Result<Term<'g>> {
        self.spend(TERM_COST + checked_len(shape)?)?;
        Ok(self.named(Arc::new(Tensor::new(shape.into(), data())), name))
    }

    /// The step as it stands. A term with no elements is a constant.
    pub fn make(&'g self, step: Step, arguments: &[Term<'g>], shape: Vec<usize>) -> Result<Term<'g>> {
        if checked_len(&shape)? == 0 {
            return self.fold(&shape, None, Vec::new);
        }
        self.spend(TERM_COST + arguments.len())?;
        let key = (step.clone(), arguments.iter().map(|argument| argument.index).collect(), shape.clone());
        let make = || Term(self.entries.alloc(self.entry(step, arguments, shape)));
        Ok(*self.shared.borrow_mut().entry(key).or_insert_with(make))
    }

    /// The operation as it stands, or its value if all arguments are constant.
    fn apply(&'g self, op: Op, arguments: &[Term<'g>]) -> Result<Term<'g>> {
        let shape = shape_of(&op, arguments)?;
        let Some(values) = arguments.iter().map(|argument| argument.known()).collect::<Option<Vec<_>>>() else {
            return self.make(Step::Op(op), arguments, shape);
        };
        let name = arguments[0].name.filter(|_| matches!(op, Op::Move(_)) && arguments.len() == 1);
        self.fold(&shape, name, || op.eval(&values).into_data())
    }
}

/// The terms that these rest on, in order, and how often each is used. `stand_in` may put another term for one.
pub fn needed<'g>(
    outputs: impl IntoIterator<Item = Term<'g>>,
    stand_in: fn(Term<'g>) -> Term<'g>,
) -> BTreeMap<usize, (Term<'g>, usize)> {
    let mut found = BTreeMap::new();
    let mut pending = Vec::from_iter(outputs);
    while let Some(term) = pending.pop().map(stand_in) {
        let (_, uses) = found.entry(term.index).or_insert((term, 0));
        *uses += 1;
        if *uses == 1 {
            pending.extend(&term.arguments);
        }
    }
    found
}

fn shape_of(op: &Op, arguments: &[Term]) -> Result<Vec<usize>> {
    op.shape(&arguments.iter().map(|argument| argument.shape()).collect::<Vec<_>>())
}

impl<'g> Term<'g> {
    pub fn shape(self) -> &'g [usize] {
        &self.0.shape
    }

    pub fn rank(self) -> usize {
        self.shape.len()
    }

    pub fn len(self) -> usize {
        self.shape.iter().product()
    }

    pub fn parts(self) -> (&'g Step, &'g [Term<'g>]) {
        (&self.0.step, &self.0.arguments)
    }

    /// The arguments, if this is `op` of so many.
    pub fn of<const N: usize>(self, op: Op) -> Option<[Term<'g>; N]> {
        self.arguments[..].try_into().ok().filter(|_| self.step == Step::Op(op))
    }

    pub fn known(self) -> Option<&'g Tensor> {
        self.0.value.as_deref()
    }

    /// The same term, or an equal constant.
    pub fn matches(self, other: Self) -> bool {
        self == other || self.known().is_some() && self.known() == other.known()
    }

    /// The value of a constant whose elements are all the same.
    pub fn number(self) -> Option<f64> {
        self.known()?.uniform()
    }
}

/// A term, or a number that stands for one.
pub trait Operand<'g> {
    fn term(self, graph: &'g Graph<'g>) -> Term<'g>;
}

impl<'g> Operand<'g> for Term<'g> {
    fn term(self, _: &'g Graph<'g>) -> Term<'g> {
        self
    }
}

impl<'g> Operand<'g> for f64 {
    fn term(self, graph: &'g Graph<'g>) -> Term<'g> {
        graph.scalar(self)
    }
}

/// Equal but for the rounding of a model's constants to float32, or to five digits by whoever typed them.
fn near(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-5 * b.abs()
}
