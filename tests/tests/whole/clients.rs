//! One loaded model serves several clients in turn, and keeps what is theirs apart.

use cer_bundle::KeyForm;
use cer_bundle::clear::Tensor;
use cer_bundle::files::Source;
use cer_bundle::plan::abi::Variant;
use cer_compiler::cost::Machine;
use cer_compiler::{KeySwitch, Options, tensor};
use cer_runtime::{Backend, LoadedModel, PinnedKeys, Request};
use cer_steps::inputs::{Data, Inputs};
use cer_steps::keygen;
use cer_steps::run::{Given, Keys, Work};
use cer_tests::encrypted::{Client, assert_promise, build, one_thread, parse, test_ring};
use cer_tests::job::quietly;
use cer_tests::random_program::random_inputs;
use cer_tests::{emulator, frozen};

/// It has weights, a public input, and keys to rotate and to relinearise.
const LAYER: &str = "input x: secret[8] in -1 .. 1
input p: public[8] in -1 .. 1
output y = (x @ (sin(reshape(arange(64), [8, 8])) / 8)) ** 2 + p within 1e-3";

fn encoded(model: &LoadedModel) -> usize {
    model.encoded().on_host + model.encoded().on_device
}

/// `None` is the simulated accelerator.
fn serve_in_turn(options: &Options, backend: Option<Backend>) {
    let program = parse(LAYER);
    let bundle = build(&program, options).bundle;
    assert_eq!(bundle.plan.abi.seeded.concat().is_empty(), !options.variants.contains(&Variant::SeededKeys));
    let mut model = match backend {
        Some(backend) => LoadedModel::new(&bundle, backend, &quietly).unwrap(),
        None => cer_simulator::open(&bundle, &options.machine.accelerator.unwrap(), &quietly).unwrap().0,
    };
    let weights = encoded(&model);
    let public = bundle.plaintexts.len() - weights;
    assert!(weights > 1 && public == 1, "{weights} and {public}");

    let arrive = |model: &mut LoadedModel, seed| {
        let inputs = random_inputs(&program, seed);
        let client = Client::new(&bundle, &program, &inputs, seed);
        let alone = client.run(&bundle, one_thread());
        assert_promise(&bundle, &client.decrypt(&bundle, &alone), &tensor::interpret(&program, &inputs).outputs);
        (client.load_keys(&bundle, model).unwrap(), client, alone)
    };
    let mut clients = vec![arrive(&mut model, 1), arrive(&mut model, 2)];
    let turns = [0, 1, 1, 0, 1, 0, 1];
    for (turn, at) in turns.into_iter().enumerate() {
        // The client whose keys are in use leaves, and a third comes.
        if turn == 5 {
            clients.pop();
            clients.push(arrive(&mut model, 3));
        }
        let (keys, client, alone) = &clients[at];
        assert!(client.run_request(&bundle, Request::new(&mut model, keys).unwrap()) == *alone, "turn {turn}");
    }
    assert_eq!(encoded(&model), weights + turns.len() * public);
}

#[test]
fn they_take_turns_on_the_cpu() {
    for key_switch in [KeySwitch::Hybrid, KeySwitch::Klss] {
        serve_in_turn(&Options { key_switch, ..test_ring() }, Some(one_thread()));
    }
}

#[test]
fn they_take_turns_on_gpus() {
    let complaints = emulator::run(&[], || {
        let gpu = || Options { machine: Machine::find("h100").unwrap(), ..test_ring() };
        for options in
            [gpu(), Options { variants: [Variant::SeededKeys].into(), ..gpu() }, Options { gpus: 2, ..gpu() }]
        {
            serve_in_turn(&options, Some(Backend::Cuda));
        }
    });
    assert_eq!(complaints, "");
}

#[test]
fn they_take_turns_on_the_accelerator() {
    serve_in_turn(&Options { machine: Machine::find("u280").unwrap(), ..test_ring() }, None);
}

#[test]
fn a_request_has_nothing_of_the_one_before() {
    let program = parse(LAYER);
    let bundle = build(&program, &test_ring()).bundle;
    let client = Client::new(&bundle, &program, &random_inputs(&program, 1), 1);
    let mut model = LoadedModel::new(&bundle, one_thread(), &quietly).unwrap();
    let keys = client.load_keys(&bundle, &mut model).unwrap();
    client.run_request(&bundle, Request::new(&mut model, &keys).unwrap());

    let mut request = Request::new(&mut model, &keys).unwrap();
    assert_eq!(request.output(0).unwrap_err().0, "the request has not run");
    request.set_public(&[Tensor::full(&[8], 0.0)]).unwrap();
    assert_eq!(request.run().unwrap_err().0, "the request lacks input `x`");

    let parameters = &bundle.spec.parameters;
    let limbs = 2 * parameters.window(bundle.spec.inputs[0].encoding.level).len();
    let mut request = Request::new(&mut model, &keys).unwrap();
    request.set_input(0, &vec![0; limbs * parameters.n()]).unwrap();
    assert_eq!(request.run().unwrap_err().0, "the request lacks input `p`");
}

#[test]
fn keys_that_are_not_the_models_are_refused() {
    let program = parse(LAYER);
    let bundle = build(&program, &test_ring()).bundle;
    let client = Client::new(&bundle, &program, &random_inputs(&program, 1), 1);
    let [mut model, mut twin, mut other] =
        [&bundle, &bundle, &frozen::BUNDLE].map(|bundle| LoadedModel::new(bundle, one_thread(), &quietly).unwrap());
    assert!(client.load_keys(&bundle, &mut other).err().unwrap().0.contains("made for another bundle"));
    let keys = client.load_keys(&bundle, &mut model).unwrap();
    assert!(Request::new(&mut twin, &keys).err().unwrap().0.contains("loaded for another model"));

    let pinned = PinnedKeys::new(model, keys).unwrap();
    let mut model = pinned.load_model((&bundle).into()).unwrap();
    assert!(client.load_keys(&bundle, &mut model).err().unwrap().0.contains("cannot change"));
    let words = client.run_request(&bundle, Request::new(&mut model, pinned.keys()).unwrap());
    assert!(words == client.run(&bundle, one_thread()));
}

#[test]
fn ciphertexts_of_another_client_are_refused() {
    let bundle = &*frozen::BUNDLE;
    let [mut secret, mut public, mut eval] = [const { Vec::new() }; 3];
    keygen::write(&bundle.spec, KeyForm::All, [&mut secret, &mut public, &mut eval], &quietly).unwrap();
    let mut model = LoadedModel::new(bundle, one_thread(), &quietly).unwrap();
    let mut stranger = Keys::open(&bundle.spec, &Source::memory("other.keys", eval)).unwrap();
    let keys = stranger.load(&mut model, &quietly).unwrap();

    let holder = Keys::open(&bundle.spec, &frozen::source("keys/eval.keys")).unwrap().holder;
    let query = Given { source: frozen::source("query.ct"), fed_back: None };
    let public = Inputs { named: vec![("p".into(), Data::Text("[[0, 0], [0, 0]]".into()))], limit: None };
    let work = Work::open(bundle, &holder, vec![query], public).unwrap();
    let error = work.run(&mut Request::new(&mut model, &keys).unwrap(), 1, None, &quietly).unwrap_err();
    assert!(error.to_string().starts_with("query.ct: it belongs to another set of keys"), "{error}");
}
