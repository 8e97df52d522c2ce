//! The flags and the payload of an rtnetlink request.

use rtnetlink::packet_core::{Emitable, NLM_F_CREATE, NLM_F_EXCL};

use crate::family::Family;

/// The flags of a request that creates an object, and fails with `EEXIST` if it is there already.
pub(super) const CREATE_NEW: u16 = NLM_F_CREATE | NLM_F_EXCL;

pub(super) fn encode(message: &impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; message.buffer_len()];
    message.emit(&mut bytes);
    bytes
}

/// A header of `length` bytes that names only a family, which every rtnetlink header starts with.
pub(super) fn family_header(family: Family, length: usize) -> Vec<u8> {
    let mut header = vec![family.number()];
    header.resize(length, 0);
    header
}
