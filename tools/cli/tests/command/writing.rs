//! What a command may replace, and what it leaves when it fails.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::harness::{CER, DECRYPT, Desk, ENCRYPT, Outcome, RUN, SHOP, entries};

#[test]
fn the_secret_key_is_private_and_is_replaced_only_by_force() {
    let desk = Desk::with_keys(SHOP);
    let mode = || desk.path("keys/secret.key").metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(), 0o600);
    desk.refuses("keygen bundle -o keys", &["keys/secret.key", "--force"]);

    let old = desk.read("keys/secret.key");
    fs::set_permissions(desk.path("keys/secret.key"), fs::Permissions::from_mode(0o644)).unwrap();
    desk.ok("keygen bundle -o keys --force");
    assert!(desk.read("keys/secret.key") != old);
    assert_eq!(mode(), 0o600);
    assert_eq!(entries(&desk.path("keys")).len(), 3);
}

#[test]
fn no_result_replaces_a_key_or_what_it_was_made_from() {
    let desk = Desk::with_result();
    desk.refuses(&ENCRYPT.replace("query.ct", "keys/secret.key"), &["keys/secret.key", "left alone"]);
    desk.refuses(&RUN.replace("result.ct", "keys/eval.keys"), &["keys/eval.keys", "left alone"]);
    desk.refuses(&RUN.replace("result.ct", "./query.ct"), &["query.ct", "cannot replace it"]);
    desk.refuses(&RUN.replace("result.ct", "keys"), &["keys", "not an ordinary file"]);
    desk.refuses(&RUN.replace("result.ct", "absent/result.ct"), &["no folder absent"]);
    desk.write("prices.csv", "1,2,4\n");
    let onto_its_data = ENCRYPT.replace("[1,2,4]", "prices.csv").replace("query.ct", "prices.csv");
    desk.refuses(&onto_its_data, &["prices.csv", "cannot replace it"]);
    desk.refuses(&format!("{DECRYPT} -o bundle/client.json"), &["bundle/client.json", "cannot replace it"]);
}

#[test]
fn compile_replaces_a_bundle_and_nothing_else() {
    let desk = Desk::with_keys(SHOP);
    let old = desk.read("bundle/plan.bin");
    desk.write("bundle/notes.txt", "mine");
    desk.ok("compile program.cer -o bundle --set tax=0.3");
    assert!(desk.read("bundle/plan.bin") != old);
    assert_eq!(desk.text("bundle/notes.txt"), "mine");
    for place in ["keys", ".", "program.cer"] {
        desk.refuses(&format!("compile program.cer -o {place}"), &["not a bundle"]);
    }
    desk.write("broken.cer", "output y = z\n");
    for place in ["bundle", "new/bundle"] {
        desk.refuses(&format!("compile broken.cer -o {place}"), &["broken.cer:1:12"]);
    }
    desk.ok("compile program.cer -o new/bundle");
}

#[test]
fn a_write_that_fails_leaves_the_old_files() {
    let desk = Desk::with_result();
    let before = desk.snapshot();
    let compile = ["compile program.cer -o bundle --set tax=0.3", "compile program.cer -o new/bundle"];
    for line in compile.into_iter().chain(["keygen bundle -o keys --force", "keygen bundle -o new/keys", ENCRYPT, RUN])
    {
        let mut limited = Command::new("sh");
        limited.args(["-c", "ulimit -f 4 && exec \"$@\"", "sh", CER]);
        Outcome::of(desk.prepare(limited, line)).exits(1).says(&["too large"]);
        assert_eq!(desk.snapshot(), before, "after `{line}`");
    }
}

#[test]
fn a_full_standard_output_is_an_error() {
    let desk = Desk::with_result();
    desk.shell(&format!("cer {DECRYPT} >/dev/full"), "").exits(1).says(&["cannot write to standard output"]);
}

#[test]
fn an_interruption_or_a_kill_leaves_the_old_files_and_no_other() {
    let desk = Desk::with_result();
    let before = desk.snapshot();
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGKILL] {
        let mut endless = desk.prepare(Command::new(CER), &format!("{RUN} --repeat 1000000 --threads 1"));
        let mut child = endless.stdout(Stdio::null()).spawn().unwrap();
        let open = format!("/proc/{}/fd", child.id());
        let is_begun = |file: &PathBuf| file.metadata().is_ok_and(|file| file.nlink() == 0 && file.len() > 0);
        while !entries(open.as_ref()).iter().any(is_begun) {
            assert_eq!(child.try_wait().unwrap(), None, "it ended before it began to write");
            assert_eq!(desk.snapshot(), before, "this test needs a file system with O_TMPFILE");
            std::thread::sleep(Duration::from_millis(5));
        }
        // SAFETY: the child has not been waited for, so its number is still its own.
        assert_eq!(unsafe { libc::kill(child.id().try_into().unwrap(), signal) }, 0);
        assert_eq!(child.wait().unwrap().code(), (signal != libc::SIGKILL).then_some(130));
        assert_eq!(desk.snapshot(), before);
    }
}
