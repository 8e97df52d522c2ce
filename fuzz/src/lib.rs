//! Makes the call that a plugin would be given.

use cleat_cni::{Call, Environment, Result};
use serde_json::Value;

/// An ADD with this config and `CNI_ARGS`.
pub fn add(config: Value, args: &str) -> Result<Call> {
    let environment = Environment::read(|name| {
        Some(match name {
            "CNI_COMMAND" => "ADD".into(),
            "CNI_CONTAINERID" => "web".into(),
            "CNI_NETNS" => "/run/netns/web".into(),
            "CNI_IFNAME" => "eth0".into(),
            "CNI_PATH" => "/opt/cni/bin".into(),
            "CNI_ARGS" => args.into(),
            _ => return None,
        })
    });
    Call::new(environment?, config)
}
