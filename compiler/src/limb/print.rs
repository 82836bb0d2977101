//! The limb IR's text form. A task is one expression for each store; `b7[q0..4]` is some limbs of buffer 7.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};

use cer_bundle::plan::{Direction, Op, Space};

use super::{Address, Function, Module, Source, Stage, Task, Transfer, View, Work};
use crate::graph::list;
use crate::split::Spread;

fn name(function: &Function, source: Source) -> String {
    let fixed = |Address { space, first, layout }| match space {
        Space::Argument(index) => format!("arg{index}"),
        Space::Result(index) => format!("result{index}"),
        Space::Key(index) => format!("key{index}.{}", first / cer_bundle::Basis::len(layout)),
        Space::Plain(plain) => plain.to_string(),
        Space::Frame => "frame".into(),
    };
    match source {
        Source::Fixed(address) => fixed(address),
        Source::Buffer(buffer) => function.buffers[buffer.index()].home.map_or(format!("b{}", buffer.0), fixed),
    }
}

fn pieces(function: &Function, view: &View) -> String {
    let pieces: Vec<_> = view.0.iter().map(|&(limbs, source)| format!("{}[{limbs}]", name(function, source))).collect();
    pieces.join("|")
}

fn statements(function: &Function, task: &Task) -> String {
    let mut uses = vec![0; task.body.ops.len()];
    task.body.ops.iter().flat_map(Op::inputs).for_each(|value| uses[value.index()] += 1);
    let operand = |index: u16| match &task.operands[usize::from(index)].view {
        View(pieces) if pieces.len() == 1 => name(function, pieces[0].1),
        view => format!("({})", pieces(function, view)),
    };
    let (mut texts, mut statements): (Vec<String>, Vec<String>) = Default::default();
    for (at, op) in task.body.ops.iter().enumerate() {
        let of = |value: &cer_bundle::plan::Value| &texts[value.index()];
        let mut text = match op {
            Op::Load(index) | Op::Plain(index) => operand(*index),
            Op::Gather(index) => format!("{}^{}", operand(*index), task.operands[usize::from(*index)].galois),
            Op::Weighted(index) => format!("loads @ {}", operand(*index)),
            Op::Scalar(index) => format!("#{index}"),
            Op::Add(a, b) => format!("({} + {})", of(a), of(b)),
            Op::Sub(a, b) => format!("({} - {})", of(a), of(b)),
            Op::Neg(a) => format!("-{}", of(a)),
            Op::Dot(terms) => format!("dot({})", list(terms.iter().map(|(a, b)| format!("{} * {}", of(a), of(b))))),
            Op::Transform(Direction::Forward, a) => format!("ntt({})", of(a)),
            Op::Transform(Direction::Inverse, a) => format!("intt({})", of(a)),
            Op::Store(index, a) => format!("{} = {}", operand(*index), of(a)),
        };
        if matches!(op, Op::Store(..)) {
            statements.push(std::mem::take(&mut text));
        } else if uses[at] > 1 && !op.inputs().is_empty() {
            statements.push(format!("r{at} = {}", std::mem::replace(&mut text, format!("r{at}"))));
        }
        texts.push(text);
    }
    let loads = task.body.matrix().map(|matrix| format!("loads = [{}]", list(&texts[..matrix.sources])));
    Vec::from_iter(loads.into_iter().chain(statements)).join("; ")
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "ring 2^{}, special primes {}", self.parameters.log_n, self.parameters.special)?;
        let on = |spread: Spread| spread.suffix(self.devices);
        for (index, function) in self.functions.iter().enumerate() {
            let [arguments, results] = [&function.arguments, &function.results]
                .map(|ports| list(ports.iter().map(|&(limbs, spread)| format!("{limbs}{}", on(spread)))));
            writeln!(f, "\nfn {}({arguments}) -> ({results}) as f{index} {{", function.name)?;
            let buffer = |&buffer: &super::BufferId| pieces(function, &function.view(buffer));
            let mut parts = HashMap::new();
            for Stage { parts: own, overlapped } in &function.stages {
                let how = if *overlapped { ", overlapped" } else { "" };
                parts.extend((1..).zip(own).map(|(at, part)| (part.start, format!("part {at} of {}{how}", own.len()))));
            }
            for (at, step) in function.steps.iter().enumerate() {
                parts.get(&at).into_iter().try_for_each(|part| writeln!(f, " {part}:"))?;
                let site = &self.sites[step.site.index()];
                match &step.work {
                    Work::Tasks(tasks) => {
                        writeln!(f, "  launch  # {site}")?;
                        tasks.iter().try_for_each(|task| {
                            writeln!(f, "    {}{}: {}", task.limbs, on(task.spread), statements(function, task))
                        })?;
                    }
                    Work::Convert { exact, conversions } => {
                        writeln!(f, "  launch  # {site}")?;
                        for (from, to) in conversions {
                            let kind = if *exact { "exact" } else { "fast" };
                            let spread = on(function.buffers[to.index()].spread);
                            writeln!(f, "    {}{spread} = convert[{kind}] {}", buffer(to), pieces(function, from))?;
                        }
                    }
                    Work::Collective(transfers) => {
                        writeln!(f, "  collective  # {site}")?;
                        for Transfer { from, to } in transfers {
                            let spread = function.buffers[to.index()].spread;
                            let kind = match (from.len(), spread.is_copied()) {
                                (1, true) => "all-gather",
                                (1, false) => "send",
                                (_, true) => "all-reduce",
                                (_, false) => "reduce-scatter",
                            };
                            let from = list(from.iter().map(|(view, at)| format!("{} {at}", pieces(function, view))));
                            writeln!(f, "    {} {spread} = {kind} {from}", buffer(to))?;
                        }
                    }
                    Work::Call { function: callee, arguments, results, plaintexts } => {
                        let results = list(results.iter().map(buffer));
                        let arguments = list(arguments.iter().map(|view| pieces(function, view)));
                        writeln!(f, "  {results} = call f{callee}[{}] {arguments}  # {site}", list(plaintexts))?;
                    }
                }
            }
            writeln!(f, "}}")?;
        }
        Ok(())
    }
}
