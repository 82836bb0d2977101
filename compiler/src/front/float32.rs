//! Inputs `by float32`. The client sends their digits, so they can be moved and compared with constants, and no more.

use std::sync::Arc;

use cer_bundle::Domain;
use cer_bundle::clear::shape::{broadcast, checked_len};
use cer_bundle::clear::{Move, Op, Tensor, Unary};
use cer_bundle::float32::{DIGITS, digits};
use cer_grammar::ast::Span;

use super::Result;
use super::comparisons::open_gap;
use super::elaborator::Elaborator;
use super::writer::Writer;
use crate::tensor::builder::Operand;
use crate::tensor::{Def, ValueId};

/// Where the elements of a value are numbers of one such input.
#[derive(Clone)]
pub struct Numbers {
    digits: Operand,
    /// For each element, its place in the input.
    places: Arc<Tensor>,
}

impl Elaborator {
    pub fn in_digits(&self, numbers: Domain, shape: &[usize], span: Span) -> Result<(Vec<usize>, Domain)> {
        let wider = [&[DIGITS], shape].concat();
        match checked_len(&wider) {
            Ok(_) if shape.is_empty() => {
                Err(self.error(span, "an input `by float32` needs an axis, as in `secret[1]`"))
            }
            Ok(_) => Ok((wider, numbers.in_digits(shape))),
            Err(cause) => Err(self.error(span, cause)),
        }
    }

    /// A stand-in with the shape of the numbers. It is on no grid, so nothing takes it for its own floor.
    pub fn numbers_of(&mut self, digits: &Operand, span: Span) -> Result<Operand> {
        let sum = self.writer(span).sum(digits, 0)?;
        let stand_in = self.writer(span).op(Op::Unary(Unary::Sin), &[&sum])?;
        let shape = self.shape(&stand_in);
        let places = Tensor::new(shape.clone(), (0..shape.iter().product()).map(|at: usize| at as f64).collect());
        self.numbers
            .extend(stand_in.value().map(|value| (value, Numbers { digits: digits.clone(), places: places.into() })));
        Ok(stand_in)
    }

    /// Follows the numbers through the moves that led to a value.
    fn numbers_in(&mut self, value: ValueId) -> Option<Numbers> {
        let program = &self.builder.program;
        let unseen = if self.numbers.is_empty() { 0 } else { value.index() + 1 };
        for (id, node) in program.values().take(unseen).skip(self.followed) {
            if let Def::Op(op @ Op::Move(how), arguments) = &node.def
                && !matches!(how, Move::Pad { .. })
                && let Some(parts) = arguments.iter().map(|own| self.numbers.get(own)).collect::<Option<Vec<_>>>()
                && parts.iter().all(|part| part.digits.value() == parts[0].digits.value())
            {
                let places = op.eval(&parts.iter().map(|part| &*part.places).collect::<Vec<_>>());
                self.numbers.insert(id, Numbers { digits: parts[0].digits.clone(), places: places.into() });
            }
        }
        self.followed = self.followed.max(value.index() + 1);
        self.numbers.get(&value).cloned()
    }

    /// Refuses the first other use of such numbers, even one that came to nothing: its stand-in may have decided that.
    pub fn check_numbers(&mut self) -> Result<()> {
        let Some(last) = self.builder.program.values().next_back().filter(|_| !self.numbers.is_empty()) else {
            return Ok(());
        };
        self.numbers_in(last.0);
        let program = &self.builder.program;
        let holds = |value: &ValueId| self.numbers.contains_key(value);
        let uses = program.values().filter(|(id, node)| !holds(id) && node.def.arguments().iter().any(holds));
        let outputs = program.outputs.iter().filter(|output| holds(&output.value));
        let fault = uses.map(|(_, node)| node.origin).chain(outputs.map(|output| output.origin)).next();
        fault.map_or(Ok(()), |origin| {
            let error =
                program.error(origin, "an input `by float32` can only be indexed, moved and compared with constants");
            Err(error.help("leave out `by float32`, or give the same data to a second input"))
        })
    }
}

impl Writer<'_> {
    pub fn is_float32(&mut self, x: &Operand) -> bool {
        x.value().is_some_and(|value| self.e.numbers_in(value).is_some())
    }

    /// `a > b`, if one is numbers of such an input and the other is constant.
    pub fn greater_by_digits(&mut self, a: &Operand, b: &Operand) -> Result<Option<Operand>> {
        let (x, limits, is_flipped) = match (a.constant(), b.constant()) {
            (None, Some(limits)) => (a, limits, false),
            (Some(limits), None) => (b, limits, true),
            _ => return Ok(None),
        };
        let Some(Numbers { digits: all, places }) = x.value().and_then(|value| self.e.numbers_in(value)) else {
            return Ok(None);
        };
        let shape = broadcast(places.shape(), limits.shape()).map_err(|cause| self.error(cause))?;
        let len = checked_len(&shape).map_err(|cause| self.error(cause))?;
        let places = places.broadcast_to(&shape);
        let limits: Vec<_> = limits.stretched(&shape).map(|limit| digits(last_below(limit, is_flipped))).collect();
        let count = self.shape(&all)[1..].iter().product::<usize>();

        // Each digit is tested for `>`, and then all but the last for `>=`.
        let tests = [&[2 * DIGITS - 1], &shape[..]].concat();
        let left = self.gather(&all, &tests, |at| at / len % DIGITS * count + places.data()[at % len] as usize)?;
        let right = self.generate(&tests, |at| limits[at % len][at / len % DIGITS] - f64::from(at / len >= DIGITS))?;
        let bits = self.greater(&left, &right, &open_gap())?;
        let bit = |w: &mut Self, row: usize| w.slice(&bits, 0, row..row + 1).and_then(|own| w.reshape(&own, &shape));
        let mut is_above = bit(self, DIGITS - 1)?;
        for place in (0..DIGITS - 1).rev() {
            let [strictly, at_least] = [place, DIGITS + place].map(|row| bit(self, row));
            is_above = self.choose(&is_above, &at_least?, &strictly?)?;
        }
        if is_flipped { self.not(&is_above).map(Some) } else { Ok(Some(is_above)) }
    }
}

/// The largest float32 that is at most the limit, or that is below it. As in NumPy, the limit is first rounded to a
/// float32; but one that lies just between two is left there.
fn last_below(limit: f64, is_strict: bool) -> f32 {
    let nearest = limit as f32;
    let below = if f64::from(nearest) > limit { nearest.next_down() } else { nearest };
    match f64::from(below).midpoint(below.next_up().into()) == limit {
        true => below,
        false if is_strict => nearest.next_down(),
        false => nearest,
    }
}
