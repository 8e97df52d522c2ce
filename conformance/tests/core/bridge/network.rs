//! The network that the tests of the bridge plugin start from.

use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Network, Node};
use serde_json::{Value, json};

/// A bridge with an IPAM and otherwise only these keys.
pub fn bridge(node: &Node, subnets: &str, keys: Value) -> Network {
    node.network(lists::of([
        json!({"type": "bridge", "ipam": lists::host_local(subnets)}).with(keys),
    ]))
}
