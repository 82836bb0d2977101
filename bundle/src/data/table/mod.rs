//! Tables: a title, a header and rows of numbers, in text, in a workbook or as records.
//!
//! Rows are numbered by their line in the file. Where two readings give different numbers, the table is refused.

mod cell;
mod delimited;
mod delimiter;
mod json;
mod named;
mod numbers;
#[cfg(not(target_family = "wasm"))]
mod parquet;
mod picks;
mod records;
mod sheet;
mod whole;
mod workbook;

use std::fmt::Display;

use serde_json::Value;

use super::origin::{Origin, Stream};
use super::{Wanted, quoted};
use crate::clear::Tensor;
pub use named::positions;
use sheet::{Row, Sheet};

/// The body has a row, and there is a column.
struct Table<'a> {
    header: Option<&'a Row<'a>>,
    body: &'a [Row<'a>],
    columns: Vec<usize>,
}

/// A table's numbers, with the names of its columns if it has a header.
pub type Read = Result<(Tensor, Vec<String>), String>;

/// The columns to read: those that follow the file's name, and those that the input has.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    pub picks: Option<&'a str>,
    pub wanted: Wanted<'a>,
}

/// `expects_tabs` is for a file whose name says so.
pub fn text(text: &str, columns: Columns, expects_tabs: bool) -> Read {
    let lone_name = match columns.wanted.columns {
        [name] => Some(name.as_str()),
        _ => is_all_text(columns.wanted).then_some(columns.wanted.input),
    };
    let delimiter = delimiter::of(text, columns.picks.or(lone_name));
    let is_declared = delimiter::declared(text).is_some();
    let sheet = delimited::split(text, delimiter)?;
    let rows = &sheet.rows()[usize::from(is_declared)..];
    read(rows, columns, || {
        if delimiter == ',' && !is_declared {
            refuse_one_column_or_two(rows, expects_tabs)?;
        }
        whole::table(rows)
    })
}

/// What is picked may start with the name of a sheet.
pub fn workbook(file: impl Stream, columns: Columns) -> Read {
    let (sheet, picks) = workbook::read(file, columns.picks)?;
    let rows = &sheet.rows();
    read(rows, Columns { picks, ..columns }, || whole::table(rows))
}

#[cfg(not(target_family = "wasm"))]
pub fn parquet(origin: Origin, columns: Columns) -> Read {
    headed(&parquet::read(origin)?, columns)
}

#[cfg(target_family = "wasm")]
pub fn parquet(_: Origin, _: Columns) -> Read {
    Err("this client does not read Parquet; save the table as .csv, or use `cer query`".into())
}

pub fn json(records: &[Value], columns: Columns) -> Read {
    headed(&json::read(records)?, columns)
}

/// Where the first row is known to be the header, and every other a record.
fn headed(sheet: &Sheet, columns: Columns) -> Read {
    let rows = &sheet.rows();
    let (header, body) = rows.split_first().expect("there is a header");
    let data = header.cells().enumerate().filter(|(_, name)| !whole::is_unnamed(name));
    let table = Table { header: Some(header), body, columns: data.map(|(column, _)| column).collect() };
    if body.is_empty() || table.columns.is_empty() {
        return Err("there are no numbers in this table".into());
    }
    read(rows, columns, || Ok(table))
}

/// `whole` gives the table, where no column is sought by name.
fn read<'a>(
    rows: &'a [Row<'a>],
    Columns { picks, wanted }: Columns,
    whole: impl FnOnce() -> Result<Table<'a>, String>,
) -> Read {
    let table = match picks {
        Some(picks) => named::reorder(picks::table(rows, |header| picks::columns(header, picks))?, wanted.columns)?,
        None if is_all_text(wanted) => named::of_text(rows, wanted).or_else(|cause| whole().or(Err(cause)))?,
        None if wanted.columns.is_empty() => whole()?,
        None => named::table(rows, wanted.columns, whole)?,
    };
    records::refuse_blank(&table)?;
    records::refuse_summary(&table)?;
    let shape = match (table.body.len(), table.columns.len()) {
        (1, len) | (len, 1) => vec![len],
        (rows, columns) => vec![rows, columns],
    };
    Ok((Tensor::try_new(shape, numbers::all(&table, wanted)?)?, table.names()))
}

/// Such a table may have no number that shows where its header ends.
fn is_all_text(wanted: Wanted) -> bool {
    wanted.columns.is_empty() && matches!(wanted.cells, [all] if !all.names.is_empty())
}

/// Where each line is also one number, as `1,5` and `1 234` are. Bare lines of two integers are two columns, unless
/// something in them says otherwise.
fn refuse_one_column_or_two(rows: &[Row], expects_tabs: bool) -> Result<(), String> {
    let (above, body) = rows.split_at(whole::first_data_row(rows).unwrap_or(rows.len()));
    if !body.iter().all(|row| cell::is_number(row.text.trim())) {
        return Ok(());
    }
    let is_divided = |row: &Row| row.cells().nth(1).is_some();
    // No column of integers has `05` or `-0`.
    let is_odd = |row: &Row| row.cell(0) == "-0" || matches!(row.cell(1).as_bytes(), [b'0', b'0'..=b'9', ..]);
    let in_doubt = match above.last() {
        Some(last) => !is_divided(last),
        None => expects_tabs || body.iter().any(is_odd) || !body.iter().all(is_divided),
    };
    let (row, cause) = match body.iter().find(|row| is_divided(row)) {
        Some(row) if in_doubt => {
            if let Some(short) = body.iter().find(|row| !is_divided(row)) {
                return Err(format!(
                    "row {}, column 2: this row has 1 cell, but row {} has 2; if this is one column with decimal \
                     commas, add a first line `sep=;`",
                    short.line, row.line
                ));
            }
            (row, "add a first line `sep=,` for two columns, or `sep=;` for one with decimal commas")
        }
        None if !body.is_empty() && body.iter().all(|row| row.text.trim().contains(' ')) => {
            (&body[0], "part columns with commas, or add a first line `sep=,` for one column")
        }
        _ => return Ok(()),
    };
    Err(format!("row {}, column 1: {} could be one number or several; {cause}", row.line, quoted(row.text.trim())))
}

impl<'a> Table<'a> {
    /// As a person would type them: on one line, and without NumPy's `#`.
    fn names(&self) -> Vec<String> {
        let Some(header) = self.header else { return Vec::new() };
        let cells: Vec<_> = header.cells().collect();
        let name = |&column: &usize| {
            let cell = cells.get(column).copied().unwrap_or_default();
            cell.strip_prefix("# ").unwrap_or(cell).replace(char::is_control, " ")
        };
        self.columns.iter().map(name).collect()
    }

    /// A row of another length than `model` may have its cells under the wrong columns.
    fn check_width(&self, model: &Row, width: usize) -> Result<(), String> {
        for row in self.body {
            let cells = row.end().max(row.cells().take(width).count());
            if cells != width {
                let is_split = cells > width && row.delimiter == ',';
                let help = if is_split { "; a number or a text that holds a comma needs quotes" } else { "" };
                let cause = format!("this row has {cells} cell(s), but row {} has {width}{help}", model.line);
                return Err(self.fault(row, cells.min(width), cause));
            }
        }
        Ok(())
    }

    fn cells(&self) -> impl Iterator<Item = (&'a Row<'a>, usize, &'a str)> {
        let needed = self.columns.iter().max().map_or(0, |last| last + 1);
        self.body.iter().flat_map(move |row| {
            let cells: Vec<_> = row.cells().take(needed).collect();
            self.columns.iter().map(move |&at| (row, at, cells.get(at).copied().unwrap_or_default()))
        })
    }

    fn fault(&self, row: &Row, column: usize, cause: impl Display) -> String {
        let name = self.header.map(|header| header.cell(column)).filter(|name| !name.is_empty());
        let name = name.map(|name| format!(" ({})", quoted(name))).unwrap_or_default();
        format!("row {}, column {}{name}: {cause}", row.line, column + 1)
    }
}
