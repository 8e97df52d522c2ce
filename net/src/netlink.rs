//! A blocking netlink socket. The kernel answers within the send, so nothing here needs an event loop.

use std::cell::{Cell, RefCell};
use std::io;

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_ACK_TLVS, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR,
    NetlinkBuffer,
};
use nix::errno::Errno;
use nix::libc::MSG_DONTWAIT;
use nix::sys::socket::{getsockopt, setsockopt, sockopt};

use crate::attr::Reader;
use crate::error::{Doing, refusal};

const HEADER: usize = 16;
const NLMSGERR_ATTR_MSG: u16 = 1;
/// A dump is repeated when the kernel's tables changed under it.
const DUMP_ATTEMPTS: usize = 200;

pub(crate) struct Message<'a> {
    kind: u16,
    flags: u16,
    sequence: u32,
    pub payload: &'a [u8],
}

impl Message<'_> {
    fn is_last(&self) -> bool {
        matches!(self.kind, NLMSG_ERROR | NLMSG_DONE)
    }

    /// The error that an acknowledgement, or the end of a dump, carries.
    pub fn status(&self) -> io::Result<()> {
        let Some(code) = Reader(self.payload)
            .i32()
            .filter(|code| self.is_last() && *code < 0)
        else {
            return Ok(());
        };
        // An acknowledgement repeats the request's header before its attributes.
        let attributes = Reader::after(
            if self.kind == NLMSG_ERROR {
                4 + HEADER
            } else {
                4
            },
            self.payload,
        );
        let explanation = attributes
            .get(NLMSGERR_ATTR_MSG)
            .filter(|_| self.flags & NLM_F_ACK_TLVS != 0);
        Err(refusal(
            Errno::from_raw(code.saturating_neg()),
            explanation.map(Reader::text),
        ))
    }
}

/// The messages of one datagram.
pub(crate) fn messages(mut rest: &[u8]) -> impl Iterator<Item = Message<'_>> {
    std::iter::from_fn(move || {
        let header = NetlinkBuffer::new_checked(rest).ok()?;
        let length = header.length() as usize;
        let payload = rest.get(HEADER..length)?;
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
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
    datagram.extend(((HEADER + payload.len()) as u32).to_ne_bytes());
    datagram.extend(kind.to_ne_bytes());
    datagram.extend((flags | NLM_F_REQUEST).to_ne_bytes());
    datagram.extend(sequence.to_ne_bytes());
    datagram.extend([0; 4]);
    datagram.extend(payload);
}

pub(crate) struct Socket {
    pub inner: netlink_sys::Socket,
    sequence: Cell<u32>,
    buffer: RefCell<Vec<u8>>,
}

impl Socket {
    /// Opens a socket in the calling thread's network namespace, where it then stays.
    pub fn open(protocol: isize) -> io::Result<Socket> {
        let inner =
            netlink_sys::Socket::new(protocol).doing(format_args!("open a netlink socket"))?;
        inner.set_cap_ack(true)?;
        inner.set_ext_ack(true)?;
        Ok(Socket {
            inner,
            sequence: Cell::new(0),
            buffer: RefCell::new(Vec::with_capacity(64 << 10)),
        })
    }

    /// Asks for a change and waits for its acknowledgement.
    pub fn change(&self, kind: u16, flags: u16, payload: &[u8]) -> io::Result<()> {
        self.exchange(kind, flags | NLM_F_ACK, payload, &mut |_| false)
            .map(drop)
    }

    /// Asks for one object.
    pub fn get<T>(
        &self,
        kind: u16,
        payload: &[u8],
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<T> {
        let mut answer = None;
        self.exchange(kind, 0, payload, &mut |reply| {
            answer = parse(reply);
            true
        })?;
        answer.ok_or_else(|| refusal(Errno::EBADMSG, None))
    }

    /// Asks for all objects of a kind, and keeps those that `parse` returns.
    pub fn dump<T>(
        &self,
        kind: u16,
        payload: &[u8],
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        for _ in 0..DUMP_ATTEMPTS {
            let mut found = Vec::new();
            let consistent = self.exchange(kind, NLM_F_DUMP, payload, &mut |reply| {
                found.extend(parse(reply));
                false
            })?;
            if consistent {
                return Ok(found);
            }
        }
        Err(io::Error::new(
            io::ErrorKind::TimedOut,
            "the kernel's tables keep changing; try again",
        ))
    }

    /// Gives each reply to `receive` until it returns true or the kernel ends the exchange. Returns whether
    /// the replies are one consistent view.
    fn exchange(
        &self,
        kind: u16,
        flags: u16,
        payload: &[u8],
        receive: &mut dyn FnMut(&[u8]) -> bool,
    ) -> io::Result<bool> {
        let sequence = self.sequence.get().wrapping_add(1);
        self.sequence.set(sequence);
        let mut datagram = Vec::with_capacity(HEADER + payload.len());
        frame(&mut datagram, kind, flags, sequence, payload);
        self.inner.send(&datagram, 0)?;
        let (mut buffer, mut consistent) = (self.buffer.borrow_mut(), true);
        loop {
            buffer.clear();
            self.inner.recv(&mut *buffer, 0)?;
            for message in messages(&buffer).filter(|message| message.sequence == sequence) {
                consistent &= message.flags & NLM_F_DUMP_INTR == 0;
                if message.is_last() || receive(message.payload) {
                    return message.status().map(|()| consistent);
                }
            }
        }
    }

    /// Sends framed requests that ask for no acknowledgement, and returns the first refusal.
    pub fn send_all(&self, datagram: &[u8]) -> io::Result<()> {
        self.inner.send(datagram, 0)?;
        self.drain()
    }

    /// Empties the receive queue, and returns the first error in it.
    pub fn drain(&self) -> io::Result<()> {
        let (mut buffer, mut status) = (self.buffer.borrow_mut(), Ok(()));
        loop {
            buffer.clear();
            match self.inner.recv(&mut *buffer, MSG_DONTWAIT) {
                Ok(_) => {
                    status = status.and(messages(&buffer).try_for_each(|message| message.status()))
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return status,
                Err(error) if error.raw_os_error() == Some(Errno::ENOBUFS as i32) => {
                    status = status.and(Err(error))
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Makes room for a datagram of `size` bytes, and returns the largest that can now be sent.
    pub fn reserve(&self, size: usize) -> io::Result<usize> {
        // Forcing needs privilege in the first user namespace.
        setsockopt(&self.inner, sockopt::SndBufForce, &size)
            .or_else(|_| setsockopt(&self.inner, sockopt::SndBuf, &size))?;
        Ok(getsockopt(&self.inner, sockopt::SndBuf)?.saturating_sub(1024))
    }
}
