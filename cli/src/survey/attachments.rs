//! Joining records, leases, links and the reference's rules into one entry for each attachment.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use cleat_cni::{Args, Attachment, NetworkName, Result};
use cleat_engine::liveness::{self, Census, FarEnd, LeaseJudge};
use cleat_engine::node::cache;
use cleat_engine::record::{Record, Tag, names};
use cleat_engine::rules::reference::ports::Published;
use cleat_ipam::Life;
use cleat_ipam::leases::Lease;
use cleat_net::rtnl::Link;
use cleat_plugins::chained::portmap::inherited;
use cleat_plugins::ipam::dhcp;

use super::cached;
use super::entry::{Entry, Held};
use super::snapshot::Survey;

/// The subject under which a failure to judge a pod is noted.
const LIFE: &str = "which pods are alive";

/// What tells one entry from another. A name that is not known is empty.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    network: String,
    container: String,
    ifname: String,
    /// Present only for a lease that names nobody, which goes by its address.
    address: Option<IpAddr>,
}

impl Key {
    fn of_owner(owner: &Attachment) -> Key {
        Key {
            network: owner.network.to_string(),
            container: owner.container.to_string(),
            ifname: owner.ifname.to_string(),
            address: None,
        }
    }

    fn of_lease(network: &NetworkName, lease: &Lease) -> Key {
        let Some(holder) = &lease.holder else {
            return Key {
                network: network.to_string(),
                address: Some(lease.ip),
                ..Key::default()
            };
        };
        match holder.attachment(network) {
            Some(owner) => Key::of_owner(&owner),
            None => Key {
                network: network.to_string(),
                container: holder.container.to_string(),
                ifname: holder.ifname.to_string(),
                address: None,
            },
        }
    }
}

#[derive(Default)]
struct Entries(BTreeMap<Key, Entry>);

impl Entries {
    fn get_or_add(&mut self, key: Key) -> &mut Entry {
        self.0.entry(key).or_insert_with_key(|key| Entry {
            network: key.network.clone(),
            container: key.container.clone(),
            ifname: key.ifname.clone(),
            ..Entry::default()
        })
    }
}

/// The pools must have been read already, because a census says nothing about a lease written after it.
pub fn gather(survey: &Survey, records: Vec<Record>) -> Vec<Entry> {
    let node = &survey.node;
    let published = survey
        .look(
            "the reference's host ports",
            inherited::all_unrecorded(node),
        )
        .unwrap_or_default();
    let census = survey.look(LIFE, Census::take(node));

    let mut entries = Entries::default();
    for record in records {
        let life = liveness::of_record(node, &record);
        let entry = entries.get_or_add(Key::of_owner(&record.owner));
        entry.pod = record.pod.clone();
        entry.record = Some((record, life));
    }
    add_leases(survey, &mut entries);
    add_dhcp_leases(survey, &mut entries);
    for owner in survey.links.iter().filter_map(names::owner_of) {
        entries.get_or_add(Key::of_owner(&owner));
    }

    let mut entries: Vec<Entry> = entries.0.into_values().collect();
    if let Some(census) = &census {
        mark_leases_seen_alive(census, &mut entries);
    }
    add_ports(survey, &published, census.as_ref(), &mut entries);
    entries.retain(|entry| {
        let looks_dead = entry.reclaimable().is_some();
        !(looks_dead && has_just_left(survey, entry).unwrap_or(false))
    });
    let further = cached::further_entries(survey, &entries);
    entries.extend(further);
    add_links(survey, &mut entries);
    for entry in &mut entries {
        add_names(survey, entry);
    }
    entries.sort_by_cached_key(|entry| (entry.network.clone(), entry.addresses()));
    entries
}

/// The reference keeps a pod's name nowhere, but the runtime's cache has it.
fn add_names(survey: &Survey, entry: &mut Entry) {
    entry.args = match &entry.record {
        Some((record, _)) if !record.calls.is_empty() => Some(Args(record.calls.args.clone())),
        _ => match cached::of_entry(survey, entry) {
            Some(cached) => Some(cached.args.clone()),
            None => entry.owner().and_then(|owner| cache::args_of(&owner)),
        },
    };
    if entry.pod.is_none() {
        entry.pod = entry.args.as_ref().and_then(Args::name);
    }
}

fn add_leases(survey: &Survey, entries: &mut Entries) {
    for (index, pool) in survey.pools.iter().enumerate() {
        let judge = LeaseJudge::new(&survey.node, &pool.network, pool.unwitnessed);
        for lease in &pool.leases {
            let life = survey
                .look(LIFE, judge.life(lease))
                .unwrap_or(Life::UNASKED);
            let entry = entries.get_or_add(Key::of_lease(&pool.network, lease));
            entry.leases.push(Held {
                lease: lease.clone(),
                life,
                pool: index,
            });
        }
    }
}

fn add_dhcp_leases(survey: &Survey, entries: &mut Entries) {
    let leases = dhcp::Store::of(&survey.node).and_then(|store| store.all());
    for lease in survey.look("the DHCP leases", leases).unwrap_or_default() {
        let life = lease.life(&survey.node);
        let entry = entries.get_or_add(Key::of_owner(&lease.owner));
        if entry.pod.is_none() {
            entry.pod = lease.pod.clone();
        }
        entry.dhcp = Some((lease, life));
    }
}

/// No proof of a doubtful lease's death may ever come, but its life can be seen: some namespace holds its
/// address, and no attachment that is known to live accounts for that.
fn mark_leases_seen_alive(census: &Census, entries: &mut [Entry]) {
    let living = entries.iter().filter(|entry| entry.life() == Life::Alive);
    let accounted: HashSet<IpAddr> = living.flat_map(Entry::addresses).collect();
    for held in entries.iter_mut().flat_map(|entry| &mut entry.leases) {
        let ip = held.lease.ip;
        let is_doubtful = matches!(held.life, Life::Unknown(_));
        if is_doubtful && census.judge(ip) == Life::Alive && !accounted.contains(&ip) {
            held.life = Life::Alive;
        }
    }
}

/// Gives each of the reference's host ports to the entry that it leads to.
fn add_ports(
    survey: &Survey,
    published: &[Published],
    census: Option<&Census>,
    entries: &mut Vec<Entry>,
) {
    // All the ports of one container and address share an entry and a life, so those are found once.
    let mut judged = HashMap::new();
    for port in published {
        let key = (&port.container, port.target);
        let (index, life) = *judged.entry(key).or_insert_with(|| {
            let index = find_or_add_holder(entries, port);
            let life = life_of_port(survey, port, published, census);
            (index, life)
        });
        entries[index].inherited.push((port.clone(), life));
    }
}

/// The index of the entry that a port leads to.
fn find_or_add_holder(entries: &mut Vec<Entry>, port: &Published) -> usize {
    let holds = |entry: &Entry| {
        entry.container == *port.container && entry.addresses().contains(&port.target)
    };
    if let Some(index) = entries.iter().position(holds) {
        return index;
    }
    entries.push(Entry {
        network: port.network.as_deref().unwrap_or_default().into(),
        container: port.container.to_string(),
        ..Entry::default()
    });
    entries.len() - 1
}

fn life_of_port(
    survey: &Survey,
    port: &Published,
    published: &[Published],
    census: Option<&Census>,
) -> Life {
    let Some(census) = census else {
        return Life::UNASKED;
    };
    let life = inherited::life(&survey.node, port, published, census);
    survey.look(LIFE, life).unwrap_or(Life::UNASKED)
}

/// Whether a pod looks dead only because its DEL came between the reading and the judging.
fn has_just_left(survey: &Survey, entry: &Entry) -> Result<bool> {
    for held in &entry.leases {
        let current = Lease::read(&survey.pools[held.pool].directory, held.lease.ip)?;
        if current.as_ref() != Some(&held.lease) {
            return Ok(true);
        }
    }
    let Some((record, _)) = &entry.record else {
        return Ok(false);
    };
    let current = Record::load(&survey.node, &record.tag())?;
    Ok(current.as_ref() != Some(record))
}

/// A link of ours names its owner. Another plugin's is known by the address at its far end.
fn add_links(survey: &Survey, entries: &mut [Entry]) {
    let ours: HashMap<Tag, &Link> = survey
        .links
        .iter()
        .filter_map(|link| Some((Tag::of_link(link)?, link)))
        .collect();
    let theirs = survey.look(LIFE, foreign_links(survey)).unwrap_or_default();
    for entry in entries {
        let mut link = entry.owner().and_then(|owner| ours.get(&Tag::of(&owner)));
        if link.is_none() && entry.life() == Life::Alive {
            link = entry.addresses().iter().find_map(|ip| theirs.get(ip));
        }
        let in_cache = || cached::host_link(survey, cached::of_entry(survey, entry)?);
        entry.link = link.copied().or_else(in_cache).cloned();
    }
}

/// The links of other plugins' pods, by the pods' addresses.
fn foreign_links(survey: &Survey) -> Result<HashMap<IpAddr, &Link>> {
    let mut by_address = HashMap::new();
    for link in &survey.links {
        if Tag::of_link(link).is_some() {
            continue;
        }
        if let FarEnd::Pod(addresses) = FarEnd::of(&survey.node, link)? {
            by_address.extend(addresses.iter().map(|address| (address.ip(), link)));
        }
    }
    Ok(by_address)
}
