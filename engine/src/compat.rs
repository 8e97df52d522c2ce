//! What the old public names of `cleat-plugins` need from inside this crate: old methods of the
//! types that it re-exports, and single steps of ADD and CHECK. Nothing else in Cleat uses them.

use std::net::IpAddr;

use cleat_cni::{Call, Outcome, Result, Verb};
use cleat_net::rtnl::Link;
use serde_json::Value;

use crate::attach::add::Attaching;
use crate::attach::addresses::Request;
use crate::attach::allocation::PodLink;
use crate::attach::{Ipam, Plan};
use crate::driver::{Expected, HostEnd};
use crate::liveness::Census;
use crate::node::{Access, Hints, Lock, Node, Pod, Settings};
use crate::plugin::{Delegate, Engine};
use crate::record::{Device, Mapping, Record, Tag};
use crate::rules::{self, port_counts};

#[doc(hidden)]
impl Node {
    #[deprecated(note = "use warn_on_error")]
    pub fn in_passing<T>(&self, result: Result<T>) -> Option<T> {
        self.warn_on_error(result)
    }

    #[deprecated(note = "use report_repair")]
    pub fn repaired(&self, repair: String) {
        self.report_repair(repair);
    }

    #[deprecated(note = "use note_change")]
    pub fn changed(&self) {
        self.note_change();
    }

    #[deprecated(note = "use Tag::lock")]
    pub fn lock_attachment(&self, tag: &Tag) -> Result<Lock> {
        tag.lock(self)
    }

    #[deprecated(note = "use Tag::try_lock")]
    pub fn try_lock_attachment(&self, tag: &Tag) -> Result<Option<Lock>> {
        tag.try_lock(self)
    }

    #[deprecated(note = "use lock_ports_of")]
    pub fn lock_bridge(&self, name: &str, exclusive: bool) -> Result<Lock> {
        if exclusive {
            self.lock_ports_of(name, Access::Exclusive)
        } else {
            self.lock_ports_of(name, Access::Shared)
        }
    }
}

#[doc(hidden)]
impl Hints {
    #[deprecated(note = "use rules::port_counts::is_counted")]
    pub fn port_is_counted(&self, mapping: &Mapping) -> Result<bool> {
        port_counts::is_counted(self, mapping)
    }

    #[deprecated(note = "use rules::port_counts::add")]
    pub fn count_ports(&self, mappings: &[Mapping], step: i8) -> Result<()> {
        port_counts::add(self, mappings, step)
    }
}

#[doc(hidden)]
impl Settings {
    #[deprecated(note = "use overridden_by")]
    pub fn under(self, overrides: Option<&Value>) -> Result<Settings> {
        match overrides {
            Some(keys) => self.overridden_by(keys),
            None => Ok(self),
        }
    }
}

#[doc(hidden)]
impl Tag {
    #[deprecated(note = "use host_link")]
    pub fn link(&self, node: &Node) -> Result<Option<Link>> {
        self.host_link(node)
    }
}

#[doc(hidden)]
impl Census {
    #[deprecated(note = "use unreferenced_holder")]
    pub fn fading(&self, ip: IpAddr) -> Option<i32> {
        self.unreferenced_holder(ip)
    }
}

/// Locks the attachment, clears the way, and returns a record that is not saved yet.
#[deprecated(note = "use attach::add")]
pub fn begin_add(
    engine: Engine,
    call: &Call,
    device: Device,
    ipam: &Ipam,
) -> Result<(Lock, Pod, Record)> {
    let attaching = Attaching::begin(engine, call, device, ipam)?;
    Ok((attaching._lock, attaching.pod, attaching.record))
}

/// Asks the IPAM, and claims the addresses in its answer.
#[deprecated(note = "use attach::add")]
pub fn get_addresses(
    engine: Engine,
    call: &Call,
    record: &Record,
    host_end: &HostEnd,
    ipam: &Ipam,
) -> Result<Outcome> {
    let request = Request {
        engine,
        call,
        record,
        interface: PodLink::Veth(host_end),
    };
    request.ask(ipam)
}

/// The steps of CHECK that follow the comparison of the links.
#[deprecated(note = "use attach::check")]
pub fn check_ipam_and_rules(
    engine: Engine,
    call: &Call,
    plan: &Plan,
    expected: &Expected,
) -> Result<()> {
    if let Some(name) = Ipam::name(call)? {
        let ipam = Delegate::find(engine, "ipam.type", &name, &call.env.path)?;
        ipam.run(engine, call, Verb::Check)?;
    }
    rules::check(
        engine.node,
        &crate::health::wanted_rules(call, plan, expected)?,
    )
}
