//! Rebuilding the state directory from the kernel.
//!
//! A missing file is unknown, not empty. Links and rules name their owners, so the records and the
//! hints are made again from them before a call gives anything out or removes anything. The same
//! goes for a directory that an older copy has replaced.

mod pods;
mod records;

use std::fs;
use std::os::unix::fs::MetadataExt;

use cleat_cni::Result;
use cleat_cni::text::counted;

use crate::node::{Hint, Node};
use crate::record::{Record, Tag, names};
use crate::rules;

/// Rebuilds what the state directory has lost, if it is new or has lost its hints or its records.
/// The caller holds no lock.
pub fn ensure(node: &Node) -> Result<()> {
    if is_whole(node)? {
        return Ok(());
    }
    let _lock = node.lock_rules()?;
    // Another call may have done it while we waited.
    if is_whole(node)? {
        return Ok(());
    }
    rebuild(node)
}

/// Like [`ensure`], for a call that works on an attachment which may have lost only its own record.
pub fn ensure_for(node: &Node, tag: &Tag) -> Result<()> {
    if Record::path(node, tag)?.exists() {
        if node.hints()?.get(Hint::Recovered)? != 0 {
            return Ok(());
        }
    } else if let Some(link) = tag.host_link(node)?
        && names::owner_of(&link).is_some()
    {
        node.hints()?.set(Hint::Recovered, 0)?;
    }
    ensure(node)
}

/// Like [`ensure_for`], for a DEL. No earlier call of its list has looked at the directory.
pub fn ensure_before_removing(node: &Node, tag: &Tag) -> Result<()> {
    ensure(node)?;
    ensure_for(node, tag)
}

fn is_whole(node: &Node) -> Result<bool> {
    let checked = node.hints()?.get(Hint::Recovered)?;
    Ok(checked != 0 && checked == inode_of_records(node)?)
}

/// A copy of the records' directory has another inode. A missing one has 0.
fn inode_of_records(node: &Node) -> Result<u64> {
    let metadata = Record::directory(node)?.metadata();
    Ok(metadata.map_or(0, |metadata| metadata.ino()))
}

/// Gives each live pod that has no record one, and sets the hints. A kill leaves the rest to the
/// next call. The caller holds the rules lock.
pub fn rebuild(node: &Node) -> Result<()> {
    node.hints()?.set(Hint::Recovered, 0)?;
    node.create(&Record::directory(node)?, |path| fs::create_dir_all(path))?;
    let rebuilt = records::rebuild_missing(node)?;
    rules::rebuild_hints(node)?;
    if rebuilt.saved > 0 {
        node.report_repair(format!(
            "rebuilt the lost records of {} from links and rules",
            counted(rebuilt.saved, "attachment")
        ));
    }
    if rebuilt.busy == 0 {
        node.hints()?
            .set(Hint::Recovered, inode_of_records(node)?)?;
    }
    Ok(())
}
