//! Terms as statements. A layer, or anything used twice, gets a `let`; the rest is written where it is used.

mod declarations;
mod expressions;
mod names;
mod weights;

use std::collections::{BTreeMap, HashMap};

use cer_bundle::clear::Op;

use super::Port;
use super::onnx::tame;
use super::term::{Step, Term, needed};
pub use declarations::declaration;
use expressions::Text;
pub use expressions::{LENGTH, number};
pub use names::{Names, common_scope, label};
pub use weights::Weights;

/// The arguments of one step are written in place while they are no wider than this together.
const WIDTH: usize = 80;

/// Past the terms that are no step of the program.
fn plain(mut term: Term) -> Term {
    loop {
        term = term.bare();
        match term.place().or_else(|| (term.step == Step::Filled).then(|| term.arguments[0])) {
            Some(inner) => term = inner,
            None => return term,
        }
    }
}

#[derive(Default)]
pub struct Printer {
    names: Names,
    /// How each term that is not a constant is written.
    texts: HashMap<usize, Text>,
    /// The definition of each function that is called, by name.
    functions: BTreeMap<&'static str, String>,
    lines: String,
    weights: Weights,
}

impl Printer {
    pub fn new(names: Names, inputs: &[(Term, &str)]) -> Self {
        let texts = inputs.iter().map(|(term, name)| (term.index, Text::name(name))).collect();
        Self { names, texts, ..Self::default() }
    }

    /// The error has a line for each node that has no form in the language.
    pub fn program(mut self, outputs: &[(Term, Port)]) -> Result<(String, Weights), Vec<String>> {
        let mut faults = Vec::new();
        let is_output = |term| outputs.iter().any(|(output, _)| plain(*output) == term);
        for (term, uses) in needed(outputs.iter().map(|(term, _)| *term), plain).into_values() {
            if matches!(term.step, Step::Input(_) | Step::Constant) {
                continue;
            }
            let text = self.step(term).unwrap_or_else(|cause| {
                faults.push(format!("{}: {cause}", term.origin.description));
                Text::name("none")
            });
            self.texts.insert(term.index, text);
            let is_layer = matches!(
                term.step,
                Step::Call(_)
                    | Step::Op(Op::Unary(_) | Op::Softmax { .. })
                    | Step::Pool { .. }
                    | Step::Norm { .. }
                    | Step::Helper(_)
            );
            if uses > 1 || is_layer && !is_output(term) {
                self.bind(term);
            }
        }
        if !self.lines.is_empty() {
            self.lines.push('\n');
        }
        for (term, Port { name, model_name, .. }) in outputs {
            let remark = if name == model_name { String::new() } else { format!("  # {}", tame(model_name)) };
            match self.argument(plain(*term), &format!("{name}.value")) {
                Ok(text) => self.lines += &format!("output {name} = {text} within tolerance{remark}\n"),
                Err(cause) => faults.push(format!("{}: {cause}", term.origin.description)),
            }
        }
        let functions: String = self.functions.into_values().map(|definition| definition + "\n\n").collect();
        if faults.is_empty() { Ok((functions + &self.lines, self.weights)) } else { Err(faults) }
    }

    fn bind(&mut self, term: Term) {
        let name = self.names.variable(&term.origin.label, expressions::kind(term));
        let text = self.texts.insert(term.index, Text::name(&name)).expect("it was written before");
        self.lines += &format!("let {name} = {text}\n");
    }

    /// A constant with no name of its own takes `title` in the file of weights.
    fn argument(&mut self, term: Term, title: &str) -> Result<Text, String> {
        if term.known().is_some() { self.constant(term, title) } else { Ok(self.texts[&term.index].clone()) }
    }

    fn step(&mut self, term: Term) -> Result<Text, String> {
        if term.step == Step::Tokens {
            return Err(
                "the model needs these tokens for more than one look-up, so the client cannot embed them".into()
            );
        }
        let arguments = term.arguments.iter().map(|&argument| plain(argument)).collect::<Vec<_>>();
        let mut texts = Vec::new();
        // A reduction that drops its axes is one call.
        if let (Some(_), Step::Reduce(..)) = (term.reshaped(), &arguments[0].step)
            && !self.texts[&arguments[0].index].is_name()
            && let Some(text) =
                expressions::dropping_axes(term, arguments[0], &self.texts[&plain(arguments[0].arguments[0]).index])
        {
            return Ok(text);
        }
        for (at, &argument) in arguments.iter().enumerate() {
            texts.push(self.argument(argument, &format!("{}.{}", term.origin.label, expressions::role(term, at)))?);
        }
        let mut width: usize = texts.iter().map(Text::width).sum();
        let mut widest: Vec<_> =
            (0..texts.len()).filter(|&at| arguments[at].known().is_none() && !texts[at].is_name()).collect();
        widest.sort_by_key(|&at| texts[at].width());
        while let Some(at) = widest.pop().filter(|_| width > WIDTH) {
            self.bind(arguments[at]);
            width -= texts[at].width();
            texts[at] = self.texts[&arguments[at].index].clone();
        }
        Ok(self.expression(term, &texts))
    }
}
