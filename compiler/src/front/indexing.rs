//! NumPy's indices and slices. One subscript becomes one move, and a look-up if an index is not constant.

use std::iter;

use cer_bundle::clear::shape::{self, Walk};
use cer_bundle::clear::{Move, Op};
use cer_grammar::ast::{Expr, Index, Span};

use super::Result;
use super::elaborator::Elaborator;
use super::lookups::Variable;
use super::value::{Spanned, Value, wrap};
use crate::tensor::builder::Operand;

enum Item {
    Ellipsis,
    NewAxis,
    /// Start and stop as written, and a step that is not zero.
    Slice(Option<i64>, Option<i64>, i64),
    /// An integer, or a tensor of them.
    Pick {
        shape: Vec<usize>,
        indices: Vec<i64>,
        span: Span,
    },
    Variable(Variable, Span),
}

/// What a subscript selects: the element at `start + index · strides`, plus one offset from each list of picks.
#[derive(Default)]
struct Selection {
    start: usize,
    shape: Vec<usize>,
    strides: Vec<isize>,
    /// For each list, its shape and flat offsets.
    picks: Vec<(Vec<usize>, Vec<usize>)>,
    /// Where the picks' axes go among the others.
    picks_at: usize,
}

/// The first index and the count of a slice over `len` elements.
fn slice(start: Option<i64>, stop: Option<i64>, step: i64, len: usize) -> (usize, usize) {
    let len = len as i64;
    let (first, last) = if step > 0 { (0, len) } else { (len - 1, -1) };
    let place = |bound: i64| (if bound < 0 { bound + len } else { bound }).clamp(first.min(last), first.max(last));
    let start = start.map_or(first, place);
    let stop = stop.map_or(last, place);
    let count = (((stop - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs());
    (start.max(0) as usize, count as usize)
}

impl Elaborator {
    pub fn index(&mut self, base: &Spanned, indices: &[Index], span: Span) -> Result<Value> {
        let mut items: Vec<_> = indices.iter().map(|index| self.item(index)).collect::<Result<_>>()?;
        // A list stays a list under a plain index, so it can hold strings, or tensors of different shapes.
        match (&base.value, items.as_slice()) {
            (Value::List(list), [Item::Pick { shape, indices, span }]) if shape.is_empty() => {
                return Ok(list.items[self.place(indices[0], list.items.len(), *span)?].clone());
            }
            (Value::List(list), &[Item::Slice(start, stop, step)]) => {
                let (first, count) = slice(start, stop, step, list.items.len());
                self.spend(count as u64, span)?;
                let places = Walk::new(first, &[count], &[step as isize]);
                return Ok(Value::list(places.map(|at| list.items[at].clone()).collect()));
            }
            _ => {}
        }
        let x = self.tensor(base)?;
        let from = self.shape(&x);
        let places = self.spell_out(&mut items, span)?;
        let selection = self.select(&from, &items, span).map_err(|error| match places {
            Some(_) => error.help("every value in the range of an index must lie in its axis; `clip` limits one"),
            None => error,
        })?;
        let axis = selection.picks_at;
        let how = selection.into_move(&from).map_err(|message| self.error(span, message))?;
        if let Move::Gather { indices, .. } = &how {
            self.spend_folding(indices.len() as u64, span)?;
        }
        let picked = self.apply(Op::Move(how), &[&x], span)?;
        places.map_or(Ok(picked.clone()), |places| self.writer(span).take(&picked, axis, &places)).map(Value::Tensor)
    }

    /// Makes the variable indices pick all their combinations, along one axis. Gives the place on that axis that they mean.
    fn spell_out(&mut self, items: &mut [Item], span: Span) -> Result<Option<Operand>> {
        let counts =
            items.iter().filter_map(|item| if let Item::Variable(own, _) = item { Some(own.count) } else { None });
        let counts: Vec<_> = counts.collect();
        if counts.is_empty() {
            return Ok(None);
        }
        if items.iter().any(|item| matches!(item, Item::Pick { shape, .. } if !shape.is_empty())) {
            let error = self.error(span, "a list of indices cannot go with an index that is not constant");
            return Err(error.help("give each a subscript of its own"));
        }
        let len = shape::checked_len(&counts)
            .map_err(|_| self.error(span, "this index has too many values").help("limit it with `clip`"))?;
        self.spend_folding(len as u64, span)?;
        let mut stride = len;
        let mut places = Operand::scalar(0.0);
        for item in items {
            let Item::Variable(Variable { place, first, count }, span) = item else { continue };
            stride /= *count;
            let w = &mut self.writer(*span);
            let offset = w.affine(place, stride as f64, 0.0)?;
            places = w.add(&places, &offset)?;
            let indices = (0..len).map(|at| *first + (at / stride % *count) as i64).collect();
            *item = Item::Pick { shape: vec![len], indices, span: *span };
        }
        Ok(Some(places))
    }

    /// `x[row]`, which must exist.
    pub fn row(&mut self, x: &Operand, row: usize, span: Span) -> Result<Operand> {
        let shape = self.shape(x).split_off(1);
        let view = Move::View { start: row * shape.iter().product::<usize>(), strides: shape::strides(&shape), shape };
        self.apply(Op::Move(view), &[x], span)
    }

    fn item(&mut self, index: &Index) -> Result<Item> {
        match index {
            Index::Ellipsis => Ok(Item::Ellipsis),
            Index::Slice(bounds) => {
                let start = self.slice_bound(&bounds[0])?;
                let stop = self.slice_bound(&bounds[1])?;
                match (self.slice_bound(&bounds[2])?, &bounds[2]) {
                    (Some(0), Some(step)) => Err(self.error(step.span, "a slice's step cannot be zero")),
                    (step, _) => Ok(Item::Slice(start, stop, step.unwrap_or(1))),
                }
            }
            Index::Value(expr) => {
                let value = self.evaluate(expr)?;
                let span = expr.span;
                if matches!(value.value, Value::None) {
                    return Ok(Item::NewAxis);
                }
                let index = self.tensor(&value)?;
                let Some(tensor) = index.constant() else {
                    let w = &mut self.writer(span);
                    if w.is_test(&index) {
                        let error = w.error("a mask cannot select elements, since their number would show");
                        return Err(error.help("`where(mask, x, 0)` keeps the shape, and `sum(mask)` counts them"));
                    }
                    return Ok(Item::Variable(w.variable(&index)?, span));
                };
                let indices =
                    tensor.data().iter().map(|&at| self.whole(at, "an index", span)).collect::<Result<_>>()?;
                Ok(Item::Pick { shape: tensor.shape().to_vec(), indices, span })
            }
        }
    }

    fn slice_bound(&mut self, bound: &Option<Expr>) -> Result<Option<i64>> {
        let bound = bound.as_ref().map(|expr| self.evaluate(expr)).transpose()?;
        let bound = bound.filter(|bound| !matches!(bound.value, Value::None));
        bound.map(|bound| self.integer(&bound, "a slice's bound")).transpose()
    }

    fn place(&self, index: i64, len: usize, span: Span) -> Result<usize> {
        wrap(index, len).ok_or_else(|| self.error(span, format!("index {index} is outside an axis of length {len}")))
    }

    fn select(&self, from: &[usize], items: &[Item], span: Span) -> Result<Selection> {
        let taken = items.iter().filter(|item| matches!(item, Item::Slice(..) | Item::Pick { .. })).count();
        let Some(skipped) = from.len().checked_sub(taken) else {
            return Err(self.error(span, format!("too many indices for shape {from:?}")));
        };
        if items.iter().filter(|item| matches!(item, Item::Ellipsis)).count() > 1 {
            return Err(self.error(span, "a subscript can have only one `...`"));
        }
        let mut axes = from.iter().copied().zip(shape::strides(from));
        let mut selection = Selection::default();
        let mut kept = Vec::new();
        let mut runs = 0;
        for (position, item) in items.iter().enumerate() {
            match item {
                Item::Ellipsis => kept.extend(axes.by_ref().take(skipped)),
                Item::Variable(..) => unreachable!("it was spelt out"),
                Item::NewAxis => kept.push((1, 0)),
                &Item::Slice(start, stop, step) => {
                    let (len, stride) = axes.next().expect("the axes were counted");
                    let (first, count) = slice(start, stop, step, len);
                    selection.start += first * stride as usize;
                    kept.push((count, if count > 1 { stride * step as isize } else { 0 }));
                }
                Item::Pick { shape, indices, span } => {
                    let (len, stride) = axes.next().expect("the axes were counted");
                    let offsets = indices.iter().map(|&index| Ok(self.place(index, len, *span)? * stride as usize));
                    selection.picks.push((shape.clone(), offsets.collect::<Result<_>>()?));
                    // Picks that stand together put their axes in that place, and picks apart put them first.
                    runs += usize::from(position == 0 || !matches!(items[position - 1], Item::Pick { .. }));
                    selection.picks_at = if runs == 1 { kept.len() } else { 0 };
                }
            }
        }
        (selection.shape, selection.strides) = kept.into_iter().chain(axes).unzip();
        Ok(selection)
    }
}

impl Selection {
    fn into_move(self, from: &[usize]) -> std::result::Result<Move, String> {
        let Self { mut start, mut shape, mut strides, picks, picks_at } = self;
        let picked = picks.iter().try_fold(Vec::new(), |picked, (shape, _)| shape::broadcast(&picked, shape))?;
        if picked.is_empty() {
            start += picks.iter().map(|(_, offsets)| offsets[0]).sum::<usize>();
            let whole =
                shape::checked_len(&shape)? == shape::checked_len(from)? && strides.iter().all(|&stride| stride >= 0);
            return Ok(if whole { Move::Reshape { shape } } else { Move::View { start, shape, strides } });
        }
        let after = shape.len() - picks_at;
        shape.splice(picks_at..picks_at, picked.iter().copied());
        strides.splice(picks_at..picks_at, iter::repeat_n(0, picked.len()));
        shape::checked_len(&shape)?;
        let mut indices: Vec<_> = Walk::new(start, &shape, &strides).collect();
        for (mut pick_shape, offsets) in picks {
            pick_shape.extend(iter::repeat_n(1, after));
            iter::zip(&mut indices, shape::broadcast_indices(&pick_shape, &shape))
                .for_each(|(to, at)| *to += offsets[at]);
        }
        Ok(Move::Gather { shape, indices })
    }
}
