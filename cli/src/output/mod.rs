//! What the commands print. A closed pipe is no error, and no text from the node can steer the terminal.

mod table;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use cleat_cni::text;
use serde_json::Value;

pub use table::Table;

/// Of every `--json` document. Keys may be added without changing it.
const JSON_FORMAT: u32 = 1;
/// How many items a line names before it only counts the rest.
const NAMED: usize = 4;

#[derive(Clone, Copy)]
pub enum Style {
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

pub fn print(bytes: &[u8]) {
    let _ = io::stdout().write_all(bytes);
}

pub fn say(line: impl Display) {
    print(format!("{}\n", text::printable(&line.to_string())).as_bytes());
}

/// A line that begins with a word in colour.
pub fn announce(style: Style, word: &str, rest: impl Display) {
    print(styled(style, word).as_bytes());
    say(rest);
}

pub fn complain(line: impl Display) {
    let _ = writeln!(
        io::stderr(),
        "cleat: {}",
        text::printable(&line.to_string())
    );
}

fn styled(style: Style, text: &str) -> String {
    let set = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    if io::stdout().is_terminal()
        && set("NO_COLOR").is_none()
        && set("TERM").as_deref() != Some("dumb")
    {
        format!("\x1b[{}m{text}\x1b[0m", style as u8)
    } else {
        text.into()
    }
}

/// JSON allows some characters in a string that a terminal obeys, so those are escaped too.
pub fn json(value: &Value) {
    let mut shown = String::new();
    for c in format!("{value:#}\n").chars() {
        if c != '\n' && text::steers_terminal(c) {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    print(shown.as_bytes());
}

/// Prints a command's `--json` object, with its format.
pub fn document(mut object: Value) {
    object["format"] = JSON_FORMAT.into();
    json(&object);
}

/// `a, b, c, d and 3 more`.
pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let named = items
        .by_ref()
        .take(NAMED)
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ");
    match items.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// `1 pod`, `2 pods`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A word for a command that the operator will paste into a shell.
pub fn shell_word(word: impl AsRef<Path>) -> String {
    let word = word.as_ref().to_string_lossy();
    if word
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/_.-:=".contains(c))
    {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
