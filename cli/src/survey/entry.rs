//! One attachment, with all that the node knows of it.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use cleat_cni::{Attachment, text};
use cleat_ipam::Life;
use cleat_ipam::store::Lease;
use cleat_net::rtnl::Link;
use cleat_plugins::attachment::{Record, claim};
use cleat_plugins::rules::reference::ports::Published;
use cleat_plugins::rules::{Mapping, Protocol};
use serde_json::{Value, json};

/// A name that is not known is empty.
#[derive(Default)]
pub struct Entry {
    pub network: String,
    pub container: String,
    pub ifname: String,
    pub pod: Option<String>,
    pub link: Option<Link>,
    pub record: Option<(Record, Life)>,
    pub leases: Vec<Held>,
    /// Host ports that the reference published.
    pub inherited: Vec<(Published, Life)>,
}

pub struct Held {
    pub lease: Lease,
    pub life: Life,
    /// Its store's place among the survey's pools.
    pub pool: usize,
}

/// The word for a life, and its reason.
pub fn state(life: Life) -> (&'static str, Option<&'static str>) {
    match life {
        Life::Alive => ("alive", None),
        Life::Dead(proof) => ("dead", Some(proof)),
        Life::Unknown(doubt) => ("unknown", Some(doubt)),
    }
}

impl Entry {
    pub fn owner(&self) -> Option<Attachment> {
        Some(Attachment {
            network: self.network.parse().ok()?,
            container: self.container.parse().ok()?,
            ifname: self.ifname.parse().ok()?,
        })
    }

    /// Alive if any part is, and dead only if all are. With no witness at all, a link speaks for it.
    pub fn life(&self) -> Life {
        let (recorded, leased) = (
            self.record.iter().map(|(_, life)| *life),
            self.leases.iter().map(|it| it.life),
        );
        let lives = recorded
            .chain(leased)
            .chain(self.inherited.iter().map(|(_, life)| *life));
        let strength = |life: &Life| match life {
            Life::Alive => 0,
            Life::Unknown(_) => 1,
            Life::Dead(_) => 2,
        };
        let unread = if self.link.is_some() {
            Life::Alive
        } else {
            Life::Unknown("its lease cannot be read")
        };
        lives.min_by_key(strength).unwrap_or(unread)
    }

    /// The proof that all of it is dead or, behind another vendor's plugin, that its rules are.
    pub fn reclaimable(&self) -> Option<&'static str> {
        let recorded = self.record.iter().map(|(_, life)| *life);
        let lives = [self.life()]
            .into_iter()
            .chain(recorded)
            .chain(self.inherited.iter().map(|(_, life)| *life));
        lives
            .filter(|life| life.is_dead() && self.life() != Life::Alive)
            .find_map(|life| state(life).1)
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        let recorded = self.record.iter().flat_map(|(record, _)| record.ips());
        let mut all: Vec<IpAddr> = recorded
            .chain(self.leases.iter().map(|held| held.lease.ip))
            .chain(self.link.iter().flat_map(claim::held_by))
            .chain(self.inherited.iter().map(|(port, _)| port.target))
            .collect();
        all.sort();
        all.dedup();
        all
    }

    pub fn ports(&self) -> Vec<Mapping> {
        let recorded = self
            .record
            .iter()
            .flat_map(|(record, _)| &record.ports)
            .flat_map(|ports| &ports.mappings);
        // The reference has a rule for each family.
        let inherited = self.inherited.iter().map(|(port, _)| Mapping {
            host_ip: port.mapping.only_on(),
            ..port.mapping
        });
        let mut seen = std::collections::HashSet::new();
        recorded
            .copied()
            .chain(inherited)
            .filter(|mapping| seen.insert(*mapping))
            .collect()
    }

    /// Seconds since 1970.
    pub fn created(&self) -> Option<u64> {
        let leased = || {
            Some(
                self.leases
                    .first()?
                    .lease
                    .written
                    .duration_since(UNIX_EPOCH)
                    .ok()?
                    .as_secs(),
            )
        };
        self.record
            .as_ref()
            .map(|(record, _)| record.created)
            .or_else(leased)
    }

    pub fn age(&self) -> Option<u64> {
        Some(
            SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .ok()?
                .as_secs()
                .saturating_sub(self.created()?),
        )
    }

    /// Whether the later plugins of its list may be yet to run.
    pub fn is_starting(&self) -> bool {
        self.age().is_some_and(|seconds| seconds < 2)
    }

    /// The pod, or failing that whatever identifies the entry.
    pub fn name(&self) -> String {
        match (&self.pod, &*self.container) {
            (Some(pod), _) => format!("pod {pod}"),
            (None, "") => "no container".into(),
            (None, container) => format!("container {container:.12}"),
        }
    }

    pub fn to_json(&self) -> Value {
        let known = |name: &str| (!name.is_empty()).then(|| name.to_owned());
        let (state, reason) = state(self.life());
        json!({
            "network": known(&self.network),
            "container": known(&self.container),
            "ifname": known(&self.ifname),
            "pod": self.pod,
            "addresses": self.addresses(),
            "hostLink": self.link.as_ref().map(|link| &link.name),
            "ports": self.ports(),
            "created": self.created(),
            "state": state,
            "reason": reason,
        })
    }
}

/// A host port as an operator names one: `8080`, or `8080/udp`.
#[derive(Clone, Copy)]
pub struct HostPort(u16, Option<Protocol>);

impl HostPort {
    pub fn names(self, mapping: &Mapping) -> bool {
        self.0 == mapping.host_port && self.1.is_none_or(|protocol| protocol == mapping.protocol)
    }
}

impl FromStr for HostPort {
    type Err = String;

    fn from_str(given: &str) -> Result<HostPort, String> {
        let read = || {
            let Some((port, protocol)) = given.split_once('/') else {
                return Some(HostPort(given.parse().ok()?, None));
            };
            let protocol = Protocol::ALL
                .into_iter()
                .find(|known| known.name().eq_ignore_ascii_case(protocol))?;
            Some(HostPort(port.parse().ok()?, Some(protocol)))
        };
        read().ok_or_else(|| {
            format!(
                "{} is no host port; write one like 8080 or 53/udp",
                text::quoted(given)
            )
        })
    }
}

impl Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        self.1
            .map_or(Ok(()), |protocol| write!(f, "/{}", protocol.name()))
    }
}
