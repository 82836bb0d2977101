//! Files and inputs that are intact, and do not belong together.

use crate::harness::{DECRYPT, Desk, ENCRYPT, RUN, SHOP};

#[test]
fn another_secret_key_is_refused() {
    let desk = Desk::with_result();
    desk.ok("keygen bundle -o other");
    desk.refuses(&RUN.replace("keys/", "other/"), &["query.ct", "another set of keys", "other/eval.keys"]);
    desk.refuses(&DECRYPT.replace("keys/", "other/"), &["result.ct", "another set of keys", "other/secret.key"]);
}

#[test]
fn other_parameters_are_refused() {
    let desk = Desk::with_result();
    desk.ok("compile program.cer -o wide --log-n 15");
    desk.ok("keygen wide -o wide-keys");
    let wide = |line: &str| line.replace("bundle", "wide");
    desk.refuses(&wide(ENCRYPT), &["keys/public.key", "other parameters"]);
    desk.refuses(&wide(&ENCRYPT.replace("public", "secret")), &["keys/secret.key", "other parameters"]);
    desk.refuses(&wide(RUN), &["keys/eval.keys", "other parameters"]);
    desk.refuses(&wide(RUN).replace("keys/", "wide-keys/"), &["query.ct", "other parameters"]);
    desk.refuses(&wide(DECRYPT).replace("keys/", "wide-keys/"), &["result.ct", "other parameters"]);
}

#[test]
fn a_ciphertext_of_another_declaration_is_refused() {
    let desk = Desk::with_keys("const n = 4\nconst top = 1\ninput x: secret[n] in -1 .. top\noutput y = -x\n");
    desk.ok("encrypt bundle --key keys/public.key --input x=[0,0,0,0] -o query.ct");
    for (change, cause) in [("n=3", "shape [4], not [3]"), ("top=0.99", "another range")] {
        desk.ok(&format!("compile program.cer -o changed --set {change}"));
        desk.refuses("run changed --keys keys/eval.keys query.ct -o result.ct", &["query.ct", "`x`", cause]);
    }
}

#[test]
fn keys_that_lack_a_rotation_are_refused() {
    let desk = Desk::with_keys("const k = 1\ninput x: secret[8] in -1 .. 1\noutput y = x + rotate(x, k)\n");
    desk.ok("compile program.cer -o changed --set k=2");
    desk.refuses("run changed --keys keys/eval.keys -o result.ct", &["eval.keys", "lacks a key"]);
}

#[test]
fn a_file_in_the_wrong_role_is_named_for_what_it_is() {
    let desk = Desk::with_result();
    desk.refuses(&RUN.replace("eval.keys", "secret.key"), &["keys/secret.key", "is a secret key"]);
    desk.refuses(&RUN.replace("query.ct", "program.cer"), &["program.cer", "not a ciphertext file"]);
    desk.refuses(&RUN.replace("bundle", "bundle/client.json"), &["not a bundle"]);
    desk.refuses(&RUN.replace("result.ct", "again.ct").replace("query.ct", "result.ct"), &["result.ct", "`total`"]);
    desk.refuses(&ENCRYPT.replace("public.key", "eval.keys"), &["keys/eval.keys", "evaluation keys"]);
    desk.refuses(&DECRYPT.replace("secret.key", "public.key"), &["keys/public.key", "not a secret key"]);
    desk.refuses(&DECRYPT.replace("result.ct", "query.ct"), &["query.ct", "`price`"]);
    desk.refuses("keygen program.cer -o other", &["program.cer", "client.json"]);
    desk.refuses("inspect program.cer", &["program.cer", "cer compile"]);
    desk.refuses("inspect absent.ct", &["absent.ct"]);
}

#[test]
fn each_input_is_given_once_and_in_its_own_step() {
    let desk = Desk::with_result();
    desk.ok("encrypt bundle --key keys/public.key --input price=[1,2,4] -o seller.ct");
    desk.refuses(&RUN.replace("query.ct", "query.ct seller.ct"), &["`price` is given twice", "query.ct", "seller.ct"]);
    desk.refuses(&RUN.replace("query.ct", "seller.ct"), &["`amount` is in none"]);
    desk.refuses(&RUN.replace("--input discount=0.5", ""), &["`discount` is not given"]);
    desk.refuses(&format!("{RUN} --input discount=0"), &["`discount` is given twice"]);
    desk.refuses(&format!("{RUN} --input price=[1,2,4]"), &["`price` is secret"]);
    desk.refuses(&format!("{ENCRYPT} --input discount=0"), &["`discount` is public"]);
    desk.refuses(&format!("{ENCRYPT} --input cost=0"), &["`cost`", "`price`, `amount`"]);
    desk.refuses("encrypt bundle --key keys/public.key -o query.ct", &["nothing to encrypt"]);
}

#[test]
fn bad_data_is_refused_by_its_place() {
    let desk = Desk::with_result();
    let with_prices = |data: &str| ENCRYPT.replace("[1,2,4]", data);
    desk.write("prices.csv", "a,b,c\n1,2,3\n4,five,6\n");
    desk.refuses(&with_prices("prices.csv"), &["prices.csv", "row 3", "column 2"]);
    desk.refuses(&with_prices("[1,2,10.5]"), &["`price[2]`", "10.5", "0.0 .. 10.0"]);
    desk.refuses(&with_prices("[[1,2,3],[-1,2,3]]"), &["`price[0]` of sample 1"]);
    desk.refuses(&with_prices("[1,2]"), &["`price`", "[2]", "[3]"]);
    desk.refuses(&with_prices("absent.npy"), &["absent.npy"]);
    desk.refuses(&with_prices(""), &["`price`", "no data"]);
    desk.refuses(&RUN.replace("0.5", "2"), &["`discount`", "2.0"]);
    // As float32 rounding might leave it.
    desk.ok(&with_prices("[1,2,10.000001]"));
}

#[test]
fn an_insecure_ring_needs_the_switch_wherever_secrets_are_made() {
    let desk = Desk::with_program(SHOP);
    desk.refuses("compile program.cer -o bundle --log-n 10", &["2^10"]);
    let compiled = desk.cer("compile program.cer -o bundle --insecure-test-ring --json").exits(0).says(&["not secure"]);
    assert_eq!(compiled.json()["parameters"]["security_bits"], 0);
    for line in ["keygen bundle -o keys", ENCRYPT, "compile program.cer -o again --compatible bundle"] {
        desk.refuses(line, &["not secure", "--insecure-test-ring"]);
        desk.cer(&format!("{line} --insecure-test-ring")).exits(0).says(&["not secure"]);
    }
    for line in [RUN, DECRYPT] {
        desk.cer(line).exits(0).says(&["not secure"]);
    }
}
