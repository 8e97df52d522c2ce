//! The ADD of every interface plugin.

use std::cell::Cell;

use cleat_cni::{Attachment, Call, Error, IfName, Mac, Outcome, Result};
use cleat_ipam::leases::Store;
use cleat_net::rtnl::{Link, LinkChange};

use super::addresses;
use super::allocation::PodLink;
use super::interface::check_mtu;
use super::ipam::Ipam;
use crate::driver::{Add, Driver};
use crate::liveness::{Suspect, inside, nsid};
use crate::node::{Lock, Pod};
use crate::plan::Plan;
use crate::plugin::Engine;
use crate::record::{self, Device, Parts, Record, names};
use crate::recovery;
use crate::rules::{self, Fallback, flows, shared_addresses};
use crate::teardown::reclaim::{self, Reclaimed};
use crate::teardown::{Reason, Teardown};

/// Attaches the pod with the driver's device. If that fails, nothing of it is left.
pub fn add(
    engine: Engine,
    call: &Call,
    driver: &impl Driver,
    ipam: &Ipam,
    plan: &Plan,
) -> Result<Outcome> {
    let mut attaching = Attaching::begin(engine, call, driver.device(), ipam)?;
    let outcome = attach(&mut attaching, driver, plan);
    if outcome.is_err() {
        engine.node.warn_on_error(attaching.undo());
    }
    outcome
}

fn attach(attaching: &mut Attaching, driver: &impl Driver, plan: &Plan) -> Result<Outcome> {
    attaching.choose_and_record(driver)?;
    let device = driver.make(&attaching.for_driver())?;
    let is_taken = |ip| driver.is_taken(&attaching.for_driver(), &device.made, ip);
    let interface = match &device.host_end {
        Some(host_end) => PodLink::Veth(host_end),
        None => PodLink::InPod(&is_taken),
    };
    let mut outcome = attaching.get_addresses(interface)?;
    if let Some(host_end) = &device.host_end {
        check_mtu(&host_end.link, &outcome)?;
    }
    driver.amend(&mut outcome);
    attaching.note_addresses(&outcome);
    attaching.note_rules(plan)?;
    reclaim::remove_rules_of_former_owners(attaching.engine, &attaching.record)?;
    attaching.save_and_add_rules(plan)?;
    driver.finish(&attaching.for_driver(), device.made, &mut outcome)?;
    attaching.limit_lifetimes()?;
    complete_result(attaching.call, plan, &mut outcome)?;
    attaching.record_as_complete(&outcome)?;
    if let Some(host_end) = &device.host_end {
        attaching.mark_as_complete(&host_end.link)?;
    }
    Ok(outcome)
}

fn complete_result(call: &Call, plan: &Plan, outcome: &mut Outcome) -> Result<()> {
    if plan.replaces_dns(call) {
        outcome.dns = plan.dns.clone();
    }
    // Old versions cannot express a result without an address. That must fail now, while the ADD
    // can still be undone.
    if outcome.ips.is_empty() {
        outcome.to_json(call.version)?;
    }
    Ok(())
}

/// An ADD in progress, which holds the attachment's lock.
pub(crate) struct Attaching<'a> {
    engine: Engine<'a>,
    call: &'a Call,
    ipam: &'a Ipam,
    pub(crate) pod: Pod,
    pub(crate) record: Record,
    /// If so, undoing the ADD includes a DEL to the IPAM.
    owes_ipam_a_del: Cell<bool>,
    pub(crate) _lock: Lock,
}

impl<'a> Attaching<'a> {
    /// Locks the attachment, clears the way, and prepares the record.
    pub(crate) fn begin(
        engine: Engine<'a>,
        call: &'a Call,
        device: Device,
        ipam: &'a Ipam,
    ) -> Result<Self> {
        let node = engine.node;
        let pod = Pod::open(call)?;
        let mut record = Record::new(call)?;
        let tag = record.tag();
        recovery::ensure(node)?;
        let lock = tag.lock(node)?;

        record.nsid = Some(nsid::assign(node, &pod.namespace)?);
        if !(call.env.netns_override && pod.namespace.is_own()?) {
            record.stamp = Some(nsid::stamp(&pod)?);
        }
        record.device = Some(device);
        record.unfinished = record.has_pod_link();
        record.store = ipam.store().map(Into::into);
        if let Some(directory) = node.container_files() {
            record.files.push(directory.join(&*record.owner.container));
        }
        let attaching = Attaching {
            engine,
            call,
            ipam,
            pod,
            record,
            owes_ipam_a_del: Cell::new(false),
            _lock: lock,
        };

        let earlier_link = tag.host_link(node)?;
        let earlier = Record::load(node, &tag)?;
        match &earlier {
            Some(earlier) if earlier.has_pod_link() => attaching.refuse_if_in_use(earlier)?,
            _ => attaching.refuse_if_attached(earlier_link.as_ref())?,
        }
        if earlier.is_some() || earlier_link.is_some() {
            attaching.remove_earlier_attempt(earlier.as_ref())?;
        }
        node.warn_on_error(reclaim::sweep(engine, &tag));
        Ok(attaching)
    }

    /// Fails if the names are those of a working pod. `earlier_link` is the host link that an
    /// earlier ADD of the same names made.
    fn refuse_if_attached(&self, earlier_link: Option<&Link>) -> Result<()> {
        let owner = &self.record.owner;
        let ifname = &owner.ifname;
        if let Some(link) = earlier_link {
            let was_completed = !link.alias.is_empty();
            let leads_to_this_pod = link.peer_nsid == self.record.nsid;
            if leads_to_this_pod && was_completed {
                return Err(already_exists(ifname));
            }
            if leads_to_this_pod {
                // A killed ADD left the pod's interface, which is about to be removed.
                return Ok(());
            }
            if was_completed && !Suspect::await_death_behind(self.engine.node, link)? {
                return Err(attached_elsewhere(owner));
            }
        }
        self.refuse_if_name_is_taken()
    }

    /// The same where the earlier ADD made a link with no end on the node.
    fn refuse_if_in_use(&self, earlier: &Record) -> Result<()> {
        let node = self.engine.node;
        let is_of_this_pod = earlier.nsid == self.record.nsid && earlier.stamp == self.record.stamp;
        if earlier.unfinished && is_of_this_pod {
            // A killed ADD may have left the pod's interface, which is about to be removed.
            return Ok(());
        }
        self.refuse_if_name_is_taken()?;
        if earlier.unfinished {
            return Ok(());
        }
        let holder = match inside::tagged(node, &earlier.tag())? {
            Some(found) => Some(found.nsid),
            None if inside::has_untagged_device(node, earlier)? => earlier.nsid,
            None => return Ok(()),
        };
        if holder == self.record.nsid {
            return Err(already_exists(&earlier.owner.ifname));
        }
        if holder == earlier.nsid && Suspect::await_death_of(node, earlier)? {
            return Ok(());
        }
        Err(attached_elsewhere(&earlier.owner))
    }

    fn refuse_if_name_is_taken(&self) -> Result<()> {
        let ifname = &self.record.owner.ifname;
        if self.pod.rtnl.link(ifname)?.is_some() {
            return Err(already_exists(ifname));
        }
        Ok(())
    }

    /// Tears down what an earlier ADD of the same names left.
    fn remove_earlier_attempt(&self, earlier: Option<&Record>) -> Result<()> {
        let node = self.engine.node;
        let owner = &self.record.owner;
        if let Some(earlier) = earlier {
            let addresses = record::not_taken_over(node, Some(&earlier.tag()), &earlier.ips());
            let unheld = shared_addresses::not_held(node, addresses, earlier.nsid);
            flows::forget_addresses(&unheld)?;
        }
        let mut teardown = Teardown::new(self.engine, owner, Reason::Superseded);
        teardown.call = Some(self.call);
        teardown.ipam = self.ipam.delegate();
        teardown.all()?;
        node.report_repair(format!(
            "removed what an earlier ADD of container {:.12} left",
            owner.container
        ));
        Ok(())
    }

    fn choose_and_record(&mut self, driver: &impl Driver) -> Result<()> {
        let reclaim = |holder: &Record| {
            if reclaim::holder_if_dead(self.engine, holder)? == Reclaimed::Busy {
                reclaim::holder_if_dead(self.engine, holder)?;
            }
            Ok(())
        };
        self.record.device = Some(driver.choose(&self.for_driver(), &reclaim)?);
        self.record.save(self.engine.node)
    }

    fn for_driver(&self) -> Add<'_> {
        Add {
            node: self.engine.node,
            call: self.call,
            pod: &self.pod,
            record: &self.record,
            has_ipam: !self.ipam.is_none(),
            ranges: self.ipam.ranges(),
        }
    }

    fn get_addresses(&self, interface: PodLink) -> Result<Outcome> {
        // If the IPAM refuses because a pod of the same names has a lease, a DEL would free that.
        // The teardown ends an unused timed lease without one.
        let may_be_anothers = self.has_delegated_lease()? || self.ipam.timed_leases().is_some();
        self.owes_ipam_a_del.set(!may_be_anothers);
        let request = addresses::Request {
            engine: self.engine,
            call: self.call,
            record: &self.record,
            interface,
        };
        let outcome = request.ask(self.ipam)?;
        self.owes_ipam_a_del.set(true);
        Ok(outcome)
    }

    fn has_delegated_lease(&self) -> Result<bool> {
        let (Some(_), Some(directory)) = (self.ipam.delegate(), self.ipam.store()) else {
            return Ok(false);
        };
        match Store::open(directory, self.engine.node.boot()?)? {
            Some(store) => Ok(!store.owned_by(&self.record.owner)?.is_empty()),
            None => Ok(false),
        }
    }

    fn note_addresses(&mut self, outcome: &Outcome) {
        let record = &mut self.record;
        record.addresses = outcome.ips.iter().map(|ip| ip.address).collect();
        record.gateways = outcome.ips.iter().filter_map(|ip| ip.gateway).collect();
        let next_hops = outcome.routes.iter().filter_map(|route| route.gw);
        record.gateways.extend(next_hops);
    }

    /// Puts the rules that the plan calls for in the record.
    fn note_rules(&mut self, plan: &Plan) -> Result<()> {
        let node = self.engine.node;
        let record = &mut self.record;
        if plan.spoof_guard {
            record.spoof_guard = Some(Mac(self.pod.interface()?.mac));
        }
        if !record.addresses.is_empty() {
            record.masquerade = plan.masquerade_for_new_pod(node, &record.addresses)?;
        }
        if record.masquerade.is_some() {
            record.unmasqueraded = plan.unmasqueraded.clone();
        }
        Ok(())
    }

    fn save_and_add_rules(&mut self, plan: &Plan) -> Result<()> {
        let node = self.engine.node;
        let record = &mut self.record;
        if !record.has_rules() {
            node.warn_on_error(rules::restore_if_flushed(node));
            record.save(node)?;
            return record.become_last_owner(node);
        }
        // iptables cannot check a MAC on a bridge, and a backend that the config chose must stay.
        let fallback = if plan.spoof_guard || plan.masquerade_backend.is_some() {
            Fallback::None
        } else {
            Fallback::ToIptables
        };
        rules::add(node, record, Parts::INTERFACE, fallback)?;
        Ok(())
    }

    /// A result has no field for an address's lifetime, so the IPAM sets that itself.
    fn limit_lifetimes(&self) -> Result<()> {
        if let Some(leases) = self.ipam.timed_leases() {
            (leases.limit_lifetime)(self.engine.node, &self.record.owner)?;
        }
        Ok(())
    }

    /// Gives the host link its alias. A link without one is what a killed ADD left.
    fn mark_as_complete(&self, host_link: &Link) -> Result<()> {
        let change = LinkChange {
            alias: Some(names::alias(&self.record.owner)),
            ..LinkChange::default()
        };
        Ok(self.engine.node.rtnl()?.change_link(host_link, &change)?)
    }

    fn record_as_complete(&mut self, outcome: &Outcome) -> Result<()> {
        self.record.calls.note(self.call);
        self.record.calls.note_result(outcome);
        self.record.unfinished = false;
        self.record.save(self.engine.node)
    }

    fn undo(&self) -> Result<()> {
        let mut teardown = Teardown::new(self.engine, &self.record.owner, Reason::Undo);
        teardown.call = Some(self.call);
        if self.owes_ipam_a_del.get() {
            teardown.ipam = self.ipam.delegate();
        }
        teardown.all()
    }
}

/// Callers look for the words "already exists" here, and for "duplicate allocation" in the other
/// refusal.
fn already_exists(ifname: &IfName) -> Error {
    taken(format!("the pod's interface {ifname} already exists"))
}

fn attached_elsewhere(owner: &Attachment) -> Error {
    taken(format!(
        "container {:.12} is attached to {} in another namespace, which still exists, and \
         duplicate allocation is not allowed",
        owner.container, owner.network
    ))
}

fn taken(problem: String) -> Error {
    Error::conflict(format!(
        "{problem}; send DEL first, or use another interface name"
    ))
}
