//! Inputs and outputs.

use cer_bundle::{Domain, Layout};

use super::table::{MAX_BLOCKS, Table};
use super::value::{Block, Packed};
use super::{Packer, Port, Result};
use crate::ckks::Op;

use crate::graph::Id;
use crate::tensor::{Output, ValueId};

/// Values below this waste enough of a scale to be worth enlarging.
const SMALL: f64 = 1.0 / 16.0;

/// What an input of this size is divided by.
fn enlarging(size: f64) -> f64 {
    if size < SMALL && size.is_normal() { libm::exp2(libm::log2(size).ceil()) } else { 1.0 }
}

/// The factor of a general client's input, which no program has a say in.
pub fn general_factor(domain: &Domain) -> f64 {
    enlarging(domain.hi.max().max(-domain.lo.min()))
}

impl Packer<'_> {
    pub(super) fn input(&mut self, input: usize, id: ValueId) -> Result<Port> {
        self.at = id;
        let declared = &self.program.inputs[input];
        let gains = declared.is_equalised.then(|| declared.domain().gains().into());
        let product = || self.program.values().find(|(_, node)| node.def.arguments().contains(&id));
        let id = declared.is_equalised.then(product).flatten().map_or(id, |(product, _)| product);
        // The client scales for nothing: a small input up to about 1, and a large one by what it will be shrunk by.
        let size = self.ranges[id.index()].magnitude();
        let factor = match self.hints.prescale(id) {
            _ if self.layouts.general.is_some() => general_factor(&declared.domain()),
            _ if self.hints.is_fed_back(id) => 1.0,
            Some(scalar) if size * scalar.abs() >= SMALL => 1.0 / scalar,
            _ => enlarging(size),
        };
        let tall =
            self.tall.values().find(|tall| tall.matrix == id || tall.vector == id && tall.has_own_input).copied();
        let factor = factor / tall.map_or(1.0, |tall| tall.gain(id));
        if let Some(tall) = tall.filter(|tall| tall.matrix == id) {
            let layout = Layout::by_diagonals(self.slots, tall.shape);
            if layout.blocks > MAX_BLOCKS {
                return Err(self.too_large());
            }
            let blocks = (0..layout.blocks).map(|_| self.parameter()).collect();
            self.secret_matrices.insert(id, (blocks, factor));
            return Ok(Port { layout, factor, value: id, gains, input: Some(input) });
        }

        let table = match tall {
            Some(tall) => tall.vector_table(),
            None if self.layouts.general.is_some() => {
                Table::cut(Layout::by_columns(self.shape(id), self.slots).positions(), self.slots)
            }
            None => self.usual(self.shape(id))?,
        };
        let layout = table.layout();
        let block = |gaps: &[bool]| Block { node: self.parameter(), zero: gaps.into() };
        let blocks = table.gaps().chunks(table.period).map(block).collect();
        self.values[id.index()] = Some(Packed { blocks, table, factor, depth: 0, size });
        Ok(Port { layout, factor, value: id, gains, input: Some(input) })
    }

    fn parameter(&mut self) -> Id {
        let index = self.module.main().parameters;
        self.module.main_mut().parameters += 1;

        self.emit(Op::Parameter(index), &[])
    }

    /// The value, which is a ciphertext that hides nothing if it is clear.
    pub(super) fn encrypted(&mut self, id: ValueId) -> Result<Packed> {
        if let Some(value) = self.secret(id) {
            return Ok(value);
        }
        let table = self.usual(self.shape(id))?;
        let plaintexts = self.plaintexts(Some(id), table.by_block(0..), table.period, 1.0);
        let blocks = plaintexts
            .into_iter()
            .map(|(plain, zero)| Block { node: self.emit(Op::Trivial(plain), &[]), zero })
            .collect();
        Ok(Packed { blocks, table, factor: 1.0, depth: 0, size: 1.0 })
    }

    pub(super) fn output(&mut self, &Output { value: id, like, .. }: &Output) -> Result<Port> {
        self.at = id;
        let value = self.encrypted(id)?;
        let value = match like {
            Some(_) => self.like_an_input(value)?,
            None if self.layouts.mask_outputs && !value.is_clean() => self.mask(value),
            None => value,
        };
        let results: Vec<_> = value.blocks.iter().map(|block| self.joint(block.node)).collect();
        self.module.main_mut().results.extend(results);
        Ok(Port { layout: value.table.layout(), factor: value.factor, value: id, gains: None, input: like })
    }

    /// The tensor just as an input of its shape arrives: the usual layout, zeros between the elements, and no factor.
    pub(super) fn like_an_input(&mut self, x: Packed) -> Result<Packed> {
        let dims = self.shape(self.at);
        let table = self.usual(dims)?;
        let x = self.spread(x, dims)?;
        let mut x = if x.is_clean() { self.scale_now(x, 1.0) } else { self.mask(x) };
        for block in &mut x.blocks {
            if x.factor < 0.0 {
                block.node = self.emit(Op::Neg, &[block.node]);
            }
            for bit in table.period.ilog2()..x.table.period.ilog2() {
                *block = self.fold(block, 1 << bit);
            }
        }
        Ok(Packed { table, factor: 1.0, ..x })
    }
}
