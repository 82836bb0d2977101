//! The README, the walk-through and the numbered examples do what they say.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Desk, assert_close, code_blocks, entries};

#[test]
fn the_readmes_commands_work() {
    let [first, program, attempt, steps] = code_blocks("README.md").try_into().unwrap();
    let desk = Desk::like_the_root();
    let digits = first.lines().find_map(|line| line.strip_prefix("cargo run --release -- ")).unwrap();
    assert!(desk.ok(digits).lines().next().unwrap().ends_with("largest at 7"));
    desk.write("bill.cer", program);
    for script in [attempt.lines().last().unwrap(), &steps] {
        assert_close(&desk.shell(script, "--json").exits(0).json()["outputs"], &json!({"total": 23}), 1e-3);
    }
}

/// A block that starts with a party's name runs in that party's folder. Any other copies files, or is what the last one printed.
#[test]
fn the_walk_through_works_in_two_folders() {
    let desk = Desk::empty();
    let mut printed = String::new();
    let mut compared = 0;
    desk.shell("mkdir client server", "").exits(0);
    for block in code_blocks("docs/guide/by-files.md") {
        if let Some((party, script)) = block.strip_prefix("# ").and_then(|rest| rest.split_once('\n')) {
            assert!(!script.contains("../"), "{party} stays in its folder");
            printed = desk.shell(&format!("cd {party}\n{script}"), "").exits(0).stdout;
        } else if block.starts_with("cp ") {
            desk.shell(&block, "").exits(0);
        } else {
            let values = |text: &str| -> Value {
                let pairs = text.lines().map(|line| line.split_once(" = ").unwrap());
                pairs.map(|(name, value)| (name, value.parse::<f64>().unwrap())).collect()
            };
            assert_close(&values(&printed), &values(&block), 0.01);
            compared += 1;
        }
    }
    assert_eq!(compared, 2);
    let left = desk.shell("rm server/score.cer server/weights.json server/result.ct; ls -A client server", "").exits(0);
    let files = "client: applicants.csv client.json keys query.ct result.ct server: bundle eval.keys query.ct";
    assert_eq!(left.stdout.split_whitespace().collect::<Vec<_>>().join(" "), files);
    desk.shell("cd server; cer run bundle --keys eval.keys query.ct -o result.ct", "").exits(0);
    assert!(desk.read("server/result.ct") == desk.read("client/result.ct"));
}

/// A block that starts with `# NAME` is that file. In the others, a command prints the lines below it in that order, among others.
#[test]
fn the_guide_and_the_tour_of_the_irs_show_what_their_commands_print() {
    for (page, least) in [
        ("guide/first-program", 5),
        ("guide/your-own-model", 5),
        ("guide/tables", 1),
        ("guide/many-samples", 2),
        ("internals/architecture", 5),
    ] {
        let desk = Desk::empty();
        let mut commands = 0;
        for block in code_blocks(&format!("docs/{page}.md")) {
            if let Some((name, text)) = block.strip_prefix("# ").and_then(|rest| rest.split_once('\n')) {
                desk.write(name, text);
            }
            for transcript in format!("\n{block}").split("\n$ ").skip(1) {
                let mut shown = transcript.lines().filter(|line| *line != "...");
                let command = shown.next().unwrap();
                let outcome = desk.shell(&format!("{command} 2>&1 || echo failed"), "").exits(0);
                assert_eq!(outcome.stdout.ends_with("failed\n"), transcript.contains("\nhelp: "), "{}", outcome.stdout);
                let mut printed = outcome.stdout.lines();
                for line in shown {
                    assert!(printed.any(|own| own == line), "`{command}` lacks `{line}`:\n{}", outcome.stdout);
                }
                commands += 1;
            }
        }
        assert!(commands >= least, "{page}");
    }
}

/// Each `$ COMMAND` in an example's comments, with the lines below it.
fn transcripts(source: &str) -> Vec<(&str, String)> {
    let mut found = Vec::new();
    for line in source.lines().filter_map(|line| line.strip_prefix("#   ")) {
        match line.strip_prefix("$ ") {
            Some(command) => found.push((command, String::new())),
            None => found.last_mut().expect("a result follows its command").1 += &format!("{line}\n"),
        }
    }
    found
}

/// The comments show the float64 results, and `try` fails unless the encrypted ones are within their promise of those.
#[test]
fn every_example_gives_the_results_in_its_comments() {
    let desk = Desk::like_the_root();
    let examples = entries(&cer_tests::root().join("examples"));
    assert!(!examples.is_empty());
    for path in examples {
        let source = fs::read_to_string(&path).unwrap();
        let name = path.file_name().unwrap().to_str().unwrap();
        let transcripts = transcripts(&source);
        assert!(!transcripts.is_empty(), "{name} shows no command");
        for (command, results) in transcripts {
            assert!(command.starts_with(&format!("cer try examples/{name} ")), "{name} runs `{command}`");
            assert_eq!(desk.shell(&command.replacen("try", "eval", 1), "").exits(0).stdout, results, "{command}");
            desk.shell(command, "").exits(0);
        }
    }
}
