//! Prints a body as a struct of device functions, which the library's routines take as a template parameter.

use std::fmt::{self, Formatter};
use std::ops::Range;

use cer_bundle::plan::{Body, Op, Value, abi};

/// The most ops in a light prologue or epilogue: `a * b`, or `x * scalar + y` with its store.
const LIGHT_OPS: usize = 5;

pub(super) fn print(f: &mut Formatter, name: &str, body: &Body) -> fmt::Result {
    const PARAMETERS: &str = "const Row &row, Modulus m, u64 at";
    writeln!(f, "struct {name} {{")?;
    writeln!(f, "    typedef RowRecord<{}, {}> Row;", body.accesses().count(), abi::argument_words(&body.ops))?;
    let mut printer = Printer { f, body, printed: vec![false; body.ops.len()] };
    match body.ops.iter().enumerate().find(|(_, op)| matches!(op, Op::Transform(..))) {
        None => {
            writeln!(printer.f, "    template <int W> static DEVICE void whole({PARAMETERS}) {{")?;
            printer.ops(0..body.ops.len())?;
        }
        Some((at, transform)) => {
            let (before, after, input) = (0..at, at + 1..body.ops.len(), transform.inputs()[0]);
            let (early, late) = (is_light(&body.ops[before.clone()]), is_light(&body.ops[after.clone()]));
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

/// Whether the ops are worth repeating for each word of a thread. Gathers and plaintexts work on quads only.
fn is_light(ops: &[Op]) -> bool {
    let simple = |op: &Op| match op {
        Op::Gather(_) | Op::Plain(_) => false,
        Op::Dot(terms) => terms.len() <= 2,
        _ => true,
    };
    ops.len() <= LIGHT_OPS && ops.iter().all(simple)
}

struct Printer<'a, 'f> {
    f: &'a mut Formatter<'f>,
    body: &'a Body,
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
            Op::Load(operand) if body.may_overwrite((*operand).into()) => {
                format!("load_mutable<W>(row.limbs[{operand}], at)")
            }
            Op::Load(operand) => format!("load<W>(row.limbs[{operand}], at)"),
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
            Op::Transform(..) => unreachable!("the transform's result is a parameter of the epilogue"),
        };
        writeln!(self.f, "        const Words<W> {value} = {expression};")
    }
}
