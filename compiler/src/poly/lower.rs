//! From the ckks IR to the poly IR.

use std::collections::BTreeSet;

use cer_bundle::hashed::HashMap;
use cer_bundle::{Basis, KeyKind, KeySpec, Parameters};

use super::component::Component;
use super::{Constant, Domain, Function, Module, Op, Type};
use crate::ckks;
use crate::graph::{Id, Site};
use crate::split::{Arrangement, Spread};
use crate::switching::{Klss, Methods};

/// A ckks function, and the team that it is called on.
type Instance = (usize, usize);

/// With `hoisting`, the rotations of one ciphertext share its decomposition.
pub fn lower(module: &ckks::Module, arrangement: &Arrangement, methods: &Methods, hoisting: bool) -> Module {
    let parameters = &methods.parameters;
    let keys = module.bound().1;
    let instances = instances(module, arrangement);
    let mut functions = Vec::new();
    for &instance in &instances {
        let builder = Builder {
            parameters,
            keys,
            methods,
            klss: None,
            spread: Spread::default(),
            sum: None,
            loads: HashMap::default(),
            function: Function::new(&module.functions[instance.0].name, 0),
            known: HashMap::default(),
            site: Site::default(),
        };
        functions.push(builder.run(module, arrangement, instance, (&instances, &functions), hoisting));
    }
    let devices = arrangement.devices;
    let team = arrangement.team;
    let parameters = parameters.clone();
    let klss = methods.keys.clone();
    let sites = module.sites.clone();
    Module { functions, parameters, keys: keys.into(), klss, sites, devices, team }
}

/// The instances that the program reaches, callees first.
fn instances(module: &ckks::Module, arrangement: &Arrangement) -> Vec<Instance> {
    let mut waiting = BTreeSet::from([(module.functions.len() - 1, 0)]);
    let mut all = Vec::new();
    while let Some((function, caller)) = waiting.pop_last() {
        all.push((function, caller));
        waiting.extend(module.functions[function].iter().filter_map(|(id, node)| match node.op {
            ckks::Op::Call(callee, _) => Some((callee, arrangement.team_of(function, id, caller))),
            _ => None,
        }));
    }
    all.reverse();
    all
}

pub(super) struct Builder<'a> {
    pub parameters: &'a Parameters,
    pub keys: &'a [KeySpec],
    pub methods: &'a Methods,
    /// The KLSS switch that is being written, if any.
    pub klss: Option<Klss>,
    /// The devices that are at work.
    pub spread: Spread,
    /// Set while a key switch sums its outputs: the sum that it is a term of.
    pub sum: Option<Id>,
    /// The limbs that each device lifts for each such sum.
    pub loads: HashMap<(Id, usize), usize>,
    function: Function,
    known: HashMap<(Op, Vec<Id>, Type), Id>,
    site: Site,
}

fn flatten(ciphertext: &[Component]) -> impl Iterator<Item = Id> {
    ciphertext.iter().flat_map(|component| [Some(component.q), component.p]).flatten()
}

impl Builder<'_> {
    fn run(
        mut self,
        module: &ckks::Module,
        arrangement: &Arrangement,
        (index, caller): Instance,
        (instances, callees): (&[Instance], &[Function]),
        hoisting: bool,
    ) -> Function {
        let source = &module.functions[index];
        let mut values = Vec::<Vec<Component>>::new();
        let hoisted = ckks::hoisted(source, hoisting);
        for (id, node) in source.iter() {
            let team = arrangement.team_of(index, id, caller);
            self.site = node.site;
            self.spread = arrangement.spread(team);
            self.sum = arrangement.sum_of(index, id);
            self.klss = self.methods.klss(index, id);
            let stays = matches!(node.op, ckks::Op::Call(..) | ckks::Op::Result(_));
            let mut fetch = |&component| {
                if stays { component } else { self.each(component, |builder, x| builder.send(x, builder.spread)) }
            };
            let args: Vec<Vec<_>> =
                node.args.iter().map(|arg| values[arg.index()].iter().map(&mut fetch).collect()).collect();
            let args: Vec<_> = args.iter().map(Vec::as_slice).collect();
            let value = match node.op {
                ckks::Op::Parameter(_) => self.ciphertext(node.ty, |builder, basis| {
                    builder.function.parameters += 1;
                    builder.emit(Op::Parameter(builder.function.parameters - 1), &[], basis)
                }),
                ckks::Op::Call(callee, ref plaintexts) => {
                    let callee = instances.binary_search(&(callee, team)).expect("it was listed");
                    let args = args.iter().flat_map(|arg| flatten(arg)).zip(&callees[callee].nodes);
                    let args: Vec<_> = args.map(|(arg, parameter)| self.send(arg, parameter.ty.spread)).collect();
                    vec![self.emit(Op::Call(callee, plaintexts.clone()), &args, Basis::EMPTY).into()]
                }
                ckks::Op::Result(index) => {
                    let ckks::Op::Call(callee, _) = source[node.args[0]].op else { unreachable!("it was verified") };
                    let callee = &module.functions[callee];
                    let call = args[0][0].q;
                    let count = |ty: ckks::Type| 2 + 2 * usize::from(ty.raised) + usize::from(ty.quadratic);
                    let mut next: usize = callee.results[..index].iter().map(|&result| count(callee[result].ty)).sum();
                    let Op::Call(lowered, _) = self.function[call].op else { unreachable!("a call stays one") };
                    self.spread = callees[lowered][callees[lowered].results[next]].ty.spread;
                    self.ciphertext(node.ty, |builder, basis| {
                        next += 1;
                        builder.emit(Op::Result(next - 1), &[call], basis)
                    })
                }
                ckks::Op::Rotate(_) | ckks::Op::Conjugate => {
                    let Some(KeyKind::Galois(element)) = node.op.key(self.parameters) else {
                        unreachable!("they permute")
                    };
                    self.permute(args[0], node.ty.level, element, hoisted[id.index()] > 1)
                }
                _ => self.operation(node, &args, node.args.first().map_or(node.ty, |&arg| source[arg].ty)),
            };
            values.push(value);
        }
        self.function.results = source.results.iter().flat_map(|result| flatten(&values[result.index()])).collect();
        self.function.remove_dead_nodes();
        self.function
    }

    /// A ciphertext of this type, whose polynomials `make` gives in the order in which they are passed.
    fn ciphertext(&mut self, ty: ckks::Type, mut make: impl FnMut(&mut Self, Basis) -> Id) -> Vec<Component> {
        let window = self.parameters.window(ty.level);
        let special = ty.special(self.parameters);
        let component = |at| {
            let q = make(self, window);
            if ty.raised && at < 2 { Component::raised(q, make(self, special)) } else { q.into() }
        };
        (0..2 + usize::from(ty.quadratic)).map(component).collect()
    }

    /// `from` is the type of the first argument.
    fn operation(&mut self, node: &ckks::Node, args: &[&[Component]], from: ckks::Type) -> Vec<Component> {
        let window = self.parameters.window(node.ty.level);
        match (&node.op, args) {
            (&ckks::Op::Trivial(plain), _) => {
                let zero = Op::Constant(Constant::new(0.0, Basis::EMPTY, Basis::EMPTY));
                [Op::Plain(plain), zero].map(|op| self.emit(op, &[], window).into()).into()
            }
            (op @ (ckks::Op::Add | ckks::Op::Sub), [a, b]) => {
                let op = if *op == ckks::Op::Add { Op::Add } else { Op::Sub };
                let component = |at| match (a.get(at), b.get(at)) {
                    (Some(&a), Some(&b)) => self.sum(op.clone(), a, b),
                    (None, Some(&b)) if op == Op::Sub => self.each(b, |builder, x| builder.unary(Op::Neg, x)),
                    (a, b) => *a.or(b).expect("one has this component"),
                };
                (0..a.len().max(b.len())).map(component).collect()
            }
            (ckks::Op::Neg, [a]) => a.iter().map(|&a| self.each(a, |builder, x| builder.unary(Op::Neg, x))).collect(),
            (ckks::Op::Mul, &[&[a0, a1], &[b0, b1]]) => {
                let [low, left, right, high] = [(a0, b0), (a0, b1), (a1, b0), (a1, b1)]
                    .map(|(a, b)| self.binary(Op::Mul, a.q.min(b.q), a.q.max(b.q)));
                vec![low.into(), self.binary(Op::Add, left, right).into(), high.into()]
            }
            (&ckks::Op::AddPlain(plain), [a]) => {
                let plain = self.emit(Op::Plain(plain), &[], window);
                [&[self.sum(Op::Add, a[0], plain.into())], &a[1..]].concat()
            }
            (ckks::Op::MulPlain(_) | ckks::Op::MulCompact(..) | ckks::Op::MulInteger(_), _) => {
                self.sum_of_products(node, args)
            }
            (ckks::Op::MulWeights(rows), _) => self.weighted_sum(rows, args, window),
            (ckks::Op::Relinearise, [a]) => self.relinearise(a, node.ty.level),
            (&ckks::Op::Raise(steps), [a]) => self.raise_modulus(a, window, self.parameters.rotation(steps)),
            (ckks::Op::ModDown | ckks::Op::Rescale, [a]) => a.iter().map(|&a| self.rescale(a, window).into()).collect(),
            (ckks::Op::Drop, [a]) => a.iter().map(|a| self.drop_level(a.q, from.level, node.ty.level).into()).collect(),
            _ => unreachable!("it was verified"),
        }
    }

    pub fn domain(&self, id: Id) -> Domain {
        self.function[id].ty.domain
    }

    pub fn basis(&self, id: Id) -> Basis {
        self.function[id].ty.basis
    }

    /// Writes a node on the devices that are at work. An operation on each limb alone stays on its arguments' devices.
    pub fn emit(&mut self, op: Op, args: &[Id], basis: Basis) -> Id {
        let domain = match op {
            Op::InverseNtt | Op::Convert { .. } => Domain::Coefficients,
            Op::Restrict | Op::Join | Op::Add | Op::Sub | Op::Neg | Op::Mul => self.domain(args[0]),
            _ => Domain::Ntt,
        };
        let spread = match (&op, args) {
            (Op::Convert { .. } | Op::Sum | Op::Call(..) | Op::Result(_), _) | (_, []) => self.spread,
            (_, [first, ..]) => self.function[*first].ty.spread,
        };
        self.push(op, args, Type { basis, domain, spread })
    }

    fn push(&mut self, op: Op, args: &[Id], ty: Type) -> Id {
        *self.known.entry((op.clone(), args.into(), ty)).or_insert_with(|| self.function.push(op, args, ty, self.site))
    }

    pub fn send(&mut self, x: Id, spread: Spread) -> Id {
        let ty = self.function[x].ty;
        if ty.spread == spread { x } else { self.push(Op::Send, &[x], Type { spread, ..ty }) }
    }

    /// What a conversion needs: all of `x` on each device that is at work.
    pub fn gather(&mut self, x: Id) -> Id {
        self.send(x, self.spread.copied())
    }

    pub fn unary(&mut self, op: Op, x: Id) -> Id {
        self.emit(op, &[x], self.basis(x))
    }

    pub fn binary(&mut self, op: Op, x: Id, y: Id) -> Id {
        self.emit(op, &[x, y], self.basis(x) | self.basis(y))
    }

    pub fn restrict(&mut self, x: Id, basis: Basis) -> Id {
        if self.basis(x) == basis { x } else { self.emit(Op::Restrict, &[x], basis) }
    }

    pub fn scaled(&mut self, x: Id, constant: Constant) -> Id {
        let constant = self.emit(Op::Constant(constant), &[], self.basis(x));
        self.binary(Op::Mul, x, constant)
    }
}
