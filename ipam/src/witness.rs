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
        /// `None` if another plugin made the pod's interface. Then only a reboot proves death.
        namespace: Option<PodNamespace>,
    },
}

/// Where to look for a pod's network namespace in the kernel.
///
/// The pod's host link needs no field here: if it has one of ours, it is named after its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodNamespace {
    /// Identifies the node's network namespace. The nsid means something only there.
    pub node: String,
    /// The ID by which the node's namespace knows the pod's.
    pub nsid: i32,
}
