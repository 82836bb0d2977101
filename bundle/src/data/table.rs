//! Tables: a title, a header and rows of numbers, between commas, semicolons, tabs, bars or spaces.
//!
//! Rows are numbered by their line in the file. Where two readings give different numbers, the table is refused.

use std::ops::Range;

use csv::{ReaderBuilder, StringRecord};

use super::number::{self, Decimal};
use super::{listing, quoted};
use crate::clear::Tensor;

struct Row {
    line: u64,
    record: StringRecord,
}

impl Row {
    /// Trimmed, also of quotes that a space kept the reader from seeing.
    fn cell(&self, column: usize) -> Option<&str> {
        let cell = self.record.get(column)?.trim();
        Some(cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')).unwrap_or(cell).trim())
    }

    /// The cells that are not empty, with their columns.
    fn filled(&self) -> impl DoubleEndedIterator<Item = (usize, &str)> {
        (0..self.record.len()).filter_map(|column| Some((column, self.cell(column).filter(|cell| !cell.is_empty())?)))
    }

    /// From the first cell that is not empty to the last.
    fn extent(&self) -> Option<Range<usize>> {
        Some(self.filled().next()?.0..self.filled().next_back()?.0 + 1)
    }

    fn column_named(&self, name: &str) -> Vec<usize> {
        let named =
            |same: &dyn Fn(&str) -> bool| self.filled().filter(|(_, cell)| same(cell)).map(|(at, _)| at).collect();
        let loose = |text: &str| text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        let exact: Vec<_> = named(&|cell| cell == name.trim());
        if exact.is_empty() { named(&|cell| loose(cell) == loose(name)) } else { exact }
    }
}

struct Table<'a> {
    header: Option<&'a Row>,
    body: &'a [Row],
    columns: Vec<usize>,
}

pub fn read(text: &str, picks: Option<&str>) -> Result<Tensor, String> {
    let delimiter = delimiter(text);
    let rows = split(text, delimiter)?;
    let table = match picks {
        None => Table::whole(&rows, delimiter)?,
        Some(picks) => Table::picked(&rows, picks)?,
    };
    let data = table.numbers(delimiter)?;
    let shape = match (table.body.len(), table.columns.len()) {
        (1, len) | (len, 1) => vec![len],
        (rows, columns) => vec![rows, columns],
    };
    Tensor::try_new(shape, data)
}

/// Judged by the last rows, since a title may hold anything. A comma comes late, because it may be a decimal mark.
fn delimiter(text: &str) -> u8 {
    let unquoted =
        |line: &str| line.trim().split('"').step_by(2).collect::<String>().replace(",\t", ",").replace("\t,", ",");
    let last: Vec<_> = text.lines().rev().filter(|line| line.contains(|c: char| c.is_ascii_digit())).take(5).collect();
    let lines: Vec<_> = last.iter().map(|line| unquoted(line)).collect();
    let common = |&mark: &u8| {
        let has = |line: &String| line.contains(mark as char);
        lines.first().is_some_and(has) || 2 * lines.iter().filter(|line| has(line)).count() > lines.len()
    };
    let spaced =
        lines.first().is_some_and(|line| !number::is_value(line) && line.split_whitespace().all(number::is_value));
    b";\t|,".iter().copied().find(common).unwrap_or(if spaced && lines[0].contains(' ') { b' ' } else { b',' })
}

/// The rows that are not blank.
fn split(text: &str, delimiter: u8) -> Result<Vec<Row>, String> {
    let mut rows = Vec::new();
    let mut reader =
        ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    for record in reader.records() {
        let mut record = record.map_err(|error| error.to_string())?;
        // A record's position is before the empty lines that the reader skipped.
        let line = record.position().map_or(0, |at| {
            at.line() + text.as_bytes()[at.byte() as usize..].iter().take_while(|&&byte| byte == b'\n').count() as u64
        });
        // `""` alone is how a table of one column spells an empty cell.
        let is_empty_cell = record.iter().eq([""]);
        if delimiter == b' ' {
            record = record.iter().filter(|cell| !cell.is_empty()).collect();
        }
        let row = Row { line, record };
        if is_empty_cell || row.extent().is_some() {
            rows.push(row);
        }
    }
    Ok(rows)
}

/// The index of the first row of numbers. Rows just above it that hold a number count too: a typing mistake in the first
/// row must not turn it into a header.
fn first_data_row(rows: &[Row]) -> Option<usize> {
    let has_value = |row: &Row| row.extent().is_none() || row.filled().any(|(_, cell)| number::is_value(cell));
    let clean = rows.iter().position(|row| has_value(row) && row.filled().all(|(_, cell)| number::looks_numeric(cell)));
    let first = clean.or_else(|| rows.iter().position(has_value))?;
    let is_data = |row: &&Row| has_value(row) || row.filled().all(|(_, cell)| number::looks_numeric(cell));
    Some(first - rows[..first].iter().rev().take_while(is_data).count())
}

impl<'a> Table<'a> {
    fn whole(rows: &'a [Row], delimiter: u8) -> Result<Self, String> {
        let (above, body) = rows.split_at(first_data_row(rows).ok_or("there are no numbers in this table")?);
        // One cell above wider rows is a title, and so is any text between spaces.
        let header = above.last().filter(|row| row.filled().count() > 1 && delimiter != b' ');
        let first = body[0].extent().unwrap_or(0..1);
        let start =
            header.into_iter().chain(body).filter_map(Row::extent).map(|extent| extent.start).min().unwrap_or(0);
        let end = header.and_then(Row::extent).map_or(first.end, |extent| extent.end);
        let is_split_number = |row: &Row| {
            let digits = |column| {
                row.record.get(column).is_some_and(|cell| cell.bytes().all(|b| b.is_ascii_digit() || b == b'-'))
            };
            row.record.len() == 2 && digits(0) && digits(1)
        };
        if delimiter == b',' && header.is_none() && !above.is_empty() && body.iter().all(is_split_number) {
            return Err(format!(
                "row {}: this could be two columns, or one with decimal commas; name both columns, or use points",
                body[0].line
            ));
        }
        let table = Self { header, body, columns: (start..end).collect() };
        table.check_width(end)?;
        Ok(table)
    }

    /// `picks` is a list of names and `first..last` spans. The header is the first row that has them all.
    fn picked(rows: &'a [Row], picks: &str) -> Result<Self, String> {
        let found = rows.iter().enumerate().find_map(|(at, row)| Some((at, pick_columns(row, picks).ok()?)));
        let Some((at, columns)) = found else {
            let above = &rows[..first_data_row(rows).unwrap_or(rows.len().min(1))];
            let header = above.last().ok_or("this table has no header, so its columns cannot be picked by name")?;
            return Err(pick_columns(header, picks).err().unwrap_or_default());
        };
        let table = Self { header: Some(&rows[at]), body: &rows[at + 1..], columns };
        if table.body.is_empty() {
            return Err("there are no rows under the header".into());
        }
        table.check_width(rows[at].extent().map_or(0, |extent| extent.end))?;
        Ok(table)
    }

    /// A row of another length may have its cells under the wrong columns.
    fn check_width(&self, width: usize) -> Result<(), String> {
        let model = self.header.unwrap_or(&self.body[0]).line;
        for row in self.body {
            let cells = row.extent().map_or(0, |extent| extent.end).max(row.record.len().min(width));
            if cells != width {
                let (line, column) = (row.line, cells.min(width) + 1);
                return Err(format!(
                    "row {line}, column {column}: this row has {cells} cell(s), but row {model} has {width}"
                ));
            }
        }
        Ok(())
    }

    fn cells(&self) -> impl Iterator<Item = (&Row, usize, &str)> {
        let of_row = |row: &'a Row| self.columns.iter().map(move |&at| (row, at, row.cell(at).unwrap_or_default()));
        self.body.iter().flat_map(of_row)
    }

    fn fault(&self, (row, column, _): (&Row, usize, &str), cause: String) -> String {
        let name = self.header.and_then(|header| header.cell(column)).filter(|name| !name.is_empty());
        let name = name.map(|name| format!(" ({})", quoted(name))).unwrap_or_default();
        format!("row {}, column {}{name}: {cause}", row.line, column + 1)
    }

    /// One decimal mark serves the whole table: that of the first cell that has only one reading.
    fn decimal(&self, delimiter: u8) -> Result<Decimal, String> {
        let mut doubtful = None;
        for cell @ (_, _, text) in self.cells() {
            match (number::parse(text, Decimal::Point), number::parse(text, Decimal::Comma)) {
                (Some(_), None) => return Ok(Decimal::Point),
                (None, Some(_)) => return Ok(Decimal::Comma),
                // `1.234` is in doubt only between semicolons, which come from places that write decimal commas.
                (Some(a), Some(b)) if a != b && (delimiter == b';' || text.contains(',')) => {
                    doubtful.get_or_insert((cell, a, b));
                }
                _ => {}
            }
        }
        let Some((cell, a, b)) = doubtful else { return Ok(Decimal::Point) };
        let cause =
            format!("{} could be {a} or {b}; save with commas between cells, and plain numbers", quoted(cell.2));
        Err(self.fault(cell, cause))
    }

    fn numbers(&self, delimiter: u8) -> Result<Vec<f64>, String> {
        let decimal = self.decimal(delimiter)?;
        let explain = |text: &str| match text {
            "" => "this cell is empty".to_owned(),
            _ if number::parse(text, Decimal::Point).or(number::parse(text, Decimal::Comma)).is_some() => {
                format!("{} does not have the decimal mark of the other cells", quoted(text))
            }
            _ if number::looks_numeric(text) => format!("{} is not a finite number", quoted(text)),
            _ => format!("{} is not a number; `FILE:a,b` or `FILE:a..z` picks columns by name", quoted(text)),
        };
        self.cells()
            .map(|cell| number::parse(cell.2, decimal).ok_or_else(|| self.fault(cell, explain(cell.2))))
            .collect()
    }
}

fn pick_columns(header: &Row, picks: &str) -> Result<Vec<usize>, String> {
    let one = |name: &str| match header.column_named(name)[..] {
        [column] => Ok(column),
        [] => {
            let names: Vec<_> = header.filled().map(|(_, name)| name).collect();
            Err(format!("there is no column {}; row {} has {}", quoted(name), header.line, listing(&names)))
        }
        _ => Err(format!("row {} has several columns named {}", header.line, quoted(name))),
    };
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
