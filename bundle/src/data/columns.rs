//! The names of an input's columns, by which a table's are found.

use std::collections::{BTreeMap, HashSet};

use super::quoted;

/// For each input that has them, a name for each place on its last axis.
pub type Columns = BTreeMap<String, Vec<String>>;

pub fn check_columns(names: &[String], shape: &[usize]) -> Result<(), String> {
    let width = shape.last().copied().unwrap_or(1);
    if names.len() != width {
        return Err(format!("the input has {width} column(s), and there are {} name(s)", names.len()));
    }
    let mut seen = HashSet::new();
    for name in names {
        if name.trim().is_empty() || name.contains(char::is_control) {
            return Err("a column's name is empty, or has a control character".into());
        }
        if !seen.insert(name.trim()) {
            return Err(format!("two columns are named {}", quoted(name)));
        }
    }
    Ok(())
}
