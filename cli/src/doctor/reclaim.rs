//! Reclaiming what dead pods have left, for `cleat gc` and `cleat doctor --fix`.

use cleat_cni::{Errors, Result};
use cleat_engine::Node;
use cleat_engine::liveness::LeaseJudge;
use cleat_engine::record::Tag;
use cleat_engine::rules::{self, nftables};
use cleat_engine::teardown::reclaim;
use cleat_engine::teardown::reclaim_leases::{self, Pass};
use cleat_plugins::chained::portmap::inherited;
use cleat_plugins::interface::flannel;
use cleat_plugins::ipam::dhcp;

use crate::output::listed;
use crate::survey::{Pool, Survey};

/// Tears down the survey's dead attachments. Each is judged again under its lock.
pub fn reclaim_dead(survey: &Survey) -> Result<()> {
    let node = &survey.node;
    let mut errors = Errors::default();
    let mut dead = Vec::new();
    for entry in &survey.entries {
        if let Some((record, life)) = &entry.record
            && life.is_dead()
        {
            dead.push(record);
        }
    }
    errors.note(reclaim::all_if_dead(cleat_plugins::engine(node), &dead));
    for entry in &survey.entries {
        if let Some((lease, life)) = &entry.dhcp
            && life.is_dead()
        {
            errors.note((dhcp::LEASES.release_if_unused)(node, &lease.owner));
        }
    }
    for pool in &survey.pools {
        // A `Node` remembers only one directory of flannel files, so each pool gets its own.
        let pool_node = Node::for_command();
        errors.note(reclaim_pool(&pool_node, pool));
        for repair in pool_node.repairs() {
            node.report_repair(repair);
        }
    }
    for entry in &survey.entries {
        if !entry.inherited.is_empty() && entry.reclaimable().is_some() {
            errors.note(inherited::remove_dead(node, &entry.container));
        }
    }
    errors.finish()
}

fn reclaim_pool(node: &Node, pool: &Pool) -> Result<()> {
    if let Some(call) = &pool.flannel {
        // This tells the node where flannel's files are, so that they are removed with the leases.
        flannel::saved_configs(node, call)?;
    }
    let leases = reclaim_leases::list_under_lock(node, &pool.directory)?;
    let pass = Pass {
        engine: cleat_plugins::engine(node),
        judge: &LeaseJudge::new(node, &pool.network, pool.unwitnessed),
        store: &pool.directory,
        adding: None,
    };
    pass.reclaim(&leases)?;
    Ok(())
}

/// The dead attachments that have nftables elements and no record.
pub fn dead_orphans(node: &Node) -> Result<Vec<Tag>> {
    let mut dead = Vec::new();
    for (tag, life) in nftables::orphans(node)? {
        if life.is_dead() {
            dead.push(tag);
        }
    }
    Ok(dead)
}

/// Removes the elements of the dead orphans, by rewriting the rules of the pods that live.
pub fn reclaim_orphans(node: &Node) -> Result<()> {
    let orphans = dead_orphans(node)?;
    if orphans.is_empty() {
        return Ok(());
    }
    rules::restore_all(node)?;
    let tags = listed(orphans);
    node.report_repair(format!("removed the orphaned rules tagged {tags}"));
    Ok(())
}
