//! `bridge`: a veth pair from the pod to a Linux bridge, which may also be the pod's gateway.

mod advertisements;
mod compare;
pub mod config;
mod device;
mod driver;
mod evidence;
mod former;
mod gateways;
mod port;
mod repair;
pub mod upkeep;
mod vlan;

use cleat_cni::{Call, Error, IpConfig, Outcome, Result, json};
use cleat_engine::attach::{self, Ipam, Plan, uplink, veth};
use cleat_engine::claims::Segment;
use cleat_engine::health::{self, LinkState, Subject};
use cleat_engine::plugin::{Engine, Health, Plugin, Role, Wanted};
use cleat_engine::record::Device;

use config::Keys;
use device::Wish;
use driver::Bridge;
pub use gateways::after_departure;

pub static PLUGIN: Plugin = Plugin {
    name: "bridge",
    role: Role::Interface(Bridge::driver_of),
    restored: false,
    keys: all_keys,
    health: Health::Device(|call| wanted(call).map(Some)),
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
    let driver = Bridge::new(keys, wish(call, mtu), pod_mac);

    let outcome = attach::add(engine, call, &driver, &ipam, &plan);
    let node = engine.node;
    match &outcome {
        Err(_) => _ = node.warn_on_error(driver.remove_bridge_if_created(node)),
        Ok(outcome) if driver.has_created_the_bridge() => {
            node.warn_on_error(take_back_detached_pods(engine, call, outcome));
        }
        Ok(_) => {}
    }
    outcome
}

/// The bridge may have been deleted under running pods. That is also how an operator gets rid of an
/// old subnet, so only the pods that have the new pod's gateways come back.
fn take_back_detached_pods(engine: Engine, call: &Call, new: &Outcome) -> Result<()> {
    let node = engine.node;
    for record in former::detached_pods(node, &config::name(call))? {
        let Some(subject) = Subject::of_record(node, &record)? else {
            continue;
        };
        let is_in_new = |old: &IpConfig| {
            let mut ips = new.ips.iter();
            ips.any(|ip| ip.gateway == old.gateway && ip.address.subnet() == old.address.subnet())
        };
        if subject.result.ips.iter().all(is_in_new) {
            node.warn_on_error(health::repair(engine, &subject));
        }
    }
    Ok(())
}

fn check(engine: Engine, call: &Call) -> Result<()> {
    let Wanted { driver, plan } = wanted(call)?;
    attach::check(engine, call, &*driver, &plan)
}

fn wanted(call: &Call) -> Result<Wanted> {
    let keys = Keys::read(call)?;
    let veth_keys = veth::Keys::read(call)?;
    let plan = plan(&keys, &veth_keys, uplink::Keys::read(call)?);
    let driver = Bridge::new(keys, wish(call, veth_keys.mtu()), None);
    Ok(Wanted::new(driver, plan))
}

fn wish(call: &Call, mtu: Option<u32>) -> Wish {
    Wish {
        mtu,
        mac: None,
        is_for_kubernetes: call.env.args.is_kubernetes(),
    }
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
