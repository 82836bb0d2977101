//! What a client is told of a program, and whether an existing client can serve it.

use cer_bundle::{ClientSpec, Domain, Encoding, Guard, KeySpec, OutputSpec, Promise, PublicSpec, Scale, TensorSpec};

use crate::Options;
use crate::ckks::chain::Chain;
use crate::ckks::noise::Model;
use crate::ckks::{Module, Type, resolve};
use crate::decisions::OutputBound;
use crate::pack::{GuardPort, Packing, Port};
use crate::tensor::{self, Diagnostic, Program};

/// A raised guard is this many deviations of a rounding. Its threshold is then twice what a rounding can reach.
const RAISED_ROUNDINGS: f64 = 128.0;
/// Where runs follow each other, their guards add up. This leaves room for a thousand roundings at their worst.
const CARRIED_ROOM: f64 = 32.0;
/// No weight of a guard is rounded to a whole number below this.
const LEAST_WEIGHT: f64 = 8.0;
/// The bounds of a program that has weights are this many times what it needs, so that new weights may fit them.
const ROOM_FOR_NEW_WEIGHTS: f64 = 2.0;

/// That of [`Options::compatible`], if it can serve the program, and else a new one.
pub fn client_spec(
    program: &Program,
    packing: &Packing,
    chain: &Chain,
    bounds: &[OutputBound],
    keys: Vec<KeySpec>,
    options: &Options,
) -> Result<ClientSpec, Diagnostic> {
    let main = packing.module.main();
    let parameters = &chain.parameters;
    let encoding = |port: &Port, level| Encoding {
        layout: port.layout.clone(),
        level,
        scale: Scale(parameters.scale(level).0 / port.factor),
        equalised: port.gains.is_some(),
    };
    let mut levels = main.nodes.iter().map(|node| node.ty.level);
    let declared = |secret| {
        let inputs = program.inputs.iter().filter(move |input| input.secret == secret);
        inputs.map(|input| (input.name.clone(), input.shape.clone(), input.domain()))
    };
    let input = |((name, shape, range), port): (_, &Port)| {
        let level = levels.by_ref().take(port.layout.blocks).last().unwrap_or_default();
        TensorSpec { name, shape, range, encoding: encoding(port, level) }
    };
    let inputs: Vec<_> = declared(true).zip(&packing.inputs).map(input).collect();
    let headroom = if options.compatible.is_none() && !packing.module.clear.tensors.is_empty() {
        ROOM_FOR_NEW_WEIGHTS
    } else {
        1.0
    };
    let mut levels = main.results.iter().map(|&result| main[result].ty.level);
    let output = |(index, output): (usize, &tensor::Output)| {
        let bound = libm::exp2(libm::log2(headroom * bounds[index].magnitude.max(output.within)).ceil());
        let range = Domain::around(bound);
        let port = &packing.outputs[index];
        let level = levels.by_ref().take(port.layout.blocks).last().unwrap_or_default();
        let shape = program[output.value].shape.clone();
        let encoding = encoding(port, level);
        OutputSpec {
            tensor: TensorSpec { name: output.name.clone(), shape, range, encoding },
            within: output.within,
            like: output.like.map(|input| program.inputs[input].name.clone()),
            zero_padded: bounds[index].zero_padded,
        }
    };
    let spec = ClientSpec {
        parameters: parameters.clone(),
        public_key: chain.public_key(&inputs.iter().map(|input| input.encoding.level).collect::<Vec<_>>()),
        keys,
        inputs,
        public_inputs: declared(false).map(|(name, shape, range)| PublicSpec { name, shape, range }).collect(),
        columns: program.columns(),
        outputs: program.outputs.iter().enumerate().map(output).collect(),
        labels: program.labels.clone(),
        general: false,
        promise: match options.nominal {
            Some(_) => Promise::None,
            None if options.calibration.is_empty() => Promise::Analysed,
            None => Promise::Calibrated,
        },
    };
    let Some(client) = &options.compatible else { return Ok(spec) };
    let kept = if client.general { question(client, spec) } else { kept(client, &spec) };
    kept.map_err(|cause| incompatible(client, &cause, !packing.guards.is_empty()))
}

/// Shrinks the weights of each guard in `module`, until a sound run leaves far less than the rounding that follows them.
pub fn flatten_guards(program: &Program, packing: &Packing, model: &Model, module: &mut Module) -> Vec<Guard> {
    let scale = model.scale(Type::at(Guard::LEVEL));
    let room = if program.outputs.iter().any(|output| output.like.is_some()) { CARRIED_ROOM } else { 1.0 };
    let least = room * RAISED_ROUNDINGS * model.fresh(Type::at(Guard::LEVEL)) * scale;
    let flatten = |GuardPort { guard, weights, .. }: &GuardPort| {
        let weights = weights.iter().map(|&weight| resolve(weight, &[]));
        let raised = weights.clone().map(|at| LEAST_WEIGHT / module.plaintexts[at].recipe.factor).fold(least, f64::max);
        weights.for_each(|at| module.plaintexts[at].recipe.factor *= raised / scale);
        // Some of the outputs may have served only to estimate errors.
        let outputs = guard.outputs.iter().filter_map(|&output| program.outputs.get(output));
        let outputs = outputs.map(|output| output.name.clone()).collect();
        Guard {
            premise: guard.premise,
            places: guard.places.clone(),
            outputs,
            scale: Scale(raised),
            is_local: guard.is_local,
        }
    };
    packing.guards.iter().map(flatten).collect()
}

/// The client's own key that stands in for this one.
fn serving<'a>(client: &'a ClientSpec, key: &KeySpec) -> Option<&'a KeySpec> {
    client.keys.iter().find(|own| !key.digits.is_empty() && own.serves(key.kind, key.basis(), key.special))
}

/// An existing client, if it can stand in for the one that the program would have.
fn kept(client: &ClientSpec, wanted: &ClientSpec) -> Result<ClientSpec, String> {
    let has_all = wanted.keys.iter().all(|key| serving(client, key).is_some());
    let holds = |(own, new): (&OutputSpec, &OutputSpec)| {
        let relaxed = TensorSpec { range: own.tensor.range.clone(), ..new.tensor.clone() };
        own.tensor == relaxed
            && (own.within, &own.like) == (new.within, &new.like)
            && own.zero_padded <= new.zero_padded
            && own.tensor.range.hi.min() >= new.tensor.range.hi.max()
    };
    let faults = [
        (
            client.inputs != wanted.inputs || client.public_inputs != wanted.public_inputs,
            "the inputs, or their encodings, differ",
        ),
        (
            wanted.columns.iter().any(|(input, names)| client.columns.get(input) != Some(names)),
            "the names of an input's columns differ",
        ),
        (client.is_nominal() != wanted.is_nominal(), "only one of the two has a promise"),
        (!has_all, "the program needs a key that the client does not make"),
        (
            client.labels != wanted.labels
                || client.outputs.len() != wanted.outputs.len()
                || !client.outputs.iter().zip(&wanted.outputs).all(holds),
            "the outputs or their encodings differ, or an output's bound has grown",
        ),
    ];
    faults
        .into_iter()
        .find(|fault| fault.0)
        .map_or_else(|| Ok(ClientSpec { promise: wanted.promise, ..client.clone() }), |(_, cause)| Err(cause.into()))
}

/// What a program's own client becomes under a general one: it keeps its outputs, and takes the keys that it needs.
fn question(client: &ClientSpec, own: ClientSpec) -> Result<ClientSpec, String> {
    let slots = client.parameters.slots();
    let is_held = |input: &TensorSpec| {
        let rows = input.shape.first().copied().unwrap_or(1);
        client.inputs.iter().any(|held| held.name == input.name && held.with_rows(rows, slots) == *input)
    };
    if !own.inputs.iter().all(is_held) {
        return Err("it needs an input in another form than the table's".into());
    }
    let mut keys = Vec::new();
    for key in &own.keys {
        let key = serving(client, key).ok_or("the program needs a key that the client does not make")?;
        if !keys.contains(key) {
            keys.push(key.clone());
        }
    }
    let mut columns = own.columns.clone();
    columns.extend(
        own.inputs.iter().filter_map(|input| Some((input.name.clone(), client.columns.get(&input.name)?.clone()))),
    );
    Ok(ClientSpec { keys, columns, public_key: client.public_key, general: true, ..own })
}

pub fn incompatible(client: &ClientSpec, cause: &str, has_guards: bool) -> Diagnostic {
    let mut error = Diagnostic::plain(format!("this program cannot be made compatible with that client: {cause}"));
    if has_guards {
        error = error.note("its guards take levels and a key of their own, and that client may have no room for them");
    }
    error.help(match client.general {
        true => "ask for less precision, `assume` a least divisor, or make the table's client again with a larger `--depth` or with `--general=bootstrap`",
        false => "compile without `--compatible`, and make new keys",
    })
}
