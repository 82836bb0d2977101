//! Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cer_bundle::Progress;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// A reader that has seen enough, as `head` has, is no failure.
pub fn print(text: impl Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        done => done.context("cannot write to standard output"),
    }
}

pub fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

/// `1 key`, `2 keys`.
pub fn counted(count: usize, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}

/// A bar on a terminal, and nothing elsewhere. It clears itself when dropped.
pub struct Bar(ProgressBar);

impl Bar {
    pub fn new(step: &'static str, parts: usize) -> Self {
        Self::styled(step, "{msg:>10} [{bar:30}] {pos}/{len}, {eta} left", Some(parts as u64))
    }

    pub fn of_bytes(step: &'static str) -> Self {
        Self::styled(step, "{msg:>10} [{bar:30}] {bytes}/{total_bytes}, {eta} left", Some(0))
    }

    /// Its parts are the jobs ahead.
    pub fn of_queue() -> Self {
        Self::styled("queued", "{msg:>10} behind {len}, for {elapsed}", Some(0))
    }

    /// Shows the progress that a step reports, until it ends.
    pub fn during<T>(name: &'static str, step: impl FnOnce(Progress) -> T) -> T {
        let bar = Self::new(name, 0);
        step(&|done, parts| bar.set(done, parts))
    }

    /// For a step whose length is not known.
    pub fn spinner(step: &'static str) -> Self {
        let bar = Self::styled(step, "{msg:>10} {spinner} {elapsed}", None);
        if !bar.0.is_hidden() {
            bar.0.enable_steady_tick(Duration::from_millis(100));
        }
        bar
    }

    fn styled(step: &'static str, template: &str, parts: Option<u64>) -> Self {
        let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
        let bar = ProgressBar::with_draw_target(parts, ProgressDrawTarget::stderr());
        Self(bar.with_style(style).with_message(step).with_finish(ProgressFinish::AndClear))
    }

    pub fn advance(&self) {
        self.0.inc(1);
    }

    pub fn set(&self, done: usize, parts: usize) {
        self.0.set_length(parts as u64);
        self.0.set_position(done as u64);
    }
}

/// Runs a step, and adds its seconds to `total`.
pub fn timed<T>(total: &mut f64, step: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = step();
    *total += start.elapsed().as_secs_f64();
    result
}
