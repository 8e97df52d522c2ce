//! The names by which links and files say whose they are. Running pods carry them across an
//! upgrade, so they never change.

use std::net::IpAddr;

use cleat_cni::Attachment;
use cleat_ipam::digest;
use cleat_net::rtnl::Link;

use super::tag::Tag;

const ALIAS_PREFIX: &str = "cleat ";
/// The kernel's limit on an alias.
const LONGEST_ALIAS: usize = 255;
const CLAIM_PREFIX: &str = "cleat-ip-";

/// The alias of a host link. ADD sets it last, so it also shows that the ADD was completed.
pub fn alias(owner: &Attachment) -> String {
    let alias = format!("{ALIAS_PREFIX}{owner}");
    if alias.len() > LONGEST_ALIAS {
        return ALIAS_PREFIX.into();
    }
    alias
}

pub fn is_our_alias(alias: &str) -> bool {
    alias.starts_with(ALIAS_PREFIX)
}

/// The attachment that a host link's alias names, if the link's tag agrees.
pub fn owner_of(link: &Link) -> Option<Attachment> {
    named_by_alias(link, &Tag::of_link(link)?)
}

/// The same for a link inside a pod.
pub fn owner_of_pod_link(link: &Link) -> Option<Attachment> {
    named_by_alias(link, &Tag::of_pod_link(link)?)
}

fn named_by_alias(link: &Link, tag: &Tag) -> Option<Attachment> {
    let mut names = link.alias.strip_prefix(ALIAS_PREFIX)?.split('/');
    let owner = Attachment {
        network: names.next()?.parse().ok()?,
        container: names.next()?.parse().ok()?,
        ifname: names.next()?.parse().ok()?,
    };
    if *tag != Tag::of(&owner) {
        return None;
    }
    Some(owner)
}

/// The alternative name by which a host link claims `ip` in one VLAN of the bridge with this index.
pub fn claim(bridge: u32, vlan: u16, ip: IpAddr) -> String {
    // A port that is given no VLAN is in VLAN 1.
    let vlan = vlan.max(1);
    // A link's name cannot hold a colon.
    let ip = ip.to_string().replace(':', "_");
    format!("{CLAIM_PREFIX}{bridge}.{vlan}-{ip}")
}

/// The addresses that a host link claims.
pub fn claimed_by(link: &Link) -> Vec<IpAddr> {
    let mut addresses: Vec<IpAddr> = Vec::new();
    for claim in claims_of(link) {
        // An address is claimed twice if the link's bridge was replaced.
        if !addresses.contains(&claim.ip) {
            addresses.push(claim.ip);
        }
    }
    addresses
}

/// The parts of a name that [`claim`] made.
pub struct Claim {
    pub bridge: u32,
    pub vlan: u16,
    pub ip: IpAddr,
}

pub fn claims_of(link: &Link) -> Vec<Claim> {
    let names = link.altnames.iter();
    names.filter_map(|name| parse_claim(name)).collect()
}

fn parse_claim(name: &str) -> Option<Claim> {
    let (segment, ip) = name.strip_prefix(CLAIM_PREFIX)?.split_once('-')?;
    let (bridge, vlan) = segment.split_once('.')?;
    Some(Claim {
        bridge: bridge.parse().ok()?,
        vlan: vlan.parse().ok()?,
        ip: ip.replace('_', ":").parse().ok()?,
    })
}

/// The reference names a host link `veth` and eight random hexadecimal digits.
pub fn is_the_references_name(name: &str) -> bool {
    name.strip_prefix("veth").is_some_and(|digits| {
        digits.len() == 8 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
    })
}

/// The name of the link that shapes a pod's outgoing traffic. It is the one that the reference
/// gives, so a container's interfaces on one network share the link.
pub fn ifb(owner: &Attachment) -> String {
    let digits = digest::hex(&[&owner.network, &owner.container], 12);
    format!("bwp{digits}")
}

/// The link that shapes traffic into the pod, where another program has the host link's root qdisc.
pub fn ingress_ifb(owner: &Attachment) -> String {
    Tag::of(owner).link_name().replacen("veth", "bwin", 1)
}

/// The name of the file in which a plugin that changes the pod's interface saves its earlier
/// settings. It is the one that the reference gives.
pub fn settings_backup(owner: &Attachment) -> String {
    format!("{}_{}.json", owner.container, owner.ifname)
}
