//! The program's outputs: the model's scores, and then its labels.

use crate::Port;
use crate::onnx::{Element, Store, quoted};
use crate::term::{Result, Step, Term};
use crate::write::Names;

/// A note names at most so many classes.
const SHOWN: usize = 20;

pub struct Output<'g> {
    pub model_name: &'g str,
    pub term: Term<'g>,
    pub element: Element,
}

/// The classes, and the winner among some scores that picks one, if the term is such a label.
fn label(term: Term) -> Option<[Term; 2]> {
    let [classes, index] = term.lookup()?;
    let winner = index.reshaped().unwrap_or(index);
    matches!(winner.step, Step::Winner { .. }).then_some([classes, winner])
}

/// Each output with its port. `is_single` drops the axis of the batch.
pub fn arrange<'g>(
    outputs: &[Output<'g>],
    is_single: bool,
    keeps_labels: bool,
    store: &Store,
    names: &mut Names,
    notes: &mut Vec<String>,
) -> Result<Vec<(Term<'g>, Port)>> {
    let shown = |x: Term<'g>| x.regroup(0, usize::from(is_single && x.shape.first() == Some(&1)), &[]);
    let (labels, scores): (Vec<_>, Vec<_>) = outputs.iter().partition(|output| label(output.term).is_some());
    let mut arranged = Vec::new();
    let mut add = |name, output: &Output, term: Term<'g>| {
        arranged.push((term, Port { name, model_name: output.model_name.into(), shape: term.shape.clone() }));
    };
    for (at, output) in scores.iter().enumerate() {
        if output.element == Element::Text {
            return Err(format!("output {} has strings, and is no label", quoted(output.model_name)));
        }
        add(if at == 0 { "y".into() } else { names.port(output.model_name, "y") }, output, shown(output.term)?);
    }
    for output in labels.into_iter().filter(|_| keeps_labels) {
        let [mut classes, mut winner] = label(output.term).expect("it is a label");
        let name = names.unique("label");
        if output.element == Element::Text {
            let words = classes.known().expect("it is a constant").data();
            let listed: Vec<_> = words.iter().take(SHOWN).map(|&word| quoted(&store.text(word))).collect();
            let more = if words.len() > SHOWN { " and so on" } else { "" };
            notes.push(format!("`{name}` is a place among the classes, from 0: {}{more}", listed.join(", ")));
            classes = classes.graph.generate(classes.shape(), |at| at as f64)?;
        }
        // The client finds the winner of an output for nothing.
        if let (&Step::Winner { axis, is_least }, &[own]) = winner.parts()
            && axis + 1 == own.rank()
        {
            let key = own.order_key()?;
            let alike = scores.iter().find(|scores| scores.term.order_key().is_ok_and(|other| other == key));
            let best =
                alike.map_or(Ok(key), |scores| if own.rank() > 1 { shown(scores.term) } else { Ok(scores.term) })?;
            winner = best.winner(best.rank() - 1, is_least)?;
        }
        add(name, output, classes.take(0, winner.reshape(shown(output.term)?.shape())?)?);
    }
    if arranged.is_empty() { Err("it has no output".into()) } else { Ok(arranged) }
}
