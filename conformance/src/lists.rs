//! Builds the configs that tests start from.

use serde_json::{Map, Value, json};

/// The subnets of most tests: the gateways are `10.1.0.1` and `fd00:1::1`.
pub const V4: &str = "10.1.0.0/24";
pub const DUAL: &str = "10.1.0.0/24 fd00:1::/64";

/// Every plugin of the suite.
pub const PLUGINS: [&str; 19] = [
    "bandwidth",
    "bridge",
    "dhcp",
    "dummy",
    "firewall",
    "flannel",
    "host-device",
    "host-local",
    "ipvlan",
    "loopback",
    "macvlan",
    "portmap",
    "ptp",
    "sbr",
    "static",
    "tap",
    "tuning",
    "vlan",
    "vrf",
];

/// Those that any call puts back.
pub const RESTORED: [&str; 7] = [
    "bandwidth",
    "firewall",
    "loopback",
    "portmap",
    "sbr",
    "tuning",
    "vrf",
];

/// The network `testnet` at CNI 1.0.0, which the packaged reference also speaks.
pub fn of(plugins: impl IntoIterator<Item = Value>) -> Value {
    let plugins: Value = plugins.into_iter().collect();
    json!({"cniVersion": "1.0.0", "name": "testnet", "plugins": plugins})
}

/// A plugin's config as it gets it from a runtime, for a single call.
pub fn single(plugin: Value) -> Value {
    json!({"cniVersion": "1.0.0", "name": "testnet"}).with(plugin)
}

/// [`bridge`] and [`portmap`].
pub fn bridged(subnets: &str) -> Value {
    of([bridge(subnets), portmap()])
}

/// The bridge `cni0` as default gateway, with masquerade and hairpin.
pub fn bridge(subnets: &str) -> Value {
    json!({
        "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "ipMasq": true,
        "hairpinMode": true, "ipam": host_local(subnets),
    })
}

/// A routed veth with a default route in each family of `subnets`.
pub fn ptp(subnets: &str) -> Value {
    let mut routes = vec![];
    for subnet in subnets.split_whitespace() {
        let default = if subnet.contains(':') {
            "::/0"
        } else {
            "0.0.0.0/0"
        };
        routes.push(json!({"dst": default}));
    }
    let ipam = host_local(subnets).with(json!({"routes": routes}));
    json!({"type": "ptp", "ipam": ipam})
}

/// One range set for each of the subnets, which are separated by spaces.
pub fn host_local(subnets: &str) -> Value {
    let ranges = subnets
        .split_whitespace()
        .map(|subnet| json!([{"subnet": subnet}]));
    json!({"type": "host-local", "ranges": ranges.collect::<Value>()})
}

pub fn portmap() -> Value {
    json!({"type": "portmap", "capabilities": {"portMappings": true}})
}

/// Changes a config in passing.
pub trait Patch {
    /// Applies a JSON merge patch (RFC 7386): objects merge, and null removes a key.
    #[must_use]
    fn with(self, patch: Value) -> Value;

    /// Sets `cniVersion`.
    #[must_use]
    fn at_version(self, version: &str) -> Value
    where
        Self: Sized,
    {
        self.with(json!({"cniVersion": version}))
    }
}

impl Patch for Value {
    fn with(self, patch: Value) -> Value {
        let Value::Object(changes) = patch else {
            return patch;
        };
        let mut merged = match self {
            Value::Object(keys) => keys,
            _ => Map::new(),
        };
        for (key, change) in changes {
            let old = merged.remove(&key).unwrap_or_default();
            if !change.is_null() {
                merged.insert(key, old.with(change));
            }
        }
        merged.into()
    }
}
