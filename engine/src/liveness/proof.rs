//! The proof of death: the node has rebooted, or both the pod's nsid and its host link are gone.

use cleat_cni::Result;
use cleat_ipam::leases::Lease;
use cleat_ipam::witness::{PodNamespace, Witness};
use cleat_ipam::{Boot, Life};

use super::nsid;
use crate::node::Node;
use crate::record::{Record, Tag};

/// Whether a pod is known to have had a host link of ours.
#[derive(Clone, Copy, PartialEq)]
pub enum HostLink {
    Ours,
    NotKnown,
}

/// What a lease must say about the pod with this nsid, so that its death can be proved.
pub fn witness_for(node: &Node, nsid: i32) -> Result<Witness> {
    Ok(Witness::Pod {
        boot: node.boot()?.clone(),
        namespace: Some(PodNamespace {
            node: node.identity()?.into(),
            nsid,
        }),
    })
}

/// Whether an interface plugin of ours wrote the lease, in this boot and this node namespace.
pub fn was_written_here(node: &Node, lease: &Lease) -> Result<bool> {
    let Witness::Pod {
        boot,
        namespace: Some(namespace),
    } = &lease.witness
    else {
        return Ok(false);
    };
    Ok(boot.id == node.boot()?.id && namespace.node == node.identity()?)
}

/// The life of a recorded attachment. Records are always of this boot and this node namespace.
pub fn of_record(node: &Node, record: &Record) -> Life {
    if let Some(index) = record.foreign_link {
        match link_exists(node, index) {
            Err(_) => return Life::UNASKED,
            Ok(true) => return Life::Alive,
            Ok(false) => {}
        }
        // The kernel chose the nsid, and may have given it to the next pod, so the link decides.
        if record.nsid.is_some_and(|nsid| !nsid::is_chosen(nsid)) {
            return Life::Dead("its link is gone");
        }
    }
    let host_link = if record.has_host_link() {
        HostLink::Ours
    } else {
        HostLink::NotKnown
    };
    of_tag(node, &record.tag(), record.nsid, host_link)
}

fn link_exists(node: &Node, index: u32) -> Result<bool> {
    Ok(node.rtnl()?.link_at(index)?.is_some())
}

/// The life of an attachment that was made in this boot and this node namespace.
pub fn of_tag(node: &Node, tag: &Tag, nsid: Option<i32>, host_link: HostLink) -> Life {
    let Some(nsid) = nsid else {
        return Life::Unknown("it has no namespace of its own");
    };
    match is_present(node, tag, nsid, host_link) {
        Ok(true) => Life::Alive,
        Ok(false) => Life::Dead("its namespace and its link are gone"),
        Err(_) => Life::UNASKED,
    }
}

fn is_present(node: &Node, tag: &Tag, nsid: i32, host_link: HostLink) -> Result<bool> {
    // An nsid of the kernel's choice may be the next pod's by now. Then our link alone decides.
    let nsid_counts = nsid::is_chosen(nsid) || host_link == HostLink::NotKnown;
    if nsid_counts && node.rtnl()?.nsid_exists(nsid)? {
        return Ok(true);
    }
    Ok(tag.host_link(node)?.is_some())
}

/// The life of the pod that a lease's witness describes.
pub(super) fn of_witness(
    node: &Node,
    tag: &Tag,
    boot: &Boot,
    namespace: Option<&PodNamespace>,
) -> Result<Life> {
    if let Some(life) = across_boots(boot, node.boot()?) {
        return Ok(life);
    }
    let Some(namespace) = namespace else {
        let doubt = "another plugin made its interface, so only a reboot proves it dead";
        return Ok(Life::Unknown(doubt));
    };
    if namespace.node != node.identity()? {
        return Ok(Life::Unknown("it belongs to another node namespace"));
    }
    Ok(of_tag(node, tag, Some(namespace.nsid), HostLink::Ours))
}

/// The life, in the boot `now`, of a pod of the boot `then`. `None` if they are the same boot.
fn across_boots(then: &Boot, now: &Boot) -> Option<Life> {
    if then.id == now.id {
        return None;
    }
    if let (Some(machine_then), Some(machine_now)) = (&then.machine, &now.machine)
        && machine_then != machine_now
    {
        return Some(Life::Unknown("it was written on another machine"));
    }
    Some(Life::Dead("the node has rebooted since"))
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
    fn only_a_later_boot_of_the_same_machine_proves_death() {
        let then = boot(Some("m"), "1");
        let is_dead = |now| across_boots(&then, &now).map(Life::is_dead);
        assert_eq!(is_dead(boot(Some("m"), "2")), Some(true));
        assert_eq!(is_dead(boot(None, "2")), Some(true));
        assert_eq!(is_dead(boot(Some("other"), "2")), Some(false));
        assert_eq!(is_dead(boot(Some("m"), "1")), None);
    }
}
