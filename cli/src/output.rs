//! Standard output. A closed pipe is no error.

use std::io::{self, Write};

pub fn print(bytes: &[u8]) {
    let _ = io::stdout().write_all(bytes);
}

pub fn say(line: impl std::fmt::Display) {
    print(format!("{line}\n").as_bytes());
}
