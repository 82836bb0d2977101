//! What the packer wants to know of a value's future.

use std::collections::HashMap;

use cer_bundle::clear::{Move, Op};

use crate::tensor::{Def, Hint, Kind, Node, Program, ScopeId, ValueId, is_secret_product};

/// A smaller scalar would leave an input too little of its scale.
const LEAST_PRESCALE: f64 = 1e-12;

pub(super) struct Hints {
    meets_secret: Vec<bool>,
    varies: Vec<bool>,
    is_factor: Vec<bool>,
    in_region: Vec<bool>,
    fed_back: Vec<bool>,
    enters_region: Vec<bool>,
    waits_for_sum: Vec<bool>,
    waits_for_region: Vec<bool>,
    /// The scalar that an input is first multiplied by.
    prescales: HashMap<ValueId, f64>,
}

/// The constant factor of a product with a secret.
fn constant_factor<'a>(program: &'a Program, node: &Node) -> Option<&'a cer_bundle::clear::Tensor> {
    let Def::Op(Op::Mul, arguments) = &node.def else { return None };
    arguments.iter().find_map(|&argument| program[argument].constant()).map(|tensor| &**tensor)
}

/// A value as a secret, and the unequal constants that multiply it, if there are any.
pub(super) fn weighed(program: &Program, value: ValueId) -> (ValueId, Option<ValueId>) {
    let node = &program[value];
    if constant_factor(program, node).is_none_or(|factor| factor.uniform().is_some()) {
        return (value, None);
    }
    let both = node.def.arguments();
    let at = usize::from(program[both[0]].constant().is_some());
    (both[at], Some(both[1 - at]))
}

impl Hints {
    pub fn new(program: &Program) -> Self {
        let secret = |id: &ValueId| program[*id].kind == Kind::Secret;
        let mut meets_secret = vec![false; program.nodes.len()];
        let mut users = vec![Vec::new(); program.nodes.len()];
        for (id, node) in program.values().rev() {
            let arguments = node.def.arguments();
            arguments.iter().for_each(|argument| users[argument.index()].push(Some(id)));
            if matches!(node.def, Def::Op(Op::Add | Op::Sub | Op::Mul | Op::Neg, _) | Def::Hint(..)) {
                let meets =
                    matches!(arguments, [a, b] if a != b && secret(a) && secret(b) && !related(program, *a, *b));
                let meets = meets || meets_secret[id.index()];
                arguments.iter().for_each(|argument| meets_secret[argument.index()] |= meets);
            }
        }
        program.outputs.iter().for_each(|output| users[output.value.index()].push(None));

        let prescale = |(id, node): (ValueId, &Node)| {
            let mut at = matches!(node.def, Def::Input(_)).then_some(id)?;
            loop {
                let mut next =
                    users[at.index()].iter().filter(|user| user.is_none_or(|user| !is_leave(&program[user])));
                let user = (*next.next_back()?).filter(|_| next.next().is_none())?;
                match &program[user].def {
                    Def::Hint(Hint::Enter, _) => return None,
                    Def::Op(Op::Move(Move::Reshape { .. }), _) | Def::Hint(..) => at = user,
                    Def::Op(Op::Add | Op::Sub, both) if both.iter().any(|&one| program[one].constant().is_some()) => {
                        at = user
                    }
                    _ if program[user].origin.scope != ScopeId::ROOT => return None,
                    _ => return Some((id, constant_factor(program, &program[user])?.uniform()?)),
                }
            }
        };
        let is_pad = |id: ValueId| matches!(program[id].def, Def::Op(Op::Move(Move::Pad { .. }), _));
        let pad_in = |id: ValueId| Some(weighed(program, id).0).filter(|&pad| is_pad(pad) && secret(&pad));
        let mut waits_for_sum = vec![false; program.nodes.len()];
        for (id, node) in program.values() {
            let (Some(pad), &[Some(user)]) = (pad_in(id), &users[id.index()][..]) else { continue };
            let Def::Op(Op::Add | Op::Sub, terms) = &program[user].def else { continue };
            let other = terms[usize::from(terms[0] == id)];
            let are_alike = [other, pad].iter().all(|&own| program[own].shape == node.shape);
            if users[pad.index()].len() == 1 && secret(&other) && pad_in(other).is_none() && are_alike {
                waits_for_sum[id.index()] = true;
                waits_for_sum[pad.index()] = true;
            }
        }
        let waits_for_region = |(id, node): (ValueId, &Node)| {
            let &[Some(sum), Some(twice)] = &users[id.index()][..] else { return false };
            let enters = |user: &ValueId| matches!(program[*user].def, Def::Hint(Hint::Enter, _));
            let is_doubled = sum == twice && matches!(program[sum].def, Def::Op(Op::Add, _));
            node.is_guard() && secret(&id) && is_doubled && users[sum.index()].iter().flatten().any(enters)
        };
        Self {
            waits_for_region: program.values().map(waits_for_region).collect(),
            meets_secret,
            varies: varying(program),
            is_factor: users
                .iter()
                .map(|users| users.iter().flatten().any(|&user| is_secret_product(program, &program[user])))
                .collect(),
            in_region: in_regions(program),
            fed_back: fed_back(program),
            enters_region: entering(program),
            waits_for_sum,
            prescales: program.values().filter_map(prescale).collect(),
        }
    }

    /// Whether it will be combined, element by element, with an unrelated secret: then the usual layout is worth more.
    pub fn meets_secret(&self, value: ValueId) -> bool {
        self.meets_secret[value.index()]
    }

    /// Whether it is a product whose constant differs between calls that could share their code. Such a constant must be
    /// an ordinary plaintext, since the shortcuts for scalars depend on its value.
    pub fn varies(&self, value: ValueId) -> bool {
        self.varies[value.index()]
    }

    /// Whether another secret multiplies it.
    pub fn is_factor(&self, value: ValueId) -> bool {
        self.is_factor[value.index()]
    }

    /// The scalar that an input will be shrunk by. A client can apply that for nothing.
    pub fn prescale(&self, value: ValueId) -> Option<f64> {
        self.prescales.get(&value).copied().filter(|factor| (LEAST_PRESCALE..1.0).contains(&factor.abs()))
    }

    /// Whether it is a sum that has a `like` output's input as a term, and so has no level to spend.
    pub fn is_fed_back(&self, value: ValueId) -> bool {
        self.fed_back[value.index()]
    }

    /// Whether only sums lie between it and a region, which takes a level to clear what lies between its elements.
    pub fn enters_region(&self, value: ValueId) -> bool {
        self.enters_region[value.index()]
    }

    /// Whether it is a `pad`, perhaps times constants, that is only added to another secret. It can then move straight to
    /// that one's layout, with the constants for masks.
    pub fn waits_for_sum(&self, value: ValueId) -> bool {
        self.waits_for_sum[value.index()]
    }

    /// Whether it is a guard on half of a region's argument. That reads the whole instead, so a bootstrap of the two can
    /// come after the doubling, which would else double its noise.
    pub fn waits_for_region(&self, value: ValueId) -> bool {
        self.waits_for_region[value.index()]
    }

    /// Whether it is part of a region's polynomial, whose depth already allows a level for each coefficient.
    pub fn in_region(&self, value: ValueId) -> bool {
        self.in_region[value.index()]
    }
}

fn fed_back(program: &Program) -> Vec<bool> {
    let mut fed: Vec<bool> = Vec::with_capacity(program.nodes.len());
    for node in &program.nodes {
        fed.push(match &node.def {
            Def::Input(input) => program.outputs.iter().any(|output| output.like == Some(*input)),
            Def::Op(Op::Add | Op::Sub | Op::Neg, terms) | Def::Hint(Hint::Assume(_) | Hint::Guard(..), terms) => {
                terms.iter().any(|term| fed[term.index()])
            }
            _ => false,
        });
    }
    fed
}

fn entering(program: &Program) -> Vec<bool> {
    let mut enters = vec![false; program.nodes.len()];
    for (id, node) in program.values().rev() {
        let passes = match node.def {
            Def::Hint(Hint::Enter, _) => true,
            Def::Op(Op::Add | Op::Sub | Op::Neg | Op::Move(Move::Reshape { .. } | Move::Transpose { .. }), _)
            | Def::Hint(Hint::Assume(_) | Hint::Guard(..) | Hint::Bound, _) => enters[id.index()],
            _ => false,
        };
        node.def.arguments().iter().for_each(|argument| enters[argument.index()] |= passes);
    }
    enters
}

fn in_regions(program: &Program) -> Vec<bool> {
    let mut inside: Vec<bool> = Vec::with_capacity(program.nodes.len());
    for node in &program.nodes {
        let follows = !is_leave(node) && node.def.arguments().iter().any(|argument| inside[argument.index()]);
        inside.push(follows || matches!(node.def, Def::Hint(Hint::Enter, _)));
    }
    inside
}

fn is_leave(node: &Node) -> bool {
    matches!(node.def, Def::Hint(Hint::Leave, _))
}

/// Whether both are element-wise functions of one tensor, as the terms of a polynomial are.
fn related(program: &Program, a: ValueId, b: ValueId) -> bool {
    /// Bounds the walk, so that a long chain costs linear time.
    const STEPS: usize = 256;
    let parent = |id: &ValueId| match &program[*id].def {
        Def::Op(Op::Add | Op::Sub | Op::Mul | Op::Neg, arguments) | Def::Hint(_, arguments) => {
            arguments.iter().copied().find(|&argument| program[argument].kind == Kind::Secret)
        }
        _ => None,
    };
    let [a, b] = [a, b].map(|id| std::iter::successors(Some(id), parent).take(STEPS).last());
    a == b
}

fn varying(program: &Program) -> Vec<bool> {
    let mut depths = vec![0u32; program.nodes.len()];
    let mut ordinals = HashMap::new();
    let mut twins: HashMap<_, Vec<ValueId>> = HashMap::new();
    for (id, node) in program.values().filter(|(_, node)| node.kind == Kind::Secret) {
        let deepest = node.def.arguments().iter().map(|argument| depths[argument.index()]).max().unwrap_or(0);
        let product = matches!(node.def, Def::Op(Op::Mul | Op::MatMul | Op::Conv2d { .. }, _));
        depths[id.index()] = deepest + u32::from(product);
        if node.origin.scope != ScopeId::ROOT && constant_factor(program, node).is_some() {
            let ordinal =
                ordinals.entry((node.origin.scope, node.origin.span)).and_modify(|count| *count += 1).or_insert(0);
            twins.entry((node.origin.span, *ordinal, deepest)).or_default().push(id);
        }
    }
    let mut varies = vec![false; program.nodes.len()];
    for twins in twins.values() {
        let scalar = |id: &ValueId| constant_factor(program, &program[*id]).and_then(|tensor| tensor.uniform());
        let differ = twins.iter().any(|twin| scalar(twin) != scalar(&twins[0]));
        twins.iter().for_each(|twin| varies[twin.index()] = differ);
    }
    varies
}
