//! Numbers as people write them in tables.

/// The decimal mark. The other of the two may group thousands, as may spaces and apostrophes.
#[derive(Clone, Copy, PartialEq)]
pub enum Decimal {
    Point,
    Comma,
}

/// The cell's value, if it is a finite number in that convention.
pub fn parse(cell: &str, decimal: Decimal) -> Option<f64> {
    let (mark, other) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    let plain = |text: &str| text.parse().ok().filter(|value: &f64| value.is_finite());
    if let Some(value) = plain(cell).filter(|_| !cell.contains(other)) {
        return Some(value);
    }
    if let Some(value) = ["false", "true"].iter().position(|word| cell.eq_ignore_ascii_case(word)) {
        return Some(value as f64);
    }
    let cell = cell.replace('\u{2212}', "-");
    let (sign, unsigned) = cell.split_at(usize::from(cell.starts_with(['-', '+'])));
    let (whole, rest) = unsigned.split_at(unsigned.find([mark, 'e', 'E']).unwrap_or(unsigned.len()));
    let groups: Vec<_> = whole.split([other, ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}']).collect();
    let (first, later) = groups.split_first()?;
    let leads = (1..=3).contains(&first.len()) && !first.starts_with('0') && !rest.contains(['e', 'E']);
    let grouped = later.is_empty() || (leads && later.iter().all(|group| group.len() == 3));
    (grouped && !rest.contains(other))
        .then(|| plain(&format!("{sign}{}{}", groups.concat(), rest.replace(mark, "."))))?
}

/// Whether the cell is a number in either convention, or stands for a missing one.
pub fn is_value(cell: &str) -> bool {
    const MISSING: [&str; 10] = ["nan", "na", "n/a", "#n/a", "null", "none", "inf", "-inf", "infinity", "?"];
    parse(cell, Decimal::Point).or_else(|| parse(cell, Decimal::Comma)).is_some()
        || MISSING.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// Whether the cell was meant as a number, however badly it is spelt: it has digits, and no word.
pub fn looks_numeric(cell: &str) -> bool {
    let starts_with_digit = cell.trim_start_matches(['-', '+', '.']).starts_with(|c: char| c.is_ascii_digit());
    let letters = cell.chars().filter(|c| c.is_alphabetic()).count();
    is_value(cell) || (cell.contains(|c: char| c.is_ascii_digit()) && letters <= usize::from(starts_with_digit))
}
