//! Whether the node's firewall could stop the traffic between a bridge's pods, if it saw that.
//!
//! No condition is judged: a rule that could stop some packet counts, wherever a forwarded packet
//! can reach it.

use std::collections::HashSet;

use cleat_cni::Result;
use cleat_net::nft::{Hook, Nft};
use cleat_net::outline::{Action, Outline};

/// With bridge netfilter, a bridged packet passes these.
const HOOKS: [u32; 3] = [Hook::PREROUTING, Hook::FORWARD, Hook::POSTROUTING];

/// Ours and kube-proxy's. Neither stops what one pod may send to its neighbour.
const HARMLESS_TABLES: [&str; 2] = ["cleat", "kube-proxy"];
/// The same holds for these chains of kube-proxy, Docker and the firewall plugin.
const HARMLESS_CHAINS: [&str; 13] = [
    "KUBE-EXTERNAL-SERVICES",
    "KUBE-FIREWALL",
    "KUBE-FORWARD",
    "KUBE-PROXY-FIREWALL",
    "KUBE-SERVICES",
    "KUBE-SOURCE-RANGES-FIREWALL",
    "DOCKER",
    "DOCKER-FORWARD",
    "DOCKER-ISOLATION-STAGE-1",
    "DOCKER-ISOLATION-STAGE-2",
    "CNI-HOSTPORT-DNAT",
    "CNI-ISOLATION-STAGE-1",
    "CNI-ISOLATION-STAGE-2",
];
/// How the comments of our own rules in iptables begin.
const OWN_COMMENT: &str = "cleat: ";

pub fn could_be_stopped(nft: &Nft) -> Result<bool> {
    for table in Outline::all(nft)? {
        if HARMLESS_TABLES.contains(&table.name.as_str()) {
            continue;
        }
        for entrance in table.entrances()? {
            if !HOOKS.contains(&entrance.hook) {
                continue;
            }
            if entrance.drops_by_default || leads_to_a_stop(&table, entrance.chain)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn leads_to_a_stop(table: &Outline, start: String) -> Result<bool> {
    let mut visited = HashSet::new();
    let mut pending = vec![start];
    while let Some(chain) = pending.pop() {
        if HARMLESS_CHAINS.contains(&chain.as_str()) || !visited.insert(chain.clone()) {
            continue;
        }
        for step in table.steps(&chain)? {
            match step.action {
                _ if step.comment.starts_with(OWN_COMMENT) => {}
                Action::Drop | Action::Redirect | Action::Unknown => return Ok(true),
                Action::Jump(next) | Action::Goto(next) => pending.push(next),
                _ => {}
            }
        }
    }
    Ok(false)
}
