//! Makes each bootstrap of a program a call, and writes each function that it needs once.
//!
//! Two bootstraps of one period, neither of which waits for the other, become one call that shares both transforms.

use std::collections::HashMap;

use cer_bundle::bootstrap::Bootstrap;
use cer_bundle::files::Refreshed;
use cer_bundle::plan::PlainRef;
use cer_bundle::{Level, Phases, Recipe};

use super::eval_mod::EvalMod;
use super::precision::common_exponent;
use super::transform::Transform;
use crate::ckks::levels::{self, Ties};
use crate::ckks::noise::Model;
use crate::ckks::{Function, Module, Op, Refresh, Type, lazy_moddown};
use crate::graph::{Id, Site};
use crate::guard::bootstraps::Watcher;

/// Gives the calls, in the order in which they run. If the bootstraps have `watchers`, only those of one share a call.
pub fn run(
    module: &mut Module,
    bootstrap: &Bootstrap,
    model: &Model,
    watchers: &[Option<Watcher>],
    hoisting: bool,
) -> Vec<Refreshed> {
    if module.refreshes().next().is_none() {
        return Vec::new();
    }
    assert!(watchers.is_empty() || watchers.len() == module.refreshes().count(), "each bootstrap has a watcher");
    let common = common_exponent(module.refreshes());
    let old = module.functions.pop().expect("a module has its program");
    let eval_mod = EvalMod::new(bootstrap.sine, bootstrap.top, site(module, "EvalMod"));
    module.functions.push(eval_mod.function.clone());
    let functions = HashMap::new();
    let scalars = HashMap::new();
    let mut library = Library { module, bootstrap, model, hoisting, common, eval_mod, functions, scalars };

    let partners = partners(&old, watchers);
    let mut calls = Vec::new();
    let mut new = Function::new(&old.name, old.parameters);
    let mut moved = vec![None; old.nodes.len()];
    let mut stack: Vec<_> = old.iter().rev().map(|(id, _)| id).collect();
    while let Some(&id) = stack.last() {
        let members: Vec<_> = [id].into_iter().chain(partners.get(&id).copied()).collect();
        let args = members.iter().flat_map(|&member| &old[member].args);
        if let Some(&missing) = args.clone().find(|arg| moved[arg.index()].is_none()) {
            stack.push(missing);
            continue;
        }
        stack.pop();
        let node = &old[id];
        let args: Vec<_> = args.filter_map(|arg| moved[arg.index()]).collect();
        match node.op {
            _ if moved[id.index()].is_some() => {}
            Op::Bootstrap(refresh) => {
                let refreshes: Vec<_> = members.iter().filter_map(|&member| old[member].op.refresh()).collect();
                let call = new.push(library.call(&refreshes), &args, Type::default(), node.site);
                for (index, &member) in members.iter().enumerate() {
                    moved[member.index()] = Some(new.push(Op::Result(index), &[call], node.ty, old[member].site));
                }
                let sites = members.iter().map(|&member| library.module.sites[old[member].site.index()].clone());
                calls.push(Refreshed { sites: sites.collect(), slots: refresh.period });
            }
            _ => moved[id.index()] = Some(new.push(node.op.clone(), &args, node.ty, node.site)),
        }
    }
    new.results = old.results.iter().filter_map(|result| moved[result.index()]).collect();
    module.functions.push(new);
    calls
}

/// Pairs up bootstraps. Two with as many bootstraps before them on their longest path cannot wait for each other.
fn partners(main: &Function, watchers: &[Option<Watcher>]) -> HashMap<Id, Id> {
    let mut generations = Vec::<u32>::new();
    let mut watchers = watchers.iter();
    let mut waiting = HashMap::new();
    let mut partners = HashMap::new();
    for (id, node) in main.iter() {
        let generation = node.args.iter().map(|arg| generations[arg.index()]).max().unwrap_or(0);
        generations.push(generation + u32::from(matches!(node.op, Op::Bootstrap(_))));
        if let Op::Bootstrap(refresh) = node.op {
            let kind = (generation, refresh.period, watchers.next());
            match waiting.remove(&kind) {
                Some(other) => partners.extend([(id, other), (other, id)]),
                None => _ = waiting.insert(kind, id),
            }
        }
    }
    partners
}

fn site(module: &mut Module, part: &str) -> Site {
    module.sites.push(format!("bootstrap: {part}"));
    Site(module.sites.len() as u32 - 1)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Down,
    Up,
    /// The whole bootstrap of this many ciphertexts, which is one or a pair.
    Whole(usize),
}

struct Library<'a> {
    module: &'a mut Module,
    bootstrap: &'a Bootstrap,
    model: &'a Model,
    hoisting: bool,
    common: i32,
    /// EvalMod, which is the module's first function.
    eval_mod: EvalMod,
    /// The index of each function that is written so far, by part and period.
    functions: HashMap<(Part, usize), usize>,
    scalars: HashMap<u64, PlainRef>,
}

impl Library<'_> {
    /// The call that bootstraps one ciphertext or a pair. In each pass, each takes an integer gain, and then EvalMod's constants.
    fn call(&mut self, members: &[Refresh]) -> Op {
        let passes = self.bootstrap.passes as usize;
        let mut values = Vec::new();
        for index in 0..passes {
            let [doubled, halved] = [members.len() > 1 || index > 0, index + 1 < passes].map(i32::from);
            for &refresh in members {
                let exponent = self.model.passes(refresh)[index].exponent;
                values.push(libm::exp2((self.common - exponent - doubled).into()));
                let size = libm::exp2((exponent - halved).into()) * refresh.gain();
                values.extend(self.eval_mod.scalars(self.bootstrap.ratio, size));
            }
        }
        let plaintext = |value: f64| {
            *self.scalars.entry(value.to_bits()).or_insert_with(|| self.module.add_plaintext(Recipe::constant(value)))
        };
        let plaintexts = values.into_iter().map(plaintext).collect();
        Op::Call(self.function(Part::Whole(members.len()), members[0].period), plaintexts)
    }

    fn function(&mut self, part: Part, period: usize) -> usize {
        if let Some(&known) = self.functions.get(&(part, period)) {
            return known;
        }
        let bootstrap = self.bootstrap;
        let model = self.model;
        let function = match part {
            Part::Down => self
                .transform(&Transform::down(bootstrap, model, period, libm::exp2(self.common.into())), "SlotsToCoeffs"),
            Part::Up => self.transform(&Transform::up(bootstrap, model, period), "CoeffsToSlots"),
            Part::Whole(members) => self.whole(period, members),
        };
        self.module.functions.push(function);
        *self.functions.entry((part, period)).or_insert(self.module.functions.len() - 1)
    }

    fn transform(&mut self, transform: &Transform, name: &str) -> Function {
        let site = site(self.module, name);
        let (function, last) = transform.function(self.module, self.model.slots(), site);
        let one = self.module.add_plaintext(Recipe::constant(1.0));
        let function = levels::apply(&function, &Ties { last, ..Ties::default() }, one).expect("nothing is fed back");
        lazy_moddown::apply(&function, self.hoisting)
    }

    fn whole(&mut self, period: usize, members: usize) -> Function {
        let [down, up] = [Part::Down, Part::Up].map(|part| self.function(part, period));
        let [i, minus_i] =
            [1.0, -1.0].map(|sign| self.module.add_phased(Recipe::constant(sign), Some(Phases::Imaginary)));
        let bootstrap = self.bootstrap;
        let constants = self.eval_mod.scalars(1.0, 1.0).len() as u32;
        let name = format!("bootstrap_{period}{}", if members > 1 { "_pair" } else { "" });
        let mut body = Body { function: Function::new(&name, members), site: site(self.module, "real parts") };
        let inputs: Vec<_> = (0..members).map(|index| body.at(Op::Parameter(index), &[], bootstrap.floor())).collect();

        let mut results: Vec<Id> = Vec::new();
        for pass in 0..bootstrap.passes {
            let mut wanted = inputs.clone();
            for (wanted, result) in wanted.iter_mut().zip(&mut results) {
                *result = body.plus_conjugate(*result);
                let found = body.at(Op::Drop, &[*result], bootstrap.floor());
                *wanted = body.push(Op::Sub, &[*wanted, found]);
            }
            let gain = |member: usize| (pass * members as u32 + member as u32) * (1 + constants);
            for (member, value) in wanted.iter_mut().enumerate() {
                *value = body.push(Op::MulInteger(PlainRef::Parameter(gain(member))), &[*value]);
                // An imaginary error would pass for the partner's message, or be enlarged with a first pass's real one.
                // It goes after the gain, so that a small member's roundings are not enlarged into a large partner.
                if members > 1 || pass > 0 {
                    *value = body.plus_conjugate(*value);
                }
            }
            let packed = wanted[1..].iter().fold(wanted[0], |real, &second| {
                let imaginary = body.push(Op::MulInteger(i), &[second]);
                body.push(Op::Add, &[real, imaginary])
            });
            let coefficients = body.call(down, Vec::new(), packed, Level(0));
            let slots = body.call(up, Vec::new(), coefficients, bootstrap.middle());
            let conjugate = body.conjugate(slots);
            for member in 0..members {
                let sum = body.push(if member == 0 { Op::Add } else { Op::Sub }, &[slots, conjugate]);
                let x = if member == 0 { sum } else { body.push(Op::MulInteger(minus_i), &[sum]) };
                let plaintexts = (gain(member) + 1..=gain(member) + constants).map(PlainRef::Parameter).collect();
                let message = body.call(0, plaintexts, x, bootstrap.top);
                match results.get_mut(member) {
                    Some(earlier) => *earlier = body.push(Op::Add, &[*earlier, message]),
                    None => results.push(message),
                }
            }
        }
        Function { results, ..body.function }
    }
}

/// Writes a function whose values are plain ciphertexts.
struct Body {
    function: Function,
    site: Site,
}

impl Body {
    fn at(&mut self, op: Op, args: &[Id], level: Level) -> Id {
        self.function.push(op, args, Type::at(level), self.site)
    }

    fn push(&mut self, op: Op, args: &[Id]) -> Id {
        self.at(op, args, self.function[args[0]].ty.level)
    }

    fn call(&mut self, callee: usize, plaintexts: Vec<PlainRef>, argument: Id, level: Level) -> Id {
        let call = self.at(Op::Call(callee, plaintexts), &[argument], Level(0));
        self.at(Op::Result(0), &[call], level)
    }

    fn conjugate(&mut self, value: Id) -> Id {
        let ty = Type { raised: true, ..self.function[value].ty };
        let raised = self.function.push(Op::Conjugate, &[value], ty, self.site);
        self.push(Op::ModDown, &[raised])
    }

    fn plus_conjugate(&mut self, value: Id) -> Id {
        let conjugate = self.conjugate(value);
        self.push(Op::Add, &[value, conjugate])
    }
}
