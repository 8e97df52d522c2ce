//! A running pod, as the node's side of its link shows it.

use std::net::IpAddr;

use cleat_cni::{Cidr, Result};
use cleat_engine::record::Device;
use cleat_net::Family;
use cleat_net::rtnl::{Address, Link};

use crate::survey::{Entry, Network, Survey};

pub struct Station<'a> {
    pub entry: &'a Entry,
    pub network: Option<&'a Network>,
    pub host_link: &'a Link,
    pub bridge: Option<&'a Link>,
    /// The link on which the node's routing meets the pod: its bridge, a VLAN's link on that, or its
    /// host link.
    pub segment: &'a Link,
    pub addresses: Vec<Cidr>,
    pub mac: Option<[u8; 6]>,
}

impl<'a> Station<'a> {
    /// `None` if the pod has no host link.
    pub(super) fn of(
        survey: &'a Survey,
        entry: &'a Entry,
        node_addresses: &[Address],
    ) -> Result<Option<Station<'a>>> {
        let Some(host_link) = &entry.link else {
            return Ok(None);
        };
        let network = survey.network_named(&entry.network);
        let master = host_link.master.and_then(|index| survey.link_at(index));
        let bridge = master.filter(|master| master.is_bridge());
        let segment = match bridge {
            Some(bridge) => vlan_link(survey, network, bridge).unwrap_or(bridge),
            None => host_link,
        };
        let mut subnets: Vec<Cidr> = Vec::new();
        if let Some(record) = entry.living_record() {
            subnets.extend(&record.addresses);
        }
        subnets.extend(
            network
                .iter()
                .flat_map(|it| it.ranges())
                .map(|it| it.subnet),
        );
        let on_segment = node_addresses.iter().filter(|it| it.link == segment.index);
        subnets.extend(on_segment.map(|address| Cidr(address.network)));

        let mut addresses = Vec::new();
        for ip in entry.addresses_in_use() {
            let subnet = subnets.iter().find(|subnet| subnet.contains(ip));
            addresses.push(subnet.map_or(Cidr::host(ip), |subnet| subnet.with_ip(ip)));
        }
        Ok(Some(Station {
            entry,
            network,
            host_link,
            bridge,
            segment,
            addresses,
            mac: survey.node.rtnl()?.far_end(host_link)?.map(|end| end.mac),
        }))
    }

    pub fn address(&self, family: Family) -> Option<IpAddr> {
        let mut ips = self.addresses.iter().map(|address| address.ip());
        ips.find(|ip| Family::of(*ip) == family)
    }

    pub fn has_address(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|address| address.ip() == ip)
    }

    /// Whether it sends to this address directly, with no router.
    pub fn has_on_link(&self, ip: IpAddr) -> bool {
        self.bridge.is_some() && self.addresses.iter().any(|address| address.contains(ip))
    }

    /// Says so, if its host link was made a port of a bridge and is none now.
    pub fn lack_of_bridge(&self) -> Option<String> {
        let meant = match self.entry.living_record().and_then(|it| it.device.as_ref()) {
            Some(Device::BridgedVeth { bridge, .. }) => bridge,
            Some(_) => return None,
            None => self.network?.bridge()?.name(),
        };
        let link = &self.host_link.name;
        let pod = self.entry.name();
        let is_on_it = self.bridge.is_some_and(|bridge| bridge.name == meant);
        (!is_on_it).then(|| format!("{link}, the host link of {pod}, is no port of {meant}"))
    }

    /// Whether a plugin of the suite has made the node its router.
    pub fn is_routed(&self) -> bool {
        self.network.is_some_and(Network::is_routed)
    }

    pub fn is_masqueraded(&self) -> bool {
        let veth_plugin = self.network.and_then(|it| it.veth_plugin.as_ref());
        veth_plugin.is_some_and(|plugin| plugin.keys.ip_masq)
    }

    /// Whether its list may have isolated its port.
    pub fn is_meant_to_be_isolated(&self) -> bool {
        self.network.is_none_or(|network| {
            let has_key = network.bridge().is_none_or(|keys| keys.port_isolation);
            has_key || network.has_plugin("firewall")
        })
    }

    pub fn is(&self, other: &Station) -> bool {
        self.host_link.index == other.host_link.index
    }
}

fn vlan_link<'a>(survey: &'a Survey, network: Option<&Network>, bridge: &Link) -> Option<&'a Link> {
    let keys = network?.bridge()?;
    if keys.name() != bridge.name {
        return None;
    }
    survey.link(&keys.gateway_link())
}
