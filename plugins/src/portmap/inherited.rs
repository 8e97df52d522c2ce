//! Host ports that the reference published and that a new pod asks for.

use std::path::Path;

use cleat_cni::{Attachment, Result};
use cleat_ipam::Life;
use cleat_ipam::config::DEFAULT_DATA_DIR;
use cleat_ipam::store::Lease;
use cleat_net::Family;

use crate::Node;
use crate::attachment::life::Fading;
use crate::attachment::{Record, Tag};
use crate::node::census::Census;
use crate::rules::reference::ports::{self, Published};
use crate::rules::{self, Parts, Ports, flows};

/// The life of the pod behind a port of the reference's.
pub fn life(node: &Node, port: &Published, census: &Census) -> Result<Life> {
    let lease = port
        .network
        .as_ref()
        .map(|network| Lease::read(&Path::new(DEFAULT_DATA_DIR).join(&**network), port.target));
    let leased_to =
        lease.transpose()?.flatten().and_then(|lease| lease.holder).map(|holder| holder.container);
    let recorded = Record::all(node)?
        .into_iter()
        .find(|record| record.wire.is_some() && record.addresses.iter().any(|it| it.ip() == port.target));
    match leased_to.or(recorded.map(|record| record.owner.container.to_string())) {
        Some(container) if container != *port.container => {
            Ok(Life::Dead("its address has gone to another pod"))
        }
        _ => Ok(census.judge(port.target)),
    }
}

/// Removes all the host ports that the reference made for the pod behind `port`.
pub fn remove(node: &Node, port: &Published, like: &Attachment) -> Result<()> {
    let network = port.network.clone().unwrap_or(like.network.clone());
    let owner = Attachment { network, container: port.container.clone(), ifname: like.ifname.clone() };
    let record = Record::load(node, &Tag::of(&owner))?;
    rules::remove_unrecorded(node, &owner, record.as_ref(), Parts::PORTS, &[port.target])?;
    flows::Stale::default().and_udp_to([port.target]).forget()
}

/// The reference's ports that no record of ours lists.
pub fn unrecorded(node: &Node, family: Family) -> Result<Vec<Published>> {
    let mut found = ports::list(node, family)?;
    let records = if found.is_empty() { Vec::new() } else { Record::all(node)? };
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
            let superseded =
                port.target == target.ip() || (same_container && port.network.as_ref() == Some(&own.network));
            if removed.contains(&(port.container.clone(), port.target))
                || !(superseded || wanted.leading_to(*target).any(|ours| ours.overlaps(&port.mapping)))
            {
                continue;
            }
            if superseded || is_dead(node, &port)? {
                remove(node, &port, own)?;
                node.repaired(format!(
                    "removed the reference's host ports of the dead container {:.12}",
                    port.container
                ));
                removed.push((port.container, port.target));
            } else if !same_container {
                return Err(super::held(&port.mapping, &format!("container {:.12}", port.container)));
            }
        }
    }
    Ok(())
}

fn is_dead(node: &Node, port: &Published) -> Result<bool> {
    if !node.settings.reclaim {
        return Ok(false);
    }
    let census = Census::take(node)?;
    let fading = census.fading(port.target).map(Fading::namespace);
    Ok(life(node, port, &census)?.is_dead()
        || (Fading::await_any(node, fading.as_slice())? && life(node, port, &Census::take(node)?)?.is_dead()))
}
