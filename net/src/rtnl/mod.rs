//! rtnetlink: links, addresses, routes, neighbours, namespace ids and traffic control.

mod address;
mod bridge;
mod link;
mod neighbour;
mod nsid;
mod route;
mod tc;
mod veth;

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use netlink_packet_core::{Emitable, NLM_F_CREATE, NLM_F_EXCL};
use netlink_sys::protocols::NETLINK_ROUTE;
use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};

pub use address::{Address, NewAddress};
pub use bridge::{NewBridge, PortModes};
pub use link::{Link, LinkChange};
pub use route::Route;
pub use veth::Veth;

use crate::Namespace;
use crate::netlink::Socket;

const NEW: u16 = NLM_F_CREATE | NLM_F_EXCL;

/// A connection to one namespace.
pub struct Rtnl {
    socket: Socket,
    /// `None` is the caller's own.
    namespace: Option<Namespace>,
}

impl Rtnl {
    /// Connects to the calling thread's namespace.
    pub fn open() -> io::Result<Rtnl> {
        let socket = Socket::open(NETLINK_ROUTE)?;
        // Without this the kernel ignores the filters of a dump.
        socket.inner.set_netlink_get_strict_chk(true)?;
        Ok(Rtnl {
            socket,
            namespace: None,
        })
    }

    pub fn inside(namespace: &Namespace) -> io::Result<Rtnl> {
        Ok(Rtnl {
            namespace: Some(namespace.clone()),
            ..namespace.enter(Rtnl::open)??
        })
    }

    /// Waits until `done` holds, asking again after each change to links, IPv6 addresses and routes, or
    /// namespace ids. Returns whether it held in time.
    pub fn wait_until(
        &self,
        limit: Duration,
        mut done: impl FnMut() -> io::Result<bool>,
    ) -> io::Result<bool> {
        if done()? {
            return Ok(true);
        }
        let deadline = Instant::now() + limit;
        let mut events = self
            .namespace
            .as_ref()
            .map_or_else(Rtnl::open, Rtnl::inside)?
            .socket;
        events.inner.bind_auto()?;
        for group in [
            libc::RTNLGRP_LINK,
            libc::RTNLGRP_IPV6_IFADDR,
            libc::RTNLGRP_IPV6_ROUTE,
            libc::RTNLGRP_NSID,
        ] {
            events.inner.add_membership(group)?;
        }
        while !done()? {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Ok(false);
            };
            // Not every change is announced, so look again now and then.
            let timeout = left.as_millis().clamp(1, 20) as u16;
            poll(
                &mut [PollFd::new(events.inner.as_fd(), PollFlags::POLLIN)],
                timeout,
            )?;
            // The events only wake us; losing some is harmless.
            let _ = events.drain();
        }
        Ok(true)
    }
}

fn encode(message: &impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; message.buffer_len()];
    message.emit(&mut bytes);
    bytes
}
