//! Chooses the ring, the scale and the primes: the smallest ring, and in it the smallest scale, that keep every promise.

use cer_bundle::{Basis, ClientSpec, Level, secure_bits};
use cer_kernels::{MAX_LOG_N, MIN_LOG_N};

use crate::ckks::chain::{Chain, Demand, MAX_SCALE_BITS, MIN_SCALE_BITS, Primes, SCALE_STEP};
use crate::ckks::noise::Model;
use crate::ckks::{Module, lazy_moddown, levels};
use crate::pack::{self, Packing, Refusal};
use crate::promise::{Judge, Verdict};
use crate::tensor::{Diagnostic, Input, RANGE_SLACK, ValueId};
use crate::{Options, Pass};

const SMALLEST_SECURE_LOG_N: u32 = 12;
/// Scales six steps apart need the same terminals, so if none of six fits the ring, no larger one does.
const SCALES_TO_TRY: u32 = 6;
/// Spare bits at level 0, for a scale that is not quite its nominal size, and for new weights under old keys.
const HEADROOM: f64 = 2.5;
/// What lies between the elements may grow this much larger than they, before clearing it is worth a try.
const CLUTTER: f64 = 1e9;

/// A levelled program with its chain.
pub struct Choice {
    pub packing: Packing,
    /// The module after packing, and after its levels were set.
    pub earlier: [Module; 2],
    pub chain: Chain,
    pub verdict: Verdict,
}

pub struct Selector<'a> {
    pub judge: Judge<'a>,
    pub sites: &'a [String],
    pub options: &'a Options,
}

pub enum Failure {
    /// A larger ring may do.
    Ring(Diagnostic),
    /// No scale will do, but closer approximations may.
    Precision(Diagnostic),
    Final(Diagnostic),
}

impl From<Failure> for Diagnostic {
    fn from((Failure::Ring(error) | Failure::Precision(error) | Failure::Final(error)): Failure) -> Self {
        error
    }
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
    pub fn choose(&self) -> Result<Choice, Failure> {
        let first = self.search(false);
        let cluttered = |choice: &Choice| {
            let outputs = choice.verdict.bounds.iter().zip(&choice.packing.outputs).zip(&self.judge.program.outputs);
            outputs.into_iter().any(|((bound, port), output)| {
                bound.content * port.factor.abs() > CLUTTER * bound.magnitude.max(output.within)
            })
        };
        if first.as_ref().map_or_else(|failure| matches!(failure, Failure::Final(_)), |choice| !cluttered(choice)) {
            return first;
        }
        let size = |choice: &Choice| choice.chain.parameters.primes.len() << choice.chain.parameters.log_n;
        match (first, self.search(true)) {
            (Ok(first), Ok(tidy)) if size(&tidy) < size(&first) => Ok(tidy),
            (Err(_), Ok(tidy)) => Ok(tidy),
            (first, _) => first,
        }
    }

    fn search(&self, tidy: bool) -> Result<Choice, Failure> {
        let Options { log_n, compatible, insecure_test_ring, .. } = self.options;
        let smallest = if *insecure_test_ring { MIN_LOG_N } else { SMALLEST_SECURE_LOG_N };
        let fixed = compatible.as_ref().map(|client| client.parameters.log_n).or(*log_n);
        if let Some(fixed) =
            fixed.filter(|fixed| !(smallest..=MAX_LOG_N).contains(fixed) || log_n.is_some_and(|n| n != *fixed))
        {
            let message = format!("a ring of 2^{fixed} cannot be used here");
            let help = format!("secure rings go from 2^12 to 2^{MAX_LOG_N}; leave out `--log-n`");
            return Err(Failure::Final(Diagnostic::plain(message).help(help)));
        }
        let (mut log_n, mut scale_bits) = (fixed.unwrap_or(smallest), MIN_SCALE_BITS);
        loop {
            match self.attempt(log_n, tidy, &mut scale_bits) {
                Err(Failure::Ring(_)) if fixed.is_none() && log_n < MAX_LOG_N => log_n += 1,
                Err(Failure::Ring(error)) if self.options.log_n.is_some() => {
                    let help = "leave out `--log-n`, and the compiler picks a ring that is large enough";
                    return Err(Failure::Ring(error.help(help)));
                }
                done => return done,
            }
        }
    }

    /// `scale_bits` comes in as a lower bound from the smaller rings, and goes out as one for the larger.
    fn attempt(&self, log_n: u32, tidy: bool, scale_bits: &mut u32) -> Result<Choice, Failure> {
        let _span = tracing::debug_span!("ring", log_n).entered();
        let mut packing = pack::pack(self.judge.program, self.judge.ranges, self.sites, 1 << (log_n - 1), tidy)
            .map_err(|refusal| match refusal {
                Refusal::TooLarge(error) => Failure::Ring(error),
                Refusal::Unsupported(error) => Failure::Final(error),
            })?;
        let packed = packing.module.clone();
        let ties = packing.ties();
        levels::run(&mut packing.module, &ties).map_err(|result| Failure::Final(self.not_like(&packing, result)))?;
        let earlier = [packed, packing.module.clone()];
        lazy_moddown::run(&mut packing.module, self.options.runs(Pass::Hoisting));
        let (chain, verdict) = match &self.options.compatible {
            Some(client) => self.reuse(&packing, client).map_err(Failure::Precision)?,
            None => self.fit(&packing, log_n, scale_bits)?,
        };
        Ok(Choice { packing, earlier, chain, verdict })
    }

    fn fit(&self, packing: &Packing, log_n: u32, scale_bits: &mut u32) -> Result<(Chain, Verdict), Failure> {
        let limit = if self.options.insecure_test_ring { 30.0 * Basis::CAPACITY as f64 } else { secure_bits(log_n) };
        let mut demand = demand(&packing.module, 0, 0.0, limit);
        let depth = demand.switches.len() - 1;
        let too_deep = |scale_bits| Failure::Ring(self.too_deep(&packing.module, log_n, limit, depth, scale_bits));

        // An error shrinks with the scale, but faster while it is large, not while a small constant still rounds to
        // zero, and not once float64 or the approximations set it.
        let nominal = |scale_bits| self.judge.judge(packing, &Model::nominal(log_n, depth + 1, scale_bits));
        let (mut before, mut floor) = (f64::INFINITY, None);
        let mut verdict = loop {
            if depth as f64 * f64::from(*scale_bits) + 50.0 > limit {
                return Err(too_deep(*scale_bits));
            }
            let verdict = nominal(*scale_bits);
            tracing::debug!(
                "at {scale_bits} bits and depth {depth}, the error is {:.2e} of the promise",
                verdict.excess
            );
            if verdict.excess <= 1.0 {
                break verdict;
            }
            if *scale_bits == MAX_SCALE_BITS || verdict.excess >= 0.9 * before {
                let floor = floor.get_or_insert_with(|| nominal(MAX_SCALE_BITS));
                if floor.excess > 1.0 {
                    return Err(Failure::Precision(self.too_precise(floor)));
                }
            }
            let steps = (libm::log2(verdict.excess) / f64::from(SCALE_STEP)).clamp(1.0, 3.0) as u32;
            (before, *scale_bits) = (verdict.excess, (*scale_bits + steps * SCALE_STEP).min(MAX_SCALE_BITS));
        };

        let primes = Primes::new(log_n);
        let (mut bits, mut misfits) = (*scale_bits, 0);
        while bits <= MAX_SCALE_BITS && misfits < SCALES_TO_TRY {
            (demand.scale_bits, demand.base_bits) = (bits, verdict.base_bits(bits.into()) + HEADROOM);
            match primes.cheapest(&demand, &self.options.machine) {
                Some(chain) => match self.judge.judge(packing, &Model::new(&chain)) {
                    real if real.excess <= 1.0 && holds(&chain, &real) => {
                        return Ok(self.trim(packing, &primes, demand, chain, real));
                    }
                    real if real.excess <= 1.0 => verdict = real,
                    _ => {}
                },
                None => misfits += 1,
            }
            bits += SCALE_STEP;
        }
        Err(too_deep(*scale_bits))
    }

    /// A linear program's true noise may be so far below its worst case that a smaller scale will do.
    fn trim(
        &self,
        packing: &Packing,
        primes: &Primes,
        demand: Demand,
        chain: Chain,
        loose: Verdict,
    ) -> (Chain, Verdict) {
        let Some(verdict) = self.judge.tighten(packing, &Model::new(&chain), &loose) else { return (chain, loose) };
        let spare = (-libm::log2(verdict.excess) - 1.0) as u32 / SCALE_STEP * SCALE_STEP;
        let scale_bits = demand.scale_bits.saturating_sub(spare).max(MIN_SCALE_BITS);
        let smaller = || {
            let demand =
                Demand { scale_bits, base_bits: verdict.base_bits(scale_bits.into()) + HEADROOM, ..demand.clone() };
            let smaller = primes.cheapest(&demand, &self.options.machine)?;
            (smaller.parameters.primes.len() < chain.parameters.primes.len()).then_some(())?;
            let verdict = self.judge.tighten(
                packing,
                &Model::new(&smaller),
                &self.judge.judge(packing, &Model::new(&smaller)),
            )?;
            (verdict.excess <= 1.0 && holds(&smaller, &verdict)).then_some((smaller, verdict))
        };
        (scale_bits < demand.scale_bits).then(smaller).flatten().unwrap_or((chain, verdict))
    }

    /// The chain of an existing client, if it keeps the promise.
    fn reuse(&self, packing: &Packing, client: &ClientSpec) -> Result<(Chain, Verdict), Diagnostic> {
        let mut digits: Vec<Basis> = Vec::new();
        for &digit in client.keys.iter().flat_map(|key| &key.digits) {
            let (same, others): (Vec<_>, _) = digits.into_iter().partition(|&other| !(other & digit).is_empty());
            digits = [others, vec![same.into_iter().chain([digit]).collect()]].concat();
        }
        let chain = Chain { parameters: client.parameters.clone(), digits };
        if demand(&packing.module, 0, 0.0, 0.0).switches.len() > chain.parameters.levels.len() {
            return Err(incompatible("the program needs more levels than its keys have"));
        }
        let verdict = self.judge.judge(packing, &Model::new(&chain));
        let verdict = self.judge.tighten(packing, &Model::new(&chain), &verdict).unwrap_or(verdict);
        if verdict.excess > 1.0 || !holds(&chain, &verdict) {
            let name = &self.judge.program.outputs[verdict.worst].name;
            return Err(incompatible(&format!("its parameters cannot keep the promise of `{name}`")));
        }
        Ok((chain, verdict))
    }

    fn not_like(&self, packing: &Packing, result: usize) -> Diagnostic {
        let owners = self.judge.program.outputs.iter().zip(&packing.outputs);
        let mut owners = owners.flat_map(|(output, port)| std::iter::repeat_n(output, port.layout.ciphertexts));
        let output = owners.nth(result).expect("each result is an output's");
        let message = format!(
            "`{}` would need a bootstrap to get back to its input's level, and this version of cer has none",
            output.name
        );
        let help = "only add to a `like` input; or leave out `like`, and let the client encrypt the result again";
        self.judge.program.error(output.origin, message).help(help)
    }

    fn too_precise(&self, verdict: &Verdict) -> Diagnostic {
        let (program, bound) = (self.judge.program, verdict.bounds[verdict.worst]);
        let output = &program.outputs[verdict.worst];
        let message = format!("`{}` cannot be promised within {:e}", output.name, output.within);
        let error = program.error(program[output.value].origin, message);
        let narrow = |input: &&Input| {
            let widths = input.hi.zip(&input.lo, |hi, lo| hi - lo - RANGE_SLACK * hi.abs());
            input.secret && input.hi != input.lo && widths.max() < 0.0
        };
        let error = program.inputs.iter().filter(narrow).fold(error, |error, Input { name, .. }| {
            error.note(format_args!("`{name}` may pass each end by a millionth of it, which is more than its whole range; subtract its offset before encrypting"))
        });
        let remedy = match self.judge.calibration {
            Some(_) => "narrow the ranges with `assume`",
            None => "narrow the ranges with `assume`, or give `--calibrate` some sample inputs",
        };
        if !bound.error.is_finite() || bound.error <= output.within {
            return error.note("at any scale, the errors on the way to it may grow out of bounds").help(remedy);
        }
        let note =
            format!("it may reach {:.3e}, and at any scale it may be off by {:.1e}", bound.magnitude, bound.error);
        error.note(note).help(format!("write `within {:.1e}` or more, or {remedy}", 2.0 * bound.error))
    }

    /// Points at the product that first takes more levels than the ring holds, or else at the last.
    fn too_deep(&self, module: &Module, log_n: u32, limit: f64, depth: usize, scale_bits: u32) -> Diagnostic {
        let held = ((limit / f64::from(scale_bits)) as usize).saturating_sub(2);
        let main = module.main();
        let product =
            main.nodes.iter().find(|node| node.ty.wide && node.ty.level.index() <= depth.saturating_sub(held).max(1));
        let message = format!("this is too deep or too large for a secure ring of 2^{log_n}");
        let error = match product.or(main.nodes.last()) {
            Some(node) => self.judge.program.error(self.judge.program[ValueId::new(node.site.index())].origin, message),
            None => Diagnostic::plain(message),
        };
        let note = format!(
            "its {depth} levels of at least {scale_bits} bits, its outputs and its keys must share {limit} bits"
        );
        error.note(note).help("multiply fewer times in a row, narrow the input ranges, or allow a larger `within`")
    }
}

fn holds(chain: &Chain, verdict: &Verdict) -> bool {
    let parameters = &chain.parameters;
    parameters.bits(parameters.window(Level(0))) >= verdict.base_bits(parameters.scale(Level(0)).bits())
}

pub fn incompatible(cause: &str) -> Diagnostic {
    Diagnostic::plain(format!("this program cannot be made compatible with that client: {cause}"))
        .help("compile without `--compatible`, and make new keys")
}
