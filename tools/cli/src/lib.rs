//! The `cer` command, for its binary and for the Python package.

mod arguments;
mod commands;
mod compile_flags;
mod inputs;
mod machine;
mod needs;
mod ranks;
mod reference;
mod report;
mod simulation;
mod terminal;
mod usage;

use std::ffi::OsString;
use std::io::IsTerminal;

use cer_steps::Broken;
use clap::Parser;
use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;

use arguments::{Cli, Command};

const REFUSED: u8 = 1;
const BROKEN_PROMISE: u8 = 3;
const INTERRUPTED: i32 = 130;

/// Gives the exit status. It takes over the process's signals and threads, and may end it, so a process calls it once.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Cli { command, json, verbose } = Cli::parse_from(arguments);
    let is_server = matches!(command, Command::Serve(_));
    if is_server {
        let level = [Level::INFO, Level::DEBUG].get(usize::from(verbose)).copied().unwrap_or(Level::TRACE);
        let log = tracing_subscriber::fmt().json().flatten_event(true).with_span_list(false).with_target(false);
        log.with_max_level(level).with_writer(std::io::stderr).init();
    } else if verbose > 0 {
        tracing_subscriber::fmt()
            .with_max_level(if verbose == 1 { Level::DEBUG } else { Level::TRACE })
            .with_span_events(FmtSpan::CLOSE)
            .with_timer(tracing_subscriber::fmt::time::uptime())
            .with_target(false)
            .with_ansi(std::io::stderr().is_terminal())
            .with_writer(std::io::stderr)
            .init();
    }
    leave_no_partial_files(is_server);
    if matches!(command, Command::Keygen(_) | Command::Encrypt(_) | Command::Decrypt(_) | Command::Query(_)) {
        leave_no_core_file();
    }
    let done = match command {
        Command::Try(arguments) => commands::attempt::run(&arguments, json),
        Command::Eval(arguments) => commands::eval::run(&arguments, json),
        Command::Compile(arguments) => commands::compile::run(&arguments, json),
        Command::Keygen(arguments) => commands::keygen::run(&arguments, json),
        Command::Encrypt(arguments) => commands::encrypt::run(&arguments, json),
        Command::Run(arguments) => commands::run::run(&arguments, json),
        Command::Decrypt(arguments) => commands::decrypt::run(&arguments, json),
        Command::Serve(arguments) => commands::serve::run(&arguments, json),
        Command::Query(arguments) => commands::query::run(&arguments, json),
        Command::Inspect(arguments) => commands::inspect::run(&arguments, json),
        Command::Assemble(arguments) => commands::assemble::run(&arguments, json),
        Command::Import(arguments) => commands::import::run(&arguments, json),
        Command::Bench(arguments) => commands::bench::run(&arguments, json),
        Command::Tune(arguments) => commands::tune::run(&arguments, json),
        Command::SelfTest(arguments) => commands::self_test::run(&arguments, json),
        Command::Doctor => commands::doctor::run(json),
        Command::Completions(arguments) => commands::completions::run(&arguments, json),
    };
    let status = done.map_or_else(|error| refuse(&error), |()| 0);
    #[cfg(unix)]
    if cer_runtime::cuda::has_stuck_threads() {
        // SAFETY: it only ends the process. Every file is closed, and each line of output has been written.
        unsafe { libc::_exit(status.into()) }
    }
    status
}

fn refuse(error: &anyhow::Error) -> u8 {
    terminal::note(cer_steps::message(error));
    if error.is::<Broken>() { BROKEN_PROMISE } else { REFUSED }
}

/// It would hold the secret key.
fn leave_no_core_file() {
    #[cfg(unix)]
    // SAFETY: it reads one limit, which outlives the call.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
    }
}

/// A server takes its signals itself, to drain.
fn leave_no_partial_files(is_server: bool) {
    if !is_server {
        // Without a handler, an interruption still harms no old file: it only leaves a hidden temporary one.
        let _ = ctrlc::set_handler(|| {
            cer_bundle::files::abandon_all();
            std::process::exit(INTERRUPTED);
        });
    }
    #[cfg(unix)]
    // SAFETY: ignoring a signal installs no code. A write past a size limit then fails like any other.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}
