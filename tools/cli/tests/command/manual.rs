//! The README and the numbered examples do what they say.

use std::fs;

use serde_json::json;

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
    let (desk, examples) = (Desk::like_the_root(), entries(&cer_tests::root().join("examples")));
    assert!(!examples.is_empty());
    for path in examples {
        let source = fs::read_to_string(&path).unwrap();
        let (name, transcripts) = (path.file_name().unwrap().to_str().unwrap(), transcripts(&source));
        assert!(!transcripts.is_empty(), "{name} shows no command");
        for (command, results) in transcripts {
            assert!(command.starts_with(&format!("cer try examples/{name} ")), "{name} runs `{command}`");
            assert_eq!(desk.shell(&command.replacen("try", "eval", 1), "").exits(0).stdout, results, "{command}");
            desk.shell(command, "").exits(0);
        }
    }
}
