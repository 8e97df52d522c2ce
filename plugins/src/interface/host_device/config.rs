//! The keys, and the card that they ask for.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use cleat_cni::text::quoted;
use cleat_cni::{Call, Dns, Error, Result};
use cleat_net::rtnl::AddressedLink;
use cleat_net::userspace_driver;
use serde::Deserialize;

use super::address::Address;
use super::card::Card;
use super::sysfs;

const DEVICE_ID: &str = "runtimeConfig.deviceID";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Keys {
    device: Option<String>,
    hwaddr: Option<Address>,
    kernelpath: Option<String>,
    #[serde(rename = "pciBusID")]
    pci_bus_id: Option<String>,
    pub dns: Dns,
}

/// What the pod is to get.
pub enum Wanted {
    Link(Selector),
    /// A PCI device that a program in the pod drives. It has no link to move.
    UserspaceDevice,
}

pub struct Selector {
    /// The key that chose the card.
    pub key: &'static str,
    by: By,
}

enum By {
    Name(String),
    Address(Address),
    /// A directory in sysfs.
    Device(PathBuf),
}

impl Wanted {
    pub fn read(call: &Call) -> Result<Wanted> {
        let keys: Keys = call.typed()?;
        let on_bus = match call.nested::<String>(&["runtimeConfig", "deviceID"])? {
            Some(id) if !id.is_empty() => Some((DEVICE_ID, find_on_a_bus(&id)?)),
            _ => match &keys.pci_bus_id {
                Some(id) => Some(("pciBusID", find_on_pci(id)?)),
                None => None,
            },
        };
        if let Some((_, device)) = &on_bus
            && userspace_driver::drives(device)
        {
            return Ok(Wanted::UserspaceDevice);
        }
        let (key, by) = if let Some(name) = keys.device {
            ("device", By::Name(name))
        } else if let Some(address) = keys.hwaddr.filter(|address| !address.is_empty()) {
            ("hwaddr", By::Address(address))
        } else if let Some(path) = keys.kernelpath {
            ("kernelpath", By::Device(find_by_path(&path)?))
        } else if let Some((key, device)) = on_bus {
            (key, By::Device(device))
        } else {
            let problem = "missing; name the card with device, hwaddr, kernelpath or pciBusID, \
                           or let the runtime give a deviceID";
            return Err(Error::config("device", problem));
        };
        Ok(Wanted::Link(Selector { key, by }))
    }
}

fn find_on_a_bus(id: &str) -> Result<PathBuf> {
    let on_pci = sysfs::on_bus(sysfs::PCI_BUS, id);
    let device = on_pci.or_else(|| sysfs::on_bus(sysfs::AUXILIARY_BUS, id));
    device.ok_or_else(|| {
        let problem = format!(
            "the node has no PCI or auxiliary device {}; check the device plugin that chose it",
            quoted(id)
        );
        Error::config(DEVICE_ID, problem)
    })
}

fn find_on_pci(id: &str) -> Result<PathBuf> {
    sysfs::on_bus(sysfs::PCI_BUS, id).ok_or_else(|| {
        let problem = format!(
            "the node has no PCI device {}; give an address that `lspci -D` lists",
            quoted(id)
        );
        Error::config("pciBusID", problem)
    })
}

fn find_by_path(path: &str) -> Result<PathBuf> {
    let device = Path::new(path).canonicalize().ok();
    let device = device.filter(|_| path.starts_with("/sys/devices/"));
    device.ok_or_else(|| {
        let problem = format!(
            "{} is no device's directory; give one below /sys/devices/",
            quoted(path)
        );
        Error::config("kernelpath", problem)
    })
}

impl Selector {
    /// `links` are the node's.
    pub fn choose<'a>(&self, links: &'a [AddressedLink]) -> Option<&'a AddressedLink> {
        let named = |name: &String| {
            let mut links = links.iter();
            links.find(|found| found.link.name == *name || found.link.altnames.contains(name))
        };
        match &self.by {
            By::Name(name) => named(name),
            By::Address(address) => links.iter().find(|found| found.address == address.0),
            By::Device(device) => named(&sysfs::first_link(device)?),
        }
    }

    /// Whether it would choose the card, were that back on the node.
    pub fn fits(&self, card: &Card) -> bool {
        match &self.by {
            By::Name(name) => card.name == *name || card.altnames.contains(name),
            By::Address(address) => card.address == *address,
            By::Device(device) => card.device.as_deref() == Some(sysfs::above_virtio(device)),
        }
    }

    pub fn asks_for_name(&self, name: &str) -> bool {
        matches!(&self.by, By::Name(wanted) if wanted == name)
    }

    /// Whether the key names a device in sysfs, which stays there while a pod has its link.
    pub fn is_by_device(&self) -> bool {
        matches!(self.by, By::Device(_))
    }
}

impl Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.by {
            By::Name(name) => write!(f, "link {}", quoted(name)),
            By::Address(address) => write!(f, "link with the address {address}"),
            By::Device(device) => write!(f, "link of the device {}", device.display()),
        }
    }
}
