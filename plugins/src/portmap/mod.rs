//! `portmap`: ports of the node that lead to a pod.

pub mod config;
pub mod inherited;

use cleat_cni::{Call, Code, Error, Outcome, Result, json};
use cleat_net::{Family, sysctl};

use crate::attachment::reclaim::{self, Reclaimed};
use crate::attachment::teardown::{Reason, Teardown};
use crate::attachment::{Record, Tag, chained};
use crate::rules::{self, Backend, Contested, Parts, Ports, flows};
use crate::{Node, Plugin};

pub static PLUGIN: Plugin = Plugin {
    name: "portmap",
    restored: true,
    keys: json::keys_of::<config::Keys>,
    add,
    del: |node, call| chained::del(node, call, Parts::PORTS),
    check,
    gc: chained::gc,
    status,
};

/// Each round removes one dead holder, or waits for one that is being removed.
const MOST_ROUNDS: usize = 1000;

fn add(node: &Node, call: &Call) -> Result<Outcome> {
    let (previous, owner) = (call.required_previous()?, call.attachment()?);
    let addresses = previous.addresses_of(&owner.ifname);
    let (ports, negotiable) = config::read(call, &addresses, node.settings.backend)?;
    if ports.published().next().is_none() {
        node.in_passing(without_ports(node, call, &addresses));
        return Ok(previous);
    }
    let (_lock, mut record) = chained::begin(node, call, &addresses)?;
    if record.ports.is_some() {
        Teardown::new(node, &owner, Reason::Undo).part(Parts::PORTS)?;
    }
    inherited::clear_the_way(node, &record, &ports)?;
    record.ports = Some(ports.clone());
    let published = publish(node, &mut record, negotiable)
        .and_then(|()| flows::forget_before(node, &ports))
        .and_then(|()| open_loopback(node, &ports));
    chained::undo_on_error(node, &owner, Parts::PORTS, published).map(|()| previous)
}

/// Behind another vendor's plugin, this call is our only chance to put the node right.
fn without_ports(node: &Node, call: &Call, addresses: &[cleat_cni::Cidr]) -> Result<()> {
    if Record::load(node, &Tag::of(&call.attachment()?))?.is_none_or(|record| record.wire.is_none())
        && node.directory()?.exists()
    {
        let _pass = chained::begin(node, call, addresses)?;
        rules::restore_if_flushed(node)?;
    }
    rules::iptables::restore_if_used(node)
}

fn publish(node: &Node, record: &mut Record, negotiable: bool) -> Result<()> {
    for _ in 0..MOST_ROUNDS {
        let Some(Contested { mapping, holder }) =
            rules::add(node, record, Parts::PORTS, negotiable)?
        else {
            return Ok(());
        };
        if reclaim::blocker(node, &holder)? == Reclaimed::Kept {
            return Err(held(&mapping, &holder.describe()));
        }
    }
    Err(Error::new(
        Code::TRY_AGAIN,
        "other pods keep taking these host ports; try again",
    ))
}

fn held(mapping: &rules::Mapping, holder: &str) -> Error {
    Error::conflict(format!(
        "host port {mapping} is held by {holder}; stop it or choose another port"
    ))
}

/// Lets a connection to 127.0.0.1 leave through the pod's link. The rules keep the way back shut.
fn open_loopback(node: &Node, ports: &Ports) -> Result<()> {
    let Some(target) = ports.target(Family::V4).filter(|_| ports.snat) else {
        return Ok(());
    };
    let rtnl = node.rtnl()?;
    let Some(route) = rtnl.route_to(target.ip())? else {
        return Ok(());
    };
    // A route through a gateway on a network card is the node's uplink, which stays as it is.
    let link = rtnl
        .link_at(route.link)?
        .filter(|link| route.gateway.is_none() || link.is_veth());
    Ok(link
        .filter(|link| !link.routes_loopback)
        .map_or(Ok(()), |link| {
            sysctl::ensure(
                &sysctl::of_link(Family::V4, &link.name, "route_localnet"),
                "1",
            )
        })?)
}

fn check(node: &Node, call: &Call) -> Result<()> {
    let mut wanted = Record::new(call, None)?;
    wanted.addresses = call.required_previous()?.addresses_of(&wanted.owner.ifname);
    let (mut ports, _) = config::read(call, &wanted.addresses, node.settings.backend)?;
    if let Some(recorded) = Record::load(node, &wanted.tag())?.and_then(|record| record.ports) {
        (ports.backend, ports.order) = (recorded.backend, recorded.order);
    }
    if ports.published().next().is_none() {
        return Ok(());
    }
    wanted.ports = Some(ports);
    rules::check(node, &wanted)
}

fn status(node: &Node, call: &Call) -> Result<()> {
    let (ports, _) = config::read(call, &[], node.settings.backend)?;
    if ports.backend == Backend::Iptables && !rules::iptables::is_installed() {
        return Err(Error::new(
            Code::NOT_READY,
            "the backend is iptables, which is not on PATH; install it",
        ));
    }
    Ok(())
}
