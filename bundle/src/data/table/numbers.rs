//! The values of a table's cells, by the one decimal mark that serves them all.

use super::Table;
use super::cell::{Decimal, is_blank, is_missing, is_number, looks_numeric, parse};
use super::sheet::Row;
use crate::clear::shape::checked_len;
use crate::data::{Wanted, quoted};

/// The mark of a cell that has only one reading.
fn shown(cell: &str) -> Option<Decimal> {
    match cell.contains(['.', ',']).then(|| (parse(cell, Decimal::Point), parse(cell, Decimal::Comma)))? {
        (Some(_), None) => Some(Decimal::Point),
        (None, Some(_)) => Some(Decimal::Comma),
        _ => None,
    }
}

/// That of the first cell that shows it. Failing that, the one on which the columns that are not picked agree.
fn decimal(table: &Table) -> Result<Decimal, String> {
    if let Some(decimal) = table.cells().find_map(|(_, _, cell)| shown(cell)) {
        return Ok(decimal);
    }
    let doubt = table.cells().find_map(|(row, column, cell)| {
        // `1.234` is in doubt only between semicolons, which come from places that write decimal commas.
        let is_suspect = cell.contains(',') || cell.contains('.') && row.delimiter == ';';
        (is_suspect && is_number(cell)).then_some((row, column, cell))
    });
    let Some((row, column, cell)) = doubt else { return Ok(Decimal::Point) };
    let mut others = table.body.iter().flat_map(|row| row.cells().filter_map(shown));
    if let Some(decimal) = others.next().filter(|&first| others.all(|other| other == first)) {
        return Ok(decimal);
    }
    let whole = cell.replace(['.', ','], "");
    let fraction = cell.replace(',', ".");
    let cause = format!(
        "{} could be {whole} or {fraction}, and no other cell shows which; save the table without thousands marks, \
         or with a fourth decimal, as in `{cell}0`",
        quoted(cell)
    );
    Err(table.fault(row, column, cause))
}

fn explain(cell: &str) -> String {
    let cause = match cell {
        "" => return "this cell is empty; fill it, or delete its row".into(),
        _ if is_missing(cell) => "is not a finite number; replace it, or delete its row",
        _ if is_number(cell) => "does not have the decimal mark of the other cells; use one mark in all",
        _ if looks_numeric(cell) => "is not a finite number; write it plainly, as in `-1234.5`",
        _ => "is not a number; to leave out a column of text, pick the others with `FILE:a,b` or `FILE:a..z`",
    };
    format!("{} {cause}", quoted(cell))
}

pub fn all(table: &Table, wanted: Wanted) -> Result<Vec<f64>, String> {
    checked_len(&[table.body.len(), table.columns.len()])?;
    let decimal = decimal(table)?;
    let fault = |row: &Row, column: usize, cell: &str| {
        // Names such as `3m` and `1x1` look like mistyped numbers.
        let could_be_names = table.header.is_none() && row.line == table.body[0].line && !is_missing(cell);
        let help = if could_be_names { "; if this row is the header, pick its columns by name" } else { "" };
        table.fault(row, column, explain(cell) + help)
    };
    let value = |(element, (row, column, cell)): (usize, (&Row, usize, &str))| match wanted.at(element) {
        cells
            if let Some(missing) =
                cells.missing.filter(|_| is_blank(cell) && !cells.place(cell).is_ok_and(f64::is_finite)) =>
        {
            Ok(missing)
        }
        cells if cells.names.is_empty() => parse(cell, decimal).ok_or_else(|| fault(row, column, cell)),
        cells => cells.place(cell).map_err(|cause| table.fault(row, column, cause)),
    };
    table.cells().enumerate().map(value).collect()
}
