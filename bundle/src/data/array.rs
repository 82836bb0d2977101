//! The numbers of a binary file, read a piece at a time.

use std::io::Read;

use super::element::Element;
use super::{Take, place};
use crate::clear::shape::{checked_len, unravel};

/// The elements in a piece.
const PIECE: usize = 1 << 12;

pub struct Array<'a> {
    pub shape: &'a [usize],
    pub element: Element,
    pub big_endian: bool,
    /// Each element is followed by its imaginary part, which must be zero.
    pub complex: bool,
}

impl Array<'_> {
    pub fn pour(&self, mut reader: impl Read, take: Take) -> Result<(), String> {
        let len = checked_len(self.shape)?;
        for first in (0..len.max(1)).step_by(PIECE) {
            let numbers = PIECE.min(len - first) << usize::from(self.complex);
            let mut values = self.element.read(&mut reader, numbers, self.big_endian)?;
            if self.complex {
                if let Some(at) = values.chunks(2).position(|parts| parts[1] != 0.0) {
                    let place = place(&unravel(first + at, self.shape));
                    return Err(format!("{place} has an imaginary part; save the real and imaginary parts apart"));
                }
                values = values.into_iter().step_by(2).collect();
            }
            take(self.shape, values)?;
        }
        Ok(())
    }
}
