//! What each running pod is to be compared with.
//!
//! Its record says that best. For a pod of the reference's the runtime's cache does, and failing
//! both, the network's list.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;

use cleat_cni::{Cidr, Interface, IpConfig, Outcome, Result};
use cleat_engine::health::Subject;
use cleat_engine::liveness::{self, nsid};
use cleat_engine::node::cache::Cached;
use cleat_engine::record::{Record, Tag};
use cleat_plugins::interface::flannel;
use serde_json::Value;

use super::entry::Entry;
use super::network::Network;
use super::snapshot::Survey;
use super::stage::Stage;
use super::{cached, unlisted};
use crate::runtime::List;

/// The attachments that are not dead, each with its subject.
pub fn all(survey: &Survey) -> Result<Vec<(&Entry, Subject)>> {
    let mut subjects = Vec::new();
    let mut paths = None;
    for entry in survey
        .entries
        .iter()
        .filter(|entry| !entry.life().is_dead())
    {
        let Some(owner) = entry.owner() else {
            continue;
        };
        let record = entry.living_record();
        let cached = cached::of_entry(survey, entry);
        let network = survey.network_named(&entry.network);
        let host_link = entry.link.as_ref();
        let own_link = host_link.filter(|link| Tag::of_link(link).is_some());
        let foreign_link = host_link.filter(|_| own_link.is_none());
        let netns = namespace_of(survey, entry, cached, &mut paths)?;
        if record.is_none() && entry.link.is_none() && netns.is_none() {
            // Nothing shows that the pod runs.
            continue;
        }
        let plugin_path = match (record, network) {
            (Some(record), _) if !record.calls.path.is_empty() => record.calls.path.clone(),
            (_, Some(network)) => network.plugin_path.clone(),
            _ => Vec::new(),
        };
        let subject = Subject {
            owner,
            args: entry.args.clone().unwrap_or_default(),
            configs: configs(entry, cached, network, &plugin_path),
            plugin_path,
            result: result(entry, cached, network),
            netns,
            foreign_link: foreign_link.map(|link| link.index),
            own_link: own_link.map(|link| link.index),
            recorded_addresses: record.map(|record| record.addresses.clone()),
            may_be_unfinished: record.is_none() && cached.is_none() && entry.is_starting(),
        };
        subjects.push((entry, subject));
    }
    Ok(subjects)
}

/// `paths` has a path for each nsid. Finding those walks /proc, so it is done once and only if needed.
fn namespace_of(
    survey: &Survey,
    entry: &Entry,
    cached: Option<&Cached>,
    paths: &mut Option<HashMap<i32, PathBuf>>,
) -> Result<Option<PathBuf>> {
    let node = &survey.node;
    let record = entry.living_record();
    let behind_link = entry.link.as_ref().and_then(|link| link.peer_nsid);
    if let Some(record) = record
        && (behind_link.is_none() || behind_link == record.nsid)
        && liveness::path_leads_to_pod(node, record)?
    {
        return Ok(Some(record.netns.clone().into()));
    }
    if let Some(id) = behind_link.or(record.and_then(|record| record.nsid)) {
        if paths.is_none() {
            *paths = Some(nsid::paths(node)?);
        }
        return Ok(paths.as_ref().and_then(|paths| paths.get(&id).cloned()));
    }
    match cached {
        Some(cached) => Ok(cached::namespace_of(cached)?.map(PathBuf::from)),
        None => Ok(None),
    }
}

fn configs(
    entry: &Entry,
    cached: Option<&Cached>,
    network: Option<&Network>,
    path: &[PathBuf],
) -> Vec<Value> {
    let record = entry.living_record();
    let has_whole_record = record.is_some_and(|record| record.calls.result().is_some());
    let mut of_list = cached
        .map(|cached| in_cache(cached, path))
        .unwrap_or_default();
    if of_list.is_empty()
        && !has_whole_record
        && let Some(network) = network.filter(|network| was_in_effect_for(network, entry))
    {
        of_list = configs_of_stages(&network.stages);
    }
    let mut configs = match record {
        Some(record) if has_whole_record || of_list.is_empty() => unlisted::configs_of(record),
        _ => Vec::new(),
    };
    unlisted::add_other_types(&mut configs, of_list);
    configs
}

/// A pod that is older than the list may have been made by another.
fn was_in_effect_for(network: &Network, entry: &Entry) -> bool {
    entry.created().is_some_and(|time| time >= network.written)
}

fn in_cache(cached: &Cached, plugin_path: &[PathBuf]) -> Vec<Value> {
    let Some(Ok(list)) = cached.list().map(|config| List::of_config(&config)) else {
        return Vec::new();
    };
    let stages = Stage::with_arguments(&cached.file, &list, plugin_path, &cached.capability_args);
    configs_of_stages(&stages)
}

/// An IPAM has its caller's config, and flannel's delegate stands for flannel.
fn configs_of_stages(stages: &[Stage]) -> Vec<Value> {
    let mut configs = Vec::new();
    for stage in stages {
        let is_an_ipam = stage.key.ends_with("ipam");
        if !is_an_ipam && stage.plugin_name() != flannel::PLUGIN.name {
            configs.push(stage.call.config.clone());
        }
    }
    configs
}

/// The cache has the result of the whole list, in which a later plugin may have changed routes.
fn result(entry: &Entry, cached: Option<&Cached>, network: Option<&Network>) -> Outcome {
    let record = entry.living_record();
    let recorded = record.and_then(|record| record.calls.result());
    let is_of_this_add = |result: &Outcome| record.is_none_or(|it| it.is_covered_by(result));
    let of_cache = cached.map(|it| it.result.clone()).filter(is_of_this_add);
    let lists_the_pod = |result: &Outcome| {
        let mut interfaces = result.interfaces.iter();
        interfaces.any(|listed| listed.name == entry.ifname && listed.sandbox.is_some())
    };
    let mut result = match (of_cache, recorded) {
        (Some(of_cache), _) if lists_the_pod(&of_cache) => return of_cache,
        (_, Some(recorded)) => return recorded,
        // Before 0.3.0 a result has no interfaces.
        (Some(of_cache), None) => of_cache,
        (None, None) => Outcome {
            ips: known_addresses(entry, record, network),
            ..Outcome::default()
        },
    };
    result.interfaces = vec![Interface {
        name: entry.ifname.clone(),
        sandbox: Some("unknown".into()),
        ..Interface::default()
    }];
    for ip in &mut result.ips {
        ip.interface = Some(0);
    }
    result
}

fn known_addresses(
    entry: &Entry,
    record: Option<&Record>,
    network: Option<&Network>,
) -> Vec<IpConfig> {
    let network = network.filter(|network| was_in_effect_for(network, entry));
    let mut ips = Vec::new();
    for ip in entry.addresses_in_use() {
        let range = network.and_then(|network| network.ranges().find(|range| range.contains(ip)));
        let recorded = record.and_then(|it| it.addresses.iter().find(|it| it.ip() == ip));
        let Some(address) = recorded.copied().or(range.map(|it| it.subnet.with_ip(ip))) else {
            continue;
        };
        let gateway = recorded_gateway(record, address).or(range.map(|range| range.gateway));
        ips.push(IpConfig {
            address,
            gateway,
            interface: None,
        });
    }
    ips
}

fn recorded_gateway(record: Option<&Record>, address: Cidr) -> Option<IpAddr> {
    let mut gateways = record?.gateways.iter().copied();
    gateways.find(|gateway| address.contains(*gateway))
}
