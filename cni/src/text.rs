//! Text as people save it, and text that is safe to show.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::{Code, Error, IoContext, Result};

/// The most that is read from standard input, a delegate or an operator's file.
pub const MAX_BYTES: u64 = 16 << 20;

/// Reads to the end, and refuses more than [`MAX_BYTES`] without reading the rest.
pub fn read(source: impl Read) -> Result<String> {
    let mut bytes = Vec::with_capacity(4096);
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::new(
            Code::UNDECODABLE,
            "the input is larger than 16 MiB; make it smaller",
        ));
    }
    Ok(decode(&bytes))
}

/// Opens a file for reading. A FIFO in its place cannot hang the caller.
pub fn open(path: &Path) -> std::io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
}

/// Reads an operator's file. `None` means that it does not exist.
pub fn read_file(path: &Path) -> Result<Option<String>> {
    match open(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        opened => read(opened.on("read", path)?)
            .map(Some)
            .map_err(|error| error.within(path.display())),
    }
}

/// Decodes UTF-8, or UTF-16 with a byte order mark. Invalid bytes are replaced, as Go does.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &rest
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(unit)
                .collect::<Vec<_>>(),
        )
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

/// The lines that are not blank, trimmed and numbered from 1, whatever ends them.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let all = text.lines().flat_map(|line| line.split('\r'));
    (1..)
        .zip(all.map(str::trim))
        .filter(|(_, line)| !line.is_empty())
}

/// Whether a character could move a terminal's cursor, start a line or reorder text.
pub fn steers_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes the characters that [`steers_terminal`] names.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if steers_terminal(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Quotes a value for an error message, cut to a length that a log can hold.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_order_marks_and_line_ends_do_not_change_the_lines() {
        for saved in [
            &b"\xef\xbb\xbfa\r\n\r\nb"[..],
            b"a\r\rb\r",
            b"\xff\xfea\0\n\0\n\0b\0",
        ] {
            assert_eq!(
                lines(&decode(saved)).collect::<Vec<_>>(),
                [(1, "a"), (3, "b")]
            );
        }
    }

    #[test]
    fn endless_input_is_refused() {
        assert_eq!(
            read(std::io::repeat(b' ')).unwrap_err().code,
            Code::UNDECODABLE
        );
    }

    #[test]
    fn escapes_and_line_breaks_are_shown_not_obeyed() {
        assert_eq!(printable("a\x1b[2J\né"), "a\\u{1b}[2J\\né");
    }
}
