//! The driver: source, tensor, ckks, poly, limb, plan.

use std::fmt;

use cer_bundle::clear::Tensor;
use cer_bundle::files::{Bundle, Report};
use cer_bundle::plan::{PlainSize, Plan, Schedule};
use cer_bundle::{ClientSpec, Domain, Encoding, KeySpec, OutputSpec, PublicSpec, Scale, TensorSpec};

use crate::ckks::noise::Model;
use crate::ckks::outline::Call;
use crate::graph::{Id, Site};
use crate::pack::Port;
use crate::select::{Choice, Selector, incompatible};
use crate::tensor::{Diagnostic, Kind, Program};
use crate::{Options, Pass, ckks, cuda, limb, poly, tensor};

/// Each IR with its passes, in order. A pass that is switched off leaves the IR as it was.
pub const STAGES: [(&str, &[&str]); 6] = [
    ("tensor", &["elaborate", "expand", "balance", "simplify"]),
    ("ckks", &["pack", "levels", "lazy-moddown", "bind", "outline"]),
    ("poly", &["lower"]),
    ("limb", &["lower", "vertical-fusion", "horizontal-fusion"]),
    ("plan", &["pool-reuse"]),
    ("cuda", &["emit"]),
];

#[derive(Clone, Copy)]
pub enum Ir<'a> {
    Tensor(&'a Program),
    Ckks(&'a ckks::Module),
    Poly(&'a poly::Module),
    Limb(&'a limb::Module),
    Plan(&'a Plan),
    Cuda(&'a str),
}

impl<'a> Ir<'a> {
    fn parts(&self) -> (&'static str, &dyn fmt::Display) {
        match self {
            Ir::Tensor(program) => ("tensor", program),
            Ir::Ckks(module) => ("ckks", module),
            Ir::Poly(module) => ("poly", module),
            Ir::Limb(module) => ("limb", module),
            Ir::Plan(plan) => ("plan", plan),
            Ir::Cuda(text) => ("cuda", text),
        }
    }

    pub fn name(self) -> &'static str {
        self.parts().0
    }

    pub fn verify(self) -> Result<(), String> {
        match self {
            Ir::Tensor(program) => tensor::verify(program),
            Ir::Ckks(module) => ckks::verify(module),
            Ir::Poly(module) => poly::verify(module),
            Ir::Limb(module) => limb::verify(module),
            Ir::Plan(plan) => Schedule::new(plan).map(drop).map_err(|error| error.to_string()),
            Ir::Cuda(_) => Ok(()),
        }
    }
}

impl fmt::Display for Ir<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.parts().1.fmt(f)
    }
}

/// Sees the IR after each pass, with the pass's name.
pub type Observer<'a> = &'a mut dyn FnMut(&str, Ir);

fn show(observer: Observer, pass: &str, ir: Ir) {
    tracing::debug!("{} after {pass}", ir.name());
    if cfg!(debug_assertions) {
        ir.verify().unwrap_or_else(|error| panic!("the {} IR is broken after {pass}: {error}", ir.name()));
    }
    observer(pass, ir);
}

pub struct Compiled {
    pub bundle: Bundle,
    module: ckks::Module,
    model: Model,
}

impl Compiled {
    /// Runs the ckks IR in the clear, with modelled noise. The inputs are in the order of the bundle's.
    pub fn simulate(&self, secret: &[Tensor], public: &[Tensor], seed: u64) -> Vec<Tensor> {
        let spec = &self.bundle.spec;
        let factor = |tensor: &TensorSpec| spec.parameters.scale(tensor.encoding.level).0 / tensor.encoding.scale.0;
        let slots = |(input, value): (&TensorSpec, &Tensor)| {
            input.encoding.layout.scatter(value.map(|x| x / factor(input)).data())
        };
        let inputs: Vec<_> = spec.inputs.iter().zip(secret).map(slots).collect();
        let results = ckks::interpret::interpret(&self.module, &inputs, public, Some((&self.model, seed)));
        let output = |(OutputSpec { tensor, .. }, slots): (&OutputSpec, Vec<f64>)| {
            Tensor::new(tensor.shape.clone(), tensor.encoding.layout.gather(&slots)).map(|y| y * factor(tensor))
        };
        spec.outputs.iter().zip(results).map(output).collect()
    }
}

pub fn compile(mut program: Program, options: &Options, observer: Observer) -> Result<Compiled, Diagnostic> {
    let _span = tracing::info_span!("compile").entered();
    show(observer, "elaborate", Ir::Tensor(&program));
    for (name, pass) in tensor::PASSES {
        pass(&mut program);
        show(observer, name, Ir::Tensor(&program));
    }
    if let Some(output) = program.outputs.iter().find(|output| output.like.is_some()) {
        let error =
            program.error(output.origin, "`like` needs a bootstrap to get back to the input's level, and cer has none");
        return Err(error.help("leave out `like`; the client can decrypt the result and encrypt it again"));
    }

    let (ranges, (sites, calls, call_of)) = (tensor::ranges(&program)?, positions(&program));
    let choice = Selector { program: &program, ranges: &ranges, sites: &sites, options }.choose()?;
    show(observer, "pack", Ir::Ckks(&choice.earlier[0]));
    show(observer, "levels", Ir::Ckks(&choice.earlier[1]));
    show(observer, "lazy-moddown", Ir::Ckks(&choice.packing.module));
    let mut spec = client_spec(&program, &choice);
    if let Some(client) = &options.compatible {
        spec = serves(client, &spec).map(|()| client.clone()).map_err(|cause| incompatible(&cause))?;
    }
    let (mut module, model) = (choice.packing.module, Model::new(&spec.parameters, &choice.chain.digits));
    let key_switches = module.main().nodes.iter().filter(|node| node.op.switches_key()).count();
    ckks::bind::run(&mut module, spec.parameters.clone(), spec.keys.clone());
    show(observer, "bind", Ir::Ckks(&module));
    ckks::outline::run(&mut module, &calls, &call_of);
    show(observer, "outline", Ir::Ckks(&module));

    let predicted_errors = choice.bounds.iter().map(|bound| bound.error).collect();
    let bundle =
        finish(&module, spec, Report { predicted_errors, key_switches, ..Report::default() }, options, observer)?;
    Ok(Compiled { bundle, module, model })
}

/// The pipeline from a bound ckks module on.
pub(crate) fn finish(
    module: &ckks::Module,
    spec: ClientSpec,
    report: Report,
    options: &Options,
    observer: Observer,
) -> Result<Bundle, Diagnostic> {
    let polynomials = poly::lower(module, options.runs(Pass::Hoisting));
    show(observer, "lower", Ir::Poly(&polynomials));
    let mut limbs = limb::lower(&polynomials);
    show(observer, "lower", Ir::Limb(&limbs));
    if options.runs(Pass::VerticalFusion) {
        limb::vertical::run(&mut limbs);
    }
    show(observer, "vertical-fusion", Ir::Limb(&limbs));
    if options.runs(Pass::HorizontalFusion) {
        limb::horizontal::run(&mut limbs, options.machine.batch_bytes, options.runs(Pass::VerticalFusion));
    }
    show(observer, "horizontal-fusion", Ir::Limb(&limbs));

    let size = |plain: &cer_bundle::Plaintext| {
        let shift = spec.parameters.log_n - (2 * plain.period).ilog2();
        PlainSize {
            limbs: plain.basis.len() as u32,
            shift: if options.runs(Pass::PeriodicPlaintexts) { shift } else { 0 },
        }
    };
    let plan =
        limb::to_plan(&limbs, &spec.keys, module.plaintexts.iter().map(size).collect(), options.runs(Pass::PoolReuse));
    show(observer, "pool-reuse", Ir::Plan(&plan));
    let cuda = cuda::emit(&plan);
    show(observer, "emit", Ir::Cuda(&cuda));

    let schedule = Schedule::new(&plan).map_err(|error| Diagnostic::plain(error.to_string()))?;
    let report = Report {
        machine: options.machine.name.clone(),
        modelled_seconds: options.machine.schedule(&schedule),
        ..report
    };
    let bundle =
        Bundle { spec, plan, clear: module.clear.clone(), plaintexts: module.plaintexts.clone(), cuda, report };
    bundle.check().map_err(|cause| Diagnostic::plain(format!("the program cannot be stored: {cause}")))?;
    Ok(bundle)
}

/// A site for each value and then for each call, the calls, and the call that each site lies in.
fn positions(program: &Program) -> (Vec<String>, Vec<Call>, Vec<usize>) {
    let describe = |origin| [vec![program.locate(origin)], program.call_chain(origin)].concat().join(", ");
    let mut has_site: Vec<_> = program.nodes.iter().map(|node| node.kind == Kind::Secret).collect();
    program.outputs.iter().for_each(|output| has_site[output.value.index()] = true);
    let site = |(node, wanted): (&tensor::Node, bool)| if wanted { describe(node.origin) } else { String::new() };
    let mut sites: Vec<_> = program.nodes.iter().zip(has_site).map(site).collect();
    let call = |scope| {
        let origin = program.scopes.call_site(scope);
        sites.push(origin.map_or(String::new(), describe));
        let caller = origin.map_or(0, |origin| origin.scope.index());
        Call { function: program.scopes.function(scope).into(), caller, site: Site(sites.len() as u32 - 1) }
    };
    let calls = program.scopes.ids().map(call).collect();
    // Inputs and clear outputs belong to the program, wherever their values were first made.
    let call_of =
        program.nodes.iter().map(|node| if node.kind == Kind::Secret { node.origin.scope.index() } else { 0 });
    (sites, calls, call_of.collect())
}

fn client_spec(program: &Program, choice: &Choice) -> ClientSpec {
    let Choice { packing, chain, bounds, .. } = choice;
    let (main, parameters) = (packing.module.main(), &chain.parameters);
    let encoding = |port: &Port, id: Id| {
        let level = main[id].ty.level;
        Encoding { layout: port.layout.clone(), level, scale: Scale(parameters.scale(level).0 / port.factor) }
    };
    let declared = |secret| {
        let inputs = program.inputs.iter().filter(move |input| input.secret == secret);
        inputs.map(|input| {
            (input.name.clone(), input.shape.clone(), Domain { lo: input.lo.clone(), hi: input.hi.clone() })
        })
    };
    let input = |(index, ((name, shape, range), port))| TensorSpec {
        name,
        shape,
        range,
        encoding: encoding(port, Id::new(index)),
    };
    let inputs: Vec<_> = declared(true).zip(&packing.inputs).enumerate().map(input).collect();
    let output = |(index, output): (usize, &tensor::Output)| {
        let bound = libm::exp2(libm::log2(bounds[index].magnitude.max(output.within)).ceil());
        let range = Domain { lo: Tensor::scalar(-bound), hi: Tensor::scalar(bound) };
        let (shape, encoding) =
            (program[output.value].shape.clone(), encoding(&packing.outputs[index], main.results[index]));
        OutputSpec { tensor: TensorSpec { name: output.name.clone(), shape, range, encoding }, within: output.within }
    };
    ClientSpec {
        parameters: parameters.clone(),
        public_key: chain.public_key(&inputs.iter().map(|input| input.encoding.level).collect::<Vec<_>>()),
        keys: ckks::bind::keys(&packing.module, chain),
        inputs,
        public_inputs: declared(false).map(|(name, shape, range)| PublicSpec { name, shape, range }).collect(),
        outputs: program.outputs.iter().enumerate().map(output).collect(),
    }
}

/// Whether an existing client can stand in for the one that the program would have.
fn serves(client: &ClientSpec, wanted: &ClientSpec) -> Result<(), String> {
    let has = |key: &KeySpec| client.keys.iter().any(|own| own.kind == key.kind && own.basis().covers(key.basis()));
    let has_all = wanted.keys.iter().all(|key| !key.digits.is_empty() && has(key));
    let holds = |(own, new): (&OutputSpec, &OutputSpec)| {
        let relaxed = TensorSpec { range: own.tensor.range.clone(), ..new.tensor.clone() };
        own.tensor == relaxed && own.within == new.within && own.tensor.range.hi.min() >= new.tensor.range.hi.max()
    };
    let faults = [
        (
            client.inputs != wanted.inputs || client.public_inputs != wanted.public_inputs,
            "the inputs, or their encodings, differ",
        ),
        (!has_all, "the program needs a key that the client does not make"),
        (
            client.outputs.len() != wanted.outputs.len() || !client.outputs.iter().zip(&wanted.outputs).all(holds),
            "the outputs or their encodings differ, or an output's bound has grown",
        ),
    ];
    faults.into_iter().find(|fault| fault.0).map_or(Ok(()), |(_, cause)| Err(cause.into()))
}
