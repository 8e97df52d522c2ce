//! `bridge`: a veth pair from the pod to a Linux bridge, which may also be the pod's gateway.

mod advertisements;
mod compare;
pub mod config;
mod device;
mod driver;
mod evidence;
mod gateways;
pub mod upkeep;
mod vlan;

use cleat_cni::{Call, Error, Outcome, Result, json};
use cleat_engine::attach::{self, Ipam, Plan, uplink, veth};
use cleat_engine::claims::Segment;
use cleat_engine::health::LinkState;
use cleat_engine::plugin::{Engine, Plugin, Role};
use cleat_engine::record::Device;

use config::Keys;
use driver::Bridge;
pub use gateways::after_departure;

pub static PLUGIN: Plugin = Plugin {
    name: "bridge",
    role: Role::Interface(Bridge::driver_of),
    restored: false,
    keys: all_keys,
    add,
    del: |engine, call| attach::del(engine, call, &device_named_in(call)),
    check,
    gc: |engine, call| attach::gc(engine, call, &device_named_in(call)),
    status,
};

fn all_keys() -> Vec<&'static str> {
    let mut keys = json::keys_of::<Keys>();
    keys.extend(json::keys_of::<veth::Keys>());
    keys.extend(json::keys_of::<uplink::Keys>());
    keys
}

fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let keys = Keys::read(call)?;
    let pod_mac = config::requested_mac(call)?;
    let ipam = Ipam::read(engine, call)?;
    if keys.disable_container_interface && !ipam.is_none() {
        let problem = "cannot be used with ipam; remove one of them";
        return Err(Error::config("disableContainerInterface", problem));
    }
    let veth_keys = veth::Keys::read(call)?;
    let uplink_keys = uplink::Keys::read(call)?;
    let mtu = uplink_keys.mtu(engine.node, veth_keys.mtu())?;
    let plan = plan(&keys, &veth_keys, uplink_keys);
    let driver = Bridge::new(keys, mtu, pod_mac);

    let outcome = attach::add(engine, call, &driver, &ipam, &plan);
    if outcome.is_err() {
        let node = engine.node;
        node.warn_on_error(driver.remove_bridge_if_created(node));
    }
    outcome
}

fn check(engine: Engine, call: &Call) -> Result<()> {
    let keys = Keys::read(call)?;
    let veth_keys = veth::Keys::read(call)?;
    let plan = plan(&keys, &veth_keys, uplink::Keys::read(call)?);
    let driver = Bridge::new(keys, veth_keys.mtu(), None);
    attach::check(engine, call, &driver, &plan)
}

fn plan(keys: &Keys, veth_keys: &veth::Keys, uplink_keys: uplink::Keys) -> Plan {
    let mut plan = veth_keys.plan();
    plan.unmasqueraded = uplink_keys.ip_masq_exclude;
    plan.spoof_guard = keys.macspoofchk;
    if keys.disable_container_interface {
        plan.link_state = LinkState::LeftToThePod;
    }
    plan
}

fn status(engine: Engine, call: &Call) -> Result<()> {
    let keys = Keys::read(call)?;
    veth::Keys::read(call)?;
    uplink::Keys::read(call)?;
    let rtnl = engine.node.rtnl()?;
    let bridge = rtnl.link(keys.name())?;
    let gateway_link = rtnl.link(&keys.gateway_link())?;
    let segment = Segment {
        // No link has the highest index, so a missing bridge has no claims.
        bridge: bridge.map_or(u32::MAX, |bridge| bridge.index),
        vlan: keys.vlan,
        node_link: gateway_link.map_or(0, |link| link.index),
    };
    attach::status(engine, call, Some(segment))
}

/// For DEL and GC, which no key but the bridge's name may stop.
fn device_named_in(call: &Call) -> Device {
    let bridge = config::name(call);
    Device::BridgedVeth {
        gateway_link: bridge.clone(),
        bridge,
    }
}
