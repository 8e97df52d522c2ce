//! What a record says about a pod's host ports.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr};

use cleat_cni::Cidr;
use cleat_net::Family;
use serde::{Deserialize, Serialize};

use super::ranges::Ranges;
use crate::node::Backend;

/// The order here is part of the hints' format.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub const ALL: [Protocol; 3] = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp];

    pub fn name(self) -> &'static str {
        match self {
            Protocol::Tcp => "tcp",
            Protocol::Udp => "udp",
            Protocol::Sctp => "sctp",
        }
    }

    /// Its number in an IP header.
    pub fn number(self) -> u8 {
        match self {
            Protocol::Tcp => 6,
            Protocol::Udp => 17,
            Protocol::Sctp => 132,
        }
    }
}

/// One host port, and the pod's port that it leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mapping {
    pub protocol: Protocol,
    /// `None` is every address of the node. `0.0.0.0` and `::` are all those of one family.
    #[serde(rename = "hostIP")]
    pub host_ip: Option<IpAddr>,
    pub host_port: u16,
    pub container_port: u16,
}

impl Mapping {
    /// The one address that the port is published on, if it is not on all.
    pub fn only_on(&self) -> Option<IpAddr> {
        self.host_ip.filter(|ip| !ip.is_unspecified())
    }

    /// Whether one packet could be meant for both.
    pub fn overlaps(&self, other: &Mapping) -> bool {
        if self.protocol != other.protocol || self.host_port != other.host_port {
            return false;
        }
        let (Some(ours), Some(theirs)) = (self.host_ip, other.host_ip) else {
            return true;
        };
        let same_family = ours.is_ipv4() == theirs.is_ipv4();
        same_family && (ours == theirs || ours.is_unspecified() || theirs.is_unspecified())
    }
}

impl Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let protocol = self.protocol.name();
        match self.only_on() {
            Some(ip) => write!(f, "{}/{protocol}", SocketAddr::new(ip, self.host_port)),
            None => write!(f, "{}/{protocol}", self.host_port),
        }
    }
}

/// All of an attachment's host ports, with the settings that they share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ports {
    pub backend: Backend,
    /// The backend that the config chose. After a rollback, the reference looks there.
    pub asked: Option<Backend>,
    pub mappings: Vec<Mapping>,
    /// The pod's first address of each family.
    pub targets: Vec<Cidr>,
    pub snat: bool,
    pub masq_all: bool,
    pub mark_bit: u8,
    pub mark_chain: Option<String>,
    pub conditions_v4: Vec<String>,
    pub conditions_v6: Vec<String>,
    /// If this is set, only the node and callers in these ranges reach the ports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_ranges: Option<Ranges>,
    /// Where several attachments of one container publish the same port, the lowest serves it.
    pub order: u32,
}

impl Ports {
    pub fn target(&self, family: Family) -> Option<Cidr> {
        let mut targets = self.targets.iter().copied();
        targets.find(|target| Family::of(target.ip()) == family)
    }

    /// The mappings that lead to `target`. Each has a `host_ip`, in the family of `target`.
    pub fn leading_to(&self, target: Cidr) -> impl Iterator<Item = Mapping> {
        let all_of_family = target.everything().ip();
        self.mappings.iter().filter_map(move |mapping| {
            let host_ip = mapping.host_ip.unwrap_or(all_of_family);
            if host_ip.is_ipv4() != target.is_ipv4() {
                return None;
            }
            Some(Mapping {
                host_ip: Some(host_ip),
                ..*mapping
            })
        })
    }

    /// The mappings that lead to any of the pod's addresses.
    pub fn published(&self) -> impl Iterator<Item = Mapping> {
        let targets = self.targets.iter();
        targets.flat_map(|target| self.leading_to(*target))
    }

    /// One of our mappings that overlaps one of theirs.
    pub fn overlap(&self, theirs: &Ports) -> Option<Mapping> {
        let mut theirs_by_port: HashMap<(Protocol, u16), Vec<Mapping>> = HashMap::new();
        for mapping in theirs.published() {
            let port = (mapping.protocol, mapping.host_port);
            theirs_by_port.entry(port).or_default().push(mapping);
        }
        for ours in self.published() {
            if let Some(on_same_port) = theirs_by_port.get(&(ours.protocol, ours.host_port))
                && on_same_port.iter().any(|mapping| mapping.overlaps(&ours))
            {
                return Some(ours);
            }
        }
        None
    }

    pub fn conditions(&self, family: Family) -> &[String] {
        family.pick(&self.conditions_v4, &self.conditions_v6)
    }

    /// The ranges that may call in one family, beside the node. `None` means that anyone may.
    pub fn callers(&self, family: Family) -> Option<Vec<Cidr>> {
        Some(self.source_ranges.as_ref()?.of(family))
    }

    /// Whether some of its rules are in the `nft` program's syntax.
    pub fn is_conditional(&self) -> bool {
        let has_conditions = !self.conditions_v4.is_empty() || !self.conditions_v6.is_empty();
        self.backend == Backend::Nftables && has_conditions
    }

    pub fn has_udp(&self) -> bool {
        let mut mappings = self.mappings.iter();
        mappings.any(|mapping| mapping.protocol == Protocol::Udp)
    }

    /// The callers whose packets get the node's address, so that the pod's replies return through
    /// the node.
    pub fn masqueraded_callers(&self, target: Cidr) -> Option<Cidr> {
        if !self.snat {
            None
        } else if self.masq_all {
            Some(target.everything())
        } else {
            Some(target.subnet())
        }
    }

    /// The packet mark that asks for masquerading.
    pub fn mark(&self) -> u32 {
        1 << self.mark_bit.min(31)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tcp_on(ip: &str) -> Mapping {
        Mapping {
            protocol: Protocol::Tcp,
            host_ip: ip.parse().ok(),
            host_port: 80,
            container_port: 1,
        }
    }

    #[test]
    fn mappings_overlap_when_one_packet_could_match_both() {
        for (a, b, overlap) in [
            ("", "::1", true),
            ("0.0.0.0", "10.0.0.1", true),
            ("0.0.0.0", "::", false),
            ("10.0.0.1", "10.0.0.2", false),
        ] {
            assert_eq!(tcp_on(a).overlaps(&tcp_on(b)), overlap, "{a} {b}");
            assert_eq!(tcp_on(b).overlaps(&tcp_on(a)), overlap, "{b} {a}");
        }
        let udp = Mapping {
            protocol: Protocol::Udp,
            ..tcp_on("")
        };
        assert!(!tcp_on("").overlaps(&udp));
    }
}
