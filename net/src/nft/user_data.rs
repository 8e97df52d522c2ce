//! The notes that `nft` keeps in an object's user data. Each is a type, a length and a value.

use crate::attr::Reader;

const TYPE_COMMENT: u8 = 0;
const TYPE_KEY_BYTE_ORDER: u8 = 0;
const HOST_BYTE_ORDER: u32 = 1;
const MAX_COMMENT_LENGTH: usize = 127;

/// The comment of a rule or an element, which `nft` puts first. It is empty if there is none.
pub(crate) fn read_comment(user_data: Option<Reader>) -> String {
    match user_data {
        Some(Reader([TYPE_COMMENT, _length, text @ ..])) => Reader(text).text(),
        _ => String::new(),
    }
}

/// The user data of a rule or an element. A comment that is too long is cut.
pub(super) fn comment(comment: &str) -> Vec<u8> {
    let mut text = comment.as_bytes().to_vec();
    text.truncate(MAX_COMMENT_LENGTH);
    text.push(0);
    note(TYPE_COMMENT, &text)
}

/// The user data of a set, which tells `nft list` that the key is in host byte order.
pub(super) fn key_in_host_byte_order() -> Vec<u8> {
    note(TYPE_KEY_BYTE_ORDER, &HOST_BYTE_ORDER.to_ne_bytes())
}

fn note(kind: u8, value: &[u8]) -> Vec<u8> {
    [&[kind, value.len() as u8], value].concat()
}
