//! What the chained plugins share that move an interface's routes to another table.

use cleat_cni::{Call, Outcome, Result};
use cleat_net::Rtnl;
use cleat_net::rtnl::{Hop, Link};

use crate::liveness;
use crate::node::{Node, Pod};
use crate::plugin::Engine;
use crate::record::{Record, Routing, RoutingPart, Tag, kernel_route};
use crate::teardown::routing as teardown;

pub use crate::teardown::routing::lock;

/// The routes through `link`, in all tables, but for those that follow a router's advertisements.
/// `result` is the `prevResult`.
pub fn hops_through(rtnl: &Rtnl, link: &Link, result: &Outcome) -> Result<Vec<Hop>> {
    let mut hops = rtnl.hops()?;
    hops.retain(|hop| hop.route.link == link.index && hop.can_be_moved() && !hop.is_advertised());
    // The kernel does not list the metrics of a merged hop, but the result has them.
    for hop in hops.iter_mut().filter(|hop| hop.is_merged) {
        for route in &result.routes {
            let listed = kernel_route(route, result, link);
            if listed.destination == hop.route.destination && listed.gateway == hop.route.gateway {
                hop.route.mtu = listed.mtu;
                hop.route.advmss = listed.advmss;
            }
        }
    }
    Ok(hops)
}

/// Adds hops that the kernel has listed, so that they keep their order of preference.
pub fn add_hops(rtnl: &Rtnl, hops: &[Hop]) -> Result<()> {
    // A gateway needs a route to it first. Each route goes before those that were added earlier.
    for hop in hops.iter().rev().filter(|hop| !hop.has_gateway()) {
        rtnl.add_hop(hop)?;
    }
    for hop in hops.iter().rev().filter(|hop| hop.has_gateway()) {
        rtnl.add_hop_again(hop)?;
    }
    Ok(())
}

/// Deletes the hops, in the order that spares those of other links.
pub fn delete_hops(rtnl: &Rtnl, hops: &[Hop]) -> Result<()> {
    for hop in hops.iter().filter(|hop| hop.has_gateway()) {
        rtnl.delete_hop(hop)?;
    }
    for hop in hops.iter().filter(|hop| !hop.has_gateway()) {
        rtnl.delete_hop(hop)?;
    }
    Ok(())
}

/// DEL: removes `part` from the pod and from the record. `find` says what else the pod has of it:
/// the reference may have attached the pod, even since the record was written.
pub fn del(
    engine: Engine,
    call: &Call,
    part: RoutingPart,
    find: impl FnOnce(&Pod) -> Result<Routing>,
) -> Result<()> {
    let node = engine.node;
    let tag = Tag::of(&call.attachment()?);
    let _lock = tag.lock(node)?;
    let mut record = Record::load(node, &tag)?;
    let pod = pod_to_clear(node, call, record.as_ref())?;

    if let Some(record) = &mut record {
        let recorded = record.routing.take(part);
        if !recorded.is_empty() {
            if let Some(pod) = &pod {
                let _routing_lock = lock(node, pod)?;
                teardown::remove(&pod.rtnl, &recorded)?;
            }
            record.save_or_remove(node)?;
        }
    }
    let Some(pod) = pod else {
        return Ok(());
    };
    let _routing_lock = lock(node, &pod)?;
    let found = find(&pod)?;
    if found.is_empty() || is_another_attachments(node, &tag, &pod, found.link)? {
        return Ok(());
    }
    node.note_change();
    teardown::remove(&pod.rtnl, &found)
}

/// `CNI_NETNS` may be empty, or lead to another pod by now. Without a record, it has to be trusted.
fn pod_to_clear(node: &Node, call: &Call, record: Option<&Record>) -> Result<Option<Pod>> {
    let named = Pod::if_present(call)?;
    let Some(record) = record.filter(|record| record.nsid.is_some()) else {
        return Ok(named);
    };
    match named {
        Some(pod) if liveness::is_namespace_of(node, record, &pod.namespace)? => Ok(Some(pod)),
        _ => teardown::pod_at_recorded_path(node, record),
    }
}

/// A runtime also sends DEL for an ADD that failed because the interface's name was taken.
fn is_another_attachments(node: &Node, own: &Tag, pod: &Pod, link: u32) -> Result<bool> {
    for record in Record::all(node)? {
        if record.tag() != *own
            && !record.routing.is_empty()
            && record.routing.link == link
            && liveness::is_namespace_of(node, &record, &pod.namespace)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}
