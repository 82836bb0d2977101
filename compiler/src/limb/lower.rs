//! From the poly IR to the limb IR, with one launch for each operation.

use cer_bundle::hashed::HashMap;
use cer_bundle::plan::{Body, Direction, Matrix, Op, PlainRef, Space, Value};
use cer_bundle::{Basis, Parameters};

use super::{Address, Buffer, BufferId, Function, Module, Operand, Source, Step, Task, Transfer, View, Work};
use crate::graph::{Id, Site};
use crate::poly;
use crate::split::Spread;

pub fn lower(module: &poly::Module) -> Module {
    let lower = |source: &poly::Function| {
        let function = Function { name: source.name.clone(), ..Function::default() };
        Builder { parameters: &module.parameters, function, site: Site::default(), spread: Spread::default() }
            .run(module, source)
    };
    let functions = module.functions.iter().map(lower).collect();
    Module {
        functions,
        parameters: module.parameters.clone(),
        sites: module.sites.clone(),
        devices: module.devices,
        team: module.team,
    }
}

#[derive(Clone)]
enum Lowered {
    Limbs(View),
    Gathered(View, u32),
    Scalar(Vec<u32>),
    Call(Vec<BufferId>),
}

struct Builder<'a> {
    parameters: &'a Parameters,
    function: Function,
    site: Site,
    /// The devices that hold the buffers that are made next.
    spread: Spread,
}

/// For each inverse transform and prime, the basis that the limb is converted from; and for each conversion, its sources
/// that come from no inverse transform.
fn conversion_bases(source: &poly::Function) -> (HashMap<(Id, usize), Basis>, HashMap<Id, Basis>) {
    let mut bases = HashMap::default();
    let mut others = HashMap::<Id, Basis>::default();
    for (id, node) in source.iter().filter(|(_, node)| matches!(node.op, poly::Op::Convert { .. })) {
        let from = source[node.args[0]].ty.basis;
        for prime in from.iter() {
            let mut at = node.args[0];
            while matches!(source[at].op, poly::Op::Restrict | poly::Op::Join | poly::Op::Send) {
                let holder = source[at].args.iter().find(|&&arg| source[arg].ty.basis.contains(prime));
                at = *holder.expect("it was verified");
            }
            if source[at].op == poly::Op::InverseNtt {
                bases.insert((at, prime), from);
            } else {
                let primes = others.entry(id).or_default();
                *primes = *primes | Basis::range(prime..prime + 1);
            }
        }
    }
    (bases, others)
}

/// For each list of polynomials that is weighed, each such sum with its weights.
fn matrix_rows(source: &poly::Function) -> HashMap<&[Id], Vec<(Id, PlainRef)>> {
    let mut rows = HashMap::<_, Vec<_>>::default();
    for (id, node) in source.iter() {
        if let poly::Op::Weighted(weights) = node.op {
            rows.entry(&node.args[..]).or_default().push((id, weights));
        }
    }
    rows
}

impl Builder<'_> {
    fn run(mut self, module: &poly::Module, source: &poly::Function) -> Function {
        let parameters = self.parameters;
        let (bases, unprepared) = conversion_bases(source);
        let mut values: Vec<Lowered> = Vec::new();
        let mut rows = matrix_rows(source);
        let mut targets = HashMap::default();
        for (id, node) in source.iter() {
            self.site = node.site;
            self.spread = node.ty.spread;
            let basis = node.ty.basis;
            let args = node.args.iter().map(|arg| &values[arg.index()]).collect::<Vec<_>>();
            let fixed = |space, first| {
                Lowered::Limbs(View(vec![(basis, Source::Fixed(Address { space, first, layout: basis }))]))
            };
            let a = Value(0);
            let b = Value(1);
            let value = match node.op {
                poly::Op::Parameter(index) => {
                    self.function.arguments.push((basis, self.spread));
                    fixed(Space::Argument(index as u32), 0)
                }
                poly::Op::Plain(plain) => fixed(Space::Plain(plain), 0),
                poly::Op::Key { key, row } => fixed(Space::Key(key as u32), row * basis.len()),
                poly::Op::KlssKey { key, row } => {
                    fixed(Space::Key((module.keys.len() + key) as u32), row * basis.len())
                }
                poly::Op::Constant(constant) => {
                    let word = |prime| parameters.modulus(prime).to_montgomery(constant.residue(parameters, prime));
                    Lowered::Scalar(basis.iter().map(word).collect())
                }
                poly::Op::Add => self.compute(basis, &args, Some(Op::Add(a, b))),
                poly::Op::Sub => self.compute(basis, &args, Some(Op::Sub(a, b))),
                poly::Op::Neg => self.compute(basis, &args, Some(Op::Neg(a))),
                poly::Op::Mul => {
                    let pairs = (0..args.len() as u16).step_by(2).map(|first| (Value(first), Value(first + 1)));
                    self.compute(basis, &args, Some(Op::Dot(pairs.collect())))
                }
                poly::Op::Weighted(_) => {
                    // The first of the sums that have these arguments makes them all.
                    for rows in rows.remove(&node.args[..]).unwrap_or_default().chunks(Matrix::MAX_TARGETS) {
                        let made = self.multiply(basis, &args, rows.iter().map(|row| row.1).collect());
                        targets.extend(rows.iter().map(|row| row.0).zip(made));
                    }
                    Lowered::Limbs(targets.remove(&id).expect("it is one of the rows"))
                }
                poly::Op::Ntt => self.compute(basis, &args, Some(Op::Transform(Direction::Forward, a))),
                poly::Op::Automorphism(element) => {
                    let gathered = Lowered::Gathered(self.view(basis, args[0], |_, view| !is_plain(view)), element);
                    self.compute(basis, &[&gathered], None)
                }
                poly::Op::InverseNtt => {
                    // One product leaves Montgomery form, divides by N, and divides by the conversion's other primes.
                    let word = |prime: usize| {
                        let q = parameters.modulus(prime);
                        let from = bases.get(&(id, prime)).copied().unwrap_or_default();
                        q.invert(q.mul(parameters.cofactor(from, prime), parameters.n() as u32))
                    };
                    let scalar = Lowered::Scalar(basis.iter().map(word).collect());
                    let transformed = self.compute(basis, &args, Some(Op::Transform(Direction::Inverse, a)));
                    self.compute(basis, &[&transformed, &scalar], Some(Op::Dot(vec![(a, b)])))
                }
                poly::Op::Convert { exact } => {
                    let poly::Type { basis: from, spread, .. } = source[node.args[0]].ty;
                    let mut from = self.stored(from, args[0]);
                    if let Some(&limbs) = unprepared.get(&id) {
                        from = self.on(spread, |builder| builder.prepare(&from, limbs));
                    }
                    let to = self.buffer(basis);
                    self.step(Work::Convert { exact, conversions: vec![(from, to)] });
                    Lowered::Limbs(self.function.view(to))
                }
                poly::Op::Restrict | poly::Op::Join => {
                    let views =
                        node.args.iter().zip(args).map(|(&arg, value)| self.stored(source[arg].ty.basis, value));
                    Lowered::Limbs(View(views.flat_map(|view| view.0).collect()).restrict(basis))
                }
                poly::Op::Send | poly::Op::Sum => {
                    let terms = node.args.iter().zip(args).map(|(&arg, value)| (source[arg].ty.spread, value));
                    self.transfer(basis, terms.collect())
                }
                poly::Op::Call(function, ref plaintexts) => {
                    let argument = |(&arg, value): (&Id, _)| {
                        self.on(source[arg].ty.spread, |builder| builder.argument(source[arg].ty.basis, value))
                    };
                    let arguments = node.args.iter().zip(args).map(argument);
                    let arguments = arguments.collect();
                    let callee = &module.functions[function];
                    let result = |&result: &Id| {
                        self.on(callee[result].ty.spread, |builder| builder.buffer(callee[result].ty.basis))
                    };
                    let results: Vec<_> = callee.results.iter().map(result).collect();
                    self.step(Work::Call {
                        function,
                        arguments,
                        results: results.clone(),
                        plaintexts: plaintexts.clone(),
                    });
                    Lowered::Call(results)
                }
                poly::Op::Result(index) => {
                    let Lowered::Call(results) = args[0] else { unreachable!("it was verified") };
                    Lowered::Limbs(self.function.view(results[index]))
                }
            };
            values.push(value);
        }
        for &result in &source.results {
            self.site = source[result].site;
            self.spread = source[result].ty.spread;
            self.result(source[result].ty.basis, &values[result.index()]);
        }
        self.function
    }

    fn on<T>(&mut self, spread: Spread, work: impl FnOnce(&mut Self) -> T) -> T {
        let own = std::mem::replace(&mut self.spread, spread);
        let made = work(self);
        self.spread = own;
        made
    }

    /// A conversion's sources, with some of them taken out of Montgomery form and divided by the other primes.
    fn prepare(&mut self, from: &View, limbs: Basis) -> View {
        let word = |prime| self.parameters.modulus(prime).invert(self.parameters.cofactor(from.limbs(), prime));
        let factors = [&Lowered::Limbs(from.restrict(limbs)), &Lowered::Scalar(limbs.iter().map(word).collect())];
        let prepared = self.compute(limbs, &factors, Some(Op::Dot(vec![(Value(0), Value(1))])));
        View([self.stored(limbs, &prepared).0, from.restrict(from.limbs() - limbs).0].concat())
    }

    /// The sum of terms that lie elsewhere. Where NCCL cannot add them, each device gets its limbs of each and adds
    /// them itself, which moves no more.
    fn transfer(&mut self, limbs: Basis, terms: Vec<(Spread, &Lowered)>) -> Lowered {
        let adds = terms.len() > 1 && poly::sums_in_nccl(terms.len(), self.spread);
        let in_pool = |_: &Function, view: &View| !view.0.iter().any(|&piece| is_plain(&View(vec![piece])));
        let mut from = Vec::new();
        for (spread, value) in terms {
            let view = |builder: &mut Self| {
                if adds { builder.argument(limbs, value) } else { builder.view(limbs, value, in_pool) }
            };
            from.push((self.on(spread, view), spread));
        }
        let parts = from.chunks(if adds { from.len() } else { 1 });
        let transfers: Vec<_> = parts.map(|from| Transfer { from: from.into(), to: self.buffer(limbs) }).collect();
        let arrived: Vec<_> =
            transfers.iter().map(|transfer| Lowered::Limbs(self.function.view(transfer.to))).collect();
        self.step(Work::Collective(transfers));
        let add = |sum, term| self.compute(limbs, &[&sum, &term], Some(Op::Add(Value(0), Value(1))));
        let sum = arrived.into_iter().reduce(add).expect("there is a term");
        if adds { self.compute(limbs, &[&sum], None) } else { sum }
    }

    fn buffer(&mut self, limbs: Basis) -> BufferId {
        self.function.buffers.push(Buffer { limbs, spread: self.spread, home: None });
        BufferId(self.function.buffers.len() as u32 - 1)
    }

    fn step(&mut self, work: Work) {
        self.function.steps.push(Step { work, site: self.site });
    }

    /// A task that reads `inputs`, applies `op` if there is one, and stores to a new buffer.
    fn compute(&mut self, limbs: Basis, inputs: &[&Lowered], op: Option<Op>) -> Lowered {
        let mut task =
            Task { limbs, spread: self.spread, body: Body::default(), operands: Vec::new(), scalars: Vec::new() };
        for input in inputs {
            let next = task.operands.len() as u16;
            let (op, view, galois) = match input {
                Lowered::Limbs(view) if is_plain(view) => (Op::Plain(next), view, 1),
                Lowered::Limbs(view) => (Op::Load(next), view, 1),
                Lowered::Gathered(view, element) => (Op::Gather(next), view, *element),
                Lowered::Scalar(words) => {
                    task.body.ops.push(Op::Scalar(task.scalars.len() as u16));
                    task.scalars.push(words.clone());
                    continue;
                }
                Lowered::Call(_) => unreachable!("it was verified"),
            };
            task.body.ops.push(op);
            task.operands.push(Operand { view: view.clone(), galois });
        }
        task.body.ops.extend(op);
        task.body.ops.push(Op::Store(task.operands.len() as u16, Value(task.body.ops.len() as u16 - 1)));
        let buffer = self.buffer(limbs);
        task.operands.push(Operand { view: self.function.view(buffer), galois: 1 });
        self.step(Work::Tasks(vec![task]));
        Lowered::Limbs(self.function.view(buffer))
    }

    /// A task that weighs the sources by each of the rows.
    fn multiply(&mut self, limbs: Basis, sources: &[&Lowered], rows: Vec<PlainRef>) -> Vec<View> {
        let body = Matrix { sources: sources.len(), targets: rows.len() }.body();
        let mut views: Vec<_> = sources.iter().map(|own| self.view(limbs, own, |_, view| !is_plain(view))).collect();
        let mut targets = Vec::new();
        for row in rows {
            let weights = Source::Fixed(Address { space: Space::Plain(row), first: 0, layout: limbs });
            let buffer = self.buffer(limbs);
            targets.push(self.function.view(buffer));
            views.extend([View(vec![(limbs, weights)]), self.function.view(buffer)]);
        }
        let operands = views.into_iter().map(|view| Operand { view, galois: 1 }).collect();
        self.step(Work::Tasks(vec![Task { limbs, spread: self.spread, body, operands, scalars: Vec::new() }]));
        targets
    }

    fn copy(&mut self, limbs: Basis, value: &Lowered) -> View {
        let Lowered::Limbs(view) = self.compute(limbs, &[value], None) else { unreachable!("a task stores") };
        view
    }

    fn view(&mut self, limbs: Basis, value: &Lowered, usable: impl Fn(&Function, &View) -> bool) -> View {
        match value {
            Lowered::Limbs(view) if usable(&self.function, view) => view.clone(),
            _ => self.copy(limbs, value),
        }
    }

    /// The value in memory.
    fn stored(&mut self, limbs: Basis, value: &Lowered) -> View {
        self.view(limbs, value, |_, _| true)
    }

    /// The value at full length, with its limbs side by side.
    fn argument(&mut self, limbs: Basis, value: &Lowered) -> View {
        self.view(limbs, value, |function, view| match view.0[..] {
            [(own, Source::Fixed(address))] => !is_plain(view) && own == address.layout,
            _ => function.whole(view).is_some(),
        })
    }

    /// Has the value's buffers written straight into the next result, where they are not spoken for.
    fn result(&mut self, limbs: Basis, value: &Lowered) {
        let free = |function: &Function, &(own, source): &(Basis, Source)| {
            function
                .whole(&View(vec![(own, source)]))
                .is_some_and(|buffer| function.buffers[buffer.index()].home.is_none())
        };
        let view = self.view(limbs, value, |function, view| view.0.iter().all(|piece| free(function, piece)));
        let home = Address { space: Space::Result(self.function.results.len() as u32), first: 0, layout: limbs };
        view.buffers().for_each(|buffer| self.function.buffers[buffer.index()].home = Some(home));
        self.function.results.push((limbs, self.spread));
    }
}

fn is_plain(view: &View) -> bool {
    matches!(view.0[0].1, Source::Fixed(Address { space: Space::Plain(_), .. }))
}
