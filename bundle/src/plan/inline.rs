//! Makes a function's schedule: inlines its calls, and checks and resolves every operand.

use std::ops::Range;

use cer_kernels::{Conversion, Modulus};

use super::collective::{Collective, Exchange, Group, Message};
use super::hazards::Hazards;
use super::schedule::Sizes;
use super::{Action, Body, Call, Function, InvalidPlan, Kernel, Op, Operand, PlainRef, Plan, Segment, Space, require};
use super::{Block, Job, Launch, Place, Region, Row, Schedule, Work};
use crate::Basis;
use crate::hashed::HashMap;

const MAX_CALL_DEPTH: usize = 200;

/// Function number `main`, as `rank` runs it.
pub(super) fn run(plan: &Plan, main: usize, sizes: &Sizes, rank: usize) -> Result<Schedule, InvalidPlan> {
    let schedule = Schedule::empty(plan, sizes)?;
    let arguments = schedule.arguments.clone();
    let results = schedule.results.clone();
    let hazards = Hazards::new(&arguments);
    let scope = Scope { arguments, results, plaintexts: Vec::new(), frame: schedule.frame };
    let mut builder = Builder { plan, rank, schedule, hazards, conversions: HashMap::default() };
    builder.inline(main, &scope, 0)?;
    require(scope.results.iter().all(|block| builder.hazards.is_written(block)), "a result is never written")?;
    Ok(builder.schedule)
}

/// What the spaces of one call stand for.
struct Scope {
    arguments: Vec<Block>,
    results: Vec<Block>,
    plaintexts: Vec<Block>,
    frame: Block,
}

struct Builder<'a> {
    plan: &'a Plan,
    rank: usize,
    schedule: Schedule,
    hazards: Hazards,
    conversions: HashMap<(Vec<Modulus>, Vec<Modulus>, bool), usize>,
}

fn out_of_bounds() -> InvalidPlan {
    InvalidPlan("an index is out of bounds".into())
}

fn item<T>(items: &[T], index: u32) -> Result<&T, InvalidPlan> {
    items.get(index as usize).ok_or_else(out_of_bounds)
}

impl Builder<'_> {
    fn inline(&mut self, index: usize, scope: &Scope, depth: usize) -> Result<(), InvalidPlan> {
        let plan = self.plan;
        for step in &plan.functions[index].steps {
            item(&plan.sites, step.site)?;
            let (kernel, mut work) = match &step.action {
                Action::Call(call) => {
                    require(depth < MAX_CALL_DEPTH, "its calls nest too deeply")?;
                    let inner = self.enter(scope, call, item(&plan.functions[..index], call.function)?)?;
                    self.inline(call.function as usize, &inner, depth + 1)?;
                    continue;
                }
                Action::Limbs { kernel, segments } => {
                    let Kernel::Limbs(body) = item(&plan.kernels, *kernel)? else { return Err(out_of_bounds()) };
                    let mut rows = Vec::new();
                    for segment in segments {
                        self.add_rows(scope, body, segment, &mut rows)?;
                    }
                    require(!rows.is_empty(), "a launch is empty")?;
                    rows.sort_by_key(|row| row.prime);
                    (*kernel as usize, Work::Rows(rows))
                }
                Action::Convert { kernel, conversions } => {
                    let &Kernel::Convert { sources, exact } = item(&plan.kernels, *kernel)? else {
                        return Err(out_of_bounds());
                    };
                    require(!conversions.is_empty(), "a launch is empty")?;
                    let jobs = conversions.iter().map(|transfer| self.job(scope, transfer, sources as usize, exact));
                    (*kernel as usize, Work::Jobs(jobs.collect::<Result<_, _>>()?))
                }
                Action::Collective { kernel, collective } => {
                    let Kernel::Collective = item(&plan.kernels, *kernel)? else { return Err(out_of_bounds()) };
                    (*kernel as usize, Work::Collective(self.group(scope, collective)?))
                }
            };
            let after = self.hazards.order(self.schedule.launches().len(), &plan.kernels[kernel], &mut work)?;
            self.schedule.push(Launch { kernel, work, after, site: step.site as usize });
        }
        Ok(())
    }

    fn enter(&self, scope: &Scope, call: &Call, callee: &Function) -> Result<Scope, InvalidPlan> {
        let blocks = |operands: &[Operand], sizes: &[u32]| {
            require(operands.len() == sizes.len(), "a call has the wrong number of buffers")?;
            let blocks = operands.iter().zip(sizes).map(|(operand, &limbs)| self.block(scope, operand, limbs as usize));
            blocks.collect::<Result<Vec<_>, _>>()
        };
        Ok(Scope {
            arguments: blocks(&call.arguments, &callee.arguments)?,
            results: blocks(&call.results, &callee.results)?,
            plaintexts: call.plaintexts.iter().map(|&plain| self.plaintext(scope, plain)).collect::<Result<_, _>>()?,
            frame: scope.frame.part(call.frame as usize, callee.frame as usize).ok_or_else(out_of_bounds)?,
        })
    }

    fn plaintext(&self, scope: &Scope, plain: PlainRef) -> Result<Block, InvalidPlan> {
        match plain {
            PlainRef::Global(index) => item(self.schedule.plaintexts(), index).copied(),
            PlainRef::Parameter(index) => item(&scope.plaintexts, index).copied(),
        }
    }

    fn block(&self, scope: &Scope, operand: &Operand, limbs: usize) -> Result<Block, InvalidPlan> {
        let whole = match operand.space {
            Space::Frame => scope.frame,
            Space::Argument(index) => *item(&scope.arguments, index)?,
            Space::Result(index) => *item(&scope.results, index)?,
            Space::Key(index) => *item(self.schedule.keys(), index)?,
            Space::Plain(plain) => self.plaintext(scope, plain)?,
        };
        whole.part(operand.limb as usize, limbs).ok_or_else(out_of_bounds)
    }

    /// One place for each of `primes`. Only [`Op::Plain`] and [`Op::Weighted`] know how to read a plaintext, and only an
    /// [`Op::Gather`] has an automorphism.
    fn places(
        &self,
        scope: &Scope,
        primes: &Range<u32>,
        operand: &Operand,
        op: Option<&Op>,
    ) -> Result<Vec<Place>, InvalidPlan> {
        require(!primes.is_empty() && primes.end as usize <= self.plan.primes.len(), "a prime is out of bounds")?;
        let block = self.block(scope, operand, primes.len())?;
        let galois = operand.galois;
        let plain = matches!(op, Some(Op::Plain(_) | Op::Weighted(_)));
        let gathers = matches!(op, Some(Op::Gather(_)));
        require(gathers || galois == 1, "an automorphism is not a gather's")?;
        require(plain == (block.region == Region::Plaintexts), "a plaintext is read as something else")?;
        require(galois % 2 == 1 && galois < 2 << self.plan.log_n, "an automorphism is not one")?;
        let shift = self.plan.log_n - block.words.ilog2();
        Ok(block.offsets().map(|offset| Place { region: block.region, offset, shift, galois, summed: false }).collect())
    }

    fn add_rows(&self, scope: &Scope, body: &Body, segment: &Segment, rows: &mut Vec<Row>) -> Result<(), InvalidPlan> {
        let Segment { primes, operands, scalars } = segment;
        require(operands.len() == body.accesses().count(), "a launch has the wrong number of operands")?;
        require(scalars.len() == body.scalars(), "a launch has the wrong number of scalars")?;
        let columns = body.accesses().zip(operands);
        let columns = columns.map(|(op, operand)| self.places(scope, primes, operand, Some(op)));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for (at, prime) in primes.clone().enumerate() {
            let q = self.plan.primes[prime as usize];
            let scalars = scalars.iter().map(|words| words.get(at).copied().filter(|&word| word < q));
            rows.push(Row {
                prime: prime as usize,
                operands: columns.iter().map(|column| column[at]).collect(),
                scalars: scalars.collect::<Option<_>>().ok_or_else(|| InvalidPlan("a scalar is no residue".into()))?,
            });
        }
        Ok(())
    }

    fn job(&mut self, scope: &Scope, transfer: &super::Transfer, most: usize, exact: bool) -> Result<Job, InvalidPlan> {
        let side = |spans: &[(Range<u32>, Operand)]| {
            let mut primes = Vec::new();
            let mut places = Vec::new();
            for (range, operand) in spans {
                places.extend(self.places(scope, range, operand, None)?);
                primes.extend(range.clone().map(|prime| self.schedule.primes()[prime as usize]));
            }
            Ok::<_, InvalidPlan>((primes, places))
        };
        let (from, sources) = side(&transfer.from)?;
        let (to, targets) = side(&transfer.to)?;
        let fits = (1..=most).contains(&from.len()) && (1..=self.plan.primes.len()).contains(&to.len());
        require(fits, "a conversion does not fit its kernel")?;
        let table = &mut self.schedule.conversions;
        let conversion = *self.conversions.entry((from, to, exact)).or_insert_with_key(|(from, to, exact)| {
            table.push(Conversion::new(from.clone(), to.clone(), *exact));
            table.len() - 1
        });
        Ok(Job { conversion, sources, targets })
    }

    fn group(&self, scope: &Scope, collective: &Collective) -> Result<Group, InvalidPlan> {
        collective.check(self.rank, self.plan.ranks.len())?;
        let Collective { communicator, members, exchanges } = collective;
        let known = Basis::range(0..self.plan.primes.len().min(Basis::CAPACITY));
        let mut messages = Vec::new();
        for &Exchange { pattern, primes, from, to } in exchanges {
            require(known.covers(primes), "a prime is out of bounds")?;
            let sizes = pattern.sizes(primes.len(), self.rank, communicator.len());
            let side = |operand: Option<Operand>, limbs: usize| {
                require(operand.is_some() == (limbs > 0), "a collective has the wrong buffers")?;
                let places = operand.map(|operand| self.places(scope, &(0..limbs as u32), &operand, None));
                let places = places.transpose()?.unwrap_or_default();
                require(places.iter().all(|place| place.region == Region::Pool), "a key leaves its device")?;
                Ok::<_, InvalidPlan>(places)
            };
            let sources = side(from, sizes[0])?;
            let targets = side(to, sizes[1])?;
            let limbs = sizes.into_iter().filter(|&limbs| limbs > 0).fold(primes.len(), usize::min);
            let [from, to] = [&sources, &targets].map(|places| places.first().map(|place| place.offset));
            messages.push(Message {
                pattern,
                primes,
                words: limbs * self.schedule.stride(),
                from,
                to,
                sources,
                targets,
            });
        }
        Ok(Group { communicator: communicator.clone(), members: members.clone(), messages })
    }
}
