//! The driver of a pod's link that has no master.

use cleat_cni::{Dns, Outcome, Result};
use cleat_net::rtnl::Link;

use super::link::{self, Carrier};
use crate::attach::interface::find_new_link;
use crate::difference::{Difference, Part};
use crate::driver::{Add, Driver, Expected, NewDevice, Removal};
use crate::record::Device;
use crate::teardown;

pub struct Plain<'a> {
    /// The kernel's name for the link's kind.
    pub kind: &'static str,
    /// Makes the link in the pod, under its final name, and leaves it down.
    pub create: &'a dyn Fn(&Add) -> Result<()>,
    pub carrier: Carrier,
    /// If present, it takes the place of the IPAM's DNS.
    pub dns: Option<Dns>,
}

impl Plain<'static> {
    /// A driver that only compares and removes. It serves a link of any kind.
    pub fn existing(kind: &'static str) -> Self {
        Plain {
            kind,
            create: &|_| Ok(()),
            carrier: Carrier::Absent,
            dns: None,
        }
    }
}

/// The driver for `recorded`, if that is a link of this kind.
pub fn driver_of(recorded: &Device, kind: &'static str) -> Option<Box<dyn Driver>> {
    if *recorded == Device::of_kind(kind) {
        Some(Box::new(Plain::existing(kind)))
    } else {
        None
    }
}

impl Driver for Plain<'_> {
    type Made = Link;

    fn device(&self) -> Device {
        Device::of_kind(self.kind)
    }

    fn make(&self, add: &Add) -> Result<NewDevice<Link>> {
        (self.create)(add)?;
        let link = find_new_link(&add.pod.rtnl, &add.pod.ifname)?;
        Ok(NewDevice {
            host_end: None,
            made: link::mark(add, &link)?,
        })
    }

    fn amend(&self, outcome: &mut Outcome) {
        if let Some(dns) = &self.dns {
            outcome.dns = dns.clone();
        }
    }

    fn finish(&self, add: &Add, link: Link, outcome: &mut Outcome) -> Result<()> {
        link::configure(add, link, self.carrier, outcome)
    }

    fn differences(&self, expected: &Expected) -> Result<Vec<Difference>> {
        let link = expected.interface;
        if link.kind == self.kind {
            return Ok(Vec::new());
        }
        let text = format!("{} is no {} link", link.name, self.kind);
        Ok(vec![Difference::changed(Part::Interface, text)])
    }

    fn remove(&self, removal: &Removal) -> Result<()> {
        teardown::in_pod::remove(removal, self.kind)
    }
}
