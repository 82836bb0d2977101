//! Prints a body as a struct of device functions, which the library's routines take as a template parameter.

use std::fmt::{self, Formatter};
use std::ops::Range;

use cer_bundle::plan::{Body, Direction, Matrix, Op, Value, abi};
use cer_kernels::cuda::MAX_SEEDED;

use super::Read;

/// The bounds of a light prologue or epilogue. `a * b` is light, and so is `(y * scalar - x) * scalar` with its store.
const LIGHT_OPS: usize = 8;
const LIGHT_OPERANDS: usize = 2;

pub(super) fn print(f: &mut Formatter, name: &str, body: &Body, read: &dyn Fn(u16) -> Read) -> fmt::Result {
    const PARAMETERS: &str = "const Row &row, Modulus m, u64 at";
    writeln!(f, "struct {name} {{")?;
    writeln!(f, "    typedef RowRecord<{}, {}> Row;", body.accesses().count(), abi::argument_words(&body.ops))?;
    if let Some(Matrix { sources, targets }) = body.matrix() {
        let words = Matrix::row_words(sources);
        return writeln!(
            f,
            "    static constexpr u32 SOURCES = {sources}, TARGETS = {targets}, STRIDE = N / {words};\n}};"
        );
    }
    let mut printer = Printer { f, body, read, printed: vec![false; body.ops.len()] };
    match body.transform().zip(light_sides(body, read)) {
        None => {
            writeln!(printer.f, "    template <int W> static DEVICE void whole({PARAMETERS}) {{")?;
            printer.ops(0..body.ops.len())?;
        }
        Some(((at, _), [early, late])) => {
            let before = 0..at;
            let after = at + 1..body.ops.len();
            let input = body.ops[at].inputs()[0];
            writeln!(printer.f, "    static constexpr bool LIGHT_PROLOGUE = {early}, LIGHT_EPILOGUE = {late};")?;
            writeln!(printer.f, "    template <int W> static DEVICE Words<W> prologue({PARAMETERS}) {{")?;
            printer.ops(before)?;
            printer.define(input)?;
            writeln!(printer.f, "        return {input};\n    }}")?;
            writeln!(printer.f, "    template <int W> static DEVICE void epilogue({PARAMETERS}, Words<W> r{at}) {{")?;
            printer.printed[at] = true;
            printer.ops(after)?;
        }
    }
    writeln!(f, "    }}\n}};")
}

/// Whether the prologue, and whether the epilogue, is small enough to unroll. `None` for a body without a transform.
pub(super) fn light_sides(body: &Body, read: &dyn Fn(u16) -> Read) -> Option<[bool; 2]> {
    let (at, direction) = body.transform()?;
    let forward = direction == Direction::Forward;
    Some([is_light(&body.ops[..at], forward, read), is_light(&body.ops[at + 1..], !forward, read)])
}

fn is_light(ops: &[Op], beside_columns: bool, read: &dyn Fn(u16) -> Read) -> bool {
    let simple = |op: &Op| match op {
        // There, light code runs on single words, but these two ops work on quads.
        Op::Gather(_) | Op::Plain(_) => !beside_columns,
        Op::Load(operand) => read(*operand) != Read::Seeded,
        Op::Dot(terms) => terms.len() <= 2,
        _ => true,
    };
    let operands = ops.iter().filter(|op| op.operand().is_some()).count();
    ops.len() <= LIGHT_OPS && operands <= LIGHT_OPERANDS && ops.iter().all(simple)
}

struct Printer<'a, 'f> {
    f: &'a mut Formatter<'f>,
    body: &'a Body,
    read: &'a dyn Fn(u16) -> Read,
    printed: Vec<bool>,
}

impl Printer<'_, '_> {
    /// Prints each op that has inputs. The others wait for their first use, so that the operands of a long sum are not
    /// all live at once. No load passes a store to its limb that way, since such a store is the last op.
    fn ops(&mut self, range: Range<usize>) -> fmt::Result {
        let body = self.body;
        range.filter(|&at| !body.ops[at].inputs().is_empty()).try_for_each(|at| self.define(Value(at as u16)))
    }

    fn define(&mut self, value: Value) -> fmt::Result {
        if std::mem::replace(&mut self.printed[value.index()], true) {
            return Ok(());
        }
        let body = self.body;
        let op = &body.ops[value.index()];
        if !matches!(op, Op::Dot(_)) {
            op.inputs().into_iter().try_for_each(|input| self.define(input))?;
        }
        let argument = body.ops[..value.index()].iter().filter(|op| abi::takes_argument(op)).count();
        let expression = match op {
            Op::Load(operand) if (self.read)(*operand) == Read::Seeded => return self.expand(value),
            Op::Load(operand) | Op::Plain(operand) if (self.read)(*operand) == Read::Streamed => {
                format!("stream<W>(row.limbs[{operand}], at)")
            }
            Op::Plain(operand) if (self.read)(*operand) == Read::Repeated => {
                format!("repeated(row.limbs[{operand}], row.arguments[{argument}], at)")
            }
            Op::Load(operand) => {
                let how = if body.may_overwrite((*operand).into()) { "load_mutable" } else { "load" };
                let words = format!("{how}<W>(row.limbs[{operand}], at)");
                if (self.read)(*operand) == Read::Summed { format!("settle(m, {words})") } else { words }
            }
            Op::Gather(operand) => format!("gather(row.limbs[{operand}], row.arguments[{argument}], at)"),
            Op::Plain(operand) => format!("plain(row.limbs[{operand}], row.arguments[{argument}], at)"),
            Op::Scalar(_) => format!("splat<W>(row.arguments[{argument}])"),
            Op::Add(a, b) => format!("add(m, {a}, {b})"),
            Op::Sub(a, b) => format!("sub(m, {a}, {b})"),
            Op::Neg(a) => format!("neg(m, {a})"),
            Op::Dot(terms) => {
                let sum = format!("sum{}", value.index());
                writeln!(self.f, "        Dot<W> {sum};")?;
                for &(a, b) in terms {
                    self.define(a)?;
                    self.define(b)?;
                    writeln!(self.f, "        {sum}.add({a}, {b});")?;
                }
                format!("{sum}.template finish<{}>(m)", terms.len())
            }
            Op::Store(operand, a) => return writeln!(self.f, "        store(row.limbs[{operand}], at, {a});"),
            Op::Weighted(_) => unreachable!("a matrix product is all in the library"),
            Op::Transform(..) => unreachable!("the transform's result is a parameter of the epilogue"),
        };
        writeln!(self.f, "        const Words<W> {value} = {expression};")
    }

    /// Defines a seeded load, and with it the next ones that are still to come, since the block makes them together.
    fn expand(&mut self, first: Value) -> fmt::Result {
        let seeded = |(at, op): (usize, &Op)| match *op {
            Op::Load(operand) if (self.read)(operand) == Read::Seeded => Some((Value(at as u16), operand)),
            _ => None,
        };
        let loads = self.body.ops.iter().enumerate().skip(first.index()).filter_map(seeded);
        let group: Vec<_> = loads.filter(|(value, _)| *value == first || !self.printed[value.index()]).collect();
        let group = &group[..group.len().min(MAX_SEEDED)];
        let indices: Vec<_> = group.iter().map(|(_, operand)| format!("row.limbs[{operand}]")).collect();
        writeln!(self.f, "        expand<{}>(m, {{{}}}, at);", group.len(), indices.join(", "))?;
        for (number, (value, _)) in group.iter().enumerate() {
            self.printed[value.index()] = true;
            writeln!(self.f, "        const Quad {value} = seeded({number});")?;
        }
        Ok(())
    }
}
