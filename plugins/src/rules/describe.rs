//! What a record says about an attachment's rules, whichever backend holds them.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr};

use cleat_cni::Cidr;
use cleat_net::Family;
use serde::{Deserialize, Serialize};

use super::family;
use crate::attachment::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Nftables,
    Iptables,
}

/// Which plugins' rules are meant.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Parts {
    /// Of bridge and ptp: masquerading and the MAC check.
    pub wire: bool,
    pub ports: bool,
    pub firewall: bool,
}

impl Parts {
    pub const ALL: Parts = Parts {
        wire: true,
        ports: true,
        firewall: true,
    };
    pub const WIRE: Parts = Parts {
        wire: true,
        ports: false,
        firewall: false,
    };
    pub const PORTS: Parts = Parts {
        wire: false,
        ports: true,
        firewall: false,
    };
    pub const FIREWALL: Parts = Parts {
        wire: false,
        ports: false,
        firewall: true,
    };

    #[must_use]
    pub fn without(self, other: Parts) -> Parts {
        Parts {
            wire: self.wire && !other.wire,
            ports: self.ports && !other.ports,
            firewall: self.firewall && !other.firewall,
        }
    }

    #[must_use]
    pub fn others(self) -> Parts {
        Parts::ALL.without(self)
    }
}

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
        ["tcp", "udp", "sctp"][self as usize]
    }

    pub fn number(self) -> u8 {
        [6, 17, 132][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mapping {
    pub protocol: Protocol,
    /// `None` is both families; `0.0.0.0` and `::` are all of one family's addresses.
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

    /// Whether a packet could be meant for both.
    pub fn overlaps(&self, other: &Mapping) -> bool {
        let same_address = match (self.host_ip, other.host_ip) {
            (Some(a), Some(b)) => {
                a.is_ipv4() == b.is_ipv4() && (a == b || a.is_unspecified() || b.is_unspecified())
            }
            _ => true,
        };
        (self.protocol, self.host_port) == (other.protocol, other.host_port) && same_address
    }
}

impl Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.only_on() {
            Some(ip) => write!(
                f,
                "{}/{}",
                SocketAddr::new(ip, self.host_port),
                self.protocol.name()
            ),
            None => write!(f, "{}/{}", self.host_port, self.protocol.name()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ports {
    pub backend: Backend,
    /// What the config chose, which is where the reference would look after a rollback.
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
    /// Of one container's attachments that publish the same port, the lowest serves it.
    pub order: u32,
}

impl Ports {
    pub fn target(&self, wanted: Family) -> Option<Cidr> {
        self.targets
            .iter()
            .copied()
            .find(|target| family(*target) == wanted)
    }

    /// The mappings that lead to `target`, each with its family made explicit.
    pub fn leading_to(&self, target: Cidr) -> impl Iterator<Item = Mapping> {
        let in_family = self.mappings.iter().filter(move |mapping| {
            mapping
                .host_ip
                .is_none_or(|ip| ip.is_ipv4() == target.is_ipv4())
        });
        in_family.map(move |mapping| Mapping {
            host_ip: mapping.host_ip.or(Some(target.everything().ip())),
            ..*mapping
        })
    }

    pub fn published(&self) -> impl Iterator<Item = Mapping> {
        self.targets
            .iter()
            .flat_map(|target| self.leading_to(*target))
    }

    /// One of our mappings that overlaps one of theirs.
    pub fn overlap(&self, theirs: &Ports) -> Option<Mapping> {
        let mut by_port: HashMap<_, Vec<Mapping>> = HashMap::new();
        theirs.published().for_each(|mapping| {
            by_port
                .entry((mapping.protocol, mapping.host_port))
                .or_default()
                .push(mapping)
        });
        self.published().find(|ours| {
            by_port
                .get(&(ours.protocol, ours.host_port))
                .is_some_and(|same| same.iter().any(|it| it.overlaps(ours)))
        })
    }

    pub fn conditions(&self, family: Family) -> &[String] {
        family.pick(&self.conditions_v4, &self.conditions_v6)
    }

    /// Whether some of its rules are in the `nft` program's syntax.
    pub fn is_conditional(&self) -> bool {
        self.backend == Backend::Nftables && self.conditions_v4.len() + self.conditions_v6.len() > 0
    }

    pub fn has_udp(&self) -> bool {
        self.mappings
            .iter()
            .any(|mapping| mapping.protocol == Protocol::Udp)
    }

    /// The callers whose packets get the node's address, so that the pod's replies return through the node.
    pub fn masqueraded_callers(&self, target: Cidr) -> Option<Cidr> {
        self.snat.then(|| {
            if self.masq_all {
                target.everything()
            } else {
                target.subnet()
            }
        })
    }

    pub fn mark(&self) -> u32 {
        1 << self.mark_bit.min(31)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Firewall {
    /// `None` on a node that has no firewall to open.
    pub opening: Option<Opening>,
    pub isolation: Option<Isolation>,
}

/// Where the pod's traffic is let through.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Opening {
    /// After this admin chain has had its say.
    Iptables(String),
    /// In this zone.
    Firewalld(String),
}

/// Keeps other isolated bridges' pods from reaching this bridge's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Isolation {
    pub bridge: String,
    /// Also keeps the bridge's pods from each other.
    pub within: bool,
    pub backend: Backend,
}

impl Record {
    /// The record with the rules of `parts` alone.
    #[must_use]
    pub fn with_only(&self, parts: Parts) -> Record {
        let mut record = self.clone();
        record.masquerade.take_if(|_| !parts.wire);
        record.spoof_guard.take_if(|_| !parts.wire);
        record.ports.take_if(|_| !parts.ports);
        record.firewall.take_if(|_| !parts.firewall);
        record
    }

    /// The record without what the reference names as we do: iptables chains, zone sources and files.
    pub(crate) fn without_shared_names(&self) -> Record {
        let mut record = self.with_only(Parts {
            firewall: false,
            ..self.iptables_parts().others()
        });
        record.files.clear();
        record
    }

    pub(super) fn parts(&self) -> Parts {
        Parts {
            wire: self
                .masquerade
                .or(self.spoof_guard.map(|_| Backend::Nftables))
                .is_some(),
            ports: self.ports.is_some(),
            firewall: self.firewall.is_some(),
        }
    }

    pub(super) fn ports_in(&self, backend: Backend) -> Option<&Ports> {
        self.ports.as_ref().filter(|ports| ports.backend == backend)
    }

    pub(super) fn isolation_in(&self, backend: Backend) -> Option<&Isolation> {
        self.firewall
            .as_ref()?
            .isolation
            .as_ref()
            .filter(|isolation| isolation.backend == backend)
    }

    pub(super) fn opening(&self) -> Option<&Opening> {
        self.firewall.as_ref()?.opening.as_ref()
    }

    pub(crate) fn addresses_in(&self, wanted: Family) -> impl Iterator<Item = Cidr> {
        self.addresses
            .iter()
            .copied()
            .filter(move |address| family(*address) == wanted)
    }

    pub(super) fn iptables_parts(&self) -> Parts {
        Parts {
            wire: self.masquerade == Some(Backend::Iptables),
            ports: self.ports_in(Backend::Iptables).is_some(),
            firewall: matches!(self.opening(), Some(Opening::Iptables(_)))
                || self.isolation_in(Backend::Iptables).is_some(),
        }
    }

    pub(super) fn switch_to_iptables(&mut self, parts: Parts) {
        let masquerade = self.masquerade.as_mut().filter(|_| parts.wire);
        let ports = self
            .ports
            .as_mut()
            .filter(|_| parts.ports)
            .map(|ports| &mut ports.backend);
        masquerade
            .into_iter()
            .chain(ports)
            .for_each(|backend| *backend = Backend::Iptables);
    }

    pub(super) fn turn(&self) -> (u32, cleat_cni::Attachment) {
        (
            self.ports.as_ref().map_or(0, |ports| ports.order),
            self.owner.clone(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings_overlap_when_one_packet_could_match_both() {
        let on = |ip: &str| Mapping {
            protocol: Protocol::Tcp,
            host_ip: ip.parse().ok(),
            host_port: 80,
            container_port: 1,
        };
        for (a, b, overlap) in [
            ("", "::1", true),
            ("0.0.0.0", "10.0.0.1", true),
            ("0.0.0.0", "::", false),
            ("10.0.0.1", "10.0.0.2", false),
        ] {
            assert_eq!(
                (on(a).overlaps(&on(b)), on(b).overlaps(&on(a))),
                (overlap, overlap),
                "{a} {b}"
            );
        }
        assert!(!on("").overlaps(&Mapping {
            protocol: Protocol::Udp,
            ..on("")
        }));
    }
}
