//! Text files in the encodings that editors and spreadsheets write.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// The text, with no byte-order mark and with `\n` for every line end.
pub fn read(file: impl Read, most_bytes: u64) -> Result<String, String> {
    let mut bytes = Vec::new();
    file.take(most_bytes + 1).read_to_end(&mut bytes).map_err(|error| format!("cannot read this file: {error}"))?;
    if bytes.len() as u64 > most_bytes {
        return Err(format!("a file of this format may have {} MiB; save the data as .npy", most_bytes >> 20));
    }
    decode(&bytes)
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err("this is a zip archive or a workbook, not text; export the sheet as CSV".into());
    }
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or_else(|| match bytes {
        [0, 1..=255, ..] => (UTF_16BE, 0),
        [1..=255, 0, ..] => (UTF_16LE, 0),
        _ if str::from_utf8(bytes).is_ok() => (UTF_8, 0),
        _ => (WINDOWS_1252, 0),
    });
    let (text, _) = encoding.decode_without_bom_handling(&bytes[mark..]);
    if text.contains('\0') {
        return Err("this is not text in UTF-8, UTF-16 or Windows-1252".into());
    }
    // DOS programs end a file with Ctrl-Z, and `\r\r\n` is what a second conversion to Windows leaves.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\x1a');
    Ok(text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace(['\r', '\u{85}', '\u{2028}', '\u{2029}'], "\n"))
}
