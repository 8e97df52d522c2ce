//! What flannel's DaemonSet and daemon put on a node.

use serde_json::{Value, json};

use crate::lists;
use crate::node::Node;

/// The cluster's network, from which each node gets a subnet.
pub const NETWORK: &str = "10.2.0.0/16";

/// The file in which flanneld writes the node's subnet.
pub const SUBNET_FILE: &str = "/run/flannel/subnet.env";

/// The name of flanneld's vxlan link.
pub const LINK: &str = "flannel.1";

/// The list that flannel's manifest ships.
pub fn list() -> Value {
    let delegate = json!({"hairpinMode": true, "isDefaultGateway": true});
    let flannel = json!({"type": "flannel", "delegate": delegate});
    json!({"cniVersion": "0.3.1", "name": "cbr0", "plugins": [flannel, lists::portmap()]})
}

/// Gives the node a subnet, which is named by its gateway: `10.2.1.1/24`.
pub fn lease(node: &Node, subnet: &str) {
    let text = format!(
        "FLANNEL_NETWORK={NETWORK}\nFLANNEL_SUBNET={subnet}\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n"
    );
    node.write(SUBNET_FILE, &text);
}
