//! The flannel plugin's keys, and the delegate's config that follows from them.

use std::path::{Path, PathBuf};

use cleat_cni::{Call, Error, Result, Route, json};
use cleat_engine::node::settings;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::subnet_env::{self, SubnetEnv};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Keys {
    subnet_file: Option<PathBuf>,
    pub(super) data_dir: Option<PathBuf>,
    delegate: Map<String, Value>,
    ipam: Map<String, Value>,
}

/// The config that an ADD would now give to the delegate.
pub fn delegated_config(call: &Call) -> Result<Value> {
    let keys: Keys = call.typed()?;
    for key in keys.delegate.keys() {
        if key.eq_ignore_ascii_case("name") || key.eq_ignore_ascii_case("ipam") {
            let problem = "is set by flannel; move it to the top of the plugin's config";
            return Err(Error::config(&format!("delegate.{key}"), problem));
        }
    }
    // Bad routes are reported here, under the key at which the operator wrote them.
    call.nested::<Vec<Route>>(&["ipam", "routes"])?;
    Ok(keys.for_delegate(call, Some(&keys.subnet_env()?)))
}

/// As much of the delegate's config as can be known now. Without subnet.env it has no ranges, which
/// is enough for DEL and GC.
pub fn best_known_config(call: &Call) -> Value {
    let keys: Keys = call.typed().unwrap_or_default();
    keys.for_delegate(call, keys.subnet_env().ok().as_ref())
}

impl Keys {
    fn subnet_env(&self) -> Result<SubnetEnv> {
        let default = Path::new(subnet_env::DEFAULT_PATH);
        SubnetEnv::read(self.subnet_file.as_deref().unwrap_or(default))
    }

    fn for_delegate(&self, call: &Call, env: Option<&SubnetEnv>) -> Value {
        let mut config = self.delegate.clone();
        set_unless_given(&mut config, "type", "bridge");
        if value_of(&config, "type").is_some_and(|name| name == "bridge") {
            set_unless_given(&mut config, "isGateway", true);
        }
        if let Some(env) = env {
            set_unless_given(&mut config, "ipMasq", !env.masquerades);
            set_unless_given(&mut config, "mtu", env.mtu);
        }
        json::set(&mut config, "name", &*call.network);
        json::set(&mut config, "ipam", self.ipam_for_delegate(env));
        for key in ["cniVersion", "runtimeConfig", settings::CONFIG_KEY] {
            if let Some(value) = json::get(&call.config, key) {
                json::set(&mut config, key, value.clone());
            }
        }
        config.into()
    }

    /// Pods get an address in each of the node's subnets, and a route to each cluster network.
    fn ipam_for_delegate(&self, env: Option<&SubnetEnv>) -> Map<String, Value> {
        let mut ipam = self.ipam.clone();
        set_unless_given(&mut ipam, "type", "host-local");
        let Some(env) = env else {
            return ipam;
        };
        let given_routes = value_of(&ipam, "routes").and_then(Value::as_array);
        let mut routes = given_routes.cloned().unwrap_or_default();
        for network in &env.networks {
            routes.push(json!({ "dst": network }));
        }
        json::set(&mut ipam, "routes", routes);

        let mut ranges = Vec::new();
        for subnet in &env.subnets {
            ranges.push(json!([{ "subnet": subnet }]));
        }
        json::set(&mut ipam, "ranges", ranges);
        ipam
    }
}

/// The value of `key`, in any letter case.
fn value_of<'a>(object: &'a Map<String, Value>, key: &str) -> Option<&'a Value> {
    let mut entries = object.iter();
    let (_, value) = entries.find(|(given, _)| given.eq_ignore_ascii_case(key))?;
    Some(value)
}

fn set_unless_given(object: &mut Map<String, Value>, key: &str, value: impl Into<Value>) {
    if value_of(object, key).is_none() {
        object.insert(key.into(), value.into());
    }
}
