//! `macvlan`: puts the pod on a master's LAN, with a MAC of its own.

use cleat_cni::{Call, Error, Mac, Outcome, Result, json, text};
use cleat_engine::attach::in_pod::{self, Child, ChildKeys};
use cleat_engine::attach::mac::{self, Source};
use cleat_engine::attach::{self, Ipam};
use cleat_engine::plugin::{Engine, Health, Plugin, Role};
use cleat_engine::record::Device;
use cleat_net::rtnl::{Kind, MacVlanMode};
use serde::Deserialize;

pub static PLUGIN: Plugin = Plugin {
    name: "macvlan",
    role: Role::Interface(|device| in_pod::driver_of(device, KIND)),
    restored: false,
    keys: || [json::keys_of::<ChildKeys>(), json::keys_of::<Keys>()].concat(),
    health: Health::Device(|call| Ok(read(call)?.into_wanted())),
    add,
    del: |engine, call| attach::del(engine, call, &Device::of_kind(KIND)),
    check: |engine, call| read(call)?.check(engine, call),
    gc: |engine, call| attach::gc(engine, call, &Device::of_kind(KIND)),
    status: |engine, call| read(call)?.status(engine, call),
};

/// The kernel's name for the link's kind.
const KIND: &str = "macvlan";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    mode: String,
    mac: Option<Mac>,
    bcqueuelen: u32,
}

fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let child = read(call)?;
    child.add(engine, call, &Ipam::read(engine, call)?)
}

fn read(call: &Call) -> Result<Child> {
    let keys: Keys = call.typed()?;
    let mut child = Child::read(call, Kind::Macvlan(mode(&keys.mode)?))?;
    let requested = mac::requested(call, &[Source::RuntimeConfig, Source::Environment])?;
    child.mac = requested.or(keys.mac);
    child.broadcast_queue = Some(keys.bcqueuelen).filter(|length| *length != 0);
    Ok(child)
}

fn mode(name: &str) -> Result<MacVlanMode> {
    match name {
        "" | "bridge" => Ok(MacVlanMode::Bridge),
        "private" => Ok(MacVlanMode::Private),
        "vepa" => Ok(MacVlanMode::Vepa),
        "passthru" => Ok(MacVlanMode::Passthrough),
        other => {
            let other = text::quoted(other);
            let problem = format!("{other} is no mode; use bridge, private, vepa or passthru");
            Err(Error::config("mode", problem))
        }
    }
}
