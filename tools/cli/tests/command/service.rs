//! `cer serve` and `cer query`, on good days and across failures.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::thread;

use serde_json::{Value, json};

use crate::harness::{CER, Desk, Outcome, SHOP, assert_close, code_blocks};
use crate::served::{ADA, Reply, SQUARES, Served, eventually};

fn query(desk: &Desk, url: &str, keys: &str) -> Value {
    let report = desk.json(&format!("query {url} --keys {keys} --input x=[3,4]"));
    assert_close(&report["outputs"]["y"], &json!(25), 1e-3);
    report["traffic"].clone()
}

#[test]
fn keys_are_made_and_sent_once_and_outlive_a_kill() {
    let desk = Desk::with_program(SQUARES);
    desk.ok("compile program.cer -o bundle");
    let server = Served::start(&desk, "bundle", "");
    desk.refuses(&format!("query {} --keys keys --input x=[3,40]", server.url), &["outside its declared range"]);
    assert_eq!(query(&desk, &server.url, "keys")["keys_up"], desk.read("keys/eval.keys").len());
    assert_eq!(query(&desk, &server.url, "keys")["keys_up"], 0);
    desk.cer("serve bundle --state state --listen 0").exits(1).says(&["another server"]);
    drop(server);
    let server = Served::start(&desk, "bundle", "");
    assert_eq!(query(&desk, &server.url, "keys")["keys_up"], 0);
    // New keys in the same folder replace the old on the server.
    desk.ok("keygen bundle -o keys --force");
    assert_ne!(query(&desk, &server.url, "keys")["keys_up"], 0);
    let log: Vec<Value> = desk.text("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(log.iter().filter(|line| line["message"] == "job" && line["outcome"] == "done").count(), 2);
    assert!(!desk.text("log").contains(desk.text("keys/client.id").trim()));
}

#[test]
fn lola_is_small_on_the_wire() {
    let desk = Desk::like_the_root();
    desk.ok("compile models/lola-mnist/lola.cer -o bundle");
    let server = Served::start(&desk, "bundle", "");
    let line = format!("query {} --keys keys --input image=models/lola-mnist/digits.npz:images --limit 1", server.url);
    assert!(desk.ok(&line).ends_with("largest at 7\n"));
    let traffic = &desk.json(&line)["traffic"];
    assert!(traffic["job_up"].as_u64() < Some(560_000) && traffic["job_down"].as_u64() < Some(22_000), "{traffic}");
}

#[test]
fn either_side_may_give_a_public_input() {
    let desk = Desk::with_program(SHOP);
    desk.ok("compile program.cer -o bundle");
    desk.write("discounts.csv", "discount\n0\n0.5\n1\n");
    let line = |server: &Served, more: &str| {
        format!("query {} --keys keys --input price=[1,2,4] --input amount=[3,0,5] {more}", server.url)
    };
    let server = Served::start(&desk, "bundle", "");
    desk.refuses(&line(&server, ""), &["`discount` is not given"]);
    desk.refuses(&line(&server, "--input discount=0 -o total.csv"), &[".npz"]);
    let outputs = &desk.json(&line(&server, "--input discount=discounts.csv --limit 2"))["outputs"];
    assert_close(&outputs["total"], &json!([23, 11.5]), 1e-3);

    // A client's text is never taken for the name of a file.
    let client = format!("Cer-Client: {}", desk.text("keys/client.id").trim());
    desk.ok("encrypt bundle --key keys/public.key --input price=[1,2,4] --input amount=[3,0,5] -o query.ct");
    let body = [desk.read("query.ct"), br#"{"discount": "discounts.csv"}"#.to_vec()].concat();
    server.ask("PUT /v1/jobs/a", &[&client], &body).is(422, "not a number");
    drop(server);

    let server = Served::start(&desk, "bundle", "--input discount=0.5");
    desk.refuses(&line(&server, "--input discount=1"), &["takes no `discount`"]);
    assert_close(&desk.json(&line(&server, ""))["outputs"]["total"], &json!(11.5), 1e-3);
}

#[test]
fn a_changed_client_json_is_refused() {
    let desk = Desk::with_query();
    query(&desk, &Served::start(&desk, "bundle", "").url, "keys");
    desk.write("program.cer", SQUARES.replace("y = x @ x", "z = x @ x"));
    desk.ok("compile program.cer -o other");
    let server = Served::start(&desk, "other", "");
    let line = format!("query {} --keys keys --input x=[3,4]", server.url);
    desk.refuses(&line, &["has changed", "keys/client.json"]);
    std::fs::remove_file(desk.path("keys/client.json")).unwrap();
    let report = desk.json(&line);
    assert_close(&json!([report["outputs"]["z"], report["traffic"]["keys_up"]]), &json!([25, 0]), 1e-3);
}

/// Passes connections on to `to`, and cuts each once it has sent `most` bytes. It gives its own URL, and what clients sent.
fn relay(to: &str, most: u64) -> (String, std::sync::mpsc::Receiver<Vec<u8>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let to = to.to_owned();
    let (sender, receiver) = std::sync::mpsc::channel();
    thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let mut server = TcpStream::connect(&to).unwrap();
            let [mut back_from, mut back_to] = [&server, &client].map(|stream| stream.try_clone().unwrap());
            let sender = sender.clone();
            thread::spawn(move || std::io::copy(&mut back_from, &mut back_to));
            thread::spawn(move || {
                let mut limited = (&mut client).take(most);
                let mut bytes = [0; 1 << 14];
                while let Ok(count @ 1..) = limited.read(&mut bytes) {
                    _ = sender.send(bytes[..count].to_vec());
                    _ = server.write_all(&bytes[..count]);
                }
                [client, server].iter().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
            });
        }
    });
    (url, receiver)
}

#[test]
fn a_query_gets_through_connections_that_keep_dropping() {
    let desk = Desk::with_query();
    let server = Served::start(&desk, "bundle", "");
    let most = desk.read("query.ct").len() + 2000;
    assert!(desk.read("keys/eval.keys").len() > 3 * most);
    query(&desk, &relay(server.address(), most as u64).0, "keys");
}

#[test]
fn a_failed_decryption_shows_in_no_request() {
    let desk = Desk::with_program("input x: secret in 0 .. 100\noutput y = assume(x, 0, 1) ** 2\n");
    desk.ok("compile program.cer -o bundle");
    let server = Served::start(&desk, "bundle", "");
    let (url, seen) = relay(server.address(), u64::MAX);
    let requests = |x: f64, status: i32| {
        desk.cer(&format!("query {url} --keys keys --input x={x}")).exits(status);
        let sent = String::from_utf8_lossy(&seen.try_iter().flatten().collect::<Vec<_>>()).into_owned();
        let last = &sent[sent.rfind("DELETE /v1/jobs").unwrap()..];
        assert!(last.contains("connection: close") && last.matches("HTTP/1.1").count() == 1, "{last}");
        ["GET /v1/client.json", "GET /v1/model", "GET /v1/keys", "PUT /v1", "DELETE /v1"]
            .map(|line| sent.matches(line).count())
    };
    requests(0.5, 0);
    assert_eq!(requests(0.5, 0), requests(3.0, 3));
}

#[test]
fn a_cut_upload_goes_on_after_a_restart() {
    let desk = Desk::with_query();
    let keys = desk.read("keys/eval.keys");
    let half = keys.len() / 2;
    let server = Served::start(&desk, "bundle", "");
    let hanging = server.begin("PUT /v1/keys", &[ADA], keys.len(), &keys[..half]);
    eventually(|| server.ask("GET /v1/keys", &[ADA], b"").json()["received"] == half);
    let range = format!("Content-Range: bytes {}-{0}/{}", half + 1, keys.len());
    server.ask("PUT /v1/keys", &[ADA, &range], b"x").is(409, &format!("has {half} bytes"));
    drop((hanging, server));
    let server = Served::start(&desk, "bundle", "");
    assert_eq!(query(&desk, &server.url, "keys")["keys_up"], keys.len() - half);

    // What the server has of other keys is not mixed with these.
    server.ask("DELETE /v1/keys", &[ADA], b"").is(204, "");
    let range = format!("Content-Range: bytes 0-{}/{}", half - 1, keys.len());
    server.ask("PUT /v1/keys", &[ADA, &range], &keys[..half]).is(202, "partial");
    desk.ok("keygen bundle -o keys --force");
    query(&desk, &server.url, "keys");
}

#[test]
fn a_job_outlives_its_connection_and_a_drain_finishes_it() {
    let desk = Desk::with_query();
    let body = desk.read("query.ct");
    let server = Served::start(&desk, "bundle", "");
    server.ask("PUT /v1/keys", &[ADA], &desk.read("keys/eval.keys")).is(201, "ready");
    server.ask("PUT /v1/jobs/first", &[ADA], &body);
    server.ask("PUT /v1/jobs/first", &[ADA], &body).is(409, "of this name");
    desk.assert_25(server.ask("GET /v1/jobs/first?wait=600", &[ADA], b""));

    let mut arriving = server.begin("PUT /v1/jobs/second?wait=600", &[ADA], body.len(), &body[..100]);
    eventually(|| server.metric("cer_unfinished_jobs") == 1);
    server.terminate();
    eventually(|| server.ask("GET /healthz", &[], b"").status == 503);
    server.ask("PUT /v1/jobs/third", &[ADA], &body).is(503, "stopping");
    arriving.write_all(&body[100..]).unwrap();
    desk.assert_25(Reply::read(&mut arriving));
    assert_eq!(server.exit_status(), Some(0));

    let server = Served::start(&desk, "bundle", "");
    desk.assert_25(server.ask("GET /v1/jobs/second", &[ADA], b""));
    server.ask("DELETE /v1/jobs/second", &[ADA], b"").is(204, "");
    server.ask("GET /v1/jobs/second", &[ADA], b"").is(404, "no such job");
}

#[test]
fn keys_that_rot_on_the_disk_are_sent_again() {
    let desk = Desk::with_query();
    query(&desk, &Served::start(&desk, "bundle", "").url, "keys");
    desk.shell("printf rot | dd of=$(echo state/clients/*/eval.keys) bs=1 seek=9000 conv=notrunc", "").exits(0);
    query(&desk, &Served::start(&desk, "bundle", "").url, "keys");
    assert!(desk.text("log").contains("keys unreadable"));
}

#[test]
fn the_files_of_format_1_are_served() {
    let desk = Desk::empty();
    std::os::unix::fs::symlink(cer_tests::frozen::path(""), desk.path("old")).unwrap();
    let server = Served::start(&desk, "old/bundle", "--input p=[[0.5,1],[0,0.25]]");
    server.ask("PUT /v1/keys", &[ADA], &desk.read("old/keys/eval.keys")).is(201, "ready");
    desk.write("result.ct", server.ask("PUT /v1/jobs/a?wait=600", &[ADA], &desk.read("old/query.ct")).is(200, "").body);
    let outputs = &desk.json("decrypt old/bundle --key old/keys/secret.key result.ct")["outputs"];
    assert_close(&outputs["y"], &json!([0.6673, -0.0430]), 1e-3);
    desk.refuses(&format!("query {} --keys keys --input x=[0,0]", server.url), &["not secure"]);
}

#[test]
fn another_address_needs_tls_and_tokens() {
    let desk = Desk::with_query();
    let serve = "serve bundle --state state --listen 0.0.0.0:0";
    desk.refuses(serve, &["needs TLS"]);
    desk.refuses(&format!("{serve} --behind-proxy"), &["needs tokens"]);
    desk.write("tokens", "short\n");
    desk.refuses(&format!("{serve} --behind-proxy --tokens tokens"), &["line 1", "at least 16"]);

    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    desk.write("cert.pem", certified.cert.pem());
    desk.write("key.pem", certified.signing_key.serialize_pem());
    desk.write("tokens", "\u{feff}# Ours\r\n\r\n 0123456789abcdef # Ada\r\n");
    let server = Served::start(&desk, "bundle", "--tls-cert cert.pem --tls-key key.pem --tokens tokens");
    let ask = |variables: &[(&str, &str)]| {
        let mut command = desk.prepare(Command::new(CER), &format!("query {} --keys keys --input x=[3,4]", server.url));
        command.envs(variables.iter().copied());
        Outcome::of(command)
    };
    let trust = ("SSL_CERT_FILE", "cert.pem");
    ask(&[("CER_TOKEN", "0123456789abcdef")]).exits(1).says(&["cannot reach"]);
    ask(&[trust]).exits(1).says(&["needs a token", "CER_TOKEN"]);
    ask(&[trust, ("CER_TOKEN", "fedcba9876543210")]).exits(1).says(&["not one of this server's"]);
    assert!(ask(&[trust, ("CER_TOKEN", "0123456789abcdef")]).exits(0).stdout.starts_with("y = 2"));
    // It is refused before any connection is made.
    desk.refuses("query http://cer.invalid --keys keys --input x=[3,4]", &["has no TLS"]);
}

#[test]
fn the_server_has_the_paths_of_its_description() {
    let desk = Desk::with_query();
    let server = Served::start(&desk, "bundle", "");
    let description = String::from_utf8(server.ask("GET /openapi.yaml", &[], b"").body).unwrap();
    let mut path = String::new();
    let mut asked = Vec::new();
    for line in description.lines().take_while(|line| *line != "components:") {
        if let Some(own) = line.strip_prefix("  /") {
            path = format!("/{}", own.trim_end_matches(':').replace("{job}", "a"));
        } else if ["    get:", "    put:", "    delete:"].contains(&line) {
            let method = line.trim_matches([' ', ':']).to_uppercase();
            asked.push((server.ask(&format!("{method} {path}"), &[ADA], b"").status, false));
        } else if let Some((status, is_listed)) = asked.last_mut() {
            *is_listed |= line.starts_with(&format!("        \"{status}\":"));
        }
    }
    assert!(asked.len() == 11 && asked.iter().all(|(_, is_listed)| *is_listed), "{asked:?}");
}

/// A block that starts with `cer serve` starts the server, one with `sh` commands runs, and the next is what that prints.
#[test]
fn the_guide_works_with_query_and_with_curl() {
    let desk = Desk::like_the_root();
    let mut server = None;
    let mut answers = 0;
    for block in code_blocks("docs/guide/deploying.md") {
        if block.starts_with("cer serve") && !block.contains("--tokens") {
            server =
                Some(Served::by_shell(&desk, &format!("exec \"$CER\" {} --listen 0", block["cer ".len()..].trim())));
        } else if block.starts_with("cer compile") {
            desk.shell(&block, "").exits(0);
        } else if block.contains("http://127.0.0.1:8080") {
            let script = block.replace("http://127.0.0.1:8080", &server.as_ref().unwrap().url);
            let printed = desk.shell(&script, "").exits(0).stdout;
            assert!(printed.trim_end().ends_with("largest at 7"), "{printed}");
            answers += 1;
        }
    }
    assert_eq!(answers, 2);
}
