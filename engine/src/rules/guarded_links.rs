//! The links on which rules must keep the node's loopback addresses private.
//!
//! A host port answers on 127.0.0.1 only with `route_localnet` on the link that leads to the pod.
//! That also lets packets in from and to 127.0.0.0/8, so those links are guarded. On any other, the
//! setting is the admin's, and the kernel decides.

use std::collections::{BTreeSet, HashSet};
use std::fmt::{self, Display};

use cleat_cni::Result;
use cleat_net::rtnl::Link;
use cleat_net::{Errno, Family, Tolerate};

use crate::node::Node;
use crate::record::{Ports, Record};

/// An alternative name that begins with this says that a link's `route_localnet` is ours. It is
/// kept by the kernel, so it outlasts our files and our rules, just as the setting does. The link's
/// index follows, and then the name under which it is guarded.
const MARK_PREFIX: &str = "cleat-localnet-";

/// The size of a link's name in the kernel, with its closing zero.
const NAME_BYTES: usize = 16;
/// A plugin names a pod's host link with a word this long, such as `veth` or `cali`, and digits.
const WORD_LENGTH: usize = 4;
const FEWEST_DIGITS: usize = 8;
const WILDCARD: &str = "*";
/// A rule cannot spell these, in iptables or in `nft`.
const UNSPELLABLE: [char; 5] = ['"', '\'', '\\', '+', '*'];

/// A link's name, or the start of several and a `*`. The host links of pods share one pattern, so
/// that the rules do not grow with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkPattern([u8; NAME_BYTES]);

impl LinkPattern {
    /// `None` means that no rule could tell the link from `lo`.
    pub fn of(link: &Link) -> Option<LinkPattern> {
        let name = link.name.as_str();
        let start = if has_generated_name(link) {
            name.get(..WORD_LENGTH)?
        } else {
            name.split(UNSPELLABLE).next()?
        };
        if start == name && name != "lo" {
            return LinkPattern::parse(name);
        }
        if "lo".starts_with(start) {
            return None;
        }
        LinkPattern::parse(&format!("{start}{WILDCARD}"))
    }

    pub fn parse(text: &str) -> Option<LinkPattern> {
        let mut bytes = [0; NAME_BYTES];
        let start = bytes.get_mut(..text.len())?;
        start.copy_from_slice(text.as_bytes());
        Some(LinkPattern(bytes))
    }

    /// What the start of a link's padded name must equal.
    pub fn bytes(&self) -> &[u8] {
        let mut parts = self.0.split(|byte| WILDCARD.as_bytes() == [*byte]);
        parts.next().unwrap_or_default()
    }

    pub fn for_iptables(self) -> String {
        self.to_string().replace(WILDCARD, "+")
    }
}

impl Display for LinkPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(String::from_utf8_lossy(&self.0).trim_end_matches('\0'))
    }
}

fn has_generated_name(link: &Link) -> bool {
    let digits = link.name.get(WORD_LENGTH..).unwrap_or_default();
    let is_number = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    link.is_veth() && is_number && digits.len() >= FEWEST_DIGITS
}

pub fn is_marked(link: &Link) -> bool {
    let mut names = link.altnames.iter();
    names.any(|name| name.starts_with(MARK_PREFIX))
}

/// Whether the link is marked under the name that it has now.
pub fn has_current_mark(link: &Link) -> bool {
    link.altnames.contains(&mark_of(link))
}

fn mark_of(link: &Link) -> String {
    format!("{MARK_PREFIX}{}-{}", link.index, link.name)
}

pub fn is_any_marked(node: &Node) -> Result<bool> {
    Ok(node.rtnl()?.links()?.iter().any(is_marked))
}

/// A link stays guarded under its former names too. If it gets one back, no mark shows the change.
fn patterns_of(link: &Link) -> Vec<LinkPattern> {
    let mut patterns = Vec::from_iter(LinkPattern::of(link));
    for altname in &link.altnames {
        if let Some(rest) = altname.strip_prefix(MARK_PREFIX)
            && let Some((_index, name)) = rest.split_once('-')
        {
            let former = Link {
                name: name.into(),
                ..link.clone()
            };
            patterns.extend(LinkPattern::of(&former));
        }
    }
    patterns
}

pub fn mark(node: &Node, link: &Link) -> Result<()> {
    let marked = node.rtnl()?.add_altname(link, &mark_of(link));
    marked.tolerate(&[Errno::ENODEV])?;
    Ok(())
}

/// The link through which 127.0.0.1 reaches these ports, if it is to reach them.
pub fn leading_to(node: &Node, ports: &Ports) -> Result<Option<Link>> {
    if !ports.snat {
        return Ok(None);
    }
    let Some(target) = ports.target(Family::V4) else {
        return Ok(None);
    };
    let rtnl = node.rtnl()?;
    let Some(route) = rtnl.route_to(target.ip())? else {
        return Ok(None);
    };
    let Some(link) = rtnl.link_at(route.link)? else {
        return Ok(None);
    };
    // A network card that leads to a gateway is the node's uplink, which stays as it is.
    let is_uplink = route.gateway.is_some() && !link.is_veth();
    Ok(if is_uplink { None } else { Some(link) })
}

/// The links to guard. The reference and our earlier releases left no mark, so a link that has the
/// setting and serves pods gets one now.
pub fn all(node: &Node, records: &[Record]) -> Result<BTreeSet<LinkPattern>> {
    let links = node.rtnl()?.links()?;
    let mut patterns = BTreeSet::new();
    let mut doubtful = Vec::new();
    for link in &links {
        if is_marked(link) {
            patterns.extend(patterns_of(link));
        } else if link.routes_loopback {
            doubtful.push(link);
        }
    }
    if doubtful.is_empty() {
        return Ok(patterns);
    }
    let published = leading_to_any(node, records)?;
    for link in doubtful {
        if published.contains(&link.index) || serves_pods(link, &links) {
            mark(node, link)?;
            patterns.extend(LinkPattern::of(link));
        }
    }
    Ok(patterns)
}

fn leading_to_any(node: &Node, records: &[Record]) -> Result<HashSet<u32>> {
    let mut indexes = HashSet::new();
    for record in records {
        if let Some(ports) = &record.ports
            && let Some(link) = leading_to(node, ports)?
        {
            indexes.insert(link.index);
        }
    }
    Ok(indexes)
}

/// Whether the link is a pod's host link, a bridge for pods, or such a bridge's link into a VLAN.
fn serves_pods(link: &Link, links: &[Link]) -> bool {
    if link.is_bridge() {
        return is_pod_bridge(link, links);
    }
    let bridge_name = link.name.rsplit_once('.').map(|(bridge, _vlan)| bridge);
    let mut bridges = links.iter().filter(|other| other.is_bridge());
    let is_vlan_gateway = bridges.any(|bridge| Some(bridge.name.as_str()) == bridge_name);
    has_generated_name(link) || (link.is_veth() && is_vlan_gateway)
}

/// An empty bridge counts, since its pods may have left.
fn is_pod_bridge(bridge: &Link, links: &[Link]) -> bool {
    let is_port = |link: &&Link| link.master == Some(bridge.index);
    let ports: Vec<&Link> = links.iter().filter(is_port).collect();
    ports.is_empty() || ports.into_iter().any(has_generated_name)
}
