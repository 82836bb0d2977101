//! Files with good checksums, from a party that means harm.

use cer_tests::forge::{Container, Forgery, sealed_client};
use serde_json::{Value, json};

use crate::harness::{DECRYPT, Desk, ENCRYPT, RUN, SHOP};

/// Gives the desk's bundle a change, and gives it back as it was.
fn with_forgery(desk: &Desk, change: impl FnOnce(&mut Forgery), check: impl FnOnce()) {
    let original = Forgery::of(&desk.path("bundle"));
    let mut forgery = original.clone();
    change(&mut forgery);
    forgery.write(&desk.path("bundle"));
    check();
    original.write(&desk.path("bundle"));
}

fn forge(desk: &Desk, name: &str, change: impl FnOnce(&mut Container)) {
    let mut container = Container::of(&desk.read(name));
    change(&mut container);
    desk.write("forged", container.sealed());
}

#[test]
fn a_bundle_whose_parts_disagree_is_refused() {
    let desk = Desk::with_result();
    with_forgery(&desk, |_| {}, || drop(desk.ok(&format!("{RUN} --device cpu"))));
    for (place, value, words) in [
        ("/tensors/0", json!([1 << 27]), "the wrong size"),
        ("/map_of/0", json!(1 << 20), "no index map"),
        ("/maps/0/0/0", json!(1 << 20), "index map is wrong"),
        ("/plan/keys/0", json!(1), "other keys"),
        ("/plan/plaintexts/0/shift", json!(31), "size is wrong"),
        ("/plan/functions/0/steps", json!([]), "cannot run"),
        ("/clear/nodes/0", json!({"Op": ["Neg", [0]]}), "is missing"),
        ("/report/bootstraps", json!([{"sites": [], "slots": 1}]), "report"),
    ] {
        let change = |forgery: &mut Forgery| *forgery.plan.header.pointer_mut(place).expect(place) = value;
        with_forgery(&desk, change, || {
            desk.refuses(&format!("{RUN} --device cpu"), &["plan.bin", words]);
            desk.refuses("inspect bundle", &["plan.bin", words]);
        });
    }
    let poison = |forgery: &mut Forgery| forgery.plan.records[0].fill(0xff);
    with_forgery(&desk, poison, || desk.refuses(RUN, &["plan.bin", "not a finite number"]));
}

#[test]
fn a_bundle_cannot_ask_for_terabytes_in_the_clear() {
    let desk = Desk::with_result();
    let inflate = |forgery: &mut Forgery| {
        let nodes = forgery.plan.header["clear"]["nodes"].as_array_mut().unwrap();
        let scalar = nodes.iter().position(|node| *node == json!({"Input": 0})).unwrap();
        nodes.extend(vec![json!({"Op": [{"Move": {"Broadcast": {"shape": [1 << 27]}}}, [scalar]]}); 1 << 14]);
    };
    with_forgery(&desk, inflate, || desk.refuses(&format!("{RUN} --device cpu"), &["TiB of memory"]));
}

#[test]
fn no_text_of_a_file_steers_the_terminal_or_breaks_a_report() {
    let desk = Desk::with_result();
    let escape = "\u{1b}[2J";
    let change = |forgery: &mut Forgery| {
        forgery.plan.header["report"]["machine"] = escape.into();
        forgery.plan.header["report"]["bootstraps"] = json!([{"sites": [escape], "slots": 1}]);
        forgery.client["inputs"][0]["name"] = "x".repeat(1 << 16).into();
    };
    with_forgery(&desk, change, || assert!(!desk.ok("inspect bundle").contains(escape)));
    forge(&desk, "query.ct", |file| file.header["tensors"][0][0]["name"] = escape.into());
    desk.refuses(&RUN.replace("query.ct", "forged"), &["forged", "control character"]);
}

#[test]
fn keys_and_ciphertexts_hold_only_what_they_may() {
    let desk = Desk::with_result();
    for (name, line, words) in [
        ("query.ct", RUN, "not below its prime"),
        ("keys/eval.keys", RUN, "not below its prime"),
        ("keys/public.key", ENCRYPT, "not below its prime"),
        ("keys/secret.key", DECRYPT, "not ternary"),
    ] {
        forge(&desk, name, |file| {
            file.records.last_mut().unwrap().fill(0xff >> u8::from(name.ends_with("secret.key")))
        });
        desk.refuses(&line.replace(name, "forged"), &["forged", words]);
        forge(&desk, name, |file| file.records.last_mut().unwrap().truncate(8));
        desk.refuses(&line.replace(name, "forged"), &["forged", "wrong size"]);
    }
    for (field, value, words) in [
        ("bits", json!([0, 64]), "not trimmed"),
        ("coefficients", json!(3), "not trimmed"),
        ("bits", json!([56, 56]), "wrong size"),
    ] {
        forge(&desk, "result.ct", |file| file.header["trims"][0][field] = value.clone());
        desk.refuses(&DECRYPT.replace("result.ct", "forged"), &["forged", words]);
    }
    forge(&desk, "query.ct", |file| file.header["tensors"][0][1] = u64::MAX.into());
    desk.refuses(&RUN.replace("query.ct", "forged"), &["forged", "disagree"]);
}

#[test]
fn a_client_checks_what_the_server_tells_it() {
    let desk = Desk::with_program(SHOP);
    desk.ok("compile program.cer -o bundle --batch 1");
    let original: Value = serde_json::from_slice(&desk.read("bundle/client.json")).unwrap();
    for (place, value, words) in [
        ("/parameters/log_n", json!(10), "not secure"),
        ("/parameters/primes/0", json!(1 << 29), "not distinct NTT primes"),
        ("/keys/0/digits/0", json!([[100, 128]]), "a key's basis"),
        ("/inputs/0/encoding/layout/map/0/0", json!(1 << 20), "encoding of `price`"),
        ("/inputs/0/encoding/layout/period", json!(1 << 20), "encoding of `price`"),
        ("/inputs/0/encoding/level", json!(99), "encoding of `price`"),
    ] {
        let mut client = original.clone();
        *client.pointer_mut(place).expect(place) = value;
        // Its automorphisms need not be those of another ring.
        client["keys"].as_array_mut().unwrap().retain(|key| key["kind"] == "relinearise");
        desk.write("forged.json", sealed_client(&mut client));
        desk.refuses("keygen forged.json -o other", &["forged.json", words]);
    }
}
