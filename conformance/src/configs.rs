//! The subnets and lists of a [`Scene`](crate::scene::Scene).

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::lists::{self, Patch};
use crate::pod::Pod;

/// Small ranges: each has [`SMALL`] addresses for pods.
pub const SMALL_V4: &str = "10.1.0.0/29";
pub const SMALL_V6: &str = "fd00:1::/125";
pub const SMALL_DUAL: &str = "10.1.0.0/29 fd00:1::/125";
pub const SMALL: usize = 5;

/// Roomy subnets, for tests that are not about a full range.
pub const WIDE: &str = lists::DUAL;
pub const OTHER: &str = "10.2.0.0/24 fd00:2::/64";

/// A small range in each family, which no test that runs beside this one has. Through /proc a plugin
/// sees other tests' pods too, and would keep an address that one of them holds.
pub fn own_subnets() -> String {
    const SECOND_OCTETS: usize = 100;
    const THIRD_OCTETS: usize = 250;
    static SERIAL: AtomicUsize = AtomicUsize::new(0);
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
    let second = 128 + serial / THIRD_OCTETS % SECOND_OCTETS;
    let third = 1 + serial % THIRD_OCTETS;
    format!("10.{second}.{third}.0/29 fd00:{second}:{third}::/125")
}

/// [`own_subnets`] for IPv4 alone, and for IPv6 alone.
pub fn each_family() -> Vec<String> {
    own_subnets().split(' ').map(String::from).collect()
}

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

/// ptp with masquerade, and portmap, with `size` addresses in each subnet.
pub fn routed(subnets: &str, size: usize) -> Value {
    let keys = json!({"ipMasq": true, "ipam": ipam(subnets, size)});
    lists::of([lists::ptp(subnets).with(keys), lists::portmap()])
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
