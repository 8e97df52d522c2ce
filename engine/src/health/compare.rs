//! Comparing all that the plugins of a list have made for one attachment with the node.

use cleat_cni::{Call, Code, Result, exec, json};
use cleat_ipam::leases::Lease;
use cleat_net::rtnl::Link;
use cleat_net::sysctl;
use serde_json::Value;

use super::device::differences;
use super::subject::Subject;
use super::takeover::is_taken_over;
use super::veth::RECREATE;
use super::wanted_rules::missing_rules;
use crate::difference::{Cure, Difference, Part};
use crate::driver::Expected;
use crate::liveness::{self, inside};
use crate::node::{Lock, Node, Pod, this_build};
use crate::plugin::{self, Engine, Health, Plugin, Wanted};
use crate::record::{Parts, Ports, Record, Tag};
use crate::rules::{self, localnet};

#[derive(Default)]
pub struct Comparison {
    /// Those that are faults. What the pod or its runtime may have meant is left out.
    pub differences: Vec<Difference>,
    /// Its interface was not compared, since no path leads to its namespace.
    pub is_out_of_reach: bool,
}

/// An attachment that another call is working on has no differences.
pub fn compare(engine: Engine, subject: &Subject) -> Result<Comparison> {
    match Examination::begin(engine, subject)? {
        Some(examination) => examination.compare(),
        None => Ok(Comparison::default()),
    }
}

/// A subject, under its lock.
pub(super) struct Examination<'a> {
    pub engine: Engine<'a>,
    pub subject: &'a Subject,
    pub record: Option<Record>,
    pub calls: Vec<(&'static Plugin, Call)>,
    _lock: Lock,
}

/// The pod's interface as it is now, and what its config calls for.
pub(super) struct Opened<'a> {
    pub call: &'a Call,
    pub wanted: Wanted,
    pod: Pod,
    interface: Link,
    host_link: Option<Link>,
}

pub(super) enum Device<'a> {
    Opened(Box<Opened<'a>>),
    /// The pod lives, and has lost its interface.
    Gone,
    OutOfReach,
    /// It is another vendor's, has no link, has been deleted, or has moved on.
    NotToCompare,
}

impl<'a> Examination<'a> {
    /// `None` if a call is working on the attachment, its ADD was killed, or its pod has ended.
    pub fn begin(engine: Engine<'a>, subject: &'a Subject) -> Result<Option<Self>> {
        let node = engine.node;
        let tag = Tag::of(&subject.owner);
        let Some(lock) = tag.try_lock(node)? else {
            return Ok(None);
        };
        let mut record = Record::load(node, &tag)?;
        if record
            .as_ref()
            .is_some_and(|record| liveness::of_record(node, record).is_dead())
        {
            // The reference may have used the names again.
            if subject.foreign_link.is_none() {
                return Ok(None);
            }
            record = None;
        }
        let is_unfinished = record.as_ref().is_some_and(|record| record.unfinished);
        if is_unfinished
            || subject.is_outdated(node, record.as_ref())?
            || tag
                .host_link(node)?
                .is_some_and(|link| link.alias.is_empty())
        {
            return Ok(None);
        }
        Ok(Some(Examination {
            engine,
            subject,
            record,
            calls: subject.calls(engine)?,
            _lock: lock,
        }))
    }

    pub fn compare(&self) -> Result<Comparison> {
        let node = self.engine.node;
        let mut comparison = Comparison::default();
        let found = &mut comparison.differences;
        match self.open_device()? {
            Device::Opened(opened) => {
                found.extend(self.faults_of(&opened)?);
                found.extend(self.lost_on_the_node()?.into_iter().map(|(_, lost)| lost));
            }
            Device::Gone => {
                let text = format!("the pod has no interface {}", self.subject.owner.ifname);
                found.push(Difference::for_the_operator(
                    Part::Interface,
                    text,
                    RECREATE,
                ));
                return Ok(comparison);
            }
            Device::OutOfReach => comparison.is_out_of_reach = true,
            Device::NotToCompare => {}
        }
        if let Some(record) = &self.record
            && rules::is_attached(node, record)
        {
            found.extend(missing_rules(node, record)?);
        }
        found.extend(missing_rules(node, &self.rules_of_the_reference()?)?);
        if self.subject.may_be_unfinished {
            found.retain(|fault| !fault.part.is_in_the_pod() && fault.part != Part::Rules);
        }
        // Which link leads to the pod is known only while all else is in place.
        if found.is_empty()
            && let Some(ports) = self.ports()?
            && let Some(host_link) = self.host_link()?
            && let Some(setting) = localnet::closed_setting(node, &ports, &host_link)?
        {
            let text = format!("{} is 0", sysctl::dotted(&setting));
            found.push(Difference::lost(Part::Loopback, text));
        }
        Ok(comparison)
    }

    /// The pod's host ports, whoever has published them.
    pub fn ports(&self) -> Result<Option<Ports>> {
        if let Some(record) = &self.record
            && record.ports.is_some()
        {
            let is_attached = rules::is_attached(self.engine.node, record);
            return Ok(record.ports.clone().filter(|_| is_attached));
        }
        if self.subject.may_be_unfinished {
            return Ok(None);
        }
        Ok(self.rules_of_the_reference()?.ports)
    }

    fn host_link(&self) -> Result<Option<Link>> {
        let node = self.engine.node;
        match self.subject.foreign_link {
            Some(index) => Ok(node.rtnl()?.link_at(index)?),
            None => Tag::of(&self.subject.owner).host_link(node),
        }
    }

    pub fn expected<'o>(&'o self, opened: &'o Opened) -> Expected<'o> {
        Expected {
            node: self.engine.node,
            pod: &opened.pod,
            interface: &opened.interface,
            host_link: opened.host_link.as_ref(),
            result: &self.subject.result,
            record: self.record.as_ref(),
        }
    }

    pub fn faults_of(&self, opened: &Opened) -> Result<Vec<Difference>> {
        let expected = self.expected(opened);
        let mut faults = differences(&expected, &*opened.wanted.driver, &opened.wanted.plan)?;
        faults.retain(|fault| fault.cure != Cure::None);
        let is_lost_in_pod =
            |fault: &Difference| fault.part.is_in_the_pod() && fault.cure == Cure::Repair;
        if faults.iter().any(is_lost_in_pod) && is_taken_over(&expected)? {
            faults.retain(|fault| !is_lost_in_pod(fault));
        }
        // An address that a server has lent is the keeper's to take away and to put back.
        if self.has_timed_lease(opened.call)
            && faults.iter().any(|fault| fault.part == Part::Address)
        {
            faults.retain(|fault| !matches!(fault.part, Part::Address | Part::Route));
        }
        Ok(faults)
    }

    fn has_timed_lease(&self, call: &Call) -> bool {
        let Ok(Some(name)) = call.nested::<String>(&["ipam", "type"]) else {
            return false;
        };
        let ipam = plugin::for_file_name(self.engine.plugins, &name);
        ipam.is_some_and(|ipam| ipam.timed_leases().is_some())
    }

    /// The first interface plugin of the suite in the list.
    fn wanted_device(&self) -> Result<Option<(&Call, Wanted)>> {
        for (plugin, call) in &self.calls {
            if let Health::Device(read) = plugin.health {
                return Ok(read(call)?.map(|wanted| (call, wanted)));
            }
        }
        Ok(None)
    }

    pub fn open_device(&self) -> Result<Device<'_>> {
        let node = self.engine.node;
        let Some((call, wanted)) = self.wanted_device()? else {
            return Ok(Device::NotToCompare);
        };
        let Some(pod) = Pod::if_present(call)? else {
            return Ok(Device::OutOfReach);
        };
        let tag = Tag::of(&self.subject.owner);
        let host_link = self.host_link()?;
        let interface = match &host_link {
            Some(link) if link.peer_nsid != node.rtnl()?.nsid_of(&pod.namespace)? => {
                return Ok(Device::OutOfReach);
            }
            Some(link) => pod.rtnl.link_at(link.peer.unwrap_or(0))?,
            None if self.record.as_ref().is_some_and(Record::has_host_link) => None,
            None => pod
                .rtnl
                .link(&tag.pod_altname())?
                .or(pod.rtnl.link(&pod.ifname)?),
        };
        match interface {
            Some(interface) => Ok(Device::Opened(Box::new(Opened {
                call,
                wanted,
                pod,
                interface,
                host_link,
            }))),
            None if self.is_still_meant_to_exist(node)? => Ok(Device::Gone),
            None => Ok(Device::NotToCompare),
        }
    }

    /// The reference's DEL removes the link and the lease, and leaves our record.
    fn is_still_meant_to_exist(&self, node: &Node) -> Result<bool> {
        let Some(record) = &self.record else {
            return Ok(false);
        };
        if record.has_pod_link() && inside::tagged(node, &record.tag())?.is_some() {
            return Ok(false);
        }
        let (Some(store), Some(address)) = (&record.store, record.addresses.first()) else {
            return Ok(true);
        };
        let holder = Lease::read(store, address.ip())?.and_then(|lease| lease.holder);
        Ok(holder.is_some_and(|holder| holder.container == *record.owner.container))
    }

    /// What the CHECKs of chained plugins miss on the node, each with the index of its call.
    pub fn lost_on_the_node(&self) -> Result<Vec<(usize, Difference)>> {
        let mut lost = Vec::new();
        for (index, (plugin, call)) in self.calls.iter().enumerate() {
            let Health::OnTheNode(is_listed_in) = plugin.health else {
                continue;
            };
            if !self.record.as_ref().is_some_and(is_listed_in) {
                continue;
            }
            match (plugin.check)(self.engine, call) {
                Err(error) if error.code == Code::MISMATCH => {
                    // The error ends with a remedy.
                    let text = error.message.split(';').next().unwrap_or_default();
                    lost.push((index, Difference::lost(Part::Limits, text)));
                }
                // The interface has been renamed, and cannot be compared.
                Err(error) if error.code == Code::CONFIG => {}
                checked => checked?,
            }
        }
        Ok(lost)
    }

    /// The rules that the configs call for, and that no record of ours would list.
    pub fn rules_of_the_reference(&self) -> Result<Record> {
        let node = self.engine.node;
        let subject = self.subject;
        let mut wanted = Record::of(subject.owner.clone());
        wanted.addresses = subject.result.addresses_of(&subject.owner.ifname);
        if self
            .record
            .as_ref()
            .is_some_and(|record| !rules::is_attached(node, record))
        {
            return Ok(wanted);
        }
        for (plugin, call) in &self.calls {
            if self.would_have_recorded(call) {
                continue;
            }
            match plugin.health {
                Health::Rules(describe) => describe(node, call, &mut wanted)?,
                Health::Device(read) if !wanted.addresses.is_empty() => {
                    wanted.masquerade = read(call)?.and_then(|it| it.plan.masquerade_in(node));
                }
                _ => {}
            }
        }
        let recorded = self.record.as_ref().map_or(Parts::NONE, Record::parts);
        Ok(wanted.with_only(Parts::ALL.without(recorded)))
    }

    /// If a plugin of ours has served the pod, rules that its record lacks have been removed on purpose.
    fn would_have_recorded(&self, call: &Call) -> bool {
        let Some(record) = self.record.as_ref().filter(|record| !record.rebuilt) else {
            return false;
        };
        let name = json::get(&call.config, "type");
        let mut noted = record.calls.configs.iter();
        if noted.any(|config| json::get(config, "type") == name) {
            return true;
        }
        let name = name.and_then(Value::as_str).unwrap_or_default();
        let file = exec::find(name, &call.env.path);
        record.device.is_some() && file.is_none_or(|file| this_build::is_copy(&file))
    }
}
