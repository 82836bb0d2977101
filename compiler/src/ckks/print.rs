//! The ckks IR's text form.

use std::fmt::{self, Display, Formatter};

use cer_bundle::Form;

use super::{Diagonal, Module, Op, Stage, Type};
use crate::graph::list;

impl Display for Op {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Op::Parameter(index) => write!(f, "parameter {index}"),
            Op::Trivial(plain) => write!(f, "trivial[{plain}]"),
            Op::Add => f.write_str("add"),
            Op::Sub => f.write_str("sub"),
            Op::Neg => f.write_str("neg"),
            Op::Mul => f.write_str("mul"),
            Op::AddPlain(plain) => write!(f, "add_plain[{plain}]"),
            Op::MulPlain(plaintexts) => write!(f, "mul_plain[{}]", list(plaintexts)),
            Op::MulCompact(plaintexts, _) => write!(f, "mul_compact[{}]", list(plaintexts)),
            Op::MulWeights(rows) => write!(f, "mul_weights[{}]", list(rows)),
            Op::Linear(plaintexts, diagonals) => {
                let term = |(plain, Diagonal { giant, argument, baby }): (_, &Diagonal)| {
                    format!("{plain} * #{argument} << {baby} + {giant}")
                };
                write!(f, "linear[{}]", list(plaintexts.iter().zip(diagonals).map(term)))
            }
            Op::MulInteger(plain) => write!(f, "mul_integer[{plain}]"),
            Op::Rotate(steps) => write!(f, "rotate[{steps}]"),
            Op::Conjugate => f.write_str("conjugate"),
            Op::Part => f.write_str("part"),
            Op::Join => f.write_str("join"),
            Op::Relinearise => f.write_str("relinearise"),
            Op::ModDown => f.write_str("mod_down"),
            Op::Rescale => f.write_str("rescale"),
            Op::Note(index) => write!(f, "note[{index}]"),
            Op::Drop => f.write_str("drop"),
            Op::Bootstrap(refresh) if refresh.is_wide => write!(f, "bootstrap[period {}, sine]", refresh.period),
            Op::Bootstrap(refresh) => write!(f, "bootstrap[period {}, size 2^{}]", refresh.period, refresh.exponent),
            Op::Raise(steps) => write!(f, "raise[{steps}]"),
            Op::Call(function, plaintexts) => write!(f, "call f{function}[{}]", list(plaintexts)),
            Op::Result(index) => write!(f, "result[{index}]"),
        }
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.sharing.group_size() > 1 {
            writeln!(f, "{} samples in {} lanes", self.sharing.group_size(), self.sharing.lanes)?;
        }
        if let Stage::Bound(parameters, keys) = &self.stage {
            writeln!(f, "ring 2^{}, special primes {}", parameters.log_n, parameters.special)?;
            for (index, level) in parameters.levels.iter().enumerate() {
                let bits = parameters.bits(level.window);
                let special = if level.special == parameters.special {
                    String::new()
                } else {
                    format!(", special {}", level.special)
                };
                writeln!(f, "L{index}: {}, {bits:.1} bits, scale {}{special}", level.window, level.scale)?;
            }
            for (index, key) in keys.iter().enumerate() {
                writeln!(f, "key{index}: {:?}, digits {}", key.kind, list(&key.digits))?;
            }
        }
        for (index, plain) in self.plaintexts.iter().enumerate() {
            let source = plain.recipe.source.map_or(String::new(), |source| format!(" * clear{}", source.0));
            let factor = plain.recipe.factor;
            let count = plain.recipe.map.count();
            match plain.phases {
                Some(phases) => write!(f, "plain{index}: {factor:?} * {phases:?}, period {}", plain.period)?,
                None if plain.form == Form::Weights => {
                    write!(f, "plain{index}: {factor:?}{source} as {count} weights")?
                }
                None if plain.form == Form::Complex => {
                    write!(f, "plain{index}: {factor:?}{source} in {count} halves of slots, period {}", plain.period)?
                }
                None => write!(f, "plain{index}: {factor:?}{source} in {count} slots, period {}", plain.period)?,
            }
            match self.stage {
                Stage::Bound(..) => writeln!(f, ", scale {}, {}", plain.scale, plain.basis)?,
                _ => writeln!(f)?,
            }
        }
        let describe = |ty: &Type| match self.stage {
            Stage::Slots => String::new(),
            _ => {
                let marks =
                    [(ty.wide, " wide"), (ty.quadratic, " quadratic"), (ty.raised, " raised"), (ty.sparse, " sparse")];
                format!(": {}{}", ty.level, marks.map(|(set, mark)| if set { mark } else { "" }).concat())
            }
        };
        self.functions
            .iter()
            .enumerate()
            .try_for_each(|(index, function)| function.print(f, index, &self.sites, describe))
    }
}
