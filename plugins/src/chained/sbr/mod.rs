//! `sbr`: source-based routing. Packets leave by the pod's interface if, and only if, they come from
//! one of its addresses.

mod plan;
mod tables;

use cleat_cni::{Call, Error, Errors, IpConfig, Outcome, Result, json};
use cleat_engine::attach::{chained, routing};
use cleat_engine::node::{Node, Pod};
use cleat_engine::plugin::{Engine, Health, Plugin, Role};
use cleat_engine::record::{Record, Routing, RoutingPart, SourceRule};
use cleat_engine::teardown;
use cleat_net::rtnl::Link;
use cleat_net::{Family, Rtnl};
use serde::Deserialize;

use plan::Plan;

pub static PLUGIN: Plugin = Plugin {
    name: "sbr",
    role: Role::Other,
    restored: true,
    keys: json::keys_of::<Keys>,
    health: Health::AfterRoutes,
    add,
    del,
    check,
    gc: chained::gc,
    status,
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    /// With this, only the rules are made, and the table is for others to fill.
    table: Option<u32>,
}

impl Keys {
    fn read(call: &Call) -> Result<Keys> {
        let keys: Keys = call.typed()?;
        if keys.table == Some(0) {
            let problem = "0 is no routing table; give one from 1 on, or leave the key out";
            return Err(Error::config("table", problem));
        }
        Ok(keys)
    }
}

fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let node = engine.node;
    let keys = Keys::read(call)?;
    let outcome = call.required_previous()?;
    if outcome.ips.is_empty() {
        let problem = "has no address to route by; give the plugin before sbr an ipam";
        return Err(Error::config("prevResult", problem));
    }
    let pod = Pod::open(call)?;
    let ips = ips_of(&pod, &outcome);
    let (_lock, record) = chained::begin(engine, call, &outcome.addresses_of(&pod.ifname))?;
    let _routing_lock = routing::lock(node, &pod)?;
    let plan = match keys.table {
        Some(table) => Plan::only_rules(&pod, &ips, table)?,
        None => Plan::with_tables(&pod, &ips, &outcome)?,
    };
    apply(node, &pod, record, &plan)?;
    Ok(outcome)
}

/// The addresses of the pod's interface, each once, with their gateways.
fn ips_of(pod: &Pod, result: &Outcome) -> Vec<IpConfig> {
    let own = result.addresses_of(&pod.ifname);
    let mut ips: Vec<IpConfig> = Vec::new();
    for ip in &result.ips {
        let is_repeated = ips.iter().any(|seen| seen.address.ip() == ip.address.ip());
        if own.contains(&ip.address) && !is_repeated {
            ips.push(ip.clone());
        }
    }
    ips
}

/// Records the rules, and then changes the pod. If that fails, both are as they were.
fn apply(node: &Node, pod: &Pod, before: Record, plan: &Plan) -> Result<()> {
    let mut record = before.clone();
    record.routing.link = plan.link;
    for rule in &plan.rules {
        if !record.routing.source_rules.contains(rule) {
            record.routing.source_rules.push(*rule);
        }
    }
    record.save_or_remove(node)?;
    let changed = change_pod(&pod.rtnl, plan);
    if changed.is_err() {
        let undone = undo(&pod.rtnl, plan).and_then(|()| before.save_or_remove(node));
        node.warn_on_error(undone);
    }
    changed
}

/// The rules come first, and no route leaves the main table until all are in their new ones. So
/// after a kill, the next ADD finds the tables by the rules, and every route in one or the other.
fn change_pod(rtnl: &Rtnl, plan: &Plan) -> Result<()> {
    for rule in &plan.new_rules {
        rtnl.add_source_rule(rule.source, rule.table)?;
    }
    routing::add_hops(rtnl, &plan.copies)?;
    for hop in &plan.defaults {
        rtnl.add_hop(hop).map_err(|error| {
            let problem = format!("{error}; give the address a gateway that its link reaches");
            Error::config("prevResult", problem)
        })?;
    }
    routing::delete_hops(rtnl, &plan.originals)
}

fn undo(rtnl: &Rtnl, plan: &Plan) -> Result<()> {
    let mut errors = Errors::default();
    errors.note(routing::add_hops(rtnl, &plan.originals));
    errors.note(routing::delete_hops(rtnl, &plan.defaults));
    errors.note(routing::delete_hops(rtnl, &plan.copies));
    let new_rules = Routing {
        link: plan.link,
        source_rules: plan.new_rules.clone(),
        vrf: None,
    };
    errors.note(teardown::routing::remove(rtnl, &new_rules));
    errors.finish()
}

/// Removes the rules. The routes go with the link.
fn del(engine: Engine, call: &Call) -> Result<()> {
    routing::del(engine, call, RoutingPart::SourceRules, |pod| {
        unrecorded_rules(call, pod)
    })
}

/// The rules from the interface's addresses. Only `prevResult` has those if the link is gone.
fn unrecorded_rules(call: &Call, pod: &Pod) -> Result<Routing> {
    let mut found = Routing::default();
    let mut sources = Vec::new();
    if let Some(link) = pod.rtnl.link(&pod.ifname)? {
        found.link = link.index;
        let addresses = pod.rtnl.addresses_of(link.index)?;
        sources.extend(addresses.iter().map(|address| address.network.ip()));
    } else if let Ok(Some(result)) = call.previous() {
        let addresses = result.addresses_of(&pod.ifname);
        sources.extend(addresses.iter().map(|address| address.ip()));
    }
    // A bad key must not keep the pod from being deleted.
    let only_table = Keys::read(call).unwrap_or_default().table;
    for rule in pod.rtnl.routing_rules()? {
        if let Some(source) = rule.source
            && sources.contains(&source)
            && only_table.is_none_or(|table| table == rule.table)
        {
            let table = rule.table;
            found.source_rules.push(SourceRule { source, table });
        }
    }
    Ok(found)
}

fn check(_: Engine, call: &Call) -> Result<()> {
    let keys = Keys::read(call)?;
    let result = call.required_previous()?;
    let pod = Pod::open(call)?;
    let rules = pod.rtnl.routing_rules()?;
    for ip in ips_of(&pod, &result) {
        let source = ip.address.ip();
        let mut tables = Vec::new();
        for rule in &rules {
            if rule.source == Some(source) && keys.table.is_none_or(|table| table == rule.table) {
                tables.push(rule.table);
            }
        }
        if tables.is_empty() {
            let difference = format!("the pod lacks its routing rule from {source}");
            return Err(Error::mismatch(difference));
        }
        if keys.table.is_none() {
            check_default_route(&pod, &pod.interface()?, &ip, &tables)?;
        }
    }
    Ok(())
}

/// The other routes are the result's, which the interface's plugin checks.
fn check_default_route(pod: &Pod, link: &Link, ip: &IpConfig, tables: &[u32]) -> Result<()> {
    if ip.gateway.is_none() {
        return Ok(());
    }
    let source = ip.address.ip();
    for hop in pod.rtnl.hops()? {
        if hop.is_default()
            && hop.family() == Family::of(source)
            && hop.route.link == link.index
            && tables.contains(&hop.route.table)
        {
            return Ok(());
        }
    }
    Err(Error::mismatch(format!(
        "the pod's routing table for {source} lacks its default route through {}",
        link.name
    )))
}

fn status(_: Engine, call: &Call) -> Result<()> {
    Keys::read(call)?;
    Ok(())
}
