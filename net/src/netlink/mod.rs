//! Netlink's framing, and a blocking socket.

mod message;
mod socket;

pub(crate) use message::{frame, messages};
pub(crate) use socket::Socket;
