//! Finding the live pods that have no record, and what their links say about them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use cleat_cni::{Attachment, Cidr, NetworkName, Result};
use cleat_ipam::config::DEFAULT_DATA_DIR;
use cleat_ipam::files;
use cleat_ipam::leases::Lease;
use cleat_ipam::witness::Witness;
use cleat_net::rtnl::Link;

use crate::liveness::inside::{self, LinkInside};
use crate::liveness::{self, FarEnd};
use crate::node::Node;
use crate::record::{Device, Record, Tag, names};
use crate::rules;
use crate::rules::nftables::Orphan;

/// A live pod, as far as it is known before its rules are read.
pub struct Found {
    /// Its `addresses` are still empty.
    pub record: Record,
    pub host_link: Option<Link>,
    pub ips: Vec<IpAddr>,
}

/// A lease in one of the default stores.
struct Leased {
    owner: Attachment,
    tag: Tag,
    lease: Lease,
}

/// The pods that have a link of ours, and the pods of other vendors' plugins that a lease names.
/// `orphans` are the living ones. The records in `replaceable` count as lost.
pub fn without_record(
    node: &Node,
    orphans: &[Orphan],
    replaceable: &[Record],
) -> Result<Vec<Found>> {
    let links = node.rtnl()?.links()?;
    let mut known: BTreeSet<Tag> = BTreeSet::new();
    for tag in Record::tags(node)? {
        // A record that cannot be read may be a later release's. An empty one is lost.
        if Record::path(node, &tag)?
            .metadata()
            .is_ok_and(|file| file.len() > 0)
        {
            known.insert(tag);
        }
    }
    for record in replaceable {
        known.remove(&record.tag());
    }
    let pod_links = our_pod_links(node)?;
    let has_veths = links.iter().any(|link| link.peer_nsid.is_some());
    if orphans.is_empty() && !has_veths && pod_links.is_empty() {
        return Ok(Vec::new());
    }

    let leases = default_leases(node)?;
    let mut found = Vec::new();
    for link in &links {
        if let Some(tag) = Tag::of_link(link)
            && known.insert(tag.clone())
        {
            found.extend(behind_our_link(node, link, &tag, &leases)?);
        }
    }
    for (tag, inside) in &pod_links {
        if known.insert(tag.clone()) {
            found.extend(with_our_pod_link(node, inside, tag, &leases)?);
        }
    }
    for leased in &leases {
        if known.insert(leased.tag.clone()) {
            let orphan = orphans.iter().find(|orphan| orphan.owner.tag == leased.tag);
            found.extend(of_another_vendor(node, leased, orphan, &leases, &links)?);
        }
    }
    for pod in &mut found {
        let tag = pod.record.tag();
        if let Some(leased) = leases.iter().find(|leased| leased.tag == tag) {
            let written = leased.lease.written.duration_since(UNIX_EPOCH);
            pod.record.created = written.unwrap_or_default().as_secs();
        }
    }
    Ok(found)
}

/// A store that cannot be read only hides its pods' names.
fn default_leases(node: &Node) -> Result<Vec<Leased>> {
    let mut all = Vec::new();
    for name in files::names(Path::new(DEFAULT_DATA_DIR)).unwrap_or_default() {
        let Ok(network) = name.parse::<NetworkName>() else {
            continue;
        };
        let leases = node.warn_on_error(Lease::list(&default_store(&network)));
        for lease in leases.unwrap_or_default() {
            if let Some(holder) = &lease.holder
                && let Some(owner) = holder.attachment(&network)
            {
                let tag = Tag::of(&owner);
                all.push(Leased { owner, tag, lease });
            }
        }
    }
    Ok(all)
}

fn default_store(network: &NetworkName) -> PathBuf {
    Path::new(DEFAULT_DATA_DIR).join(&**network)
}

fn behind_our_link(
    node: &Node,
    link: &Link,
    tag: &Tag,
    leases: &[Leased],
) -> Result<Option<Found>> {
    let is_dying = link.peer_nsid.is_some_and(|nsid| nsid < 0);
    // ADD sets the alias last.
    if link.alias.is_empty() || is_dying {
        return Ok(None);
    }
    let leased = leases.iter().find(|leased| leased.tag == *tag);
    // Very long names do not fit the alias.
    let Some(owner) = names::owner_of(link).or(leased.map(|leased| leased.owner.clone())) else {
        return Ok(None);
    };
    let mut record = Record::of(owner);
    record.nsid = link.peer_nsid;
    record.device = Some(device_of(node, link)?);
    if leased.is_some() {
        record.store = Some(default_store(&record.owner.network));
    }
    if let Some(directory) = node.container_files() {
        let file = directory.join(&*record.owner.container);
        if file.exists() {
            record.files.push(file);
        }
    }
    let mut ips = names::claimed_by(link);
    if ips.is_empty() {
        ips = addresses_behind(node, link)?
            .iter()
            .map(|address| address.ip())
            .collect();
    }
    Ok(Some(Found {
        record,
        host_link: Some(link.clone()),
        ips,
    }))
}

/// The links of ours inside the namespaces that the node knows.
fn our_pod_links(node: &Node) -> Result<Vec<(Tag, LinkInside)>> {
    let mut found = Vec::new();
    for nsid in inside::known_namespaces(node)? {
        for link in inside::links_of(node, nsid)? {
            if let Some(tag) = Tag::of_pod_link(&link) {
                found.push((tag, LinkInside { nsid, link }));
            }
        }
    }
    Ok(found)
}

fn with_our_pod_link(
    node: &Node,
    LinkInside { nsid, link }: &LinkInside,
    tag: &Tag,
    leases: &[Leased],
) -> Result<Option<Found>> {
    // A link that was moved in has its former name as its alias, and more to it than its kind.
    if !names::is_our_alias(&link.alias) {
        return Ok(None);
    }
    let own_leases: Vec<&Leased> = leases.iter().filter(|one| one.tag == *tag).collect();
    let by_lease = own_leases.first().map(|leased| leased.owner.clone());
    let Some(owner) = names::owner_of_pod_link(link).or(by_lease) else {
        return Ok(None);
    };
    let mut record = Record::of(owner);
    record.nsid = Some(*nsid);
    record.device = Some(Device::of_kind(&link.kind));
    let mut ips: Vec<IpAddr> = own_leases.iter().map(|leased| leased.lease.ip).collect();
    if ips.is_empty() {
        for address in node.rtnl()?.addresses_in(*nsid)?.unwrap_or_default() {
            if address.global && address.link == link.index {
                ips.push(address.network.ip());
            }
        }
    } else {
        record.store = Some(default_store(&record.owner.network));
    }
    Ok(Some(Found {
        record,
        host_link: None,
        ips,
    }))
}

fn device_of(node: &Node, link: &Link) -> Result<Device> {
    let rtnl = node.rtnl()?;
    let master = rtnl.link_at(link.master.unwrap_or(0))?;
    let Some(bridge) = master.filter(Link::is_bridge) else {
        return Ok(Device::RoutedVeth);
    };
    let mut gateway_link = bridge.name.clone();
    if bridge.vlan_filtering {
        for vlan in rtnl.vlans(link)? {
            if let Some(into_vlan) = rtnl.link(&format!("{}.{vlan}", bridge.name))? {
                gateway_link = into_vlan.name;
                break;
            }
        }
    }
    Ok(Device::BridgedVeth {
        bridge: bridge.name,
        gateway_link,
    })
}

/// A pod is ours to record only on a sign that we served it: its elements, or our witness. The
/// reference's pods have neither.
fn of_another_vendor(
    node: &Node,
    leased: &Leased,
    orphan: Option<&Orphan>,
    leases: &[Leased],
    links: &[Link],
) -> Result<Option<Found>> {
    let named = orphan.and_then(|orphan| orphan.owner.nsid);
    let witnessed = match &leased.lease.witness {
        Witness::Pod {
            namespace: Some(namespace),
            ..
        } if namespace.node == node.identity()?
            && !liveness::of_namespace(node, namespace.nsid, namespace.stamp()).is_dead() =>
        {
            Some(namespace.nsid)
        }
        _ => None,
    };
    let Some(nsid) = named.or(witnessed) else {
        return Ok(None);
    };
    let own_leases = leases.iter().filter(|other| other.tag == leased.tag);
    let ips: Vec<IpAddr> = own_leases.map(|other| other.lease.ip).collect();

    let rtnl = node.rtnl()?;
    let Ok(Some(interface)) = rtnl.link_in(nsid, &leased.owner.ifname) else {
        return Ok(None);
    };
    // A lease can outlast its pod's interface.
    if named.is_none() && !rules::holds_any(node, nsid, &ips).unwrap_or(false) {
        return Ok(None);
    }
    let host_link = links.iter().find(|link| {
        link.is_veth() && link.peer_nsid == Some(nsid) && link.peer == Some(interface.index)
    });
    let mut record = Record::of(leased.owner.clone());
    record.nsid = Some(nsid);
    record.foreign_link = host_link.map(|link| link.index);
    Ok(Some(Found {
        record,
        host_link: host_link.cloned(),
        ips,
    }))
}

fn addresses_behind(node: &Node, link: &Link) -> Result<Vec<Cidr>> {
    match FarEnd::of(node, link)? {
        FarEnd::Pod(addresses) => Ok(addresses),
        FarEnd::NoPod | FarEnd::Dying => Ok(Vec::new()),
    }
}
