//! NumPy's `.npy` files and `.npz` archives.

use std::io::{self, Read, Seek};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use zip::ZipArchive;

use super::array::Array;
use super::element::Element;
use super::{Take, collect};
use crate::clear::{Move, Op};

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
        None if bytes.starts_with(b"PK") => return Err("this is an archive; rename it to .npz".into()),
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
    // Python 2 wrote a length as `3L`.
    for at in start + 1..bytes.len() {
        if bytes[at] == b'L' && bytes[at - 1].is_ascii_digit() {
            bytes[at] = b' ';
        }
    }
    NpyHeader::from_reader(&bytes[..]).map_err(|_| "the .npy header is damaged".into())
}

pub fn read(mut reader: impl Read, take: Take) -> Result<(), String> {
    let header = read_header(&mut reader)?;
    let not_real = || {
        let name = super::quoted(header.dtype().descr().trim_matches('\''));
        format!("the type {name} is not an integer, a float or a bool; save the array with `astype(float)`")
    };
    let DType::Plain(dtype) = header.dtype() else { return Err(not_real()) };
    let complex = dtype.type_char() == TypeChar::Complex;
    let element = match (dtype.type_char(), dtype.size_field() as usize >> usize::from(complex)) {
        (TypeChar::Bool | TypeChar::Uint, size @ 1..=8) => Element::Unsigned(size),
        (TypeChar::Int, size @ 1..=8) => Element::Signed(size),
        (TypeChar::Float, 2) => Element::F16,
        (TypeChar::Float | TypeChar::Complex, 4) => Element::F32,
        (TypeChar::Float | TypeChar::Complex, 8) => Element::F64,
        (TypeChar::Float | TypeChar::Complex, size @ (12 | 16)) => Element::Extended(size),
        _ => return Err(not_real()),
    };
    let shape: Vec<_> = header.shape().iter().map(|&len| usize::try_from(len).unwrap_or(usize::MAX)).collect();
    let array = Array { shape: &shape, element, big_endian: dtype.endianness() == Endianness::Big, complex };
    if header.order() == Order::C {
        array.pour(&mut reader, take)?;
    } else {
        let reversed: Vec<_> = shape.iter().rev().copied().collect();
        let stored = collect(|take| Array { shape: &reversed, ..array }.pour(&mut reader, take))?;
        let axes = (0..shape.len()).rev().collect();
        take(&shape, Op::Move(Move::Transpose { axes }).eval(&[&stored]).into_data())?;
    }
    // Reaching the end also makes an archive verify its checksum.
    match reader.read(&mut [0]) {
        Ok(0) => Ok(()),
        Ok(_) => Err(format!("there is more data than shape {shape:?} holds")),
        Err(error) => Err(format!("the data is damaged: {error}")),
    }
}

pub fn read_archive(reader: impl Read + Seek, name: Option<&str>, take: Take) -> Result<(), String> {
    let damaged = |error| format!("this is not a whole .npz file: {error}");
    let mut archive = ZipArchive::new(reader).map_err(damaged)?;
    let files: Vec<_> = archive.file_names().collect::<Result<_, _>>().map_err(damaged)?;
    let names: Vec<_> = files.iter().map(|file| file.strip_suffix(".npy").unwrap_or(file)).collect();
    let chosen = super::choose(&names, name)?;
    let name = super::quoted(names[chosen]);
    read(archive.by_index(chosen).map_err(damaged)?, take).map_err(|cause| format!("in {name}, {cause}"))
}
