//! Columns that are picked by their names.

use unicode_normalization::UnicodeNormalization;

use super::cell::{is_number, looks_numeric};
use super::sheet::Row;
use super::{Table, whole};
use crate::data::{listing, quoted};

/// But for letter case, spaces and underscores, and the `#` that NumPy puts before a header.
pub fn same_name(cell: &str, name: &str) -> bool {
    let loose = |text: &str| {
        // By way of capitals, `ß` is `ss`.
        let text = text.strip_prefix("# ").unwrap_or(text).replace('_', " ").nfc().collect::<String>().to_uppercase();
        text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    loose(cell) == loose(name)
}

/// The header is a row in which `columns` finds what it seeks, above any row of numbers.
pub fn table<'a>(
    rows: &'a [Row<'a>],
    columns: impl Fn(&Row) -> Result<Vec<usize>, String>,
) -> Result<Table<'a>, String> {
    let is_numbers = |row: &Row| row.filled().count() > 1 && row.filled().all(|(_, cell)| is_number(cell));
    let top = &rows[..rows.iter().position(is_numbers).map_or(rows.len(), |at| at + 1)];
    let mut found = top.iter().enumerate().filter_map(|(at, row)| Some((at, columns(row).ok()?)));
    let Some((mut at, mut picked)) = found.next() else {
        let above = &rows[..whole::first_data_row(rows).unwrap_or(rows.len().min(1))];
        let header = above.iter().rev().max_by_key(|row| row.filled().count());
        let header = header.ok_or("this table has no header, so its columns cannot be picked by name")?;
        return Err(columns(header).err().unwrap_or_default());
    };
    // A title may be the name of a column.
    let mut text =
        rows[at + 1..].iter().take_while(|row| !row.filled().any(|(_, cell)| looks_numeric(cell))).enumerate();
    if let Some((skipped, lower)) = text.find_map(|(skipped, row)| Some((skipped, columns(row).ok()?))) {
        (at, picked) = (at + 1 + skipped, lower);
    }
    let table = Table { header: Some(&rows[at]), body: &rows[at + 1..], columns: picked };
    if table.body.is_empty() {
        return Err(format!("there are no rows under the header, which is row {}", rows[at].line));
    }
    table.check_width(&rows[at], rows[at].end())?;
    Ok(table)
}

pub fn column(header: &Row, name: &str) -> Result<usize, String> {
    let named = |same: &dyn Fn(&str) -> bool| -> Vec<_> {
        header.filled().filter(|(_, cell)| same(cell)).map(|(at, _)| at).take(2).collect()
    };
    let exact = named(&|cell| cell == name.trim());
    match if exact.is_empty() { named(&|cell| same_name(cell, name)) } else { exact }[..] {
        [column] => Ok(column),
        [first, second] => Err(format!(
            "row {}, columns {} and {}: several columns are named {}; rename one",
            header.line,
            first + 1,
            second + 1,
            quoted(name)
        )),
        _ => {
            let names: Vec<_> = header.filled().map(|(_, name)| name).collect();
            Err(format!("there is no column {}; {} has {}", quoted(name), header.name(), listing(&names)))
        }
    }
}

/// `picks` is a list of names and `first..last` spans.
pub fn columns(header: &Row, picks: &str) -> Result<Vec<usize>, String> {
    let one = |name: &str| column(header, name);
    // A name may itself hold `,` or `..`, so the whole is tried before its parts.
    if let Ok(column) = one(picks) {
        return Ok(vec![column]);
    }
    let mut columns = Vec::new();
    for pick in picks.split(',') {
        let Some((first, last)) = pick.split_once("..").filter(|_| one(pick).is_err()) else {
            columns.push(one(pick)?);
            continue;
        };
        let span = one(first)?..=one(last)?;
        if span.is_empty() {
            return Err(format!("column {} comes after column {}", quoted(first), quoted(last)));
        }
        columns.extend(span);
    }
    Ok(columns)
}
