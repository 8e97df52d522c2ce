//! Tracked flows that outlive the rules which made them. A steady UDP sender keeps such a flow
//! alive for ever, so the kernel must be told to forget it.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use cleat_cni::Result;
use cleat_net::Rtnl;
use cleat_net::conntrack::{self, Flow};

use crate::node::Node;
use crate::record::{Mapping, Parts, Ports, Protocol, Record};

/// UDP flows that host ports sent on to pods, and that must be forgotten.
#[derive(Debug, Default)]
pub struct Stale {
    /// Flows to a pod's address through one host port.
    through_port: HashSet<(IpAddr, u16)>,
    /// Flows to a pod's address through any host port.
    through_any_port: HashSet<IpAddr>,
}

impl Stale {
    /// The flows that will be stale once the record's `parts` are gone.
    pub fn after_removal(record: &Record, parts: Parts) -> Stale {
        let mut stale = Stale::default();
        if parts.ports
            && let Some(ports) = &record.ports
        {
            for port in udp_ports(ports) {
                let host_port = port.mapping.host_port;
                stale.through_port.insert((port.target, host_port));
            }
        }
        if record.stale_flows {
            stale.through_any_port.extend(record.ips());
        }
        stale
    }

    /// Adds the flows that any host port sent on to these addresses.
    #[must_use]
    pub fn and_udp_to(mut self, addresses: &[IpAddr]) -> Stale {
        self.through_any_port.extend(addresses);
        self
    }

    pub fn forget(&self) -> Result<()> {
        if self.through_port.is_empty() && self.through_any_port.is_empty() {
            return Ok(());
        }
        Ok(conntrack::forget(|flow| self.includes(flow))?)
    }

    fn includes(&self, flow: &Flow) -> bool {
        let was_redirected = flow.destination != flow.responder;
        if !is_udp(flow) || !was_redirected {
            return false;
        }
        let pod = flow.responder.ip();
        let host_port = flow.destination.port();
        self.through_any_port.contains(&pod) || self.through_port.contains(&(pod, host_port))
    }
}

/// Forgets every flow from or to the addresses of dead pods.
pub fn forget_addresses(dead: &[IpAddr]) -> Result<()> {
    if dead.is_empty() {
        return Ok(());
    }
    let dead: HashSet<IpAddr> = dead.iter().copied().collect();
    conntrack::forget(|flow| {
        dead.contains(&flow.source.ip()) || dead.contains(&flow.responder.ip())
    })?;
    Ok(())
}

/// Forgets UDP flows that reached the host ports before they were published. Flows to the same
/// port number on another host stay.
pub fn forget_before(node: &Node, ports: &Ports) -> Result<()> {
    let mut by_number: HashMap<u16, Vec<UdpPort>> = HashMap::new();
    for port in udp_ports(ports) {
        let number = port.mapping.host_port;
        by_number.entry(number).or_default().push(port);
    }
    if by_number.is_empty() {
        return Ok(());
    }
    let rtnl = node.rtnl()?;
    conntrack::forget(|flow| {
        let Some(ports) = by_number.get(&flow.destination.port()) else {
            return false;
        };
        is_udp(flow)
            && ports.iter().any(|port| port.is_bypassed_by(flow))
            && is_local(rtnl, flow.destination.ip())
    })?;
    Ok(())
}

/// A UDP host port, and the pod's address that it leads to.
struct UdpPort {
    mapping: Mapping,
    target: IpAddr,
}

impl UdpPort {
    /// Whether a flow to this port's number is meant for the pod, but does not reach it.
    fn is_bypassed_by(&self, flow: &Flow) -> bool {
        let called = flow.destination.ip();
        self.target.is_ipv4() == called.is_ipv4()
            && self.target != flow.responder.ip()
            && self.mapping.only_on().is_none_or(|ip| ip == called)
    }
}

fn udp_ports(ports: &Ports) -> Vec<UdpPort> {
    let mut found = Vec::new();
    for target in &ports.targets {
        for mapping in ports.leading_to(*target) {
            if mapping.protocol == Protocol::Udp {
                let target = target.ip();
                found.push(UdpPort { mapping, target });
            }
        }
    }
    found
}

fn is_udp(flow: &Flow) -> bool {
    flow.protocol == Protocol::Udp.number()
}

/// Whether `ip` is one of the node's own addresses.
fn is_local(rtnl: &Rtnl, ip: IpAddr) -> bool {
    matches!(rtnl.route_to(ip), Ok(Some(route)) if route.local)
}
