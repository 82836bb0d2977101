//! Numbers as people write them in tables.

/// The decimal mark. The other of the two may group thousands, as may spaces and apostrophes.
#[derive(Clone, Copy, PartialEq)]
pub enum Decimal {
    Point,
    Comma,
}

/// What programs and people write where they have no number.
const MISSING: [&str; 18] = [
    "nan", "na", "n/a", "n.a.", "<na>", "#n/a", "#na", "#nv", "null", "nil", "none", "missing", "inf", "infinity", "∞",
    "?", ".", "",
];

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
    let is_grouped = match &groups[..] {
        [first, middle @ .., last] => {
            // India groups by two above the thousands.
            let all = |len| middle.iter().all(|group| group.len() == len);
            let leads = (1..=3).contains(&first.len()) && !first.starts_with('0') && !rest.contains(['e', 'E']);
            leads && last.len() == 3 && (all(3) || all(2) && first.len() < 3 && decimal == Decimal::Point)
        }
        _ => true,
    };
    (is_grouped && !rest.contains(other) && rest != ",")
        .then(|| plain(&format!("{sign}{}{}", groups.concat(), rest.replace(mark, "."))))?
}

/// Whether the cell is a number in either convention, written in digits.
pub fn is_number(cell: &str) -> bool {
    cell.contains(|c: char| c.is_ascii_digit())
        && parse(cell, Decimal::Point).or_else(|| parse(cell, Decimal::Comma)).is_some()
}

/// Whether the cell stands for no number: a word for that, a dash, or a spreadsheet's error such as `#DIV/0!`.
pub fn is_missing(cell: &str) -> bool {
    let bare = cell.trim_start_matches(['-', '+', '\u{2013}', '\u{2014}', '\u{2212}']);
    let is_rule = bare.is_empty() && cell.chars().count() > 2;
    let is_error = cell.starts_with('#') && cell.ends_with(['!', '?']) && !cell.contains(' ');
    is_error || !is_rule && MISSING.iter().any(|word| bare.eq_ignore_ascii_case(word))
}

/// Whether it says that a value is unknown. An infinity and a spreadsheet's error say more.
pub fn is_blank(cell: &str) -> bool {
    is_missing(cell) && !cell.ends_with(['!', '∞']) && !cell.to_ascii_lowercase().contains("inf")
}

/// Whether the cell was meant as a value, however badly it is spelt: it has digits and no word, or stands for a value.
pub fn looks_numeric(cell: &str) -> bool {
    let starts_with_digit = cell.trim_start_matches(['-', '+', '.']).starts_with(char::is_numeric);
    let letters = cell.chars().filter(|c| c.is_alphabetic()).count();
    let is_misspelt = cell.contains(char::is_numeric) && letters <= usize::from(starts_with_digit);
    is_misspelt || is_number(cell) || is_missing(cell) || parse(cell, Decimal::Point).is_some()
}

/// The number in a cell such as `about 3.5` or `12kg`. A year is none, since titles and names have those.
pub fn annotated(cell: &str) -> Option<&str> {
    let number = cell.trim_matches(|c: char| !c.is_ascii_digit());
    let is_year = number.parse().is_ok_and(|year: u32| (1900..2100).contains(&year));
    (cell.split_whitespace().count() <= 2 && is_number(number) && !is_year).then_some(number)
}
