//! The one teardown, shared by DEL, GC, reclaiming and the undoing of a failed ADD.
//!
//! The order is rules, links, flows, lease, record. No address is free while something holds it or points at
//! it, and whatever a kill leaves can still be found. A step that fails does not stop the others.

use std::net::IpAddr;
use std::path::Path;

use cleat_cni::{Attachment, Call, Errors, Result, Verb};
use cleat_ipam::store::{self, Lease, Store};

use super::foreign_link::{self, Clues};
use super::{Record, Tag, ifb_name, life};
use crate::delegate::Delegate;
use crate::rules::{self, Parts, flows};
use crate::{Node, bridge};

#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    /// The runtime asked, with DEL or GC.
    Asked,
    /// The pod is dead. The caller forgets its flows, and judges any lease that has no witness of ours.
    Dead,
    /// A new ADD has the same names.
    Superseded,
    /// An ADD failed. What was there before it stays.
    Undo,
}

/// What kind of link the network's config makes, for finding one that the reference made.
#[derive(Clone, Copy)]
pub enum LinkKind<'a> {
    Bridged(&'a str),
    Routed,
}

/// The caller holds the attachment's lock.
#[derive(Clone, Copy)]
pub struct Teardown<'a> {
    pub node: &'a Node,
    pub owner: &'a Attachment,
    pub reason: Reason,
    pub call: Option<&'a Call>,
    pub kind: Option<LinkKind<'a>>,
    /// The lease store that the config names. The record may name another.
    pub store: Option<&'a Path>,
    /// An IPAM that gets a DEL, with the call's config.
    pub ipam: Option<&'a Delegate>,
}

impl<'a> Teardown<'a> {
    pub fn new(node: &'a Node, owner: &'a Attachment, reason: Reason) -> Teardown<'a> {
        Teardown {
            node,
            owner,
            reason,
            call: None,
            kind: None,
            store: None,
            ipam: None,
        }
    }

    /// Removes the whole attachment.
    pub fn all(&self) -> Result<()> {
        let (node, tag, mut errors) = (self.node, Tag::of(self.owner), Errors::default());
        let mut record = errors.note(Record::load(node, &tag)).flatten();
        let wire = record.as_ref().and_then(|record| record.wire.clone());
        let mut stores: Vec<&Path> = wire
            .iter()
            .filter_map(|wire| wire.store.as_deref())
            .chain(self.store)
            .collect();
        stores.dedup();
        // A record of our own link says all that the leases could.
        let leased = if wire.is_some() {
            Vec::new()
        } else {
            errors.note(self.leased(&stores)).unwrap_or_default()
        };
        let stale = errors.note(self.remove_rules(&mut record, Parts::ALL, &leased));
        errors.note(self.remove_links(&tag, wire.is_some(), self.store.map(|_| leased)));
        errors.note(stale.map_or(Ok(()), |stale| stale.forget()));
        let bridge = wire
            .as_ref()
            .and_then(|wire| Some((wire.bridge.as_deref()?, wire.gateway_link.as_deref()?)));
        if let Some((bridge, gateway_link)) = bridge.or(self
            .kind
            .and_then(LinkKind::bridge)
            .map(|bridge| (bridge, bridge)))
        {
            node.in_passing(bridge::after_departure(node, bridge, gateway_link));
        }
        if errors.is_empty() {
            errors.note(self.release(&stores));
        }
        if errors.is_empty() {
            errors.note(self.remove_files(&tag, record.as_ref()));
        }
        errors.finish()
    }

    /// Removes one chained plugin's rules, and the record if nothing else is left in it.
    pub fn part(&self, parts: Parts) -> Result<()> {
        let mut record = Record::load(self.node, &Tag::of(self.owner))?;
        let before = record.clone();
        self.remove_rules(&mut record, parts, &[])?.forget()?;
        match record {
            Some(record) if Some(&record) != before.as_ref() || record.stale_flows => Record {
                stale_flows: false,
                ..record
            }
            .settle(self.node),
            _ => Ok(()),
        }
    }

    fn leased(&self, stores: &[&Path]) -> Result<Vec<IpAddr>> {
        let mut leased = Vec::new();
        for store in stores
            .iter()
            .filter_map(|directory| self.open(directory).transpose())
        {
            leased.extend(store?.owned_by(self.owner)?.iter().map(|lease| lease.ip));
        }
        Ok(leased)
    }

    fn open(&self, directory: &Path) -> Result<Option<Store>> {
        Store::open(directory, self.node.boot()?)
    }

    fn remove_rules(
        &self,
        record: &mut Option<Record>,
        mut parts: Parts,
        leased: &[IpAddr],
    ) -> Result<flows::Stale> {
        // The firewall's rules name only the address, so they are its next holder's too.
        if let Some(record) = record
            .as_mut()
            .filter(|record| parts.firewall && record.has_lost_address())
        {
            (record.firewall, parts.firewall) = (None, false);
        }
        let stale = match record {
            Some(record) if matches!(self.reason, Reason::Asked | Reason::Undo) => {
                flows::Stale::after_removal(record, parts)
            }
            _ => flows::Stale::default(),
        };
        let recorded = record.iter().flat_map(Record::ips);
        let previous = self
            .call
            .and_then(|call| call.previous().ok().flatten())
            .unwrap_or_default();
        let reported = previous
            .addresses_of(&self.owner.ifname)
            .into_iter()
            .map(|address| address.ip());
        // The addresses of a dead pod, or in a late DEL's prevResult, may be another pod's by now.
        let known = recorded.chain(leased.iter().copied()).chain(reported);
        let addresses = Record::still_with(self.node, Some(&Tag::of(self.owner)), known);
        let mut errors = Errors::default();
        let unrecorded = match self.reason {
            Reason::Undo => None,
            _ => errors.note(rules::remove_unrecorded(
                self.node,
                self.owner,
                record.as_ref(),
                parts,
                &addresses,
            )),
        };
        if let Some(record) = record {
            errors.note(rules::remove(self.node, record, parts));
        }
        errors.finish()?;
        Ok(
            if unrecorded == Some(true) && self.reason == Reason::Asked {
                stale.and_udp_to(addresses)
            } else {
                stale
            },
        )
    }

    fn remove_links(&self, tag: &Tag, recorded: bool, leased: Option<Vec<IpAddr>>) -> Result<()> {
        let link = match (tag.link(self.node)?, self.kind) {
            (None, Some(kind)) if !recorded && self.reason == Reason::Asked => {
                let call = self.call.filter(|call| call.env.verb == Verb::Del);
                foreign_link::find(
                    self.node,
                    &Clues {
                        call,
                        bridge: kind.bridge(),
                        leased,
                    },
                )?
            }
            (link, _) => link,
        };
        let ifb = if self.reason == Reason::Undo {
            None
        } else {
            unshared_ifb(self.node, self.owner)?
        };
        link.iter().chain(&ifb).try_for_each(|link| {
            self.node.changed();
            Ok(self.node.rtnl()?.delete_link(link)?)
        })
    }

    fn release(&self, stores: &[&Path]) -> Result<()> {
        if let (Some(ipam), Some(call)) = (self.ipam, self.call) {
            ipam.run(self.node, call, Verb::Del)?;
        }
        let made_here = |lease: &Lease| life::is_from_here(self.node, lease).unwrap_or(false);
        for store in stores
            .iter()
            .filter_map(|directory| self.open(directory).transpose())
        {
            let mut store = store?;
            let mut leases = store.owned_by(self.owner)?;
            leases.retain(|lease| self.reason == Reason::Asked || made_here(lease));
            if !leases.is_empty() {
                self.node.changed();
            }
            store.release_of(self.owner, &leases)?;
        }
        Ok(())
    }

    fn remove_files(&self, tag: &Tag, record: Option<&Record>) -> Result<()> {
        // The plugin that delegated this ADD has just written its file, and looks after it.
        let rewritten = self
            .node
            .container_files
            .get()
            .filter(|_| matches!(self.reason, Reason::Superseded | Reason::Undo));
        let files = record
            .iter()
            .flat_map(|record| &record.files)
            .filter(|file| file.parent() != rewritten.map(|it| it.as_path()));
        files.into_iter().try_for_each(|file| store::remove(file))?;
        Record::remove(
            self.node,
            tag,
            record.map_or(&[], |record| &record.addresses),
        )
    }
}

impl<'a> LinkKind<'a> {
    fn bridge(self) -> Option<&'a str> {
        match self {
            LinkKind::Bridged(name) => Some(name),
            LinkKind::Routed => None,
        }
    }
}

/// The owner's ifb link, unless another interface of its container on the same network uses it too.
pub fn unshared_ifb(node: &Node, owner: &Attachment) -> Result<Option<cleat_net::rtnl::Link>> {
    let Some(ifb) = node
        .rtnl()?
        .link(&ifb_name(owner))?
        .filter(|link| link.kind == "ifb")
    else {
        return Ok(None);
    };
    let shared = Record::siblings(node, owner)?
        .iter()
        .any(|sibling| sibling.shaped && sibling.owner.network == owner.network);
    Ok((!shared).then_some(ifb))
}

impl Record {
    /// Saves the record, or removes it if nothing is left in it.
    pub fn settle(&self, node: &Node) -> Result<()> {
        node.changed();
        if self.is_spent() {
            Record::remove(node, &self.tag(), &self.addresses)
        } else {
            self.save(node)
        }
    }
}
