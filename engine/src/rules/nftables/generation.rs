//! Knowing that nobody else has changed the ruleset, without reading it.
//!
//! The kernel counts the transactions of all tools in one number, the generation. A hint keeps the
//! generation at which our tables were last known to be right.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use cleat_cni::Result;
use cleat_net::nft::Batch;
use cleat_net::{Errno, Family, Tolerate};

use super::layout::Layout;
use super::sets::Set;
use super::tables::{IPV4, Usage};
use crate::node::{Hint, Hints, Node};
use crate::rules::special_ranges::loopback;

/// The generation that the kernel has if every transaction since some moment was ours.
#[derive(Clone, Copy, PartialEq)]
pub struct Generation(u32);

impl Generation {
    pub fn now(node: &Node) -> Result<Generation> {
        Ok(Generation(node.nft()?.generation()?))
    }

    /// `None` unless our tables are known to be right.
    pub fn if_trusted(node: &Node) -> Result<Option<Generation>> {
        let trusted = node.hints()?.get(Hint::RulesGeneration)?;
        if trusted == 0 {
            return Ok(None);
        }
        let now = Generation::now(node)?;
        Ok(Some(now).filter(|now| now.as_hint() == trusted))
    }

    /// The generation after some more transactions of ours.
    #[must_use]
    pub fn after(self, transactions: u32) -> Generation {
        Generation(self.0.wrapping_add(transactions))
    }

    /// Notes that our tables are right, unless another tool has had a transaction in between.
    pub fn trust(self, node: &Node) -> Result<()> {
        if node.nft()?.generation()? == self.0 {
            node.hints()?.set(Hint::RulesGeneration, self.as_hint())?;
        }
        Ok(())
    }

    /// The high half stands for the layout, so that a build with other rules trusts nothing that
    /// this one wrote. It is never 0.
    fn as_hint(self) -> u64 {
        let mut sets = BTreeSet::from_iter([&Set::PORTS[..], &Set::ISOLATION].concat());
        // Any subnet shows the rules of masquerading.
        sets.insert(Set::Masquerade(loopback(Family::V4)));
        let mut hasher = DefaultHasher::new();
        env!("CARGO_PKG_VERSION").hash(&mut hasher);
        // A build that keeps no slots of owners must not pass for one that does.
        Hints::OWNERS.hash(&mut hasher);
        for rule in Layout::of(IPV4.family, &sets).rules {
            rule.comment.hash(&mut hasher);
        }
        (hasher.finish() | 1) << u32::BITS | u64::from(self.0)
    }
}

/// Whether we have had a table in this boot.
pub fn have_tables_been_used(node: &Node) -> Result<bool> {
    Ok(!Usage::load(node)?.is_empty() || node.hints()?.get(Hint::RulesGeneration)? != 0)
}

/// Whether another tool may have changed our tables. A node that has had none asks no kernel.
pub fn may_have_changed(node: &Node) -> Result<bool> {
    Ok(have_tables_been_used(node)? && Generation::if_trusted(node)?.is_none())
}

/// Runs `change`, which makes one transaction that leaves right tables right. A failure to keep
/// the hint only costs the next ADD some time.
pub fn own_change(node: &Node, change: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = Generation::if_trusted(node);
    change()?;
    if let Ok(Some(before)) = before {
        node.warn_on_error(before.after(1).trust(node));
    }
    Ok(())
}

/// Commits a batch of deletions.
pub fn commit_deletions(node: &Node, batch: &Batch) -> Result<()> {
    if batch.is_empty() {
        return Ok(());
    }
    let before = Generation::if_trusted(node);
    // Under our lock, only another tool's flush can have taken something first.
    let committed = node.nft()?.commit(batch).tolerate(&[Errno::ENOENT])?;
    if committed.is_some()
        && let Ok(Some(before)) = before
    {
        node.warn_on_error(before.after(1).trust(node));
    }
    Ok(())
}
