//! Spells out each linear map by baby steps and giant steps (Halevi and Shoup).
//!
//! The diagonals that share a giant step and an argument are one [`Op::MulPlain`] of that argument's baby steps.

use cer_bundle::hashed::HashMap;
use cer_bundle::plan::PlainRef;

use super::{Diagonal, Function, Module, Op, Type, resolve};
use crate::graph::{Id, Site};

/// More giant steps than this are chained, which saves keys but makes each wait for the last.
const MOST_GIANT_KEYS: usize = 8;

/// `call_of` gives the call that each site lies in. Rotations are shared within one call only, so that equal calls stay equal.
pub fn run(module: &mut Module, call_of: &[usize]) {
    let old = module.functions.pop().expect("a module has its program");
    let function = Function::new(&old.name, old.parameters);
    let is_number = module
        .plaintexts
        .iter()
        .map(|plain| module.sharing.lanes_of(&plain.recipe, plain.period) * plain.period == 1)
        .collect();
    let mut writer = Writer { function, is_number, rotations: HashMap::default(), site: Site::default(), call: 0 };
    let mut moved: Vec<Id> = Vec::new();
    for node in old.nodes {
        let args: Vec<_> = node.args.iter().map(|arg| moved[arg.index()]).collect();
        writer.site = node.site;
        writer.call = call_of[node.site.index()];
        moved.push(match node.op {
            Op::Linear(plaintexts, diagonals) => writer.linear(&args, &plaintexts, &diagonals),
            Op::Rotate(steps) => writer.rotate(args[0], steps),
            op => writer.push(op, &args),
        });
    }
    writer.function.results = old.results.iter().map(|result| moved[result.index()]).collect();
    module.functions.push(writer.function);
}

struct Writer {
    function: Function,
    /// For each plaintext.
    is_number: Vec<bool>,
    /// By argument, steps and call.
    rotations: HashMap<(Id, usize, usize), Id>,
    site: Site,
    call: usize,
}

impl Writer {
    fn push(&mut self, op: Op, args: &[Id]) -> Id {
        self.function.push(op, args, Type::default(), self.site)
    }

    fn rotate(&mut self, x: Id, steps: usize) -> Id {
        let push = || self.function.push(Op::Rotate(steps), &[x], Type::default(), self.site);
        if steps == 0 { x } else { *self.rotations.entry((x, steps, self.call)).or_insert_with(push) }
    }

    fn add(&mut self, sum: Option<Id>, term: Id) -> Option<Id> {
        Some(sum.map_or(term, |sum| self.push(Op::Add, &[sum, term])))
    }

    /// The diagonals ascend.
    fn linear(&mut self, args: &[Id], mut plaintexts: &[PlainRef], diagonals: &[Diagonal]) -> Id {
        let mut sums = Vec::new();
        for group in diagonals.chunk_by(|a, b| a.giant == b.giant) {
            let mut sum = None;
            // Numbers may become a row of an integer matrix product, so they stay in one sum.
            let are_numbers = plaintexts[..group.len()].iter().all(|&plain| self.is_number[resolve(plain, &[])]);
            for own in group.chunk_by(|a, b| are_numbers || a.argument == b.argument) {
                let babies = own.iter().map(|one| self.rotate(args[one.argument as usize], one.baby as usize));
                let babies: Vec<_> = babies.collect();
                let plaintexts = plaintexts.split_off(..own.len()).expect("each diagonal has a plaintext");
                let products = self.push(Op::MulPlain(plaintexts.into()), &babies);
                sum = self.add(sum, products);
            }
            sums.extend(sum.map(|sum| (group[0].giant as usize, sum)));
        }
        let total = if sums.len() > MOST_GIANT_KEYS { self.chained(sums) } else { self.side_by_side(sums) };
        total.expect("a map has a diagonal")
    }

    /// The sum of each value rotated by its steps.
    fn side_by_side(&mut self, sums: Vec<(usize, Id)>) -> Option<Id> {
        sums.into_iter().fold(None, |total, (giant, sum)| {
            let rotated = self.rotate(sum, giant);
            self.add(total, rotated)
        })
    }

    /// The same by Horner's rule: as many rotations, but evenly spaced ones share a key.
    fn chained(&mut self, sums: Vec<(usize, Id)>) -> Option<Id> {
        let (steps, total) = sums.into_iter().rev().reduce(|(above, total), (giant, sum)| {
            let rotated = self.rotate(total, above - giant);
            (giant, self.push(Op::Add, &[sum, rotated]))
        })?;
        Some(self.rotate(total, steps))
    }
}
