//! The pods' own chains in a nat table, with whose they are and where they lead.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use cleat_cni::{Cidr, ContainerId, NetworkName};
use cleat_net::iptables::Edit;

use super::chains::HOST_PORTS;
use crate::record::{Mapping, Record};
use crate::rules::host_port::{HostPort, argument};

/// A chain of host ports, or one that masquerades.
pub struct PodChain {
    /// A long comment is cut, and a name in it may then be invalid.
    pub network: Option<NetworkName>,
    pub container: ContainerId,
    /// The rules that name an address of the pod, each with that address.
    pub rules: Vec<(String, IpAddr)>,
}

impl PodChain {
    /// Whether it has a host port that one of the records publishes too.
    pub fn contests<'a>(&self, records: impl IntoIterator<Item = &'a Record>) -> bool {
        let mut by_number: HashMap<u16, Vec<Mapping>> = HashMap::new();
        for (rule, _) in &self.rules {
            if let Some(HostPort { mapping, .. }) = HostPort::from_iptables(rule) {
                by_number
                    .entry(mapping.host_port)
                    .or_default()
                    .push(mapping);
            }
        }
        for record in records {
            let Some(ports) = &record.ports else {
                continue;
            };
            for theirs in ports.published() {
                if let Some(own) = by_number.get(&theirs.host_port)
                    && own.iter().any(|mapping| mapping.overlaps(&theirs))
                {
                    return true;
                }
            }
        }
        false
    }
}

/// The chains by name. The comment on the jump to a chain says whose it is.
pub fn all(nat: &Edit) -> BTreeMap<String, PodChain> {
    let mut chains = BTreeMap::new();
    for jump in nat.saved() {
        if (jump.starts_with(HOST_PORTS) || jump.starts_with("POSTROUTING "))
            && let Some((_, chain)) = jump.rsplit_once(" -j ")
            && chain.starts_with("CNI-")
            && let Some(network) = quoted_after(jump, "name: ")
            && let Some(Ok(container)) = quoted_after(jump, "id: ").map(str::parse)
        {
            let found = chains.entry(chain.to_owned()).or_insert(PodChain {
                network: network.parse().ok(),
                container,
                rules: Vec::new(),
            });
            if !jump.starts_with(HOST_PORTS)
                && let Some(Ok(source)) = argument(jump, "-s").map(str::parse::<Cidr>)
            {
                found.rules.push((jump.into(), source.ip()));
            }
        }
    }
    for rule in nat.saved() {
        if let Some((chain, _)) = rule.split_once(' ')
            && let Some(found) = chains.get_mut(chain)
            && let Some(port) = HostPort::from_iptables(rule)
        {
            found.rules.push((rule.into(), port.target));
        }
    }
    chains
}

/// The quoted text that follows `label` in a rule's comment.
fn quoted_after<'a>(rule: &'a str, label: &str) -> Option<&'a str> {
    let (_, rest) = rule.split_once(&format!(r#"{label}\""#))?;
    rest.split(r#"\""#).next()
}
