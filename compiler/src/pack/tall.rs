//! A tall matrix times a secret vector, such as a table times a query, in closed form.
//!
//! Each row has a slot of the result. The vector is cut into pieces that each repeat through a ciphertext, and the
//! rotations of a piece meet its wrapped diagonals (Halevi and Shoup). So the rotations depend on the columns alone, and all
//! bands of rows share them. A secret matrix arrives as those diagonals.

use std::sync::Arc;

use cer_bundle::clear::{Move, Op as Tensor};
use cer_bundle::hashed::HashMap;
use cer_bundle::{Diagonals, Imaginary, IndexMap, Recipe, Run};

use super::products::{MOSTLY_ZEROS, zeros};
use super::table::{MAX_BLOCKS, Table};
use super::terms::term;
use super::value::{Block, Packed};
use super::{Layouts, MAX_OPERATIONS, Packer, Port, Result};

use crate::ckks::{Diagonal, Op};
use crate::cost::relative::GIANT_STEP;
use crate::graph::Id;
use crate::tensor::{Def, Kind, Node, Program, ValueId};

/// With fewer columns, a ciphertext for each of them is as good.
const LEAST_COLUMNS: usize = 16;
/// The pieces of an input are as wide as leaves at most one part in so many of them empty.
const LEAST_FILL: usize = 8;
/// Each baby step needs a key.
const MOST_BABY_STEPS: usize = 64;
/// The sum magnifies the noise of its inputs, but not that of the last rescale. So where it ends the program, the client
/// enlarges the vector and the matrix by these gains, which costs less modulus than a larger scale does. The vector needs
/// more, for the noise of its rotations.
const GAINS: [f64; 2] = [32.0, 4.0];

#[derive(Clone, Copy)]
pub(super) struct Tall {
    /// As it is stored, before any transpose.
    pub matrix: ValueId,
    pub vector: ValueId,
    pub shape: Diagonals,
    /// In the matrix, from one row to the next and from one column to the next.
    strides: [usize; 2],
    /// Whether the vector is an input that nothing else reads, and so can arrive in pieces.
    pub has_own_input: bool,
    /// Of the vector and of the matrix, where they are inputs that only this product reads.
    gains: [f64; 2],
}

/// By the value that each makes.
pub(super) fn find(program: &Program, layouts: &Layouts) -> HashMap<ValueId, Tall> {
    let uses = program.use_counts();
    let of = |(id, node): (ValueId, &Node)| Some((id, Tall::of(program, &uses, id, node, layouts)?));
    program.values().filter(|_| layouts.tall_products && !layouts.twins).filter_map(of).collect()
}

impl Tall {
    fn of(program: &Program, uses: &[usize], id: ValueId, node: &Node, layouts: &Layouts) -> Option<Self> {
        let Def::Op(Tensor::MatMul, both) = &node.def else { return None };
        let (given, vector, rows, columns, mut strides) =
            match (&program[both[0]].shape[..], &program[both[1]].shape[..]) {
                (&[rows, columns], [_] | [_, 1]) => (both[0], both[1], rows, columns, [columns, 1]),
                ([_] | [1, _], &[columns, rows]) => (both[1], both[0], rows, columns, [1, rows]),
                _ => return None,
            };
        let mut matrix = given;
        if let Def::Op(Tensor::Move(Move::Transpose { axes }), stored) = &program[given].def
            && axes[..] == [1, 0]
        {
            matrix = stored[0];
            strides = if strides[1] == 1 { [1, rows] } else { [columns, 1] };
        }
        let is_own_input = |value: ValueId| {
            let is_fed_back = |input| program.outputs.iter().any(|output| output.like == Some(input));
            matches!(program[value].def, Def::Input(input) if uses[value.index()] == 1 && !is_fed_back(input))
        };

        let is_tall = rows >= layouts.slots * layouts.lanes && columns >= LEAST_COLUMNS;
        let fits = || match program[matrix].kind {
            Kind::Secret => is_own_input(matrix) && uses[given.index()] == 1 && strides[1] == 1,
            _ => program[matrix]
                .constant()
                .is_none_or(|known| known.uniform().is_none() && zeros(known.data()) < MOSTLY_ZEROS),
        };
        (is_tall && program[vector].kind == Kind::Secret && fits()).then_some(())?;

        let has_own_input = is_own_input(vector);
        let mut width = columns.next_power_of_two().min(layouts.slots);
        while has_own_input && LEAST_FILL * (columns.next_multiple_of(width) - columns) > columns {
            width /= 2;
        }
        let is_last = uses[id.index()] == 1 && program.outputs.iter().any(|own| own.value == id && own.like.is_none());
        let gains = if is_last { GAINS } else { [1.0; 2] };
        Some(Self { matrix, vector, shape: Diagonals { rows, columns, width }, strides, has_own_input, gains })
    }

    pub fn gain(self, input: ValueId) -> f64 {
        self.gains[usize::from(input == self.matrix)]
    }

    pub fn vector_table(self) -> Table {
        Table::cut(0..self.shape.columns, self.shape.width).with_period(self.shape.width)
    }

    /// The weights that one diagonal of a band has, in a plaintext that is rotated back by a giant step.
    fn weights(self, band: usize, diagonal: usize, giant: usize, slots: usize) -> IndexMap {
        let Diagonals { rows, columns, width } = self.shape;
        let [down, across] = self.strides;
        let first = diagonal - diagonal % width;
        let filled = width.min(columns - first);
        let mut map = IndexMap::default();
        let mut slot = 0;
        while slot < slots {
            let row = slot.wrapping_sub(giant) % slots;
            let column = (row + diagonal) % width;
            // A run ends where the diagonal wraps round, and where the rows or the slots do.
            let length = (width - column).min(slots - row).min(slots - slot);
            let row = band * slots + row;
            let count = length.min(filled.saturating_sub(column)).min(rows.saturating_sub(row));
            let element = row * down + (first + column) * across;
            map.push_run(Run(slot as u32, 1, element as u32, (down + across) as i32, count as u32));
            slot += length;
        }
        map
    }
}

impl Packer<'_> {
    pub(super) fn tall_product(&mut self, tall: Tall) -> Result<Packed> {
        let Diagonals { rows, columns, .. } = tall.shape;
        let bands = rows.div_ceil(self.slots);
        if bands > MAX_BLOCKS || 2 * bands * tall.shape.per_band() > MAX_OPERATIONS {
            return Err(self.too_large());
        }
        let wanted = tall.vector_table();
        let mut x = self.secret(tall.vector).expect("the vector is secret");
        if x.table != wanted {
            x = self.shortened(&x, &Vec::from_iter((0..columns).map(|at| term(at, at, 0))), &wanted)?;
        }
        let pieces: Vec<_> = x.blocks.iter().map(|block| block.node).collect();
        let (sums, factor) = match self.secret_matrices.get(&tall.matrix).cloned() {
            Some((blocks, factor)) => (self.secret_bands(tall, &pieces, &blocks), x.factor * factor),
            None => {
                let kept = if tall.has_own_input { 1.0 / tall.gains[0] } else { 1.0 };
                (self.clear_bands(tall, &pieces, x.factor / kept), kept)
            }
        };

        self.tall_sums.push((tall.matrix, sums.clone()));
        let table = Table::cut(0..rows, self.slots);
        let gaps = table.gaps();
        let blocks =
            sums.into_iter().zip(gaps.chunks(self.slots)).map(|(node, zero)| Block { node, zero: zero.into() });
        Ok(Packed { blocks: blocks.collect(), table, factor, depth: x.depth + 1, size: x.size })
    }

    fn clear_bands(&mut self, tall: Tall, pieces: &[Id], factor: f64) -> Vec<Id> {
        let width = tall.shape.width;
        let bands = tall.shape.rows.div_ceil(self.slots);
        // A baby step is divided by `P` before its many products, so it costs about as much as a giant step.
        let cost = |babies: &usize| (pieces.len() * babies + bands.div_ceil(2) * (width / babies)) as f64 * GIANT_STEP;
        let counts = (0..=width.min(MOST_BABY_STEPS).ilog2()).map(|bits| 1 << bits);
        let babies = counts.min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("1 is a count");
        let source = Some(self.export(tall.matrix));
        let band = |band: usize| {
            let mut diagonals = Vec::new();
            for giant in (0..width).step_by(babies) {
                for (piece, baby) in (0..pieces.len()).flat_map(|piece| (0..babies).map(move |baby| (piece, baby))) {
                    let map = Arc::new(tall.weights(band, piece * width + giant + baby, giant, self.slots));
                    let plain = self.module.add_plaintext(Recipe { source, map, period: self.slots, factor });
                    diagonals
                        .push((Diagonal { giant: giant as u32, argument: piece as u32, baby: baby as u32 }, plain));
                }
            }
            self.linear(pieces, diagonals).expect("a band has diagonals")
        };
        (0..bands).map(band).collect()
    }

    /// A giant step would have to wait for a relinearisation, so the vector takes both steps.
    fn secret_bands(&mut self, tall: Tall, pieces: &[Id], blocks: &[Id]) -> Vec<Id> {
        let width = tall.shape.width;
        let babies = 1 << width.ilog2().div_ceil(2);
        let mut sums = vec![None; tall.shape.rows.div_ceil(self.slots)];
        for diagonal in 0..tall.shape.per_band() {
            let steps =
                [diagonal % width - diagonal % babies, diagonal % babies].into_iter().filter(|&steps| steps > 0);
            let rotated = steps.fold(pieces[diagonal / width], |x, steps| self.emit(Op::Rotate(steps), &[x]));
            for (band, sum) in sums.iter_mut().enumerate() {
                let product = self.emit(Op::Mul, &[blocks[tall.shape.block(band, diagonal, self.slots)], rotated]);
                *sum = Some(sum.map_or(product, |sum| self.emit(Op::Add, &[sum, product])));
            }
        }
        sums.into_iter().flatten().collect()
    }

    /// Pairs each output that a tall product alone makes, with no further level, and a secret matrix with it. That
    /// halves the matrix and the work.
    pub(super) fn pair_tall_outputs(&mut self, inputs: &mut [Port], outputs: &mut [Port]) {
        let main = self.module.main();
        let users = main.users();
        // The sum that a result is, and the kinds of the operations that it then goes through.
        let source = |mut id: Id| {
            let mut path = Vec::new();
            while users[id.index()].len() == 1 && matches!(main[id].op, Op::AddPlain(_) | Op::MulInteger(_) | Op::Neg) {
                path.push(std::mem::discriminant(&main[id].op));
                id = main[id].args[0];
            }
            (users[id.index()].len() == 1).then_some((id, path))
        };
        let mut results = &main.results[..];
        let mut paired = Vec::new();
        for port in outputs {
            let own = results.split_off(..port.layout.blocks).expect("each block has a result");
            let Some(sources) = own.iter().map(|&id| source(id)).collect::<Option<Vec<_>>>() else { continue };
            let is_made_by = |sums: &[Id]| sums.iter().eq(sources.iter().map(|(id, _)| id));
            let are_alike =
                own.len() > 1 && port.input.is_none() && sources.iter().all(|(_, path)| *path == sources[0].1);
            if let Some((matrix, _)) = self.tall_sums.iter().find(|(_, sums)| are_alike && is_made_by(sums)) {
                port.layout.imaginary = Some(Imaginary::Pairs);
                paired.push(*matrix);
            }
        }
        for port in inputs.iter_mut().filter(|port| paired.contains(&port.value)) {
            port.layout.imaginary = Some(Imaginary::Pairs);
        }
    }
}
