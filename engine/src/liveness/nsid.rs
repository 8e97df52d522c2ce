//! Giving a pod's namespace an nsid: the number by which the node's namespace refers to it.
//!
//! An nsid ends with its namespace. The kernel gives its own small numbers to the next pod at once,
//! which would make the dead look alive. So we choose large ones that no earlier pod had.
//!
//! Another plugin may have come first, and then the nsid is the kernel's. So a namespace also gets a
//! stamp: a random nsid for itself, which nobody can change or remove. A later namespace that has
//! the same nsid has another stamp, or none.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::path::PathBuf;

use cleat_cni::Result;
use cleat_net::{Errno, Namespace, Tolerate, namespace};

use crate::node::{Hint, LOWEST_CHOSEN_NSID as LOWEST_CHOSEN, Node, Pod};

/// A pod may itself be a node. Its stamp lies below the nsids that it chooses for its own pods.
const STAMPS: Range<i32> = 1 << 24..LOWEST_CHOSEN;
/// How many random bits the first number of a boot has.
const START_BITS: u32 = 28;

/// Whether we chose the nsid. If the kernel did, another namespace may have it by now.
pub fn is_chosen(nsid: i32) -> bool {
    nsid >= LOWEST_CHOSEN
}

/// Whether the namespace that was given this nsid and this stamp still exists. Without a stamp, a
/// later namespace that has the same nsid counts too.
pub(super) fn exists(node: &Node, nsid: i32, stamp: Option<i32>) -> Result<bool> {
    let rtnl = node.rtnl()?;
    match stamp {
        Some(stamp) => Ok(rtnl.stamp_of(nsid)? == Some(stamp)),
        None => Ok(rtnl.nsid_exists(nsid)?),
    }
}

/// Whether [`exists`] cannot mistake a later namespace for this one.
pub fn is_unmistakable(nsid: i32, stamp: Option<i32>) -> bool {
    stamp.is_some() || is_chosen(nsid)
}

/// A path to each visible namespace that has an nsid.
pub fn paths(node: &Node) -> Result<HashMap<i32, PathBuf>> {
    let mut paths = HashMap::new();
    for path in namespace::visible()? {
        let namespace = Namespace::open(&path).tolerate(&[Errno::EACCES, Errno::EPERM])?;
        if let Some(namespace) = namespace.flatten()
            && let Some(nsid) = node.rtnl()?.nsid_of(&namespace)?
        {
            paths.insert(nsid, path);
        }
    }
    Ok(paths)
}

/// Returns the stamp of the pod's namespace, after giving it one if it has none.
pub fn stamp(pod: &Pod) -> Result<i32> {
    loop {
        let offset = RandomState::new().hash_one(()) % STAMPS.len() as u64;
        let wanted = STAMPS.start + offset as i32;
        if pod.rtnl.assign_nsid(&pod.namespace, wanted)? {
            return Ok(wanted);
        }
        if let Some(stamp) = pod.rtnl.nsid_of(&pod.namespace)? {
            return Ok(stamp);
        }
        // The pod knows another namespace by the wanted number.
    }
}

/// Returns the namespace's nsid, after giving it one if it has none. The kernel gives it one with
/// its first veth, so this must come before that.
pub fn assign(node: &Node, namespace: &Namespace) -> Result<i32> {
    let rtnl = node.rtnl()?;
    loop {
        let wanted = next(node)?;
        if rtnl.assign_nsid(namespace, wanted)? {
            return Ok(wanted);
        }
        if let Some(nsid) = rtnl.nsid_of(namespace)? {
            return Ok(nsid);
        }
        // Another namespace has the wanted number.
    }
}

/// The numbers count up from a random start. The kernel walks its tree of nsids whenever it
/// describes a veth. Scattered numbers would make that tree large, and every `ip link` slow.
fn next(node: &Node) -> Result<i32> {
    let _lock = node.lock_nsids()?;
    let hints = node.hints()?;
    let number = match hints.get(Hint::LastNsid)? {
        0 => random_start(),
        last => last.wrapping_add(1),
    };
    hints.set(Hint::LastNsid, number)?;
    let offset = number % (LOWEST_CHOSEN as u64 - 1);
    Ok(LOWEST_CHOSEN + offset as i32)
}

/// Never 0, which stands for no number yet.
fn random_start() -> u64 {
    let random = RandomState::new().hash_one(());
    (random >> (u64::BITS - START_BITS)) | 1
}
