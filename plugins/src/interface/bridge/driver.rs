//! The bridge plugin's steps in an ADD and in a teardown.

use std::cell::Cell;

use cleat_cni::{Cidr, Mac, Outcome, Result, Route};
use cleat_engine::attach::gateway::rivals;
use cleat_engine::attach::interface::{self, Dad};
use cleat_engine::attach::{PodInterface, frontier, veth};
use cleat_engine::claims::Segment;
use cleat_engine::difference::Difference;
use cleat_engine::driver::{Add, Driver, Expected, HostEnd, NewDevice, Removal};
use cleat_engine::node::{Access, Node};
use cleat_engine::record::Device;
use cleat_engine::rules::localnet;
use cleat_engine::teardown;
use cleat_net::rtnl::Link;

use super::config::Keys;
use super::device::{self, Found, Wish};
use super::gateways::{self, Gateways};
use super::{advertisements, compare, port, repair, vlan};

/// The result lists the bridge, the host link, and then the pod's interface.
const POD_INTERFACE: i64 = 2;

pub struct Bridge {
    /// The bridge's name.
    name: String,
    /// The name of the link that holds the gateways.
    gateway_link: String,
    keys: Keys,
    wish: Wish,
    pod_mac: Option<Mac>,
    /// Whether this ADD created the bridge.
    created: Cell<bool>,
}

/// The links of an ADD in progress.
pub struct Made {
    bridge: Link,
    /// The host link.
    port: Link,
    segment: Segment,
    /// Present if the node is to be the pod's gateway.
    gateways: Option<Gateways>,
}

impl Bridge {
    pub fn new(keys: Keys, wish: Wish, pod_mac: Option<Mac>) -> Bridge {
        Bridge {
            name: keys.name().into(),
            gateway_link: keys.gateway_link(),
            keys,
            wish,
            pod_mac,
            created: Cell::new(false),
        }
    }

    pub fn driver_of(device: &Device) -> Option<Box<dyn Driver>> {
        let Device::BridgedVeth {
            bridge,
            gateway_link,
        } = device
        else {
            return None;
        };
        Some(Box::new(Bridge {
            name: bridge.clone(),
            gateway_link: gateway_link.clone(),
            ..Bridge::new(Keys::default(), Wish::default(), None)
        }))
    }

    pub fn has_created_the_bridge(&self) -> bool {
        self.created.get()
    }

    /// After a failed ADD.
    pub fn remove_bridge_if_created(&self, node: &Node) -> Result<()> {
        if self.created.get() {
            device::remove_if_unused(node, &self.name)?;
        }
        Ok(())
    }

    /// Returns the bridge, and the pod's new port on it.
    fn join_bridge(&self, add: &Add) -> Result<(Link, Link)> {
        // Under this lock nobody removes the bridge, or a gateway, for want of ports.
        let _lock = add.node.lock_ports_of(&self.name, Access::Shared)?;
        let mut found = device::find_or_create(add.node, &self.keys, self.wish)?;
        self.created.set(found.created);
        if found.created {
            frontier::begin(add.node, found.bridge.index)?;
        }
        device::prepare(add.node, &self.keys, &mut found)?;
        let Found { bridge, .. } = found;
        let pair = veth::Pair {
            bridge: Some(&bridge),
            mtu: self.wish.mtu,
            pod_mac: self.pod_mac,
        };
        let port = pair.create(add)?;
        Ok((bridge, port))
    }

    /// Returns the gateways that the node has. Any others are a router's.
    fn become_gateway(
        &self,
        add: &Add,
        made: &Made,
        gateways: &Gateways,
        outcome: &Outcome,
    ) -> Result<Vec<Cidr>> {
        let own = gateways.for_the_node(add, outcome, &self.keys)?;
        gateways.converge(add, outcome, &own, &self.keys, made.segment, &made.port)?;
        for ip in &outcome.ips {
            rivals::make_way_for_pod(add.node, &gateways.link, ip.address)?;
        }
        if !own.is_empty() {
            veth::enable_forwarding(add)?;
        }
        Ok(own)
    }

    fn start_interface(
        &self,
        node: &Node,
        pod_end: &PodInterface,
        made: &Made,
        outcome: &Outcome,
        own_gateways: &[Cidr],
    ) -> Result<()> {
        let dad = if self.keys.enabledad {
            Dad::On
        } else {
            Dad::Off
        };
        pod_end.bring_up(outcome, dad)?;
        pod_end.await_running()?;
        interface::await_running(node.rtnl()?, &made.port)?;
        pod_end.await_addresses(outcome)?;
        if let Some(gateways) = &made.gateways {
            device::await_carrier(node, &made.port, &gateways.link, own_gateways)?;
        }
        pod_end.add_routes(outcome)?;
        // Behind a router, there may be hosts that are older than the bridge.
        if !own_gateways.is_empty() && frontier::holds(node, made.bridge.index)? {
            return Ok(());
        }
        pod_end.announce()
    }
}

impl Driver for Bridge {
    type Made = Made;

    fn device(&self) -> Device {
        Device::BridgedVeth {
            bridge: self.name.clone(),
            gateway_link: self.gateway_link.clone(),
        }
    }

    fn make(&self, add: &Add) -> Result<NewDevice<Made>> {
        let (bridge, port) = self.join_bridge(add)?;
        port::configure(add.node, &self.keys, &port, port::modes_of(&self.keys))?;
        let guarded = if self.created.get() {
            localnet::guard_under_present_names(add.node)
        } else {
            localnet::follow_renaming(add.node, &bridge)
        };
        add.node.warn_on_error(guarded);
        if self.keys.accept_ra == Some(false) {
            advertisements::ignore(add.pod)?;
        }

        let mut segment = Segment {
            bridge: bridge.index,
            vlan: self.keys.vlan,
            // Without a VLAN, the node is on the segment through the bridge itself.
            node_link: if self.keys.vlan == 0 { bridge.index } else { 0 },
        };
        let mut gateways = None;
        if self.keys.is_gateway() && add.has_ipam {
            let link = vlan::gateway_link(add.node, &self.keys, &bridge)?;
            segment.node_link = link.index;
            gateways = Some(Gateways::survey(add, bridge.clone(), link)?);
        }
        Ok(NewDevice {
            host_end: Some(HostEnd {
                link: port.clone(),
                segment,
            }),
            made: Made {
                bridge,
                port,
                segment,
                gateways,
            },
        })
    }

    /// Fills in the gateways that the IPAM left out, and the default routes.
    fn amend(&self, outcome: &mut Outcome) {
        for ip in &mut outcome.ips {
            ip.interface = Some(POD_INTERFACE);
            if ip.gateway.is_none() && self.keys.is_gateway() {
                ip.gateway = Some(ip.address.first());
            }
            let everything = ip.address.everything();
            let mut routes = outcome.routes.iter();
            let has_default = routes.any(|route| route.dst == everything && route.gw.is_some());
            if self.keys.is_default_gateway && !has_default {
                outcome.routes.push(Route::new(everything, ip.gateway));
            }
        }
    }

    fn finish(&self, add: &Add, made: Made, outcome: &mut Outcome) -> Result<()> {
        let mut own_gateways = Vec::new();
        if let Some(gateways) = &made.gateways {
            own_gateways = self.become_gateway(add, &made, gateways, outcome)?;
        }
        if let Some(mtu) = self.wish.mtu {
            device::adopt_mtu(add.node, &made.bridge, mtu)?;
        }
        let pod_end = PodInterface::of(add.pod)?;
        if !self.keys.disable_container_interface {
            self.start_interface(add.node, &pod_end, &made, outcome, &own_gateways)?;
        }

        outcome.interfaces = vec![
            interface::for_result(&made.bridge),
            interface::for_result(&made.port),
            pod_end.for_result(),
        ];
        if let Some(gateways) = &made.gateways
            && self.keys.vlan != 0
        {
            outcome
                .interfaces
                .push(interface::for_result(&gateways.link));
        }
        Ok(())
    }

    fn differences(&self, expected: &Expected) -> Result<Vec<Difference>> {
        compare::differences(&self.keys, expected)
    }

    fn repair(&self, expected: &Expected, damage: &[Difference]) -> Result<()> {
        repair::repair(&self.keys, self.wish, expected, damage)
    }

    fn remove(&self, removal: &Removal) -> Result<()> {
        teardown::veth::remove(removal, Some(&self.name))?;
        let tidied = gateways::after_departure(removal.node, &self.name, &self.gateway_link);
        removal.node.warn_on_error(tidied);
        Ok(())
    }
}
