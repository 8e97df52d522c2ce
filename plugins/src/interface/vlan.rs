//! `vlan`: gives the pod one VLAN of a master.

use cleat_cni::{Call, Error, Outcome, Result, json};
use cleat_engine::attach::in_pod::{self, Child, ChildKeys};
use cleat_engine::attach::{self, Ipam};
use cleat_engine::plugin::{Engine, Health, Plugin, Role};
use cleat_engine::record::Device;
use cleat_net::rtnl::Kind;
use serde::Deserialize;

pub static PLUGIN: Plugin = Plugin {
    name: "vlan",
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
const KIND: &str = "vlan";
const HIGHEST_ID: u16 = 4094;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Keys {
    vlan_id: i64,
}

fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let child = read(call)?;
    let ipam = Ipam::read(engine, call)?;
    in_pod::require_ipam(&ipam)?;
    child.add(engine, call, &ipam)
}

fn read(call: &Call) -> Result<Child> {
    let Keys { vlan_id } = call.typed()?;
    let Some(id) = u16::try_from(vlan_id).ok().filter(|id| *id <= HIGHEST_ID) else {
        let problem = format!("{vlan_id} is out of range; use 0 to {HIGHEST_ID}");
        return Err(Error::config("vlanId", problem));
    };
    let child = Child::read(call, Kind::Vlan(id))?;
    if child.keys.master.is_none() {
        let problem = "missing; name the link that carries the VLAN";
        return Err(Error::config("master", problem));
    }
    Ok(child)
}
