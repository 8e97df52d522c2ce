//! Host ports that the reference published and that a new pod asks for.

use std::collections::HashSet;
use std::path::Path;

use cleat_cni::{Attachment, Code, Error, Result};
use cleat_ipam::Life;
use cleat_ipam::config::DEFAULT_DATA_DIR;
use cleat_ipam::store::Lease;
use cleat_net::Family;

use crate::Node;
use crate::attachment::Record;
use crate::attachment::life::Fading;
use crate::node::census::Census;
use crate::rules::reference::ports::{self, Published};
use crate::rules::{self, Ports, flows};

/// The life of the pod behind one of `all` the reference's ports. One live address keeps all of a pod's ports.
pub fn life(node: &Node, port: &Published, all: &[Published], census: &Census) -> Result<Life> {
    let same_pod = all
        .iter()
        .filter(|other| (&other.container, &other.network) == (&port.container, &port.network));
    for other in
        one_of_each(same_pod).filter(|other| other.target.is_ipv4() != port.target.is_ipv4())
    {
        match life_of_target(node, other, census)? {
            Life::Dead(_) => {}
            kept => return Ok(kept),
        }
    }
    life_of_target(node, port, census)
}

fn life_of_target(node: &Node, port: &Published, census: &Census) -> Result<Life> {
    let lease = port
        .network
        .as_ref()
        .map(|network| Lease::read(&Path::new(DEFAULT_DATA_DIR).join(&**network), port.target));
    let leased_to = lease
        .transpose()?
        .flatten()
        .and_then(|lease| lease.holder)
        .map(|holder| holder.container);
    let recorded = Record::all(node)?.into_iter().find(|record| {
        record.wire.is_some() && record.addresses.iter().any(|it| it.ip() == port.target)
    });
    match leased_to.or(recorded.map(|record| record.owner.container.to_string())) {
        Some(container) if container != *port.container => {
            Ok(Life::Dead("its address has gone to another pod"))
        }
        _ => Ok(census.judge(port.target)),
    }
}

/// Removes all the host ports that the reference made for the pod behind `port`.
fn remove(node: &Node, port: &Published) -> Result<()> {
    // Its rules name no interface, and those in nftables no network either.
    let any = |problem| Error::new(Code::IO, problem);
    let network = port
        .network
        .clone()
        .map_or_else(|| "unknown".parse().map_err(any), Ok)?;
    let owner = Attachment {
        network,
        container: port.container.clone(),
        ifname: "eth0".parse().map_err(any)?,
    };
    rules::remove_inherited_ports(node, &owner, port.target)?;
    flows::Stale::default().and_udp_to([port.target]).forget()
}

/// One of each pod's ports, for each of its addresses.
fn one_of_each<'a>(
    ports: impl IntoIterator<Item = &'a Published>,
) -> impl Iterator<Item = &'a Published> {
    let mut seen = HashSet::new();
    ports
        .into_iter()
        .filter(move |port| seen.insert((&port.container, port.target)))
}

pub fn remove_all<'a>(node: &Node, ports: impl IntoIterator<Item = &'a Published>) -> Result<()> {
    one_of_each(ports).try_for_each(|port| remove(node, port))
}

/// Removes those of a container's ports that are dead.
pub fn remove_dead(node: &Node, container: &str) -> Result<()> {
    let (all, census) = (all_unrecorded(node)?, Census::take(node)?);
    for port in one_of_each(all.iter().filter(|port| *port.container == *container)) {
        if life(node, port, &all, &census)?.is_dead() {
            remove_of_dead(node, port)?;
        }
    }
    Ok(())
}

fn remove_of_dead(node: &Node, port: &Published) -> Result<()> {
    remove(node, port)?;
    node.repaired(format!(
        "removed the reference's host ports of the dead container {:.12}",
        port.container
    ));
    Ok(())
}

/// The reference's ports that no record of ours lists.
pub fn all_unrecorded(node: &Node) -> Result<Vec<Published>> {
    Ok([unrecorded(node, Family::V4)?, unrecorded(node, Family::V6)?].concat())
}

fn unrecorded(node: &Node, family: Family) -> Result<Vec<Published>> {
    let mut found = ports::list(node, family)?;
    let records = if found.is_empty() {
        Vec::new()
    } else {
        Record::all(node)?
    };
    let lists = |record: &Record, port: &Published| {
        record.ports.is_some()
            && record.owner.container == port.container
            && Some(&record.owner.network) == port.network.as_ref()
    };
    found.retain(|port| !records.iter().any(|record| lists(record, port)));
    Ok(found)
}

/// Removes dead pods' rules for the wanted ports, and fails if a live pod has one.
pub(super) fn clear_the_way(node: &Node, record: &Record, wanted: &Ports) -> Result<()> {
    let own = &record.owner;
    for target in &wanted.targets {
        let mut removed = Vec::new();
        for port in unrecorded(node, Family::of(target.ip()))? {
            let same_container = port.container == own.container;
            // Rules under our own names, or into our own address, are from an earlier pod whatever their port.
            let superseded = port.target == target.ip()
                || (same_container && port.network.as_ref() == Some(&own.network));
            if removed.contains(&(port.container.clone(), port.target))
                || !(superseded
                    || wanted
                        .leading_to(*target)
                        .any(|ours| ours.overlaps(&port.mapping)))
            {
                continue;
            }
            if superseded || is_dead(node, &port)? {
                remove_of_dead(node, &port)?;
                removed.push((port.container, port.target));
            } else if !same_container {
                return Err(super::held(
                    &port.mapping,
                    &format!("container {:.12}", port.container),
                ));
            }
        }
    }
    Ok(())
}

fn is_dead(node: &Node, port: &Published) -> Result<bool> {
    if !node.settings.reclaim {
        return Ok(false);
    }
    let (all, census) = (all_unrecorded(node)?, Census::take(node)?);
    let fading = census.fading(port.target).map(Fading::namespace);
    Ok(life(node, port, &all, &census)?.is_dead()
        || (Fading::await_any(node, fading.as_slice())?
            && life(node, port, &all, &Census::take(node)?)?.is_dead()))
}
