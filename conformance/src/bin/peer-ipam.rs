//! A third party's IPAM plugin, on the `cni-plugin` crate, which shares no code with Cleat.
//!
//! It hands out the `ips` and `routes` of its config, and appends each call to the file `journal`.
//! It fails the verb named in `refuse`.

use std::error::Error;
use std::fs::OpenOptions;
use std::io::Write;

use cni_plugin::Cni;
use cni_plugin::reply::{ErrorReply, IpamSuccessReply, reply};
use serde_json::{from_value, json};

/// A code of this plugin's own, so that a test can tell that it was passed on.
const POOL_IS_CLOSED: i32 = 111;

fn main() -> Result<(), Box<dyn Error>> {
    let (verb, container_id, ifname, config) = match Cni::load() {
        Cni::Add {
            container_id,
            ifname,
            config,
            ..
        } => ("ADD", container_id, ifname, config),
        Cni::Check {
            container_id,
            ifname,
            config,
            ..
        } => ("CHECK", container_id, ifname, config),
        Cni::Del {
            container_id,
            ifname,
            config,
            ..
        } => ("DEL", container_id, ifname, config),
        Cni::Version(_) => return Ok(()),
    };
    let keys = json!(config.ipam.ok_or("the config has no ipam")?.specific);
    let journal = keys["journal"]
        .as_str()
        .ok_or("the config has no ipam.journal")?;
    let mut journal = OpenOptions::new().create(true).append(true).open(journal)?;
    writeln!(journal, "{verb} {} {container_id} {ifname}", config.name)?;

    let cni_version = config.cni_version;
    if keys["refuse"] == verb {
        reply(ErrorReply {
            cni_version,
            code: POOL_IS_CLOSED,
            msg: "the pool is closed",
            details: "ask later".into(),
        });
    }
    if verb == "ADD" {
        reply(IpamSuccessReply {
            cni_version,
            ips: from_value(keys["ips"].clone())?,
            routes: from_value(keys["routes"].clone())?,
            dns: Default::default(),
            specific: Default::default(),
        });
    }
    Ok(())
}
