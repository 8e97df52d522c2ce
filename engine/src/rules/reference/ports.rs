//! The host ports that the reference published. Its rules run before ours, so those of a dead pod
//! must go before the port can be used again.

use std::net::IpAddr;

use cleat_cni::{ContainerId, NetworkName, Result};
use cleat_net::Family;
use cleat_net::iptables::{Edit, Flavour, flavours_with_chain};
use cleat_net::nft::{ListedRule, Table, TableFamily};

use super::names::ports_table;
use crate::node::Node;
use crate::record::Mapping;
use crate::rules::host_port::HostPort;
use crate::rules::iptables::{HOST_PORTS, Tables, pod_chains};

#[derive(Clone, Debug, PartialEq)]
pub struct Published {
    pub container: ContainerId,
    /// The reference's nftables rules do not name the network.
    pub network: Option<NetworkName>,
    /// It always has a `host_ip`, in the family of `target`.
    pub mapping: Mapping,
    /// The pod's address.
    pub target: IpAddr,
}

/// Every host port of one family in the reference's chains, including ours on the iptables
/// backend. Runs iptables only if those chains are in use.
pub fn list(node: &Node, family: Family) -> Result<Vec<Published>> {
    let nft = node.nft()?;
    let rules = nft.rules(ports_table(family), None)?;
    let mut found: Vec<Published> = rules.iter().filter_map(from_nftables).collect();

    let nat = Table {
        family: TableFamily::Ip(family),
        name: "nat",
    };
    for flavour in flavours_with_chain(nft, family, nat.name, HOST_PORTS)? {
        // For this flavour, netlink shows whether the chain is empty.
        if flavour == Flavour::Nft && nft.rules(nat, Some(HOST_PORTS))?.is_empty() {
            continue;
        }
        let saved = Tables::of(node, family, Some(flavour))?.read(nat.name)?;
        found.extend(from_iptables(&saved));
    }
    Ok(found)
}

fn from_nftables(rule: &ListedRule) -> Option<Published> {
    let HostPort { mapping, target } = HostPort::from_nftables(rule)?;
    Some(Published {
        container: rule.comment.parse().ok()?,
        network: None,
        mapping,
        target,
    })
}

fn from_iptables(nat: &Edit) -> Vec<Published> {
    let mut found = Vec::new();
    for chain in pod_chains(nat).into_values() {
        for (rule, _) in &chain.rules {
            if let Some(HostPort { mapping, target }) = HostPort::from_iptables(rule) {
                found.push(Published {
                    container: chain.container.clone(),
                    network: chain.network.clone(),
                    mapping,
                    target,
                });
            }
        }
    }
    found
}
