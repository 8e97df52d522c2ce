//! [`Record`]: what the plugins have made for an attachment.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use cleat_cni::{Attachment, Call, Cidr, Mac, Outcome, Result, text};
use cleat_net::Family;

use super::calls::Calls;
use super::device::Device;
use super::firewall::{Firewall, Isolation, Opening};
use super::names;
use super::parts::Parts;
use super::ports::Ports;
use super::ranges::Ranges;
use super::routing::Routing;
use super::tag::Tag;
use crate::node::Backend;

/// A record is saved before what it describes is made, and removed after that is gone. So whatever
/// a killed call leaves can be found.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub owner: Attachment,
    /// The pod's name, if the runtime gave one.
    pub pod: Option<String>,
    /// `CNI_NETNS`. The path may lead elsewhere by now, so it proves nothing.
    pub netns: String,
    /// The node's ID for the pod's namespace. It is `None` if `CNI_NETNS` was no pod's namespace,
    /// and then only DEL and GC end the attachment.
    pub nsid: Option<i32>,
    /// The ID by which that namespace knows itself, if it was read.
    pub stamp: Option<i32>,
    /// Seconds since 1970.
    pub created: u64,
    /// `None` if another vendor's plugin made the interface.
    pub device: Option<Device>,
    /// The ADD of a device with no host link has not ended, or was killed. A host link shows that
    /// by its lack of an alias.
    pub unfinished: bool,
    /// The index of the host link, if another vendor's plugin made one.
    pub foreign_link: Option<u32>,
    /// The other vendor's plugin gave the pod no link of the attachment's name, so the absence of
    /// one shows no DEL.
    pub lacks_interface: bool,
    pub addresses: Vec<Cidr>,
    /// The next hops that the pod was given. Known only if the device is ours.
    pub gateways: Vec<IpAddr>,
    /// The directory of the pod's leases. Known only if the device is ours.
    pub store: Option<PathBuf>,
    pub masquerade: Option<Backend>,
    /// The destinations that see the pod's own address, in spite of `masquerade`.
    pub unmasqueraded: Ranges,
    /// The only source MAC that the pod's frames may have.
    pub spoof_guard: Option<Mac>,
    pub ports: Option<Ports>,
    pub firewall: Option<Firewall>,
    pub routing: Routing,
    /// Whether the host link has qdiscs of ours.
    pub shaped: bool,
    /// The rules of UDP host ports are gone, but the kernel may still track their flows.
    pub stale_flows: bool,
    /// Files that end with the attachment.
    pub files: Vec<PathBuf>,
    /// The record was lost, and made again from the kernel. It may not list all of the pod's rules.
    pub rebuilt: bool,
    /// Empty in a rebuilt record, and in one of the first release.
    pub calls: Calls,
}

impl Record {
    /// A record for the call's attachment, with nothing made yet.
    pub fn new(call: &Call) -> Result<Record> {
        let netns = call.env.netns.clone().unwrap_or_default();
        Ok(Record {
            pod: call.env.args.pod(),
            netns: netns.to_string_lossy().into_owned(),
            ..Record::of(call.attachment()?)
        })
    }

    /// A record that knows only its owner.
    pub fn of(owner: Attachment) -> Record {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        Record {
            owner,
            pod: None,
            netns: String::new(),
            nsid: None,
            stamp: None,
            created: now.unwrap_or_default().as_secs(),
            device: None,
            unfinished: false,
            foreign_link: None,
            lacks_interface: false,
            addresses: Vec::new(),
            gateways: Vec::new(),
            store: None,
            masquerade: None,
            unmasqueraded: Ranges::default(),
            spoof_guard: None,
            ports: None,
            firewall: None,
            routing: Routing::default(),
            shaped: false,
            stale_flows: false,
            files: Vec::new(),
            rebuilt: false,
            calls: Calls::default(),
        }
    }

    pub fn tag(&self) -> Tag {
        Tag::of(&self.owner)
    }

    /// The owner, as messages name it.
    pub fn describe(&self) -> String {
        let container = format!("container {:.12}", self.owner.container);
        match &self.pod {
            Some(pod) => format!("pod {} ({container})", text::printable(pod)),
            None => container,
        }
    }

    /// Whether we made a host link for the pod, which is named after its tag.
    pub fn has_host_link(&self) -> bool {
        self.device.as_ref().is_some_and(Device::has_host_link)
    }

    /// Whether we made the pod a link that has no end on the node.
    pub fn has_pod_link(&self) -> bool {
        matches!(self.device, Some(Device::InPod { .. }))
    }

    /// The pod's addresses, without their prefix lengths.
    pub fn ips(&self) -> Vec<IpAddr> {
        self.addresses.iter().map(|address| address.ip()).collect()
    }

    /// Whether `result` has all of the pod's addresses. That of an earlier ADD may not.
    pub fn is_covered_by(&self, result: &Outcome) -> bool {
        let is_listed = |ip: &IpAddr| result.ips.iter().any(|it| it.address.ip() == *ip);
        self.ips().iter().all(is_listed)
    }

    pub fn addresses_in(&self, family: Family) -> Vec<Cidr> {
        let mut addresses = self.addresses.clone();
        addresses.retain(|address| Family::of(address.ip()) == family);
        addresses
    }

    /// The parts for which the record lists rules.
    pub fn parts(&self) -> Parts {
        Parts {
            interface: self.masquerade.is_some() || self.spoof_guard.is_some(),
            ports: self.ports.is_some(),
            firewall: self.firewall.is_some(),
        }
    }

    pub fn has_rules(&self) -> bool {
        self.parts() != Parts::NONE
    }

    /// A copy that lists only the rules of `parts`.
    #[must_use]
    pub fn with_only(&self, parts: Parts) -> Record {
        let mut record = self.clone();
        if !parts.interface {
            record.masquerade = None;
            record.unmasqueraded = Ranges::default();
            record.spoof_guard = None;
        }
        if !parts.ports {
            record.ports = None;
        }
        if !parts.firewall {
            record.firewall = None;
        }
        record
    }

    /// The host ports, if `backend` holds them.
    pub fn ports_in(&self, backend: Backend) -> Option<&Ports> {
        self.ports.as_ref().filter(|ports| ports.backend == backend)
    }

    /// The isolation of the pod's bridge, if `backend` holds it.
    pub fn isolation_in(&self, backend: Backend) -> Option<&Isolation> {
        let isolation = self.firewall.as_ref()?.isolation.as_ref();
        isolation.filter(|isolation| isolation.backend == backend)
    }

    pub fn opening(&self) -> Option<&Opening> {
        self.firewall.as_ref()?.opening.as_ref()
    }

    /// Whether a later plugin has changed the settings of the pod's interface on purpose.
    pub fn has_settings_backup(&self) -> bool {
        let name = names::settings_backup(&self.owner);
        self.files.iter().any(|file| file.ends_with(&name))
    }

    /// Whether nothing is left to tear down.
    pub fn is_empty(&self) -> bool {
        self.device.is_none()
            && !self.has_rules()
            && self.routing.is_empty()
            && !self.shaped
            && !self.stale_flows
            && self.files.is_empty()
    }
}
