//! What the runtime's cache adds to the entries: names, the reference's host links, and its pods that
//! have no lease here.

use std::path::Path;

use cleat_cni::{Mac, Result};
use cleat_engine::node::cache::Cached;
use cleat_engine::record::names::is_the_references_name;
use cleat_net::rtnl::Link;
use cleat_net::{Namespace, Rtnl};

use super::entry::Entry;
use super::snapshot::Survey;

/// The cache's entry for an attachment, unless that is of an earlier pod of the same names.
pub fn of_entry<'a>(survey: &'a Survey, entry: &Entry) -> Option<&'a Cached> {
    let owner = entry.owner()?;
    let addresses = entry.addresses();
    let mut cache = survey.node.cache().iter();
    cache.find(|cached| {
        let mut ips = cached.result.ips.iter();
        cached.owner == owner
            && (addresses.is_empty() || ips.any(|ip| addresses.contains(&ip.address.ip())))
    })
}

/// The reference's host link. Its name is random, so no later pod has it.
pub fn host_link<'a>(survey: &'a Survey, cached: &Cached) -> Option<&'a Link> {
    let mut interfaces = cached.result.interfaces.iter();
    interfaces.find_map(|interface| {
        let link = survey.link(&interface.name)?;
        let leads_to_a_pod = link.peer_nsid.is_some_and(|nsid| nsid >= 0);
        (is_the_references_name(&link.name) && leads_to_a_pod).then_some(link)
    })
}

/// The path that the result gives for the pod's namespace, if that still has the listed interface.
pub fn namespace_of(cached: &Cached) -> Result<Option<&Path>> {
    for listed in &cached.result.interfaces {
        let Some(path) = listed.sandbox.as_deref().map(Path::new) else {
            continue;
        };
        if listed.name == *cached.owner.ifname
            && let Some(namespace) = Namespace::open(path)?
            && let Some(link) = Rtnl::inside(&namespace)?.link(&listed.name)?
            && listed.mac == Some(Mac(link.mac).to_string())
        {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

/// Entries for the running pods of which nothing but the cache knows, as with another vendor's IPAM.
pub fn further_entries(survey: &Survey, known: &[Entry]) -> Vec<Entry> {
    let mut further: Vec<Entry> = Vec::new();
    for cached in survey.node.cache() {
        let owner = &cached.owner;
        // Under Multus the same interface is in the cache twice, under two networks.
        let mut entries = known.iter().chain(&further);
        if entries.any(|it| it.container == *owner.container && it.ifname == *owner.ifname) {
            continue;
        }
        let Some(network) = survey.network_named(&owner.network) else {
            continue;
        };
        if network.veth_plugin.is_none() && !network.makes_pod_links() {
            continue;
        }
        if host_link(survey, cached).is_some() || matches!(namespace_of(cached), Ok(Some(_))) {
            let addresses = cached.result.addresses_of(&owner.ifname);
            further.push(Entry {
                network: owner.network.to_string(),
                container: owner.container.to_string(),
                ifname: owner.ifname.to_string(),
                seen_running: Some(addresses.iter().map(|address| address.ip()).collect()),
                ..Entry::default()
            });
        }
    }
    further
}
