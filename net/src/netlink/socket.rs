//! A blocking netlink socket. The kernel answers within the send, so nothing here needs an event loop.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSliceMut};
use std::ops::ControlFlow;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc::MSG_DONTWAIT;
use nix::sys::socket::{MsgFlags, MultiHeaders, getsockopt, recvmmsg, setsockopt, sockopt};
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_DUMP};
use rtnetlink::sys;

use super::message::{HEADER_LENGTH, frame, messages};
use crate::error::{Doing, errno, refusal};

/// A dump is repeated when the kernel's tables changed under it.
const DUMP_ATTEMPTS: usize = 200;
const RECEIVE_BUFFER_SIZE: usize = 64 * 1024;
/// The room for each reply to [`Socket::get_several`].
const SMALL_REPLY_SIZE: usize = 1024;
/// The part of the send buffer that is left for the kernel's overhead and for a transaction's boundaries.
const SEND_BUFFER_MARGIN: usize = 1024;

/// Whether the replies to a request show the kernel's tables as they were at one moment.
#[derive(PartialEq)]
enum Snapshot {
    Consistent,
    Interrupted,
}

pub(crate) struct Socket {
    pub inner: sys::Socket,
    sequence: Cell<u32>,
    buffer: RefCell<Vec<u8>>,
}

impl Socket {
    /// Opens a socket in the calling thread's network namespace, where it then stays.
    pub fn open(protocol: isize) -> io::Result<Socket> {
        let inner = sys::Socket::new(protocol).doing(format_args!("open a netlink socket"))?;
        // An error then comes without a copy of the request's payload, and with the kernel's explanation.
        inner.set_cap_ack(true)?;
        inner.set_ext_ack(true)?;
        Ok(Socket {
            inner,
            sequence: Cell::new(0),
            buffer: RefCell::new(Vec::with_capacity(RECEIVE_BUFFER_SIZE)),
        })
    }

    /// Asks for a change and waits for its acknowledgement.
    pub fn change(&self, kind: u16, flags: u16, payload: &[u8]) -> io::Result<()> {
        self.exchange(kind, flags | NLM_F_ACK, payload, &mut |_| {
            ControlFlow::Continue(())
        })?;
        Ok(())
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
            ControlFlow::Break(())
        })?;
        answer.ok_or_else(|| refusal(Errno::EBADMSG, None))
    }

    /// Asks for `count` small objects in one request. The kernel sends a reply for each, until it
    /// refuses one. Those before that are given to `receive` all the same.
    pub fn get_several(
        &self,
        kind: u16,
        payload: &[u8],
        count: usize,
        mut receive: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        let sequence = self.request(kind, 0, payload)?;
        let mut buffer = self.buffer.borrow_mut();
        buffer.resize(count * SMALL_REPLY_SIZE, 0);
        let rooms = buffer.chunks_mut(SMALL_REPLY_SIZE);
        let mut rooms: Vec<_> = rooms.map(|room| [IoSliceMut::new(room)]).collect();
        let mut headers = MultiHeaders::<()>::preallocate(count, None);
        let socket = self.inner.as_raw_fd();
        let mut answered = 0;
        for reply in recvmmsg(
            socket,
            &mut headers,
            &mut rooms,
            MsgFlags::MSG_DONTWAIT,
            None,
        )? {
            for message in reply.iovs().flat_map(messages) {
                if message.sequence == sequence {
                    message.status()?;
                    receive(message.payload);
                    answered += 1;
                }
            }
        }
        if answered < count {
            return Err(refusal(Errno::EBADMSG, None));
        }
        Ok(())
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
            let snapshot = self.exchange(kind, NLM_F_DUMP, payload, &mut |reply| {
                if let Some(object) = parse(reply) {
                    found.push(object);
                }
                ControlFlow::Continue(())
            })?;
            if snapshot == Snapshot::Consistent {
                return Ok(found);
            }
        }
        Err(io::Error::new(
            io::ErrorKind::TimedOut,
            "the kernel's tables keep changing; try again",
        ))
    }

    /// Sends a request, and returns the number that its replies carry.
    fn request(&self, kind: u16, flags: u16, payload: &[u8]) -> io::Result<u32> {
        let sequence = self.sequence.get().wrapping_add(1);
        self.sequence.set(sequence);
        let mut datagram = Vec::with_capacity(HEADER_LENGTH + payload.len());
        frame(&mut datagram, kind, flags, sequence, payload);
        self.inner.send(&datagram, 0)?;
        Ok(sequence)
    }

    /// Sends a request, and gives each reply to `receive` until it breaks or the kernel ends the exchange.
    fn exchange(
        &self,
        kind: u16,
        flags: u16,
        payload: &[u8],
        receive: &mut dyn FnMut(&[u8]) -> ControlFlow<()>,
    ) -> io::Result<Snapshot> {
        let sequence = self.request(kind, flags, payload)?;
        let mut buffer = self.buffer.borrow_mut();
        let mut snapshot = Snapshot::Consistent;
        loop {
            buffer.clear();
            self.inner.recv(&mut *buffer, 0)?;
            for message in messages(&buffer) {
                if message.sequence != sequence {
                    continue;
                }
                if message.is_of_interrupted_dump() {
                    snapshot = Snapshot::Interrupted;
                }
                if message.is_last() || receive(message.payload).is_break() {
                    message.status()?;
                    return Ok(snapshot);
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
        let mut buffer = self.buffer.borrow_mut();
        let mut status = Ok(());
        let mut overflow = Ok(());
        loop {
            buffer.clear();
            let received = match self.inner.recv(&mut *buffer, MSG_DONTWAIT) {
                Ok(_) => first_refusal(&buffer),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return status.and(overflow);
                }
                // The queue overflowed. What did fit is still in it, and says more.
                Err(error) if errno(&error) == Some(Errno::ENOBUFS) => {
                    overflow = Err(error);
                    continue;
                }
                Err(error) => return Err(error),
            };
            if status.is_ok() {
                status = received;
            }
        }
    }

    /// Makes room for a datagram of `size` bytes, and returns the largest that can now be sent.
    pub fn reserve(&self, size: usize) -> io::Result<usize> {
        // Forcing needs privilege in the first user namespace.
        if setsockopt(&self.inner, sockopt::SndBufForce, &size).is_err() {
            setsockopt(&self.inner, sockopt::SndBuf, &size)?;
        }
        let granted = getsockopt(&self.inner, sockopt::SndBuf)?;
        Ok(granted.saturating_sub(SEND_BUFFER_MARGIN))
    }
}

fn first_refusal(datagram: &[u8]) -> io::Result<()> {
    for message in messages(datagram) {
        message.status()?;
    }
    Ok(())
}
