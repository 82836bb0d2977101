//! Layer norm and RMS norm, also from their parts. The compiler knows how small a whole norm's result is, and cannot tell
//! that from the parts.

use cer_bundle::clear::shape::broadcasts_to;
use cer_bundle::clear::{Op, Unary};

use super::{Fold, Result, Step, Term};

impl<'g> Term<'g> {
    /// Over axes that exist, with no gain or bias.
    pub fn normalize(self, axes: &[usize], centred: bool, eps: f64) -> Result<Self> {
        if !(0.0..f64::INFINITY).contains(&eps) {
            return Err(format!("its epsilon is {eps}"));
        }
        if self.known().is_some() {
            let x = if centred { self.minus(self.reduce(Fold::Mean, axes)?)? } else { self };
            return x.times(x.power(2.0)?.reduce(Fold::Mean, axes)?.plus(eps)?.unary(Unary::Rsqrt)?);
        }
        let [eps, gain, bias] = [eps, 1.0, 0.0].map(|number| self.graph.scalar(number));
        self.on_rows(axes, |rows| self.graph.make(Step::Norm { centred }, &[rows, eps, gain, bias], rows.shape.clone()))
    }

    fn squared(self) -> Option<Self> {
        self.of(Op::Pow).filter(|[_, exponent]| exponent.number() == Some(2.0)).map(|[x, _]| x)
    }

    /// What a constant multiplies here, and that constant.
    fn less_gain(self) -> (Self, Self) {
        match self.of(Op::Mul) {
            Some([x, gain]) if gain.known().is_some() => (x, gain),
            _ => (self, self.graph.scalar(1.0)),
        }
    }

    /// A norm with `value` as the argument at `place`, if that and all after it are still the defaults.
    fn with_parameter(self, place: usize, value: Self) -> Result<Option<Self>> {
        let free = |&at: &usize| self.arguments[at].number() == Some(f64::from(at == 2));
        if value.known().is_none() || !broadcasts_to(value.shape(), self.shape()) || !(place..4).all(|at| free(&at)) {
            return Ok(None);
        }
        let mut arguments = self.arguments.clone();
        arguments[place] = value;
        self.graph.make(self.step.clone(), &arguments, self.shape.clone()).map(Some)
    }
}

pub(super) fn gain<'g>(norm: Term<'g>, gain: Term<'g>) -> Result<Option<Term<'g>>> {
    if matches!(norm.step, Step::Norm { .. }) { norm.with_parameter(2, gain) } else { Ok(None) }
}

pub(super) fn bias<'g>(norm: Term<'g>, bias: Term<'g>) -> Result<Option<Term<'g>>> {
    if norm.step == (Step::Norm { centred: true }) { norm.with_parameter(3, bias) } else { Ok(None) }
}

/// `x * rsqrt(mean(x ** 2) + eps)`, with a gain on either factor. It is a layer norm where `x` is `v - mean(v)`.
pub(super) fn scaled<'g>(a: Term<'g>, b: Term<'g>) -> Result<Option<Term<'g>>> {
    let norm = |(value, scale): (Term<'g>, Term<'g>)| {
        let (root, gain) = scale.less_gain();
        let [under_root] = root.of(Op::Unary(Unary::Rsqrt))?;
        let (mean, _, eps) = under_root.affine().last().filter(|&(_, scale, eps)| scale == 1.0 && eps >= 0.0)?;
        let (squares, axes) = mean.reduced(Fold::Mean)?;
        let x = squares.squared()?;
        let (_, other_gain) = [(value, a.graph.scalar(1.0)), value.less_gain()].into_iter().find(|own| own.0 == x)?;
        let uncentred = x.of(Op::Sub).filter(|&[v, mean]| mean.reduced(Fold::Mean) == Some((v, axes)));
        let normal = uncentred.map_or(x, |[v, _]| v).normalize(axes, uncentred.is_some(), eps);
        Some(normal.and_then(|normal| normal.times(gain)?.times(other_gain)))
    };
    [(a, b), (b, a)].into_iter().find_map(norm).transpose()
}

/// `mean(x ** 2) - mean(x) ** 2` is `mean((x - mean(x)) ** 2)`, which cannot come out negative.
pub(super) fn variance<'g>(a: Term<'g>, b: Term<'g>) -> Result<Option<Term<'g>>> {
    let parts = || {
        let (squares, axes) = a.reduced(Fold::Mean)?;
        let mean = b.squared()?;
        let x = squares.squared()?;
        (mean.reduced(Fold::Mean)? == (x, axes)).then_some((x, mean, axes))
    };
    parts().map(|(x, mean, axes)| x.minus(mean)?.power(2.0)?.reduce(Fold::Mean, axes)).transpose()
}

/// TensorFlow's `x * s + (bias - mean(x) * s)` is `(x - mean(x)) * s + bias`.
pub(super) fn distributed<'g>(a: Term<'g>, b: Term<'g>) -> Result<Option<Term<'g>>> {
    let parts = |(scaled, offset): (Term<'g>, Term<'g>)| {
        let [x, scale] = scaled.of(Op::Mul)?;
        let (product, bias, subtracted) = match offset.parts() {
            (Step::Op(Op::Sub), &[bias, product]) => (product, bias, true),
            (Step::Op(Op::Neg), &[product]) => (product, a.graph.scalar(0.0), true),
            (Step::Op(Op::Add), &[product, bias]) => (product, bias, false),
            _ => (offset, a.graph.scalar(0.0), false),
        };
        let [factor, _] = product.of(Op::Mul).filter(|&[_, same]| same == scale)?;
        let mean = if subtracted { factor } else { factor.of::<1>(Op::Neg)?[0] };
        (mean.reduced(Fold::Mean)?.0 == x).then_some((x, mean, scale, bias))
    };
    let found = [(a, b), (b, a)].into_iter().find_map(parts);
    found.map(|(x, mean, scale, bias)| x.minus(mean)?.times(scale)?.plus(bias)).transpose()
}
