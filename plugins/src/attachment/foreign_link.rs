//! Finding the link of a pod that the reference attached. Its name is random, so it is known by where it leads.

use std::net::IpAddr;

use cleat_cni::{Call, Result};
use cleat_net::rtnl::Link;

use super::Tag;
use crate::Node;
use crate::node::census::FarEnd;
use crate::pod::Pod;

/// What is known about the pod.
pub struct Clues<'a> {
    /// The DEL, if this is one.
    pub call: Option<&'a Call>,
    /// The bridge that the link would be a port of; `None` for a routed link.
    pub bridge: Option<&'a str>,
    /// Its leases, if the IPAM is host-local.
    pub leased: Option<Vec<IpAddr>>,
}

pub fn find(node: &Node, clues: &Clues) -> Result<Option<Link>> {
    let rtnl = node.rtnl()?;
    let master = match clues.bridge.map(|name| rtnl.link(name)).transpose()? {
        Some(None) => return Ok(None),
        bridge => bridge.flatten().map(|bridge| bridge.index),
    };
    let candidate =
        |link: &Link| link.is_veth() && link.master == master && Tag::of_link(link).is_none();
    let holds = |link: &Link| -> Result<Vec<IpAddr>> {
        Ok(match FarEnd::of(node, link)? {
            FarEnd::Pod(addresses) => addresses.iter().map(|address| address.ip()).collect(),
            _ => Vec::new(),
        })
    };
    let is_leased = |ip: &IpAddr| {
        clues
            .leased
            .as_ref()
            .is_some_and(|leased| leased.contains(ip))
    };
    if let Some(call) = clues.call {
        let previous = call.previous().ok().flatten().unwrap_or_default();
        for interface in previous
            .interfaces
            .iter()
            .filter(|interface| interface.sandbox.is_none())
        {
            let same_mac =
                |link: &Link| interface.mac == Some(cleat_cni::Mac(link.mac).to_string());
            let named = interface
                .name
                .parse::<cleat_cni::IfName>()
                .ok()
                .map(|name| rtnl.link(&name))
                .transpose()?
                .flatten();
            if let Some(link) =
                named.filter(|link| candidate(link) && same_mac(link) && link.peer_nsid.is_some())
            {
                return Ok(Some(link));
            }
        }
        if let Some(link) = Pod::if_present(call)?
            .map(|pod| pod.host_link(node))
            .transpose()?
            .flatten()
            .filter(candidate)
        {
            // The path may lead to another pod by now, or the interface be another network's.
            let held = holds(&link)?;
            let expected = |ip: &IpAddr| {
                is_leased(ip) || previous.ips.iter().any(|known| known.address.ip() == *ip)
            };
            if clues.leased.is_none() || held.is_empty() || held.iter().any(expected) {
                return Ok(Some(link));
            }
        }
    }
    if clues.leased.as_ref().is_none_or(Vec::is_empty) {
        return Ok(None);
    }
    let mut holders = Vec::new();
    for link in rtnl.links()?.into_iter().filter(candidate) {
        if holds(&link)?.iter().any(is_leased) {
            holders.push(link);
        }
    }
    // With two, there is no telling which is the pod's.
    Ok(holders.pop().filter(|_| holders.is_empty()))
}
