//! What an input takes besides numbers: names, and cells with no value.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use super::{listing, quoted};

/// How the cells of one column are read, or those of a whole input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cells {
    /// A cell of text stands for its place in this list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// What an empty cell or a NaN stands for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing: Option<f64>,
}

/// What an input asks of its data.
#[derive(Clone, Copy, Default)]
pub struct Wanted<'a> {
    pub input: &'a str,
    /// A name for each place on its last axis, or none.
    pub columns: &'a [String],
    /// None, one for all, or one for each such place.
    pub cells: &'a [Cells],
}

impl Cells {
    /// The place of a name. Spaces round it do not count, nor how its accents are composed. Where there are no names, text may spell a number.
    pub fn place(&self, text: &str) -> Result<f64, String> {
        let place = self.names.iter().position(|name| name.trim() == text.trim());
        let place = place.or_else(|| self.names.iter().position(|name| name.trim().nfc().eq(text.trim().nfc())));
        let number = || text.trim().parse().ok().filter(|_| self.names.is_empty());
        place.map(|place| place as f64).or_else(number).ok_or_else(|| match &self.names[..] {
            [] => format!("{} is not a number", quoted(text)),
            names => {
                let names: Vec<_> = names.iter().map(String::as_str).collect();
                format!("{} is not one of the declared names, which are {}", quoted(text), listing(&names))
            }
        })
    }

    pub fn check(&self) -> Result<(), String> {
        let mut seen = HashSet::new();
        for name in &self.names {
            if name.contains(char::is_control) {
                return Err("a name has a control character".into());
            }
            if !seen.insert(name.trim()) {
                return Err(format!("the name {} is listed twice", quoted(name)));
            }
        }
        Ok(())
    }
}

impl<'a> Wanted<'a> {
    /// For the element at this place in row-major order.
    pub fn at(self, element: usize) -> &'a Cells {
        static PLAIN: Cells = Cells { names: Vec::new(), missing: None };
        element.checked_rem(self.cells.len()).map_or(&PLAIN, |column| &self.cells[column])
    }
}
