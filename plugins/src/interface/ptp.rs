//! `ptp`: a veth pair between the pod and the node, which routes to it.

use cleat_cni::{Call, Cidr, Error, IpConfig, Outcome, Result, json};
use cleat_engine::attach::gateway::rivals;
use cleat_engine::attach::interface::{self, Dad};
use cleat_engine::attach::{self, Ipam, Plan, PodInterface, uplink, veth};
use cleat_engine::claims::Segment;
use cleat_engine::driver::{Add, Difference, Driver, Expected, HostEnd, NewDevice, Removal};
use cleat_engine::node::Pod;
use cleat_engine::plugin::{Engine, Plugin, Role};
use cleat_engine::record::Device;
use cleat_engine::{health, teardown};
use cleat_net::Family;
use cleat_net::rtnl::{Link, NewAddress, Route};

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
    let keys = veth::Keys::read(call)?;
    let plan = plan(&keys, uplink::Keys::read(call)?);
    attach::check(engine, call, &Ptp { mtu: keys.mtu() }, &plan)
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
        let pod_end = PodInterface::of(add.pod)?;
        pod_end.bring_up(outcome, Dad::Off)?;
        pod_end.await_running()?;
        interface::await_running(add.node.rtnl()?, &host_link)?;
        pod_end.await_addresses(outcome)?;
        for ip in &outcome.ips {
            route_both_ways(add, &host_link, &pod_end.link, ip)?;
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

    fn remove(&self, removal: &Removal) -> Result<()> {
        teardown::veth::remove(removal, None)
    }
}

/// Puts the gateway on the host link, and gives the node and the pod a route to each other.
fn route_both_ways(add: &Add, host_link: &Link, pod_link: &Link, ip: &IpConfig) -> Result<()> {
    let Some(gateway) = ip.gateway else {
        let problem = format!(
            "{} has no gateway; ptp needs one for each address",
            ip.address
        );
        return Err(Error::config("ipam", problem));
    };
    let pod_address = Cidr::host(ip.address.ip());
    let gateway_address = Cidr::host(gateway);
    Segment::ROUTED.await_free(add.node, gateway, host_link, "choose another gateway")?;
    rivals::make_way_for_pod(add.node, host_link, pod_address)?;

    let node_rtnl = add.node.rtnl()?;
    node_rtnl.assign_address(host_link, &NewAddress::new(gateway_address.0))?;
    let mut to_pod = Route::new(pod_address.0, host_link.index);
    to_pod.scope = Route::HOST_SCOPE;
    node_rtnl.add_route(&to_pod)?;
    interface::await_local(node_rtnl, gateway)?;

    let mut to_gateway = Route::new(gateway_address.0, pod_link.index);
    to_gateway.scope = Route::LINK_SCOPE;
    to_gateway.source = Some(pod_address.ip());
    Ok(add.pod.rtnl.add_route(&to_gateway)?)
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
            differences.push(Difference(format!("the pod lacks the route {subnet}")));
        }
        let ip = address.ip();
        let from_node = expected.node.rtnl()?.route_to(ip)?;
        if from_node.is_none_or(|route| route.link != host_link.index) {
            let text = format!("the node does not route {ip} to {}", host_link.name);
            differences.push(Difference(text));
        }
    }
    Ok(differences)
}
