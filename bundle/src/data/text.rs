//! Text files in the encodings that editors and spreadsheets write.

use std::io::Read;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};

/// The text, with no byte-order mark and with `\n` for every line end.
pub fn read(file: impl Read, most_bytes: u64) -> Result<String, String> {
    let mut bytes = Vec::new();
    file.take(most_bytes + 1).read_to_end(&mut bytes).map_err(super::origin::unreadable)?;
    if bytes.len() as u64 > most_bytes {
        return Err(format!("a file of this format may have {} MiB; save the data as .npy", most_bytes >> 20));
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&bytes, true);
    // A byte-order mark overrules the guess.
    let (text, ..) = detector.guess(None, Utf8Detection::Allow).decode(&bytes);
    if text.contains('\0') {
        return Err("this is not text, or it is UTF-16 with no byte-order mark; save it as UTF-8, or if it is a \
                    workbook or an archive, give it its own extension"
            .into());
    }
    // DOS programs end a file with Ctrl-Z, and `\r\r\n` is what a second conversion to Windows leaves.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\x1a');
    Ok(text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace(['\r', '\u{85}', '\u{2028}', '\u{2029}'], "\n"))
}
