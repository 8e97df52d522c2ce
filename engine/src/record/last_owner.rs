//! Which attachment was last given an address.
//!
//! A teardown can come long after its pod died. By then the address may be another pod's, and so
//! are the flows and the rules that name only the address.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use cleat_cni::Result;
use cleat_ipam::files;
use cleat_ipam::leases::Lease;
use cleat_ipam::witness::Witness;

use super::contents::Record;
use super::tag::Tag;
use crate::node::Node;

/// A symbolic link that is named after the address, and whose target is its last owner's tag.
fn pointer(node: &Node, ip: IpAddr) -> Result<PathBuf> {
    Ok(node.directory()?.join("addresses").join(ip.to_string()))
}

pub fn last_owner_of(node: &Node, ip: IpAddr) -> Result<Option<Tag>> {
    match fs::read_link(pointer(node, ip)?) {
        Ok(target) => Ok(target.to_str().and_then(Tag::parse)),
        Err(_) => Ok(None),
    }
}

/// Those of `addresses` that have not gone to another attachment since `tag` had them.
pub fn not_taken_over(node: &Node, tag: Option<&Tag>, addresses: &[IpAddr]) -> Vec<IpAddr> {
    let mut kept = Vec::new();
    for &ip in addresses {
        match last_owner_of(node, ip) {
            Ok(None) => kept.push(ip),
            Ok(Some(last_owner)) if Some(&last_owner) == tag => kept.push(ip),
            Ok(Some(_)) | Err(_) => {}
        }
    }
    kept
}

/// Forgets who had `ip` last, if that is `tag`.
pub(super) fn forget(node: &Node, tag: &Tag, ip: IpAddr) -> Result<()> {
    if last_owner_of(node, ip)?.as_ref() == Some(tag) {
        files::remove(&pointer(node, ip)?)?;
    }
    Ok(())
}

impl Record {
    /// Makes this attachment the last owner of its addresses.
    pub fn become_last_owner(&self, node: &Node) -> Result<()> {
        let tag = self.tag();
        for ip in self.ips() {
            let pointer = pointer(node, ip)?;
            match last_owner_of(node, ip)? {
                Some(last_owner) if last_owner == tag => continue,
                Some(_) => files::remove(&pointer)?,
                None => {}
            }
            node.create(&pointer, |path| symlink(tag.as_str(), path))?;
        }
        Ok(())
    }

    /// Whether the reference has leased one of the addresses to another container, as it can after
    /// the store was lost or the network renamed. The reference leaves no pointer, so only the lease shows this.
    pub fn has_lost_an_address_to_the_reference(&self) -> bool {
        let Some(store) = &self.store else {
            return false;
        };
        let made = UNIX_EPOCH.checked_add(Duration::from_secs(self.created));
        for ip in self.ips() {
            let mut leases = Lease::in_other_networks(store, ip);
            leases.retain(|lease| Some(lease.written) >= made);
            leases.extend(Lease::read(store, ip).ok().flatten());
            for lease in leases {
                if lease.witness == Witness::Missing
                    && let Some(holder) = lease.holder
                    && holder.container != *self.owner.container
                {
                    return true;
                }
            }
        }
        false
    }
}
