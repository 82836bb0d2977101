//! The poly IR's text form.

use std::fmt::{self, Display, Formatter};

use cer_bundle::KlssKey;

use super::{Constant, Domain, Module, Op, Type};
use crate::graph::list;

impl Display for Op {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Op::Parameter(index) => write!(f, "parameter {index}"),
            Op::Plain(plain) => plain.fmt(f),
            Op::Key { key, row } => write!(f, "key{key}[digit {}, half {}]", row / 2, row % 2),
            Op::KlssKey { key, row } => write!(f, "klss{key}[{row}]"),
            Op::Constant(Constant { whole, times, over }) => {
                write!(f, "constant {}", f64::from_bits(*whole))?;
                let mut parts = [("*", times), ("/", over)].into_iter().filter(|(_, primes)| !primes.is_empty());
                parts.try_for_each(|(sign, primes)| write!(f, " {sign} {primes}"))
            }
            Op::Add => f.write_str("add"),
            Op::Sub => f.write_str("sub"),
            Op::Neg => f.write_str("neg"),
            Op::Mul => f.write_str("mul"),
            Op::Weighted(weights) => write!(f, "weighted[{weights}]"),
            Op::Automorphism(element) => write!(f, "automorphism[{element}]"),
            Op::Ntt => f.write_str("ntt"),
            Op::InverseNtt => f.write_str("intt"),
            Op::Convert { exact } => f.write_str(if *exact { "convert[exact]" } else { "convert[fast]" }),
            Op::Restrict => f.write_str("restrict"),
            Op::Join => f.write_str("join"),
            Op::Send => f.write_str("send"),
            Op::Sum => f.write_str("sum"),
            Op::Call(function, plaintexts) => write!(f, "call f{function}[{}]", list(plaintexts)),
            Op::Result(index) => write!(f, "result[{index}]"),
        }
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "ring 2^{}, special primes {}", self.parameters.log_n, self.parameters.special)?;
        for (index, KlssKey { source, groups, auxiliary }) in self.klss.iter().enumerate() {
            writeln!(f, "klss{index} is key{source} in groups [{}], over {auxiliary}", list(groups))?;
        }
        let describe = |ty: &Type| match ty.domain {
            _ if ty.basis.is_empty() => String::new(),
            Domain::Ntt => format!(": {}{}", ty.basis, ty.spread.suffix(self.devices)),
            Domain::Coefficients => format!(": {} coefficients{}", ty.basis, ty.spread.suffix(self.devices)),
        };
        self.functions
            .iter()
            .enumerate()
            .try_for_each(|(index, function)| function.print(f, index, &self.sites, describe))
    }
}
