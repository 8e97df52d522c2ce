//! The drivers: one for a card that has a link, and one for a device that a program drives.

use cleat_cni::{Code, Dns, Error, Interface, Outcome, Result};
use cleat_engine::attach::in_pod::{self, Carrier};
use cleat_engine::difference::{Difference, Part};
use cleat_engine::driver::{Add, Driver, Expected, NewDevice, Reclaim, Removal};
use cleat_engine::node::Pod;
use cleat_engine::record::Device;
use cleat_net::rtnl::{Link, LinkChange};
use cleat_net::{Errno, errno};

use super::address::Address;
use super::card::{self, Card};
use super::config::Selector;
use super::{choice, recorded, unrecorded};

pub fn driver_of(device: &Device) -> Option<Box<dyn Driver>> {
    if card::is_a_card(device) {
        Some(Box::new(MovedCard::default()))
    } else if *device == Device::without_link() {
        Some(Box::new(UserspaceDevice::default()))
    } else {
        None
    }
}

#[derive(Default)]
pub struct MovedCard {
    /// Only an ADD has one.
    pub selector: Option<Selector>,
    pub dns: Dns,
}

impl MovedCard {
    fn selector(&self) -> Result<&Selector> {
        let selector = self.selector.as_ref();
        selector.ok_or_else(|| Error::config("device", "missing; name the card"))
    }

    /// The recorded card's link. Another ADD may have taken it since it was chosen.
    fn find_unchanged(&self, add: &Add, card: &Card) -> Result<Link> {
        for found in add.node.rtnl()?.addressed_links(None)? {
            if found.link.name == card.name && Card::on_the_node(&found) == *card {
                return Ok(found.link);
            }
        }
        choice::refuse_if_a_pod_has_it(add.node, self.selector()?)?;
        let problem = format!("the card {} changed as it was taken; try again", card.name);
        Err(Error::new(Code::TRY_AGAIN, problem))
    }
}

impl Driver for MovedCard {
    type Made = ();

    fn device(&self) -> Device {
        card::unknown()
    }

    fn choose(&self, add: &Add, reclaim: Reclaim) -> Result<Device> {
        if add.pod.namespace.is_own()? {
            let problem = "CNI_NETNS is the node's own namespace, which has the card; give a pod's";
            return Err(Error::new(Code::OWN_NAMESPACE, problem));
        }
        let selector = self.selector()?;
        for (holder, _) in recorded::holders(add.node, selector)? {
            reclaim(&holder)?;
        }
        Ok(choice::choose(add.node, selector, &add.pod.ifname)?.to_device())
    }

    fn make(&self, add: &Add) -> Result<NewDevice<()>> {
        let selector = self.selector()?;
        let card = Card::of_record(add.record).ok_or_else(|| choice::missing(selector))?;
        let rtnl = add.node.rtnl()?;
        let _lock = add.node.lock_cards()?;
        let link = self.find_unchanged(add, &card)?;
        let mark = LinkChange {
            alias: Some(card.name),
            ..LinkChange::default()
        };
        rtnl.change_link(&link, &mark)?;
        match rtnl.move_link(&link, &add.pod.namespace, &add.pod.ifname) {
            Err(error) if errno(&error) == Some(Errno::EINVAL) => {
                let problem = format!("{error}; name a link that, unlike a bridge, can be moved");
                return Err(Error::config(selector.key, problem));
            }
            moved => moved?,
        }
        Ok(NewDevice {
            host_end: None,
            made: (),
        })
    }

    fn amend(&self, outcome: &mut Outcome) {
        outcome.dns = self.dns.clone();
    }

    fn finish(&self, add: &Add, (): (), outcome: &mut Outcome) -> Result<()> {
        let link = add.pod.interface()?;
        let address = address_of(add.pod, &link)?;
        in_pod::configure(add, link, Carrier::Unknown, outcome)?;
        for interface in &mut outcome.interfaces {
            interface.mac = Some(address.to_string()).filter(|text| !text.is_empty());
        }
        Ok(())
    }

    fn differences(&self, expected: &Expected) -> Result<Vec<Difference>> {
        let Some(card) = expected.record.and_then(Card::of_record) else {
            return Ok(Vec::new());
        };
        let link = expected.interface;
        let links = expected.pod.rtnl.addressed_links(None)?;
        let found = card.in_pod(&links, &link.name);
        if found.is_some_and(|found| found.link.index == link.index) {
            return Ok(Vec::new());
        }
        let text = format!("{} is not the node's card {}", link.name, card.name);
        Ok(vec![Difference::changed(Part::Interface, text)])
    }

    fn remove(&self, removal: &Removal) -> Result<()> {
        if let Some(record) = removal.record
            && let Some(card) = Card::of_record(record)
        {
            recorded::give_back(removal.node, record, &card)?;
        }
        // After a DEL of its own, the reference may have used the record's names again.
        match &removal.clues {
            Some(clues) => unrecorded::give_back(removal, clues),
            None => Ok(()),
        }
    }
}

fn address_of(pod: &Pod, link: &Link) -> Result<Address> {
    let mut links = pod.rtnl.addressed_links(None)?.into_iter();
    let found = links.find(|found| found.link.index == link.index);
    Ok(Address(found.unwrap_or_default().address))
}

/// The runtime gives the pod the device's files. All that is left to do is to run the IPAM.
#[derive(Default)]
pub struct UserspaceDevice {
    pub dns: Dns,
}

impl Driver for UserspaceDevice {
    type Made = ();

    fn device(&self) -> Device {
        Device::without_link()
    }

    fn make(&self, _: &Add) -> Result<NewDevice<()>> {
        Ok(NewDevice {
            host_end: None,
            made: (),
        })
    }

    fn amend(&self, outcome: &mut Outcome) {
        outcome.dns = self.dns.clone();
    }

    fn finish(&self, add: &Add, (): (), outcome: &mut Outcome) -> Result<()> {
        for ip in &mut outcome.ips {
            ip.interface = Some(0);
        }
        outcome.interfaces = vec![Interface {
            name: add.pod.ifname.to_string(),
            sandbox: Some(add.pod.path.clone()),
            ..Interface::default()
        }];
        Ok(())
    }

    fn differences(&self, _: &Expected) -> Result<Vec<Difference>> {
        Ok(Vec::new())
    }

    fn remove(&self, _: &Removal) -> Result<()> {
        Ok(())
    }
}
