//! The source position and the call of each value, as the IRs after the tensor IR name them.

use crate::ckks::outline::Call;
use crate::graph::Site;
use crate::pack;
use crate::tensor::{self, Kind, Program};

pub struct Positions {
    /// One for each value, and then one for each call.
    pub sites: Vec<String>,
    pub calls: Vec<Call>,
    /// The call that each value lies in.
    pub call_of: Vec<usize>,
}

pub fn positions(program: &Program) -> Positions {
    let describe = |origin| [vec![program.locate(origin)], program.call_chain(origin)].concat().join(", ");
    let mut has_site: Vec<_> = program.nodes.iter().map(|node| node.kind == Kind::Secret || node.is_guard()).collect();
    has_site[pack::top_site(program).index()] = true;
    program.outputs.iter().for_each(|output| has_site[output.value.index()] = true);
    let site = |(node, wanted): (&tensor::Node, bool)| if wanted { describe(node.origin) } else { String::new() };
    let mut sites: Vec<_> = program.nodes.iter().zip(has_site).map(site).collect();
    let call = |scope| {
        let origin = program.scopes.call_site(scope);
        sites.push(origin.map_or(String::new(), describe));
        let caller = origin.map_or(0, |origin| origin.scope.index());
        Call { function: program.scopes.function(scope).into(), caller, site: Site(sites.len() as u32 - 1) }
    };
    let calls = program.scopes.ids().map(call).collect();
    // Inputs and clear values belong to the program, wherever they were first made.
    let call_of =
        program.nodes.iter().map(|node| if node.kind == Kind::Secret { node.origin.scope.index() } else { 0 });
    Positions { sites, calls, call_of: call_of.collect() }
}
