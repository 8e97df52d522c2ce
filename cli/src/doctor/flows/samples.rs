//! The packets that stand for each kind of a pod's traffic.

use std::net::{IpAddr, SocketAddr};

use cleat_cni::{Cidr, Result};
use cleat_engine::record::Protocol::{self, Tcp, Udp};
use cleat_net::Family;
use cleat_net::rtnl::{Hop, Link};

use crate::doctor::surroundings::{Uplink, distant};
use crate::firewall::Packet;
use crate::journey::{Map, Party, Station, Way};
use crate::survey::Network;

type Port = (Protocol, u16);

pub const DNS: Port = (Udp, 53);
const USUAL_PORTS: [Port; 3] = [DNS, (Tcp, 443), (Tcp, 80)];
/// Those of the kubelet, the API server and a resolver.
const PORTS_OF_A_NODE: [Port; 4] = [(Tcp, 10250), (Tcp, 6443), (Tcp, 443), DNS];
const PORTS_OF_A_POD: [Port; 3] = [(Tcp, 80), (Tcp, 8080), (Tcp, 443)];

#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    /// To other nodes' pods, or beyond.
    Outward,
    BetweenPods,
    ToTheNode,
    FromTheNode,
    ToHostPort,
}

pub struct Flow<'a> {
    pub traffic: Traffic,
    pub samples: Vec<Way<'a>>,
}

/// Makes the samples of one family.
pub struct Sampler<'a> {
    pub map: &'a Map<'a>,
    pub family: Family,
    uplink: Option<Uplink<'a>>,
    hops: Vec<Hop>,
    /// Stands in for the uplink of a node that has none.
    imagined_uplink: &'a Link,
}

/// A destination, and the link to take as leading there if the node has no route.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub ip: IpAddr,
    pub assumed_exit: Option<&'a Link>,
}

impl From<IpAddr> for Target<'_> {
    fn from(ip: IpAddr) -> Self {
        Target {
            ip,
            assumed_exit: None,
        }
    }
}

impl<'a> Sampler<'a> {
    pub fn new(map: &'a Map, family: Family, imagined_uplink: &'a Link) -> Result<Sampler<'a>> {
        Ok(Sampler {
            map,
            family,
            uplink: Uplink::of(map, family)?,
            hops: map.survey.node.rtnl()?.hops()?,
            imagined_uplink,
        })
    }

    pub fn has_default_route(&self) -> bool {
        self.uplink.as_ref().is_some_and(|it| it.has_default_route)
    }

    pub fn exit(&self) -> &'a Link {
        self.uplink
            .as_ref()
            .map_or(self.imagined_uplink, |it| it.link)
    }

    /// A pod of another node, if the network is part of a cluster.
    pub fn in_the_cluster(&self, network: &Network, pod: Cidr) -> Result<Option<Target<'a>>> {
        let mut clusters = network.cluster().into_iter();
        let Some(cluster) = clusters.find(|cluster| cluster.contains(pod.ip())) else {
            return Ok(None);
        };
        for hop in self.hops.iter().filter(|hop| hop.has_gateway()) {
            let subnet = Cidr(hop.route.destination);
            if cluster.contains(subnet.ip()) && !subnet.overlaps(pod) {
                return Ok(Some(subnet.last().into()));
            }
        }
        let overlays = self.map.survey.overlays_of(network)?;
        let mut ends = [cluster.last(), cluster.first()].into_iter();
        Ok(ends.find(|ip| !pod.contains(*ip)).map(|ip| Target {
            ip,
            assumed_exit: Some(overlays.first().copied().unwrap_or(self.exit())),
        }))
    }

    pub fn on_the_internet(&self) -> Target<'a> {
        Target {
            ip: distant(self.family),
            assumed_exit: (!self.has_default_route()).then(|| self.exit()),
        }
    }

    /// `neighbour` is another pod of the same network.
    pub fn flows_of(&self, pod: &'a Station, neighbour: Option<&Station>) -> Result<Vec<Flow<'a>>> {
        let mut addresses = pod.addresses.iter().copied();
        let address = addresses.find(|address| Family::of(address.ip()) == self.family);
        let (Some(address), Some(network)) = (address, pod.network) else {
            return Ok(Vec::new());
        };
        let from_pod = |target, ports| samples(Party::Pod(pod), address.ip(), target, ports);
        let mut flows = Vec::new();
        let mut add = |traffic, samples| flows.push(Flow { traffic, samples });

        if pod.is_routed() {
            let in_the_cluster = self.in_the_cluster(network, address)?;
            if let Some(target) = in_the_cluster {
                add(Traffic::Outward, from_pod(target, &USUAL_PORTS));
            }
            if in_the_cluster.is_none() || self.has_default_route() {
                let mut samples = from_pod(self.on_the_internet(), &USUAL_PORTS);
                if let Some(uplink) = &self.uplink {
                    samples.extend(from_pod(uplink.neighbour.into(), &USUAL_PORTS));
                }
                add(Traffic::Outward, samples);
            }
        }
        if let Some(ip) = neighbour.and_then(|neighbour| neighbour.address(self.family)) {
            add(Traffic::BetweenPods, from_pod(ip.into(), &USUAL_PORTS));
        }
        let gateway = self.map.address_on(pod.segment, self.family);
        let Some(gateway) = gateway.filter(|_| pod.is_routed()).map(Cidr::ip) else {
            return Ok(flows);
        };
        // Other runtimes' containers seldom call the node, and many nodes are closed to them.
        if pod.entry.is_kubernetes_pod() {
            let node = self.uplink.as_ref().map_or(gateway, |it| it.address);
            add(Traffic::ToTheNode, from_pod(node.into(), &PORTS_OF_A_NODE));
        }
        let to_pod = samples(Party::Node, gateway, address.ip().into(), &PORTS_OF_A_POD);
        add(Traffic::FromTheNode, to_pod);
        add(Traffic::ToHostPort, self.calls_to_a_host_port(pod));
        Ok(flows)
    }

    fn calls_to_a_host_port(&self, pod: &Station) -> Vec<Way<'a>> {
        let Some(uplink) = &self.uplink else {
            return Vec::new();
        };
        let mut ports = pod.entry.ports().into_iter();
        let Some(port) = ports.find(|port| port.only_on().is_none_or(|ip| ip == uplink.address))
        else {
            return Vec::new();
        };
        let mut callers = vec![uplink.neighbour];
        if uplink.has_default_route {
            callers.push(distant(self.family));
        }
        let ports = [(port.protocol, port.host_port)];
        let call = |caller| {
            samples(
                Party::Outside(uplink.link),
                caller,
                uplink.address.into(),
                &ports,
            )
        };
        callers.into_iter().flat_map(call).collect()
    }
}

pub fn samples<'a>(
    sender: Party<'a>,
    source: IpAddr,
    target: Target<'a>,
    ports: &[Port],
) -> Vec<Way<'a>> {
    let sample = |(protocol, port): &Port| {
        let packet = Packet::new(*protocol, source, SocketAddr::new(target.ip, *port));
        Way {
            assumed_exit: target.assumed_exit,
            ..Way::new(sender, packet)
        }
    };
    ports.iter().map(sample).collect()
}
