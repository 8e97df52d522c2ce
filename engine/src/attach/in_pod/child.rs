//! The driver of a pod's link that is the child of a master.

use std::io;
use std::net::IpAddr;

use cleat_cni::{Call, Code, Dns, Error, Mac, Outcome, Result, text};
use cleat_ipam::leases::Lease;
use cleat_net::rtnl::{Kind, Link, LinkChange, MacVlanMode, NewLink, VirtualLink};
use cleat_net::{Errno, Rtnl};
use serde::Deserialize;

use super::link::{self, Carrier};
use super::master::{self, Master, Side};
use super::rivals::{self, Contest};
use crate::attach::interface::find_new_link;
use crate::attach::ipam::Ipam;
use crate::attach::{add, verbs};
use crate::difference::{Difference, Part};
use crate::driver::{Add, Driver, Expected, NewDevice, Removal};
use crate::node::{Access, Node, Pod};
use crate::plan::Plan;
use crate::plugin::{Engine, Wanted};
use crate::record::{self, Device};
use crate::teardown;

/// The keys that every plugin with a master has.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ChildKeys {
    pub master: Option<String>,
    pub link_in_container: bool,
    pub mtu: u32,
    pub dns: Dns,
}

pub struct Child {
    pub kind: Kind,
    pub keys: ChildKeys,
    pub mac: Option<Mac>,
    /// How many broadcasts a macvlan queues.
    pub broadcast_queue: Option<u32>,
    /// The addresses and routes to use, where there is no IPAM to give them.
    pub given: Option<Outcome>,
}

pub struct Made {
    link: Link,
    master: Master,
}

impl Child {
    pub fn read(call: &Call, kind: Kind) -> Result<Child> {
        Ok(Child {
            kind,
            keys: call.typed()?,
            mac: None,
            broadcast_queue: None,
            given: None,
        })
    }

    pub fn add(&self, engine: Engine, call: &Call, ipam: &Ipam) -> Result<Outcome> {
        add::add(engine, call, self, ipam, &Plan::with_dns(&self.keys.dns))
    }

    pub fn into_wanted(self) -> Option<Wanted> {
        let plan = Plan::with_dns(&self.keys.dns);
        Some(Wanted::new(self, plan))
    }

    pub fn check(&self, engine: Engine, call: &Call) -> Result<()> {
        verbs::check(engine, call, self, &Plan::with_dns(&self.keys.dns))
    }

    /// STATUS: fails if the node lacks the master, or the IPAM is not ready.
    pub fn status(&self, engine: Engine, call: &Call) -> Result<()> {
        if !self.keys.link_in_container {
            let master = self.master_in(engine.node.rtnl()?);
            master.map_err(|error| error.with_code(Code::NOT_READY))?;
        }
        verbs::status(engine, call, None)
    }

    fn master_in(&self, rtnl: &Rtnl) -> Result<Master> {
        let side = if self.keys.link_in_container {
            Side::Pod
        } else {
            Side::Node
        };
        Master::find(rtnl, self.keys.master.as_deref(), side)
    }

    /// The connection to the master's namespace.
    fn masters_side<'a>(&self, node: &'a Node, pod: &'a Pod) -> Result<&'a Rtnl> {
        if self.keys.link_in_container {
            Ok(&pod.rtnl)
        } else {
            node.rtnl()
        }
    }

    /// Returns the name that the link has got.
    fn create(&self, add: &Add, master: &Master) -> Result<String> {
        let rtnl = self.masters_side(add.node, add.pod)?;
        // Older kernels refuse a name that the master's namespace has, although the link is made in
        // another. Renaming makes them wait, so it is done only then.
        let mut name = add.pod.ifname.to_string();
        if rtnl.link(&name)?.is_some() {
            name = add.record.tag().temporary_name();
        }
        let request = NewLink {
            name: &name,
            kind: self.kind,
            master: master.link.index,
            mtu: link::checked_mtu(self.keys.mtu, master.link.mtu)?,
            mac: self.mac.map(|mac| mac.0),
            broadcast_queue: self.broadcast_queue,
            namespace: Some(&add.pod.namespace).filter(|_| master.side == Side::Node),
        };
        match rtnl.add_link(&request) {
            Ok(()) => {}
            Err(error) if self.may_have_a_rival(add.node, master, &error)? => {
                self.create_in_place_of_rival(add.node, master, &request)?;
            }
            Err(error) => return Err(self.refusal(master, error)),
        }
        Ok(name)
    }

    fn may_have_a_rival(&self, node: &Node, master: &Master, error: &io::Error) -> Result<bool> {
        if master.side == Side::Pod {
            return Ok(false);
        }
        Ok(match (self.kind, cleat_net::errno(error)) {
            (Kind::Vlan(_), errno) => errno == Some(Errno::EEXIST),
            // A port of a bridge or a bond takes no children at all.
            (_, Some(Errno::EBUSY)) => master.link.master.is_none(),
            (Kind::Macvlan(_), Some(Errno::EINVAL)) => {
                // A macvlan in passthru mode has the master to itself, and makes it promiscuous.
                self.kind == Kind::Macvlan(MacVlanMode::Passthrough)
                    || node.rtnl()?.promiscuity(&master.link)? > 0
            }
            _ => false,
        })
    }

    /// Whether the master cannot have both `other` and this link.
    fn excludes(&self, other: Kind) -> bool {
        let passthru = Kind::Macvlan(MacVlanMode::Passthrough);
        match (self.kind, other) {
            (Kind::Macvlan(_), Kind::Macvlan(_)) => self.kind == passthru || other == passthru,
            (Kind::Macvlan(_), Kind::Ipvlan(_)) | (Kind::Ipvlan(_), Kind::Macvlan(_)) => true,
            (Kind::Vlan(ours), Kind::Vlan(theirs)) => ours == theirs,
            _ => false,
        }
    }

    fn create_in_place_of_rival(&self, node: &Node, master: &Master, new: &NewLink) -> Result<()> {
        let name = &master.link.name;
        let is_rival = |other: &VirtualLink, side| {
            master.has_child(&other.link, side) && self.excludes(other.kind)
        };
        let mut contest = Contest {
            node,
            wanted: format!("the master {name}"),
            remedy: "use another: a master takes macvlans or ipvlans, and only one in passthru mode",
            holder: &|| rivals::find(node, is_rival),
        };
        if let Kind::Vlan(id) = self.kind {
            contest.wanted = format!("the VLAN {id} of {name}");
            contest.remedy = "give this pod another vlanId";
        }
        let rtnl = node.rtnl()?;
        contest.win(|| match rtnl.add_link(new) {
            Ok(()) => Ok(true),
            Err(error) => match cleat_net::errno(&error) {
                Some(Errno::EEXIST | Errno::EBUSY | Errno::EINVAL) => Ok(false),
                _ => Err(error),
            },
        })
    }

    fn refusal(&self, master: &Master, error: io::Error) -> Error {
        let name = &master.link.name;
        let kind = self.kind.name();
        match cleat_net::errno(&error) {
            Some(Errno::EBUSY | Errno::EEXIST | Errno::EINVAL) => Error::config(
                "master",
                format!("{error}; name an Ethernet link that, unlike {name}, can take this {kind}"),
            ),
            _ => link::failure_to_create(kind, error),
        }
    }

    /// The kernel compares a macvlan's MAC only when the link comes up, which an IPAM may do.
    fn await_mac(&self, add: &Add, made: &Made, mac: Mac) -> Result<()> {
        let master = &made.master.link;
        let listened_to = self.masters_side(add.node, add.pod)?.further_macs()?;
        let is_listed = listened_to.iter().any(|entry| entry.mac == mac.0);
        if !is_listed && master.mac != mac.0 {
            return Ok(());
        }
        rivals::change_with_mac(add.node, add.pod, &made.link, &LinkChange::up(), mac)?;
        let down = LinkChange {
            up: Some(false),
            ..LinkChange::default()
        };
        Ok(add.pod.rtnl.change_link(&made.link, &down)?)
    }

    fn master_is_down(&self, expected: &Expected) -> Result<Option<Difference>> {
        let rtnl = self.masters_side(expected.node, expected.pod)?;
        let master = rtnl.link_at(expected.interface.peer.unwrap_or(0))?;
        let Some(master) = master.filter(|master| !master.running) else {
            return Ok(None);
        };
        let name = &master.name;
        let difference = if master.up {
            let text = format!("the master {name} has no carrier");
            Difference::for_the_operator(Part::Master, text, "check its cable and its switch port")
        } else {
            let text = format!("the master {name} is down");
            let remedy = format!("ip link set {} up", text::shell_word(name));
            Difference::for_the_operator(Part::Master, text, &remedy)
        };
        Ok(Some(difference))
    }

    /// Whether the link is on one LAN with the master and the master's other children.
    fn shares_a_lan(&self, made: &Made) -> bool {
        made.master.side == Side::Node && !matches!(self.kind, Kind::Vlan(_))
    }

    fn is_free(&self, add: &Add, made: &Made, ip: IpAddr) -> Result<bool> {
        let node = add.node;
        let holder = if may_be_another_pods(add, ip)? {
            rivals::holder_of_address(node, &made.master, add.record.nsid, ip)?
        } else {
            rivals::on_the_node(node, &made.master, ip)?
        };
        if holder.is_some() {
            return Ok(false);
        }
        let is_ipvlan = matches!(self.kind, Kind::Ipvlan(_));
        Ok(!is_ipvlan || rivals::kernel_allows(add.pod, &made.link, ip)?)
    }

    fn await_address(&self, add: &Add, made: &Made, ip: IpAddr) -> Result<()> {
        let node = add.node;
        let contest = Contest {
            node,
            wanted: format!("the address {ip}"),
            remedy: "have the IPAM give another",
            holder: &|| rivals::holder_of_address(node, &made.master, add.record.nsid, ip),
        };
        contest.win(|| {
            let is_free = self.is_free(add, made, ip);
            is_free.map_err(|error| io::Error::other(error.message))
        })
    }
}

/// Asking every pod takes time. Our own store vouches for an address, unless another network or
/// another attachment has it too.
fn may_be_another_pods(add: &Add, ip: IpAddr) -> Result<bool> {
    let Some(ranges) = add.ranges else {
        return Ok(true);
    };
    let last_owner = record::last_owner_of(add.node, ip)?;
    Ok(last_owner.is_some_and(|tag| tag != add.record.tag())
        || !Lease::in_other_networks(&ranges.directory, ip).is_empty())
}

impl Driver for Child {
    type Made = Made;

    fn device(&self) -> Device {
        Device::of_kind(self.kind.name())
    }

    fn make(&self, add: &Add) -> Result<NewDevice<Made>> {
        let master = self.master_in(self.masters_side(add.node, add.pod)?)?;
        let name = self.create(add, &master)?;
        let link = link::mark(add, &find_new_link(&add.pod.rtnl, &name)?)?;
        let made = Made { link, master };
        if let Some(mac) = self.mac {
            self.await_mac(add, &made, mac)?;
        }
        Ok(NewDevice {
            host_end: None,
            made,
        })
    }

    fn is_taken(&self, add: &Add, made: &Made, ip: IpAddr) -> Result<bool> {
        if !self.shares_a_lan(made) || self.is_free(add, made, ip)? {
            return Ok(false);
        }
        let node = add.node;
        if rivals::holder_of_address(node, &made.master, add.record.nsid, ip)?.is_some() {
            return Ok(true);
        }
        Ok(!rivals::await_kernels_leave(node, add.pod, &made.link, ip)?)
    }

    fn amend(&self, outcome: &mut Outcome) {
        if let Some(given) = &self.given {
            *outcome = given.clone();
        }
        outcome.dns = self.keys.dns.clone();
    }

    fn finish(&self, add: &Add, made: Made, outcome: &mut Outcome) -> Result<()> {
        // Of two ADDs that have one address from different IPAMs, the second sees the first's.
        let mut locks = Vec::new();
        if self.shares_a_lan(&made) {
            let mut ips = add.record.ips();
            ips.sort();
            ips.dedup();
            for ip in ips {
                locks.push(add.node.lock(&format!("address {ip}"), Access::Exclusive)?);
                self.await_address(add, &made, ip)?;
            }
        }
        let carrier = if made.master.link.running {
            Carrier::Expected
        } else {
            Carrier::Absent
        };
        link::configure(add, made.link, carrier, outcome)
    }

    fn differences(&self, expected: &Expected) -> Result<Vec<Difference>> {
        let link = expected.interface;
        let name = &link.name;
        let mut differences = Vec::new();
        let mut links = expected.pod.rtnl.virtual_links(None)?.into_iter();
        let found = links.find(|found| found.link.index == link.index);
        if found.is_none_or(|found| found.kind != self.kind) {
            let text = format!("{name} is no {}", self.kind);
            differences.push(Difference::changed(Part::Interface, text));
        }
        // With no key, the master was the default route's link, which may have changed since.
        if let Some(master) = &self.keys.master {
            let found = self
                .masters_side(expected.node, expected.pod)?
                .link(master)?;
            if !found.is_some_and(|found| master::is_master_of(&found, link)) {
                let text = format!("{name} is no child of {master}");
                differences.push(Difference::changed(Part::Interface, text));
            }
        }
        let may_be_tuned = expected.record.is_none_or(|it| it.has_settings_backup());
        let mtu = self.keys.mtu;
        if mtu != 0 && link.mtu != mtu && !may_be_tuned {
            let text = format!("the MTU of {name} is {}, not {mtu}", link.mtu);
            differences.push(Difference::changed(Part::Mtu, text));
        }
        differences.extend(self.master_is_down(expected)?);
        Ok(differences)
    }

    fn remove(&self, removal: &Removal) -> Result<()> {
        teardown::in_pod::remove(removal, self.kind.name())
    }
}
