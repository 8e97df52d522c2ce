//! Host ports that the reference published. Its rules run before ours, so a dead pod's must go.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use cleat_cni::{Cidr, ContainerId, NetworkName, Result};
use cleat_net::Family;
use cleat_net::iptables::{self, Edit, Flavour};
use cleat_net::nft::{ListedRule, Table, TableFamily};

use super::host_ports;
use crate::Node;
use crate::rules::iptables::{lines::HOST_PORTS, program};
use crate::rules::{Mapping, Protocol};

#[derive(Clone, Debug, PartialEq)]
pub struct Published {
    pub container: ContainerId,
    /// Its nftables rules do not say.
    pub network: Option<NetworkName>,
    pub mapping: Mapping,
    pub target: IpAddr,
}

/// Every host port of one family in the reference's chains, ours on the iptables backend included. Runs
/// iptables only if those chains are in use.
pub fn list(node: &Node, family: Family) -> Result<Vec<Published>> {
    let nft = node.nft()?;
    let mut found: Vec<Published> = nft
        .rules(host_ports(family), None)?
        .iter()
        .filter_map(from_nftables)
        .collect();
    for flavour in iptables::flavours_with_chain(nft, family, "nat", HOST_PORTS)? {
        if flavour == Flavour::Legacy
            || !nft
                .rules(
                    Table {
                        family: TableFamily::Ip(family),
                        name: "nat",
                    },
                    Some(HOST_PORTS),
                )?
                .is_empty()
        {
            found.extend(from_iptables(&program(family, Some(flavour))?.read("nat")?));
        }
    }
    Ok(found)
}

fn published(
    container: &str,
    network: Option<&str>,
    protocol: Protocol,
    host: (Option<IpAddr>, u16),
    target: SocketAddr,
) -> Option<Published> {
    let host_ip = host.0.or(Some(Cidr::host(target.ip()).everything().ip()));
    let mapping = Mapping {
        protocol,
        host_ip,
        host_port: host.1,
        container_port: target.port(),
    };
    Some(Published {
        container: container.parse().ok()?,
        network: network.and_then(|name| name.parse().ok()),
        mapping,
        target: target.ip(),
    })
}

/// `[ip daddr ADDRESS] tcp dport PORT dnat to ADDRESS:PORT`, by its constants.
fn from_nftables(rule: &ListedRule) -> Option<Published> {
    let ip = |bytes: &[u8]| {
        <[u8; 4]>::try_from(bytes)
            .map(IpAddr::from)
            .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from))
            .ok()
    };
    let port = |bytes: &[u8]| bytes.first_chunk().copied().map(u16::from_be_bytes);
    let [address @ .., protocol, host_port, target, container_port] = &rule.constants[..] else {
        return None;
    };
    let protocol = Protocol::ALL
        .into_iter()
        .find(|known| protocol[..] == [known.number()])?;
    let host = (
        address.first().and_then(|address| ip(address)),
        port(host_port)?,
    );
    published(
        &rule.comment,
        None,
        protocol,
        host,
        SocketAddr::new(ip(target)?, port(container_port)?),
    )
}

fn from_iptables(nat: &Edit) -> Vec<Published> {
    fn between<'a>(rule: &'a str, start: &str, end: &str) -> Option<&'a str> {
        rule.split_once(start)?.1.split(end).next()
    }
    let entrances = nat.saved().filter(|rule| rule.starts_with(HOST_PORTS));
    let owners: HashMap<&str, (&str, &str)> = entrances
        .filter_map(|rule| {
            Some((
                rule.rsplit(' ').next()?,
                (
                    between(rule, "name: \\\"", "\\\"")?,
                    between(rule, "id: \\\"", "\\\"")?,
                ),
            ))
        })
        .collect();
    let parse = |rule: &str| {
        let (network, container) = owners.get(rule.split(' ').next()?)?;
        let word = |option: &str| between(rule, option, " ");
        let protocol = Protocol::ALL
            .into_iter()
            .find(|known| word(" -p ") == Some(known.name()))?;
        let host = (
            word(" -d ")
                .and_then(|address| address.parse().ok())
                .map(Cidr::ip),
            word(" --dport ")?.parse().ok()?,
        );
        published(
            container,
            Some(network),
            protocol,
            host,
            word(" --to-destination ")?.parse().ok()?,
        )
    };
    nat.saved().filter_map(parse).collect()
}
