//! Signs that a pod of another boot, or of another node namespace, is dead. They count only if the
//! census does not find the pod's address.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;

use cleat_ipam::witness::PodNamespace;
use cleat_ipam::{Boot, Life};
use cleat_net::{Namespace, Rtnl, namespace, namespace_search};
use nix::sys::statfs::statfs;

/// The magic numbers of the file systems that only one machine mounts at a time: ext4, XFS, Btrfs,
/// F2FS, ZFS, bcachefs, UBIFS, JFFS2, overlayfs, tmpfs and ramfs.
const LOCAL_FILE_SYSTEMS: [u32; 11] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0xf2f5_2010,
    0x2fc1_2fc1,
    0xca45_1a4e,
    0x2405_1905,
    0x72b6,
    0x794c_7630,
    0x0102_1994,
    0x8584_58f6,
];

/// The life, in the boot `now`, of a pod of the different boot `then`. `lease` is the path of its
/// lease file.
pub(super) fn of_another_boot(then: &Boot, now: &Boot, lease: &Path) -> Life {
    // A stateless image has a new machine ID in each boot, so that alone shows no other machine.
    if let (Some(machine_then), Some(machine_now)) = (&then.machine, &now.machine)
        && machine_then != machine_now
        && !is_local(lease)
    {
        return Life::Unknown("it was written on another machine");
    }
    Life::Dead("the node has rebooted since")
}

fn is_local(file: &Path) -> bool {
    let Ok(found) = statfs(file.parent().unwrap_or(file)) else {
        return false;
    };
    // The field's width differs between architectures, but a magic number has 32 bits.
    LOCAL_FILE_SYSTEMS.contains(&(found.filesystem_type().0 as u32))
}

/// Whether the other node namespaces of this boot still exist. A node that is a container has a new
/// one each time that it starts. The end of the old one took its pods' links along.
#[derive(Default)]
pub(super) struct OtherNodes {
    /// The identities of all the machine's namespaces, if they can all be seen from here.
    all_identities: OnceCell<Option<HashSet<String>>>,
    is_gone: RefCell<HashMap<String, bool>>,
}

impl OtherNodes {
    pub fn life_of(&self, pod: &PodNamespace) -> Life {
        let mut known = self.is_gone.borrow_mut();
        let is_gone = known.entry(pod.node.clone());
        if *is_gone.or_insert_with(|| self.prove_gone(pod)) {
            Life::Dead("the node's namespace of that time is gone")
        } else {
            Life::Unknown("it belongs to another node namespace")
        }
    }

    fn prove_gone(&self, pod: &PodNamespace) -> bool {
        // The word of a later format of witness is no identity, and would never be found.
        if pod.node.contains('/') {
            return false;
        }
        if let Some(details) = pod.details
            && namespace_search::inode_was_given_up(details.node_inode)
        {
            return true;
        }
        let all = self
            .all_identities
            .get_or_init(|| namespace::sees_every_process().then(all_identities)?.ok());
        all.as_ref().is_some_and(|all| !all.contains(&pod.node))
    }
}

fn all_identities() -> io::Result<HashSet<String>> {
    let mut identities = HashSet::new();
    for path in namespace_search::everywhere()? {
        if let Some(namespace) = Namespace::open(&path)? {
            identities.insert(namespace.enter(|| Rtnl::open()?.own_identity())??);
        }
    }
    Ok(identities)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn boot(machine: Option<&str>, id: &str) -> Boot {
        Boot {
            machine: machine.map(Into::into),
            id: id.into(),
        }
    }

    #[test]
    fn another_machine_id_is_doubt_unless_the_store_is_local() {
        let then = boot(Some("m"), "1");
        let is_dead = |now, lease| of_another_boot(&then, &now, Path::new(lease)).is_dead();
        assert!(is_dead(boot(Some("m"), "2"), "/proc/lease"));
        assert!(is_dead(boot(None, "2"), "/proc/lease"));
        assert!(!is_dead(boot(Some("other"), "2"), "/proc/lease"));
        assert!(is_dead(boot(Some("other"), "2"), "/dev/shm/lease"));
    }
}
