//! Host ports that the reference published. Its rules run before ours, so a new pod can have such a
//! port only once its holder is dead and the rules are gone.

use std::collections::HashSet;

use cleat_cni::{Attachment, Cidr, Code, Error, Result};
use cleat_engine::Node;
use cleat_engine::liveness::{Census, Life, Suspect};
use cleat_engine::record::{Ports, Record};
use cleat_engine::rules::reference::ports::{self, Published};
use cleat_engine::rules::{self, flows};
use cleat_net::Family;

use super::refusal;

const MOST_STARTING_PODS: usize = 8;

/// The reference's ports. Our iptables backend uses the same chains, so those that a record of ours
/// lists are left out.
pub fn all_unrecorded(node: &Node) -> Result<Vec<Published>> {
    let mut all = ports::list(node, Family::V4)?;
    all.extend(ports::list(node, Family::V6)?);
    without_recorded(node, all)
}

fn without_recorded(node: &Node, mut found: Vec<Published>) -> Result<Vec<Published>> {
    if found.is_empty() {
        return Ok(found);
    }
    let mut recorded = HashSet::new();
    for record in Record::all(node)? {
        if record.ports.is_some() {
            recorded.insert((record.owner.container, Some(record.owner.network)));
        }
    }
    found.retain(|port| !recorded.contains(&(port.container.clone(), port.network.clone())));
    Ok(found)
}

fn belongs_to(port: &Published, owner: &Attachment) -> bool {
    port.container == owner.container && port.network.as_ref() == Some(&owner.network)
}

/// The life of the pod behind `port`, which is one of `all`. A live address in the other family
/// keeps the pod's ports in both.
pub fn life(node: &Node, port: &Published, all: &[Published], census: &Census) -> Result<Life> {
    let of_same_pod = all
        .iter()
        .filter(|other| other.container == port.container && other.network == port.network);
    for other in one_for_each_address(of_same_pod) {
        if other.target.is_ipv4() == port.target.is_ipv4() {
            continue;
        }
        let life = life_of_target(node, other, census)?;
        if !life.is_dead() {
            return Ok(life);
        }
    }
    life_of_target(node, port, census)
}

fn life_of_target(node: &Node, port: &Published, census: &Census) -> Result<Life> {
    let records = Record::all(node)?;
    let network = port.network.as_ref();
    match rules::holder_of(node, &records, network, port.target, || Ok(census))? {
        Some(container) if container != *port.container => {
            Ok(Life::Dead("its address has gone to another pod"))
        }
        _ => Ok(census.judge(port.target)),
    }
}

/// The ports to one address of one container are judged and removed together, so one stands for all.
fn one_for_each_address<'a>(ports: impl IntoIterator<Item = &'a Published>) -> Vec<&'a Published> {
    let mut seen = HashSet::new();
    let mut chosen = Vec::new();
    for port in ports {
        if seen.insert((&port.container, port.target)) {
            chosen.push(port);
        }
    }
    chosen
}

/// Removes all the host ports that lead to the same address of the same pod as `port`.
fn remove(node: &Node, port: &Published) -> Result<()> {
    // The reference's rules name no interface, and those in nftables name no network either. Any
    // name serves in their place.
    let invalid = |problem| Error::new(Code::IO, problem);
    let network = match &port.network {
        Some(network) => network.clone(),
        None => "unknown".parse().map_err(invalid)?,
    };
    let owner = Attachment {
        network,
        container: port.container.clone(),
        ifname: "eth0".parse().map_err(invalid)?,
    };
    rules::remove_inherited_ports(node, &owner, port.target)?;
    flows::Stale::default().and_udp_to(&[port.target]).forget()
}

pub fn remove_all<'a>(node: &Node, ports: impl IntoIterator<Item = &'a Published>) -> Result<()> {
    for port in one_for_each_address(ports) {
        remove(node, port)?;
    }
    Ok(())
}

/// Removes those of a container's ports whose pod is dead.
pub fn remove_dead(node: &Node, container: &str) -> Result<()> {
    let all = all_unrecorded(node)?;
    let census = Census::take(node)?;
    let of_container = all.iter().filter(|port| *port.container == *container);
    for port in one_for_each_address(of_container) {
        if life(node, port, &all, &census)?.is_dead() {
            remove_and_report(node, port)?;
        }
    }
    Ok(())
}

fn remove_and_report(node: &Node, port: &Published) -> Result<()> {
    remove(node, port)?;
    node.report_repair(format!(
        "removed the reference's host ports of the dead container {:.12}",
        port.container
    ));
    Ok(())
}

/// Removes the ports of other containers that lead to a new pod's addresses.
pub(super) fn remove_leading_to(node: &Node, owner: &Attachment, addresses: &[Cidr]) -> Result<()> {
    for address in addresses {
        let mut stray = ports::list(node, Family::of(address.ip()))?;
        stray.retain(|port| port.target == address.ip());
        for port in one_for_each_address(&without_recorded(node, stray)?) {
            if port.container != owner.container && !may_be_a_twins(node, port, owner)? {
                remove_and_report(node, port)?;
            }
        }
    }
    Ok(())
}

/// Whether a port that leads to the address of the owner's new pod may be meant for a pod that has the
/// same address on another network.
fn may_be_a_twins(node: &Node, port: &Published, owner: &Attachment) -> Result<bool> {
    if port.network.as_ref() == Some(&owner.network) {
        return Ok(false);
    }
    Ok(Census::take(node)?.finds_twins(port.target))
}

/// Removes the rules of dead pods for the `wanted` ports, and fails if a live pod has one of them.
pub(super) fn clear_the_way(node: &Node, owner: &Attachment, wanted: &Ports) -> Result<()> {
    let mut numbers: Vec<u16> = wanted.mappings.iter().map(|it| it.host_port).collect();
    numbers.sort_unstable();
    for &target in &wanted.targets {
        let mut removed = HashSet::new();
        let mut twins = HashSet::new();
        // Few ports are in the way, and with none the records need no reading.
        let mut in_the_way = ports::list(node, Family::of(target.ip()))?;
        in_the_way.retain(|port| {
            let has_wanted_number = numbers.binary_search(&port.mapping.host_port).is_ok();
            has_wanted_number || belongs_to(port, owner) || port.target == target.ip()
        });
        for port in without_recorded(node, in_the_way)? {
            let group = (port.container.clone(), port.target);
            if removed.contains(&group) {
                continue;
            }
            // Rules under our own names, or into our own address, are those of an earlier pod.
            let mut is_superseded = belongs_to(&port, owner);
            if port.target == target.ip() && !twins.contains(&group) {
                if may_be_a_twins(node, &port, owner)? {
                    twins.insert(group.clone());
                } else {
                    is_superseded = true;
                }
            }
            let mut ours = wanted.leading_to(target);
            if !is_superseded && !ours.any(|mapping| mapping.overlaps(&port.mapping)) {
                continue;
            }
            if is_superseded || is_dead_or_dies(node, &port)? {
                remove_and_report(node, &port)?;
                removed.insert(group);
            } else if port.container != owner.container {
                if !all_unrecorded(node)?.contains(&port) {
                    // Another call has removed the rule since it was listed.
                    return clear_the_way(node, owner, wanted);
                }
                let holder = format!("container {:.12}", port.container);
                return Err(refusal::port_is_held(&port.mapping, &holder));
            }
        }
    }
    Ok(())
}

/// This waits a little for a pod whose namespace has just been removed, and for others that are just
/// starting: until those show their addresses, they may have any.
fn is_dead_or_dies(node: &Node, port: &Published) -> Result<bool> {
    if !node.settings.reclaim {
        return Ok(false);
    }
    let all = all_unrecorded(node)?;
    let mut census = Census::take(node)?;
    for _ in 0..MOST_STARTING_PODS {
        match life(node, port, &all, &census)? {
            Life::Dead(_) => return Ok(true),
            Life::Unknown(_) if census.await_account(node)? => census = Census::take(node)?,
            Life::Unknown(_) | Life::Alive => break,
        }
    }
    if !Suspect::await_a_death(node, census.suspect(port.target).as_slice())? {
        return Ok(false);
    }
    Ok(life(node, port, &all, &Census::take(node)?)?.is_dead())
}
