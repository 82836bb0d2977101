//! The invariants of the tensor IR:
//!
//! - Arguments come before their users.
//! - A node's shape and kind are those that its definition gives, and no node but a constant is empty.
//! - Only a `Const` node has kind `Const`.
//! - Each input has exactly one node, and bounds that broadcast to its shape.
//! - Exponents, gaps, tables, limits and the parameters of hints are constants.
//! - An output names a node, has a positive `within`, and has the shape of the secret input that it is `like`.

use cer_bundle::clear::Op;
use cer_bundle::clear::shape::broadcasts_to;

use super::{Def, Hint, Kind, Node, Program, ValueId};

pub fn verify(program: &Program) -> Result<(), String> {
    for (value, node) in program.values() {
        check_node(program, value, node).map_err(|fault| format!("{value}: {fault}"))?;
    }
    let mut defined: Vec<_> = program
        .nodes
        .iter()
        .filter_map(|node| if let Def::Input(index) = node.def { Some(index) } else { None })
        .collect();
    defined.sort_unstable();
    require(defined.into_iter().eq(0..program.inputs.len()), "each input needs exactly one node")?;
    for output in &program.outputs {
        let sound = program.nodes.get(output.value.index()).is_some_and(|node| {
            let fits =
                |like| program.inputs.get(like).is_some_and(|i: &super::Input| i.secret && i.shape == node.shape);
            output.within > 0.0 && output.like.is_none_or(fits)
        });
        require(sound, &format!("output `{}` has a bad value, `within` or `like`", output.name))?;
    }
    Ok(())
}

fn require(holds: bool, fault: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault.to_owned()) }
}

fn check_node(program: &Program, value: ValueId, node: &Node) -> Result<(), String> {
    require(node.def.arguments().iter().all(|&argument| argument < value), "an argument comes after its user")?;
    require(node.origin.scope.index() < program.scopes.ids().len(), "its scope does not exist")?;
    let arguments: Vec<_> = node.def.arguments().iter().map(|&argument| &program[argument]).collect();
    let joined = arguments.iter().map(|argument| argument.kind).max().unwrap_or(Kind::Const);
    let (shape, kind) = match &node.def {
        Def::Const(tensor) => (tensor.shape().to_vec(), Kind::Const),
        Def::Input(index) => {
            let input = program.inputs.get(*index).ok_or("its input does not exist")?;
            let fits = [&input.lo, &input.hi].iter().all(|bound| broadcasts_to(bound.shape(), &input.shape));
            require(fits, "its bounds do not broadcast")?;
            (input.shape.clone(), if input.secret { Kind::Secret } else { Kind::Public })
        }
        Def::Mapped(index) => {
            let mapped = program.mapped.get(*index).filter(|mapped| mapped.sources.len() == program.passes());
            (mapped.ok_or("its weights do not exist for each pass")?.shape.clone(), Kind::Public)
        }
        Def::Op(op, _) => {
            let shape = op.shape(&arguments.iter().map(|argument| argument.shape.as_slice()).collect::<Vec<_>>())?;
            let has_parameter = matches!(op, Op::Pow | Op::Argmax { .. } | Op::Lookup | Op::Inverse)
                || matches!(op, Op::Binary(f) if f.is_comparison());
            require(!has_parameter || arguments[1].kind == Kind::Const, "its parameter is not constant")?;
            (shape, joined)
        }
        Def::Hint(hint, _) => {
            let constants = |x: &Node, parameters: &[&Node]| {
                parameters.iter().all(|p| p.kind == Kind::Const && broadcasts_to(&p.shape, &x.shape))
            };
            let sound = match (hint, arguments.as_slice()) {
                (Hint::Assume(_) | Hint::Bound, [x, bounds @ ..]) => bounds.len() == 2 && constants(x, bounds),
                (Hint::Guard(index, _), _) if *index as usize >= program.guards.len() => false,
                (Hint::Enter | Hint::Guard(..) | Hint::Doubt, [x, parameters @ ..]) => {
                    parameters.len() == 3 && constants(x, parameters)
                }
                (Hint::Leave, [y, entered, parameters @ ..]) => {
                    let region =
                        matches!(entered.def, Def::Hint(Hint::Enter | Hint::Sine, _)) && entered.shape == y.shape;
                    region && parameters.len() == 4 && constants(y, parameters)
                }
                (Hint::Bootstrap, [x]) => x.kind == Kind::Secret,
                (Hint::Sine, [x]) => matches!(x.def, Def::Hint(Hint::Enter, _)),
                (Hint::Approx, [y, x]) => y.kind == Kind::Secret && y.shape == x.shape,
                _ => false,
            };
            require(sound, "the hint has bad arguments")?;
            (arguments[0].shape.clone(), joined)
        }
    };
    require(node.constant().is_some() || (kind != Kind::Const && !shape.contains(&0)), "it should have been folded")?;
    if (&shape, kind) != (&node.shape, node.kind) {
        return Err(format!("it is marked {:?} {:?}, but is {kind:?} {shape:?}", node.kind, node.shape));
    }
    Ok(())
}
