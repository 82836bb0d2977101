//! A sheet of an Excel workbook.

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx, XlsxError};

use super::cell::is_number;
use super::sheet::{Sheet, number};
use crate::data::origin::Stream;
use crate::data::{listing, quoted};

/// Excel's own limit.
const MOST_COLUMNS: u32 = 1 << 14;

/// `name` is `SHEET`, `SHEET!COLUMNS` or `COLUMNS`. Gives the sheet, and the columns that are picked.
pub fn read(file: impl Stream, name: Option<&str>) -> Result<(Sheet, Option<&str>), String> {
    let mut book = Xlsx::new(file).map_err(unreadable)?;
    let sheets = book.sheets_metadata().to_vec();
    let is_sheet = |name: &str| sheets.iter().any(|sheet| sheet.name == name);
    let (sheet, picks) = match name.map(|name| (name, name.split_once('!'))) {
        Some((name, _)) if is_sheet(name) => (Some(name), None),
        Some((_, Some((sheet, picks)))) => (Some(sheet), Some(picks).filter(|picks| !picks.is_empty())),
        _ => (None, name),
    };
    if let Some(sheet) = sheet {
        let names: Vec<_> = sheets.iter().map(|sheet| &*sheet.name).collect();
        if !is_sheet(sheet) {
            return Err(format!("there is no sheet {}; it has {}", quoted(sheet), listing(&names)));
        }
        return Ok((cells(&mut book, sheet)?, picks));
    }

    let mut found = None;
    for own in sheets.iter().filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible)
    {
        let sheet = cells(&mut book, &own.name)?;
        if sheet.rows().iter().any(|row| row.cells().any(is_number))
            && let Some((other, _)) = found.replace((&own.name, sheet))
        {
            let both = listing(&[other, &own.name]);
            return Err(format!(
                "several sheets have numbers ({both}); name one, as in `FILE:SHEET` or `FILE:SHEET!a,b`"
            ));
        }
    }
    Ok((found.ok_or("there are no numbers in this workbook")?.1, picks))
}

fn unreadable(error: XlsxError) -> String {
    format!("this is not a workbook that can be read: {}", quoted(&error.to_string()))
}

fn cells(book: &mut Xlsx<impl Stream>, name: &str) -> Result<Sheet, String> {
    let mut reader = book.worksheet_cells_reader(name).map_err(unreadable)?;
    let mut sheet = Sheet::new(',');
    let mut row: Vec<String> = Vec::new();
    let mut line = 0;
    // A workbook stores no empty cells, so a row gets those that it lacks of the widest before it.
    let mut width = 0;
    while let Some(cell) = reader.next_cell().map_err(unreadable)? {
        let (own, column) = cell.get_position();
        let own = own as usize + 1;
        let text = text(cell.get_value());
        if text.is_empty() {
            continue;
        }
        if own < line || column >= MOST_COLUMNS || (own == line && (column as usize) < row.len()) {
            return Err(format!("row {own}: the cells of this workbook are out of order; save it again"));
        }
        if own > line && line > 0 {
            row.resize(width, String::new());
            sheet.push(line, "", &std::mem::take(&mut row))?;
            (line + 1..own).next_back().into_iter().for_each(|blank| sheet.skip(blank, true));
        }
        line = own;
        row.resize(column as usize, String::new());
        row.push(text);
        width = width.max(row.len());
    }
    if line > 0 {
        row.resize(width, String::new());
        sheet.push(line, "", &row)?;
    }
    Ok(sheet)
}

fn text(value: &DataRef) -> String {
    match value {
        DataRef::Int(value) => value.to_string(),
        DataRef::Float(value) => number(*value),
        DataRef::Bool(value) => value.to_string(),
        DataRef::String(text) => text.trim().into(),
        DataRef::SharedString(text) => text.trim().into(),
        DataRef::DateTime(_) | DataRef::DateTimeIso(_) | DataRef::DurationIso(_) => "a date or a time".into(),
        DataRef::Error(error) => error.to_string(),
        DataRef::Empty => String::new(),
    }
}
