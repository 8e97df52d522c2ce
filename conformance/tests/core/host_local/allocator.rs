//! Runs host-local with no interface plugin in front of it.

use cleat_conformance::lists::{self, Patch};
use cleat_conformance::paths::STORE;
use cleat_conformance::{Network, Node, Pod};
use serde_json::{Value, json};

/// host-local on its own. Its callers share one live namespace, and differ in their IDs.
pub struct Allocator {
    pub node: Node,
    pub network: Network,
    pub pod: Pod,
}

impl Allocator {
    pub fn new(ipam: Value) -> Self {
        Self::with_keys(ipam, json!({}))
    }

    pub fn with_keys(ipam: Value, keys: Value) -> Self {
        let node = Node::boot();
        let capabilities = json!({"ips": true, "ipRanges": true});
        let plugin =
            json!({"type": "host-local", "capabilities": capabilities, "ipam": ipam}).with(keys);
        Self {
            network: node.network(lists::of([plugin])),
            pod: node.pod("pod"),
            node,
        }
    }

    /// Adds the container `id`, and returns its CIDRs, separated by spaces.
    #[track_caller]
    pub fn take(&self, id: &str) -> String {
        self.network
            .add(&self.pod.with_id(id))
            .unwrap()
            .cidrs()
            .join(" ")
    }

    pub fn release(&self, id: &str) {
        self.network.del(&self.pod.with_id(id)).unwrap();
    }

    /// Takes addresses until the range, which must be small, is full.
    #[track_caller]
    pub fn exhaust(&self) -> Vec<String> {
        const MOST_ADDRESSES: usize = 20;
        let mut taken = vec![];
        for number in 0..MOST_ADDRESSES {
            let filler = self.pod.with_id(&format!("filler{number}"));
            match self.network.add(&filler) {
                Ok(added) => taken.push(added.addresses()[0].to_string()),
                Err(failure) => {
                    failure.assert_is(101, "no IP addresses available");
                    return taken;
                }
            }
        }
        panic!("the range is not full after {taken:?}");
    }

    pub fn write_store(&self, name: &str, text: &str) {
        self.node.write(format!("{STORE}/{name}"), text);
    }

    pub fn leases(&self) -> Vec<String> {
        self.node
            .leases("testnet")
            .iter()
            .map(ToString::to_string)
            .collect()
    }
}
