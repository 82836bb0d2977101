//! An IR's text as rows that know their place in the source, folded to a size that a page can hold.
//!
//! Each function keeps the same number of rows for each place, and as many as fit. So every line of the source shows
//! in the listing, however long the lines before it are.

use std::collections::HashMap;
use std::fmt::{self, Display, Write};

use serde::{Deserialize, Serialize};

use super::clipped;

const MOST_ROWS: usize = 6000;
const MOST_ROW_BYTES: usize = 240;
/// The printer is stopped after this much, which takes it a second or two.
const MOST_PRINTED_BYTES: usize = 256 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    pub ir: String,
    pub rows: Vec<Row>,
    /// Whether the text goes on after its last row, unread.
    pub cut: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<usize>,
    /// The rows after it that are left out.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub folded: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Listing {
    /// A printer writes each site in one piece, after `# `. Where `locate` knows its place, the row has that instead of the
    /// comment; and so do the rows after it that are indented as far, up to the next site.
    pub fn new(ir: &str, text: impl Display, locate: impl FnMut(&str) -> Option<usize>) -> Self {
        let mut folder = Folder { locate, state: State { quota: MOST_ROWS, ..State::default() } };
        let cut = write!(folder, "{text}").is_err();
        let mut state = folder.state;
        state.shrink(MOST_ROWS);
        let cut = cut || state.rows.len() > MOST_ROWS;
        Self { ir: ir.into(), rows: state.rows.into_iter().take(MOST_ROWS).map(|(_, row)| row).collect(), cut }
    }
}

struct Folder<F> {
    locate: F,
    state: State,
}

#[derive(Default)]
struct State {
    /// The row so far, and whether it has a site.
    line: String,
    is_sited: bool,
    place: Option<usize>,
    /// The rows so far of each place in this function, or in what precedes the first.
    counts: HashMap<Option<usize>, usize>,
    /// Each with its number among those. It is kept if that is below the quota.
    rows: Vec<(usize, Row)>,
    quota: usize,
    printed: usize,
}

impl State {
    fn end_row(&mut self) {
        let is_frame = self.line.starts_with("fn ") || self.line == "}" || self.line.starts_with("  return ");
        if !std::mem::take(&mut self.is_sited) && (is_frame || !self.line.starts_with(' ')) {
            self.place = None;
        }
        if self.line.starts_with("fn ") {
            self.counts.clear();
        }
        if self.line.trim_start().is_empty() {
            return self.line.clear();
        }
        let count = self.counts.entry(self.place).or_default();
        let number = if is_frame { 0 } else { std::mem::replace(count, *count + 1) };
        match self.rows.last_mut() {
            Some((_, last)) if number >= self.quota => last.folded += 1,
            _ => {
                let text = clipped(self.line.trim_end(), MOST_ROW_BYTES);
                self.rows.push((number, Row { text, place: self.place, folded: 0 }));
            }
        }
        self.line.clear();
    }

    /// Lowers the quota until there are at most so many rows, or one for each place.
    fn shrink(&mut self, most: usize) {
        let mut numbers: Vec<_> = self.rows.iter().map(|row| row.0).collect();
        if numbers.len() > most {
            self.quota = (*numbers.select_nth_unstable(most).1).max(1);
            // The first row has the number zero, so each other has one to fold into.
            self.rows.dedup_by(|(number, row), (_, last)| {
                last.folded += if *number < self.quota { 0 } else { 1 + row.folded };
                *number >= self.quota
            });
        }
    }
}

impl<F: FnMut(&str) -> Option<usize>> Write for Folder<F> {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let state = &mut self.state;
        state.printed += piece.len();
        if state.line.ends_with("  # ") && !state.is_sited {
            (state.place, state.is_sited) = ((self.locate)(piece), true);
            match state.place {
                Some(_) => state.line.truncate(state.line.len() - "  # ".len()),
                None => state.line.push_str(piece),
            }
            return Ok(());
        }
        let mut rest = piece;
        while let Some(end) = rest.bytes().position(|byte| byte == b'\n') {
            state.line.push_str(&rest[..end]);
            state.end_row();
            rest = &rest[end + 1..];
            if state.rows.len() > 2 * MOST_ROWS {
                state.shrink(MOST_ROWS);
                if state.rows.len() > MOST_ROWS {
                    return Err(fmt::Error);
                }
            }
        }
        state.line.push_str(rest);
        if state.printed > MOST_PRINTED_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::fmt;

    use super::{Listing, MOST_ROWS};

    fn listing(sites: usize, rows: usize) -> Listing {
        let text = fmt::from_fn(|f| {
            writeln!(f, "fn main {{")?;
            for site in 0..sites {
                writeln!(f, "  # {}", format_args!("{site}"))?;
                (0..rows).try_for_each(|row| writeln!(f, "  %{row} = add"))?;
            }
            writeln!(f, "}}")
        });
        Listing::new("ckks", text, |site| site.parse().ok())
    }

    #[test]
    fn a_long_listing_keeps_rows_of_every_place_and_counts_the_rest() {
        let Listing { rows, cut, .. } = listing(50, 3000);
        assert!(!cut && (MOST_ROWS / 2..=MOST_ROWS).contains(&rows.len()));
        assert_eq!(rows.iter().map(|row| 1 + row.folded).sum::<usize>(), 50 * 3000 + 2);
        assert!((0..50).all(|place| rows.iter().any(|row| row.place == Some(place))));
        assert_eq!((rows[rows.len() - 1].text.as_str(), rows[rows.len() - 1].place), ("}", None));
    }

    #[test]
    fn one_with_too_many_places_stops() {
        let Listing { rows, cut, .. } = listing(100_000, 1);
        assert!(cut && rows.len() == MOST_ROWS);
    }
}
