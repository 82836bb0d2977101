//! Invariants: each op has its number of arguments, and its plaintexts exist. Once there are levels, the operands of a
//! sum agree in level and scale, those of a product are plain ciphertexts of one level, each type follows from the
//! arguments', and the program takes and returns plain ciphertexts. Once bound, each plaintext of the program has the
//! scale and the basis of its use, and each key switch has a key that covers its level.

use cer_bundle::plan::{Matrix, PlainRef};

use super::{Module, Node, Op, Stage, Type, bind};

pub fn verify(module: &Module) -> Result<(), String> {
    for (index, function) in module.functions.iter().enumerate() {
        function.verify(|id, node, args| {
            let exists = |plain: &PlainRef| match *plain {
                PlainRef::Global(plain) => (plain as usize) < module.plaintexts.len(),
                PlainRef::Parameter(_) => index + 1 < module.functions.len(),
            };
            let arity = match node.op {
                Op::Parameter(_) | Op::Trivial(_) => Some(0),
                Op::Add | Op::Sub | Op::Mul => Some(2),
                Op::MulPlain(ref plaintexts) | Op::MulCompact(ref plaintexts, _) => Some(plaintexts.len()),
                Op::MulWeights(ref rows) => {
                    Some(args.len()).filter(|count| count.div_ceil(Matrix::MAX_SOURCES) == rows.len())
                }
                Op::Linear(_, ref diagonals) => diagonals.iter().map(|own| own.argument as usize + 1).max(),
                Op::Call(callee, _) => module.functions[..index].get(callee).map(|callee| callee.parameters),
                _ => Some(1),
            };
            (node.op == Op::Parameter(id.index())) == (id.index() < function.parameters)
                && arity == Some(args.len())
                && node.op.plaintexts().iter().all(exists)
                && (matches!(module.stage, Stage::Slots)
                    || well_typed(module, node, args) && is_bound(module, node, args))
        })?;
    }
    let main = module.main();
    let ends = main.nodes[..main.parameters].iter().chain(main.results.iter().map(|&result| &main[result]));
    match ends.into_iter().all(|node| node.ty == Type::at(node.ty.level)) {
        true => Ok(()),
        false => Err("an input or an output is not a plain ciphertext".into()),
    }
}

fn well_typed(module: &Module, node: &Node, args: &[&Node]) -> bool {
    let ty = node.ty;
    let plain = Type::at(node.ty.level);
    let a = args.first().map_or(ty, |a| a.ty);
    let b = args.last().map_or(ty, |b| b.ty);
    match node.op {
        Op::Parameter(_) => true,
        Op::Trivial(_) => ty == plain,
        Op::Add | Op::Sub => {
            (a.level, a.wide) == (b.level, b.wide)
                && ty
                    == Type {
                        quadratic: a.quadratic || b.quadratic,
                        raised: a.raised || b.raised,
                        sparse: a.sparse || b.sparse,
                        ..a
                    }
                && (a.sparse == b.sparse || a.raised != b.raised)
        }
        Op::Part => a == plain && ty == plain,
        Op::Neg | Op::Join | Op::AddPlain(_) | Op::MulInteger(_) => ty == a,
        Op::Note(note) => note < module.notes.len() && a == plain && ty == plain,
        Op::Mul => a == plain && b == plain && ty == Type { wide: true, quadratic: true, ..plain },
        Op::MulPlain(_) | Op::MulCompact(..) => {
            let is_above = |own: Type| own.level > ty.level && own == Type::at(own.level);
            let fits = |own: Type| own == plain || is_above(own) || Type { wide: true, ..own } == ty && !own.wide;
            let raised = args.iter().any(|arg| arg.ty.raised);
            args.iter().all(|arg| fits(arg.ty)) && ty == Type { wide: true, raised, sparse: ty.sparse, ..plain }
        }
        Op::MulWeights(_) => {
            let fits = |own: Type| own == ty || own == Type::at(own.level) && own.level >= ty.level && !ty.quadratic;
            args.iter().all(|arg| fits(arg.ty)) && ty == Type { wide: true, quadratic: ty.quadratic, ..plain }
        }
        Op::Linear(..) => false,
        Op::Bootstrap(_) => a == Type::at(a.level) && ty == plain,
        Op::Raise(_) => a == Type::default() && ty == Type { raised: true, sparse: true, ..plain },
        Op::Rotate(0) => false,
        Op::Rotate(_) | Op::Conjugate => !a.quadratic && !a.sparse && ty == Type { raised: true, ..a },
        Op::Relinearise => a.quadratic && ty == Type { quadratic: false, raised: true, ..a },
        Op::ModDown => a.raised && ty == Type { raised: false, sparse: false, ..a },
        Op::Rescale => {
            let stays_wide = args[0].op == Op::Relinearise && ty == Type { wide: true, ..plain };
            a.wide && !a.quadratic && a.level == ty.level.above() && (ty == plain || stays_wide)
        }
        Op::Drop => a == Type::at(a.level) && a.level > ty.level && ty == plain,
        Op::Call(callee, _) => args.iter().zip(&module.functions[callee].nodes).all(|(arg, node)| arg.ty == node.ty),
        Op::Result(index) => match args[0].op {
            Op::Call(callee, _) => {
                let callee = &module.functions[callee];
                callee.results.get(index).is_some_and(|&result| callee[result].ty == ty)
            }
            _ => false,
        },
    }
}

fn is_bound(module: &Module, node: &Node, args: &[&Node]) -> bool {
    let Stage::Bound(parameters, keys) = &module.stage else { return true };
    let level = node.ty.level;
    let serves = |kind| keys.iter().any(|key| key.serves(kind, parameters.window(level), node.ty.special(parameters)));
    let is_encoded = |(term, plain): (usize, &PlainRef)| {
        let from = args.get(term).map_or(node.ty, |arg| arg.ty);
        let PlainRef::Global(index) = *plain else { return true };
        let plain = &module.plaintexts[index as usize];
        bind::encoding(node, term, from, parameters).is_none_or(|wanted| (plain.scale, plain.basis) == wanted)
    };
    let reaches = !matches!(node.op, Op::MulPlain(_) | Op::MulCompact(..))
        || args.iter().all(|arg| parameters.window(arg.ty.level).covers(parameters.window(level)));
    node.op.plaintexts().iter().enumerate().all(is_encoded)
        && reaches
        && !matches!(node.op, Op::Bootstrap(_))
        && node.op.key(parameters).is_none_or(serves)
}
