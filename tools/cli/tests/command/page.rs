//! `cer inspect --html`: its figures and its refusals. What a browser makes of them is in `tests/page`.

use std::fs;

use cer_tests::forge::Forgery;
use serde_json::{Value, json};

use crate::harness::{Desk, RUN, SHOP, python};

const PAGE: &str = "inspect bundle --html page.html";

/// What `--json` says of `program.cer`, and the figures in its page.
fn inspected(desk: &Desk, flags: &str) -> (Value, Value) {
    desk.ok(&format!("compile program.cer -o bundle {flags}"));
    let report = desk.json(PAGE);
    let page = desk.text("page.html");
    let figures = page.split_once(r#"type="application/json">"#).unwrap().1.split_once("</script>").unwrap().0;
    (report, serde_json::from_str(figures).unwrap())
}

fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).unwrap_or_else(|| panic!("there is no list {pointer}"))
}

fn number(value: &Value, pointer: &str) -> f64 {
    value.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("{value} has no number {pointer}"))
}

fn total(items: &[Value], pointer: &str) -> f64 {
    items.iter().map(|item| number(item, pointer)).sum()
}

fn line(figures: &Value, at: usize) -> &Value {
    items(figures, "/account/lines").iter().find(|own| own["file"] == 0 && own["line"] == at).unwrap()
}

#[test]
fn a_browser_shows_each_section_and_follows_a_line_through_them() {
    python(&["-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/page"]);
}

#[test]
fn the_figures_add_up_to_those_of_inspect() {
    let desk = Desk::with_program(
        "input x: secret[16] in 0 .. 1
fn mix(y, x) { return y * rotate(y, 1) / 4 + x / 2 }
let y = x
for i in 0 .. 4 {
    y = mix(bootstrap(y), x)
}
output z = sum(y) within 0.1",
    );
    for flags in ["", "--gpus 3", "--key-switch klss --disable periodic-plaintexts"] {
        let (report, figures) = inspected(&desk, &format!("--insecure-test-ring {flags}"));
        let last = &items(&figures, "/account/passes").last().unwrap()["run"];
        assert_eq!(last["launches"], report["counts"]["launches"], "{flags}");
        assert_eq!(last["collectives"], report["counts"]["collectives"], "{flags}");
        assert_eq!(last["traffic"], report["bytes"]["traffic"], "{flags}");

        let lines = items(&figures, "/account/lines");
        let modelled = number(&report, "/seconds/modelled");
        assert!((total(lines, "/own_seconds") / modelled - 1.0).abs() < 1e-9, "{flags}");
        assert_eq!(line(&figures, 5)["bootstraps"], report["counts"]["bootstraps"], "{flags}");
        assert_eq!(total(items(&figures, "/account/steps"), "/bootstraps"), number(&report, "/counts/bootstraps"));
        assert!(number(line(&figures, 5), "/bootstrap_seconds") > 0.8 * modelled, "{flags}");
        // The report counts the trimming of the result too.
        let computed = line(&figures, 7)["precision"]["error"].as_f64().unwrap();
        assert!((computed..=5.0 * computed).contains(&report["predicted_error"]["z"].as_f64().unwrap()), "{flags}");

        let devices = items(&figures, "/timeline/devices");
        let peak = |device| items(device, "/live").iter().map(|limbs| number(limbs, "")).fold(0.0, f64::max);
        let live = devices.iter().map(peak).sum::<f64>() * number(&figures, "/timeline/limb");
        assert_eq!((live, total(devices, "/pool")), (number(&report, "/bytes/live"), number(&report, "/bytes/pool")));
        if devices.len() == 1 {
            let keys = items(&figures, "/keys/evaluation");
            assert_eq!(total(keys, "/hybrid") + total(keys, "/klss"), number(&report, "/bytes/eval_keys"), "{flags}");
        }
    }
}

#[test]
fn the_sizes_are_those_of_the_files_but_for_their_headers() {
    let desk = Desk::with_result();
    let (_, figures) = inspected(&desk, "");
    let tensors = items(&figures, "/keys/tensors");
    for (file, bytes) in [
        ("keys/eval.keys", number(&figures, "/keys/file")),
        ("keys/public.key", number(&figures, "/keys/public")),
        ("query.ct", total(&tensors[..2], "/bytes")),
        ("result.ct", total(&tensors[2..], "/bytes")),
    ] {
        assert!((0.0..4096.0).contains(&(desk.read(file).len() as f64 - bytes)), "{file} is not {bytes} bytes");
    }
}

#[test]
fn each_line_has_its_own_runs_levels_and_error() {
    let desk = Desk::with_program(
        "input x: secret[8] in -1 .. 1
fn square(y) { return y * y }
let a = square(square(x))
let b = sigmoid(4 * a)
output c = b + a within 1e-2",
    );
    desk.write("samples.json", "[[1, 0.5, -0.5, 0, 0.9, -1, 0.1, 0.7], [-1, 1, 1, 0.2, 0, 0.3, 1, -1]]");
    for flags in ["", "--calibrate x=samples.json"] {
        let (_, figures) = inspected(&desk, flags);
        let [square, a, b] = [2, 3, 4].map(|at| line(&figures, at));
        assert_eq!([&square["runs"], &square["takes"], &a["runs"], &a["takes"]], [2, 1, 1, 2], "{flags}");
        assert_eq!(number(square, "/levels/1"), number(a, "/levels/0") + 1.0, "{flags}");
        assert!(number(a, "/levels/0") >= number(b, "/levels/0") + 2.0, "{flags}");
        assert_eq!((&a["seconds"], number(a, "/own_seconds")), (&square["seconds"], 0.0), "{flags}");
        // The polynomial's error dwarfs the noise before it.
        let [before, after] = [a, b].map(|own| number(own, "/precision/error"));
        assert!(0.0 < before && 3.0 * before < after && after < 1e-2, "{flags}: {before}, {after}");
    }
}

#[test]
fn a_long_program_has_a_bounded_account_in_which_every_line_shows() {
    let desk = Desk::with_program(
        "input x: secret[4] in 0 .. 1
let y = x
for i in 0 .. 2500 {
    y = y + x * (x + i)
}
output z = y * x within 100",
    );
    let (_, figures) = inspected(&desk, "--insecure-test-ring");
    assert!(desk.read("bundle/account.json.gz").len() < 1 << 20 && desk.read("page.html").len() < 4 << 20);
    let steps = items(&figures, "/account/steps");
    assert!(steps.len() <= 2000 && total(steps, "/operations") > 4000.0);
    let places = items(&figures, "/account/places");
    let last = json!(places.iter().position(|place| place["line"] == 6).unwrap());
    for listing in items(&figures, "/account/listings") {
        let rows = items(listing, "/rows");
        assert!(rows.len() <= 6000 && rows.iter().any(|row| row["place"] == last), "{}", listing["ir"]);
    }
}

#[test]
fn only_a_page_is_replaced_and_only_a_bundle_has_one() {
    let desk = Desk::with_keys(SHOP);
    for target in ["program.cer", "bundle/client.json", "bundle/plan.bin", "keys/secret.key"] {
        desk.refuses(&format!("inspect bundle --html {target}"), &[target, "left alone"]);
    }
    desk.refuses("inspect bundle --html nowhere/page.html", &["nowhere"]);
    desk.refuses("inspect bundle/client.json --html page.html", &["client.json", "`--html` needs one"]);
    desk.ok("inspect bundle --html page");
    let first = desk.read("page");
    desk.ok("compile program.cer -o bundle");
    desk.ok("inspect bundle --html page");
    assert!(desk.read("page") == first, "the page depends on more than the program");
}

#[test]
fn a_damaged_or_foreign_account_is_refused_and_a_run_needs_none() {
    let desk = Desk::with_result();
    let name = "bundle/account.json.gz";
    desk.ok("compile program.cer -o other --set tax=0.5");
    let own = desk.read(name);
    for bytes in [&own[..own.len() / 2], &[], &desk.read("other/account.json.gz")] {
        desk.write(name, bytes);
        desk.refuses(PAGE, &[name, "damaged", "delete this file"]);
        desk.refuses("inspect bundle", &[name]);
    }
    fs::remove_file(desk.path(name)).unwrap();
    desk.ok(RUN);
    desk.cer(PAGE).exits(0).says(&["has no account.json.gz"]);
    assert!(!desk.text("page.html").contains("price @ amount"));
}

#[test]
fn a_forged_account_is_checked() {
    let desk = Desk::with_program(SHOP);
    let name = "bundle/account.json.gz";
    desk.ok("compile program.cer -o bundle");
    let original: Value = serde_json::from_str(&desk.shell(&format!("gzip -dc {name}"), "").exits(0).stdout).unwrap();
    let forge = |command: &str| {
        desk.shell(&format!("{command} | gzip -1 > {name}"), "").exits(0);
        let mut forgery = Forgery::of(&desk.path("bundle"));
        forgery.plan.header["report"]["account"] = blake3::hash(&desk.read(name)).to_hex()[..32].into();
        forgery.write(&desk.path("bundle"));
    };
    desk.write("forged.json", original.to_string());
    forge("cat forged.json");
    desk.ok(PAGE);
    for (place, value, words) in [
        ("/version", json!(99), "version 99"),
        ("/machine/bytes_per_second", json!(0), "must be positive"),
        ("/places/0/caller", json!(0), "do not fit"),
        ("/places/0/file", json!(1), "do not fit"),
        ("/steps/0/place", json!(1 << 20), "do not fit"),
        ("/plan_places", json!([]), "do not fit"),
    ] {
        let mut account = original.clone();
        *account.pointer_mut(place).expect(place) = value;
        desk.write("forged.json", account.to_string());
        forge("cat forged.json");
        desk.refuses(PAGE, &[name, words]);
    }
    // Only so much is inflated.
    desk.write("forged.json", original.to_string());
    forge(r"{ head -c 70000000 /dev/zero | tr '\0' ' '; cat forged.json; }");
    desk.refuses(PAGE, &[name, "cannot be read"]);
}
