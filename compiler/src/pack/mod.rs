//! From the tensor IR to the ckks IR: gives each secret tensor its place among the slots of some ciphertexts.
//!
//! A tensor is a few ciphertexts and a table of the cell of each element. Whatever only moves elements rewrites the
//! table and costs nothing; slots move only when two operands must line up, or inside a linear map that moves them anyway.

mod choose;
mod clear;
mod diagonals;
mod elementwise;
mod guards;
mod held;
mod hints;
mod layouts;
mod linear;
mod map;
mod matrices;
mod notes;
mod ports;
mod products;
mod steps;
mod strips;
mod table;
mod tall;
mod targets;
mod terms;
mod twins;
mod value;

use std::iter::repeat_n;
use std::rc::Rc;
use std::sync::Arc;

use cer_bundle::clear::{self as tensors, Move, shape};
use cer_bundle::hashed::HashMap;
use cer_bundle::plan::PlainRef;
use cer_bundle::{ClearId, Imaginary, IndexMap, Layout, Level, Recipe};

use crate::ckks::levels::Ties;
use crate::ckks::twins::is_apart;
use crate::ckks::{Function, Module, Op, Type};
use crate::graph::{Id, Site};
use crate::tensor::{Def, Diagnostic, Hint, Kind, Node, Program, Range, ScopeId, ValueId};
pub use guards::GuardPort;
pub use held::Held;
use layouts::Choice;
pub use layouts::{Layouts, Order};
pub use ports::general_factor;
use table::{MAX_BLOCKS, Table, padded_strides};
use value::{Block, Packed};

/// The most operations on ciphertexts in a program.
const MAX_OPERATIONS: usize = 1 << 21;
/// A tensor of more slots than this follows the program's [`Order`]; a smaller one lies by rows.
const ORDERED: usize = 1024;
/// Padding each axis to a power of two saves many rotations, and may cost this many times the ciphertexts.
const MOST_PADDING: usize = 3;

/// A tensor at the program's edge: its ciphertexts hold it, divided by `factor`, in this layout.
#[derive(Clone, Debug)]
pub struct Port {
    pub layout: Layout,
    pub factor: f64,
    pub value: ValueId,
    /// Of an input that is equalised. Its `value` is then its product with these.
    pub gains: Option<Arc<tensors::Tensor>>,
    /// The input that it is, or that it is `like`.
    pub input: Option<usize>,
}

/// Its sites are numbered as the program's values are. It takes and returns the ciphertexts of each port in turn.
#[derive(Clone)]
pub struct Packing {
    pub module: Module,
    /// For the secret inputs only.
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub guards: Vec<GuardPort>,
    /// The value that each node of the module's clear program stands for.
    pub clear: Vec<ValueId>,
    pub values: std::sync::Arc<crate::estimate::clear::SharedValues>,
    pub held: Vec<Held>,
    /// [`Layouts::general`].
    pub arrival: Option<Level>,
}

impl Packing {
    pub fn ties(&self) -> Ties {
        let owners =
            |ports: &[Port]| ports.iter().flat_map(|port| repeat_n(port.input, port.layout.blocks)).collect::<Vec<_>>();
        let parameters = owners(&self.inputs);
        let tie = |(result, input)| Some((result, parameters.iter().position(|&owner| owner == input)?));
        let fed_back = owners(&self.outputs)
            .into_iter()
            .enumerate()
            .filter(|(_, input)| input.is_some())
            .filter_map(tie)
            .collect();
        let inputs = self.inputs.iter().map(|port| port.layout.blocks).collect();
        Ties { inputs, fed_back, arrival: self.arrival.unwrap_or_default(), ..Ties::default() }
    }

    /// For each ciphertext of these ports.
    pub fn periods(ports: &[Port]) -> Vec<usize> {
        ports.iter().flat_map(|port| repeat_n(port.layout.period, port.layout.blocks)).collect()
    }

    /// Of what there is one of for each result, the outputs' and the guards'.
    pub fn split_results<'a, T>(&self, results: &'a [T]) -> (&'a [T], &'a [T]) {
        results.split_at(results.len() - self.guards.len())
    }

    /// Of any value of one sample.
    pub fn longest_period(&self) -> usize {
        let ports = self.inputs.iter().chain(&self.outputs).map(|port| port.layout.period);
        ports.chain(self.module.plaintexts.iter().map(|plain| plain.period)).max().unwrap_or(1)
    }

    /// Takes the lanes and the twins of these layouts.
    pub fn share(&mut self, &Layouts { lanes, twins, .. }: &Layouts) {
        self.module.sharing.lanes = lanes;
        self.module.sharing.twins = twins;
        for Port { layout, .. } in self.inputs.iter_mut().chain(&mut self.outputs) {
            layout.lanes = lanes;
            layout.imaginary = layout.imaginary.or(twins.then_some(Imaginary::Twins));
        }
    }

    /// Drops all but the first `count` outputs.
    pub fn keep_outputs(&mut self, count: usize) {
        let ciphertexts = |ports: &[Port]| ports.iter().map(|port| port.layout.blocks).sum::<usize>();
        let dropped = ciphertexts(&self.outputs[..count])..ciphertexts(&self.outputs);
        self.outputs.truncate(count);
        self.module.main_mut().results.drain(dropped);
        self.module.main_mut().remove_dead_nodes();
    }
}

/// A site that lies in no call.
pub fn top_site(program: &Program) -> Site {
    let is_outside = |node: &Node| matches!(node.def, Def::Input(_));
    Site(program.nodes.iter().position(is_outside).unwrap_or(0) as u32)
}

pub enum Refusal {
    /// A larger ring may do.
    TooLarge(Diagnostic),
    Unsupported(Diagnostic),
}

impl From<Refusal> for Diagnostic {
    fn from((Refusal::TooLarge(error) | Refusal::Unsupported(error)): Refusal) -> Self {
        error
    }
}

type Result<T> = std::result::Result<T, Refusal>;

/// Packs as `layouts` says. Where its choices run out, [`choose`] makes the next, and adds it to them.
pub fn run(program: &Program, ranges: &[Range], sites: &[String], layouts: &mut Layouts) -> Result<Packing> {
    let packer = Packer {
        program,
        ranges,
        hints: hints::Hints::new(program),
        module: Module::new(Function::new("main", 0), sites.into()),
        slots: layouts.slots,
        tall: tall::find(program, layouts),
        widths: strips::widths(program, layouts.slots),
        secret_matrices: HashMap::default(),
        tall_sums: Vec::new(),
        layouts,
        chosen: 0,
        operations: 0,
        at: ValueId::new(0),
        values: vec![None; program.nodes.len()],
        clear: clear::Exports::default(),
        nodes: HashMap::default(),
        is_apart: Vec::new(),
        recipes: HashMap::default(),
        tallies: vec![guards::Tally::default(); program.guards.len()],
        layers: HashMap::default(),
    };
    packer.run()
}

/// Those that are worth a try. The order matters only where an input is a large matrix.
pub fn orders(program: &Program, layouts: &Layouts) -> Vec<Order> {
    let slots = layouts.slots;
    if slots == 1 {
        return vec![Order::Rows];
    }
    if layouts.general.is_some() {
        return vec![Order::Columns, Order::Rows];
    }
    // A tall product has a layout of its own.
    let tall = tall::find(program, layouts);
    let is_free = |id: &ValueId| !tall.contains_key(id) && tall.values().all(|tall| tall.matrix != *id);
    let secrets = || program.values().filter(|(id, node)| node.kind == Kind::Secret && is_free(id)).map(|both| both.1);
    // In any other order, each such layer would first have to move its argument.
    if secrets().any(|node| strips::needs_strips(program, node)) {
        return vec![Order::Strips];
    }
    let inputs = || secrets().filter(|node| matches!(node.def, Def::Input(_))).map(|node| &node.shape);
    // Likewise, a product with a long inner axis wants that axis along the slots.
    for length in secrets().filter_map(|node| matrices::long_inner_axis(program, node, slots)) {
        let along = |axis: usize| inputs().any(|dims| dims.len() == 2 && dims[axis] == length);
        if along(0) != along(1) {
            return vec![if along(0) { Order::Columns } else { Order::Rows }];
        }
    }
    let wide =
        inputs().any(|dims| padded_size(dims) > slots.min(ORDERED) && dims.iter().filter(|&&dim| dim > 1).count() > 1);
    let turned =
        wide && secrets().any(|node| matches!(node.def, Def::Op(tensors::Op::Move(Move::Transpose { .. }), _)));
    // Strips of one column are the order by columns.
    let long = inputs().any(|dims| strip_width(dims, slots) > Some(1));
    let all = [(Order::Rows, true), (Order::Strips, long), (Order::Columns, wide), (Order::Tiles, turned)];
    all.into_iter().filter_map(|(order, is_tried)| is_tried.then_some(order)).collect()
}

/// Of [`Order::Strips`], where the tensor has several.
fn strip_width(dims: &[usize], slots: usize) -> Option<usize> {
    let (&columns, rows) = dims.split_last()?;
    Some((slots / padded_size(rows)).max(1)).filter(|&width| width < columns.min(slots))
}

fn padded_size(dims: &[usize]) -> usize {
    dims.iter().map(|dim| dim.next_power_of_two()).product()
}

struct Packer<'a> {
    program: &'a Program,
    ranges: &'a [Range],
    hints: hints::Hints,
    module: Module,
    slots: usize,
    layouts: &'a mut Layouts,
    /// How many of its choices have been taken.
    chosen: usize,
    /// Those emitted so far, as [`Op::operations`] counts them.
    operations: usize,
    /// The value being packed.
    at: ValueId,
    values: Vec<Option<Packed>>,
    clear: clear::Exports,
    /// Nodes are shared within one call only, so that equal calls stay equal.
    nodes: HashMap<(Op, Vec<Id>, ScopeId), Id>,
    /// For each node, whether it has twins that are apart.
    is_apart: Vec<bool>,
    recipes: HashMap<(Option<ClearId>, Arc<IndexMap>, usize, u64), PlainRef>,
    /// For each of the program's guards.
    tallies: Vec<guards::Tally>,
    layers: HashMap<products::Layer<'a>, Rc<diagonals::Routed>>,
    tall: HashMap<ValueId, tall::Tall>,
    widths: strips::Widths,
    /// The blocks and the factor of each input that arrives as the diagonals of a tall product. It has no [`Packed`].
    secret_matrices: HashMap<ValueId, (Vec<Id>, f64)>,
    /// The matrix and the results of each tall product so far.
    tall_sums: Vec<(ValueId, Vec<Id>)>,
}

impl<'a> Packer<'a> {
    fn run(mut self) -> Result<Packing> {
        let program = self.program;
        let mut inputs = Vec::new();
        let mut others = Vec::new();
        for (id, node) in program.values().filter(|(_, node)| node.kind == Kind::Secret || node.is_guard()) {
            match node.def {
                Def::Input(input) => inputs.push((input, id)),
                _ => others.push(id),
            }
        }
        inputs.sort_unstable();
        let mut inputs: Vec<_> = inputs.into_iter().map(|(input, id)| self.input(input, id)).collect::<Result<_>>()?;
        others.retain(|&id| inputs.iter().all(|port| port.value != id));
        // A tall product reads such a matrix as it is stored.
        others.retain(|&id| !matches!(&program[id].def, Def::Op(tensors::Op::Move(_), stored) if self.secret_matrices.contains_key(&stored[0])));
        let mut uses = program.use_counts();
        let mut holdings = held::Holdings::new(program);
        program.values().for_each(|(id, _)| holdings.note(&self, id));
        // A region may start from the half that its argument doubles, so those values stay.
        for node in program.nodes.iter().filter(|node| matches!(node.def, Def::Hint(Hint::Enter, _))) {
            program[node.def.arguments()[0]].def.arguments().iter().for_each(|half| uses[half.index()] += 1);
        }
        for id in others {
            self.at = id;
            let value = self.operation(&program[id].def)?;
            if program[id].kind != Kind::Secret {
                continue;
            }
            let value = self.with_proved_range(value);
            if value.table.blocks > MAX_BLOCKS || self.operations > MAX_OPERATIONS {
                return Err(self.too_large());
            }
            self.values[id.index()] = Some(Packed { size: self.ranges[id.index()].magnitude(), ..value });
            holdings.note(&self, id);
            for argument in program[id].def.arguments() {
                uses[argument.index()] -= 1;
                self.values[argument.index()].take_if(|_| uses[argument.index()] == 0);
            }
        }
        let mut outputs: Vec<_> = program.outputs.iter().map(|output| self.output(output)).collect::<Result<_>>()?;
        let guards = self.guard_ports();
        self.pair_tall_outputs(&mut inputs, &mut outputs);
        self.module.main_mut().remove_dead_nodes();
        self.module.clear.repeats = program.repeats;
        let public = program.inputs.iter().filter(|input| !input.secret).count();
        self.module.sharing.per_sample = self.module.clear.made_from(|input| input < public);
        let mut packing = Packing {
            module: self.module,
            inputs,
            outputs,
            guards,
            clear: self.clear.values,
            values: Default::default(),
            held: holdings.held,
            arrival: self.layouts.general,
        };
        packing.share(self.layouts);
        Ok(packing)
    }

    fn emit(&mut self, op: Op, args: &[Id]) -> Id {
        let args = self.agreeing(&op, args);
        let key = (op, args, self.program[self.at].origin.scope);
        if let Some(&known) = self.nodes.get(&key) {
            return known;
        }
        let node = self.push(key.0.clone(), &key.1, Site(self.at.index() as u32));
        self.nodes.insert(key, node);
        node
    }

    fn push(&mut self, op: Op, args: &[Id], site: Site) -> Id {
        self.operations += op.operations();
        self.is_apart.push(is_apart(&op, args.first().map(|arg| self.is_apart[arg.index()])));
        self.module.main_mut().push(op, args, Type::default(), site)
    }

    /// The next of the layouts' choices, which `choose` makes if there is none yet.
    fn choice(&mut self, choose: impl FnOnce(&Self) -> Result<Choice>) -> Result<Choice> {
        if self.chosen == self.layouts.choices.len() {
            let choice = choose(self)?;
            self.layouts.choices.push((self.at.index(), choice));
        }
        let (value, choice) = self.layouts.choices[self.chosen];
        self.chosen += 1;
        if value == self.at.index() { Ok(choice) } else { Err(self.misfit()) }
    }

    fn misfit(&self) -> Refusal {
        Refusal::Unsupported(
            self.program.error(self.program[self.at].origin, "the layouts were chosen for another program"),
        )
    }

    fn plaintext(&mut self, recipe: Recipe) -> PlainRef {
        let key = (recipe.source, recipe.map.clone(), recipe.period, recipe.factor.to_bits());
        *self.recipes.entry(key).or_insert_with(|| self.module.add_plaintext(recipe))
    }

    fn zero_block(&mut self) -> Block {
        let zero = self.plaintext(Recipe::constant(0.0));
        Block { node: self.emit(Op::Trivial(zero), &[]), zero: [true].into() }
    }

    fn secret(&self, value: ValueId) -> Option<Packed> {
        self.values[value.index()].clone()
    }

    fn shape(&self, value: ValueId) -> &'a [usize] {
        &self.program[value].shape
    }

    fn too_large(&self) -> Refusal {
        let message = "this is too large to compile";
        let note =
            format!("a tensor may have {MAX_BLOCKS} ciphertexts, and a program {MAX_OPERATIONS} operations on them");
        Refusal::TooLarge(
            self.program.error(self.program[self.at].origin, message).note(note).help("use smaller tensors"),
        )
    }

    /// The usual layout of a shape.
    fn usual(&self, dims: &[usize]) -> Result<Table> {
        let elements = dims.iter().product::<usize>();
        let order = if padded_size(dims) > self.slots.min(ORDERED) { self.layouts.order } else { Order::Rows };
        let table = match (order, dims) {
            (Order::Tiles, &[.., rows, columns]) => {
                let side = 1 << (self.slots.ilog2() / 2);
                let place = |at: usize| {
                    let matrix = at / columns / rows;
                    let row = at / columns % rows;
                    let column = at % columns;
                    ((matrix, row / side, column / side), row % side * side + column % side)
                };
                Table::keyed((0..elements).map(place)).0
            }
            (Order::Strips, &[.., columns]) if let Some(width) = self.width_of_strips(dims) => {
                strips::table(&dims[..dims.len() - 1], columns, width, self.slots)
            }
            _ => Table::strided(dims, &padded_strides(dims, order == Order::Columns), self.slots),
        };
        let table = if table.blocks <= MOST_PADDING * elements.div_ceil(self.slots) {
            table
        } else {
            Table::cut(0..elements, self.slots)
        };
        if table.blocks <= MAX_BLOCKS { Ok(table) } else { Err(self.too_large()) }
    }

    fn operation(&mut self, def: &Def) -> Result<Packed> {
        use tensors::Op::{Add, Conv2d, MatMul, Mul, Neg, Sub, Sum};
        match (def, def.arguments(), self.secret(def.arguments()[0])) {
            (&Def::Hint(hint, _), arguments, _) => self.hint(hint, arguments),
            // Until its sum, such a `pad` holds its argument.
            (_, arguments, _) if self.hints.waits_for_sum(self.at) => {
                Ok(arguments.iter().find_map(|&argument| self.secret(argument)).expect("the result is secret"))
            }
            (Def::Op(Neg, _), _, Some(x)) => Ok(Packed { factor: -x.factor, ..x }),
            (Def::Op(op @ (Add | Sub | Mul), _), &[a, b], _) => self.binary(op, a, b),
            (Def::Op(op @ (MatMul | Conv2d { .. }), _), &[a, b], _) => self.contraction(op, a, b),
            (Def::Op(Sum { axes }, _), &[argument], Some(x)) => {
                self.reduce(&x, &terms::sum_terms(self.shape(argument), axes))
            }
            (Def::Op(tensors::Op::Move(how), _), arguments, _) => self.rearrange(how, arguments),
            _ => Err(self.unsupported()),
        }
    }

    fn unsupported(&self) -> Refusal {
        let node = &self.program[self.at];
        Refusal::Unsupported(
            self.program
                .error(node.origin, format!("this version of cer cannot compute {} on a secret", node.describe())),
        )
    }

    fn rearrange(&mut self, how: &Move, arguments: &[ValueId]) -> Result<Packed> {
        let sources = how.sources(&arguments.iter().map(|&argument| self.shape(argument)).collect::<Vec<_>>());
        if let (&[argument], false) = (arguments, sources.contains(&None)) {
            return Ok(self
                .secret(argument)
                .expect("the result is secret")
                .view(sources.iter().flatten().map(|source| source.1)));
        }
        // Each part is moved to its place with zeros around it, and the parts are added.
        let table = self.usual(self.shape(self.at))?;
        let mut parts = vec![Vec::new(); arguments.len()];
        for (out, &(argument, element)) in
            sources.iter().enumerate().filter_map(|(out, source)| Some((out, source.as_ref()?)))
        {
            parts[argument].push(terms::term(out, element, 0));
        }
        let mut whole: Option<Packed> = None;
        for (&argument, part) in arguments.iter().zip(&parts) {
            let Some(x) = self.secret(argument) else { continue };
            let placed = self.gather(&x, part, &table, false)?;
            whole = Some(match whole {
                Some(whole) => self.add(whole, placed),
                None => placed,
            });
        }
        let mut whole = whole.expect("the result is secret");
        for (&argument, part) in arguments.iter().zip(&parts).filter(|(id, _)| self.program[**id].kind != Kind::Secret)
        {
            let mut places = vec![Vec::new(); table.blocks];
            for term in part {
                let cell = table.cells[term.out as usize];
                places[cell.block()].push((cell.slot() as u32, term.input));
            }
            whole.table = table.with_period(table.period.max(whole.table.period));
            whole = self.add_clear(whole, argument, places, 1.0);
        }
        Ok(whole)
    }

    /// A `pad` that has waited for its sum, in the layout of the other term.
    fn padded(&mut self, value: ValueId, x: &Packed, other: &Packed) -> Result<Packed> {
        let (pad, weights) = hints::weighed(self.program, value);
        let Def::Op(tensors::Op::Move(how), arguments) = &self.program[pad].def else { unreachable!("it is a pad") };
        let sources = how.sources(&[self.shape(arguments[0])]).into_iter().enumerate();
        let factors = shape::broadcast_indices(weights.map_or(&[], |weights| self.shape(weights)), self.shape(pad));
        let term = |((out, source), factor): ((_, Option<(_, _)>), _)| Some(terms::term(out, source?.1, factor));
        let terms: Vec<_> = sources.zip(factors).filter_map(term).collect();
        let table = if other.table.is_injective() { other.table.clone() } else { self.usual(self.shape(pad))? };
        self.gather_weighted(x, &terms, weights, &table, self.hints.enters_region(self.at) && other.is_clean())
    }

    /// The elements of `value` that broadcasting to the shape of the value being packed reads.
    fn stretched(&self, value: ValueId) -> shape::Walk {
        shape::broadcast_indices(self.shape(value), self.shape(self.at))
    }
}
