//! What a lease says about its pod, so that the pod's death can be proved with no record.

use cleat_cni::Result;
use cleat_ipam::leases::Lease;
use cleat_ipam::witness::{Details, PodNamespace, Witness};
use cleat_net::namespace;

use crate::node::Node;
use crate::record::Record;

/// What is known of a pod when its lease is written.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub nsid: i32,
    /// May be `None` only for a pod that has a host link of ours.
    pub stamp: Option<i32>,
    pub has_host_link: bool,
    pub has_pod_name: bool,
}

impl Sighting {
    /// `None` if the record's `CNI_NETNS` was no pod's namespace.
    pub fn of(record: &Record) -> Option<Sighting> {
        Some(Sighting {
            nsid: record.nsid?,
            stamp: record.stamp,
            has_host_link: record.has_host_link(),
            has_pod_name: record.pod.is_some(),
        })
    }

    pub fn witness(self, node: &Node) -> Result<Witness> {
        let mut details = None;
        if let Some(stamp) = self.stamp {
            details = Some(Details {
                stamp,
                node_inode: namespace::own_inode()?,
                has_host_link: self.has_host_link,
                has_pod_name: self.has_pod_name,
            });
        }
        Ok(Witness::Pod {
            boot: node.boot()?.clone(),
            namespace: Some(PodNamespace {
                node: node.identity()?.into(),
                nsid: self.nsid,
                details,
            }),
        })
    }
}

/// The witness for a lease of the recorded pod.
pub fn witness_for(node: &Node, record: &Record) -> Result<Witness> {
    match Sighting::of(record) {
        Some(sighting) => sighting.witness(node),
        None => Ok(Witness::NoPod),
    }
}

/// The pod's namespace, if the lease was written in this boot and this node namespace.
pub(super) fn namespace_here<'l>(
    node: &Node,
    lease: &'l Lease,
) -> Result<Option<&'l PodNamespace>> {
    if let Witness::Pod {
        boot,
        namespace: Some(namespace),
    } = &lease.witness
        && boot.id == node.boot()?.id
        && namespace.node == node.identity()?
    {
        return Ok(Some(namespace));
    }
    Ok(None)
}

/// Whether the lease was written, in this boot and this node namespace, for a pod with a host link
/// of ours. Such a lease ends with the link of its holder's name.
pub fn is_for_our_host_link(node: &Node, lease: &Lease) -> Result<bool> {
    Ok(namespace_here(node, lease)?.is_some_and(PodNamespace::has_host_link))
}

/// Whether the lease was written for the recorded pod, under whichever boot ID.
pub fn is_for_pod_of(node: &Node, lease: &Lease, record: &Record) -> Result<bool> {
    let Witness::Pod {
        namespace: Some(namespace),
        ..
    } = &lease.witness
    else {
        return Ok(false);
    };
    Ok(namespace.node == node.identity()?
        && record.nsid == Some(namespace.nsid)
        && record.stamp.is_some()
        && record.stamp == namespace.stamp())
}

/// Whether the lease's pod came with `K8S_POD_NAME`.
pub fn has_pod_name(lease: &Lease) -> bool {
    let Witness::Pod {
        namespace: Some(namespace),
        ..
    } = &lease.witness
    else {
        return false;
    };
    namespace
        .details
        .is_some_and(|details| details.has_pod_name)
}
