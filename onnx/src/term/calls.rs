//! Functions of secrets that jump or rank, as the language or the program defines them.

use super::{Result, Step, Term, joint_shape, tabulate};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    Floor,
    Ceil,
    Round,
    Truncate,
    Modulo,
    /// `(marks, total)`: the marks, which are flagged if there is none.
    Known,
    /// `(x, threshold)`: a tree's test of a float32.
    Above,
    Below,
    /// `(x, k)`. These three work along the last axis.
    TopK,
    /// `(x, k)`: the indices of the least.
    FirstPlaces,
    /// `(x, k, table)`: the sum of the table's rows at those indices.
    Tally,
}

const TIE_BITS: &str = "\
# Unless it is on a grid or `by float32`, a value is flagged within so many bits of a threshold, counted from its range.
const tie_bits = 20";
const TALLY: &str = "\
fn sum_at_least(v, k, rows) {
    let cut = quantile(v, (k - 0.5) / (shape(v)[-1] - 1), axis=-1, keepdims=true)
    # On a grid, a tie at the cut would leave too few marks. As a polynomial the cut is on none, so a tie is flagged.
    return less(v, poly(cut, [0, 1]), bits=20) @ rows
}";

impl Call {
    /// Its name, and what the program must define for it.
    pub fn definition(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Floor => ("floor", None),
            Self::Ceil => ("ceil", None),
            Self::Round => ("round", None),
            Self::Truncate => ("truncate", Some("fn truncate(v) { return where(v < -0.5, ceil(v), floor(relu(v))) }")),
            Self::Modulo => ("modulo", Some("fn modulo(a, b) { return a % b }")),
            Self::Known => ("known", Some("fn known(marks, total) { return marks * step(total, gap=0.5) }")),
            Self::Above => ("greater", Some(TIE_BITS)),
            Self::Below => ("less", Some(TIE_BITS)),
            Self::TopK => ("top_k", None),
            Self::FirstPlaces => ("first_places", Some("fn first_places(v, k) { return argsort(v)[..., :k] }")),
            Self::Tally => ("sum_at_least", Some(TALLY)),
        }
    }

    /// Of one element of each argument.
    fn on_numbers(self, v: &[f64]) -> f64 {
        match self {
            Self::Floor => v[0].floor(),
            Self::Ceil => v[0].ceil(),
            Self::Round => v[0].round_ties_even(),
            Self::Truncate => v[0].trunc(),
            Self::Modulo => v[0] - v[1] * (v[0] / v[1]).floor(),
            Self::Known => v[0],
            Self::Above => f64::from(v[0] > v[1]),
            Self::Below => f64::from(v[0] < v[1]),
            Self::TopK | Self::FirstPlaces | Self::Tally => unreachable!("it works on rows"),
        }
    }

    /// For one that works element by element.
    pub fn apply<'g>(self, arguments: &[Term<'g>]) -> Result<Term<'g>> {
        let call = || arguments[0].graph.make(Step::Call(self), arguments, joint_shape(arguments)?);
        tabulate(arguments, &|v| self.on_numbers(v))?.map_or_else(call, Ok)
    }
}
