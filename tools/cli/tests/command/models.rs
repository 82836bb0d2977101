//! Each model's README, typed as it stands, against results that are computed here.

use serde_json::{Value, json};

use crate::harness::{Desk, assert_close, code_blocks, numbers};

const PATIENTS: &str = "models/wdbc-risk/patients.csv";
const FEATURES: usize = 30;
const SCORE: &str = r#"use "models/logistic-training/logistic.cer"
input patients: secret[57, 31] in 0 .. top
output score = standardise(patients) @ load("weights.json")
"#;

/// The outputs that the README's last command reports.
fn follow_readme(desk: &Desk, model: &str) -> Value {
    let script = &code_blocks(&format!("models/{model}/README.md"))[0];
    let mut report = desk.shell(script, "--json").exits(0).json();
    assert_eq!(report["parameters"]["security_bits"], 128);
    report["outputs"].take()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[test]
fn the_risk_score_is_the_clear_models() {
    let desk = Desk::like_the_root();
    let [weight, bias] = ["weight", "bias"].map(|name| desk.tensor(&format!("models/wdbc-risk/weights.json:{name}")));
    let table = desk.tensor(PATIENTS);
    let rows: Vec<_> = table.data().chunks(FEATURES + 1).collect();
    let risks: Vec<_> =
        rows.iter().map(|row| 1.0 / (1.0 + (-dot(row, weight.data()) - bias.data()[0]).exp())).collect();
    let found = &follow_readme(&desk, "wdbc-risk")["risk"];
    assert_close(found, &json!(risks), 0.005);
    let right = numbers(found).into_iter().zip(&rows).filter(|&(risk, row)| risk.round() == row[FEATURES]);
    assert_eq!((right.count(), rows.len()), (56, 57));
}

#[test]
fn the_forest_finds_the_first_two_patients_ill() {
    let desk = Desk::like_the_root();
    let script = &code_blocks("models/wdbc-forest/README.md")[0];
    let found = &desk.shell(script, "--json --insecure-test-ring").exits(0).json()["outputs"];
    assert_eq!(found["malignant"], json!([1.0, 1.0]));
    let all = desk.json(&format!(
        "eval models/wdbc-forest/forest.cer --input patient={PATIENTS}:mean_radius..worst_fractal_dimension"
    ));
    let known = desk.tensor(&format!("{PATIENTS}:malignant"));
    let right =
        numbers(&all["outputs"]["malignant"]).into_iter().zip(known.data()).filter(|(found, known)| found == *known);
    assert_eq!((right.count(), known.len()), (56, 57));
}

#[test]
fn the_column_statistics_are_the_tables() {
    let desk = Desk::like_the_root();
    let table = desk.tensor(PATIENTS);
    let rows = table.shape()[0] as f64;
    let column = |index| table.data().iter().skip(index).step_by(FEATURES + 1);
    let mean = |index| column(index).sum::<f64>() / rows;
    let covariance = |i, j| column(i).zip(column(j)).map(|(a, b)| (a - mean(i)) * (b - mean(j))).sum::<f64>() / rows;
    let correlation = |i| covariance(i, FEATURES) / (covariance(i, i) * covariance(FEATURES, FEATURES)).sqrt();
    let found = follow_readme(&desk, "wdbc-statistics");
    assert_close(&found["means"], &(0..FEATURES).map(mean).collect(), 1e-5);
    assert_close(&found["variances"], &(0..FEATURES).map(|i| covariance(i, i)).collect(), 1e-5);

    let script = &code_blocks("models/wdbc-statistics/README.md")[1];
    let found = &desk.shell(script, "--json --insecure-test-ring").exits(0).json()["outputs"];
    assert_close(&found["correlations"], &(0..FEATURES).map(correlation).collect(), 0.005);
}

#[test]
fn the_payroll_report_is_the_tables() {
    let desk = Desk::like_the_root();
    let table = desk.tensor("models/payroll/staff.csv");
    let rows = table.data().as_chunks::<3>().0;
    let count = |test: &dyn Fn(&[f64; 3]) -> bool| rows.iter().filter(|row| test(row)).count() as f64;
    let pay_of = |team: f64| rows.iter().filter(|row| row[0] == team).map(|row| row[2]).sum::<f64>();
    let mut pay: Vec<_> = rows.iter().map(|row| row[2]).collect();
    pay.sort_by(f64::total_cmp);

    let script = &code_blocks("models/payroll/README.md")[0];
    let found = &desk.shell(script, "--json --insecure-test-ring").exits(0).json()["outputs"];
    let teams = [0.0, 1.0, 2.0, 3.0];
    let headcount = |team: f64| count(&|row| row[0] == team);
    assert_eq!(found["headcount"], json!(teams.map(headcount)));
    assert_close(&found["mean_pay"], &json!(teams.map(|team| pay_of(team) / headcount(team))), 10.0);
    assert_eq!(found["older_and_low_paid"], count(&|row| row[1] >= 50.0 && row[2] < 40000.0));
    let bins = [16.0..30.0, 30.0..40.0, 40.0..50.0, 50.0..60.0, 60.0..81.0];
    assert_eq!(found["by_age"], json!(bins.map(|ages| count(&|row| ages.contains(&row[1])))));
    assert_eq!(found["median_pay"], pay[99].midpoint(pay[100]));
}

#[test]
fn three_parties_get_their_weighted_average() {
    let desk = Desk::like_the_root();
    let field = |name| {
        ["north", "south", "west"].map(|party| desk.tensor(&format!("models/weighted-average/{party}.npz:{name}")))
    };
    let updates = field("update");
    let records = field("records").map(|count| count.data()[0]);
    let average =
        |at: usize| dot(&updates.each_ref().map(|update| update.data()[at]), &records) / dot(&records, &[1.0; 3]);
    assert_close(&follow_readme(&desk, "weighted-average")["average"], &(0..500).map(average).collect(), 1e-4);
}

#[test]
fn each_question_finds_its_answer_in_a_public_or_a_secret_table() {
    let desk = Desk::like_the_root();
    let [table, questions] =
        ["sentences", "questions"].map(|name| desk.tensor(&format!("models/similarity-search/{name}.npy")));
    let blocks = code_blocks("models/similarity-search/README.md");
    let printed = desk.shell(&blocks[0], "").exits(0).stdout;
    let answers: Vec<_> = printed.lines().filter(|line| line.starts_with("query ")).collect();
    let words = ["fall asleep", "debt adviser", "written notice", "router"];
    assert!(answers.len() == 4 && answers.iter().zip(words).all(|(line, word)| line.contains(word)), "{printed}");
    let assert_scores = |rows: usize| {
        let cosines = |question| {
            table
                .data()
                .chunks(384)
                .map(|row| dot(row, question))
                .chain(std::iter::repeat(0.0))
                .take(rows)
                .collect::<Value>()
        };
        assert_close(
            &desk.tensor("scores.json:scores").to_json(),
            &questions.data().chunks(384).map(cosines).collect(),
            1e-3,
        );
    };
    assert_scores(10_000);
    desk.shell(&blocks[1], "").exits(0);
    assert_scores(48);
}

#[test]
fn training_in_one_run_or_in_many_learns_the_table() {
    let desk = Desk::like_the_root();
    let table = format!("--input patients={PATIENTS}");
    let trained = desk.json(&format!("eval models/logistic-training/train.cer {table}"))["outputs"]["weights"].take();
    desk.write("weights.json", desk.read("models/logistic-training/zeros.json"));
    for _ in 0..20 {
        let step = desk.json(&format!("eval models/logistic-training/step.cer {table} --input weights=weights.json"));
        desk.write("weights.json", step["outputs"]["next"].to_string());
    }
    assert_close(&trained, &desk.tensor("weights.json").to_json(), 1e-12);

    let blocks = code_blocks("models/logistic-training/README.md");
    let encrypted = desk.shell(&blocks[0], "--json --insecure-test-ring").exits(0).json();
    assert_close(&encrypted["outputs"]["weights"], &trained, 0.02);
    assert!(encrypted["counts"]["bootstraps"].as_u64().unwrap() > 0);
    let two_steps = desk.json(&format!("eval models/logistic-training/train.cer {table} --set steps=2"));
    let fed_back = desk.shell(&blocks[1], "--json").exits(0).json();
    assert_close(&fed_back["outputs"]["next"], &two_steps["outputs"]["weights"], 0.04);

    desk.write("weights.json", encrypted["outputs"]["weights"].to_string());
    desk.write("score.cer", SCORE);
    let scores = desk.json(&format!("eval score.cer {table}"));
    let scores = numbers(&scores["outputs"]["score"]);
    let table = desk.tensor(PATIENTS);
    let right =
        scores.iter().zip(table.data().chunks(FEATURES + 1)).filter(|&(&z, row)| f64::from(z > 0.0) == row[FEATURES]);
    assert_eq!(right.count(), 56);
}
