//! The driver: source, tensor, ckks, poly, limb, plan. It runs each pass once, as the [`Decisions`] say, and weighs nothing.
//!
//! [`crate::search`] runs the earlier stages on its candidates too, so that it judges just what will be compiled.

use cer_bundle::bootstrap::Bootstrap;
use cer_bundle::files::{Bundle, Report};
use cer_bundle::plan::abi::{Abi, Variant};
use cer_bundle::plan::{Plan, Split};
use cer_bundle::{Basis, ClientSpec};

use crate::bootstrap::precision::noise_model;
use crate::ckks::chain::Chain;
use crate::ckks::levels::Ties;
use crate::cost::Machine;
use crate::decisions::{Approximations, Decisions, Execution, Form, OutputBound, Placement};
use crate::fit::{Budget, Functions, Library, Spelling, chains, merge};
use crate::guard::Leeway;
use crate::interface::{client_spec, flatten_guards};
use crate::pack::{Layouts, Packing, Refusal};
use crate::positions::{Positions, positions};
use crate::stage::{Ir, Observer, show};
use crate::tensor::{Diagnostic, Program, Range};
use crate::{Options, Pass, bootstrap, ckks, cost, cuda, guard, limb, pack, poly, switching, tensor};

/// The tensor IR after its last pass: sums, products and moves alone.
pub(crate) struct Arithmetic {
    pub program: Program,
    pub ranges: Vec<Range>,
    pub positions: Positions,
}

impl Arithmetic {
    /// The products of secrets in a row, which no layout can shorten.
    pub fn least_depth(&self) -> usize {
        let depths = tensor::product_depths(&self.program);
        self.program.outputs.iter().map(|output| depths[output.value.index()]).max().unwrap_or(0)
    }
}

/// The ckks IR with its keys and encodings, and what the client and the report are told of it.
pub(crate) struct BoundModule {
    pub module: ckks::Module,
    pub spec: ClientSpec,
    pub report: Report,
}

pub struct Lowered {
    pub bundle: Bundle,
    /// Its plan, scheduled.
    pub split: Split,
    pub(crate) arithmetic: Arithmetic,
    /// After `lazy-moddown`, which is what the error estimator runs.
    pub(crate) packing: Packing,
}

/// The decisions must have been made for this program and these options.
pub fn lower(
    program: &Program,
    decisions: &Decisions,
    options: &Options,
    observer: Observer,
) -> Result<Lowered, Diagnostic> {
    let Decisions { approximations, layouts, chain, placement, outputs, execution } = decisions;
    let arithmetic = tensor_passes(program, approximations, options, observer)?;
    let packed = pack(&arithmetic, &mut layouts.clone(), observer)?;
    let placed = place(packed, &arithmetic, placement, chain.parameters.bootstrap.as_ref(), observer);
    let ties = ties(&placed, placement, chain.parameters.bootstrap.as_ref());
    let mut packing = level(placed, &ties, options, observer).expect("a bootstrap is on each way round");
    // Calibration adds outputs of its own, whose errors it must know.
    packing.keep_outputs(program.outputs.len());
    let mut bound = bind(program, &packing, chain, outputs, options, observer)?;
    bound.report.batch_gain = cost::batch::gain(&arithmetic.program, &packing.module, chain.parameters.slots());
    shrink(&mut bound.module, &arithmetic.positions, execution.plaintext_bytes, observer);
    let (bundle, split) = bundle(bound, execution, options, observer)?;
    Ok(Lowered { bundle, split, arithmetic, packing })
}

pub(crate) fn tensor_passes(
    program: &Program,
    Approximations { leeway, form, budget, polynomials }: &Approximations,
    options: &Options,
    observer: Observer,
) -> Result<Arithmetic, Diagnostic> {
    let guarded = guarded(program, *leeway, options)?;
    show(observer, "guard", Ir::Tensor(&guarded));
    approximate(&functions(guarded, *form, observer)?, budget, &mut polynomials.clone(), options, observer)
}

pub(crate) fn functions(mut program: Program, form: Form, observer: Observer) -> Result<Functions, Diagnostic> {
    if form.fuses {
        chains::run(&mut program)?;
    }
    show(observer, "chains", Ir::Tensor(&program));
    if form.merges {
        merge::run(&mut program)?;
    }
    show(observer, "merge", Ir::Tensor(&program));
    Functions::new(&program, form)
}

pub(crate) fn guarded(program: &Program, leeway: Option<Leeway>, options: &Options) -> Result<Program, Diagnostic> {
    let is_calibrated = !options.calibration.is_empty();
    leeway.map_or_else(|| Ok(program.clone()), |leeway| guard::insert(program, is_calibrated, leeway))
}

pub(crate) fn approximate(
    functions: &Functions,
    budget: &Budget,
    polynomials: &mut Library,
    options: &Options,
    observer: Observer,
) -> Result<Arithmetic, Diagnostic> {
    let mut program = functions.replace(budget, Spelling::Products, polynomials)?;
    show(observer, "approximate", Ir::Tensor(&program));
    for &(name, pass) in tensor::PASSES {
        pass(&mut program);
        show(observer, name, Ir::Tensor(&program));
    }
    let is_equalised =
        |client: &ClientSpec, name: &str| client.inputs.iter().any(|own| own.name == name && own.encoding.equalised);
    tensor::equalise::run(&mut program, |name| {
        options.compatible.as_ref().is_none_or(|client| is_equalised(client, name))
    });
    show(observer, "equalise", Ir::Tensor(&program));
    Ok(Arithmetic { ranges: tensor::ranges(&program)?, positions: positions(&program), program })
}

pub(crate) fn pack(arithmetic: &Arithmetic, layouts: &mut Layouts, observer: Observer) -> Result<Packing, Refusal> {
    let Arithmetic { program, ranges, positions } = arithmetic;
    let mut packing = pack::run(program, ranges, &positions.sites, layouts)?;
    show(observer, "pack", Ir::Ckks(&packing.module));
    ckks::rotations::run(&mut packing.module, &positions.call_of);
    show(observer, "rotations", Ir::Ckks(&packing.module));
    Ok(packing)
}

pub(crate) fn place(
    mut packing: Packing,
    arithmetic: &Arithmetic,
    placement: &Placement,
    circuit: Option<&Bootstrap>,
    observer: Observer,
) -> Packing {
    if let Some(circuit) = circuit {
        *packing.module.main_mut() = bootstrap::place::run(packing.module.main(), &placement.bootstraps);
        let site = pack::top_site(&arithmetic.program);
        guard::bootstraps::add(&mut packing, circuit.ratio, placement.is_guarded, site);
    }
    if !placement.composed_rotations.is_empty() {
        *packing.module.main_mut() = ckks::compose::run(packing.module.main(), &placement.composed_rotations);
    }
    show(observer, "place", Ir::Ckks(&packing.module));
    packing
}

pub(crate) fn ties(packing: &Packing, placement: &Placement, circuit: Option<&Bootstrap>) -> Ties {
    let bootstrap = circuit.map(|circuit| [circuit.floor(), circuit.top]).unwrap_or_default();
    Ties { last: placement.output_level, bootstrap, ..packing.ties() }
}

/// The error is a result that cannot get back to its input's level.
pub(crate) fn level(
    mut packing: Packing,
    ties: &Ties,
    options: &Options,
    observer: Observer,
) -> Result<Packing, usize> {
    ckks::levels::run(&mut packing.module, &Ties { guards: packing.guards.len(), ..ties.clone() })?;
    show(observer, "levels", Ir::Ckks(&packing.module));
    ckks::lazy_moddown::run(&mut packing.module, options.runs(Pass::Hoisting));
    show(observer, "lazy-moddown", Ir::Ckks(&packing.module));
    Ok(packing)
}

pub(crate) fn bind(
    program: &Program,
    packing: &Packing,
    chain: &Chain,
    outputs: &[OutputBound],
    options: &Options,
    observer: Observer,
) -> Result<BoundModule, Diagnostic> {
    let mut module = packing.module.clone();
    let model = noise_model(chain, &module);
    let guards = flatten_guards(program, packing, &model, &mut module);
    let [given, made] =
        [&packing.inputs, &packing.outputs].map(|ports| Vec::from_iter(ports.iter().map(|port| &port.layout)));
    ckks::sharing::spell_out(&mut module, &given, &made);
    let watchers = guard::bootstraps::watched_by(packing);
    let expand =
        |circuit| bootstrap::expand::run(&mut module, circuit, &model, &watchers, options.runs(Pass::Hoisting));
    let bootstraps = chain.parameters.bootstrap.as_ref().map_or(Vec::new(), expand);
    let spec = client_spec(program, packing, chain, outputs, ckks::bind::keys(&module, chain), options)?;
    ckks::bind::run(&mut module, spec.parameters.clone(), spec.keys.clone());
    show(observer, "bind", Ir::Ckks(&module));
    if options.runs(Pass::Matrices) {
        ckks::matrices::run(&mut module);
    }
    show(observer, "matrices", Ir::Ckks(&module));
    let report = Report {
        calibrated: !options.calibration.is_empty() && options.nominal.is_none(),
        predicted_errors: outputs.iter().map(|bound| bound.error).collect(),
        guards,
        steps: outputs.iter().map(|bound| bound.step).collect(),
        chosen: program.chosen.clone(),
        bootstraps,
        ..Report::default()
    };
    Ok(BoundModule { module, spec, report })
}

pub(crate) fn shrink(module: &mut ckks::Module, positions: &Positions, plaintext_bytes: u64, observer: Observer) {
    ckks::compact::run(module, plaintext_bytes);
    show(observer, "compact", Ir::Ckks(module));
    ckks::outline::run(module, &positions.calls, &positions.call_of);
    show(observer, "outline", Ir::Ckks(module));
}

/// The passes of the poly IR, the limb IR and the plan.
pub(crate) fn bundle(
    BoundModule { module, spec, report }: BoundModule,
    execution: &Execution,
    options: &Options,
    observer: Observer,
) -> Result<(Bundle, Split), Diagnostic> {
    let machine = Machine { batch_bytes: execution.batch_bytes, ..options.device() };
    let plaintexts = module.plaintext_limbs(options.runs(Pass::PeriodicPlaintexts));
    let methods = switching::assign(&module, &machine, options, &execution.klss);
    let polynomials = poly_passes(&module, execution, &methods, options, observer);
    let limbs = limb_passes(polynomials, &plaintexts, &machine, options, observer);

    let mut plan = Plan {
        abi: Abi { variants: execution.variants.clone(), seeded: Vec::new() },
        batched: options.runs(Pass::CacheBatching),
        co_scheduled: options.runs(Pass::CoScheduling),
        auxiliary: methods.parameters.primes[spec.parameters.primes.len()..].into(),
        ..limb::to_plan(&limbs, &methods.key_limbs, &plaintexts, options.runs(Pass::PoolReuse))
    };
    drop(limbs);
    let schedule = |plan: &Plan| Split::new(plan).map_err(|error| Diagnostic::plain(error.to_string()));
    if plan.abi.has(Variant::SeededKeys) {
        plan.abi.seeded = cuda::seeded_operands(schedule(&plan)?.whole(), plan.kernels.len(), &spec.keys);
    }
    show(observer, "pool-reuse", Ir::Plan(&plan));
    let split = schedule(&plan)?;
    let cuda = cuda::source(&plan, &cuda::Reads::new(split.ranks()));
    show(observer, "emit", Ir::Cuda(&cuda));

    let modelled_seconds = machine.run(&split);
    let report = Report {
        key_switches: module.key_switches(),
        levels: methods.levels,
        gpu_architecture: machine.gpu.map(|gpu| gpu.architecture),
        machine: machine.name,
        modelled_seconds,
        unsplit_seconds: (execution.split.devices > 1)
            .then_some((modelled_seconds + execution.split.seconds_saved).max(0.0)),
        accelerator: machine.accelerator,
        ..report
    };
    let ckks::Module { clear, plaintexts, .. } = module;
    let bundle = Bundle { spec, plan, klss: methods.keys, clear, plaintexts, cuda, report, account: None };
    bundle.check().map_err(|cause| Diagnostic::plain(format!("the program cannot be stored: {cause}")))?;
    Ok((bundle, split))
}

fn poly_passes(
    module: &ckks::Module,
    execution: &Execution,
    methods: &switching::Methods,
    options: &Options,
    observer: Observer,
) -> poly::Module {
    let mut polynomials = poly::lower(module, &execution.split, methods, options.runs(Pass::Hoisting));
    show(observer, "lower", Ir::Poly(&polynomials));
    if options.runs(Pass::Collectives) {
        poly::collectives::run(&mut polynomials);
    }
    show(observer, "collectives", Ir::Poly(&polynomials));
    polynomials
}

fn limb_passes(
    polynomials: poly::Module,
    plaintexts: &[(Basis, u32)],
    machine: &Machine,
    options: &Options,
    observer: Observer,
) -> limb::Module {
    let mut limbs = limb::lower(&polynomials);
    drop(polynomials);
    show(observer, "lower", Ir::Limb(&limbs));
    if options.runs(Pass::VerticalFusion) {
        limb::early::keeping_sums(&mut limbs, machine, limb::vertical::run);
    }
    show(observer, "vertical-fusion", Ir::Limb(&limbs));
    if options.runs(Pass::Collectives) {
        limb::collectives::run(&mut limbs, machine);
    }
    show(observer, "collectives", Ir::Limb(&limbs));
    if options.runs(Pass::HorizontalFusion) {
        limb::horizontal::run(&mut limbs, machine, plaintexts, options.runs(Pass::VerticalFusion));
    }
    show(observer, "horizontal-fusion", Ir::Limb(&limbs));
    if options.runs(Pass::CacheBatching) && machine.gpu.as_ref().is_some_and(|gpu| gpu.cache_batching) {
        limb::cache_batching::run(&mut limbs, machine, options.runs(Pass::CoScheduling));
    }
    show(observer, "cache-batching", Ir::Limb(&limbs));
    if options.runs(Pass::CoScheduling) {
        limb::co_scheduling::run(&mut limbs, machine);
    }
    show(observer, "co-scheduling", Ir::Limb(&limbs));
    limbs
}
