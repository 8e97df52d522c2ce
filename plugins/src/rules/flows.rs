//! Tracked flows that outlive the rules which made them. A steady UDP sender keeps one alive for ever.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use cleat_cni::Result;
use cleat_net::conntrack::{self, Flow};

use super::{Mapping, Parts, Ports, Protocol};
use crate::Node;
use crate::attachment::Record;

/// UDP flows that were sent on to a pod: through one host port, or with `None` through any.
#[derive(Debug, Default)]
pub struct Stale(HashSet<(IpAddr, Option<u16>)>);

fn is_udp(flow: &Flow) -> bool {
    flow.protocol == Protocol::Udp.number()
}

fn udp_mappings(ports: &Ports) -> impl Iterator<Item = (IpAddr, Mapping)> {
    let all = ports.targets.iter().flat_map(|target| {
        ports
            .leading_to(*target)
            .map(|mapping| (target.ip(), mapping))
    });
    all.filter(|(_, mapping)| mapping.protocol == Protocol::Udp)
}

impl Stale {
    /// The flows that will be stale once the record's `parts` are gone.
    pub fn after_removal(record: &Record, parts: Parts) -> Stale {
        let ports = record
            .ports
            .iter()
            .filter(|_| parts.ports)
            .flat_map(udp_mappings);
        let stale = Stale(
            ports
                .map(|(target, mapping)| (target, Some(mapping.host_port)))
                .collect(),
        );
        stale.and_udp_to(
            record
                .addresses
                .iter()
                .filter(|_| record.stale_flows)
                .map(|address| address.ip()),
        )
    }

    #[must_use]
    pub fn and_udp_to(mut self, addresses: impl IntoIterator<Item = IpAddr>) -> Stale {
        self.0.extend(addresses.into_iter().map(|ip| (ip, None)));
        self
    }

    pub fn forget(&self) -> Result<()> {
        let listed = |flow: &Flow| {
            [Some(flow.destination.port()), None]
                .iter()
                .any(|port| self.0.contains(&(flow.responder.ip(), *port)))
        };
        Ok(if self.0.is_empty() {
            Ok(())
        } else {
            conntrack::forget(|flow| {
                is_udp(flow) && flow.destination != flow.responder && listed(flow)
            })
        }?)
    }
}

/// Forgets every flow from or to the addresses of dead pods.
pub fn forget_addresses(dead: impl IntoIterator<Item = IpAddr>) -> Result<()> {
    let dead: HashSet<IpAddr> = dead.into_iter().collect();
    Ok(if dead.is_empty() {
        Ok(())
    } else {
        conntrack::forget(|flow| {
            dead.contains(&flow.source.ip()) || dead.contains(&flow.responder.ip())
        })
    }?)
}

/// Forgets UDP flows that reached the host ports before they were published. Flows to the same port number
/// on another host stay.
pub fn forget_before(node: &Node, ports: &Ports) -> Result<()> {
    let mut by_port: HashMap<u16, Vec<(IpAddr, Mapping)>> = HashMap::new();
    udp_mappings(ports).for_each(|entry| by_port.entry(entry.1.host_port).or_default().push(entry));
    if by_port.is_empty() {
        return Ok(());
    }
    let rtnl = node.rtnl()?;
    Ok(conntrack::forget(|flow| {
        let asked = flow.destination.ip();
        let meant = |(target, mapping): &(IpAddr, Mapping)| {
            target.is_ipv4() == asked.is_ipv4()
                && *target != flow.responder.ip()
                && mapping.only_on().is_none_or(|ip| ip == asked)
        };
        is_udp(flow)
            && by_port
                .get(&flow.destination.port())
                .is_some_and(|mappings| mappings.iter().any(meant))
            && rtnl
                .route_to(asked)
                .is_ok_and(|route| route.is_some_and(|route| route.local))
    })?)
}
