//! Lists and shell words, as they appear in a sentence.

use std::fmt::Display;

pub const FIX_COMMAND: &str = "cleat doctor --fix";

/// How many items a line names before it only counts the rest.
const MOST_NAMED: usize = 4;

/// `a, b, c, d and 3 more`.
pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(MOST_NAMED);
    let names: Vec<String> = first.map(|item| item.to_string()).collect();
    let named = names.join(", ");
    match items.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
