//! One attachment, with all that the node knows of it.

use std::collections::HashSet;
use std::net::IpAddr;
use std::time::{SystemTime, UNIX_EPOCH};

use cleat_cni::{Args, Attachment};
use cleat_engine::record::{Device, Mapping, Record, names};
use cleat_engine::rules::reference::ports::Published;
use cleat_ipam::Life;
use cleat_ipam::leases::Lease;
use cleat_net::rtnl::Link;
use cleat_plugins::ipam::dhcp::{self, Moment, Phase};
use serde_json::{Value, json};

/// For this many seconds after an attachment is made, the later plugins of its list may be yet to run.
const STARTING_SECONDS: u64 = 2;

/// An attachment. A name that is not known is empty.
#[derive(Default)]
pub struct Entry {
    pub network: String,
    pub container: String,
    pub ifname: String,
    pub pod: Option<String>,
    /// The `CNI_ARGS` of its ADD.
    pub args: Option<Args>,
    pub link: Option<Link>,
    /// Its addresses, if only the runtime's cache knows it and it is seen to run.
    pub seen_running: Option<Vec<IpAddr>>,
    pub record: Option<(Record, Life)>,
    pub leases: Vec<Held>,
    pub dhcp: Option<(dhcp::Lease, Life)>,
    /// Host ports that the reference published.
    pub inherited: Vec<(Published, Life)>,
}

/// A lease that an attachment holds.
pub struct Held {
    pub lease: Lease,
    pub life: Life,
    /// The index of its store in the survey's pools.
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

    /// Alive if any part is, and dead only if all are. If no part could be read, a host link shows it alive.
    pub fn life(&self) -> Life {
        let mut lives = Vec::new();
        if let Some((_, life)) = &self.record {
            lives.push(*life);
        }
        lives.extend(self.leases.iter().map(|held| held.life));
        if let Some((_, life)) = &self.dhcp {
            lives.push(*life);
        }
        lives.extend(self.inherited.iter().map(|(_, life)| *life));

        if lives.contains(&Life::Alive) {
            return Life::Alive;
        }
        if let Some(unknown) = lives.iter().find(|life| !life.is_dead()) {
            return *unknown;
        }
        match lives.first() {
            Some(dead) => *dead,
            None if self.link.is_some() || self.seen_running.is_some() => Life::Alive,
            None => Life::Unknown("its lease cannot be read"),
        }
    }

    /// The proof that all of it is dead or, behind another vendor's plugin, that its rules are.
    pub fn reclaimable(&self) -> Option<&'static str> {
        match self.life() {
            Life::Alive => None,
            Life::Dead(proof) => Some(proof),
            Life::Unknown(_) => self.proof_that_rules_are_dead(),
        }
    }

    fn proof_that_rules_are_dead(&self) -> Option<&'static str> {
        if let Some((_, Life::Dead(proof))) = &self.record {
            return Some(proof);
        }
        for (_, life) in &self.inherited {
            if let Life::Dead(proof) = life {
                return Some(proof);
            }
        }
        None
    }

    /// Every address that some part names, sorted.
    pub fn addresses(&self) -> Vec<IpAddr> {
        let mut addresses = Vec::new();
        if let Some((record, _)) = &self.record {
            addresses.extend(record.ips());
        }
        addresses.extend(self.leases.iter().map(|held| held.lease.ip));
        if let Some((lease, _)) = &self.dhcp {
            addresses.push(lease.ip.into());
        }
        addresses.extend(self.seen_running.iter().flatten());
        if let Some(link) = &self.link {
            addresses.extend(names::claimed_by(link));
        }
        addresses.extend(self.inherited.iter().map(|(port, _)| port.target));
        addresses.sort();
        addresses.dedup();
        addresses
    }

    /// Its addresses, without any spare lease.
    pub fn addresses_in_use(&self) -> Vec<IpAddr> {
        if let Some(record) = self.living_record() {
            return record.ips();
        }
        let mut addresses = self.addresses();
        let is_spare = |ip: &IpAddr| {
            let mut leases = self.leases.iter();
            leases.any(|held| held.lease.ip == *ip && held.life.is_dead())
        };
        addresses.retain(|ip| !is_spare(ip));
        addresses
    }

    pub fn living_record(&self) -> Option<&Record> {
        let (record, life) = self.record.as_ref()?;
        (!life.is_dead()).then_some(record)
    }

    pub fn is_kubernetes_pod(&self) -> bool {
        if let Some(args) = &self.args {
            return args.is_kubernetes();
        }
        // podman gives its container's name as both the pod's and the namespace's.
        let names = self.pod.as_ref().and_then(|pod| pod.split_once('/'));
        names.is_some_and(|(namespace, name)| namespace != name)
    }

    pub fn ports(&self) -> Vec<Mapping> {
        let mut mappings: Vec<Mapping> = Vec::new();
        if let Some((record, _)) = &self.record
            && let Some(ports) = &record.ports
        {
            mappings.extend(&ports.mappings);
        }
        for (port, _) in &self.inherited {
            mappings.push(Mapping {
                host_ip: port.mapping.only_on(),
                ..port.mapping
            });
        }
        // The reference has a rule for each family, so one mapping can appear twice.
        let mut seen = HashSet::new();
        mappings.retain(|mapping| seen.insert(*mapping));
        mappings
    }

    /// The kind of the pod's link, if it is ours and has no end on the node.
    pub fn pod_link_kind(&self) -> Option<&str> {
        match &self.record.as_ref()?.0.device {
            Some(Device::InPod { kind, .. }) => Some(kind),
            _ => None,
        }
    }

    /// When it was made, in seconds since 1970.
    pub fn created(&self) -> Option<u64> {
        if let Some((record, _)) = &self.record {
            return Some(record.created);
        }
        if let Some((lease, _)) = &self.dhcp {
            return Some(lease.created);
        }
        seconds_since_1970(self.leases.first()?.lease.written)
    }

    /// How long ago it was made, in seconds.
    pub fn age(&self) -> Option<u64> {
        let now = seconds_since_1970(SystemTime::now())?;
        Some(now.saturating_sub(self.created()?))
    }

    /// Whether the later plugins of its list may be yet to run.
    pub fn is_starting(&self) -> bool {
        self.age().is_some_and(|seconds| seconds < STARTING_SECONDS)
    }

    /// The pod, or failing that whatever identifies the entry.
    pub fn name(&self) -> String {
        match (&self.pod, &*self.container) {
            (Some(pod), _) => format!("pod {pod}"),
            (None, "") => "no container".into(),
            (None, container) => format!("container {container:.12}"),
        }
    }

    /// The phase of its DHCP lease, if it has been granted one and is not dead.
    pub fn dhcp_phase(&self) -> Option<Phase> {
        let (lease, life) = self.dhcp.as_ref()?;
        if life.is_dead() {
            return None;
        }
        Some(lease.term?.phase())
    }

    pub fn to_json(&self) -> Value {
        let (state, reason) = state(self.life());
        let mut object = json!({
            "network": known(&self.network),
            "container": known(&self.container),
            "ifname": known(&self.ifname),
            "pod": self.pod,
            "addresses": self.addresses(),
            "hostLink": self.link.as_ref().map(|link| &link.name),
            "podLinkKind": self.pod_link_kind(),
            "ports": self.ports(),
            "created": self.created(),
            "state": state,
            "reason": reason,
        });
        if let Some((lease, _)) = &self.dhcp {
            let end = lease.term.map_or(Moment(0), |term| term.end);
            let seconds_left = (end != Moment::NEVER).then(|| end.time_left().as_secs());
            object["dhcp"] = json!({"server": lease.server.ip, "secondsLeft": seconds_left});
        }
        object
    }
}

/// The name, unless it is empty.
fn known(name: &str) -> Option<&str> {
    if name.is_empty() { None } else { Some(name) }
}

fn seconds_since_1970(time: SystemTime) -> Option<u64> {
    Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs())
}
