//! A second bucket for the egress limit, on the pod's own end of the veth.
//!
//! Other programs' filters on the host link run before ours, and one that accepts a packet takes it
//! past the ifb link. This bucket holds the limit for those packets. It cannot replace the ifb,
//! since a privileged pod can remove it.

use std::path::{Path, PathBuf};

use cleat_cni::{Call, Result};
use cleat_engine::node::{Node, Pod};
use cleat_engine::record::Record;
use cleat_net::rtnl::Link;
use cleat_net::{Namespace, Rtnl};

use super::limit::Limit;

pub fn add(pod: &Pod, limit: Limit) -> Result<()> {
    let link = pod.interface()?;
    Ok(pod.rtnl.add_backstop(&link, limit.rate, limit.burst())?)
}

/// If no path leads to the pod any more, the bucket goes with the veth.
pub fn remove(node: &Node, call: &Call, record: Option<&Record>, host_link: &Link) -> Result<()> {
    let mut paths: Vec<PathBuf> = Vec::new();
    paths.extend(call.env.netns.clone());
    paths.extend(record.map(|record| PathBuf::from(&record.netns)));
    for path in paths {
        if let Some(rtnl) = connect_if_behind(node, &path, host_link)?
            && let Some(link) = rtnl.link_at(host_link.peer.unwrap_or(0))?
        {
            return Ok(rtnl.remove_backstop(&link)?);
        }
    }
    Ok(())
}

/// The path may lead to another pod by now.
fn connect_if_behind(node: &Node, path: &Path, host_link: &Link) -> Result<Option<Rtnl>> {
    let Some(namespace) = Namespace::open(path)? else {
        return Ok(None);
    };
    let nsid = node.rtnl()?.nsid_of(&namespace)?;
    if nsid.is_none() || nsid != host_link.peer_nsid {
        return Ok(None);
    }
    Ok(Some(Rtnl::inside(&namespace)?))
}
