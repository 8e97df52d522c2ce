//! `portmap`: ports of the node that lead to a pod.

pub mod config;
pub mod inherited;
mod refusal;

use cleat_cni::{Call, Cidr, Code, Error, Outcome, Result, json};
use cleat_engine::attach::chained;
use cleat_engine::health;
use cleat_engine::node::{Backend, Node};
use cleat_engine::plugin::{Engine, Health, Plugin, Role};
use cleat_engine::record::{Parts, Ports, Record, Tag};
use cleat_engine::rules::choice::{self, Purpose};
use cleat_engine::rules::{self, Fallback, flows, localnet};
use cleat_engine::teardown::reclaim::{self, Reclaimed};
use cleat_engine::teardown::{Reason, Teardown};
use cleat_net::Family;

pub static PLUGIN: Plugin = Plugin {
    name: "portmap",
    role: Role::Other,
    restored: true,
    keys: json::keys_of::<config::Keys>,
    health: Health::Rules(describe),
    add,
    del: |engine, call| chained::del(engine, call, Parts::PORTS),
    check,
    gc: chained::gc,
    status,
};

/// Each round removes one dead holder of a port, or waits for one that is being removed.
const MOST_ROUNDS: usize = 1000;

fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let node = engine.node;
    let previous = call.required_previous()?;
    let owner = call.attachment()?;
    let addresses = previous.addresses_of(&owner.ifname);
    let mut ports = config::ports(call, &addresses, node.settings.backend)?;
    if ports.published().next().is_none() {
        node.warn_on_error(tidy_node(engine, call, &addresses));
        return Ok(previous);
    }
    if ports.asked.is_none() {
        ports.backend = choice::for_new_pod(node, Purpose::HostPorts, &ports.targets)?;
    }

    let (_lock, mut record) = chained::begin(engine, call, &addresses)?;
    // A second ADD replaces the ports of the first.
    if record.ports.is_some() {
        Teardown::new(engine, &owner, Reason::Replaced).only_rules(Parts::PORTS)?;
    }
    inherited::clear_the_way(node, &owner, &ports)?;
    if let Err(error) = publish(engine, &mut record, &ports) {
        chained::undo(engine, &owner, Parts::PORTS);
        return Err(error);
    }
    if record.ports_in(Backend::Nftables).is_some() {
        node.warn_on_error(rules::iptables::restore_beside_nftables(node));
    }
    Ok(previous)
}

/// What an ADD without ports still does. Behind another vendor's plugin, this call is our only
/// chance to reclaim dead pods and to restore lost rules.
fn tidy_node(engine: Engine, call: &Call, addresses: &[Cidr]) -> Result<()> {
    let node = engine.node;
    let record = Record::load(node, &Tag::of(&call.attachment()?))?;
    let follows_our_plugin = record.is_some_and(|record| record.device.is_some());
    if !follows_our_plugin && (node.directory()?.exists() || rules::may_be_present(node)?) {
        let _lock = chained::clear_dead_pods(engine, call, addresses)?;
        rules::restore_if_flushed(node)?;
        inherited::remove_leading_to(node, &call.attachment()?, addresses)?;
    }
    rules::iptables::restore_if_used(node)
}

fn publish(engine: Engine, record: &mut Record, ports: &Ports) -> Result<()> {
    let node = engine.node;
    let link_to_pod = localnet::mark(node, ports)?;
    record.ports = Some(ports.clone());
    add_rules(engine, record, ports)?;
    flows::forget_before(node, ports)?;
    // The record has the backend that took the rules.
    if let Some(link) = link_to_pod
        && let Some(made) = &record.ports
    {
        link.open(node, made.backend)?;
    }
    Ok(())
}

/// Reclaims the dead pods that hold the ports, and fails if a live one does.
fn add_rules(engine: Engine, record: &mut Record, ports: &Ports) -> Result<()> {
    let fallback = match ports.asked {
        Some(_) => Fallback::None,
        None => Fallback::ToIptables,
    };
    for _ in 0..MOST_ROUNDS {
        let rules::Added::PortIsHeld(contested) =
            rules::add(engine.node, record, Parts::PORTS, fallback)?
        else {
            return Ok(());
        };
        if reclaim::holder_if_dead(engine, &contested.holder)? == Reclaimed::Kept {
            let holder = contested.holder.describe();
            return Err(refusal::port_is_held(&contested.mapping, &holder));
        }
    }
    let problem = "other pods keep taking these host ports; try again";
    Err(Error::new(Code::TRY_AGAIN, problem))
}

fn check(engine: Engine, call: &Call) -> Result<()> {
    let node = engine.node;
    let mut wanted = Record::new(call)?;
    wanted.addresses = call.required_previous()?.addresses_of(&wanted.owner.ifname);
    let mut ports = config::ports(call, &wanted.addresses, node.settings.backend)?;
    // These two were settled during the ADD.
    if let Some(recorded) = Record::load(node, &wanted.tag())?.and_then(|record| record.ports) {
        ports.backend = recorded.backend;
        ports.order = recorded.order;
        refuse_other_callers(&ports, &recorded)?;
    }
    if ports.published().next().is_none() {
        return Ok(());
    }
    wanted.ports = Some(ports);
    health::fail_on_any(health::missing_rules(node, &wanted)?)
}

fn describe(node: &Node, call: &Call, wanted: &mut Record) -> Result<()> {
    let ports = config::ports(call, &wanted.addresses, node.settings.backend)?;
    if ports.published().next().is_some() {
        wanted.ports = Some(ports);
    }
    Ok(())
}

/// Rules that let in more callers than the config does would otherwise pass, since none is missing.
fn refuse_other_callers(wanted: &Ports, recorded: &Ports) -> Result<()> {
    for &target in &wanted.targets {
        let family = Family::of(target.ip());
        let is_published = wanted.leading_to(target).next().is_some();
        if is_published && wanted.callers(family) != recorded.callers(family) {
            return Err(Error::mismatch(
                "the host ports were published with other sourceRanges",
            ));
        }
    }
    Ok(())
}

fn status(engine: Engine, call: &Call) -> Result<()> {
    let ports = config::ports(call, &[], engine.node.settings.backend)?;
    if ports.backend == Backend::Iptables && !rules::iptables::is_installed() {
        let problem = "the backend is iptables, which is not on PATH; install it";
        return Err(Error::new(Code::NOT_READY, problem));
    }
    Ok(())
}
