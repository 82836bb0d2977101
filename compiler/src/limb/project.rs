//! One device's part of a module: the same steps, on its own limbs alone.
//!
//! The primes are numbered anew, so that those of each device of a team are consecutive. A device's limbs are then
//! ranges, and the shares of a gathered buffer lie in the order of their ranks, as NCCL has them.

use std::collections::{BTreeMap, BTreeSet};

use cer_bundle::Basis;
use cer_bundle::hashed::HashMap;
use cer_bundle::plan::{PlainRef, Rank, Share, Space};

use super::exchanges::{self, Calls};
use super::{Address, Buffer, Function, Module, Operand, Source, Step, Task, Transfer, View, Work};
use crate::split::Spread;

/// The old number of each prime, in the new order.
pub(super) fn order(module: &Module) -> Vec<usize> {
    let mut order: Vec<_> = (0..module.parameters.primes.len()).collect();
    order.sort_by_key(|prime| prime % module.team);
    order
}

/// One device's part of a function. A step in which it has no part stays, with no task, so that the stages still fit.
pub(super) struct Local {
    pub function: Function,
    /// The calls of NCCL for each collective, by the number of its step.
    pub collectives: HashMap<usize, Calls>,
}

pub(super) struct Projector<'a> {
    pub module: &'a Module,
    pub device: usize,
    order: Vec<usize>,
    /// The new number of each prime.
    numbers: Vec<usize>,
    /// For each key and the first limb of each of its rows: the row's primes, and those of them that the device reads.
    keys: BTreeMap<(u32, usize), (Basis, Basis)>,
}

impl<'a> Projector<'a> {
    pub fn new(module: &'a Module, device: usize) -> Self {
        let order = order(module);
        let mut keys = BTreeMap::new();
        let mut numbers = vec![0; order.len()];
        order.iter().enumerate().for_each(|(new, &old)| numbers[old] = new);
        for (task, limbs, address) in module.functions.iter().flat_map(fixed_reads) {
            if let Address { space: Space::Key(key), first, layout } = address {
                let (_, held) = keys.entry((key, first)).or_insert((layout, Basis::EMPTY));
                *held = *held | task.spread.share(device, limbs);
            }
        }
        Self { module, device, order, numbers, keys }
    }

    /// The device's part of each function, or `None` where it has none. The program is always there.
    pub fn functions(&self) -> Vec<Option<Local>> {
        let mut locals: Vec<Option<Local>> = Vec::new();
        for function in &self.module.functions {
            let local = self.function(function, &locals);
            let is_main = locals.len() + 1 == self.module.functions.len();
            locals.push((is_main || !local.function.steps.iter().all(Step::is_empty)).then_some(local));
        }
        locals
    }

    /// The limbs that the device holds. The plan fills in `main` later. `plaintexts` has each plaintext's primes.
    pub fn rank(&self, locals: &[Option<Local>], keys: usize, plaintexts: &[Basis]) -> Rank {
        let limbs = |first: usize, layout: Basis, held: Basis| {
            self.renumbered(held).iter().map(move |prime| first + layout.position(self.order[prime]))
        };
        let share = |&(layout, spread): &(Basis, Spread)| limbs(0, layout, spread.share(self.device, layout)).collect();
        let key = |key: u32| {
            let rows = self.keys.range((key, 0)..(key + 1, 0));
            rows.flat_map(|(&(_, first), &(layout, held))| limbs(first, layout, held)).collect()
        };
        let main = &self.module.functions[locals.len() - 1];
        let read = plaintexts_read(locals);
        let first = self.device - self.device % self.module.team;
        let team = Spread::by_limbs(first..first + self.module.team);
        let plaintext = |(index, &layout): (u32, &Basis)| match read.contains(&PlainRef::Global(index)) {
            true => share(&(layout, team)),
            false => Share::default(),
        };
        Rank {
            main: 0,
            arguments: main.arguments.iter().map(share).collect(),
            results: main.results.iter().map(share).collect(),
            keys: (0..keys as u32).map(key).collect(),
            plaintexts: (0..).zip(plaintexts).map(plaintext).collect(),
        }
    }

    pub fn renumbered(&self, limbs: Basis) -> Basis {
        if self.module.team == 1 {
            return limbs;
        }
        limbs.iter().map(|prime| Basis::range(self.numbers[prime]..self.numbers[prime] + 1)).collect()
    }

    fn own(&self, limbs: Basis, spread: Spread) -> Basis {
        self.renumbered(spread.share(self.device, limbs))
    }

    fn address(&self, Address { space, first, layout }: Address, spread: Spread) -> Address {
        let Space::Key(key) = space else { return Address { space, first, layout: self.own(layout, spread) } };
        let before = self.keys.range((key, 0)..(key, first)).map(|(_, (_, held))| held.len()).sum();
        Address { space, first: before, layout: self.renumbered(self.keys[&(key, first)].1) }
    }

    pub fn view(&self, view: &View, spread: Spread) -> View {
        let piece = |&(limbs, source): &(Basis, Source)| {
            let limbs = Some(self.own(limbs, spread)).filter(|limbs| !limbs.is_empty())?;
            Some((limbs, if let Source::Fixed(at) = source { Source::Fixed(self.address(at, spread)) } else { source }))
        };
        View(view.0.iter().filter_map(piece).collect())
    }

    fn task(&self, task: &Task) -> Option<Task> {
        let limbs = Some(self.own(task.limbs, task.spread)).filter(|limbs| !limbs.is_empty())?;
        let operand = |operand: &Operand| Operand { view: self.view(&operand.view, task.spread), ..*operand };
        let word = |words: &[u32], prime: usize| words[task.limbs.position(self.order[prime])];
        Some(Task {
            limbs,
            spread: task.spread,
            body: task.body.clone(),
            operands: task.operands.iter().map(operand).collect(),
            scalars: task.scalars.iter().map(|words| limbs.iter().map(|prime| word(words, prime)).collect()).collect(),
        })
    }

    fn function(&self, old: &Function, callees: &[Option<Local>]) -> Local {
        let port = |&(limbs, spread): &(Basis, Spread)| (self.own(limbs, spread), spread);
        let buffer = |&Buffer { limbs, spread, home }: &Buffer| Buffer {
            limbs: self.own(limbs, spread),
            spread,
            home: home.map(|home| self.address(home, spread)),
        };
        let buffers = old.buffers.iter().map(buffer).collect::<Vec<_>>();
        let mut collectives = HashMap::default();
        let step = |(at, step): (usize, &Step)| {
            let work = match &step.work {
                Work::Tasks(tasks) => Work::Tasks(tasks.iter().filter_map(|task| self.task(task)).collect()),
                &Work::Convert { exact, ref conversions } => {
                    let live = conversions.iter().filter(|(_, to)| !buffers[to.index()].limbs.is_empty());
                    let conversions = live.map(|(from, to)| (self.view(from, Spread::on(self.device)), *to));
                    Work::Convert { exact, conversions: conversions.collect() }
                }
                Work::Collective(transfers) => {
                    collectives.extend(exchanges::calls(self, old, transfers).map(|calls| (at, calls)));
                    let transfer = |Transfer { from, to }: &Transfer| Transfer {
                        from: from.iter().map(|(view, spread)| (self.view(view, *spread), *spread)).collect(),
                        to: *to,
                    };
                    Work::Collective(transfers.iter().filter(|_| collectives.contains_key(&at)).map(transfer).collect())
                }
                Work::Call { function, .. } if callees[*function].is_none() => Work::Tasks(Vec::new()),
                Work::Call { function, arguments, results, plaintexts } => {
                    let ports = arguments.iter().zip(&self.module.functions[*function].arguments);
                    let arguments = ports.map(|(view, port)| self.view(view, port.1)).collect();
                    Work::Call {
                        function: *function,
                        arguments,
                        results: results.clone(),
                        plaintexts: plaintexts.clone(),
                    }
                }
            };
            Step { work, site: step.site }
        };
        let function = Function {
            name: format!("{}@{}", old.name, self.device),
            arguments: old.arguments.iter().map(port).collect(),
            results: old.results.iter().map(port).collect(),
            steps: old.steps.iter().enumerate().map(step).collect(),
            buffers,
            stages: old.stages.clone(),
        };
        Local { function, collectives }
    }
}

/// Each piece of an argument, a key or a plaintext that a task reads.
fn fixed_reads(function: &Function) -> impl Iterator<Item = (&Task, Basis, Address)> {
    let tasks =
        function.steps.iter().flat_map(|step| if let Work::Tasks(tasks) = &step.work { &tasks[..] } else { &[] });
    tasks.flat_map(|task| {
        task.operands.iter().flat_map(|operand| &operand.view.0).filter_map(move |&(limbs, source)| match source {
            Source::Fixed(address) => Some((task, limbs, address)),
            Source::Buffer(_) => None,
        })
    })
}

/// The plaintexts that the last function reads, itself or through its calls.
fn plaintexts_read(locals: &[Option<Local>]) -> BTreeSet<PlainRef> {
    let mut read: Vec<BTreeSet<PlainRef>> = Vec::new();
    for local in locals {
        let mut own = BTreeSet::new();
        if let Some(Local { function, .. }) = local {
            let spaces = fixed_reads(function).map(|(_, _, address)| address.space);
            own.extend(spaces.filter_map(|space| if let Space::Plain(plain) = space { Some(plain) } else { None }));
            for step in &function.steps {
                let Work::Call { function, plaintexts, .. } = &step.work else { continue };
                own.extend(read[*function].iter().map(|&plain| match plain {
                    PlainRef::Parameter(index) => plaintexts[index as usize],
                    global => global,
                }));
            }
        }
        read.push(own);
    }
    read.pop().unwrap_or_default()
}
