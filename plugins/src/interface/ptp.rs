//! `ptp`: a veth pair between the pod and the node, which routes to it.

use std::net::IpAddr;

use cleat_cni::{Call, Cidr, Error, IpConfig, Outcome, Result, json};
use cleat_engine::attach::gateway::rivals;
use cleat_engine::attach::interface::{self, Dad};
use cleat_engine::attach::{self, Ipam, Plan, PodInterface, uplink, veth};
use cleat_engine::claims::Segment;
use cleat_engine::difference::{Difference, Part};
use cleat_engine::driver::{Add, Driver, Expected, HostEnd, NewDevice, Removal};
use cleat_engine::node::{Node, Pod};
use cleat_engine::plugin::{Engine, Health, Plugin, Role, Wanted};
use cleat_engine::record::Device;
use cleat_engine::{health, teardown};
use cleat_net::rtnl::{Link, LinkChange, NewAddress, Route};
use cleat_net::{Family, sysctl};

pub static PLUGIN: Plugin = Plugin {
    name: "ptp",
    role: Role::Interface(driver_of),
    restored: false,
    keys: || {
        [
            json::keys_of::<veth::Keys>(),
            json::keys_of::<uplink::Keys>(),
        ]
        .concat()
    },
    health: Health::Device(|call| wanted(call).map(Some)),
    add,
    del: |engine, call| attach::del(engine, call, &Device::RoutedVeth),
    check,
    gc: |engine, call| attach::gc(engine, call, &Device::RoutedVeth),
    status,
};

/// The result lists the host link, and then the pod's interface.
const POD_INTERFACE: i64 = 1;

fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let ipam = Ipam::read(engine, call)?;
    if ipam.is_none() {
        let problem = "missing; ptp needs an IPAM plugin, such as host-local";
        return Err(Error::config("ipam.type", problem));
    }
    let keys = veth::Keys::read(call)?;
    let uplink_keys = uplink::Keys::read(call)?;
    let mtu = uplink_keys.mtu(engine.node, keys.mtu())?;
    attach::add(engine, call, &Ptp { mtu }, &ipam, &plan(&keys, uplink_keys))
}

fn check(engine: Engine, call: &Call) -> Result<()> {
    let Wanted { driver, plan } = wanted(call)?;
    attach::check(engine, call, &*driver, &plan)
}

fn wanted(call: &Call) -> Result<Wanted> {
    let keys = veth::Keys::read(call)?;
    let plan = plan(&keys, uplink::Keys::read(call)?);
    Ok(Wanted::new(Ptp { mtu: keys.mtu() }, plan))
}

fn plan(keys: &veth::Keys, uplink_keys: uplink::Keys) -> Plan {
    Plan {
        unmasqueraded: uplink_keys.ip_masq_exclude,
        ..keys.plan()
    }
}

fn status(engine: Engine, call: &Call) -> Result<()> {
    veth::Keys::read(call)?;
    uplink::Keys::read(call)?;
    attach::status(engine, call, Some(Segment::ROUTED))
}

fn driver_of(device: &Device) -> Option<Box<dyn Driver>> {
    match device {
        Device::RoutedVeth => Some(Box::new(Ptp { mtu: None })),
        _ => None,
    }
}

struct Ptp {
    mtu: Option<u32>,
}

impl Driver for Ptp {
    /// The host link.
    type Made = Link;

    fn device(&self) -> Device {
        Device::RoutedVeth
    }

    fn make(&self, add: &Add) -> Result<NewDevice<Link>> {
        let pair = veth::Pair {
            mtu: self.mtu,
            ..veth::Pair::default()
        };
        let link = pair.create(add)?;
        // The pod must not become the node's router, and the node must answer it at once.
        interface::try_to_set(Family::V6, &link, "accept_ra", "0");
        interface::try_to_set(Family::V6, &link, "accept_dad", "0");
        Ok(NewDevice {
            host_end: Some(HostEnd {
                link: link.clone(),
                segment: Segment::ROUTED,
            }),
            made: link,
        })
    }

    fn finish(&self, add: &Add, host_link: Link, outcome: &mut Outcome) -> Result<()> {
        veth::enable_forwarding(add)?;
        add.node
            .rtnl()?
            .change_link(&host_link, &LinkChange::up())?;
        let pod_end = PodInterface::of(add.pod)?;
        pod_end.bring_up(outcome, Dad::Off)?;
        pod_end.await_running()?;
        interface::await_running(add.node.rtnl()?, &host_link)?;
        pod_end.await_addresses(outcome)?;
        for ip in &outcome.ips {
            route_to_pod(add.node, &host_link, ip)?;
            route_to_gateway(add.pod, &pod_end.link, ip)?;
        }
        // A route's next hop may be any address of the subnet, so the subnet stays on the link
        // until the routes are there.
        pod_end.add_routes(outcome)?;
        for ip in &mut outcome.ips {
            route_subnet_through_gateway(add.pod, &pod_end.link, ip)?;
            ip.interface = Some(POD_INTERFACE);
        }
        outcome.interfaces = vec![interface::for_result(&host_link), pod_end.for_result()];
        Ok(())
    }

    fn differences(&self, expected: &Expected) -> Result<Vec<Difference>> {
        let mut differences = Vec::new();
        let Some(link) = health::veth::examine_host_link(expected, &mut differences)? else {
            return Ok(differences);
        };
        differences.extend(missing_routes(expected, &link)?);
        let node = expected.node;
        differences.extend(health::veth::gateway_differences(
            node,
            &link,
            expected.result,
        )?);
        Ok(differences)
    }

    fn repair(&self, expected: &Expected, damage: &[Difference]) -> Result<()> {
        let node = expected.node;
        let Some(host_link) = expected.host_link else {
            return Ok(());
        };
        node.rtnl()?.change_link(host_link, &LinkChange::up())?;
        if expected.interface.up {
            interface::await_running(node.rtnl()?, host_link)?;
        }
        let is_pod_damaged = damage.iter().any(|fault| fault.part.is_in_the_pod());
        for ip in &expected.result.ips {
            if !ip.address.is_ipv4() {
                let switch = sysctl::of_link(Family::V6, &host_link.name, "disable_ipv6");
                sysctl::ensure(&switch, "0")?;
            }
            route_to_pod(node, host_link, ip)?;
            if is_pod_damaged {
                interface::await_local(&expected.pod.rtnl, ip.address.ip())?;
                route_to_gateway(expected.pod, expected.interface, ip)?;
                route_subnet_through_gateway(expected.pod, expected.interface, ip)?;
            }
        }
        health::veth::restore_forwarding(host_link, expected.result)
    }

    fn remove(&self, removal: &Removal) -> Result<()> {
        teardown::veth::remove(removal, None)
    }
}

fn gateway_of(ip: &IpConfig) -> Result<IpAddr> {
    ip.gateway.ok_or_else(|| {
        let problem = format!(
            "{} has no gateway; ptp needs one for each address",
            ip.address
        );
        Error::config("ipam", problem)
    })
}

/// Puts the gateway on the host link, and gives the node a route to the pod.
fn route_to_pod(node: &Node, host_link: &Link, ip: &IpConfig) -> Result<()> {
    let gateway = gateway_of(ip)?;
    let pod_address = Cidr::host(ip.address.ip());
    let gateway_address = Cidr::host(gateway);
    Segment::ROUTED.await_free(node, gateway, host_link, "choose another gateway")?;
    rivals::make_way_for_pod(node, host_link, pod_address)?;

    let node_rtnl = node.rtnl()?;
    node_rtnl.assign_address(host_link, &NewAddress::new(gateway_address.0))?;
    let mut to_pod = Route::new(pod_address.0, host_link.index);
    to_pod.scope = Route::HOST_SCOPE;
    node_rtnl.add_route(&to_pod)?;
    interface::await_local_on(node_rtnl, host_link, gateway)
}

fn route_to_gateway(pod: &Pod, pod_link: &Link, ip: &IpConfig) -> Result<()> {
    let mut route = Route::new(Cidr::host(gateway_of(ip)?).0, pod_link.index);
    route.scope = Route::LINK_SCOPE;
    route.source = Some(ip.address.ip());
    Ok(pod.rtnl.add_route(&route)?)
}

/// The pod's only neighbour is the gateway, so it reaches even its own subnet through that.
fn route_subnet_through_gateway(pod: &Pod, pod_link: &Link, ip: &IpConfig) -> Result<()> {
    let mut route = Route::new(ip.address.subnet().0, pod_link.index);
    pod.rtnl.delete_connected_route(&route)?;
    route.gateway = ip.gateway;
    route.source = Some(ip.address.ip());
    Ok(pod.rtnl.add_route(&route)?)
}

fn missing_routes(expected: &Expected, host_link: &Link) -> Result<Vec<Difference>> {
    let pod_routes = expected.pod.rtnl.routes()?;
    let mut differences = Vec::new();
    for address in expected.result.addresses_of(&expected.pod.ifname) {
        let subnet = address.subnet();
        let has_route = pod_routes.iter().any(|route| route.destination == subnet.0);
        if address.host_bits() > 0 && !has_route {
            let text = format!("the pod lacks the route {subnet}");
            differences.push(Difference::lost(Part::Route, text));
        }
        let ip = address.ip();
        if !health::veth::has_route_through(expected.node, host_link, ip)? {
            let text = format!("the node does not route {ip} to {}", host_link.name);
            differences.push(Difference::lost(Part::NodeRoute, text));
        }
    }
    Ok(differences)
}
