//! `--help` and the completions.

use crate::harness::Desk;
use crate::served::Served;

fn commands(desk: &Desk) -> Vec<String> {
    let help = desk.ok("--help");
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    names.filter(|name| *name != "help").map(String::from).collect()
}

/// In the order of the list, each example has the files that it needs.
#[test]
fn every_command_has_an_example_that_works() {
    let desk = Desk::empty();
    desk.write("score.cer", "input x: secret[2] in 0 .. 9\noutput y = sum(x)\n");
    desk.write("rows.csv", "a,b\n1,2\n3,4\n");
    let commands = commands(&desk);
    assert!(commands.len() >= 12, "{commands:?}");
    for command in commands {
        let help = desk.ok(&format!("{command} --help"));
        let example = help.split_once("Example: ").unwrap_or_else(|| panic!("`{command}` has no example")).1;
        let example = example.lines().next().unwrap();
        assert!(example.starts_with(&format!("cer {command} ")), "{example}");
        match &*command {
            "import" => desk.shell(example, "").exits(1).says(&[".onnx"]),
            "serve" => desk.shell(example, "--repeat 2").exits(1).says(&["`--repeat`"]),
            "query" => {
                let server = Served::start(&desk, "score.bundle", "");
                desk.shell(&example.replace("http://127.0.0.1:8080", &server.url), "").exits(0)
            }
            "bench" => desk.shell(example, "--dry-run").exits(0),
            "tune" | "self-test" => desk.emulated("", &example["cer ".len()..]).exits(0),
            _ => desk.shell(example, "").exits(0),
        };
    }
}

#[test]
fn each_shell_completes_every_command() {
    let desk = Desk::empty();
    let commands = commands(&desk);
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = desk.ok(&format!("completions {shell}"));
        assert!(commands.iter().all(|command| script.contains(command)) && script.contains("flood"), "{shell}");
    }
    desk.write("cer.bash", desk.json("completions bash")["completions"].as_str().unwrap());
    let ask =
        "bash -c '. ./cer.bash; COMP_WORDS=(cer decrypt --fl); COMP_CWORD=2; _cer cer --fl decrypt; echo $COMPREPLY'";
    assert_eq!(desk.shell(ask, "").exits(0).stdout, "--flood\n");
    desk.cer("completions cmd").exits(2).says(&["bash", "zsh"]);
}
