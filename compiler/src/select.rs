//! Chooses the ring, the scale and the primes: the smallest ring, and in it the smallest scale, that keep every promise.

use cer_bundle::{Basis, ClientSpec, Level, secure_bits};
use cer_kernels::{MAX_LOG_N, MIN_LOG_N};

use crate::ckks::chain::{Chain, Demand, MAX_SCALE_BITS, MIN_SCALE_BITS, Primes, SCALE_STEP};
use crate::ckks::noise::Model;
use crate::ckks::{Module, lazy_moddown, levels};
use crate::pack::{self, Packing, Refusal};
use crate::promise::{self, Bound};
use crate::tensor::{Diagnostic, Program, Range, ValueId};
use crate::{Options, Pass};

const SMALLEST_SECURE_LOG_N: u32 = 12;
/// Scales six steps apart need the same terminals, so if none of six fits the ring, no larger one does.
const SCALES_TO_TRY: u32 = 6;
/// What lies between the elements may grow this much larger than they, before clearing it is worth a try.
const CLUTTER: f64 = 1e9;

/// A levelled program with its chain.
pub struct Choice {
    pub packing: Packing,
    /// The module after packing, and after its levels were set.
    pub earlier: [Module; 2],
    pub chain: Chain,
    pub bounds: Vec<Bound>,
}

pub struct Selector<'a> {
    pub program: &'a Program,
    pub ranges: &'a [Range],
    pub sites: &'a [String],
    pub options: &'a Options,
}

enum Failure {
    /// A larger ring may do.
    Ring(Diagnostic),
    Final(Diagnostic),
}

/// What a levelled module asks of its chain, but for the sizes.
pub fn demand(module: &Module, scale_bits: u32, base_bits: f64, limit: f64) -> Demand {
    let main = module.main();
    let mut switches = vec![0; main.nodes.iter().map(|node| node.ty.level.index() + 1).max().unwrap_or(1)];
    main.nodes.iter().filter(|node| node.op.switches_key()).for_each(|node| switches[node.ty.level.index()] += 1);
    let inputs = main.nodes[..main.parameters].iter().map(|node| node.ty.level).collect();
    Demand { switches, inputs, scale_bits, base_bits, limit }
}

impl Selector<'_> {
    pub fn choose(&self) -> Result<Choice, Diagnostic> {
        let first = self.search(false);
        let cluttered = |choice: &Choice| {
            let outputs = choice.bounds.iter().zip(&choice.packing.outputs).zip(&self.program.outputs);
            outputs.into_iter().any(|((bound, port), output)| {
                bound.content * port.factor.abs() > CLUTTER * bound.magnitude.max(output.within)
            })
        };
        if first.as_ref().is_ok_and(|choice| !cluttered(choice)) {
            return first;
        }
        let size = |choice: &Choice| choice.chain.parameters.primes.len() << choice.chain.parameters.log_n;
        match (first, self.search(true)) {
            (Ok(first), Ok(tidy)) if size(&tidy) < size(&first) => Ok(tidy),
            (Err(_), Ok(tidy)) => Ok(tidy),
            (first, _) => first,
        }
    }

    fn search(&self, tidy: bool) -> Result<Choice, Diagnostic> {
        let Options { log_n, compatible, insecure_test_ring, .. } = self.options;
        let smallest = if *insecure_test_ring { MIN_LOG_N } else { SMALLEST_SECURE_LOG_N };
        let fixed = compatible.as_ref().map(|client| client.parameters.log_n).or(*log_n);
        if let Some(fixed) =
            fixed.filter(|fixed| !(smallest..=MAX_LOG_N).contains(fixed) || log_n.is_some_and(|n| n != *fixed))
        {
            let message = format!("a ring of 2^{fixed} cannot be used here");
            return Err(Diagnostic::plain(message)
                .help(format!("secure rings go from 2^12 to 2^{MAX_LOG_N}; leave out `--log-n`")));
        }
        let (mut log_n, mut scale_bits) = (fixed.unwrap_or(smallest), MIN_SCALE_BITS);
        loop {
            match self.attempt(log_n, tidy, &mut scale_bits) {
                Ok(choice) => return Ok(choice),
                Err(Failure::Ring(_)) if fixed.is_none() && log_n < MAX_LOG_N => log_n += 1,
                Err(Failure::Ring(error)) if self.options.log_n.is_some() => {
                    return Err(error.help("leave out `--log-n`, and the compiler picks a ring that is large enough"));
                }
                Err(Failure::Ring(error) | Failure::Final(error)) => return Err(error),
            }
        }
    }

    /// `scale_bits` comes in as a lower bound from the smaller rings, and goes out as one for the larger.
    fn attempt(&self, log_n: u32, tidy: bool, scale_bits: &mut u32) -> Result<Choice, Failure> {
        let _span = tracing::debug_span!("ring", log_n).entered();
        let mut packing =
            pack::pack(self.program, self.sites.into(), 1 << (log_n - 1), tidy).map_err(|refusal| match refusal {
                Refusal::TooLarge(error) => Failure::Ring(error),
                Refusal::Unsupported(error) => Failure::Final(error),
            })?;
        let packed = packing.module.clone();
        levels::run(&mut packing.module, Level(0));
        let earlier = [packed, packing.module.clone()];
        lazy_moddown::run(&mut packing.module, self.options.runs(Pass::Hoisting));
        let (chain, bounds) = match &self.options.compatible {
            Some(client) => self.reuse(&packing, client).map_err(Failure::Final)?,
            None => self.fit(&packing, log_n, scale_bits)?,
        };
        Ok(Choice { packing, earlier, chain, bounds })
    }

    fn bounds(&self, packing: &Packing, model: &Model) -> (Vec<Bound>, usize, f64) {
        let bounds = promise::bounds(self.program, self.ranges, packing, model);
        let (output, excess) = promise::worst(self.program, &bounds);
        (bounds, output, excess)
    }

    fn fit(&self, packing: &Packing, log_n: u32, scale_bits: &mut u32) -> Result<(Chain, Vec<Bound>), Failure> {
        let limit = if self.options.insecure_test_ring { 30.0 * Basis::CAPACITY as f64 } else { secure_bits(log_n) };
        let mut demand = demand(&packing.module, 0, 0.0, limit);
        let depth = demand.switches.len() - 1;
        let too_deep = |scale_bits| Failure::Ring(self.too_deep(&packing.module, log_n, limit, depth, scale_bits));

        // An error shrinks with the scale, but faster while it is large and not at all once float64 sets it.
        let mut before = f64::INFINITY;
        let mut bounds = loop {
            if depth as f64 * f64::from(*scale_bits) + 50.0 > limit {
                return Err(too_deep(*scale_bits));
            }
            let (bounds, output, excess) = self.bounds(packing, &Model::nominal(log_n, depth + 1, *scale_bits));
            if excess <= 1.0 && promise::base_bits(&bounds, 0.0) < f64::INFINITY {
                break bounds;
            }
            if *scale_bits == MAX_SCALE_BITS || excess > 0.9 * before || bounds[output].magnitude.is_infinite() {
                return Err(Failure::Final(self.too_precise(output, bounds[output])));
            }
            let steps = (libm::log2(excess) / f64::from(SCALE_STEP)).clamp(1.0, 3.0) as u32;
            (before, *scale_bits) = (excess, (*scale_bits + steps * SCALE_STEP).min(MAX_SCALE_BITS));
        };

        let primes = Primes::new(log_n);
        let scales = (0..SCALES_TO_TRY).map(|step| *scale_bits + step * SCALE_STEP);
        for scale_bits in scales.filter(|&bits| bits <= MAX_SCALE_BITS) {
            (demand.scale_bits, demand.base_bits) = (scale_bits, promise::base_bits(&bounds, scale_bits.into()) + 0.5);
            let Some(chain) = primes.cheapest(&demand, &self.options.machine) else { continue };
            let (real, _, excess) = self.bounds(packing, &Model::new(&chain.parameters, &chain.digits));
            if excess <= 1.0 && holds(&chain, &real) {
                return Ok((chain, real));
            }
            if excess <= 1.0 {
                bounds = real;
            }
        }
        Err(too_deep(*scale_bits))
    }

    /// The chain of an existing client, if it keeps the promise.
    fn reuse(&self, packing: &Packing, client: &ClientSpec) -> Result<(Chain, Vec<Bound>), Diagnostic> {
        let mut digits: Vec<Basis> = Vec::new();
        for &digit in client.keys.iter().flat_map(|key| &key.digits) {
            let (same, others): (Vec<_>, _) = digits.into_iter().partition(|&other| !(other & digit).is_empty());
            digits = [others, vec![same.into_iter().chain([digit]).collect()]].concat();
        }
        let chain = Chain { parameters: client.parameters.clone(), digits };
        if demand(&packing.module, 0, 0.0, 0.0).switches.len() > chain.parameters.levels.len() {
            return Err(incompatible("the program needs more levels than its keys have"));
        }
        let (bounds, output, excess) = self.bounds(packing, &Model::new(&chain.parameters, &chain.digits));
        if excess > 1.0 || !holds(&chain, &bounds) {
            return Err(incompatible(&format!(
                "its parameters cannot keep the promise of `{}`",
                self.program.outputs[output].name
            )));
        }
        Ok((chain, bounds))
    }

    fn too_precise(&self, output: usize, bound: Bound) -> Diagnostic {
        let output = &self.program.outputs[output];
        let message = format!("`{}` cannot be promised within {:e}", output.name, output.within);
        let error = self.program.error(self.program[output.value].origin, message);
        if !bound.error.is_finite() {
            return error.note("the bounds on its values overflow float64").help("narrow the input ranges");
        }
        let (magnitude, least) = (bound.magnitude, 2.0 * bound.error);
        let note =
            format!("it may reach {magnitude:.3e}, and float64's rounding alone may move it by {:.1e}", bound.error);
        error.note(note).help(format!("write `within {least:.1e}` or more, or narrow the input ranges"))
    }

    /// Points at the product that first takes more levels than the ring holds, or else at the last.
    fn too_deep(&self, module: &Module, log_n: u32, limit: f64, depth: usize, scale_bits: u32) -> Diagnostic {
        let held = ((limit / f64::from(scale_bits)) as usize).saturating_sub(2);
        let main = module.main();
        let product =
            main.nodes.iter().find(|node| node.ty.wide && node.ty.level.index() <= depth.saturating_sub(held).max(1));
        let message = format!("this is too deep or too large for a secure ring of 2^{log_n}");
        let error = match product.or(main.nodes.last()) {
            Some(node) => self.program.error(self.program[ValueId::new(node.site.index())].origin, message),
            None => Diagnostic::plain(message),
        };
        let note = format!(
            "its {depth} levels of at least {scale_bits} bits, its outputs and its keys must share {limit} bits"
        );
        error.note(note).help("multiply fewer times in a row, narrow the input ranges, or allow a larger `within`")
    }
}

fn holds(chain: &Chain, bounds: &[Bound]) -> bool {
    let parameters = &chain.parameters;
    parameters.bits(parameters.window(Level(0))) >= promise::base_bits(bounds, parameters.scale(Level(0)).bits())
}

pub fn incompatible(cause: &str) -> Diagnostic {
    Diagnostic::plain(format!("this program cannot be made compatible with that client: {cause}"))
        .help("compile without `--compatible`, and make new keys")
}
