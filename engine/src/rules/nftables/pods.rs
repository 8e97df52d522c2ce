//! The pods whose rules belong in our tables: those with a record, and the living orphans.

use cleat_cni::Result;
use cleat_net::Family;
use cleat_net::nft::Element;

use super::conditional;
use super::elements::Owner;
use super::orphans::Orphan;
use super::owners;
use super::sets::Set;
use crate::liveness;
use crate::node::{Hint, Node};
use crate::record::{Record, Tag};
use crate::rules::living;

pub struct Pods {
    /// The attachment whose rules the call is changing.
    own: Option<Tag>,
    recorded: Vec<Record>,
    pub living: Vec<Record>,
    orphans: Vec<Orphan>,
}

impl Pods {
    pub fn find(node: &Node, own: Option<&Record>) -> Result<Pods> {
        let mut recorded = Record::all(node)?;
        // The rules of a later pod of the same names are an orphan's.
        recorded.retain(|record| !liveness::is_outdated(node, record).unwrap_or(false));
        if let Some(own) = own
            && let Some(saved) = recorded.iter_mut().find(|saved| saved.owner == own.owner)
        {
            *saved = own.clone();
        }
        let pods = Pods {
            own: own.map(Record::tag),
            living: living::among(node, recorded.clone()),
            orphans: Orphan::living(node, &recorded)?,
            recorded,
        };
        for orphan in &pods.orphans {
            let tag = &orphan.owner.tag;
            if !pods.is_recorded(tag) && tag.host_link(node)?.is_some() {
                // The next call rebuilds its record.
                node.hints()?.set(Hint::Recovered, 0)?;
            }
        }
        Ok(pods)
    }

    pub fn note_as_owners(&self, node: &Node) -> Result<()> {
        let living: Vec<Tag> = self.living.iter().map(Record::tag).collect();
        let orphans: Vec<Tag> = self.orphans.iter().map(|it| it.owner.tag.clone()).collect();
        owners::replace_all(node, &living, &orphans)
    }

    pub fn is_recorded(&self, tag: &Tag) -> bool {
        self.recorded.iter().any(|record| record.tag() == *tag)
    }

    pub fn is_own(&self, tag: &Tag) -> bool {
        self.own
            .as_ref()
            .is_some_and(|own| own.may_share_container(tag))
    }

    pub fn keep_own_table(&self, family: Family, tag: &Tag) -> bool {
        let is_orphans = |orphan: &Orphan| orphan.owner.tag == *tag && orphan.has_conditions();
        let is_wanted =
            |record: &Record| conditional::is_called_for(record, family) && record.tag() == *tag;
        self.orphans.iter().any(is_orphans) || self.living.iter().any(is_wanted)
    }

    /// Whether an element that no record calls for still stays.
    pub fn spare(&self, node: &Node, set: Set, element: &Element) -> Result<bool> {
        if Owner::of(element).is_some() {
            return Ok(self.orphans.iter().any(|orphan| orphan.has(set, element)));
        }
        if !set.is_for_isolation() {
            return Ok(true);
        }
        // The key begins with the bridge's name, which is filled up with zeros.
        let name = element.key.split(|byte| *byte == 0).next();
        let bridge = String::from_utf8_lossy(name.unwrap_or_default());
        has_unrecorded_port(node, &bridge, &self.recorded)
    }
}

/// Whether the bridge has a port of which `records` do not say whether it relies on isolation.
pub fn has_unrecorded_port(node: &Node, bridge: &str, records: &[Record]) -> Result<bool> {
    let rtnl = node.rtnl()?;
    let Some(link) = rtnl.link(bridge)? else {
        return Ok(false);
    };
    for port in rtnl.ports(&link)? {
        let has_record =
            port.peer_nsid.is_some() && records.iter().any(|record| record.nsid == port.peer_nsid);
        if !has_record {
            return Ok(true);
        }
    }
    Ok(false)
}
