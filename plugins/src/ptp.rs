//! `ptp`: a veth pair between the pod and the node, which routes to it.

use cleat_cni::{Call, Cidr, Error, IpConfig, Outcome, Result, json};
use cleat_net::rtnl::{Link, Route};
use cleat_net::{Family, sysctl};

use crate::attachment::Wire;
use crate::attachment::claim::Segment;
use crate::attachment::teardown::LinkKind;
use crate::bridge::rivals;
use crate::pod::Pod;
use crate::wire::{self, Interface, Ipam, Wiring};
use crate::{Node, Plugin};

pub static PLUGIN: Plugin = Plugin {
    name: "ptp",
    restored: false,
    keys: json::keys_of::<wire::Keys>,
    add,
    del: |node, call| wire::del(node, call, LinkKind::Routed),
    check,
    gc: |node, call| wire::gc(node, call, LinkKind::Routed),
    status: |node, call| wire::status(node, call, Segment::default()),
};

fn add(node: &Node, call: &Call) -> Result<Outcome> {
    let ipam = Ipam::read(call)?;
    if matches!(ipam, Ipam::None) {
        return Err(Error::config(
            "ipam.type",
            "missing; ptp needs an IPAM plugin, such as host-local",
        ));
    }
    wire::add(node, call, Wire::default(), ipam, |wiring| {
        let link = wiring.plug(None, None)?;
        for setting in ["accept_ra", "accept_dad"] {
            // Fails only where the kernel has no IPv6, or /proc/sys is read-only.
            let _ = sysctl::write(&sysctl::of_link(Family::V6, &link.name, setting), "0");
        }
        let mut outcome = wiring.get_addresses(&link, Segment::default())?;
        wiring.add_rules(&outcome, None)?;
        wiring.enable_forwarding()?;
        let interface = Interface::of(&wiring.pod)?;
        interface.bring_up(&outcome, false)?;
        interface.await_ready(node.rtnl()?, &[&link], &outcome)?;
        outcome
            .ips
            .iter()
            .try_for_each(|ip| route_both_ways(wiring, &link, &interface.link, ip))?;
        // A route's next hop may be any address of the subnet, which must be on the link until then.
        interface.add_routes(&outcome)?;
        outcome
            .ips
            .iter()
            .try_for_each(|ip| route_subnet_through_gateway(&wiring.pod, &interface.link, ip))?;
        outcome.ips.iter_mut().for_each(|ip| ip.interface = Some(1));
        outcome.interfaces = vec![Interface::describe(&link), interface.described()];
        wiring.finish(&link, outcome)
    })
}

fn route_both_ways(wiring: &Wiring, outer: &Link, inner: &Link, ip: &IpConfig) -> Result<()> {
    let (node, pod, address) = (wiring.node.rtnl()?, &wiring.pod.rtnl, ip.address);
    let gateway = ip.gateway.ok_or_else(|| {
        Error::config(
            "ipam",
            format!("{address} has no gateway; ptp needs one for each address"),
        )
    })?;
    Segment::default().await_free(wiring.node, gateway, outer, "choose another gateway")?;
    rivals::take_address(wiring.node, outer, Cidr::host(address.ip()))?;
    node.add_address(outer, Cidr::host(gateway).0, 0, false)?;
    node.add_route(&Route {
        scope: Route::HOST_SCOPE,
        ..Route::new(Cidr::host(address.ip()).0, outer.index)
    })?;
    wire::wait_until_local(node, gateway)?;
    Ok(pod.add_route(&Route {
        scope: Route::LINK_SCOPE,
        source: Some(address.ip()),
        ..Route::new(Cidr::host(gateway).0, inner.index)
    })?)
}

/// The pod's only neighbour is the gateway, so even its own subnet is reached through that.
fn route_subnet_through_gateway(pod: &Pod, inner: &Link, ip: &IpConfig) -> Result<()> {
    let subnet = Route::new(ip.address.subnet().0, inner.index);
    pod.rtnl.delete_connected_route(&subnet)?;
    Ok(pod.rtnl.add_route(&Route {
        gateway: ip.gateway,
        source: Some(ip.address.ip()),
        ..subnet
    })?)
}

fn check(node: &Node, call: &Call) -> Result<()> {
    let previous = call.required_previous()?;
    let link = wire::check(node, call, &previous, false, true)?;
    let pod = Pod::open(call)?;
    let routes = pod.rtnl.routes()?;
    for address in previous.addresses_of(&pod.ifname) {
        if address.host_bits() > 0
            && !routes
                .iter()
                .any(|route| route.destination == address.subnet().0)
        {
            return Err(Error::mismatch(format!(
                "the pod lacks the route {}",
                address.subnet()
            )));
        }
        if node
            .rtnl()?
            .route_to(address.ip())?
            .is_none_or(|route| route.link != link.index)
        {
            return Err(Error::mismatch(format!(
                "the node does not route {} to {}",
                address.ip(),
                link.name
            )));
        }
    }
    wire::check_gateways(node, &link, &previous)
}
