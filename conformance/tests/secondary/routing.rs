//! What the tests of sbr and vrf share: a pod with two interfaces, and a view of all its routing.

use cleat_conformance::lan::MASTER;
use cleat_conformance::lists::{self, DUAL, Patch};
use cleat_conformance::{Host, Network, Node, Pod};
use serde_json::{Value, json};

/// The subnets of the second interface. Its first pod gets the addresses that end in 2.
pub const SECOND: &str = "10.2.0.0/24 fd00:2::/64";
pub const SECOND_IPS: [&str; 2] = ["10.2.0.2", "fd00:2::2"];

/// A pod whose `eth0` has a default route in each family, as the cluster's network gives it.
pub struct TwoNetworks {
    pub node: Node,
    first: Network,
    /// The pod, with the interface name `net1`.
    pub pod: Pod,
    /// The pod's routing while it has only `eth0`.
    pub alone: Vec<String>,
}

impl TwoNetworks {
    pub fn new() -> Self {
        let node = Node::boot();
        let bridge = lists::bridge(DUAL).with(json!({"ipMasq": null}));
        let first = node.network(lists::of([bridge]));
        let pod = node.pod("pod");
        first.start(&pod);
        Self {
            alone: routing_of(&pod),
            pod: pod.with_ifname("net1"),
            node,
            first,
        }
    }

    /// The network `second`, with these plugins.
    pub fn second(&self, plugins: impl IntoIterator<Item = Value>) -> Network {
        let list = lists::of(plugins).with(json!({"name": "second"}));
        self.node.network(list)
    }

    /// Runs the reference's file for the first plugin and its IPAM, and the others under test.
    pub fn behind_reference(&self, network: &Network) -> Network {
        let first = network.list()["plugins"][0]["type"].as_str().unwrap();
        let files = [first, "host-local"];
        let dir = self.node.copy_reference_plugins("reference", &files);
        network.with_path(&[&dir, self.node.plugin_dir()])
    }

    /// Nothing of the second network is left in the pod or on the node, and `eth0` is as it was.
    #[track_caller]
    pub fn assert_only_eth0_is_left(&self) {
        assert_eq!(routing_of(&self.pod), self.alone);
        assert!(self.pod.link("net1").is_null());
        assert_eq!(self.pod.links_of_kind("vrf"), [""; 0]);
        let eth0 = self.pod.with_ifname("eth0");
        self.first.check(&eth0).unwrap();
        self.first.del(&eth0).unwrap();
        self.node.assert_clean();
    }

    /// The pod's main table has the routes of `eth0` and no others.
    #[track_caller]
    pub fn assert_main_table_is_eth0s(&self) {
        assert_eq!(table(&self.pod, "main"), lines_of(&self.alone, "main"));
    }
}

/// An IPAM for [`SECOND`], with a default route in each family.
pub fn ipam() -> Value {
    lists::host_local(SECOND).with(json!({"routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]}))
}

pub fn bridge() -> Value {
    json!({"type": "bridge", "bridge": "cni1", "isGateway": true, "ipam": ipam()})
}

pub fn ptp() -> Value {
    json!({"type": "ptp", "ipam": ipam()})
}

/// It needs `Node::lan`.
pub fn macvlan() -> Value {
    json!({"type": "macvlan", "master": MASTER, "ipam": ipam()})
}

/// Every next hop as `TABLE: DST [via GATEWAY] dev LINK`, and every rule for a source as
/// `rule: from SOURCE lookup TABLE`, sorted. Local, multicast and link-local routes are left out.
pub fn routing_of(pod: &Host) -> Vec<String> {
    let mut lines = vec![];
    for family in ["-4", "-6"] {
        for route in pod.list(&format!("ip -j {family} route show table all")) {
            if route["type"].is_null() && route["dst"] != "fe80::/64" {
                lines.extend(describe_hops(&route));
            }
        }
        for rule in pod.list(&format!("ip -j {family} rule")) {
            if rule["src"] != "all" {
                let source = text(&rule["src"]);
                lines.push(format!(
                    "rule: from {source} lookup {}",
                    text(&rule["table"])
                ));
            }
        }
    }
    lines.sort();
    lines
}

/// The lines of [`routing_of`] for one table, or for `rule`, without that prefix.
pub fn table(pod: &Host, name: &str) -> Vec<String> {
    lines_of(&routing_of(pod), name)
}

fn lines_of(routing: &[String], name: &str) -> Vec<String> {
    let prefix = format!("{name}: ");
    let lines = routing.iter().filter_map(|line| line.strip_prefix(&prefix));
    lines.map(String::from).collect()
}

fn describe_hops(route: &Value) -> Vec<String> {
    let table = route["table"].as_str().unwrap_or("main");
    let hops = match route["nexthops"].as_array() {
        Some(hops) => hops.as_slice(),
        None => std::slice::from_ref(route),
    };
    let mut lines = vec![];
    for hop in hops {
        let mut line = format!("{table}: {}", text(&route["dst"]));
        if let Some(gateway) = hop["gateway"].as_str() {
            line += &format!(" via {gateway}");
        }
        lines.push(format!("{line} dev {}", text(&hop["dev"])));
    }
    lines
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Addresses beyond the LAN.
pub const FAR: [&str; 2] = ["198.51.100.1", "2001:db8:f::1"];

/// Makes the router's packets to the pod come from [`FAR`], so that the answers need a default
/// route. The pod's main table would send them out of `eth0`.
pub fn send_from_afar(router: &Host) {
    router.run(&format!("ip address add {} dev lo", FAR[0]));
    router.run(&format!("ip address add {} dev lo nodad", FAR[1]));
    for (subnet, source) in ["10.2.0.0/25", "fd00:2::/65"].into_iter().zip(FAR) {
        router.run(&format!("ip route add {subnet} dev {MASTER} src {source}"));
    }
}
