//! A Parquet file. Its sheet has the names as row 0, and then the records.

use std::fs::File;

use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, FileReader, SerializedFileReader};
use parquet::record::Field;

use super::sheet::{Sheet, number};
use crate::data::origin::{self, Origin};
use crate::data::quoted;

pub fn read(origin: Origin) -> Result<Sheet, String> {
    match origin {
        Origin::Disk(path) => sheet(File::open(path).map_err(origin::unreadable)?),
        Origin::Memory(bytes) => sheet(bytes::Bytes::copy_from_slice(bytes)),
    }
}

fn sheet(file: impl ChunkReader + 'static) -> Result<Sheet, String> {
    let unreadable =
        |error: ParquetError| format!("this is not Parquet that can be read: {}", quoted(&error.to_string()));
    let reader = SerializedFileReader::new(file).map_err(unreadable)?;
    let names: Vec<_> =
        reader.metadata().file_metadata().schema().get_fields().iter().map(|field| field.name()).collect();
    let mut sheet = Sheet::new(',');
    sheet.push(0, "", &names)?;
    for (record, line) in reader.get_row_iter(None).map_err(unreadable)?.zip(1..) {
        let cells: Vec<_> = record.map_err(unreadable)?.get_column_iter().map(|(_, field)| field_text(field)).collect();
        sheet.push(line, "", &cells)?;
    }
    Ok(sheet)
}

fn field_text(field: &Field) -> String {
    match field {
        Field::Null => String::new(),
        Field::Float16(value) => number((*value).into()),
        Field::Float(value) => number((*value).into()),
        Field::Double(value) => number(*value),
        Field::Str(text) => text.trim().into(),
        Field::Date(_) | Field::TimestampMillis(_) | Field::TimestampMicros(_) => "a date".into(),
        // Integers, decimals and truth values print as the numbers that they are, and nothing else does.
        other => other.to_string(),
    }
}
