//! `.safetensors` files. Only the header and the wanted tensor are read, since a model takes many from one large file.

use std::io::{Read, Seek, SeekFrom};

use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::Take;
use super::array::Array;
use super::element::Element;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub fn read(mut reader: impl Read + Seek, name: Option<&str>, take: Take) -> Result<(), String> {
    let damaged = |cause: &dyn std::fmt::Display| format!("this is not a whole .safetensors file: {cause}");
    let mut prefix = [0; 8];
    reader.read_exact(&mut prefix).map_err(|error| damaged(&error))?;
    let header_len = u64::from_le_bytes(prefix);
    if header_len > MAX_HEADER_BYTES {
        return Err(damaged(&"its header is too long"));
    }
    let header: Metadata =
        serde_json::from_reader(reader.by_ref().take(header_len)).map_err(|error| damaged(&error))?;
    let size = reader.seek(SeekFrom::End(0)).map_err(|error| damaged(&error))?;
    let expected = (8 + header_len).saturating_add(header.data_len() as u64);
    if size != expected {
        return Err(damaged(&format!("it has {size} bytes, and its header says {expected}")));
    }
    let mut tensors: Vec<_> = header.tensors().into_iter().collect();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let (name, info) =
        &tensors[super::choose(&tensors.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>(), name)?];
    let element = match info.dtype {
        Dtype::BOOL | Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => Element::Unsigned(info.dtype.bitsize() / 8),
        Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => Element::Signed(info.dtype.bitsize() / 8),
        Dtype::F16 => Element::F16,
        Dtype::BF16 => Element::Bf16,
        Dtype::F32 | Dtype::C64 => Element::F32,
        Dtype::F64 => Element::F64,
        other => return Err(format!("{} has type {other:?}; save it as F16, BF16, F32 or F64", super::quoted(name))),
    };
    let start = (8 + header_len).saturating_add(info.data_offsets.0 as u64);
    reader.seek(SeekFrom::Start(start)).map_err(|error| damaged(&error))?;
    Array { shape: &info.shape, element, big_endian: false, complex: info.dtype == Dtype::C64 }.pour(reader, take)
}
