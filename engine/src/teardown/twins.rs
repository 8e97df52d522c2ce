//! Which of an attachment's addresses another pod holds too.

use std::net::IpAddr;

use cleat_cni::{Attachment, Call, IfName, Result};
use cleat_net::Namespace;

use crate::liveness::Census;
use crate::node::Node;
use crate::record::{Record, Tag};

/// What is known of the pod whose attachment is going.
pub struct Leaving<'a> {
    pub node: &'a Node,
    pub owner: &'a Attachment,
    pub record: Option<&'a Record>,
    pub call: Option<&'a Call>,
    pub is_dead: bool,
}

impl Leaving<'_> {
    /// Those of `addresses` that no other namespace holds. This takes a census.
    pub fn unshared(&self, addresses: &[IpAddr]) -> Result<Vec<IpAddr>> {
        let census = Census::take(self.node)?;
        let mut unshared = addresses.to_vec();
        match self.nsids()? {
            Some(own) => unshared.retain(|ip| !census.finds_outside(*ip, &own)),
            // A single holder may be the pod itself.
            None => unshared.retain(|ip| !census.finds_twins(*ip)),
        }
        Ok(unshared)
    }

    /// The namespaces in which the pod may still have its addresses, or `None` if nothing says.
    fn nsids(&self) -> Result<Option<Vec<i32>>> {
        let rtnl = self.node.rtnl()?;
        let mut is_known = self.is_dead;
        let mut nsids = Vec::new();
        let mut host_links = vec![Tag::of(self.owner).host_link(self.node)?];
        if let Some(record) = self.record {
            nsids.extend(record.nsid);
            if let Some(index) = record.foreign_link {
                host_links.push(rtnl.link_at(index)?);
            }
        }
        if let Some(call) = self.call {
            let previous = call.previous().ok().flatten().unwrap_or_default();
            if let Some(path) = &call.env.netns
                && let Ok(Some(namespace)) = Namespace::open(path)
            {
                nsids.extend(rtnl.nsid_of(&namespace)?);
            } else if !previous.interfaces.is_empty() {
                // Nothing leads to a pod that had no host link, so any holder is taken for another.
                is_known |= previous.interfaces.iter().all(|one| one.sandbox.is_some());
            }
            for interface in previous.interfaces {
                let is_host_link =
                    interface.sandbox.is_none() && interface.name.starts_with("veth");
                if is_host_link && interface.name.parse::<IfName>().is_ok() {
                    // If the link is gone, so are the addresses.
                    is_known = true;
                    host_links.push(rtnl.link(&interface.name)?);
                }
            }
        }
        for link in host_links.into_iter().flatten() {
            nsids.extend(link.peer_nsid);
        }
        Ok((is_known || !nsids.is_empty()).then_some(nsids))
    }
}
