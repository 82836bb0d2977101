//! `--input`, and the files that it names.

use std::path::Path;

use anyhow::{Result, bail};
use cer_steps::inputs::{Data, Inputs};

use crate::arguments::{InputFlags, Named};

pub fn given<'a>(named: impl IntoIterator<Item = &'a Named>, limit: Option<usize>) -> Inputs {
    Inputs { named: named.into_iter().map(|(name, text)| (name.clone(), Data::Text(text.clone()))).collect(), limit }
}

pub fn all(flags: &InputFlags) -> Inputs {
    given(&flags.input, flags.limit)
}

/// The files that some data may be in: its text, with and without a last `:NAME`.
pub fn paths(source: &str) -> [&str; 2] {
    [source, source.rsplit_once(':').map_or(source, |(file, _)| file)]
}

pub fn files(flags: &InputFlags) -> impl Iterator<Item = &str> {
    flags.input.iter().flat_map(|(_, source)| paths(source))
}

/// Refuses an `output` that is one of the files that the command reads.
pub fn spare(output: &Path, files: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
    let Ok(place) = output.canonicalize() else { return Ok(()) };
    if files.into_iter().any(|file| file.as_ref().canonicalize().is_ok_and(|file| file == place)) {
        bail!("{}: this command reads it, so its result cannot replace it", output.display());
    }
    Ok(())
}
