//! A saved lease: all that renewing it or giving it back takes.

use std::net::{IpAddr, Ipv4Addr};

use cleat_cni::{Attachment, Cidr, IpConfig, Outcome, Route};
use cleat_engine::record::Tag;
use cleat_engine::{Node, liveness};
use cleat_ipam::Life;
use cleat_net::rtnl;
use ipnetwork::IpNetwork;
use serde::{Deserialize, Serialize};

use super::config::Options;
use super::time::Term;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub format: u32,
    /// A random number, which tells the lease from a later one of the same owner.
    pub id: u32,
    pub owner: Attachment,
    /// The pod's name, if the runtime gave one.
    pub pod: Option<String>,
    /// Seconds since 1970.
    pub created: u64,
    /// A path that led to the pod's namespace. It may lead elsewhere by now.
    pub netns: String,
    /// `None` if the interface is in the node's own namespace.
    pub namespace: Option<PodNamespace>,
    /// The index of the pod's interface.
    pub link: u32,
    pub mac: [u8; 6],
    pub master: Option<Master>,
    /// `ipam.daemonSocketPath`.
    pub socket: String,
    pub options: Options,
    pub server: Server,
    pub ip: Ipv4Addr,
    pub prefix: u8,
    pub gateway: Option<Ipv4Addr>,
    /// The routes of the ADD's result.
    pub routes: Vec<Route>,
    /// `None` from the moment before the address is requested until it is granted.
    pub term: Option<Term>,
    /// The interface's routes when it was last seen with the address. `None` until the interface
    /// plugin has put the address there, and after a VM's runtime has taken it off.
    pub installed: Option<Vec<PodRoute>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodNamespace {
    pub nsid: i32,
    pub stamp: i32,
}

/// A link of the node's that leads to the pod's LAN.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Master {
    pub name: String,
    /// The tag that frames need there.
    pub vlan: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    /// Its server identifier.
    pub ip: Ipv4Addr,
    /// Its own MAC, or that of the relay on the way to it.
    pub mac: [u8; 6],
}

/// A route through the pod's interface, whichever plugin made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodRoute {
    #[serde(flatten)]
    route: Route,
    source: Option<IpAddr>,
}

impl PodRoute {
    pub fn of(kernel: &rtnl::Route) -> PodRoute {
        let route = Route {
            dst: Cidr(kernel.destination),
            gw: kernel.gateway,
            mtu: kernel.mtu,
            advmss: kernel.advmss,
            priority: kernel.priority,
            table: Some(kernel.table),
            scope: Some(kernel.scope),
        };
        let source = kernel.source;
        PodRoute { route, source }
    }

    pub fn through(&self, link: &rtnl::Link) -> rtnl::Route {
        let no_gateways = Outcome::default();
        let mut kernel = cleat_engine::record::kernel_route(&self.route, &no_gateways, link);
        kernel.source = self.source;
        kernel
    }
}

impl Lease {
    /// `None` for what is damaged, or of another format.
    pub fn parse(contents: &[u8]) -> Option<Lease> {
        let lease: Lease = serde_json::from_slice(contents).ok()?;
        (lease.format == FORMAT).then_some(lease)
    }

    pub fn tag(&self) -> Tag {
        Tag::of(&self.owner)
    }

    pub fn address(&self) -> Cidr {
        let ip = self.ip.into();
        IpNetwork::new(ip, self.prefix).map_or(Cidr::host(ip), Cidr)
    }

    pub fn life(&self, node: &Node) -> Life {
        match self.namespace {
            Some(PodNamespace { nsid, stamp }) => liveness::of_namespace(node, nsid, Some(stamp)),
            None => Life::Alive,
        }
    }

    /// The lease, as messages name it.
    pub fn describe(&self) -> String {
        let Attachment {
            network, container, ..
        } = &self.owner;
        format!(
            "the DHCP lease on {} of container {container:.12} on {network}",
            self.ip
        )
    }

    pub fn outcome(&self) -> Outcome {
        let ip = IpConfig {
            interface: None,
            address: self.address(),
            gateway: self.gateway.map(IpAddr::from),
        };
        Outcome {
            ips: vec![ip],
            routes: self.routes.clone(),
            ..Outcome::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = include_str!("format-1.json");

    #[test]
    fn format_1_opens_whole() {
        let lease = Lease::parse(FORMAT_1.as_bytes()).unwrap();
        assert_eq!(serde_json::to_string(&lease).unwrap(), FORMAT_1.trim());
    }

    #[test]
    fn a_later_format_is_not_guessed_at() {
        let later = FORMAT_1.replace(r#""format":1"#, r#""format":2"#);
        assert_eq!(Lease::parse(later.as_bytes()), None);
    }
}
