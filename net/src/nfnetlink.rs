//! The header that starts every netfilter message: `struct nfgenmsg` of linux/netfilter/nfnetlink.h.

use crate::attr::{Reader, Writer};

const HEADER_LENGTH: usize = 4;
const NFNETLINK_V0: u8 = 0;

/// The family of a message that is about all families.
pub(crate) const NFPROTO_UNSPEC: u8 = 0;

/// Starts a message about one of netfilter's families.
pub(crate) fn message(family: u8) -> Writer {
    Writer(vec![family, NFNETLINK_V0, 0, 0])
}

/// The payload of the messages that begin and end a transaction in a subsystem.
pub(crate) fn batch_boundary(subsystem: u16) -> [u8; HEADER_LENGTH] {
    let [high, low] = subsystem.to_be_bytes();
    [NFPROTO_UNSPEC, NFNETLINK_V0, high, low]
}

/// The attributes of a reply.
pub(crate) fn attributes(payload: &[u8]) -> Reader<'_> {
    Reader::after(HEADER_LENGTH, payload)
}

/// The type of a netlink message: the subsystem in the high byte, and its command in the low one.
pub(crate) const fn message_type(subsystem: u16, command: u16) -> u16 {
    subsystem << 8 | command
}
