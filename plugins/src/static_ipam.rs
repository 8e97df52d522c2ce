//! `static`: the addresses that the config or the runtime names.

use cleat_cni::{Call, Error, Result, json};
use cleat_ipam::fixed;

use crate::{Node, Plugin, nothing};

pub static PLUGIN: Plugin = Plugin {
    name: "static",
    restored: false,
    keys: json::keys_of::<fixed::Keys>,
    add: |_, call| fixed::outcome(call),
    del: nothing,
    check,
    gc: nothing,
    status: |_, call| fixed::outcome(call).map(drop),
};

fn check(_: &Node, call: &Call) -> Result<()> {
    let previous = call.required_previous()?;
    for wanted in fixed::outcome(call)?.ips {
        let matches = |found: &cleat_cni::IpConfig| {
            found.address == wanted.address
                && (wanted.gateway.is_none() || found.gateway == wanted.gateway)
        };
        if !previous.ips.iter().any(matches) {
            return Err(Error::mismatch(format!(
                "the pod's result lacks {}, or has another gateway for it",
                wanted.address
            )));
        }
    }
    Ok(())
}
