//! Writing to standard output and standard error.

use std::fmt::Display;
use std::io::{self, Write};

use cleat_cni::text;

use super::style::Style;

/// Prints the bytes as they are. A failure, such as a closed pipe, is ignored.
pub fn print(bytes: &[u8]) {
    let _ = io::stdout().write_all(bytes);
}

/// Prints one line, and escapes whatever in it could steer a terminal.
pub fn say(line: impl Display) {
    let line = text::printable(&line.to_string());
    print(format!("{line}\n").as_bytes());
}

/// Prints a line that begins with a word in colour.
pub fn announce(style: Style, word: &str, rest: impl Display) {
    print(style.apply(word).as_bytes());
    say(rest);
}

/// Prints one line on standard error.
pub fn complain(line: impl Display) {
    let line = text::printable(&line.to_string());
    let _ = writeln!(io::stderr(), "cleat: {line}");
}
