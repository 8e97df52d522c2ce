//! Joining records, leases, links and the reference's rules into one entry for each attachment.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use cleat_cni::{Attachment, Result};
use cleat_ipam::Life;
use cleat_ipam::store::Lease;
use cleat_net::rtnl::Link;
use cleat_plugins::attachment::life::{self, Judge};
use cleat_plugins::attachment::{Record, Tag};
use cleat_plugins::node::census::{Census, FarEnd};
use cleat_plugins::portmap::inherited;
use cleat_plugins::rules::reference::ports::Published;
use cleat_plugins::wire;

use super::{Entry, Held, Survey};
use crate::runtime;

const LIFE: &str = "which pods are alive";

/// By network, container and interface name. A lease that names nobody goes by its address.
#[derive(Default)]
struct Entries(BTreeMap<([String; 3], Option<IpAddr>), Entry>);

impl Entries {
    fn named(&mut self, names: [&str; 3], nameless: Option<IpAddr>) -> &mut Entry {
        let names = names.map(String::from);
        let [network, container, ifname] = names.clone();
        self.0.entry((names, nameless)).or_insert(Entry {
            network,
            container,
            ifname,
            ..Entry::default()
        })
    }

    fn of(&mut self, owner: &Attachment) -> &mut Entry {
        self.named([&owner.network, &owner.container, &owner.ifname], None)
    }
}

/// The pools have been read already: a census says nothing about a lease written after it.
pub fn gather(survey: &Survey, records: Vec<Record>) -> Vec<Entry> {
    let (node, mut entries) = (&survey.node, Entries::default());
    let published = survey
        .look(
            "the reference's host ports",
            inherited::all_unrecorded(node),
        )
        .unwrap_or_default();
    let census = survey.look(LIFE, Census::take(node));
    for record in records {
        let entry = entries.of(&record.owner);
        let life = life::of_record(node, &record);
        (entry.pod, entry.record) = (record.pod.clone(), Some((record, life)));
    }
    add_leases(survey, &mut entries);
    for owner in survey.links.iter().filter_map(wire::owner_of) {
        entries.of(&owner);
    }
    let mut entries: Vec<Entry> = entries.0.into_values().collect();
    if let Some(census) = &census {
        see_the_doubtful(census, &mut entries);
    }
    add_ports(survey, &published, census.as_ref(), &mut entries);
    entries.retain(|entry| {
        entry.reclaimable().is_none() || !has_just_left(survey, entry).unwrap_or(false)
    });
    add_links(survey, &mut entries);
    for entry in entries.iter_mut().filter(|entry| entry.pod.is_none()) {
        entry.pod = entry.owner().and_then(|owner| runtime::cached_pod(&owner));
    }
    entries.sort_by_cached_key(|entry| (entry.network.clone(), entry.addresses()));
    entries
}

fn add_leases(survey: &Survey, entries: &mut Entries) {
    for (index, pool) in survey.pools.iter().enumerate() {
        let judge = Judge::new(&survey.node, &pool.network, pool.wired);
        for lease in &pool.leases {
            let life = survey
                .look(LIFE, judge.life(lease))
                .unwrap_or(Life::UNASKED);
            let entry = match lease
                .holder
                .as_ref()
                .map(|holder| (holder, holder.attachment(&pool.network)))
            {
                Some((_, Some(owner))) => entries.of(&owner),
                Some((holder, None)) => {
                    entries.named([&pool.network, &holder.container, &holder.ifname], None)
                }
                None => entries.named([&pool.network, "", ""], Some(lease.ip)),
            };
            entry.leases.push(Held {
                lease: lease.clone(),
                life,
                pool: index,
            });
        }
    }
}

/// No proof of a doubtful lease's death may ever come, but its life can be seen: some namespace holds its
/// address, and no attachment that is known to live accounts for that.
fn see_the_doubtful(census: &Census, entries: &mut [Entry]) {
    let living = entries.iter().filter(|entry| entry.life() == Life::Alive);
    let accounted: HashSet<IpAddr> = living.flat_map(Entry::addresses).collect();
    for held in entries.iter_mut().flat_map(|entry| &mut entry.leases) {
        let (ip, is_doubtful) = (held.lease.ip, matches!(held.life, Life::Unknown(_)));
        if is_doubtful && census.judge(ip) == Life::Alive && !accounted.contains(&ip) {
            held.life = Life::Alive;
        }
    }
}

fn add_ports(
    survey: &Survey,
    published: &[Published],
    census: Option<&Census>,
    entries: &mut Vec<Entry>,
) {
    let mut judged = HashMap::new();
    for port in published {
        let (index, life) = *judged
            .entry((&port.container, port.target))
            .or_insert_with(|| {
                let holds = |entry: &Entry| {
                    entry.container == *port.container && entry.addresses().contains(&port.target)
                };
                let index = entries.iter().position(holds).unwrap_or_else(|| {
                    let network = port.network.as_deref().unwrap_or_default().into();
                    entries.push(Entry {
                        network,
                        container: port.container.to_string(),
                        ..Entry::default()
                    });
                    entries.len() - 1
                });
                let life = census.and_then(|census| {
                    survey.look(LIFE, inherited::life(&survey.node, port, published, census))
                });
                (index, life.unwrap_or(Life::UNASKED))
            });
        entries[index].inherited.push((port.clone(), life));
    }
}

/// Whether a pod looks dead only because its DEL came between the reading and the judging.
fn has_just_left(survey: &Survey, entry: &Entry) -> Result<bool> {
    for Held { lease, pool, .. } in &entry.leases {
        if Lease::read(&survey.pools[*pool].directory, lease.ip)?.as_ref() != Some(lease) {
            return Ok(true);
        }
    }
    let Some((record, _)) = &entry.record else {
        return Ok(false);
    };
    Ok(Record::load(&survey.node, &record.tag())?.as_ref() != Some(record))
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
        let by_tag = entry.owner().and_then(|owner| ours.get(&Tag::of(&owner)));
        let by_address = || {
            entry
                .addresses()
                .iter()
                .find_map(|ip| theirs.get(ip))
                .filter(|_| entry.life() == Life::Alive)
        };
        entry.link = by_tag.or_else(by_address).map(|link| (*link).clone());
    }
}

fn foreign_links(survey: &Survey) -> Result<HashMap<IpAddr, &Link>> {
    let mut by_address = HashMap::new();
    for link in survey
        .links
        .iter()
        .filter(|link| Tag::of_link(link).is_none())
    {
        if let FarEnd::Pod(addresses) = FarEnd::of(&survey.node, link)? {
            by_address.extend(addresses.iter().map(|address| (address.ip(), link)));
        }
    }
    Ok(by_address)
}
