//! Looking for links inside pods. A pod that has no link on the node can be found only so.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use cleat_cni::Result;
use cleat_ipam::Life;
use cleat_net::rtnl::Link;
use cleat_net::{Namespace, Rtnl, namespace, userspace_driver};

use super::far_end::unless_forbidden;
use super::nsid;
use crate::node::Node;
use crate::record::{Device, Record, Tag};

/// How long a macvlan that cannot be seen is given to end with its namespace.
const UNTIL_GONE: Duration = Duration::from_secs(1);

/// A link in the namespace that the node knows by `nsid`.
#[derive(Clone, Debug)]
pub struct LinkInside {
    pub nsid: i32,
    pub link: Link,
}

/// The nsids of the namespaces that the node knows, other than its own.
pub fn known_namespaces(node: &Node) -> Result<Vec<i32>> {
    let rtnl = node.rtnl()?;
    let mut nsids = rtnl.nsids()?;
    let own = rtnl.nsid_of(&Namespace::own()?)?;
    nsids.retain(|nsid| Some(*nsid) != own);
    Ok(nsids)
}

/// Gives an nsid to each visible namespace that has a child of one of the node's links. The
/// reference's plugins leave such a pod without one.
pub fn meet_childrens_pods(node: &Node) -> Result<()> {
    let own = Namespace::own()?;
    for path in namespace::visible()? {
        if let Some(namespace) = unless_forbidden(node, Namespace::open(&path))?.flatten()
            && node.rtnl()?.nsid_of(&namespace)?.is_none()
            && !namespace.is_own()?
            && unless_forbidden(node, has_child_of(&namespace, &own))? == Some(true)
        {
            nsid::assign(node, &namespace)?;
        }
    }
    Ok(())
}

fn has_child_of(namespace: &Namespace, masters: &Namespace) -> io::Result<bool> {
    let rtnl = Rtnl::inside(namespace)?;
    // Listing the links gives an nsid to each namespace that one of them leads to.
    let links = rtnl.links()?;
    let Some(of_masters) = rtnl.nsid_of(masters)? else {
        return Ok(false);
    };
    let is_child = |link: &Link| !link.is_veth() && link.peer_nsid == Some(of_masters);
    Ok(links.iter().any(is_child))
}

/// The links of one namespace. One that is gone, or that we may not look into, has none.
pub fn links_of(node: &Node, nsid: i32) -> Result<Vec<Link>> {
    Ok(unless_forbidden(node, node.rtnl()?.links_in(nsid))?.unwrap_or_default())
}

/// The links of all the node's pods that can be seen.
pub fn all_links(node: &Node) -> Result<Vec<LinkInside>> {
    meet_childrens_pods(node)?;
    let mut all = Vec::new();
    for nsid in known_namespaces(node)? {
        for link in links_of(node, nsid)? {
            all.push(LinkInside { nsid, link });
        }
    }
    Ok(all)
}

/// The link that carries a tag, in whichever namespace it is now.
pub fn tagged(node: &Node, tag: &Tag) -> Result<Option<LinkInside>> {
    meet_childrens_pods(node)?;
    for nsid in known_namespaces(node)? {
        let found = node.rtnl()?.link_in(nsid, &tag.pod_altname());
        if let Some(link) = unless_forbidden(node, found)?.flatten() {
            return Ok(Some(LinkInside { nsid, link }));
        }
    }
    Ok(None)
}

/// Whether the recorded pod lives, and has a device that we did not make, and so did not tag.
pub fn has_untagged_device(node: &Node, record: &Record) -> Result<bool> {
    let (Some(device), Some(id)) = (&record.device, record.nsid) else {
        return Ok(false);
    };
    if !nsid::exists(node, id, record.stamp)? {
        return Ok(false);
    }
    match device {
        Device::InPod { details, .. } if !details.is_null() => {
            Ok(node.rtnl()?.link_in(id, &record.owner.ifname)?.is_some())
        }
        _ => Ok(*device == Device::without_link()),
    }
}

/// What the census cannot say about pods that have no link on the node.
pub(super) struct BlindSpots {
    /// A link of the node's listens to a MAC that no visible link has.
    has_unseen_macvlan: bool,
    /// A program drives one of the machine's cards, and may use any address on it.
    has_userspace_card: bool,
    /// The names of other plugins' links that show no address, as under a VM's runtime.
    without_address: HashSet<String>,
}

impl BlindSpots {
    pub fn find(node: &Node) -> Result<BlindSpots> {
        let rtnl = node.rtnl()?;
        let inside = all_links(node)?;
        let mut seen = HashSet::new();
        seen.extend(rtnl.links()?.iter().map(|link| link.mac));
        seen.extend(inside.iter().map(|found| found.link.mac));
        let are_all_seen = || {
            let listened_to = rtnl.further_macs()?;
            Ok(listened_to.iter().all(|entry| seen.contains(&entry.mac)))
        };
        let has_unseen_macvlan = !rtnl.wait_until(UNTIL_GONE, are_all_seen)?;

        let mut without_address = HashSet::new();
        for LinkInside { nsid, link } in inside {
            if link.is_veth() || link.is_bridge() || Tag::of_pod_link(&link).is_some() {
                continue;
            }
            // A pod that has ended since it was listed shows no address either.
            let Some(addresses) = rtnl.addresses_in(nsid)? else {
                continue;
            };
            let mut addresses = addresses.iter();
            if !addresses.any(|address| address.link == link.index && address.global) {
                without_address.insert(link.name);
            }
        }
        Ok(BlindSpots {
            has_unseen_macvlan,
            has_userspace_card: userspace_driver::drives_any_card(),
            without_address,
        })
    }

    /// The doubt about a pod whose address was not found, by the name of its interface.
    pub fn doubt_about(&self, ifname: &str) -> Option<Life> {
        if self.has_unseen_macvlan {
            let doubt = "it has no witness, and some macvlan's namespace cannot be seen";
            return Some(Life::Unknown(doubt));
        }
        if self.has_userspace_card {
            let doubt = "it has no witness, and a card that a program drives shows no address";
            return Some(Life::Unknown(doubt));
        }
        if self.without_address.contains(ifname) {
            let doubt = "it has no witness, and some pod's link shows no address";
            return Some(Life::Unknown(doubt));
        }
        None
    }
}
