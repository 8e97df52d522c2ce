//! Whether a namespace has IPsec policies.

use std::{fs, io};

use nix::libc::NETLINK_XFRM;

use crate::error::Doing;
use crate::netlink::Socket;

const XFRM_MSG_GETPOLICY: u16 = 0x15;

pub fn has_policies() -> io::Result<bool> {
    // Opening the socket would load the module, without which nobody can have made a policy.
    let sockets = fs::read_to_string("/proc/thread-self/net/netlink")?;
    let protocol = NETLINK_XFRM.to_string();
    let mut lines = sockets.lines();
    if !lines.any(|line| line.split_whitespace().nth(1) == Some(&protocol)) {
        return Ok(false);
    }
    let policies = Socket::open(NETLINK_XFRM as isize)?
        .dump(XFRM_MSG_GETPOLICY, &[], |_| Some(()))
        .doing(format_args!("list the IPsec policies"))?;
    Ok(!policies.is_empty())
}
