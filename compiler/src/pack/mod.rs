//! From the tensor IR to the ckks IR: gives each secret tensor a place among the slots of one ciphertext.
//!
//! A tensor is a ciphertext and a table of the slot of each element. Whatever only moves elements rewrites the table and
//! costs nothing; slots move only when two operands must line up, or inside a linear map that moves them anyway.

mod arrange;
mod clear;
mod diagonals;
mod elementwise;
mod hints;
mod linear;
mod value;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use cer_bundle::clear::{self as tensors, Move, shape};
use cer_bundle::plan::PlainRef;
use cer_bundle::{ClearId, IndexMap, Layout, Recipe};

use crate::ckks::{Function, Module, Op, Type};
use crate::graph::{Id, Site};
use crate::tensor::{Def, Diagnostic, Hint, Kind, Program, ScopeId, ValueId};
use value::{Packed, Table};

/// A tensor at the program's edge: the ciphertext holds it, divided by `factor`, in this layout.
#[derive(Clone, Debug)]
pub struct Port {
    pub layout: Layout,
    pub factor: f64,
}

/// Its sites are numbered as the program's values are.
pub struct Packing {
    pub module: Module,
    /// For the secret inputs only.
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The value that each node of the module's clear program stands for.
    pub clear: Vec<ValueId>,
}

pub enum Refusal {
    /// A larger ring may do.
    TooLarge(Diagnostic),
    Unsupported(Diagnostic),
}

type Result<T> = std::result::Result<T, Refusal>;

/// Packs into `slots` slots. With `tidy`, what lies between the elements is cleared before each product, for a level.
pub fn pack(program: &Program, sites: Vec<String>, slots: usize, tidy: bool) -> Result<Packing> {
    let secrets: Vec<_> = (0..program.inputs.len()).filter(|&input| program.inputs[input].secret).collect();
    let mut packer = Packer {
        program,
        hints: hints::Hints::new(program),
        module: Module::new(Function::new("main", secrets.len()), sites),
        slots,
        tidy,
        at: ValueId::new(0),
        values: vec![None; program.nodes.len()],
        clear: clear::Exports::default(),
        nodes: HashMap::new(),
        recipes: HashMap::new(),
    };
    let definitions: HashMap<_, _> = program
        .values()
        .filter_map(|(id, node)| if let Def::Input(input) = node.def { Some((input, id)) } else { None })
        .collect();
    let inputs = secrets.iter().enumerate().map(|(index, input)| packer.input(index, definitions[input]));
    let inputs = inputs.collect::<Result<_>>()?;
    for (id, node) in
        program.values().filter(|(_, node)| node.kind == Kind::Secret && !matches!(node.def, Def::Input(_)))
    {
        packer.at = id;
        packer.values[id.index()] = Some(packer.operation(&node.def)?);
    }
    let outputs = program.outputs.iter().map(|output| packer.output(output.value)).collect::<Result<_>>()?;
    packer.module.main_mut().remove_dead_nodes();
    Ok(Packing { module: packer.module, inputs, outputs, clear: packer.clear.values })
}

struct Packer<'a> {
    program: &'a Program,
    hints: hints::Hints,
    module: Module,
    slots: usize,
    tidy: bool,
    /// The value being packed.
    at: ValueId,
    values: Vec<Option<Packed>>,
    clear: clear::Exports,
    /// Nodes are shared within one call only, so that equal calls stay equal.
    nodes: HashMap<(Op, Vec<Id>, ScopeId), Id>,
    recipes: HashMap<(Option<ClearId>, Arc<IndexMap>, usize, u64), PlainRef>,
}

impl Packer<'_> {
    fn emit(&mut self, op: Op, args: &[Id]) -> Id {
        let (main, site) = (self.module.main_mut(), Site(self.at.index() as u32));
        let key = (op.clone(), args.to_vec(), self.program[self.at].origin.scope);
        *self.nodes.entry(key).or_insert_with(|| main.push(op, args, Type::default(), site))
    }

    fn plaintext(&mut self, recipe: Recipe) -> PlainRef {
        let key = (recipe.source, recipe.map.clone(), recipe.period, recipe.factor.to_bits());
        *self.recipes.entry(key).or_insert_with(|| self.module.add_plaintext(recipe))
    }

    fn secret(&self, value: ValueId) -> Option<Packed> {
        self.values[value.index()].clone()
    }

    fn shape(&self, value: ValueId) -> &[usize] {
        &self.program[value].shape
    }

    fn too_large(&self, elements: usize) -> Refusal {
        let message = format!("this needs {elements} slots, and a ciphertext has {}", self.slots);
        let help = "each secret tensor must fit one ciphertext; split it into several tensors";
        Refusal::TooLarge(self.program.error(self.program[self.at].origin, message).help(help))
    }

    /// The usual layout of a shape.
    fn canonical(&self, dims: &[usize]) -> Result<Table> {
        let tables = [Table::padded(dims, self.slots), Table::contiguous(dims.iter().product(), self.slots)];
        tables.into_iter().flatten().next().ok_or_else(|| self.too_large(dims.iter().product()))
    }

    fn input(&mut self, index: usize, id: ValueId) -> Result<Port> {
        self.at = id;
        let (table, node) = (self.canonical(self.shape(id))?, self.emit(Op::Parameter(index), &[]));
        let factor = 1.0 / self.hints.prescale(id);
        let port = Port { layout: table.layout(), factor };
        self.values[id.index()] = Some(Packed { node, zero: Rc::new(table.gaps()), table, factor, depth: 0 });
        Ok(port)
    }

    fn output(&mut self, id: ValueId) -> Result<Port> {
        self.at = id;
        let value = match self.secret(id) {
            Some(value) => value,
            None => {
                let table = self.canonical(self.shape(id))?;
                let (recipe, zero) = self.clear_recipe(id, &table, 0..table.slots.len(), 1.0);
                let plain = self.plaintext(recipe);
                Packed { node: self.emit(Op::Trivial(plain), &[]), table, zero: Rc::new(zero), factor: 1.0, depth: 0 }
            }
        };
        self.module.main_mut().results.push(value.node);
        Ok(Port { layout: value.table.layout(), factor: value.factor })
    }

    fn operation(&mut self, def: &Def) -> Result<Packed> {
        let (node, first) = (&self.program[self.at], self.secret(def.arguments()[0]));
        // A view may be far larger than what it is a view of; its table is not worth building.
        if node.shape.iter().product::<usize>() > linear::MAX_TERMS {
            return Err(self.too_large(node.shape.iter().product()));
        }
        match (def, def.arguments(), first) {
            (Def::Hint(Hint::Assume | Hint::Approx, _), _, Some(x)) => Ok(x),
            (Def::Op(tensors::Op::Neg, _), _, Some(x)) => Ok(Packed { factor: -x.factor, ..x }),
            (Def::Op(op @ (tensors::Op::Add | tensors::Op::Sub | tensors::Op::Mul), _), &[a, b], _) => {
                self.binary(op, a, b)
            }
            (Def::Op(op @ (tensors::Op::MatMul | tensors::Op::Conv2d { .. }), _), &[a, b], _) => {
                self.contraction(op, a, b)
            }
            (Def::Op(tensors::Op::Sum { axes }, _), &[argument], Some(x)) => {
                let terms = linear::sum_terms(self.shape(argument), axes);
                self.reduce(&x, &terms, None)
            }
            (Def::Op(tensors::Op::Move(how), _), arguments, _) => self.rearrange(how, arguments),
            _ => {
                let message = format!("{} cannot be computed on a secret", node.describe());
                let help =
                    "on secrets, cer computes polynomials: `+ - * **`, `@`, `conv2d`, sums, `poly` and `chebyshev`";
                Err(Refusal::Unsupported(self.program.error(node.origin, message).help(help)))
            }
        }
    }

    fn rearrange(&mut self, how: &Move, arguments: &[ValueId]) -> Result<Packed> {
        let sources = how.sources(&arguments.iter().map(|&argument| self.shape(argument)).collect::<Vec<_>>());
        let elements: Option<Vec<_>> = sources.iter().map(|source| source.map(|(_, element)| element)).collect();
        if let (&[argument], Some(elements)) = (arguments, elements) {
            return Ok(self.secret(argument).expect("the result is secret").view(elements));
        }
        // Each part is moved to its place with zeros around it, and the parts are added.
        let table = self.canonical(self.shape(self.at))?;
        let part = |wanted| {
            sources.iter().map(move |source| source.filter(|source| source.0 == wanted).map(|source| source.1))
        };
        let mut whole: Option<Packed> = None;
        for (index, &argument) in arguments.iter().enumerate() {
            let Some(x) = self.secret(argument) else { continue };
            let placed = self.gather(&x, part(index), &table, false);
            whole = Some(match whole {
                Some(whole) => self.add(whole, placed),
                None => placed,
            });
        }
        let mut whole = whole.expect("the result is secret");
        for (index, &argument) in arguments.iter().enumerate().filter(|(_, id)| self.program[**id].kind != Kind::Secret)
        {
            let (slots, elements): (Vec<_>, Vec<_>) =
                table.slots.iter().zip(part(index)).filter_map(|(&slot, element)| Some((slot, element?))).unzip();
            whole =
                self.add_clear(whole, argument, &Table { slots: slots.into(), period: table.period }, elements, 1.0);
            whole.table = Table { slots: table.slots.clone(), period: whole.zero.len() }.reduced();
        }
        Ok(whole)
    }

    /// The elements of `value` that broadcasting to the shape of the value being packed reads.
    fn stretched(&self, value: ValueId) -> Vec<usize> {
        shape::broadcast_indices(self.shape(value), self.shape(self.at)).collect()
    }
}
