//! Looking from a link on the node into the namespace that it leads to.

use std::io;

use cleat_cni::{Cidr, Result};
use cleat_net::rtnl::Link;
use cleat_net::{Errno, Tolerate};

use crate::node::Node;

/// What lies at the other end of a link.
#[derive(Clone, Debug, PartialEq)]
pub enum FarEnd {
    /// The link is no veth into a namespace in which a plugin could have put a pod.
    NoPod,
    /// A namespace that the kernel is destroying.
    Dying,
    /// A pod, with the global addresses of its interface. VM and gVisor runtimes take them off it.
    Pod(Vec<Cidr>),
}

impl FarEnd {
    pub fn of(node: &Node, link: &Link) -> Result<FarEnd> {
        let Some(nsid) = link.peer_nsid else {
            return Ok(FarEnd::NoPod);
        };
        if !link.is_veth() {
            return Ok(FarEnd::NoPod);
        }
        if nsid < 0 {
            return Ok(FarEnd::Dying);
        }
        let Some(answer) = unless_forbidden(node, node.rtnl()?.addresses_in(nsid))? else {
            return Ok(FarEnd::NoPod);
        };
        let Some(all_addresses) = answer else {
            return Ok(FarEnd::Dying);
        };
        let mut addresses = Vec::new();
        for address in all_addresses {
            if address.global && Some(address.link) == link.peer {
                addresses.push(Cidr(address.network));
            }
        }
        Ok(FarEnd::Pod(addresses))
    }
}

/// Turns a refusal to look into another namespace into `None`, if we are the node's root.
///
/// Under rootless podman, or on a node that is an unprivileged container, even root may not look
/// into the machine's own namespace, and no pod of this node is there. For a lesser user the
/// refusal stays an error.
pub(super) fn unless_forbidden<T>(node: &Node, answer: io::Result<T>) -> Result<Option<T>> {
    let answer = answer.tolerate(&[Errno::EACCES, Errno::EPERM])?;
    if answer.is_none() {
        node.rtnl()?.require_privilege()?;
    }
    Ok(answer)
}
