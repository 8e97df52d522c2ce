//! The static IPAM: addresses come from the config or the runtime, and nothing is stored.

use std::net::IpAddr;

use cleat_cni::{Args, Call, Cidr, Dns, Error, IpConfig, Outcome, Result, Route};
use serde::Deserialize;

use crate::{families, requested};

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

/// The result of an ADD.
///
/// The addresses in `CNI_ARGS` are added to those of `ipam.addresses`. `args.cni.ips` replaces
/// both, and `runtimeConfig.ips` replaces all three.
pub fn outcome(call: &Call) -> Result<Outcome> {
    let config: Config = call.typed()?;
    let Some(keys) = config.ipam else {
        return Err(Error::config("ipam", "missing; give it addresses"));
    };

    let mut ips = Vec::new();
    for given in keys.addresses {
        ips.push(IpConfig {
            interface: None,
            address: given.address,
            gateway: given.gateway,
        });
    }
    ips.extend(from_cni_args(&call.env.args)?);

    let requested = requested::InConfig::read(call)?;
    if !requested.runtime_config.is_empty() {
        ips = without_gateways(requested.runtime_config);
    } else if !requested.args.is_empty() {
        ips = without_gateways(requested.args);
    }

    let addresses: Vec<Cidr> = ips.iter().map(|ip| ip.address).collect();
    families::check_fit_in_result(call.version, "ipam.addresses", &addresses)?;
    Ok(Outcome {
        interfaces: Vec::new(),
        ips,
        routes: keys.routes,
        dns: keys.dns,
    })
}

/// The addresses under `IP`, each with the last `GATEWAY` that lies in its subnet.
fn from_cni_args(args: &Args) -> Result<Vec<IpConfig>> {
    let mut ips = without_gateways(args.list("IP")?);
    for gateway in args.list("GATEWAY")? {
        for ip in &mut ips {
            if ip.address.contains(gateway) {
                ip.gateway = Some(gateway);
            }
        }
    }
    Ok(ips)
}

fn without_gateways(addresses: Vec<Cidr>) -> Vec<IpConfig> {
    addresses
        .into_iter()
        .map(|address| IpConfig {
            interface: None,
            address,
            gateway: None,
        })
        .collect()
}
