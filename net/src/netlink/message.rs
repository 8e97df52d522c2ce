//! Netlink messages: splitting a datagram into them, and appending one to a datagram.

use std::io;

use nix::errno::Errno;
use rtnetlink::packet_core::{
    NLM_F_ACK_TLVS, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer,
};

use crate::attr::{ALIGNMENT, Reader};
use crate::error::refusal;

/// The size of `struct nlmsghdr`.
pub(super) const HEADER_LENGTH: usize = 16;
const ERROR_CODE_LENGTH: usize = size_of::<i32>();
const NLMSGERR_ATTR_MSG: u16 = 1;
/// The kernel knows the sender from its socket, so a request need not name it.
const NO_PORT_ID: u32 = 0;

pub(crate) struct Message<'a> {
    kind: u16,
    flags: u16,
    pub sequence: u32,
    pub payload: &'a [u8],
}

impl Message<'_> {
    /// Whether this is an acknowledgement or the end of a dump.
    pub fn is_last(&self) -> bool {
        matches!(self.kind, NLMSG_ERROR | NLMSG_DONE)
    }

    /// Whether the kernel's tables changed during the dump that this is part of.
    pub fn is_of_interrupted_dump(&self) -> bool {
        self.flags & NLM_F_DUMP_INTR != 0
    }

    /// The error that an acknowledgement, or the end of a dump, carries.
    pub fn status(&self) -> io::Result<()> {
        if !self.is_last() {
            return Ok(());
        }
        match Reader(self.payload).i32() {
            Some(code) if code < 0 => {
                let errno = Errno::from_raw(code.saturating_neg());
                Err(refusal(errno, self.explanation()))
            }
            _ => Ok(()),
        }
    }

    /// The kernel's own words for an error, if it gave any.
    fn explanation(&self) -> Option<String> {
        if self.flags & NLM_F_ACK_TLVS == 0 {
            return None;
        }
        // An acknowledgement repeats the request's header before its attributes.
        let start = if self.kind == NLMSG_ERROR {
            ERROR_CODE_LENGTH + HEADER_LENGTH
        } else {
            ERROR_CODE_LENGTH
        };
        let attributes = Reader::after(start, self.payload);
        Some(attributes.get(NLMSGERR_ATTR_MSG)?.text())
    }
}

/// The messages of one datagram, up to the first that is malformed.
pub(crate) fn messages(datagram: &[u8]) -> impl Iterator<Item = Message<'_>> {
    let mut rest = datagram;
    std::iter::from_fn(move || {
        let header = NetlinkBuffer::new_checked(rest).ok()?;
        let length = header.length() as usize;
        let payload = rest.get(HEADER_LENGTH..length)?;
        let next = length.next_multiple_of(ALIGNMENT);
        rest = rest.get(next..).unwrap_or_default();
        Some(Message {
            kind: header.message_type(),
            flags: header.flags(),
            sequence: header.sequence_number(),
            payload,
        })
    })
}

/// Appends one request to a datagram.
pub(crate) fn frame(datagram: &mut Vec<u8>, kind: u16, flags: u16, sequence: u32, payload: &[u8]) {
    let length = (HEADER_LENGTH + payload.len()) as u32;
    datagram.extend(length.to_ne_bytes());
    datagram.extend(kind.to_ne_bytes());
    datagram.extend((flags | NLM_F_REQUEST).to_ne_bytes());
    datagram.extend(sequence.to_ne_bytes());
    datagram.extend(NO_PORT_ID.to_ne_bytes());
    datagram.extend(payload);
}
