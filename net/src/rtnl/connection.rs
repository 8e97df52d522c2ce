//! The connection to one namespace, and waiting for a change in it.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};
use rtnetlink::sys::protocols::NETLINK_ROUTE;

use crate::namespace::Namespace;
use crate::netlink::Socket;

/// The kernel does not announce every change, so a wait also looks again after this long.
const RECHECK_MILLISECONDS: u128 = 20;
const EVENT_GROUPS: [u32; 4] = [
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_IPV6_IFADDR,
    libc::RTNLGRP_IPV6_ROUTE,
    libc::RTNLGRP_NSID,
];

/// A connection to one namespace.
pub struct Rtnl {
    pub(super) socket: Socket,
    /// `None` stands for the caller's own namespace.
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

    /// Connects to another namespace. The calling thread stays in its own.
    pub fn inside(namespace: &Namespace) -> io::Result<Rtnl> {
        let mut rtnl = namespace.enter(Rtnl::open)??;
        rtnl.namespace = Some(namespace.clone());
        Ok(rtnl)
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
        let events = self.subscribe()?;
        while !done()? {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Ok(false);
            };
            let timeout = left.as_millis().clamp(1, RECHECK_MILLISECONDS) as u16;
            let readable = PollFd::new(events.inner.as_fd(), PollFlags::POLLIN);
            poll(&mut [readable], timeout)?;
            // The events only wake us; losing some is harmless.
            let _ = events.drain();
        }
        Ok(true)
    }

    /// Opens a second socket in the same namespace, which receives the kernel's announcements.
    fn subscribe(&self) -> io::Result<Socket> {
        let connection = match &self.namespace {
            Some(namespace) => Rtnl::inside(namespace)?,
            None => Rtnl::open()?,
        };
        let mut socket = connection.socket;
        socket.inner.bind_auto()?;
        for group in EVENT_GROUPS {
            socket.inner.add_membership(group)?;
        }
        Ok(socket)
    }
}
