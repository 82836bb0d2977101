//! The plan's text form.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use super::{Action, Collective, Direction, Exchange, Kernel, Op, Operand, PlainRef, Plan, Share, Space, Value};

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "r{}", self.0)
    }
}

impl Display for Op {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Op::Load(operand) => write!(f, "load ${operand}"),
            Op::Gather(operand) => write!(f, "gather ${operand}"),
            Op::Plain(operand) => write!(f, "plain ${operand}"),
            Op::Weighted(operand) => write!(f, "the loads weighted by ${operand}"),
            Op::Scalar(scalar) => write!(f, "scalar #{scalar}"),
            Op::Add(a, b) => write!(f, "{a} + {b}"),
            Op::Sub(a, b) => write!(f, "{a} - {b}"),
            Op::Neg(a) => write!(f, "-{a}"),
            Op::Dot(terms) => {
                f.write_str(&terms.iter().map(|(a, b)| format!("{a}*{b}")).collect::<Vec<_>>().join(" + "))
            }
            Op::Transform(Direction::Forward, a) => write!(f, "ntt {a}"),
            Op::Transform(Direction::Inverse, a) => write!(f, "intt {a}"),
            Op::Store(operand, a) => write!(f, "store ${operand}, {a}"),
        }
    }
}

impl Display for PlainRef {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            PlainRef::Global(index) => write!(f, "plain{index}"),
            PlainRef::Parameter(index) => write!(f, "weight{index}"),
        }
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self.space {
            Space::Frame => f.write_str("frame"),
            Space::Argument(index) => write!(f, "arg{index}"),
            Space::Result(index) => write!(f, "result{index}"),
            Space::Key(index) => write!(f, "key{index}"),
            Space::Plain(plain) => plain.fmt(f),
        }?;
        write!(f, "+{}", self.limb)?;
        if self.galois == 1 { Ok(()) } else { write!(f, "^{}", self.galois) }
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "ring 2^{}, primes [{}]", self.log_n, list(&self.primes))?;
        if !self.auxiliary.is_empty() {
            writeln!(f, "of which auxiliary [{}]", list(&self.auxiliary))?;
        }
        if !self.abi.variants.is_empty() {
            writeln!(f, "CUDA variants: {}", list(self.abi.variants.iter().map(|variant| variant.name())))?;
        }
        writeln!(f, "{} keys, {} plaintexts", self.keys.len(), self.plaintexts.len())?;
        for (index, rank) in self.ranks.iter().enumerate() {
            let [keys, plaintexts] =
                [&rank.keys, &rank.plaintexts].map(|shares| shares.iter().map(Share::limbs).sum::<usize>());
            writeln!(f, "rank {index} runs f{}, with {keys} limbs of keys and {plaintexts} of plaintexts", rank.main)?;
        }
        for (index, kernel) in self.kernels.iter().enumerate() {
            write!(f, "\nkernel k{index}: {}", kernel.kind())?;
            match kernel {
                Kernel::Convert { sources, exact } => {
                    writeln!(f, " from {sources}, {}", if *exact { "exact" } else { "fast" })?;
                }
                Kernel::Collective => writeln!(f)?,
                Kernel::Limbs(body) => {
                    writeln!(f)?;
                    for (at, op) in body.ops.iter().enumerate() {
                        match op {
                            Op::Store(..) => writeln!(f, "  {op}")?,
                            _ => writeln!(f, "  r{at} = {op}")?,
                        }
                    }
                }
            }
        }
        let spans = |spans: &[(Range<u32>, Operand)]| list(spans.iter().map(|(q, at)| format!("q{q:?} {at}")));
        for (index, function) in self.functions.iter().enumerate() {
            let arguments = list(&function.arguments);
            let results = list(&function.results);
            writeln!(f, "\nfn {}({arguments}) -> ({results}) as f{index}, frame {} {{", function.name, function.frame)?;
            for step in &function.steps {
                let site = self.sites.get(step.site as usize).map_or("", String::as_str);
                match &step.action {
                    Action::Limbs { kernel, segments } => {
                        writeln!(f, "  launch k{kernel}  # {site}")?;
                        for segment in segments {
                            writeln!(f, "    q{:?}: {}", segment.primes, list(&segment.operands))?;
                        }
                    }
                    Action::Convert { kernel, conversions } => {
                        writeln!(f, "  launch k{kernel}  # {site}")?;
                        for transfer in conversions {
                            writeln!(f, "    {} -> {}", spans(&transfer.from), spans(&transfer.to))?;
                        }
                    }
                    Action::Collective { collective: Collective { members, exchanges, .. }, .. } => {
                        writeln!(f, "  collective of ranks {}  # {site}", list(members))?;
                        for Exchange { pattern, primes, from, to } in exchanges {
                            let [from, to] = [from, to].map(|side| side.map_or("_".into(), |side| side.to_string()));
                            writeln!(f, "    {primes}: {pattern}, {from} -> {to}")?;
                        }
                    }
                    Action::Call(call) => writeln!(
                        f,
                        "  call f{}({}; {}) -> ({}) at frame+{}  # {site}",
                        call.function,
                        list(&call.arguments),
                        list(&call.plaintexts),
                        list(&call.results),
                        call.frame
                    )?,
                }
            }
            writeln!(f, "}}")?;
        }
        Ok(())
    }
}
