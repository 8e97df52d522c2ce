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
    if is_on_for_all_links() {
        return Ok(None);
    }
    let Some(pattern) = LinkPattern::of(&link) else {
        return Ok(None);
    };
    guarded_links::mark(node, &link)?;
    Ok(Some(Marked { link, pattern }))
}

fn is_on_for_all_links() -> bool {
    let value = sysctl::read(&sysctl::of_link(Family::V4, "all", SETTING));
    value.is_ok_and(|value| value != "0")
}

/// The sysctl that keeps the ports of the pod behind `host_link` from answering on 127.0.0.1, if one does.
pub fn closed_setting(node: &Node, ports: &Ports, host_link: &Link) -> Result<Option<String>> {
    let Some(link) = guarded_links::leading_to(node, ports)? else {
        return Ok(None);
    };
    if link.routes_loopback || is_on_for_all_links() || LinkPattern::of(&link).is_none() {
        return Ok(None);
    }
    // A route that leads elsewhere is another fault, and that link is not to be opened.
    if !is_on_the_way(node, &link, host_link)? {
        return Ok(None);
    }
    Ok(Some(sysctl::of_link(Family::V4, &link.name, SETTING)))
}

/// Whether `link` is the host link, its bridge, or that bridge's link into a VLAN.
fn is_on_the_way(node: &Node, link: &Link, host_link: &Link) -> Result<bool> {
    let Some(bridge) = host_link.master else {
        return Ok(link.index == host_link.index);
    };
    if link.index == bridge {
        return Ok(true);
    }
    let Some(peer) = link
        .peer
        .filter(|_| link.is_veth() && link.peer_nsid.is_none())
    else {
        return Ok(false);
    };
    let port = node.rtnl()?.link_at(peer)?;
    Ok(port.is_some_and(|port| port.master == Some(bridge)))
}

/// Opens the link for ports whose rules are in place.
pub fn reopen(node: &Node, ports: &Ports) -> Result<()> {
    let Some(marked) = mark(node, ports)? else {
        return Ok(());
    };
    if ports.backend == Backend::Iptables {
        iptables::write_guard(node)?;
    } else {
        // If all pods are the reference's, no ADD has asked for the guard.
        let _lock = node.lock_rules()?;
        nftables::note_guard(node)?;
    }
    marked.open(node, ports.backend)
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
