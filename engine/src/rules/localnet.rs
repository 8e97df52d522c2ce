//! Letting a connection to 127.0.0.1 leave through the link that leads to a pod.
//!
//! The link is marked, then guarded, and only then opened. So it is never open without its guard.

use cleat_cni::Result;
use cleat_net::rtnl::Link;
use cleat_net::{Family, sysctl};

use super::guarded_links::{self, LinkPattern};
use super::{iptables, nftables};
use crate::node::{Backend, Node};
use crate::record::Ports;

const SETTING: &str = "route_localnet";

/// A link that is marked, and not open yet.
#[must_use]
pub struct Marked {
    link: Link,
    pattern: LinkPattern,
}

/// Comes before the rules of the ports are made. `None` means that there is nothing to open.
pub fn mark(node: &Node, ports: &Ports) -> Result<Option<Marked>> {
    let Some(link) = guarded_links::leading_to(node, ports)? else {
        return Ok(None);
    };
    if link.routes_loopback && guarded_links::has_current_mark(&link) {
        return Ok(None);
    }
    let for_all_links = sysctl::read(&sysctl::of_link(Family::V4, "all", SETTING));
    if for_all_links.is_ok_and(|value| value != "0") {
        return Ok(None);
    }
    let Some(pattern) = LinkPattern::of(&link) else {
        return Ok(None);
    };
    guarded_links::mark(node, &link)?;
    Ok(Some(Marked { link, pattern }))
}

/// Guards a bridge that has been renamed, since the guard's rules know it by name.
pub fn follow_renaming(node: &Node, bridge: &Link) -> Result<()> {
    if guarded_links::is_marked(bridge) && !guarded_links::has_current_mark(bridge) {
        guard_under_present_names(node)?;
        guarded_links::mark(node, bridge)?;
    }
    Ok(())
}

/// For a call that had to create its bridge: the one that had the name may only have been renamed.
pub fn guard_under_present_names(node: &Node) -> Result<()> {
    if nftables::has_had_guard(node)? {
        let _lock = node.lock_rules()?;
        nftables::converge(node)?;
    }
    iptables::restore_if_used(node)
}

impl Marked {
    /// Comes after the rules have been made in `backend`. Those in iptables include the guard.
    pub fn open(self, node: &Node, backend: Backend) -> Result<()> {
        if backend == Backend::Nftables && !nftables::guards(node, self.pattern)? {
            let _lock = node.lock_rules()?;
            nftables::converge(node)?;
        }
        let setting = sysctl::of_link(Family::V4, &self.link.name, SETTING);
        Ok(sysctl::ensure(&setting, "1")?)
    }
}
