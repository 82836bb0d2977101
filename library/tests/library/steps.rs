//! The five steps, and what they carry.

use cer::{Device, ErrorKind, Input, Program, Server, Tensor};

use crate::{BASKET, SHOP, assert_close, assert_fails, assert_refused};

#[test]
fn one_server_takes_any_parties_samples_and_public_inputs() -> cer::Result<()> {
    let bundle = Program::from_source(SHOP).compile()?;
    let client = bundle.client();
    let keys = bundle.client().keygen()?;
    let mut server = Server::on(Device::Cpu { threads: 2 }, &bundle, &keys.eval)?;
    let seller = client.encrypt(&keys.secret, [BASKET[0]])?;
    let mut totals = |amounts: Tensor, discount: Tensor| {
        let buyer = client.encrypt(&keys.public, [("amount", amounts)])?;
        let result = server.run([(&buyer).into(), Input::public("discount", discount), (&seller).into()])?;
        client.decrypt(&keys.secret, &result).map(|outputs| outputs["total"].clone())
    };
    // More samples than share a run.
    let baskets = Tensor::from([0.0, 1.0, 2.0, 3.0, 4.0, 5.0].map(|count| [count; 3]));
    assert_close(totals(baskets.clone(), 0.5.into())?.data(), &[0.0, 3.5, 7.0, 10.5, 14.0, 17.5], 1e-3);
    assert_close(
        totals(baskets, [0.0, 1.0, 0.0, 1.0, 0.0, 1.0].into())?.data(),
        &[0.0, 0.0, 14.0, 0.0, 28.0, 0.0],
        1e-3,
    );
    assert_close(totals([1.0; 3].into(), [0.0, 0.5].into())?.data(), &[7.0, 3.5], 1e-3);
    assert_refused(totals([1.0; 3].into(), 2.0.into()), &["`discount` is 2.0, outside"]);
    let one = totals([1.0; 3].into(), 0.0.into())?;
    assert!(one.shape().is_empty());
    assert_close(one.data(), &[7.0], 1e-3);
    Ok(())
}

#[test]
fn an_output_is_fed_back() -> cer::Result<()> {
    let source = "input total: secret in 0 .. 99\ninput sale: secret in 0 .. 9\noutput next = total + sale like total";
    let bundle = Program::from_source(source).compile()?;
    let client = bundle.client();
    let keys = bundle.client().keygen()?;
    let mut server = Server::new(&bundle, &keys.eval)?;
    let sale = client.encrypt(&keys.public, [("sale", 2.0)])?;
    let mut result = server.run([&sale, &client.encrypt(&keys.public, [("total", 1.0)])?])?;
    for _ in 0..2 {
        result = server.run([Input::from(&sale), Input::fed_back("total", &result, "next")])?;
    }
    assert_close(client.decrypt(&keys.secret, &result)?["next"].data(), &[7.0], 3e-3);
    assert_refused(server.run([Input::fed_back("sale", &result, "next")]), &["not an output that is `like sale`"]);
    Ok(())
}

#[test]
fn new_weights_keep_the_old_keys() -> cer::Result<()> {
    let program = Program::from_source("const w = 1\ninput x: secret[2] in 0 .. 1\noutput y = x @ [w, 2]");
    let old = program.compile()?;
    let client = old.client();
    let keys = old.client().keygen()?;
    let new = program.clone().set("w", 1.5).compatible(client).compile()?;
    let result = Server::new(&new, &keys.eval)?.run([&client.encrypt(&keys.public, [("x", [1.0, 1.0])])?])?;
    assert_close(client.decrypt(&keys.secret, &result)?["y"].data(), &[3.5], 1e-3);
    assert!(program.set("w", 1e9).compatible(client).compile().is_err());
    Ok(())
}

#[test]
fn calibration_gives_ranges_that_eval_checks() -> cer::Result<()> {
    let source = "input x: secret in 0.1 .. 0.9\nlet p = x\nfor i in 0 .. 10 { p = 2.5 * (p - p * p) }\noutput y = p";
    assert_refused(Program::from_source(source).compile(), &["<source>:3:"]);
    let program = Program::from_source(source).calibrate("x", [0.3, 0.4, 0.5, 0.6]);
    assert!(program.compile()?.predicted_errors().all(|(name, error)| name == "y" && error <= 1e-3));
    assert_close(program.eval([("x", 0.45)])?["y"].data(), &[(0..10).fold(0.45, |p, _| 2.5 * (p - p * p))], 1e-12);
    assert_fails(program.eval([("x", [0.45, 0.1])]), ErrorKind::BrokenPromise, &["<source>:3:", "sample 1"]);
    Ok(())
}

#[test]
fn what_does_not_belong_together_is_refused() -> cer::Result<()> {
    let bundle = Program::from_source(SHOP).compile()?;
    let client = bundle.client();
    let keys = bundle.client().keygen()?;
    let others = bundle.client().keygen()?;
    let mut server = Server::new(&bundle, &keys.eval)?;
    let half = || Input::public("discount", 0.5);
    assert_refused(server.run([(&client.encrypt(&others.public, BASKET)?).into(), half()]), &["another set of keys"]);
    let query = client.encrypt(&keys.public, BASKET)?;
    assert_refused(server.run([&query]), &["`discount` is not given"]);
    assert_refused(server.run([half()]), &["`price` is in none"]);
    assert_refused(server.run([Input::public("price", [1.0; 3])]), &["`price` is secret"]);
    assert_refused(client.decrypt(&others.secret, &server.run([(&query).into(), half()])?), &["another set of keys"]);
    assert_refused(client.decrypt(&keys.secret, &query), &["it holds `price`"]);
    assert_refused(client.encrypt(&keys.public, [("price", [1.0, f64::NAN, 0.0])]), &["`price[1]` is NaN"]);
    assert_refused(client.encrypt(&keys.public, [("price", [1.0; 2])]), &["shape [2]", "[3]"]);

    // The keys have been read for the first client by now.
    let wide = Program::from_source(SHOP).log_n(15).compile()?;
    assert_refused(wide.client().encrypt(&keys.public, BASKET), &["other parameters"]);
    assert_refused(wide.client().decrypt(&keys.secret, &query), &["other parameters"]);
    assert_refused(Server::new(&wide, &keys.eval), &["other parameters"]);
    assert_refused(Program::from_source(SHOP).gpus(9).compile(), &["1 to 8"]);
    assert_refused(Tensor::new([2, 2], [1.0]), &["do not fill"]);
    Ok(())
}

#[test]
fn a_false_assume_breaks_the_promise() -> cer::Result<()> {
    let bundle = Program::from_source("input x: secret in 0 .. 100\noutput y = assume(x, 0, 1) ** 2").compile()?;
    let client = bundle.client();
    let keys = bundle.client().keygen()?;
    let result = Server::new(&bundle, &keys.eval)?.run([&client.encrypt(&keys.public, [("x", 3.0)])?])?;
    assert_fails(client.decrypt(&keys.secret, &result), ErrorKind::BrokenPromise, &["not to be trusted"]);
    Ok(())
}

#[test]
fn more_samples_than_fit_in_memory_are_refused_at_once() -> cer::Result<()> {
    let source = "input x: secret in 0 .. 1\ninput p: public in 0 .. 1\noutput y = x * p";
    let bundle = Program::from_source(source).log_n(17).batch(1).compile()?;
    // They would take two tebibytes or more.
    let client = bundle.client();
    let keys = bundle.client().keygen()?;
    let many = vec![0.5; 1 << 20];
    assert_refused(client.encrypt(&keys.public, [("x", &many[..])]), &["TiB of memory"]);
    let query = client.encrypt(&keys.public, [("x", 0.5)])?;
    assert_refused(
        Server::new(&bundle, &keys.eval)?.run([(&query).into(), Input::public("p", many)]),
        &["TiB of memory"],
    );
    Ok(())
}

#[test]
fn a_flag_comes_with_what_is_sound() -> cer::Result<()> {
    let source = "input x: secret in 0.01 .. 100\noutput y = 1 / assume(x, 1, 100)";
    let bundle = Program::from_source(source).insecure_test_ring().compile()?;
    let client = bundle.client();
    let keys = bundle.client().keygen()?;
    let result = Server::new(&bundle, &keys.eval)?.run([&client.encrypt(&keys.public, [("x", [4.0, 0.1])])?])?;
    let error = client.decrypt(&keys.secret, &result).unwrap_err();
    let ([flag], &[sound, flagged]) = (error.flagged(), error.outputs().unwrap()["y"].data()) else {
        panic!("{error}")
    };
    assert_eq!((error.kind(), &*flag.output, flag.sample), (ErrorKind::BrokenPromise, "y", Some(1)));
    assert!((sound - 0.25).abs() < 1e-3 && flagged.is_nan());
    let kept = client.clone().keep_flagged().decrypt(&keys.secret, &result).unwrap_err();
    assert!(kept.outputs().unwrap()["y"].data()[1].is_finite());
    Ok(())
}
