//! `ipvlan`: puts the pod on a master's LAN, behind the master's own MAC.

use cleat_cni::{Call, Error, Outcome, Result, json, text};
use cleat_engine::attach::in_pod::{self, Child, ChildKeys};
use cleat_engine::attach::{self, Ipam};
use cleat_engine::plugin::{Engine, Health, Plugin, Role};
use cleat_engine::record::Device;
use cleat_net::rtnl::{IpVlanMode, Kind};
use serde::Deserialize;

pub static PLUGIN: Plugin = Plugin {
    name: "ipvlan",
    role: Role::Interface(|device| in_pod::driver_of(device, KIND)),
    restored: false,
    keys: || [json::keys_of::<ChildKeys>(), json::keys_of::<Keys>()].concat(),
    health: Health::Device(|call| Ok(read(call)?.into_wanted())),
    add,
    del: |engine, call| attach::del(engine, call, &Device::of_kind(KIND)),
    check: |engine, call| read(call)?.check(engine, call),
    gc: |engine, call| attach::gc(engine, call, &Device::of_kind(KIND)),
    status,
};

/// The kernel's name for the link's kind.
const KIND: &str = "ipvlan";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    mode: String,
}

/// An earlier plugin of the list may have chosen the master and the addresses.
fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let mut child = read(call)?;
    let ipam = Ipam::read(engine, call)?;
    if let Some(previous) = call.previous()? {
        if child.keys.master.is_none() {
            child.keys.master = Some(master_in(&previous)?);
        }
        if ipam.is_none() && !previous.ips.is_empty() {
            child.given = Some(previous);
        }
    }
    if child.given.is_none() {
        in_pod::require_ipam(&ipam)?;
    }
    child.add(engine, call, &ipam)
}

fn status(engine: Engine, call: &Call) -> Result<()> {
    let child = read(call)?;
    if child.keys.master.is_none() {
        // An earlier plugin of the list may name the master.
        return attach::status(engine, call, None);
    }
    child.status(engine, call)
}

fn read(call: &Call) -> Result<Child> {
    let keys: Keys = call.typed()?;
    Child::read(call, Kind::Ipvlan(mode(&keys.mode)?))
}

fn master_in(previous: &Outcome) -> Result<String> {
    match previous.interfaces.as_slice() {
        [only] if !only.name.is_empty() => Ok(only.name.clone()),
        _ => {
            let problem =
                "missing, and prevResult does not list exactly one interface; name the link";
            Err(Error::config("master", problem))
        }
    }
}

fn mode(name: &str) -> Result<IpVlanMode> {
    match name {
        "" | "l2" => Ok(IpVlanMode::L2),
        "l3" => Ok(IpVlanMode::L3),
        "l3s" => Ok(IpVlanMode::L3S),
        other => {
            let problem = format!("{} is no mode; use l2, l3 or l3s", text::quoted(other));
            Err(Error::config("mode", problem))
        }
    }
}
