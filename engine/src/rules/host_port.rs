//! A host port, as one rule in the kernel shows it.

use std::net::{IpAddr, SocketAddr};

use cleat_cni::Cidr;
use cleat_net::ip_from;
use cleat_net::nft::ListedRule;

use crate::record::{Mapping, Protocol};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// It always has a `host_ip`, in the family of `target`.
    pub mapping: Mapping,
    /// The pod's address.
    pub target: IpAddr,
}

impl HostPort {
    /// Reads `[ip daddr ADDRESS] tcp dport PORT dnat to ADDRESS:PORT` from the rule's constants.
    pub fn from_nftables(rule: &ListedRule) -> Option<HostPort> {
        let constants: Vec<&[u8]> = rule.constants.iter().map(Vec::as_slice).collect();
        HostPort::from_fields(&constants)
    }

    /// The fields are those of such a rule, in network byte order. The first may be missing.
    pub fn from_fields(fields: &[&[u8]]) -> Option<HostPort> {
        let [host_ip @ .., protocol, host_port, target, container_port] = fields else {
            return None;
        };
        let target = ip_from(target)?;
        let host_ip = host_ip.first().and_then(|bytes| ip_from(bytes));
        let mut protocols = Protocol::ALL.into_iter();
        let mapping = Mapping {
            protocol: protocols.find(|known| protocol[..] == [known.number()])?,
            host_ip: Some(host_ip.unwrap_or(unspecified_like(target))),
            host_port: port_from(host_port)?,
            container_port: port_from(container_port)?,
        };
        Some(HostPort { mapping, target })
    }

    /// Reads `CHAIN [-d ADDRESS] -p tcp --dport PORT -j DNAT --to-destination ADDRESS:PORT`.
    pub fn from_iptables(rule: &str) -> Option<HostPort> {
        let target: SocketAddr = argument(rule, "--to-destination")?.parse().ok()?;
        let protocol = argument(rule, "-p")?;
        let host_ip = match argument(rule, "-d").map(str::parse::<Cidr>) {
            Some(Ok(address)) => address.ip(),
            _ => unspecified_like(target.ip()),
        };
        let mut protocols = Protocol::ALL.into_iter();
        let mapping = Mapping {
            protocol: protocols.find(|known| known.name() == protocol)?,
            host_ip: Some(host_ip),
            host_port: argument(rule, "--dport")?.parse().ok()?,
            container_port: target.port(),
        };
        Some(HostPort {
            mapping,
            target: target.ip(),
        })
    }
}

fn port_from(bytes: &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.first_chunk()?))
}

/// `0.0.0.0` or `::`, whichever is in the family of `ip`.
fn unspecified_like(ip: IpAddr) -> IpAddr {
    Cidr::host(ip).everything().ip()
}

/// The word that follows an option in a rule of iptables.
pub fn argument<'a>(rule: &'a str, option: &str) -> Option<&'a str> {
    let mut words = rule.split(' ');
    words.find(|word| *word == option)?;
    words.next()
}
