//! The subnets and lists of these tests.

use cleat_conformance::Pod;
use cleat_conformance::lists::{self, Patch};
use serde_json::{Value, json};

/// Small ranges: each has [`SMALL`] addresses for pods.
pub const SMALL_V4: &str = "10.1.0.0/29";
pub const SMALL_V6: &str = "fd00:1::/125";
pub const SMALL_DUAL: &str = "10.1.0.0/29 fd00:1::/125";
pub const SMALL: usize = 5;

/// Roomy subnets, for tests that are not about a full range.
pub const WIDE: &str = lists::DUAL;
pub const OTHER: &str = "10.2.0.0/24 fd00:2::/64";

/// host-local with `size` addresses in each subnet, from the one that ends in 2.
pub fn ipam(subnets: &str, size: usize) -> Value {
    let mut ranges = vec![];
    for subnet in subnets.split(' ') {
        let last = format!("{}{}", stem(subnet), size + 1);
        ranges.push(json!([{"subnet": subnet, "rangeEnd": last}]));
    }
    json!({"type": "host-local", "ranges": ranges})
}

/// The text that a subnet's addresses begin with: `10.1.0.` or `fd00:1::`.
pub fn stem(subnet: &str) -> &str {
    let (address, _) = subnet
        .split_once('/')
        .expect("a subnet has a prefix length");
    address.trim_end_matches('0')
}

/// bridge and portmap, with `size` addresses in each subnet.
pub fn sized(subnets: &str, size: usize) -> Value {
    bridged_with(subnets, json!({"ipam": ipam(subnets, size)}))
}

/// bridge, with these keys changed, and portmap.
pub fn bridged_with(subnets: &str, keys: Value) -> Value {
    lists::of([lists::bridge(subnets).with(keys), lists::portmap()])
}

/// The network `second`, on a bridge of its own, with these portmap keys. It sets no default route.
pub fn second_network(portmap_keys: Value) -> Value {
    let bridge_keys = json!({"bridge": "cni1", "isDefaultGateway": false, "isGateway": true});
    let bridge = lists::bridge(OTHER).with(bridge_keys);
    let portmap = lists::portmap().with(portmap_keys);
    lists::of([bridge, portmap]).with(json!({"name": "second"}))
}

/// The keys of a GC that keeps these pods.
pub fn keeping<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Value {
    let mut valid = vec![];
    for pod in pods {
        valid.push(json!({"containerID": pod.container_id, "ifname": pod.ifname}));
    }
    json!({"cni.dev/valid-attachments": valid})
}
