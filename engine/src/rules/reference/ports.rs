//! The host ports that the reference published. Its rules run before ours, so those of a dead pod
//! must go before the port can be used again.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use cleat_cni::{Cidr, ContainerId, NetworkName, Result};
use cleat_net::Family;
use cleat_net::iptables::{Edit, Flavour, flavours_with_chain};
use cleat_net::nft::{ListedRule, Table, TableFamily};

use super::names::ports_table;
use crate::node::Node;
use crate::record::{Mapping, Protocol};
use crate::rules::iptables::{HOST_PORTS, program};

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
        let saved = program(family, Some(flavour))?.read(nat.name)?;
        found.extend(from_iptables(&saved));
    }
    Ok(found)
}

/// Reads `[ip daddr ADDRESS] tcp dport PORT dnat to ADDRESS:PORT` from the rule's constants.
fn from_nftables(rule: &ListedRule) -> Option<Published> {
    let [host_ip @ .., protocol, host_port, target, container_port] = &rule.constants[..] else {
        return None;
    };
    let target = ip_from(target)?;
    let host_ip = host_ip.first().and_then(|bytes| ip_from(bytes));
    let mut protocols = Protocol::ALL.into_iter();
    Some(Published {
        container: rule.comment.parse().ok()?,
        network: None,
        mapping: Mapping {
            protocol: protocols.find(|known| protocol[..] == [known.number()])?,
            host_ip: Some(host_ip.unwrap_or(unspecified_like(target))),
            host_port: port_from(host_port)?,
            container_port: port_from(container_port)?,
        },
        target,
    })
}

fn ip_from(bytes: &[u8]) -> Option<IpAddr> {
    if let Ok(ipv4) = <[u8; 4]>::try_from(bytes) {
        return Some(ipv4.into());
    }
    let ipv6 = <[u8; 16]>::try_from(bytes).ok()?;
    Some(ipv6.into())
}

fn port_from(bytes: &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.first_chunk()?))
}

/// `0.0.0.0` or `::`, whichever is in the family of `ip`.
fn unspecified_like(ip: IpAddr) -> IpAddr {
    Cidr::host(ip).everything().ip()
}

/// Whose a chain is, as the comment on the jump to it says.
struct ChainOwner<'a> {
    network: &'a str,
    container: &'a str,
}

fn from_iptables(nat: &Edit) -> Vec<Published> {
    let mut owners = HashMap::new();
    for jump in nat.saved().filter(|rule| rule.starts_with(HOST_PORTS)) {
        if let Some(chain) = jump.rsplit(' ').next()
            && let Some(network) = between(jump, r#"name: \""#, r#"\""#)
            && let Some(container) = between(jump, r#"id: \""#, r#"\""#)
        {
            owners.insert(chain, ChainOwner { network, container });
        }
    }
    let mut found = Vec::new();
    for rule in nat.saved() {
        if let Some(chain) = rule.split(' ').next()
            && let Some(owner) = owners.get(chain)
            && let Some(published) = from_dnat_rule(rule, owner)
        {
            found.push(published);
        }
    }
    found
}

/// Reads `CHAIN [-d ADDRESS] -p tcp --dport PORT -j DNAT --to-destination ADDRESS:PORT`.
fn from_dnat_rule(rule: &str, owner: &ChainOwner) -> Option<Published> {
    let protocol = argument(rule, "-p")?;
    let target: SocketAddr = argument(rule, "--to-destination")?.parse().ok()?;
    let host_ip = match argument(rule, "-d").map(str::parse::<Cidr>) {
        Some(Ok(address)) => address.ip(),
        _ => unspecified_like(target.ip()),
    };
    let mut protocols = Protocol::ALL.into_iter();
    Some(Published {
        container: owner.container.parse().ok()?,
        network: owner.network.parse().ok(),
        mapping: Mapping {
            protocol: protocols.find(|known| known.name() == protocol)?,
            host_ip: Some(host_ip),
            host_port: argument(rule, "--dport")?.parse().ok()?,
            container_port: target.port(),
        },
        target: target.ip(),
    })
}

/// The word that follows an option.
fn argument<'a>(rule: &'a str, option: &str) -> Option<&'a str> {
    between(rule, &format!(" {option} "), " ")
}

/// The text after `start`, up to `end` or to the end of the rule.
fn between<'a>(rule: &'a str, start: &str, end: &str) -> Option<&'a str> {
    let (_, rest) = rule.split_once(start)?;
    rest.split(end).next()
}
