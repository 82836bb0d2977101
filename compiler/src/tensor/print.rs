//! The text form of the tensor IR.

use std::fmt;

use cer_bundle::clear::{Move, Op};

use super::interval::Number;
use super::{Def, Hint, Kind, Node, Program, Range, ScopeId, Sharpness, ranges};

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for scope in self.scopes.ids() {
            if let Some(site) = self.scopes.call_site(scope) {
                let function = self.scopes.function(scope);
                let place = self.locate(site);
                writeln!(f, "scope {} = {function} in scope {}  # {place}", scope.index(), site.scope.index())?;
            }
        }
        // A program whose ranges leave a domain can still be read.
        self.print_values(f, ranges(self).ok().as_deref())
    }
}

impl Program {
    pub(crate) fn print_values(&self, f: &mut fmt::Formatter, ranges: Option<&[Range]>) -> fmt::Result {
        for (value, node) in self.values() {
            let kind = match node.kind {
                Kind::Const => "const",
                Kind::Public => "public",
                Kind::Secret => "secret",
            };
            write!(f, "{value}: {kind}{:?} = {}", node.shape, self.definition(node))?;
            if node.kind != Kind::Const {
                if let Some(range) = ranges.map(|ranges| &ranges[value.index()]) {
                    write!(f, " in {} .. {}", Number(range.lo.min()), Number(range.hi.max()))?;
                }
                write!(f, "  # {}", self.locate(node.origin))?;
                if node.origin.scope != ScopeId::ROOT {
                    write!(f, " in scope {}", node.origin.scope.index())?;
                }
            }
            writeln!(f)?;
        }
        for output in &self.outputs {
            let like = output.like.map(|input| format!(" like {}", self.inputs[input].name)).unwrap_or_default();
            writeln!(f, "output {} = {} within {}{like}", output.name, output.value, Number(output.within))?;
        }
        for (index, guard) in self.guards.iter().enumerate() {
            let outputs: Vec<_> = guard.outputs.iter().map(|&output| &*self.outputs[output].name).collect();
            let premise = guard.premise.name();
            let places = guard.places.join(", ");
            writeln!(f, "guard {index} = {premise} for {}  # {places}", outputs.join(", "))?;
        }
        if self.repeats > 0 {
            writeln!(f, "repeat for {} passes, each on the last one's output and with its own weights", self.passes())?;
        }
        Ok(())
    }

    fn definition(&self, node: &Node) -> String {
        let (name, attributes) = match &node.def {
            Def::Input(index) => return format!("input {}", self.inputs[*index].name),
            Def::Mapped(index) => {
                let source = &self.mapped[*index].sources[0];
                let name = source.name.as_ref().map_or(String::new(), |name| format!(", {name:?}"));
                return format!("mapped({:?}{name})", source.file.file_name().unwrap_or_default());
            }
            Def::Const(tensor) => return tensor.to_string(),
            Def::Op(op, _) => (mnemonic(op), attributes(op)),
            Def::Hint(Hint::Guard(index, Sharpness(squarings)), _) => {
                ("guard", Some(format!("into={index}, squarings={squarings}")))
            }
            Def::Hint(hint, _) => (hint.name(), None),
        };
        let arguments: Vec<_> = node.def.arguments().iter().map(ToString::to_string).chain(attributes).collect();
        format!("{name}({})", arguments.join(", "))
    }
}

fn mnemonic(op: &Op) -> &'static str {
    match op {
        Op::Add => "add",
        Op::Sub => "sub",
        Op::Mul => "mul",
        Op::Neg => "neg",
        Op::Div => "div",
        Op::Pow => "pow",
        Op::MatMul => "matmul",
        _ => op.name(),
    }
}

/// What the result's shape does not already say.
fn attributes(op: &Op) -> Option<String> {
    Some(match op {
        Op::Conv2d { stride, padding, groups } => format!("stride={stride:?}, padding={padding:?}, groups={groups}"),
        Op::Sum { axes } | Op::Max { axes } | Op::Min { axes } | Op::Move(Move::Transpose { axes }) => {
            format!("axes={axes:?}")
        }
        Op::Softmax { axis } | Op::Argmax { axis } | Op::Move(Move::Concat { axis }) => format!("axis={axis}"),
        Op::Ranked { ranks } if ranks.len() <= 16 => format!("ranks={ranks:?}"),
        Op::Move(Move::View { start, strides, .. }) => format!("start={start}, strides={strides:?}"),
        Op::Move(Move::Gather { indices, .. }) if indices.len() <= 16 => format!("indices={indices:?}"),
        Op::Move(Move::Rotate { axis, by }) => format!("by={by}, axis={axis}"),
        Op::Move(Move::Pad { widths }) => format!("widths={widths:?}"),
        _ => return None,
    })
}
