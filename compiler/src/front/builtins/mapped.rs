//! `mapped`: weights that the compiler does not keep.

use cer_bundle::clear::shape::checked_len;
use cer_bundle::{Mapped, MappedSource};

use super::{Call, Elaborator, Operand, Result};

pub fn mapped(e: &mut Elaborator, call: &Call) -> Result<Operand> {
    let file = e.module().folder.join(&*e.string(&call[0], "a file name")?);
    let name = call.given(1).map(|name| e.string(name, "a tensor's name")).transpose()?.map(|name| name.to_string());
    let shape = call.given(2).map(|dims| e.dims(dims, 1)).transpose()?;
    let range = match call.given(3) {
        None => None,
        Some(range) => match *e.constant(range, "`range`")?.data() {
            [lo, hi] if lo <= hi => Some([lo, hi]),
            _ => return Err(e.error(range.span, "`range` must be a pair, `[lo, hi]`, with the lower end first")),
        },
    };
    let grows = match call.given(4) {
        None => false,
        Some(rows) => match (&*e.string(rows, "`rows`")?, &shape, range) {
            ("exactly", ..) => false,
            ("at most", Some(shape), Some([lo, hi])) if !shape.is_empty() && (lo..=hi).contains(&0.0) => true,
            ("at most", ..) => {
                let message = "rows that the file lacks are zeros, so this needs a `shape`, and a `range` that holds 0";
                return Err(e.error(rows.span, message));
            }
            _ => return Err(e.error(rows.span, "`rows` must be \"exactly\" or \"at most\"")),
        },
    };
    e.spend(e.builder.program.mapped.len() as u64 / 16, call.span)?;
    let mut earlier = e.builder.program.mapped.iter().map(|mapped| &mapped.sources[0].file);
    if let Some(other) = earlier.find(|&other| *other != file && other.file_name() == file.file_name()) {
        let message = format!("a bundle knows a mapped file by its name alone, and {} has this one", other.display());
        return Err(e.error(call.span, message).help("rename one of the two"));
    }

    let mut source = MappedSource { file, name, digest: None, bundle: None };
    let mapped = if let (Some(shape), Some([lo, hi])) = (&shape, range) {
        checked_len(shape).map_err(|cause| e.error(call.span, cause))?;
        Mapped { shape: shape.clone(), lo, hi, grows, sources: vec![source] }
    } else {
        let help = "with both `shape` and `range`, the file is not needed until the program runs";
        let tensor = source.read().map_err(|cause| e.error(call.span, cause).help(help))?;
        e.spend_folding(tensor.len() as u64 / 16, call.span)?;
        if tensor.is_empty() {
            return Ok(tensor.into());
        }
        source.pin(&tensor);
        let [lo, hi] = range.unwrap_or([tensor.min(), tensor.max()]);
        let mapped = Mapped { shape: shape.unwrap_or(tensor.shape().to_vec()), lo, hi, grows, sources: vec![source] };
        mapped.admit(0, &tensor).map_err(|cause| e.error(call.span, cause))?;
        mapped
    };
    e.builder.program.mapped.push(mapped);
    let value = e.builder.mapped(e.builder.program.mapped.len() - 1, e.origin(call.span));
    e.checked(value, call.span)
}
