//! Where the bytes of a user's file are.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Seek};
use std::path::Path;

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Disk(&'a Path),
    Memory(&'a [u8]),
}

pub trait Stream: BufRead + Seek {}

impl<T: BufRead + Seek> Stream for T {}

impl<'a> Origin<'a> {
    pub fn open(self) -> Result<Box<dyn Stream + 'a>, String> {
        Ok(match self {
            Self::Disk(path) => Box::new(BufReader::new(File::open(path).map_err(unreadable)?)),
            Self::Memory(bytes) => Box::new(Cursor::new(bytes)),
        })
    }
}

pub fn unreadable(error: std::io::Error) -> String {
    format!("cannot read this file: {error}")
}
