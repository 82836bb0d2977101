//! The frame that the ckks and poly IRs share: functions of typed nodes, each after its arguments.

use std::fmt::{self, Display, Formatter};
use std::ops::Index;
use std::rc::Rc;

use cer_bundle::interrupt::checkpoint;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(u32);

impl Id {
    pub fn new(index: usize) -> Self {
        Self(index as u32)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Display for Id {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

/// The operation of the source that a node serves: an index into a module's `sites`, which have its position and call
/// chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site(pub u32);

impl Site {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug)]
pub struct Node<Op, Type> {
    pub op: Op,
    pub args: Vec<Id>,
    pub ty: Type,
    pub site: Site,
}

#[derive(Clone, Debug)]
pub struct Function<Op, Type> {
    pub name: String,
    /// Its first nodes are its parameters, used or not.
    pub parameters: usize,
    pub nodes: Vec<Node<Op, Type>>,
    pub results: Vec<Id>,
}

impl<Op, Type> Function<Op, Type> {
    pub fn new(name: &str, parameters: usize) -> Self {
        Self { name: name.into(), parameters, nodes: Vec::new(), results: Vec::new() }
    }

    pub fn push(&mut self, op: Op, args: &[Id], ty: Type, site: Site) -> Id {
        checkpoint();
        self.nodes.push(Node { op, args: args.into(), ty, site });
        Id::new(self.nodes.len() - 1)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Id, &Node<Op, Type>)> {
        self.nodes.iter().enumerate().map(|(index, node)| (Id::new(index), node))
    }

    /// For each node, the nodes that take it, once for each time; `None` is a use as a result.
    pub fn users(&self) -> Vec<Vec<Option<Id>>> {
        let mut users = vec![Vec::new(); self.nodes.len()];
        for (id, node) in self.iter() {
            node.args.iter().for_each(|arg| users[arg.index()].push(Some(id)));
        }
        self.results.iter().for_each(|result| users[result.index()].push(None));
        users
    }

    pub fn remove_dead_nodes(&mut self) {
        let mut live: Vec<_> = (0..self.nodes.len()).map(|index| index < self.parameters).collect();
        self.results.iter().for_each(|result| live[result.index()] = true);
        for (id, node) in self.iter().rev() {
            if live[id.index()] {
                node.args.iter().for_each(|arg| live[arg.index()] = true);
            }
        }
        let mut moved = Vec::new();
        for (mut node, live) in std::mem::take(&mut self.nodes).into_iter().zip(live) {
            moved.push(Id::new(self.nodes.len()));
            if live {
                node.args.iter_mut().for_each(|arg| *arg = moved[arg.index()]);
                self.nodes.push(node);
            }
        }
        self.results.iter_mut().for_each(|result| *result = moved[result.index()]);
    }

    /// Gives each node a value from those of its arguments, drops it after its last use, and returns the results'.
    pub fn evaluate<V: Clone>(&self, mut value: impl FnMut(&Node<Op, Type>, &[&V]) -> V) -> Vec<V> {
        let borrowing =
            |_, node: &_, args: Vec<Rc<V>>| Rc::new(value(node, &Vec::from_iter(args.iter().map(Rc::as_ref))));
        self.consume(borrowing).into_iter().map(Rc::unwrap_or_clone).collect()
    }

    /// As [`Function::evaluate`], but the last user of a value gets the value itself, and the others a clone.
    pub fn consume<V: Clone>(&self, mut value: impl FnMut(Id, &Node<Op, Type>, Vec<V>) -> V) -> Vec<V> {
        let mut uses = vec![0; self.nodes.len()];
        self.nodes.iter().flat_map(|node| &node.args).chain(&self.results).for_each(|used| uses[used.index()] += 1);
        let mut values: Vec<Option<V>> = Vec::new();
        for (id, node) in self.iter() {
            checkpoint();
            let fetch = |arg: &Id| {
                uses[arg.index()] -= 1;
                let held = &mut values[arg.index()];
                if uses[arg.index()] == 0 { held.take() } else { held.clone() }.expect("it is live")
            };
            let args = node.args.iter().map(fetch).collect();
            values.push(Some(value(id, node, args)));
        }
        self.results.iter().map(|result| values[result.index()].clone().expect("it is live")).collect()
    }

    /// Checks the order, then each node with `rule`, which is given the nodes that it takes.
    pub fn verify(&self, rule: impl Fn(Id, &Node<Op, Type>, &[&Node<Op, Type>]) -> bool) -> Result<(), String>
    where
        Op: Display,
    {
        for (id, node) in self.iter() {
            let ordered = node.args.iter().all(|&arg| arg < id);
            if !ordered || !rule(id, node, &node.args.iter().map(|&arg| &self[arg]).collect::<Vec<_>>()) {
                return Err(format!("in `{}`, {id} = {} breaks its rule", self.name, node.op));
            }
        }
        let defined = self.results.iter().all(|result| result.index() < self.nodes.len());
        if defined { Ok(()) } else { Err(format!("`{}` returns a value that it lacks", self.name)) }
    }

    pub fn print(&self, f: &mut Formatter, index: usize, sites: &[String], ty: impl Fn(&Type) -> String) -> fmt::Result
    where
        Op: Display,
    {
        writeln!(f, "\nfn {} as f{index} {{", self.name)?;
        let mut site = None;
        for (id, node) in self.iter() {
            if site.replace(node.site) != Some(node.site) {
                writeln!(f, "  # {}", sites[node.site.index()])?;
            }
            let line = format!("  {id}{} = {} {}", ty(&node.ty), node.op, list(&node.args));
            writeln!(f, "{}", line.trim_end())?;
        }
        writeln!(f, "  return {}\n}}", list(&self.results))
    }
}

impl<Op, Type> Index<Id> for Function<Op, Type> {
    type Output = Node<Op, Type>;

    fn index(&self, id: Id) -> &Self::Output {
        &self.nodes[id.index()]
    }
}

pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
