//! What flannel's DaemonSet and daemon put on a node.

use cleat_conformance::Node;
use serde_json::{Value, json};

pub const NETWORK: &str = "10.2.0.0/16";

/// The list that flannel's manifest ships.
pub fn list() -> Value {
    json!({"cniVersion": "0.3.1", "name": "cbr0", "plugins": [
        {"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}},
        {"type": "portmap", "capabilities": {"portMappings": true}},
    ]})
}

/// Gives the node a subnet, named by its gateway: `10.2.1.1/24`.
pub fn lease(node: &Node, subnet: &str) {
    let text = format!(
        "FLANNEL_NETWORK={NETWORK}\nFLANNEL_SUBNET={subnet}\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n"
    );
    node.write("/run/flannel/subnet.env", &text);
}
