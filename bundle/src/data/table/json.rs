//! A list of JSON records. Its sheet has the names as row 0, and then the records.

use std::collections::HashSet;

use serde_json::Value;

use super::sheet::{Sheet, number};

/// The columns are all the fields that any record has, in the order in which they first appear.
pub fn read(records: &[Value]) -> Result<Sheet, String> {
    let mut names = Vec::new();
    let mut seen = HashSet::new();
    for (record, line) in records.iter().zip(1..) {
        let fields = record.as_object().ok_or_else(|| format!("row {line}: this is not an object, as the first is"))?;
        names.extend(fields.keys().filter(|&name| seen.insert(name)));
    }
    let mut sheet = Sheet::new(',');
    sheet.push(0, "", &names)?;
    for (record, line) in records.iter().zip(1..) {
        let cell = |name: &&String| match &record[name.as_str()] {
            Value::Null => String::new(),
            Value::String(text) => text.trim().into(),
            other => other.as_f64().map_or_else(|| other.to_string(), number),
        };
        sheet.push(line, "", &names.iter().map(cell).collect::<Vec<_>>())?;
    }
    Ok(sheet)
}
