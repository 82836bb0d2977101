//! Names in the program, made from the model's: legal, short and each used once.

use std::collections::HashMap;

const RESERVED: &str = "and const else false fn for if in input let like none not or output public return secret true \
                        use within batch only_one tie_bits tolerance weights x y";
/// A longer name keeps its end, which is what tells it from its neighbours.
const LONGEST: usize = 36;

/// Letters and digits, with one `_` for each run of anything else.
fn identifier(text: &str) -> String {
    let mut name = String::new();
    let words = text.rsplit(|c: char| !c.is_ascii_alphanumeric());
    for word in words.filter(|word| !word.is_empty()) {
        match name.len() {
            0 => name = word[..word.len().min(LONGEST)].into(),
            len if len + word.len() < LONGEST => name = format!("{word}_{name}"),
            // A layer's number keeps the word before it.
            len if len + word.len() < 2 * LONGEST && name.as_bytes()[0].is_ascii_digit() => {
                name = format!("{word}_{name}")
            }
            _ => break,
        }
    }
    name
}

fn starting_with_a_letter(name: String, prefix: &str) -> String {
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { identifier(prefix) + &name }
}

/// The first part of the names that have several, such as `sequential/`, if it is the same in all.
pub fn common_scope<'m>(names: impl Iterator<Item = &'m str>) -> &'m str {
    let mut scopes = names.filter_map(|name| Some(&name[..name.get(1..)?.find('/')? + 2]));
    scopes.next().filter(|&first| scopes.all(|scope| scope == first)).unwrap_or_default()
}

/// What a node's name says of its place in the model. `/layer1/layer1.0/conv1/Conv` is `layer1_0_conv1`.
pub fn label(name: &str, operator: &str) -> String {
    if operator.starts_with("TreeEnsemble") {
        return "trees".into();
    }
    let name = name.strip_prefix("node_").unwrap_or(name).trim_end_matches(":0");
    let mut scopes: Vec<_> = name.split('/').filter(|scope| !scope.is_empty()).collect();
    if scopes.len() > 1 && scopes.last().is_some_and(|last| last.starts_with(operator) || last.starts_with("BiasAdd")) {
        scopes.pop();
    }
    let is_inside = |next: &str, scope: &str| next.strip_prefix(scope).is_some_and(|rest| rest.starts_with('.'));
    let own = (0..scopes.len()).filter(|&at| scopes.get(at + 1).is_none_or(|next| !is_inside(next, scopes[at])));
    let name = identifier(&own.map(|at| scopes[at]).collect::<Vec<_>>().join("_"));
    starting_with_a_letter(starting_with_a_letter(name, operator), "node").to_ascii_lowercase()
}

/// Each name that is taken, with the last number that was put after it.
#[derive(Clone)]
pub struct Names(HashMap<String, usize>);

impl Default for Names {
    fn default() -> Self {
        Self(RESERVED.split(' ').map(|word| (word.into(), 1)).collect())
    }
}

impl Names {
    pub fn unique(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while self.0.contains_key(&name) {
            name = format!("{wanted}_{}", self.0.entry(wanted.into()).and_modify(|last| *last += 1).or_default());
        }
        self.0.insert(name.clone(), 1);
        name
    }

    /// For an input or an output. A name that is legal and free stays as it is.
    pub fn port(&mut self, name: &str, prefix: &str) -> String {
        let is_legal = name.len() <= 4 * LONGEST && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
        self.unique(&starting_with_a_letter(if is_legal { name.into() } else { identifier(name) }, prefix))
    }

    /// For a `let`. The kind of its step tells it from others of the same node.
    pub fn variable(&mut self, label: &str, kind: &str) -> String {
        match label {
            "" => self.unique(kind),
            _ if self.0.contains_key(label) && !label.ends_with(kind) => self.unique(&format!("{label}_{kind}")),
            _ => self.unique(label),
        }
    }
}
