//! Closing a socket without waiting for the kernel.
//!
//! The last close of an nftables socket waits about 10 ms after a deletion, until no packet can be
//! using what was deleted. Nothing needs that wait. So the socket is sent over a pair of Unix sockets,
//! along with the receiving one. Once all are closed, nobody can receive the message, and the kernel's
//! collector of such cycles does the last close. No process and no socket is left.

use std::io::IoSlice;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

/// The caller closes `socket` before it drops what this returns. If this fails, that close only waits.
pub(crate) fn leave_last_close_to_the_kernel(socket: RawFd) -> Option<[UnixDatagram; 2]> {
    let (sender, receiver) = UnixDatagram::pair().ok()?;
    let descriptors = [socket, receiver.as_raw_fd()];
    sendmsg::<()>(
        sender.as_raw_fd(),
        &[IoSlice::new(&[0])],
        &[ControlMessage::ScmRights(&descriptors)],
        MsgFlags::MSG_DONTWAIT,
        None,
    )
    .ok()?;
    Some([receiver, sender])
}
