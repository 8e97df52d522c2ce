//! What the record says of a card, and how the card is recognised by that.
//!
//! A move may change a link's name and its index. So before it leaves the node, a card is marked:
//! its alias is set to its name. The reference does the same, and its DEL needs that. The card
//! gets no alternative name, which would come back to the node with it when its pod dies.

use std::path::PathBuf;

use cleat_engine::record::{Device, Record};
use cleat_net::rtnl::{AddressedLink, Link};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::address::Address;
use super::sysfs;

const KIND: &str = "card";

/// A card as it was on the node, before it was marked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Card {
    pub name: String,
    pub altnames: Vec<String>,
    pub alias: String,
    /// The kernel's name for a virtual link's kind. It is empty for hardware.
    pub kind: String,
    pub address: Address,
    pub permanent_address: Address,
    /// The directory of its device in sysfs.
    pub device: Option<PathBuf>,
    pub mtu: u32,
    pub up: bool,
}

/// The device of an attachment whose card is not known.
pub fn unknown() -> Device {
    Device::of_kind(KIND)
}

pub fn is_a_card(device: &Device) -> bool {
    matches!(device, Device::InPod { kind, .. } if kind == KIND)
}

/// Whether the kernel may have given a card this name as its pod ended. That is the pod's name for
/// it, or `devN` if the node has a link of that name.
pub fn is_left_by_pod(name: &str, ifname: &str) -> bool {
    name == ifname || is_numbered(name, "dev")
}

pub fn is_numbered(name: &str, prefix: &str) -> bool {
    let number = name.strip_prefix(prefix);
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}

impl Card {
    /// `found` is a link of the node's.
    pub fn on_the_node(found: &AddressedLink) -> Card {
        Card {
            device: sysfs::device_of(&found.link.name),
            ..Card::of(found)
        }
    }

    /// All that is known of a card that was moved with no record: its former name.
    pub fn by_its_mark(found: &AddressedLink) -> Card {
        Card {
            name: found.link.alias.clone(),
            alias: String::new(),
            up: false,
            ..Card::of(found)
        }
    }

    fn of(found: &AddressedLink) -> Card {
        let link = &found.link;
        Card {
            name: link.name.clone(),
            altnames: link.altnames.clone(),
            alias: link.alias.clone(),
            kind: link.kind.clone(),
            address: Address(found.address.clone()),
            permanent_address: Address(found.permanent_address.clone()),
            device: None,
            mtu: link.mtu,
            up: link.up,
        }
    }

    pub fn of_record(record: &Record) -> Option<Card> {
        match &record.device {
            Some(Device::InPod { kind, details }) if kind == KIND => {
                Card::deserialize(details).ok()
            }
            _ => None,
        }
    }

    pub fn to_device(&self) -> Device {
        Device::InPod {
            kind: KIND.into(),
            details: json!(self),
        }
    }

    /// The kernel gives hardware back when its namespace ends, and destroys a virtual link.
    pub fn outlives_its_pod(&self) -> bool {
        self.kind.is_empty() || self.device.is_some()
    }

    pub fn is_marked_on(&self, link: &Link) -> bool {
        link.kind == self.kind && link.alias == self.name
    }

    /// This alone proves little: a card may have the address of a virtual function that serves it.
    pub fn has_hardware_of(&self, found: &AddressedLink) -> bool {
        !self.permanent_address.is_empty()
            && found.permanent_address == self.permanent_address.0
            && found.link.kind == self.kind
    }

    /// Finds the card among its pod's links. The pod may have changed its name, alias or address.
    pub fn in_pod<'a>(
        &self,
        links: &'a [AddressedLink],
        ifname: &str,
    ) -> Option<&'a AddressedLink> {
        if let Some(marked) = links.iter().find(|found| self.is_marked_on(&found.link)) {
            return Some(marked);
        }
        if let Some(named) = links.iter().find(|found| found.link.name == ifname) {
            let has_address = !self.address.is_empty() && named.address == self.address.0;
            if self.has_hardware_of(named) || (has_address && named.link.kind == self.kind) {
                return Some(named);
            }
        }
        let mut alike = links.iter().filter(|found| self.has_hardware_of(found));
        let first = alike.next()?;
        alike.next().is_none().then_some(first)
    }

    /// Finds the card among the node's links, if it is not restored yet. A mistake would take one
    /// of the node's own links down, so one sign is not enough.
    pub fn unrestored<'a>(
        &self,
        links: &'a [AddressedLink],
        ifname: &str,
    ) -> Option<&'a AddressedLink> {
        let is_left = |found: &AddressedLink| is_left_by_pod(&found.link.name, ifname);
        let marked = links.iter().find(|found| {
            let is_alike = found.permanent_address == self.permanent_address.0;
            self.is_marked_on(&found.link) && (is_alike || is_left(found))
        });
        marked.or_else(|| {
            let mut down = links.iter().filter(|found| !found.link.up);
            down.find(|found| self.has_hardware_of(found) && is_left(found))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HARDWARE: [u8; 6] = [2, 0, 0, 0, 0, 1];

    fn link(name: &str, alias: &str) -> AddressedLink {
        let link = Link {
            name: name.into(),
            alias: alias.into(),
            mtu: 1500,
            up: true,
            ..Link::default()
        };
        AddressedLink {
            link,
            address: HARDWARE.into(),
            permanent_address: HARDWARE.into(),
        }
    }

    /// Running pods have these records across an upgrade.
    #[test]
    fn the_recorded_form_never_changes() {
        let details = json!({
            "name": "eth1", "altnames": [], "alias": "rack 4", "kind": "", "device": null,
            "address": "02:00:00:00:00:01", "permanentAddress": "02:00:00:00:00:01",
            "mtu": 1500, "up": true,
        });
        let kind = "card".into();
        let card = Card::of(&link("eth1", "rack 4"));
        assert_eq!(card.to_device(), Device::InPod { kind, details });
    }

    #[test]
    fn the_nodes_uplink_is_not_taken_for_a_card_that_has_its_address() {
        let card = Card::of(&link("eth1", ""));
        let mut links = vec![link("eth0", "")];
        assert!(card.unrestored(&links, "eth0").is_none());
        links.push(link("dev3", "eth1"));
        assert_eq!(card.unrestored(&links, "eth0").unwrap().link.name, "dev3");
    }
}
