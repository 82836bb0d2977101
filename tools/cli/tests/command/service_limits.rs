//! What `cer serve` refuses, and that no refusal harms another client.

use std::io::Write;

use crate::harness::Desk;
use crate::served::{ADA, BO, Reply, Served, eventually};

fn with_adas_keys(desk: &Desk, flags: &str) -> Served {
    let server = Served::start(desk, "bundle", flags);
    server.ask("PUT /v1/keys", &[ADA], &desk.read("keys/eval.keys")).is(201, "ready");
    server
}

#[track_caller]
fn assert_serves_ada(desk: &Desk, server: &Served) {
    desk.assert_25(server.ask("PUT /v1/jobs/sound?wait=600", &[ADA], &desk.read("query.ct")));
    server.ask("DELETE /v1/jobs/sound", &[ADA], b"").is(204, "");
}

#[test]
fn no_client_reaches_anothers_keys_jobs_or_results() {
    let desk = Desk::with_query();
    desk.ok("keygen bundle -o other");
    desk.write("tokens", "the-token-of-ada\nthe-token-of-a-stranger\n");
    let server = Served::start(&desk, "bundle", "--tokens tokens");
    let [hers, theirs] = ["ada", "a-stranger"].map(|name| format!("Authorization: Bearer the-token-of-{name}"));
    let ada = [ADA, &hers];
    server.ask("PUT /v1/keys", &ada, &desk.read("keys/eval.keys")).is(201, "ready");
    desk.assert_25(server.ask("PUT /v1/jobs/a?wait=600", &ada, &desk.read("query.ct")));

    // One has her token, and the other her identifier.
    for other in [[BO, &hers], [ADA, &theirs]] {
        server.ask("GET /v1/keys", &other, b"").is(200, "absent");
        server.ask("GET /v1/jobs/a", &other, b"").is(404, "no such job");
        server.ask("PUT /v1/jobs/b", &other, &desk.read("query.ct")).is(409, "no keys");
        server.ask("PUT /v1/keys", &other, &desk.read("other/eval.keys")).is(201, "ready");
        server.ask("PUT /v1/jobs/b", &other, &desk.read("query.ct")).is(422, "another set of keys");
        server.ask("GET /v1/jobs/..%2Fa", &other, b"").is(400, "letters");
        server.ask("DELETE /v1/jobs/a", &other, b"").is(204, "");
        server.ask("DELETE /v1/keys", &other, b"").is(204, "");
    }
    for path in ["/v1/jobs/a", "/v1/keys", "/v1/client.json", "/v1/model", "/metrics"] {
        server.ask(&format!("GET {path}"), &[ADA], b"").is(401, "needs a token");
    }
    desk.assert_25(server.ask("GET /v1/jobs/a", &ada, b""));
    desk.assert_25(server.ask("PUT /v1/jobs/b?wait=600", &ada, &desk.read("query.ct")));
}

#[test]
fn a_wrong_size_is_refused_before_its_body_and_damage_after() {
    let desk = Desk::with_query();
    let keys = desk.read("keys/eval.keys");
    let query = desk.read("query.ct");
    let server = with_adas_keys(&desk, "");
    let announce = |line, client, length, start| Reply::read(&mut server.begin(line, &[client], length, start));
    announce("PUT /v1/keys", BO, keys.len() + 1, b"").is(413, &keys.len().to_string());
    announce("PUT /v1/keys", BO, keys.len() - 1, b"").is(400, &keys.len().to_string());
    announce("PUT /v1/jobs/a", ADA, 1 << 60, b"").is(413, "no room");
    announce("PUT /v1/jobs/a", ADA, query.len() + 1, &query[..2000]).is(413, "can have");
    announce("PUT /v1/jobs/a", ADA, query.len() - 1, &query[..2000]).is(400, "need");

    let damaged = |bytes: &[u8], at: usize| [&bytes[..at], &[!bytes[at]], &bytes[at + 1..]].concat();
    server.ask("PUT /v1/keys", &[BO], &damaged(&keys, keys.len() / 2)).is(422, "eval.keys: the file is damaged");
    server.ask("GET /v1/keys", &[BO], b"").is(200, "absent");
    server.ask("PUT /v1/keys", &[ADA], &keys).is(409, "delete them first");
    for at in (0..600).step_by(7).chain([query.len() / 2, query.len() - 1]) {
        let reply = server.ask(&format!("PUT /v1/jobs/{at}?wait=600"), &[ADA], &damaged(&query, at));
        assert!(
            matches!(reply.status, 400 | 413 | 422) && !reply.json()["error"].to_string().contains("state/"),
            "{at}"
        );
    }
    for short in [&b""[..], &query[..20], &query[..40]] {
        assert!(matches!(server.ask("PUT /v1/jobs/a", &[ADA], short).status, 400 | 422));
    }
    server.ask("GET /v1/keys", &["Cer-Client: 1"], b"").is(400, "64 hexadecimal");
    server.ask("GET /v1/jobs/a?wait=nan", &[ADA], b"").is(400, "`wait`");
    server.ask("GET /v1/keys", &[ADA, "Host: example.org"], b"").is(403, "only as localhost");
    assert_serves_ada(&desk, &server);
    assert_eq!(server.metric("cer_unfinished_jobs"), 0);
}

#[test]
fn a_full_queue_or_share_of_it_gets_429() {
    let desk = Desk::with_query();
    let query = desk.read("query.ct");
    let server = with_adas_keys(&desk, "--queue 3 --client-queue 2");
    server.ask("PUT /v1/keys", &[BO], &desk.read("keys/eval.keys")).is(201, "");
    let hold = |line, client, held| {
        let stream = server.begin(line, &[client], query.len(), &query[..100]);
        eventually(|| server.metric("cer_unfinished_jobs") == held);
        stream
    };
    let hers = [hold("PUT /v1/jobs/a", ADA, 1), hold("PUT /v1/jobs/b", ADA, 2)];
    server.ask("PUT /v1/jobs/c", &[ADA], &query).is(429, "share of the server's queue");
    let mut his = hold("PUT /v1/jobs/a?wait=600", BO, 3);
    server.ask("PUT /v1/jobs/b", &[BO], &query).is(429, "\"the server's queue is full");
    let line = format!("query {} --keys keys --input x=[3,4]", server.url);
    desk.cer(&format!("{line} --patience 0")).exits(1).says(&["429", "queue is full"]);
    his.write_all(&query[100..]).unwrap();
    desk.assert_25(Reply::read(&mut his));

    let refused = || server.metric(r#"cer_requests_total{method="PUT",route="/v1/jobs/{job}",status="429"}"#);
    let before = refused();
    std::thread::scope(|scope| {
        let patient = scope.spawn(|| desk.ok(&line));
        eventually(|| refused() > before);
        drop(hers);
        assert!(patient.join().unwrap().starts_with("y = 2"));
    });
}

#[test]
fn a_full_disk_gets_413() {
    let desk = Desk::with_query();
    let keys = desk.read("keys/eval.keys");
    let query = desk.read("query.ct");
    desk.cer("serve bundle --state state --listen 0 --disk 1kB").exits(1).says(&["a client's keys take"]);
    let server = with_adas_keys(&desk, &format!("--disk {}", 2 * keys.len() - 1));
    server.ask("PUT /v1/keys", &[BO], &keys).is(413, "the server's disk has no room");
    desk.cer(&format!("query {} --keys new --input x=[3,4]", server.url)).exits(1).says(&["413", "no room"]);
    assert_serves_ada(&desk, &server);
    drop(server);

    let server = Served::start(&desk, "bundle", &format!("--client-disk {}", keys.len() + 1));
    server.ask("PUT /v1/jobs/a", &[ADA], &query).is(413, "share of the server's disk");
    drop(server);

    // Here the system refuses a write part of the way through. The shell counts in blocks of 512 bytes.
    let script = format!("ulimit -f {}; exec \"$CER\" serve bundle --state state --listen 0", keys.len() / 1024);
    let server = Served::by_shell(&desk, &script);
    server.ask("PUT /v1/keys", &[BO], &keys).is(413, "disk is full");
    assert_serves_ada(&desk, &server);
}

#[test]
fn the_keys_that_were_used_longest_ago_leave_memory_first() {
    let desk = Desk::with_query();
    // Each counts as 4 MiB, so two fit.
    let server = Served::start(&desk, "bundle", "--key-memory 9MiB");
    let loads: Vec<_> = "abacab"
        .chars()
        .map(|name| {
            assert!(desk.ok(&format!("query {} --keys {name} --input x=[3,4]", server.url)).starts_with("y = 2"));
            server.metric("cer_key_loads_total")
        })
        .collect();
    assert_eq!((loads, server.metric("cer_loaded_keys")), (vec![1, 2, 2, 3, 3, 4], 2));
}

#[test]
fn results_and_keys_expire() {
    let desk = Desk::with_query();
    let server = with_adas_keys(&desk, "--keep-results 50ms");
    server.ask("PUT /v1/jobs/a", &[ADA], &desk.read("query.ct"));
    eventually(|| server.ask("GET /v1/jobs/a", &[ADA], b"").status == 404);
    server.ask("GET /v1/keys", &[ADA], b"").is(200, "ready");
    drop(server);
    let server = Served::start(&desk, "bundle", "--keep-keys 50ms");
    eventually(|| server.metric("cer_clients") + server.metric("cer_disk_bytes") == 0);
    assert!(crate::harness::entries(&desk.path("state/clients")).is_empty());
}
