//! Ensembles of decision trees. All tests are made at once; a leaf is reached if the product of those on its path is 1.

use std::collections::{HashMap, HashSet};

use cer_bundle::clear::{Op, Unary};

use super::Rule::{One, Typed};
use super::elementwise::tree;
use super::learned::{labelled, transformed};
use super::node::{size, unsupported};
use super::{Node, Operator, Results};
use crate::onnx::Element;
use crate::term::{Call, Relation, Remark, Result, Term, concat};

macro_rules! with_nodes {
    ($own:literal) => {
        concat!(
            "base_values base_values_as_tensor nodes_falsenodeids nodes_featureids nodes_hitrates nodes_hitrates_as_tensor \
             nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values \
             nodes_values_as_tensor post_transform ",
            $own
        )
    };
}

const CLASSIFIER: &str = with_nodes!(
    "class_ids class_nodeids class_treeids class_weights class_weights_as_tensor classlabels_int64s classlabels_strings"
);
const REGRESSOR: &str = with_nodes!(
    "aggregate_function n_targets target_ids target_nodeids target_treeids target_weights target_weights_as_tensor"
);

pub const ALL: &[Operator] =
    &[("TreeEnsembleClassifier", CLASSIFIER, Typed(classifier)), ("TreeEnsembleRegressor", REGRESSOR, One(regressor))];

/// A threshold beyond this only parts missing values from the rest, and no secret is missing.
const INFINITE: f64 = 1e37;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Kind {
    Above,
    Below,
    Equal,
}

/// The threshold is the bits of a float64.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Test {
    kind: Kind,
    feature: usize,
    threshold: u64,
}

struct Leaf {
    /// The tests on the way, and the outcome of each.
    path: Vec<(Test, bool)>,
    scores: Vec<f64>,
}

/// A runtime rounds a value to float32 before it compares. For the value itself, the test then changes halfway between
/// the last float32 on one side and the first on the other.
fn turning_point(kind: Kind, threshold: f64) -> f64 {
    let nearest = threshold as f32;
    let below = match kind {
        Kind::Equal => return threshold,
        Kind::Above if f64::from(nearest) <= threshold => nearest,
        Kind::Below if f64::from(nearest) < threshold => nearest,
        _ => nearest.next_down(),
    };
    f64::from(below).midpoint(below.next_up().into())
}

/// The leaves of each tree. `prefix` begins the attributes of the scores, and each leaf has `width` of them.
fn trees(n: &Node, prefix: &str, width: usize, column: impl Fn(i64) -> i64) -> Result<Vec<Vec<Leaf>>> {
    let list = |name: &str, len: usize| match n.ints(name)?.unwrap_or_default() {
        list if list.len() == len => Ok(list),
        list => Err(format!("its `{name}` has {} numbers, and needs {len}", list.len())),
    };
    let modes = n.texts("nodes_modes")?;
    let [tree_ids, node_ids, features, if_true, if_false] =
        ["treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"]
            .map(|name| list(&format!("nodes_{name}"), modes.len()));
    let (tree_ids, node_ids, features, if_true, if_false) = (tree_ids?, node_ids?, features?, if_true?, if_false?);
    let (thresholds, _) = n.required_values("nodes_values")?;
    let places: HashMap<_, _> = (0..modes.len()).map(|at| ((tree_ids[at], node_ids[at]), at)).collect();
    let place =
        |tree: i64, node: i64| places.get(&(tree, node)).copied().ok_or(format!("tree {tree} has no node {node}"));

    let (weights, _) = n.required_values(&format!("{prefix}_weights"))?;
    let [of_tree, of_node, of_class] =
        ["treeids", "nodeids", "ids"].map(|name| list(&format!("{prefix}_{name}"), weights.len()));
    n.graph.spend(modes.len().saturating_mul(width))?;
    let mut scores = vec![vec![0.0; width]; modes.len()];
    for (((&tree, &node), &class), weight) in of_tree?.iter().zip(of_node?).zip(of_class?).zip(weights) {
        let own = scores[place(tree, node)?].get_mut(column(class) as usize);
        *own.ok_or(format!("it has no {prefix} {class}"))? += weight;
    }

    let is_single = n.element_of(0)? == Element::F32;
    let mut seen = HashSet::new();
    let mut all = Vec::new();
    for root in (0..modes.len()).filter(|&at| seen.insert(tree_ids[at])) {
        let mut leaves = Vec::new();
        let mut pending = vec![(root, Vec::new())];
        while let Some((at, path)) = pending.pop() {
            // This also ends a walk round a cycle.
            n.graph.spend(16 + width + 4 * path.len())?;
            let (kind, is_negated) = match &*String::from_utf8_lossy(&modes[at]) {
                "LEAF" => {
                    leaves.push(Leaf { path, scores: scores[at].clone() });
                    continue;
                }
                mode @ ("BRANCH_GT" | "BRANCH_LEQ") => (Kind::Above, mode == "BRANCH_LEQ"),
                mode @ ("BRANCH_LT" | "BRANCH_GTE") => (Kind::Below, mode == "BRANCH_GTE"),
                mode @ ("BRANCH_EQ" | "BRANCH_NEQ") => (Kind::Equal, mode == "BRANCH_NEQ"),
                other => return unsupported("nodes_modes", other),
            };
            let threshold = *thresholds.get(at).ok_or("it has too few `nodes_values`")?;
            let child =
                |outcome: bool| place(tree_ids[at], if outcome != is_negated { if_true[at] } else { if_false[at] });
            if threshold.is_nan() || threshold.abs() > INFINITE {
                let holds = kind == Kind::Above && threshold < 0.0 || kind == Kind::Below && threshold > 0.0;
                pending.push((child(holds)?, path));
                continue;
            }
            let threshold = if is_single { turning_point(kind, threshold) } else { threshold }.to_bits();
            let test = Test { kind, feature: size(features[at], 0, "nodes_featureids")?, threshold };
            for outcome in [true, false] {
                pending.push((child(outcome)?, [&path[..], &[(test, outcome)]].concat()));
            }
        }
        all.push(leaves);
    }
    Ok(all)
}

/// For each row of the input, the sum of the scores of the leaves that it reaches.
fn total<'g>(n: &Node<'g>, trees: Vec<Vec<Leaf>>, width: usize) -> Result<Term<'g>> {
    let x = n.ranked(0, 1)?.with_rank(2)?;
    let last = x.rank() - 1;
    let is_single = n.element_of(0)? == Element::F32;
    x.remark(Remark::Tested);
    // One leaf of a tree is always reached. So its commonest scores can be added in any case, and those leaves dropped.
    let mut constant = vec![0.0; width];
    let mut leaves = Vec::new();
    for mut tree in trees {
        tree.sort_by(|a, b| a.scores.partial_cmp(&b.scores).unwrap_or(std::cmp::Ordering::Equal));
        let runs = tree.chunk_by(|a, b| a.scores == b.scores);
        let usual = runs.max_by_key(|run| (run.len(), run[0].path.len())).expect("a tree has a leaf")[0].scores.clone();
        constant.iter_mut().zip(&usual).for_each(|(sum, own)| *sum += own);
        for mut leaf in tree.into_iter().filter(|leaf| leaf.scores != usual) {
            leaf.scores.iter_mut().zip(&usual).for_each(|(own, usual)| *own -= usual);
            leaves.push(leaf);
        }
    }
    let constant = n.graph.vector(constant)?;
    let Some(depth) = leaves.iter().map(|leaf| leaf.path.len()).max() else {
        return constant.broadcast(&[&x.shape[..last], &[width]].concat());
    };

    let mut seen = HashSet::new();
    let mut tests: Vec<_> =
        leaves.iter().flat_map(|leaf| &leaf.path).map(|step| step.0).filter(|&test| seen.insert(test)).collect();
    tests.sort_by_key(|test| test.kind);
    let outcomes = |alike: &[Test]| {
        let values = x.pick(last, &[alike.len()], |at| alike[at].feature)?;
        let thresholds = n.graph.vector(alike.iter().map(|test| f64::from_bits(test.threshold)))?;
        match alike[0].kind {
            Kind::Above if !is_single => values.test(Relation::Greater, thresholds),
            Kind::Below if !is_single => thresholds.test(Relation::Greater, values),
            Kind::Above => Call::Above.apply(&[values, thresholds]),
            Kind::Below => Call::Below.apply(&[values, thresholds]),
            Kind::Equal => values.test(Relation::Equal, thresholds),
        }
    };
    let bits = concat(&tests.chunk_by(|a, b| a.kind == b.kind).map(outcomes).collect::<Result<Vec<_>>>()?, last)?;

    // A short path is filled up with ones.
    let places: HashMap<_, _> = tests.iter().zip(0..).collect();
    let factor = |level: usize| {
        let step = |leaf: usize| leaves[leaf].path.get(level).copied();
        let each =
            |f: fn(Option<bool>) -> f64| n.graph.generate(&[leaves.len()], |leaf| f(step(leaf).map(|step| step.1)));
        let met = bits.pick(last, &[leaves.len()], |leaf| places[&step(leaf).unwrap_or(leaves[leaf].path[0]).0])?;
        let signs = each(|outcome| outcome.map_or(0.0, |holds| if holds { 1.0 } else { -1.0 }))?;
        met.times(signs)?.plus(each(|outcome| f64::from(outcome != Some(true)))?)
    };
    let reached = tree(&(0..depth).map(factor).collect::<Result<Vec<_>>>()?, &Op::Mul)?;
    reached
        .matmul(n.graph.generate(&[leaves.len(), width], |at| leaves[at / width].scores[at % width])?)?
        .plus(constant)
}

fn base<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    n.graph.vector(n.values("base_values")?.map_or(vec![0.0], |(values, _)| values))
}

fn regressor<'g>(n: &Node<'g>) -> Result<Term<'g>> {
    let width = n.count("n_targets", Some(1))?;
    let trees = trees(n, "target", width, |target| target)?;
    let count = match n.text("aggregate_function", "SUM")? {
        "SUM" => 1,
        "AVERAGE" => trees.len(),
        other => return unsupported("aggregate_function", other),
    };
    n.element.set(Element::F32);
    transformed(n, total(n, trees, width)?.over(count as f64)?.plus(base(n)?)?)
}

fn classifier<'g>(n: &Node<'g>) -> Results<'g> {
    let classes = n.required_values("classlabels")?.0.len();
    let ids = n.ints("class_ids")?.unwrap_or_default();
    let scores = if classes == 2 && ids.iter().all(|&id| id == ids[0]) {
        // The one score is that of the second class: its logit, its probability, or else its lead.
        let base = base(n)?;
        let score = total(n, trees(n, "class", 1, |_| 0)?, 1)?.plus(base.range(0, base.len() - 1, 1)?)?;
        let is_share = n.required_values("class_weights")?.0.iter().all(|&weight| weight >= 0.0);
        let (first, second) = match n.text("post_transform", "NONE")? {
            "LOGISTIC" => (score.unary(Unary::Sigmoid)?.complement()?, score.unary(Unary::Sigmoid)?),
            "NONE" => (if is_share { score.complement()? } else { score.negated()? }, score),
            other => return unsupported("post_transform", other),
        };
        concat(&[first, second], score.rank() - 1)?
    } else {
        transformed(n, total(n, trees(n, "class", classes, |class| class)?, classes)?.plus(base(n)?)?)?
    };
    labelled(n, scores.winner(scores.rank() - 1, false)?, scores)
}
