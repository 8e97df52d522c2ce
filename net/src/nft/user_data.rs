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
    let text = &comment.as_bytes()[..comment.len().min(MAX_COMMENT_LENGTH)];
    let length_with_nul = text.len() as u8 + 1;
    [&[TYPE_COMMENT, length_with_nul], text, &[0]].concat()
}

/// The user data of a set, which tells `nft list` that the key is in host byte order.
pub(super) fn key_in_host_byte_order() -> Vec<u8> {
    let value = HOST_BYTE_ORDER.to_ne_bytes();
    [&[TYPE_KEY_BYTE_ORDER, value.len() as u8], &value[..]].concat()
}
