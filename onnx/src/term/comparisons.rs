//! Comparisons. One of secrets jumps, but what it chooses between may meet at that very point. Exporters write `relu`, `abs`,
//! `clip` and a guarded `softplus` that way.

use cer_bundle::clear::{Op, Unary};

use super::{Helper, Operand, Result, Step, Term, joint_shape, near, tabulate};

/// From here on, `softplus(x)` is within a millionth of `x`.
const STRAIGHT: f64 = 14.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    Greater,
    AtLeast,
    Equal,
}

impl<'g> Term<'g> {
    /// 1 where it holds, and else 0.
    pub fn test(self, relation: Relation, other: impl Operand<'g>) -> Result<Self> {
        let both = [self, other.term(self.graph)];
        let holds = |v: &[f64]| match relation {
            Relation::Greater => f64::from(v[0] > v[1]),
            Relation::AtLeast => f64::from(v[0] >= v[1]),
            Relation::Equal => f64::from(v[0] == v[1]),
        };
        if let Some(table) = tabulate(&both, &holds)? {
            return Ok(table);
        }
        let narrow = [both[0].narrow()?, both[1].narrow()?];
        let bit = self.graph.make(Step::Test(relation), &narrow, joint_shape(&narrow)?)?;
        bit.choose(1.0, 0.0)?.broadcast(&joint_shape(&both)?)
    }

    /// Its slope and its value at zero, if it is a straight line in `x`.
    fn line_in(self, x: Self) -> Option<(f64, f64)> {
        let sloped = || self.affine().find(|line| line.0 == x).map(|(_, slope, at_zero)| (slope, at_zero));
        self.number().map(|level| (0.0, level)).or_else(sloped)
    }

    /// `yes` where this comparison holds and `no` elsewhere, if that is continuous and of a known form.
    pub(super) fn without_jump(self, yes: Self, no: Self) -> Option<Result<Self>> {
        let (Step::Test(Relation::Greater | Relation::AtLeast), &[a, b]) = self.bare().parts() else { return None };
        if yes.matches(a) && no.matches(b) {
            return Some(a.at_least(b));
        }
        if yes.matches(b) && no.matches(a) {
            return Some(a.at_most(b));
        }
        let (x, point, right, left) = match (a.number(), b.number()) {
            (_, Some(point)) => (a, point, yes, no),
            (point, None) => (b, point?, no, yes),
        };
        let (curve, scale, shift) = left.affine().last()?;
        if curve.parts() == (&Step::Helper(Helper::Softplus), &[x][..]) && point >= STRAIGHT && shift == 0.0 {
            let (base, slope, at_zero) = x.affine().last()?;
            return right
                .line_in(base)
                .filter(|&line| near(line.0, scale * slope) && line.1 == scale * at_zero)
                .map(|_| Ok(left));
        }
        if curve.of(Op::Unary(Unary::Exp)) == Some([x]) && point == 0.0 && shift == -scale && right == x {
            return Some(x.elu(scale));
        }
        let (right_slope, right_zero) = right.line_in(x)?;
        let (left_slope, left_zero) = left.line_in(x)?;
        let bend = || x.minus(point)?.unary(Unary::Relu)?.times(right_slope - left_slope)?.plus(left);
        near(right_slope * point + right_zero, left_slope * point + left_zero).then(bend)
    }
}
