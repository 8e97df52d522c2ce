//! `firewall`: lets a pod's traffic through the node's own firewall, and keeps bridges apart.

mod config;

use cleat_cni::{Call, Code, Error, Outcome, Result, json};
use cleat_engine::attach::chained;
use cleat_engine::health;
use cleat_engine::node::{Node, Pod};
use cleat_engine::plugin::{Engine, Health, Plugin, Role};
use cleat_engine::record::{self, Firewall, Opening, Parts, Record, Tag};
use cleat_engine::rules::{self, Fallback, iptables};
use cleat_engine::teardown::{Reason, Teardown};
use cleat_net::firewalld::Firewalld;
use cleat_net::rtnl::PortModes;

pub use config::Keys;

pub static PLUGIN: Plugin = Plugin {
    name: "firewall",
    role: Role::Other,
    restored: true,
    keys: json::keys_of::<Keys>,
    health: Health::Rules(describe),
    add,
    del,
    check,
    gc: chained::gc,
    status,
};

fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let keys: Keys = call.typed()?;
    let previous = call.required_previous()?;
    let owner = call.attachment()?;
    let firewall = keys.firewall(engine.node, &previous)?;

    let addresses = previous.addresses_of(&owner.ifname);
    let (_lock, mut record) = chained::begin(engine, call, &addresses)?;
    // A second ADD with another config replaces the rules of the first.
    if let Some(earlier) = &record.firewall
        && *earlier != firewall
    {
        Teardown::new(engine, &owner, Reason::Replaced).only_rules(Parts::FIREWALL)?;
    }
    if let Err(error) = apply(engine.node, call, &mut record, firewall) {
        chained::undo(engine, &owner, Parts::FIREWALL);
        return Err(error);
    }
    Ok(previous)
}

fn apply(node: &Node, call: &Call, record: &mut Record, firewall: Firewall) -> Result<()> {
    let isolation = firewall.isolation.as_ref();
    let isolates_neighbours = isolation.is_some_and(|isolation| isolation.within);
    record.firewall = Some(firewall);
    rules::add(node, record, Parts::FIREWALL, Fallback::None)?;
    if isolates_neighbours {
        isolate_port(node, call)?;
    }
    Ok(())
}

/// Traffic between two ports of a bridge meets the firewall only with br_netfilter. Isolating the
/// port works without that.
fn isolate_port(node: &Node, call: &Call) -> Result<()> {
    if let Some(port) = Pod::host_link_of(node, call)?
        && port.master.is_some()
    {
        let modes = PortModes {
            hairpin: port.hairpin,
            isolated: true,
        };
        node.rtnl()?.configure_port(&port, modes)?;
    }
    Ok(())
}

/// The record that an ADD with this config and result would have made.
fn record_by_config(node: &Node, call: &Call) -> Result<Record> {
    let previous = call.required_previous()?;
    let mut record = Record::new(call)?;
    record.addresses = previous.addresses_of(&record.owner.ifname);
    record.firewall = Some(call.typed::<Keys>()?.firewall(node, &previous)?);
    Ok(record)
}

fn describe(node: &Node, call: &Call, wanted: &mut Record) -> Result<()> {
    wanted.firewall = record_by_config(node, call)?.firewall;
    Ok(())
}

fn recorded_firewall(node: &Node, call: &Call) -> Result<Option<Firewall>> {
    let record = Record::load(node, &Tag::of(&call.attachment()?))?;
    // A rebuilt record does not know of firewalld's zones.
    let record = record.filter(|record| !record.rebuilt);
    Ok(record.and_then(|record| record.firewall))
}

fn del(engine: Engine, call: &Call) -> Result<()> {
    let node = engine.node;
    // Only the config says in which zone the reference has put a pod.
    if recorded_firewall(node, call)?.is_none() {
        remove_sources_by_config(node, call)?;
    }
    chained::del(engine, call, Parts::FIREWALL)
}

fn remove_sources_by_config(node: &Node, call: &Call) -> Result<()> {
    let mut record = match record_by_config(node, call) {
        Ok(record) => record,
        Err(error) if error.code == Code::TRY_AGAIN => return Err(error),
        // A faulty config does not stop a DEL.
        Err(_) => return Ok(()),
    };
    let own = record::not_taken_over(node, Some(&record.tag()), &record.ips());
    record
        .addresses
        .retain(|address| own.contains(&address.ip()));
    rules::firewalld::remove_sources(&record)
}

fn check(engine: Engine, call: &Call) -> Result<()> {
    let mut wanted = record_by_config(engine.node, call)?;
    // The node may have had another firewall at the time of the ADD.
    if let Some(recorded) = recorded_firewall(engine.node, call)? {
        wanted.firewall = Some(recorded);
    }
    health::fail_on_any(health::missing_rules(engine.node, &wanted)?)
}

fn status(engine: Engine, call: &Call) -> Result<()> {
    match require_firewall(engine.node, call) {
        Err(error) if error.code == Code::TRY_AGAIN => Err(error.with_code(Code::NOT_READY)),
        answer => answer,
    }
}

fn require_firewall(node: &Node, call: &Call) -> Result<()> {
    let problem = match call.typed::<Keys>()?.opening(node)? {
        Some(Opening::Firewalld(_)) if Firewalld::find()?.is_none() => {
            "firewalld is not running; start it"
        }
        Some(Opening::Iptables(_)) if !iptables::is_installed() => {
            "FORWARD drops by default, and iptables is not on PATH; install it"
        }
        _ => return Ok(()),
    };
    Err(Error::new(Code::NOT_READY, problem))
}
