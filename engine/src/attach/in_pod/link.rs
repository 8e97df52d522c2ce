//! The steps that are the same for every kind of link in a pod.

use std::io;

use cleat_cni::{Code, Error, Outcome, Result};
use cleat_net::Errno;
use cleat_net::rtnl::{Link, LinkChange};

use crate::attach::interface::{Dad, PodInterface};
use crate::attach::ipam::Ipam;
use crate::driver::Add;
use crate::record::names;

const SMALLEST_MTU: u32 = 68;

pub fn require_ipam(ipam: &Ipam) -> Result<()> {
    if ipam.is_none() {
        let problem = "missing; this plugin needs an IPAM plugin, such as host-local or static";
        return Err(Error::config("ipam.type", problem));
    }
    Ok(())
}

/// The value of the key `mtu`, where 0 leaves it to the kernel.
pub fn checked_mtu(mtu: u32, largest: u32) -> Result<Option<u32>> {
    if mtu == 0 {
        return Ok(None);
    }
    if !(SMALLEST_MTU..=largest).contains(&mtu) {
        let problem =
            format!("{mtu} is out of range; use {SMALLEST_MTU} to {largest}, or 0 for the default");
        return Err(Error::config("mtu", problem));
    }
    Ok(Some(mtu))
}

/// Says which module is missing, if that is why the kernel refuses to make a link of this kind.
pub fn failure_to_create(kind: &str, error: io::Error) -> Error {
    match cleat_net::errno(&error) {
        Some(Errno::EOPNOTSUPP | Errno::ENODEV | Errno::ENOENT) => {
            let problem = format!("{error}; load the kernel's module for {kind} links");
            Error::new(Code::IO, problem)
        }
        _ => error.into(),
    }
}

/// Gives a new link in the pod its tag, its alias and its final name. Returns it as it is then.
pub fn mark(add: &Add, link: &Link) -> Result<Link> {
    let pod = add.pod;
    pod.rtnl
        .add_altname(link, &add.record.tag().pod_altname())?;
    let alias = LinkChange {
        alias: Some(names::alias(&add.record.owner)),
        ..LinkChange::default()
    };
    pod.rtnl.change_link(link, &alias)?;
    if link.name != *pod.ifname {
        pod.rtnl.rename_link(link, &pod.ifname)?;
    }
    pod.interface()
}

/// Whether a link will carry packets once it is up.
#[derive(Clone, Copy, PartialEq)]
pub enum Carrier {
    Expected,
    /// Its master is unplugged, or nobody has opened it yet. IPv6 addresses settle when that changes.
    Absent,
    /// It is hardware, which may take seconds to find a carrier, or be unplugged.
    Unknown,
}

/// Sets the link up with the outcome's addresses and routes, and makes it the outcome's only
/// interface. Other hosts may share the range, so duplicate address detection is left on.
pub fn configure(add: &Add, link: Link, carrier: Carrier, outcome: &mut Outcome) -> Result<()> {
    let interface = PodInterface { pod: add.pod, link };
    interface.bring_up(outcome, Dad::AsInThePod)?;
    let has_carrier = match carrier {
        Carrier::Expected => true,
        Carrier::Absent => false,
        // Only IPv6 addresses need one to settle, so only they are worth the wait.
        Carrier::Unknown => {
            outcome.ips.iter().any(|ip| !ip.address.is_ipv4()) && interface.await_running().is_ok()
        }
    };
    if has_carrier {
        interface.await_addresses(outcome)?;
    }
    interface.add_routes(outcome)?;
    for ip in &mut outcome.ips {
        ip.interface = Some(0);
    }
    outcome.interfaces = vec![interface.for_result()];
    Ok(())
}
