//! Cards that were moved with no record: the reference's, and ours after the records were lost.
//! Only the mark is known of them, so only their name can be restored.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use cleat_cni::{Call, IfName, Result};
use cleat_engine::driver::{Clues, Removal};
use cleat_engine::node::{Node, Pod};
use cleat_engine::record::{Record, Tag};
use cleat_engine::{liveness, teardown};
use cleat_net::rtnl::{AddressedLink, Link};
use cleat_net::{Namespace, Rtnl, namespace};

use super::card::{self, Card};
use super::config::{Selector, Wanted};
use super::{recorded, restore};

/// A link that may be a marked card, with the connection to its namespace.
pub struct InAPod {
    /// Keeps the pod from ending while its card is moved.
    namespace: Namespace,
    rtnl: Rtnl,
    pub found: AddressedLink,
}

pub fn give_back(removal: &Removal, clues: &Clues) -> Result<()> {
    let node = removal.node;
    let ifname = &removal.owner.ifname;
    let _lock = node.lock_cards()?;
    let mut held = None;
    if let Some(del) = clues.del {
        held = in_namespace_of(del, clues)?;
    }
    if held.is_none() && removal.record.is_none_or(|record| record.device.is_none()) {
        held = by_leases(ifname, clues)?;
    }
    if let Some(held) = held
        && !is_another_attachments(removal, &held.namespace)?
    {
        let card = Card::by_its_mark(&held.found);
        restore::move_to_node(node, &held.rtnl, &held.found, &card)?;
        return restore::on_node(node, &card, ifname);
    }
    // A bad key must not keep the pod from being deleted.
    if let Some(Ok(Wanted::Link(selector))) = clues.del.map(Wanted::read)
        && recorded::holders(node, &selector)?.is_empty()
    {
        restore_if_left_by_dead_pod(node, &selector, ifname)?;
    }
    Ok(())
}

fn may_be_marked(link: &Link) -> bool {
    link.alias.parse::<IfName>().is_ok() && Tag::of_pod_link(link).is_none()
}

fn in_namespace_of(del: &Call, clues: &Clues) -> Result<Option<InAPod>> {
    let Some(pod) = Pod::if_present(del)? else {
        return Ok(None);
    };
    let mut links = pod.rtnl.addressed_links(None)?.into_iter();
    let Some(found) = links.find(|found| found.link.name == *pod.ifname) else {
        return Ok(None);
    };
    if !may_be_marked(&found.link) || !teardown::in_pod::fits_leases(&pod, &found.link, del, clues)?
    {
        return Ok(None);
    }
    Ok(Some(InAPod {
        namespace: pod.namespace,
        rtnl: pod.rtnl,
        found,
    }))
}

/// The only marked link that has the attachment's name and one of its leased addresses.
fn by_leases(ifname: &str, clues: &Clues) -> Result<Option<InAPod>> {
    let leased = clues.leased_only_here;
    if leased.is_empty() {
        return Ok(None);
    }
    let mut holders = Vec::new();
    for held in in_mounted_pods(|found| found.link.name == ifname)? {
        let addresses = held.rtnl.addresses_of(held.found.link.index)?;
        let mut ips = addresses.iter().map(|address| address.network.ip());
        if ips.any(|ip| leased.contains(&ip)) {
            holders.push(held);
        }
    }
    // With two, there is no telling which is the pod's.
    if holders.len() > 1 {
        return Ok(None);
    }
    Ok(holders.pop())
}

/// One marked link that `is_wanted` from each pod. The reference gives its pods no nsid, so they
/// are found by their mounts. A namespace that only a process shows may be another node's pod.
pub fn in_mounted_pods(is_wanted: impl Fn(&AddressedLink) -> bool) -> Result<Vec<InAPod>> {
    let mut all = Vec::new();
    let mut seen_inodes = HashSet::new();
    for path in namespace::mounted_namespaces()? {
        if fs::metadata(&path).is_ok_and(|file| seen_inodes.insert(file.ino()))
            && let Ok(Some(namespace)) = Namespace::open(&path)
            && !namespace.is_own()?
            && let Ok(rtnl) = Rtnl::inside(&namespace)
        {
            let mut links = rtnl.addressed_links(None)?.into_iter();
            if let Some(found) = links.find(|found| may_be_marked(&found.link) && is_wanted(found))
            {
                all.push(InAPod {
                    namespace,
                    rtnl,
                    found,
                });
            }
        }
    }
    Ok(all)
}

/// A runtime also sends DEL for an ADD that failed because the interface's name was taken.
fn is_another_attachments(removal: &Removal, pod: &Namespace) -> Result<bool> {
    let node = removal.node;
    for record in Record::all(node)? {
        if record.owner != *removal.owner
            && record.owner.ifname == removal.owner.ifname
            && record.device.is_some()
            && liveness::is_namespace_of(node, &record, pod)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Gives the card its name back if the kernel has returned it under its dead pod's name for it.
/// The caller holds the cards' lock.
pub fn restore_if_left_by_dead_pod(node: &Node, selector: &Selector, ifname: &str) -> Result<()> {
    let links = node.rtnl()?.addressed_links(None)?;
    let Some(found) = left_by_dead_pod(&links, selector, ifname) else {
        return Ok(());
    };
    let card = Card::by_its_mark(found);
    if node.rtnl()?.link(&card.name)?.is_none() {
        restore::restore(node, found, &card, ifname)?;
        node.report_repair(format!(
            "gave the card {} its name back, which a pod had left as {}",
            card.name, found.link.name
        ));
    }
    Ok(())
}

/// `ifname` is the caller's, and likely was the dead pod's too. `links` are the node's.
pub fn left_by_dead_pod<'a>(
    links: &'a [AddressedLink],
    selector: &Selector,
    ifname: &str,
) -> Option<&'a AddressedLink> {
    let Some(chosen) = selector.choose(links) else {
        let mut links = links.iter();
        return links
            .find(|found| may_have_come_back(found) && selector.fits(&Card::by_its_mark(found)));
    };
    // An alias may also be the admin's description of a card, so the name must be a pod's.
    let name = &chosen.link.name;
    let is_a_pods = card::is_left_by_pod(name, ifname) || card::is_numbered(name, "net");
    let is_left = is_a_pods && !selector.asks_for_name(name) && may_have_come_back(chosen);
    is_left.then_some(chosen)
}

fn may_have_come_back(found: &AddressedLink) -> bool {
    let link = &found.link;
    may_be_marked(link)
        && !link.up
        && link.master.is_none()
        && Card::on_the_node(found).outlives_its_pod()
}
