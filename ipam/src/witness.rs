//! The witness: what is written down with a lease so that its pod's death can later be proved.

use crate::boot::Boot;

/// What is known about the caller that took a lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Witness {
    /// Nothing is known, because another implementation wrote the lease.
    Missing,
    /// The caller has no pod, and uses host-local as a plain allocator. Only DEL and GC end its
    /// lease.
    NoPod,
    /// The lease belongs to a pod.
    Pod {
        /// The boot in which the pod was made.
        boot: Boot,
        /// `None` if the writer could not look at the pod's namespace. Then only a reboot proves
        /// death.
        namespace: Option<PodNamespace>,
    },
}

/// Where to look for a pod's network namespace in the kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodNamespace {
    /// Identifies the node's network namespace. The nsid means something only there.
    pub node: String,
    /// The ID by which the node's namespace knows the pod's.
    pub nsid: i32,
    /// `None` in a witness of format 1.
    pub details: Option<Details>,
}

/// What format 2 adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Details {
    /// The ID by which the pod's namespace knows itself. It tells the namespace from a later one
    /// that gets the same nsid.
    pub stamp: i32,
    /// The inode of the node's network namespace.
    pub node_inode: u64,
    /// The pod has a host link of ours, which is named after the lease's holder.
    pub has_host_link: bool,
    /// The runtime gave `K8S_POD_NAME`.
    pub has_pod_name: bool,
}

impl PodNamespace {
    pub fn stamp(&self) -> Option<i32> {
        self.details.map(|details| details.stamp)
    }

    /// Format 1 gives a namespace only for a pod that has a host link of ours.
    pub fn has_host_link(&self) -> bool {
        self.details.is_none_or(|details| details.has_host_link)
    }
}
