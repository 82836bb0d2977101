//! From the limb IR to the plan: buffers get addresses, views are cut into runs, and equal bodies share a kernel.

use std::ops::Range;

use cer_bundle::Basis;
use cer_bundle::hashed::HashMap;
use cer_bundle::plan::{self, Action, Collective, Exchange, Kernel, PlainSize, Plan, Rank, Segment, Space, Transfer};
use rayon::prelude::*;

use super::exchanges::Calls;
use super::pool::{self, Placement};
use super::project::{Local, Projector, order};
use super::{Address, Function, Module, Source, Task, View, Work};
use crate::split::Spread;

/// `keys` has the number of limbs in each key, and `plaintexts` the primes and the shift of each plaintext.
pub fn to_plan(module: &Module, keys: &[u32], plaintexts: &[(Basis, u32)], reuse: bool) -> Plan {
    let plan = Plan {
        log_n: module.parameters.log_n,
        primes: order(module).into_iter().map(|prime| module.parameters.primes[prime]).collect(),
        keys: keys.into(),
        plaintexts: plaintexts.iter().map(|&(basis, shift)| PlainSize { limbs: basis.len() as u32, shift }).collect(),
        ..Plan::default()
    };
    let mut writer = Writer { module, plan, kernels: HashMap::default(), sites: HashMap::default() };
    if module.devices == 1 {
        let none = HashMap::default();
        writer.device(place(module.functions.iter().map(|function| Some((function, &none))), reuse));
        return writer.plan;
    }
    let bases: Vec<_> = plaintexts.iter().map(|plain| plain.0).collect();
    let project = |device| {
        let projector = Projector::new(module, device);
        let locals = projector.functions();
        (projector.rank(&locals, keys.len(), &bases), locals)
    };
    // A device's functions are large, so no more are held than there are threads to work on them.
    for devices in Vec::from_iter(0..module.devices).chunks(rayon::current_num_threads()) {
        let (ranks, locals): (Vec<_>, Vec<_>) = devices.par_iter().copied().map(project).unzip();
        let placed: Vec<_> = locals.par_iter().map(|locals| place(locals.iter().map(Local::parts), reuse)).collect();
        for (rank, functions) in ranks.into_iter().zip(placed) {
            writer.device(functions);
            writer.plan.ranks.push(Rank { main: writer.plan.functions.len() as u32 - 1, ..rank });
        }
        locals.into_par_iter().for_each(drop);
    }
    writer.plan.functions.push(signature(&module.functions[module.functions.len() - 1]));
    writer.plan
}

/// A function, and the calls of NCCL for each step that is a collective.
type Parts<'a> = (&'a Function, &'a HashMap<usize, Calls>);

impl Local {
    fn parts(local: &Option<Self>) -> Option<Parts<'_>> {
        local.as_ref().map(|local| (&local.function, &local.collectives))
    }
}

/// The functions of one device.
fn place<'a>(functions: impl Iterator<Item = Option<Parts<'a>>>, reuse: bool) -> Vec<Option<Placed<'a>>> {
    let mut frames = Vec::new();
    let each = |parts: Option<Parts<'a>>| {
        let placed = parts.map(|(function, collectives)| Placed {
            function,
            collectives,
            placement: pool::place(function, &frames, reuse),
        });
        frames.push(placed.as_ref().map_or(0, |placed| placed.placement.size));
        placed
    };
    functions.map(each).collect()
}

fn signature(function: &Function) -> plan::Function {
    let sizes = |ports: &[(Basis, Spread)]| ports.iter().map(|port| port.0.len() as u32).collect();
    let name = function.name.clone();
    let arguments = sizes(&function.arguments);
    let results = sizes(&function.results);
    plan::Function { name, arguments, results, ..plan::Function::default() }
}

struct Writer<'a> {
    module: &'a Module,
    plan: Plan,
    kernels: HashMap<Kernel, u32>,
    sites: HashMap<String, u32>,
}

impl Writer<'_> {
    fn device(&mut self, functions: Vec<Option<Placed>>) {
        let plan = &mut self.plan;
        let mut numbers = Vec::new();
        for placed in functions {
            numbers.push(plan.functions.len() as u32);
            let Some(placed) = placed else { continue };
            let mut steps = Vec::new();
            for (at, step) in placed.function.steps.iter().enumerate().filter(|(_, step)| !step.is_empty()) {
                let action = placed.action(at, &numbers, |kernel| intern(&mut self.kernels, &mut plan.kernels, kernel));
                let site = intern(&mut self.sites, &mut plan.sites, self.module.sites[step.site.index()].clone());
                steps.push(plan::Step { action, site });
            }
            plan.functions.push(plan::Function {
                frame: placed.placement.size as u32,
                steps,
                ..signature(placed.function)
            });
        }
    }
}

fn intern<T: Clone + Eq + std::hash::Hash>(known: &mut HashMap<T, u32>, all: &mut Vec<T>, item: T) -> u32 {
    *known.entry(item).or_insert_with_key(|item| {
        all.push(item.clone());
        all.len() as u32 - 1
    })
}

struct Placed<'a> {
    function: &'a Function,
    collectives: &'a HashMap<usize, Calls>,
    placement: Placement,
}

fn narrow(range: Range<usize>) -> Range<u32> {
    range.start as u32..range.end as u32
}

impl Placed<'_> {
    /// `numbers` has the plan's number for each earlier function.
    fn action(&self, step: usize, numbers: &[u32], kernel: impl FnOnce(Kernel) -> u32) -> Action {
        let start = |view: &View| view.limbs().iter().next().map(|prime| self.operand(view, prime, 1));
        // A device may hold no limb of what a call takes or gives.
        let passed = |view: &View| start(view).unwrap_or(plan::Operand { space: Space::Frame, limb: 0, galois: 1 });
        match &self.function.steps[step].work {
            Work::Tasks(tasks) => Action::Limbs {
                kernel: kernel(Kernel::Limbs(tasks[0].body.clone())),
                segments: tasks.iter().flat_map(|task| self.segments(task)).collect(),
            },
            Work::Convert { exact, conversions } => {
                let sources = conversions.iter().map(|(from, _)| from.limbs().len() as u32).fold(0, u32::max);
                let transfer = |(from, to): &(View, _)| Transfer {
                    from: self.runs(from),
                    to: self.runs(&self.function.view(*to)),
                };
                let conversions = conversions.iter().map(transfer).collect();
                Action::Convert { kernel: kernel(Kernel::Convert { sources, exact: *exact }), conversions }
            }
            Work::Collective(_) => {
                let Calls { communicator, members, exchanges } = &self.collectives[&step];
                let exchange = |&(pattern, primes, [ref from, ref to]): &(_, _, [View; 2])| Exchange {
                    pattern,
                    primes,
                    from: start(from),
                    to: start(to),
                };
                let communicator = communicator.clone();
                let members = members.clone();
                let exchanges = exchanges.iter().map(exchange).collect();
                Action::Collective {
                    kernel: kernel(Kernel::Collective),
                    collective: Collective { communicator, members, exchanges },
                }
            }
            Work::Call { function, arguments, results, plaintexts } => Action::Call(plan::Call {
                function: numbers[*function],
                arguments: arguments.iter().map(passed).collect(),
                results: results.iter().map(|&buffer| passed(&self.function.view(buffer))).collect(),
                plaintexts: plaintexts.clone(),
                frame: self.placement.frames[step] as u32,
            }),
        }
    }

    fn operand(&self, view: &View, prime: usize, galois: u32) -> plan::Operand {
        let Address { space, first, layout } = match view.0.iter().find(|piece| piece.0.contains(prime)) {
            Some(&(_, Source::Fixed(address))) => address,
            Some(&(_, Source::Buffer(id))) => {
                let buffer = &self.function.buffers[id.index()];
                let first = self.placement.buffers[id.index()];
                buffer.home.unwrap_or(Address { space: Space::Frame, first, layout: buffer.limbs })
            }
            None => unreachable!("a view has its task's limbs"),
        };
        plan::Operand { space, limb: (first + layout.position(prime)) as u32, galois }
    }

    /// The view's runs of limbs, in the order of their primes.
    fn runs(&self, view: &View) -> Vec<(Range<u32>, plan::Operand)> {
        let mut ranges: Vec<_> = view.0.iter().flat_map(|piece| piece.0.ranges()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.into_iter().map(|range| (narrow(range.clone()), self.operand(view, range.start, 1))).collect()
    }

    fn segments(&self, task: &Task) -> Vec<Segment> {
        let pieces = task.operands.iter().flat_map(|operand| &operand.view.0);
        let mut cuts: Vec<_> =
            pieces.flat_map(|piece| piece.0.ranges()).flat_map(|range| [range.start, range.end]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let segment = |primes: Range<usize>| Segment {
            operands: task
                .operands
                .iter()
                .map(|operand| self.operand(&operand.view, primes.start, operand.galois))
                .collect(),
            scalars: task
                .scalars
                .iter()
                .map(|words| words[task.limbs.position(primes.start)..][..primes.len()].into())
                .collect(),
            primes: narrow(primes),
        };
        cuts.windows(2)
            .map(|pair| pair[0]..pair[1])
            .filter(|primes| task.limbs.contains(primes.start))
            .map(segment)
            .collect()
    }
}
