//! Netlink's framing, and a blocking socket.

mod handover;
mod message;
mod socket;

pub(crate) use handover::leave_last_close_to_the_kernel;
pub(crate) use message::{frame, messages};
pub(crate) use socket::Socket;
