//! What only one child of a master can have: a MAC, a VLAN ID, an address, or the whole master.
//!
//! A dead pod's links go a moment after its namespace. So a call waits for a holder that may be
//! dying, and names one that is not.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use cleat_cni::{Cidr, Error, Mac, Result};
use cleat_net::rtnl::{Kind, Link, LinkChange, MacVlanMode, NewAddress, VirtualLink};
use cleat_net::{Errno, Tolerate};

use super::master::{Master, Side};
use crate::liveness::{Suspect, inside};
use crate::node::{Node, Pod};
use crate::record::{Record, Tag};

/// A namespace outlives its last user by a few RCU grace periods.
const UNTIL_DYING: Duration = Duration::from_secs(1);
/// Once it is dying its links cannot be seen, and a busy kernel takes its time to remove them.
const UNTIL_DESTROYED: Duration = Duration::from_secs(8);

/// Other calls wait for the lease store meanwhile, and give up after 10 s.
const WHILE_STORE_IS_LOCKED: Duration = Duration::from_secs(3);

/// Something that a link wants, and that another may have.
pub(super) struct Contest<'a> {
    pub node: &'a Node,
    /// What is wanted, as in "the MAC 02:00:00:00:00:01".
    pub wanted: String,
    pub remedy: &'a str,
    /// Finds the link that has it.
    pub holder: &'a dyn Fn() -> Result<Option<Rival>>,
}

pub(super) struct Rival {
    link: Link,
    /// `None` for a link on the node.
    nsid: Option<i32>,
}

impl Contest<'_> {
    /// Repeats `attempt` until it returns true, for as long as the holder may be dying.
    pub fn win(&self, mut attempt: impl FnMut() -> io::Result<bool>) -> Result<()> {
        if attempt()? {
            return Ok(());
        }
        let rtnl = self.node.rtnl()?;
        let mut rival = (self.holder)()?;
        if let Some(seen) = &rival
            && seen.may_be_dying(self.node)?
        {
            if rtnl.wait_until(UNTIL_DYING, &mut attempt)? {
                return Ok(());
            }
            rival = (self.holder)()?;
        }
        let who = match rival {
            Some(rival) => rival.describe(self.node)?,
            None if rtnl.wait_until(UNTIL_DESTROYED, &mut attempt)? => return Ok(()),
            None => "a link in a namespace that cannot be seen from here".into(),
        };
        let Contest { wanted, remedy, .. } = self;
        Err(Error::conflict(format!(
            "{wanted} is held by {who}; stop that, or {remedy}"
        )))
    }
}

impl Rival {
    fn record(&self, node: &Node) -> Result<Option<Record>> {
        match Tag::of_pod_link(&self.link) {
            Some(tag) => Record::load(node, &tag),
            None => Ok(None),
        }
    }

    fn may_be_dying(&self, node: &Node) -> Result<bool> {
        if self.nsid.is_none() {
            return Ok(false);
        }
        match self.record(node)? {
            Some(record) => Ok(Suspect::of_record(node, &record)?.is_some()),
            None => Ok(true),
        }
    }

    fn describe(&self, node: &Node) -> Result<String> {
        let name = &self.link.name;
        Ok(match (self.record(node)?, self.nsid) {
            (Some(record), _) => record.describe(),
            (None, Some(nsid)) => format!("the link {name} in the namespace with the nsid {nsid}"),
            (None, None) => format!("the node's link {name}"),
        })
    }
}

/// The first virtual link, on the node or in one of its pods, that `is_rival` accepts. That is also
/// told where the link is.
pub(super) fn find(
    node: &Node,
    is_rival: impl Fn(&VirtualLink, Side) -> bool,
) -> Result<Option<Rival>> {
    inside::meet_childrens_pods(node)?;
    let mut places = vec![None];
    places.extend(inside::known_namespaces(node)?.into_iter().map(Some));
    for nsid in places {
        let links = node.rtnl()?.virtual_links(nsid);
        let links = links.tolerate(&[Errno::EACCES, Errno::EPERM])?;
        for found in links.unwrap_or_default() {
            let side = nsid.map_or(Side::Node, |_| Side::Pod);
            if is_rival(&found, side) {
                let link = found.link;
                return Ok(Some(Rival { link, nsid }));
            }
        }
    }
    Ok(None)
}

/// Gives the pod's interface a MAC, if it is a macvlan. Any other link takes one without a contest.
pub fn take_mac(node: &Node, pod: &Pod, mac: Mac) -> Result<()> {
    let link = pod.interface()?;
    if link.kind != Kind::Macvlan(MacVlanMode::Bridge).name() {
        return Ok(());
    }
    let change = LinkChange {
        mac: Some(mac.0),
        ..LinkChange::default()
    };
    change_with_mac(node, pod, &link, &change, mac)
}

/// Makes a change to a macvlan that takes `mac` into use, which must be free on its master.
pub(super) fn change_with_mac(
    node: &Node,
    pod: &Pod,
    link: &Link,
    change: &LinkChange,
    mac: Mac,
) -> Result<()> {
    let holder = || {
        let master = node.rtnl()?.link_at(link.peer.unwrap_or(0))?;
        if let Some(link) = master.filter(|master| master.mac == mac.0) {
            return Ok(Some(Rival { link, nsid: None }));
        }
        find(node, |other, _| {
            let is_macvlan = matches!(other.kind, Kind::Macvlan(_));
            is_macvlan && other.link.up && other.link.mac == mac.0
        })
    };
    let contest = Contest {
        node,
        wanted: format!("the MAC {mac}"),
        remedy: "ask for another",
        holder: &holder,
    };
    contest.win(|| {
        let changed = pod.rtnl.change_link(link, change);
        Ok(changed.tolerate(&[Errno::EADDRINUSE])?.is_some())
    })
}

/// The master, or one of its children outside `own_nsid`, that has the address.
pub(super) fn holder_of_address(
    node: &Node,
    master: &Master,
    own_nsid: Option<i32>,
    ip: IpAddr,
) -> Result<Option<Rival>> {
    if let Some(rival) = on_the_node(node, master, ip)? {
        return Ok(Some(rival));
    }
    let rtnl = node.rtnl()?;
    inside::meet_childrens_pods(node)?;
    for nsid in inside::known_namespaces(node)? {
        if Some(nsid) == own_nsid {
            continue;
        }
        let addresses = rtnl.addresses_in(nsid);
        let addresses = addresses.tolerate(&[Errno::EACCES, Errno::EPERM])?;
        for address in addresses.flatten().unwrap_or_default() {
            if address.network.ip() != ip {
                continue;
            }
            for link in inside::links_of(node, nsid)? {
                if link.index == address.link && is_on_the_lan(master, &link, Side::Pod) {
                    let nsid = Some(nsid);
                    return Ok(Some(Rival { link, nsid }));
                }
            }
        }
    }
    Ok(None)
}

/// The link by which the node itself has the address on the master's LAN.
pub(super) fn on_the_node(node: &Node, master: &Master, ip: IpAddr) -> Result<Option<Rival>> {
    let rtnl = node.rtnl()?;
    if !rtnl.route_to(ip)?.is_some_and(|route| route.local) {
        return Ok(None);
    }
    for address in rtnl.all_addresses()? {
        if address.network.ip() == ip
            && let Some(link) = rtnl.link_at(address.link)?
            && (link.index == master.link.index || is_on_the_lan(master, &link, Side::Node))
        {
            return Ok(Some(Rival { link, nsid: None }));
        }
    }
    Ok(None)
}

/// A VLAN is a LAN of its own.
fn is_on_the_lan(master: &Master, link: &Link, side: Side) -> bool {
    link.kind != Kind::Vlan(0).name() && master.has_child(link, side)
}

/// Waits a little until the kernel would give `link` an address that no visible link has. A dead
/// pod's link cannot be seen, and lingers for a moment.
pub(super) fn await_kernels_leave(node: &Node, pod: &Pod, link: &Link, ip: IpAddr) -> Result<bool> {
    let rtnl = node.rtnl()?;
    Ok(rtnl.wait_until(WHILE_STORE_IS_LOCKED, || kernel_allows(pod, link, ip))?)
}

/// Whether the kernel would give `link` the address. It refuses an ipvlan one that a sibling has,
/// even in a namespace that we cannot see.
pub(super) fn kernel_allows(pod: &Pod, link: &Link, ip: IpAddr) -> io::Result<bool> {
    let address = Cidr::host(ip).0;
    match pod.rtnl.assign_address(link, &NewAddress::new(address)) {
        Ok(true) => pod.rtnl.delete_address(link, address).map(|()| true),
        Ok(false) => Ok(true),
        // Any other error comes again when the address is added for good.
        Err(error) => Ok(cleat_net::errno(&error) != Some(Errno::EADDRINUSE)),
    }
}
