//! All that decides a packet's way on this node.

use std::collections::HashMap;
use std::net::IpAddr;

use cleat_cni::{Cidr, Result};
use cleat_net::rtnl::{Address, Link};
use cleat_net::{Family, sysctl};

use super::station::Station;
use crate::firewall::{Firewall, Hook, Place};
use crate::survey::Survey;

pub struct Map<'a> {
    pub survey: &'a Survey,
    pub firewall: &'a Firewall,
    pub stations: Vec<Station<'a>>,
    /// The node's own.
    pub addresses: Vec<Address>,
    /// The indices of the stations that have each address. Networks that are apart may share one.
    holders: HashMap<IpAddr, Vec<usize>>,
    /// The value of `bridge-nf-call-iptables` and of its twin. `None` if br_netfilter is not loaded.
    bridges_call_firewall: [Option<bool>; 2],
    pub(super) arp_ignore_of_all: u32,
    /// The MACs of the permanent neighbour entries, by link and address.
    pinned: HashMap<(u32, IpAddr), [u8; 6]>,
}

impl<'a> Map<'a> {
    pub fn of(survey: &'a Survey) -> Result<Map<'a>> {
        let addresses = survey.node.rtnl()?.all_addresses()?;
        let mut stations = Vec::new();
        for entry in &survey.entries {
            if !entry.life().is_dead() {
                stations.extend(Station::of(survey, entry, &addresses)?);
            }
        }
        let mut holders: HashMap<IpAddr, Vec<usize>> = HashMap::new();
        for (index, station) in stations.iter().enumerate() {
            for address in &station.addresses {
                holders.entry(address.ip()).or_default().push(index);
            }
        }
        let is_on = |tables: &str| {
            let value = sysctl::read(&format!("bridge/bridge-nf-call-{tables}"));
            Some(value.ok()? != "0")
        };
        let arp_ignore = sysctl::read(&sysctl::of_link(Family::V4, "all", "arp_ignore"))?;
        let pinned = survey.node.rtnl()?.pinned_neighbours()?.into_iter();
        Ok(Map {
            arp_ignore_of_all: arp_ignore.parse().unwrap_or(0),
            pinned: pinned.map(|it| ((it.link, it.ip), it.mac)).collect(),
            survey,
            firewall: survey.firewall()?,
            stations,
            addresses,
            holders,
            bridges_call_firewall: [is_on("iptables"), is_on("ip6tables")],
        })
    }

    pub fn place(&self, hook: Hook) -> Place<'_> {
        Place::new(hook, &self.addresses)
    }

    pub fn is_local(&self, ip: IpAddr) -> bool {
        self.place(Hook::Input).is_local(ip)
    }

    pub(super) fn pinned_mac(&self, link: &Link, ip: IpAddr) -> Option<[u8; 6]> {
        self.pinned.get(&(link.index, ip)).copied()
    }

    pub fn stations_with(&self, ip: IpAddr) -> impl Iterator<Item = &Station<'a>> {
        let indices = self.holders.get(&ip).into_iter().flatten();
        indices.filter_map(|index| self.stations.get(*index))
    }

    pub fn station_on(&self, segment: &Link, ip: IpAddr) -> Option<&Station<'a>> {
        self.stations_with(ip)
            .find(|station| station.segment.index == segment.index)
    }

    /// The station of which this is the host link.
    pub fn station_behind(&self, link: &Link) -> Option<&Station<'a>> {
        let mut stations = self.stations.iter();
        stations.find(|station| station.host_link.index == link.index)
    }

    /// A port of the bridge that leads to something other than a pod.
    pub fn other_port(&self, bridge: &Link) -> Option<&'a Link> {
        let mut links = self.survey.links.iter();
        links.find(|link| link.master == Some(bridge.index) && self.station_behind(link).is_none())
    }

    /// Whether there is nothing but pods behind the link.
    pub fn leads_only_to_pods(&self, link: &Link) -> bool {
        if self.station_behind(link).is_some() {
            return true;
        }
        let mut stations = self.stations.iter();
        let served = stations.find(|station| station.segment.index == link.index);
        let bridge = served.and_then(|station| station.bridge);
        bridge.is_some_and(|bridge| self.other_port(bridge).is_none())
    }

    /// Whether what the bridge forwards also passes the hooks of routed packets.
    pub fn calls_firewall(&self, bridge: &Link, family: Family) -> bool {
        let [for_v4, for_v6] = self.bridges_call_firewall;
        let for_this_bridge = family.pick(bridge.calls_iptables, bridge.calls_ip6tables);
        family
            .pick(for_v4, for_v6)
            .is_some_and(|for_all| for_all || for_this_bridge)
    }

    /// The node's first address on the link, in this family, that is not link-local.
    pub fn address_on(&self, link: &Link, family: Family) -> Option<Cidr> {
        let mut addresses = self.addresses.iter();
        let found = addresses.find(|own| {
            own.link == link.index && own.global && Family::of(own.network.ip()) == family
        });
        found.map(|own| Cidr(own.network))
    }
}
