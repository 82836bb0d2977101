//! A table that is encrypted once, and asked questions that are written later.

use serde_json::{Value, json};

use crate::harness::{Desk, assert_close};

const RING: &str = "--insecure-test-ring";
const TABLE: &str = r#"const rows = 300
input team: secret[rows] in ["ops", "sales", "r&d"]
input x: secret[rows, 3] in 0 .. [99, 1, 1] by [1, 0, 0] columns ["age", "a", "b"] missing [40, none, none]
"#;
const ROWS: usize = 280;

fn row(at: usize) -> (usize, [f64; 3]) {
    (at % 3, [(at * 7 % 90) as f64, (at % 10) as f64 / 10.0, (at % 4) as f64 / 4.0])
}

fn encrypted(kind: &str) -> Desk {
    let desk = Desk::with_program(TABLE);
    let line = |(team, [age, a, b]): (usize, [f64; 3])| {
        let age = if age == 40.0 { String::new() } else { age.to_string() };
        format!("{b},{},{age},{a}\n", ["ops", " sales", "r&d"][team])
    };
    desk.write("t.csv", "b,team,age,a\n".to_owned() + &(0..ROWS).map(row).map(line).collect::<String>());
    desk.ok(&format!("compile program.cer {kind} -o table {RING}"));
    desk.ok(&format!("keygen table -o keys {RING}"));
    desk.ok(&format!("encrypt table --key keys/public.key --input team=t.csv --input x=t.csv -o table.ct {RING}"));
    desk
}

fn compile(rows: usize) -> String {
    format!("compile question.cer --compatible table --set rows={rows} -o bundle {RING}")
}

const RUN: &str = "run bundle --keys keys/eval.keys table.ct -o result.ct";

fn ask(desk: &Desk, outputs: &str) -> Value {
    desk.write("question.cer", format!("{TABLE}{outputs}"));
    desk.ok(&compile(ROWS));
    desk.ok(RUN);
    desk.json("decrypt table --key keys/secret.key result.ct")["outputs"].take()
}

#[test]
fn questions_share_the_keys_and_the_ciphertexts() {
    let desk = encrypted("--general");
    let rows: Vec<_> = (0..ROWS).map(row).collect();
    for age in [30.0, 61.0] {
        let count = rows.iter().filter(|(team, x)| *team == 1 && x[0] > age).count();
        assert_eq!(
            ask(&desk, &format!("output n = sum(team == \"sales\" and x[:, 0] > {age})")),
            json!({"n": count as f64})
        );
    }
    let gram = [0, 1, 2].map(|i| [0, 1, 2].map(|j| rows.iter().map(|(_, x)| x[i] * x[j]).sum::<f64>()));
    assert_close(&ask(&desk, "output y = transpose(x) @ x within 0.1")["y"], &json!(gram), 0.1);

    desk.ok(&compile(300));
    desk.refuses(RUN, &["has 280 rows", "compile it for 280"]);
    desk.refuses(&compile(301), &["or fewer rows"]);
    desk.write(
        "question.cer",
        format!("{TABLE}let v = x[:, 1]\nfor i in 0 .. 40 {{ v = 1 - v * v / 2 }}\noutput y = v"),
    );
    desk.refuses(&compile(ROWS), &["more levels", "--general=bootstrap"]);
    desk.write("bad.csv", "team\nops\nlegal\n");
    let encrypt = format!("encrypt table --key keys/public.key --input team=bad.csv -o bad.ct {RING}");
    desk.refuses(&encrypt, &["row 3", "`legal`", "`ops`, `sales`"]);
}

#[test]
fn with_bootstraps_a_question_may_have_any_depth() {
    let desk = encrypted("--general=bootstrap --depth 8");
    let settled = |start: f64| (0..20).fold(start, |v, _| 0.25 + v * v / 4.0);
    let found = ask(&desk, "let v = x[:, 1]\nfor i in 0 .. 20 { v = 0.25 + v * v / 4 }\noutput y = v within 0.01");
    assert_close(&found["y"], &(0..ROWS).map(|at| settled(row(at).1[1])).collect(), 0.01);
}
