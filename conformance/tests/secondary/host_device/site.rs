//! A node whose card has settings of the admin's, on a LAN with a router.

use std::ops::Deref;

use cleat_conformance::lan::MASTER;
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Host, Network, Node, Pod};
use serde_json::{Value, json};

pub const CARD: &str = MASTER;
pub const V4: &str = "10.2.0.0/24";
pub const DUAL: &str = "10.2.0.0/24 fd00:2::/64";

pub struct Site {
    node: Node,
    pub router: Host,
    /// The card before any pod had it.
    pub before: Value,
}

impl Site {
    pub fn new() -> Self {
        let node = Node::boot();
        let router = node.lan(DUAL);
        node.run(&format!("ip link set {CARD} mtu 1400 alias rack-4"));
        Self {
            before: state_of(&node, CARD),
            node,
            router,
        }
    }

    /// A network with [`host_device`], changed by `keys`.
    pub fn network(&self, keys: Value) -> Network {
        self.list(lists::of([host_device().with(keys)]))
    }

    pub fn list(&self, list: Value) -> Network {
        self.node.network(list)
    }

    /// A pod whose interface is `net1`.
    pub fn pod(&self, name: &str) -> Pod {
        self.node.pod(name).with_ifname("net1")
    }

    /// The card is back as it was, and nothing else is left.
    #[track_caller]
    pub fn assert_restored(&self) {
        assert_eq!(state_of(self, CARD), self.before);
        self.assert_clean();
    }
}

impl Deref for Site {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

/// Its range has one address, so a lease that is left fails the next pod.
pub fn host_device() -> Value {
    let range = json!({"subnet": V4, "rangeStart": "10.2.0.2", "rangeEnd": "10.2.0.2"});
    let ipam = json!({"type": "host-local", "ranges": [[range]]});
    json!({"type": "host-device", "device": CARD, "ipam": ipam})
}

/// What a card must have again after its pod.
#[track_caller]
pub fn state_of(host: &Host, name: &str) -> Value {
    let link = &host.list(&format!("ip -j address show dev {name}"))[0];
    let addresses = link["addr_info"].as_array().unwrap().iter();
    let global: Vec<&Value> = addresses.filter(|one| one["scope"] == "global").collect();
    json!({
        "alias": host.link(name)["ifalias"], "altnames": link["altnames"], "mac": link["address"],
        "mtu": link["mtu"], "up": link["flags"].as_array().unwrap().contains(&"UP".into()),
        "addresses": global,
    })
}

/// Changes what a pod with NET_ADMIN may change, but for the name and the alias.
pub fn misuse(pod: &Pod) {
    let name = &pod.ifname;
    pod.run(&format!(
        "ip link set {name} mtu 1300 address 02:00:00:00:00:99"
    ));
}
