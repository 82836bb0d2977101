//! One operation on ciphertexts of one level, as a bundle. All the bundles of one context read the same keys.

use std::sync::Arc;

use cer_bundle::files::{Bundle, Report};
use cer_bundle::plan::PlainRef;
use cer_bundle::{
    ClearId, ClearNode, ClientSpec, Domain, KeyKind, KeySpec, Level, LevelParameters, OutputSpec, Phases, PublicSpec,
    Recipe, TensorSpec,
};

use super::{finish, slots_at};
use crate::bootstrap::expand;
use crate::bootstrap::precision::noise_model;
use crate::ckks::chain::{Chain, Digits};
use crate::ckks::{Function, Module, Op, Refresh, Stage, Type, bind};
use crate::cost::Machine;
use crate::graph::{Id, Site};
use crate::pipeline::BoundModule;
use crate::tensor::Diagnostic;
use crate::{KeySwitch, Options};

/// Of a context's input and of its output.
pub(super) const NAME: &str = "slots";

/// The form of a clear operand. It is one public input, or two for a real and an imaginary part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clear {
    /// One number for all slots, and not one for each.
    pub scalar: bool,
    pub complex: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Single {
    Add,
    Subtract,
    Multiply,
    Negate,
    AddClear(Clear),
    MultiplyClear(Clear),
    /// By a scalar with whole parts, which takes no level.
    MultiplyWhole(Clear),
    /// To the left, by steps that have a key.
    Rotate(usize),
    Conjugate,
    /// To a lower level.
    Lower(Level),
    /// From the floor. Without `complex` it keeps only the real part.
    Bootstrap {
        complex: bool,
    },
}

/// Compiles the single operations of a context.
pub struct Singles {
    spec: ClientSpec,
    chain: Chain,
}

impl Singles {
    /// `None` for the client of a program.
    pub fn new(spec: &ClientSpec) -> Option<Self> {
        let (parameters, [input], [output]) = (&spec.parameters, &spec.inputs[..], &spec.outputs[..]) else {
            return None;
        };
        let fresh = slots_at(parameters, NAME, input.encoding.layout.period, input.range.hi.max(), parameters.top());
        let digits = |level: &LevelParameters| {
            let of = |is_kind: fn(KeyKind) -> bool| {
                let serves = |key: &&KeySpec| is_kind(key.kind) && key.serves(key.kind, level.window, level.special);
                spec.keys.iter().find(serves).map_or(Vec::new(), |key| key.digits.clone())
            };
            let rotations = of(|kind| matches!(kind, KeyKind::Galois(_)));
            Digits { rotations, products: of(|kind| kind == KeyKind::Relinearise) }
        };
        let chain = Chain { parameters: parameters.clone(), digits: parameters.levels.iter().map(digits).collect() };
        (*input == fresh && output.tensor == fresh).then(|| Self::on(spec.clone(), chain))
    }

    pub(super) fn on(spec: ClientSpec, chain: Chain) -> Self {
        Self { spec, chain }
    }

    /// KLSS would give each plan keys of its own.
    pub(super) fn options() -> Options {
        Options { key_switch: KeySwitch::Hybrid, ..Options::default() }
    }

    pub(super) fn refresh(period: usize, bound: f64) -> Refresh {
        Refresh::ordinary(period, libm::log2(bound).ceil().max(0.0) as i32)
    }

    pub fn slots(&self) -> usize {
        self.spec.inputs[0].encoding.layout.period
    }

    pub fn bound(&self) -> f64 {
        self.spec.inputs[0].range.hi.max()
    }

    /// The lowest level of a ciphertext. Those below are the bootstrap's.
    pub fn floor(&self) -> Level {
        self.spec.parameters.bootstrap.as_ref().map_or(Level(0), |bootstrap| bootstrap.floor())
    }

    pub fn levels(&self) -> impl Iterator<Item = Level> + use<> {
        (self.floor().0..=self.spec.parameters.top().0).map(Level)
    }

    /// A ciphertext at `level`.
    pub fn tensor(&self, level: Level) -> TensorSpec {
        slots_at(&self.spec.parameters, NAME, self.slots(), self.bound(), level)
    }

    /// The rotations that have a key at every level.
    pub fn rotations(&self) -> Vec<usize> {
        let parameters = &self.spec.parameters;
        let elements = std::iter::successors(Some(1), |element| Some(element * 5 % (2 << parameters.log_n)));
        let has_key = |&(_, element): &(usize, u32)| {
            let kind = KeyKind::Galois(element);
            self.levels().all(|level| self.has_key(kind, Type::at(level)))
        };
        elements.enumerate().take(self.slots()).skip(1).filter(has_key).map(|(steps, _)| steps).collect()
    }

    fn has_key(&self, kind: KeyKind, ty: Type) -> bool {
        let window = self.spec.parameters.window(ty.level);
        let special = ty.special(&self.spec.parameters);
        self.spec.keys.iter().any(|key| key.serves(kind, window, special))
    }

    /// Its operands are at `level`. Its plan has room for every key of the context, used or not.
    pub fn compile(&self, single: Single, level: Level, machine: &Machine) -> Result<Bundle, Diagnostic> {
        let (mut module, public_inputs) = self.module(single, level);
        let parameters = &self.spec.parameters;
        let mut nodes = module.functions.iter().flat_map(|function| &function.nodes);
        let is_served = nodes.all(|node| {
            let sparse = matches!(node.op, Op::Raise(_)).then_some((KeyKind::ToSparse, Level(0)));
            let mut needs = node.op.key(parameters).map(|kind| (kind, node.ty.level)).into_iter().chain(sparse);
            needs.all(|(kind, level)| self.has_key(kind, Type { level, ..node.ty }))
        });
        if !is_served {
            return Err(Diagnostic::plain("this context has no key for that operation"));
        }
        let main = module.main();
        let result = self.tensor(main[main.results[0]].ty.level);
        let operand = |index| TensorSpec { name: format!("operand {index}"), ..self.tensor(level) };
        let spec = ClientSpec {
            public_key: self.chain.public_key(&[level]),
            inputs: (0..main.parameters).map(operand).collect(),
            public_inputs,
            outputs: vec![OutputSpec { tensor: result, ..self.spec.outputs[0].clone() }],
            ..self.spec.clone()
        };
        bind::run(&mut module, parameters.clone(), spec.keys.clone());
        let report = Report { predicted_errors: vec![spec.outputs[0].within], ..Report::default() };
        let options = Options { machine: machine.clone(), ..Self::options() };
        let mut bundle = finish(BoundModule { module, spec, report }, &options)?;
        bundle.plan.keys = self.spec.keys.iter().map(|key| key.limbs() as u32).collect();
        Ok(bundle)
    }

    /// Levelled, with the public inputs that it reads.
    pub(super) fn module(&self, single: Single, level: Level) -> (Module, Vec<PublicSpec>) {
        let count = if matches!(single, Single::Add | Single::Subtract | Single::Multiply) { 2 } else { 1 };
        let module = Module::new(Function::new("main", count), vec![format!("{single:?}")]);
        let mut writer = Writer { module, public: Vec::new(), slots: self.slots() };
        let plain = Type::at(level);
        let operands: Vec<_> = (0..count).map(|index| writer.push(Op::Parameter(index), &[], plain)).collect();
        let x = operands[0];
        let wide = Type { wide: true, ..plain };
        let result = match single {
            Single::Add => writer.push(Op::Add, &operands, plain),
            Single::Subtract => writer.push(Op::Sub, &operands, plain),
            Single::Multiply => {
                let product = writer.push(Op::Mul, &operands, Type { quadratic: true, ..wide });
                let linear = writer.push(Op::Relinearise, &[product], Type { raised: true, ..wide });
                writer.push(Op::Rescale, &[linear], Type::at(level.below()))
            }
            Single::Negate => writer.push(Op::Neg, &[x], plain),
            Single::AddClear(clear) => {
                writer.parts(clear).into_iter().fold(x, |sum, part| writer.push(Op::AddPlain(part), &[sum], plain))
            }
            Single::MultiplyClear(clear) => {
                let product = writer.product(Op::mul_plain, x, clear, wide);
                writer.push(Op::Rescale, &[product], Type::at(level.below()))
            }
            Single::MultiplyWhole(clear) => writer.product(Op::MulInteger, x, clear, plain),
            Single::Rotate(steps) => writer.permute(Op::Rotate(steps), x, plain),
            Single::Conjugate => writer.permute(Op::Conjugate, x, plain),
            Single::Lower(to) => writer.push(Op::Drop, &[x], Type::at(to)),
            Single::Bootstrap { complex } => {
                let op = Op::Bootstrap(Self::refresh(self.slots(), self.bound()));
                let top = Type::at(self.spec.parameters.top());
                let real = writer.push(op.clone(), &[x], top);
                // The imaginary part of x is the real part of -ix. The two bootstraps become one pair.
                if complex {
                    let turned = writer.turn(x, -1.0, plain);
                    let imaginary = writer.push(op, &[turned], top);
                    let imaginary = writer.turn(imaginary, 1.0, top);
                    writer.push(Op::Add, &[real, imaginary], top)
                } else {
                    real
                }
            }
        };
        let Writer { mut module, public, .. } = writer;
        (module.main_mut().results, module.stage) = (vec![result], Stage::Levelled);
        if let (Single::Bootstrap { .. }, Some(bootstrap)) = (single, &self.spec.parameters.bootstrap) {
            let model = noise_model(&self.chain, &module);
            expand::run(&mut module, bootstrap, &model, &[], true);
        }
        (module, public)
    }
}

struct Writer {
    module: Module,
    public: Vec<PublicSpec>,
    slots: usize,
}

impl Writer {
    fn push(&mut self, op: Op, args: &[Id], ty: Type) -> Id {
        self.module.main_mut().push(op, args, ty, Site::default())
    }

    fn permute(&mut self, op: Op, x: Id, ty: Type) -> Id {
        let raised = self.push(op, &[x], Type { raised: true, ..ty });
        self.push(Op::ModDown, &[raised], ty)
    }

    /// The product with `i` times the sign.
    fn turn(&mut self, x: Id, sign: f64, ty: Type) -> Id {
        let factor = self.module.add_phased(Recipe::constant(sign), Some(Phases::Imaginary));
        self.push(Op::MulInteger(factor), &[x], ty)
    }

    /// The plaintexts that add up to a clear operand.
    fn parts(&mut self, Clear { scalar, complex }: Clear) -> Vec<PlainRef> {
        let period = if scalar { 1 } else { self.slots };
        let part = |(index, (name, phases)): (usize, (&str, _))| {
            let range = Domain::around(f64::MAX);
            self.public.push(PublicSpec { name: name.into(), shape: vec![period], range });
            self.module.clear.nodes.push(ClearNode::Input(index));
            let map = Arc::new((0..period).zip(0..).collect());
            self.module.add_phased(Recipe { source: Some(ClearId(index as u32)), map, period, factor: 1.0 }, phases)
        };
        let parts = [("real", None), ("imaginary", Some(Phases::Imaginary))];
        parts.into_iter().take(1 + usize::from(complex)).enumerate().map(part).collect()
    }

    fn product(&mut self, op: fn(PlainRef) -> Op, x: Id, clear: Clear, ty: Type) -> Id {
        let terms: Vec<_> = self.parts(clear).into_iter().map(|part| self.push(op(part), &[x], ty)).collect();
        if clear.complex { self.push(Op::Add, &terms, ty) } else { terms[0] }
    }
}
