//! A table for an input whose columns have names.

use super::sheet::{Row, Sheet};
use super::{Table, picks, whole};
use crate::data::{Wanted, listing, quoted};

/// The `wanted` columns, wherever they are. Only a table with no header is taken in its own order, by `in_order`.
pub fn table<'a>(
    rows: &'a [Row<'a>],
    wanted: &[String],
    in_order: impl FnOnce() -> Result<Table<'a>, String>,
) -> Result<Table<'a>, String> {
    let cause = match picks::table(rows, |header| distinct_columns(header, wanted)) {
        Ok(table) => return Ok(table),
        Err(cause) => cause,
    };
    let first = whole::first_data_row(rows).unwrap_or(rows.len());
    // With the header found, the fault is in a row under it.
    if rows.iter().take(first + 1).any(|row| distinct_columns(row, wanted).is_ok()) {
        return Err(cause);
    }
    let above = &rows[..first];
    if above.is_empty() {
        return in_order();
    }
    // The text above may be only a title. Names between spaces make no header, but they are as many as the columns.
    let could_be_names =
        |row: &Row| row.filled().count() >= wanted.len() || wanted.iter().any(|name| picks::column(row, name).is_ok());
    match in_order() {
        Ok(table) if table.header.is_none() && !above.iter().any(could_be_names) => Ok(table),
        _ => {
            let names = listing(&wanted.iter().map(String::as_str).collect::<Vec<_>>());
            Err(format!("{cause}\nhelp: the input's columns are {names}; pick others in that order with `FILE:a,b`"))
        }
    }
}

/// A table of declared names: all of it if it starts with those, and else the column that is called as the input is.
pub fn of_text<'a>(rows: &'a [Row<'a>], wanted: Wanted) -> Result<Table<'a>, String> {
    let first = rows.first().ok_or("this table is empty")?;
    let Some(cause) = first.filled().find_map(|(_, cell)| wanted.at(0).place(cell).err()) else {
        let table = Table { header: None, body: rows, columns: (0..first.end()).collect() };
        return table.check_width(first, first.end()).map(|()| table);
    };
    let by_name = |header: &Row| picks::column(header, wanted.input).map(|column| vec![column]);
    if rows.iter().any(|row| by_name(row).is_ok()) {
        return picks::table(rows, by_name);
    }
    Err(format!("row {}: {cause}; if this is the header, pick the column with `FILE:NAME`", first.line))
}

/// The place of each `wanted` name among `names`, as a table's columns are found.
pub fn positions(names: &[String], wanted: &[String]) -> Result<Vec<usize>, String> {
    let mut sheet = Sheet::new(',');
    sheet.push(0, "", names)?;
    distinct_columns(&sheet.rows()[0], wanted)
}

fn distinct_columns(header: &Row, wanted: &[String]) -> Result<Vec<usize>, String> {
    let mut columns = Vec::new();
    for name in wanted {
        let column = picks::column(header, name)?;
        if columns.contains(&column) {
            return Err(format!("there is no column {} of its own in {}", quoted(name), header.name()));
        }
        columns.push(column);
    }
    Ok(columns)
}

/// Picked columns that have all the wanted names go by those. Others stand for the wanted ones in their order.
pub fn reorder<'a>(table: Table<'a>, wanted: &[String]) -> Result<Table<'a>, String> {
    let Some(header) = table.header.filter(|_| table.columns.len() == wanted.len()) else { return Ok(table) };
    let place = |name: &String| {
        let column = picks::column(header, name).ok()?;
        table.columns.iter().position(|&picked| picked == column)
    };
    if wanted.iter().all(|name| place(name).is_some()) {
        return Ok(Table { columns: distinct_columns(header, wanted)?, ..table });
    }
    for (at, name) in wanted.iter().enumerate() {
        if let Some(found) = place(name).filter(|&found| found != at) {
            let cause = format!("it is picked as column {}, and is the input's column {}", found + 1, at + 1);
            return Err(table.fault(header, table.columns[found], cause));
        }
    }
    Ok(table)
}
