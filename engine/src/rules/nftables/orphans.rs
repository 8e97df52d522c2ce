//! Attachments that are known only by their elements.

use std::collections::{BTreeMap, HashSet};

use cleat_cni::Result;

use super::elements::Owner;
use super::tables::{self, TABLES};
use crate::liveness::{self, HostLink, Life};
use crate::node::Node;
use crate::record::{Record, Tag};

/// The attachments that have elements but no record, each with its life.
pub fn orphans(node: &Node) -> Result<BTreeMap<Tag, Life>> {
    let recorded: HashSet<Tag> = Record::tags(node)?.into_iter().collect();
    let mut orphans = BTreeMap::new();
    for table in TABLES {
        for set in tables::sets_in(node, table)? {
            for element in tables::elements_in(node, table, set)?.values() {
                let Some(owner) = Owner::of(element) else {
                    continue;
                };
                if recorded.contains(&owner.tag) || orphans.contains_key(&owner.tag) {
                    continue;
                }
                let life = liveness::of_tag(node, &owner.tag, owner.nsid, HostLink::NotKnown);
                orphans.insert(owner.tag, life);
            }
        }
    }
    Ok(orphans)
}
