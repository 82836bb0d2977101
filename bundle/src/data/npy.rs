//! NumPy's `.npy` files and `.npz` archives.

use std::io::{self, Read, Seek};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use zip::ZipArchive;

use super::element::Element;
use crate::clear::shape::checked_len;
use crate::clear::{Move, Op, Tensor};

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// A plain array's header is far shorter. The check comes first because `npyz` allocates what the length says.
const MAX_HEADER_BYTES: u32 = 4096;

fn read_header(reader: &mut impl Read) -> Result<NpyHeader, String> {
    let damaged = |error: io::Error| format!("this is not a whole .npy file: {error}");
    let mut bytes = vec![0; 12];
    reader.read_exact(&mut bytes).map_err(damaged)?;
    let (start, len) = match bytes.strip_prefix(MAGIC) {
        Some(&[1, _, a, b, _, _]) => (10, u16::from_le_bytes([a, b]).into()),
        Some(&[2 | 3, _, a, b, c, d]) => (12, u32::from_le_bytes([a, b, c, d])),
        _ => return Err("this is not a .npy file of version 1, 2 or 3".into()),
    };
    if !(2..=MAX_HEADER_BYTES).contains(&len) {
        return Err(format!("a header of {len} bytes does not describe a plain array"));
    }
    bytes.resize(start + len as usize, 0);
    reader.read_exact(&mut bytes[12..]).map_err(damaged)?;
    // One dictionary and one tuple. Deeper nesting would make the header's parser recurse.
    if bytes[start..].iter().filter(|byte| b"{([".contains(byte)).count() > 2 {
        return Err("this array has named fields; save a plain array of numbers".into());
    }
    NpyHeader::from_reader(&bytes[..]).map_err(|_| "the .npy header is damaged".into())
}

pub fn read(mut reader: impl Read) -> Result<Tensor, String> {
    let header = read_header(&mut reader)?;
    let not_real = || format!("the type {} is not an integer, a float or a bool", header.dtype().descr());
    let DType::Plain(dtype) = header.dtype() else { return Err(not_real()) };
    let element = match (dtype.type_char(), dtype.size_field() as usize) {
        (TypeChar::Bool | TypeChar::Uint, size @ 1..=8) => Element::Unsigned(size),
        (TypeChar::Int, size @ 1..=8) => Element::Signed(size),
        (TypeChar::Float, 2) => Element::F16,
        (TypeChar::Float, 4) => Element::F32,
        (TypeChar::Float, 8) => Element::F64,
        (TypeChar::Float, size @ (12 | 16)) => Element::Extended(size),
        _ => return Err(not_real()),
    };
    let mut shape: Vec<_> = header.shape().iter().map(|&len| usize::try_from(len).unwrap_or(usize::MAX)).collect();
    let data = element.read(&mut reader, checked_len(&shape)?, dtype.endianness() == Endianness::Big)?;
    // Reaching the end also makes an archive verify its checksum.
    match reader.read(&mut [0]) {
        Ok(0) => {}
        Ok(_) => return Err(format!("there is more data than shape {shape:?} holds")),
        Err(error) => return Err(format!("the data is damaged: {error}")),
    }
    if header.order() == Order::C {
        return Ok(Tensor::new(shape, data));
    }
    shape.reverse();
    let axes = (0..shape.len()).rev().collect();
    Ok(Op::Move(Move::Transpose { axes }).eval(&[&Tensor::new(shape, data)]))
}

pub fn read_archive(reader: impl Read + Seek, name: Option<&str>) -> Result<Tensor, String> {
    let damaged = |error| format!("this is not a whole .npz file: {error}");
    let mut archive = ZipArchive::new(reader).map_err(damaged)?;
    let files: Vec<_> = archive.file_names().collect::<Result<_, _>>().map_err(damaged)?;
    let names: Vec<_> = files.iter().map(|file| file.strip_suffix(".npy").unwrap_or(file)).collect();
    let chosen = super::choose(&names, name)?;
    let name = super::quoted(names[chosen]);
    read(archive.by_index(chosen).map_err(damaged)?).map_err(|cause| format!("in {name}, {cause}"))
}
