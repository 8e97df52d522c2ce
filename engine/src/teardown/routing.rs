//! Removing an attachment's routing rules and its VRF from a pod that outlives the attachment.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cleat_cni::{IoContext, Result};
use cleat_net::{Namespace, Rtnl};

use crate::liveness;
use crate::node::{Access, Lock, Node, Pod};
use crate::record::{Record, Routing, SourceRule};

/// Held while a call chooses a table in the pod, or makes or removes a VRF there. The pod's
/// attachments share those. It nests inside an attachment's lock.
pub fn lock(node: &Node, pod: &Pod) -> Result<Lock> {
    let path = pod.namespace.path();
    let inode = fs::metadata(&path).on("read", &path)?.ino();
    node.lock(&format!("routing {inode}"), Access::Exclusive)
}

/// Removes what the record lists, if its path still leads to the pod. A namespace that has lost its
/// path is about to end, and takes all of this along.
pub fn remove_recorded(node: &Node, record: &Record) -> Result<()> {
    if record.routing.is_empty() {
        return Ok(());
    }
    let Some(pod) = pod_at_recorded_path(node, record)? else {
        return Ok(());
    };
    let _lock = lock(node, &pod)?;
    remove(&pod.rtnl, &record.routing)
}

pub fn pod_at_recorded_path(node: &Node, record: &Record) -> Result<Option<Pod>> {
    let Some(namespace) = Namespace::open(Path::new(&record.netns))? else {
        return Ok(None);
    };
    if !liveness::is_namespace_of(node, record, &namespace)? {
        return Ok(None);
    }
    Ok(Some(Pod {
        rtnl: Rtnl::inside(&namespace)?,
        namespace,
        ifname: record.owner.ifname.clone(),
        path: record.netns.clone(),
    }))
}

/// `rtnl` is the pod's. The caller holds the [`lock`].
pub fn remove(rtnl: &Rtnl, routing: &Routing) -> Result<()> {
    for rule in &routing.source_rules {
        if !serves_another_link(rtnl, *rule, routing.link)? {
            remove_source_rule(rtnl, *rule)?;
        }
    }
    if let Some(name) = &routing.vrf {
        leave_vrf(rtnl, name, routing.link)?;
    }
    Ok(())
}

/// Whether another interface of the pod has the rule's address now, and its routes in the table.
fn serves_another_link(rtnl: &Rtnl, rule: SourceRule, own_link: u32) -> Result<bool> {
    for address in rtnl.all_addresses()? {
        if address.network.ip() != rule.source || address.link == own_link {
            continue;
        }
        let mut routes = rtnl.hops()?.into_iter().map(|hop| hop.route);
        if routes.any(|route| route.table == rule.table && route.link == address.link) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The reference adds a rule once more with each ADD, so there may be several.
fn remove_source_rule(rtnl: &Rtnl, rule: SourceRule) -> Result<()> {
    for present in rtnl.routing_rules()? {
        if present.source == Some(rule.source) && present.table == rule.table {
            rtnl.delete_source_rule(rule.source, rule.table, present.priority)?;
        }
    }
    Ok(())
}

/// The VRF goes with its last member.
fn leave_vrf(rtnl: &Rtnl, name: &str, link: u32) -> Result<()> {
    let Some(vrf) = rtnl.vrf(name)? else {
        return Ok(());
    };
    let members = rtnl.ports(&vrf.link)?;
    if members.iter().all(|member| member.index == link) {
        return Ok(rtnl.delete_link(&vrf.link)?);
    }
    if let Some(member) = members.iter().find(|member| member.index == link) {
        rtnl.leave_vrf(member)?;
    }
    Ok(())
}
