//! Operators that find the largest or the least.

use super::Rule::{One, Typed};
use super::node::size;
use super::{Node, Operator, Results};
use crate::onnx::Element;
use crate::term::{Relation, Result, Term};

pub const ALL: &[Operator] = &[
    ("ArgMax", "axis keepdims select_last_index", Typed(|n| winner(n, false))),
    ("ArgMin", "axis keepdims select_last_index", Typed(|n| winner(n, true))),
    ("Hardmax", "axis", One(marked)),
    ("TopK", "axis k largest sorted", Typed(best)),
];

fn winner<'g>(n: &Node<'g>, is_least: bool) -> Results<'g> {
    let x = n.input(0)?;
    let axis = n.axis(x, 0)?;
    let last = x.shape[axis].checked_sub(1).ok_or("its axis is empty")?;
    let index = match n.flag("select_last_index")? {
        true => n.graph.scalar(last as f64).minus(x.reversed(axis)?.winner(axis, is_least)?)?,
        false => x.winner(axis, is_least)?,
    };
    Ok(vec![(if n.int("keepdims", 1)? != 0 { index.regroup(axis, axis, &[1])? } else { index }, Element::I64)])
}

fn marked<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    n.input(0)?.on_rows(&super::reductions::row_axes(n)?, |rows| {
        let last = rows.rank() - 1;
        let places = n.graph.generate(&[rows.shape[last]], |at| at as f64)?;
        if rows.len() == 0 { Ok(rows) } else { rows.winner(last, false)?.standing(1)?.test(Relation::Equal, places) }
    })
}

fn best<'g>(n: &Node<'g>) -> Results<'g> {
    let x = n.input(0)?;
    let axis = n.axis(x, -1)?;
    let count = size(n.given(1).map_or_else(|| n.required_int("k"), |_| Ok(n.number(1, "K")? as i64))?, 1, "K")?;
    if count > x.shape[axis] {
        return Err(format!("an axis of {} has no {count} elements", x.shape[axis]));
    }
    let last = x.rank() - 1;
    let [values, places] = x.swap(axis, last)?.best(count, n.int("largest", 1)? == 0)?;
    Ok(vec![(values.swap(axis, last)?, n.element.get()), (places.swap(axis, last)?, Element::I64)])
}
