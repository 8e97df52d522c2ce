//! The lists that distributions ship, with sample subnets, and what they need on the node.

use cleat_conformance::flannel::SUBNET_FILE;
use cleat_conformance::{Network, Node};
use serde_json::Value;

pub const SUBNET_ENV: &str = include_str!("../../fixtures/subnet.env");

/// The list in `fixtures/NAME.conflist`.
macro_rules! shipped {
    ($name:literal) => {
        serde_json::from_str::<serde_json::Value>(include_str!(concat!(
            "../../fixtures/",
            $name,
            ".conflist"
        )))
        .unwrap()
    };
}
pub(crate) use shipped;

/// A runtime for a shipped list, on a node that has its usual tools and a started flanneld.
pub fn runtime(node: &Node, list: Value) -> Network {
    node.write(SUBNET_FILE, SUBNET_ENV);
    node.network(list).with_tools()
}
