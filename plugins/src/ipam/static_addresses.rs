//! `static`: the addresses that the config or the runtime names.

use cleat_cni::{Call, Error, IpConfig, Result, json};
use cleat_engine::plugin::{Engine, Health, Plugin, Role, nothing};
use cleat_ipam::fixed;

pub static PLUGIN: Plugin = Plugin {
    name: "static",
    role: Role::Ipam,
    restored: false,
    keys: json::keys_of::<fixed::Keys>,
    health: Health::Nothing,
    add: |_, call| fixed::outcome(call),
    del: nothing,
    check,
    gc: nothing,
    status,
};

fn check(_: Engine, call: &Call) -> Result<()> {
    let previous = call.required_previous()?;
    for wanted in fixed::outcome(call)?.ips {
        if !previous.ips.iter().any(|found| fulfils(found, &wanted)) {
            return Err(Error::mismatch(format!(
                "the pod's result lacks {}, or has another gateway for it",
                wanted.address
            )));
        }
    }
    Ok(())
}

/// Where the config names no gateway, the interface plugin may have chosen one.
fn fulfils(found: &IpConfig, wanted: &IpConfig) -> bool {
    let has_the_gateway = wanted.gateway.is_none() || found.gateway == wanted.gateway;
    found.address == wanted.address && has_the_gateway
}

fn status(_: Engine, call: &Call) -> Result<()> {
    fixed::outcome(call)?;
    Ok(())
}
