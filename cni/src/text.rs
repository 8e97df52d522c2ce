//! Reading text however an editor saved it, and making text safe to show.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::error::{Code, Error, IoContext, Result};

/// The most that is read from standard input, a delegate or an operator's file.
pub const MAX_BYTES: u64 = 16 * 1024 * 1024;

/// Most configs fit in this, and so take one read.
const BUFFER_BYTES: usize = 4096;
const MAX_QUOTED_CHARS: usize = 80;

// The byte order marks.
const UTF8_MARK: &[u8] = &[0xef, 0xbb, 0xbf];
const UTF16_LITTLE_ENDIAN_MARK: &[u8] = &[0xff, 0xfe];
const UTF16_BIG_ENDIAN_MARK: &[u8] = &[0xfe, 0xff];

/// Reads to the end, and refuses more than [`MAX_BYTES`] without reading the rest.
pub fn read(source: impl Read) -> Result<String> {
    let mut bytes = Vec::with_capacity(BUFFER_BYTES);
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
pub fn open(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
}

/// Reads an operator's file. `None` means that it does not exist.
pub fn read_file(path: &Path) -> Result<Option<String>> {
    let file = match open(path) {
        Ok(file) => file,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error).on("read", path),
    };
    let contents = read(file).map_err(|error| error.within(path.display()))?;
    Ok(Some(contents))
}

/// Decodes UTF-8, or UTF-16 with a byte order mark. Invalid bytes are replaced, as Go does.
pub fn decode(bytes: &[u8]) -> String {
    if let Some(rest) = bytes.strip_prefix(UTF16_LITTLE_ENDIAN_MARK) {
        return decode_utf16(rest, u16::from_le_bytes);
    }
    if let Some(rest) = bytes.strip_prefix(UTF16_BIG_ENDIAN_MARK) {
        return decode_utf16(rest, u16::from_be_bytes);
    }
    let rest = bytes.strip_prefix(UTF8_MARK).unwrap_or(bytes);
    String::from_utf8_lossy(rest).into_owned()
}

fn decode_utf16(bytes: &[u8], to_code_unit: fn([u8; 2]) -> u16) -> String {
    let (pairs, _odd_byte) = bytes.as_chunks();
    let code_units: Vec<u16> = pairs.iter().copied().map(to_code_unit).collect();
    String::from_utf16_lossy(&code_units)
}

/// `1 pod`, `2 pods`.
pub fn counted(count: usize, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// The lines that are not blank, trimmed, each with its number from 1. A line may end in `\n`,
/// `\r\n` or `\r`.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let all_lines = text.lines().flat_map(|line| line.split('\r'));
    all_lines
        .enumerate()
        .map(|(index, line)| (index + 1, line.trim()))
        .filter(|(_number, line)| !line.is_empty())
}

/// Whether a character could move a terminal's cursor, start a line or reorder text.
pub fn steers_terminal(c: char) -> bool {
    let is_line_or_paragraph_separator = matches!(c, '\u{2028}' | '\u{2029}');
    let sets_direction =
        matches!(c, '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || is_line_or_paragraph_separator || sets_direction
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
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Quotes a word, if it needs that, for a command that the operator will paste into a shell.
pub fn shell_word(word: impl AsRef<Path>) -> String {
    let word = word.as_ref().to_string_lossy();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/_.-:=".contains(c);
    if word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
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
