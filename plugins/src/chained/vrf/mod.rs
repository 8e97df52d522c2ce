//! `vrf`: puts the pod's interface in a VRF, which has a routing table of its own.

mod snapshot;

use std::collections::HashSet;

use cleat_cni::{Call, Code, Error, Errors, IfName, Outcome, Result, json};
use cleat_engine::attach::{chained, routing};
use cleat_engine::node::{Node, Pod};
use cleat_engine::plugin::{Engine, Health, Plugin, Role};
use cleat_engine::record::{Routing, RoutingPart};
use cleat_net::rtnl::{Link, Route, Vrf};
use cleat_net::{Errno, Rtnl, errno};
use serde::Deserialize;

use snapshot::Snapshot;

pub static PLUGIN: Plugin = Plugin {
    name: "vrf",
    role: Role::Other,
    restored: true,
    keys: json::keys_of::<Keys>,
    health: Health::Nothing,
    add,
    del,
    check,
    gc: chained::gc,
    status,
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    vrfname: Option<IfName>,
    table: u32,
}

struct Wanted {
    name: IfName,
    /// `None` stands for the VRF's present table, or else a free one.
    table: Option<u32>,
}

impl Wanted {
    fn read(call: &Call) -> Result<Wanted> {
        let keys: Keys = call.typed()?;
        let Some(name) = keys.vrfname else {
            let problem = "missing; name the VRF that the pod's interface is to join";
            return Err(Error::config("vrfname", problem));
        };
        let table = Some(keys.table).filter(|table| *table != 0);
        Ok(Wanted { name, table })
    }
}

fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let node = engine.node;
    let wanted = Wanted::read(call)?;
    let outcome = call.required_previous()?;
    let pod = Pod::open(call)?;
    let (_lock, before) = chained::begin(engine, call, &outcome.addresses_of(&pod.ifname))?;
    let _routing_lock = routing::lock(node, &pod)?;
    let link = pod.interface()?;
    let existing = find_existing(&pod.rtnl, &wanted)?;
    refuse_if_it_has_a_master(&pod.rtnl, &link)?;
    let snapshot = Snapshot::take(&pod, link, &outcome)?;

    let mut record = before.clone();
    record.routing.link = snapshot.link.index;
    record.routing.vrf = Some(wanted.name.to_string());
    record.save(node)?;
    let joined = match &existing {
        Some(vrf) => join(node, &pod, &snapshot, vrf),
        None => create_and_join(node, &pod, &snapshot, &wanted),
    };
    if let Err(error) = joined {
        node.warn_on_error(before.save_or_remove(node));
        return Err(error);
    }
    Ok(outcome)
}

/// Fails if the name is taken by anything but a VRF with the wanted table.
fn find_existing(rtnl: &Rtnl, wanted: &Wanted) -> Result<Option<Vrf>> {
    let name = &wanted.name;
    let Some(vrf) = rtnl.vrf(name)? else {
        if rtnl.link(name)?.is_some() {
            let problem = format!("the pod's link {name} is not a VRF; choose another name");
            return Err(Error::config("vrfname", problem));
        }
        return Ok(None);
    };
    if wanted.table.is_some_and(|table| table != vrf.table) {
        let problem = format!(
            "the pod's VRF {name} has the routing table {}; give that one, or another vrfname",
            vrf.table
        );
        return Err(Error::config("table", problem));
    }
    Ok(Some(vrf))
}

/// This also refuses a second ADD. If the first was killed, the routes that it had read are lost.
fn refuse_if_it_has_a_master(rtnl: &Rtnl, link: &Link) -> Result<()> {
    let Some(master) = rtnl.link_at(link.master.unwrap_or(0))? else {
        return Ok(());
    };
    Err(Error::conflict(format!(
        "the pod's interface {} already has the master {}; send DEL first, or take it out of that",
        link.name, master.name
    )))
}

fn create_and_join(node: &Node, pod: &Pod, snapshot: &Snapshot, wanted: &Wanted) -> Result<()> {
    let table = match wanted.table {
        Some(table) => table,
        None => first_free_table(&pod.rtnl, &snapshot.link)?,
    };
    let vrf = create(&pod.rtnl, &wanted.name, table)?;
    let joined = join(node, pod, snapshot, &vrf);
    if joined.is_err() {
        node.warn_on_error(pod.rtnl.delete_link(&vrf.link).map_err(Into::into));
    }
    joined
}

/// A table that has only routes through `link` is free, since the IPAM may have filled it ahead.
fn first_free_table(rtnl: &Rtnl, link: &Link) -> Result<u32> {
    let mut taken = HashSet::new();
    taken.extend(rtnl.vrfs()?.iter().map(|vrf| vrf.table));
    taken.extend(rtnl.routing_rules()?.iter().map(|rule| rule.table));
    for hop in rtnl.hops()? {
        if hop.route.link != link.index {
            taken.insert(hop.route.table);
        }
    }
    let mut table = 1;
    while taken.contains(&table) {
        table += 1;
    }
    Ok(table)
}

fn create(rtnl: &Rtnl, name: &str, table: u32) -> Result<Vrf> {
    if let Err(error) = rtnl.add_vrf(name, table) {
        if errno(&error) == Some(Errno::EOPNOTSUPP) {
            let problem = format!("{error}; load the kernel's module vrf");
            return Err(Error::new(Code::IO, problem));
        }
        return Err(error.into());
    }
    rtnl.vrf(name)?.ok_or_else(|| {
        let problem = format!("the VRF {name} vanished as it was made; try again");
        Error::new(Code::TRY_AGAIN, problem)
    })
}

/// If this fails, the interface is as it was.
fn join(node: &Node, pod: &Pod, snapshot: &Snapshot, vrf: &Vrf) -> Result<()> {
    let joined = move_into(node, pod, snapshot, vrf);
    if joined.is_err() {
        let mut errors = Errors::default();
        errors.note(pod.rtnl.leave_vrf(&snapshot.link));
        errors.note(snapshot.restore(node, pod, Route::MAIN_TABLE));
        node.warn_on_error(errors.finish());
    }
    joined
}

fn move_into(node: &Node, pod: &Pod, snapshot: &Snapshot, vrf: &Vrf) -> Result<()> {
    snapshot.prepare(pod)?;
    pod.rtnl.join_vrf(&snapshot.link, vrf)?;
    snapshot.restore(node, pod, vrf.table)
}

fn del(engine: Engine, call: &Call) -> Result<()> {
    routing::del(engine, call, RoutingPart::Vrf, |pod| {
        // With a bad `vrfname`, no ADD can have made anything.
        let name: Option<IfName> = call.nested(&["vrfname"]).unwrap_or_default();
        let link = pod.rtnl.link(&pod.ifname)?;
        Ok(Routing {
            link: link.map_or(0, |link| link.index),
            source_rules: Vec::new(),
            vrf: name.map(|name| name.to_string()),
        })
    })
}

/// The routes are the result's, which the interface's plugin looks for in the VRF's table.
fn check(_: Engine, call: &Call) -> Result<()> {
    let wanted = Wanted::read(call)?;
    call.required_previous()?;
    let pod = Pod::open(call)?;
    let name = &wanted.name;
    let Some(vrf) = pod.rtnl.vrf(name)?.filter(|vrf| vrf.link.up) else {
        let difference = format!("the pod's VRF {name} is missing or down");
        return Err(Error::mismatch(difference));
    };
    if let Some(table) = wanted.table
        && table != vrf.table
    {
        let difference = format!("the VRF {name} has the table {}, not {table}", vrf.table);
        return Err(Error::mismatch(difference));
    }
    if pod.interface()?.master != Some(vrf.link.index) {
        let difference = format!(
            "the pod's interface {} is not in the VRF {name}",
            pod.ifname
        );
        return Err(Error::mismatch(difference));
    }
    Ok(())
}

fn status(_: Engine, call: &Call) -> Result<()> {
    Wanted::read(call)?;
    Ok(())
}
