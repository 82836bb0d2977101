//! Gives each value a level, and places every rescale, relinearisation and level drop.
//!
//! Each value is computed at the lowest level that its users allow, where it has the fewest limbs. A product stays wide
//! and quadratic through the sums, negations and rotations that are its only users, so a sum of products is
//! relinearised and rescaled once.

use cer_bundle::hashed::HashMap;
use cer_bundle::plan::PlainRef;
use cer_bundle::{Guard, Level, Recipe};

use super::{Function, Module, Op, Stage, Type};
use crate::graph::{Id, Site};

/// A value as the sum of a wide part, one level up, and a plain part.
#[derive(Clone, Copy, Default)]
struct Parts {
    wide: Option<Id>,
    plain: Option<Id>,
}

/// What ties the levels of a program's parameters and results.
#[derive(Clone, Default)]
pub struct Ties {
    /// The level at which results leave, unless they are fed back.
    pub last: Level,
    /// The number of results, at the end of the list, that are guards. They leave at level 0.
    pub guards: usize,
    /// The number of parameters in each input. They arrive at one level.
    pub inputs: Vec<usize>,
    /// The least level at which they do.
    pub arrival: Level,
    /// Results that leave at a parameter's level, each with that parameter.
    pub fed_back: Vec<(usize, usize)>,
    /// The levels at which a bootstrap takes its argument and gives its result. It gives a higher one if that is needed.
    pub bootstrap: [Level; 2],
}

/// The level at which each node is needed, rescaled, when the results leave at `levels`.
fn needs(function: &Function, ties: &Ties, levels: &[Level]) -> Vec<Level> {
    let mut needs = vec![Level(0); function.nodes.len()];
    function
        .results
        .iter()
        .zip(levels)
        .for_each(|(result, &level)| needs[result.index()] = needs[result.index()].max(level));
    for (id, node) in function.iter().rev() {
        let need = match node.op {
            Op::Bootstrap(_) => ties.bootstrap[0],
            Op::Raise(_) => Level(0),
            _ if node.op.takes_level() => needs[id.index()].above(),
            _ => needs[id.index()],
        };
        node.args.iter().for_each(|arg| needs[arg.index()] = needs[arg.index()].max(need));
    }
    for (id, _) in function.iter().filter(|(_, node)| matches!(node.op, Op::Bootstrap(_))) {
        needs[id.index()] = needs[id.index()].max(ties.bootstrap[1]);
    }
    let mut rest = &mut needs[..];
    for group in ties.inputs.iter().filter_map(|&count| rest.split_off_mut(..count)) {
        group.fill(group.iter().copied().fold(ties.arrival, Level::max));
    }
    needs
}

/// The level of each result, and the needs that follow. The error is a result that can never be at its parameter's level.
fn solve(function: &Function, ties: &Ties) -> Result<(Vec<Level>, Vec<Level>), usize> {
    let mut levels = vec![ties.last; function.results.len()];
    let mut rounds = 0;
    levels[function.results.len() - ties.guards..].fill(Guard::LEVEL);
    loop {
        let needs = needs(function, ties, &levels);
        let Some(&(late, _)) = ties.fed_back.iter().find(|&&(result, parameter)| levels[result] != needs[parameter])
        else {
            return Ok((levels, needs));
        };
        // Each round settles one more input, unless some way round from an input to itself takes a level.
        if rounds > ties.inputs.len() {
            return Err(late);
        }
        ties.fed_back.iter().for_each(|&(result, parameter)| levels[result] = needs[parameter]);
        rounds += 1;
    }
}

/// Levels the program. Fails with the number of a result that is fed back but has spent a level.
pub fn run(module: &mut Module, ties: &Ties) -> Result<(), usize> {
    let one = module.add_plaintext(Recipe::constant(1.0));
    *module.main_mut() = apply(module.main(), ties, one)?;
    module.stage = Stage::Levelled;
    Ok(())
}

/// The function with its levels assigned. `one` is a plaintext of ones.
pub fn apply(old: &Function, ties: &Ties, one: PlainRef) -> Result<Function, usize> {
    let (levels, needs) = solve(old, ties)?;
    let is_sole = |users: &Vec<Option<Id>>| match users[..] {
        [Some(first), Some(second)] => first == second && old[first].op == Op::Add,
        _ => users.len() == 1,
    };
    let mut assigner = Assigner {
        old,
        new: Function::new(&old.name, old.parameters),
        needs,
        sole: old.users().iter().map(is_sole).collect(),
        parts: Vec::new(),
        settled: HashMap::default(),
        one,
        floor: ties.bootstrap[0],
    };
    for (id, _) in old.iter() {
        let parts = assigner.lower(id);
        assigner.parts.push(parts);
    }
    let results = old.results.iter().zip(levels).map(|(&result, level)| assigner.settle(result, level)).collect();
    Ok(Function { results, ..assigner.new })
}

struct Assigner<'a> {
    old: &'a Function,
    new: Function,
    needs: Vec<Level>,
    /// Whether each node has only one user. A sum that takes the node twice counts as one.
    sole: Vec<bool>,
    parts: Vec<Parts>,
    settled: HashMap<(Id, Level), Id>,
    one: PlainRef,
    floor: Level,
}

impl Assigner<'_> {
    fn lower(&mut self, id: Id) -> Parts {
        let node = &self.old[id];
        let need = self.needs[id.index()];
        let op = node.op.clone();
        let site = node.site;
        match node.op {
            Op::Parameter(_) | Op::Trivial(_) => {
                Parts { wide: None, plain: Some(self.new.push(op, &[], Type::at(need), site)) }
            }
            Op::Mul | Op::MulPlain(_) => {
                let args: Vec<_> = node.args.iter().map(|&arg| self.settle(arg, need.above())).collect();
                let ty = Type { wide: true, quadratic: op == Op::Mul, ..Type::at(need.above()) };
                Parts { wide: Some(self.new.push(op, &args, ty, site)), plain: None }
            }
            Op::Add | Op::Sub => {
                let any_wide =
                    node.args.iter().any(|&arg| self.lazy(arg, need).is_some_and(|parts| parts.wide.is_some()));
                let [a, b] = [node.args[0], node.args[1]].map(|arg| {
                    // One level up, a product with 1 joins a rescale that is due anyway; a drop would be one more.
                    if any_wide && self.needs[arg.index()] == need.above() {
                        let value = self.settle(arg, need.above());
                        let ty = Type { wide: true, ..Type::at(need.above()) };
                        return Parts {
                            wide: Some(self.new.push(Op::mul_plain(self.one), &[value], ty, site)),
                            plain: None,
                        };
                    }
                    self.operand(arg, need)
                });
                Parts { wide: self.sum(&op, a.wide, b.wide, site), plain: self.sum(&op, a.plain, b.plain, site) }
            }
            Op::Neg | Op::Join | Op::MulInteger(_) => {
                let Parts { wide, plain } = self.operand(node.args[0], need);
                let [wide, plain] = [wide, plain].map(|part| part.map(|part| self.unary(op.clone(), part, site)));
                Parts { wide, plain }
            }
            Op::Bootstrap(_) => {
                let value = self.settle(node.args[0], self.floor);
                Parts { wide: None, plain: Some(self.new.push(op, &[value], Type::at(need), site)) }
            }
            Op::Raise(_) => {
                let value = self.settle(node.args[0], Level(0));
                let raised = self.new.push(op, &[value], Type { raised: true, sparse: true, ..Type::at(need) }, site);
                Parts { wide: None, plain: Some(self.new.push(Op::ModDown, &[raised], Type::at(need), site)) }
            }
            Op::Note(_) | Op::Part => {
                let value = self.settle(node.args[0], need);
                Parts { wide: None, plain: Some(self.unary(op, value, site)) }
            }
            Op::AddPlain(_) => match self.operand(node.args[0], need) {
                Parts { wide: Some(wide), plain } => Parts { wide: Some(self.unary(op, wide, site)), plain },
                Parts { plain, .. } => Parts { wide: None, plain: plain.map(|plain| self.unary(op, plain, site)) },
            },
            Op::Rotate(_) | Op::Conjugate => match self.lazy(node.args[0], need) {
                Some(Parts { wide: Some(wide), plain: None }) if !self.new[wide].ty.quadratic => {
                    Parts { wide: Some(self.switch(op, wide, site)), plain: None }
                }
                _ => {
                    let value = self.settle(node.args[0], need);
                    Parts { wide: None, plain: Some(self.switch(op, value, site)) }
                }
            },
            _ => unreachable!("{op} comes after this pass"),
        }
    }

    /// The parts of a value that only this user, at `need`, will see.
    fn lazy(&self, id: Id, need: Level) -> Option<Parts> {
        (self.sole[id.index()] && self.needs[id.index()] == need).then(|| self.parts[id.index()])
    }

    fn operand(&mut self, id: Id, need: Level) -> Parts {
        self.lazy(id, need).unwrap_or_else(|| Parts { wide: None, plain: Some(self.settle(id, need)) })
    }

    /// The value as one plain ciphertext at `level`.
    fn settle(&mut self, id: Id, level: Level) -> Id {
        if let Some(&done) = self.settled.get(&(id, level)) {
            return done;
        }
        let own = self.needs[id.index()];
        let site = self.old[id].site;
        let Parts { wide, plain } = self.parts[id.index()];
        let value = if level < own {
            let value = self.settle(id, own);
            self.new.push(Op::Drop, &[value], Type::at(level), site)
        } else {
            let rescaled = wide.map(|wide| {
                let linear = if self.new[wide].ty.quadratic { self.switch(Op::Relinearise, wide, site) } else { wide };
                self.new.push(Op::Rescale, &[linear], Type::at(level), site)
            });
            self.sum(&Op::Add, rescaled, plain, site).expect("a value has a part")
        };
        self.settled.insert((id, level), value);
        value
    }

    fn unary(&mut self, op: Op, value: Id, site: Site) -> Id {
        self.new.push(op, &[value], self.new[value].ty, site)
    }

    fn switch(&mut self, op: Op, value: Id, site: Site) -> Id {
        let ty = Type { quadratic: false, ..self.new[value].ty };
        let raised = self.new.push(op, &[value], Type { raised: true, ..ty }, site);
        self.new.push(Op::ModDown, &[raised], ty, site)
    }

    fn sum(&mut self, op: &Op, a: Option<Id>, b: Option<Id>, site: Site) -> Option<Id> {
        match (a, b) {
            (Some(a), Some(b)) => {
                let ty = Type { quadratic: self.new[a].ty.quadratic || self.new[b].ty.quadratic, ..self.new[a].ty };
                Some(self.new.push(op.clone(), &[a, b], ty, site))
            }
            (None, Some(b)) if *op == Op::Sub => Some(self.unary(Op::Neg, b, site)),
            _ => a.or(b),
        }
    }
}
