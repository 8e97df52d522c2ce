//! Creating an ifb link.

use std::io;

use nix::libc::RTM_NEWLINK;
use rtnetlink::LinkIfb;

use super::connection::Rtnl;
use super::request::{CREATE_NEW, encode};
use crate::error::Doing;

impl Rtnl {
    /// Creates an intermediate functional block, which lets a qdisc shape incoming traffic.
    pub fn add_ifb(&self, name: &str, mtu: u32) -> io::Result<()> {
        let request = LinkIfb::new(name).mtu(mtu).up().build();
        self.socket
            .change(RTM_NEWLINK, CREATE_NEW, &encode(&request))
            .doing(format_args!("create the ifb link {name}"))
    }
}
