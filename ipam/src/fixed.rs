//! The static IPAM: addresses come from the config or the runtime, and nothing is stored.

use std::net::IpAddr;

use cleat_cni::{Call, Cidr, Dns, Error, IpConfig, Outcome, Result, Route};
use serde::Deserialize;

use crate::config::{one_per_family_in_old_versions, requested_in_config};

#[derive(Deserialize)]
struct Config {
    ipam: Option<Keys>,
}

/// The keys under `ipam`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Keys {
    addresses: Vec<Address>,
    routes: Vec<Route>,
    dns: Dns,
}

#[derive(Deserialize)]
struct Address {
    address: Cidr,
    gateway: Option<IpAddr>,
}

/// `CNI_ARGS` adds to the config's addresses; `args.cni.ips` replaces those, and `runtimeConfig.ips` all.
pub fn outcome(call: &Call) -> Result<Outcome> {
    let keys = call
        .typed::<Config>()?
        .ipam
        .ok_or_else(|| Error::config("ipam", "missing; give it addresses"))?;
    let bare = |address| IpConfig {
        interface: None,
        address,
        gateway: None,
    };
    let mut ips: Vec<_> = keys
        .addresses
        .iter()
        .map(|given| IpConfig {
            gateway: given.gateway,
            ..bare(given.address)
        })
        .collect();
    let from_environment = ips.len();
    ips.extend(call.env.args.list("IP")?.into_iter().map(bare));
    for gateway in call.env.args.list("GATEWAY")? {
        ips[from_environment..]
            .iter_mut()
            .filter(|ip| ip.address.contains(gateway))
            .for_each(|ip| ip.gateway = Some(gateway));
    }
    if let Some(replacement) = requested_in_config(call)?
        .into_iter()
        .rfind(|list| !list.is_empty())
    {
        ips = replacement.into_iter().map(bare).collect();
    }
    one_per_family_in_old_versions(
        call.version,
        "ipam.addresses",
        ips.iter().map(|ip| ip.address),
    )?;
    Ok(Outcome {
        interfaces: Vec::new(),
        ips,
        routes: keys.routes,
        dns: keys.dns,
    })
}
