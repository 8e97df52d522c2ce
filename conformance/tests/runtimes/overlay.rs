//! Two nodes joined by vxlan as flannel joins them, with DNS behind a service address.

use std::time::Duration;

use cleat_conformance::paths::SETTINGS;
use cleat_conformance::{Host, Network, Node, PATIENCE, Pod, flannel};
use serde_json::json;

const SERVICE: &str = "10.96.0.10";
const DNS_POD: &str = "10.2.1.2";
/// How long to wait for an answer that should not come.
const SILENCE: Duration = Duration::from_secs(1);

/// Makes flanneld's link, routes and masquerade, and kube-proxy's rules. `own` and `peer` are the
/// numbers of this node and of the other.
fn join_overlay(node: &Node, own: u8, peer: u8) {
    let cluster = flannel::NETWORK;
    let setup = format!(
        "ip link add flannel.1 address 02:00:00:00:00:0{own} type vxlan id 1 local 192.0.2.{own} dev uplink dstport 8472 nolearning
         ip address add 10.2.{own}.0/32 dev flannel.1
         ip link set flannel.1 up
         ip neighbour add 10.2.{peer}.0 lladdr 02:00:00:00:00:0{peer} dev flannel.1 nud permanent
         bridge fdb add 02:00:00:00:00:0{peer} dev flannel.1 dst 192.0.2.{peer}
         ip route add 10.2.{peer}.0/24 via 10.2.{peer}.0 dev flannel.1 onlink
         ip route add {SERVICE} dev uplink
         iptables -t nat -A PREROUTING -d {SERVICE} -j DNAT --to-destination {DNS_POD}
         iptables -t nat -A OUTPUT -d {SERVICE} -j DNAT --to-destination {DNS_POD}
         iptables -t nat -A POSTROUTING -s {DNS_POD} -d {DNS_POD} -j MASQUERADE
         iptables -t nat -A POSTROUTING ! -s {cluster} -d {cluster} -j MASQUERADE"
    );
    for line in setup.lines() {
        node.run(line);
    }
    // Bridged packets now skip NAT. This is the one cause of broken DNS that a plugin can prevent.
    node.set_sysctl("net/bridge/bridge-nf-call-iptables", "0");
    flannel::lease(node, &format!("10.2.{own}.1/24"));
}

fn two_nodes() -> [Node; 2] {
    let first = Node::another("first");
    let second = Node::another("second");
    first.join("uplink", &["192.0.2.1/24"], &second, &["192.0.2.2/24"]);
    join_overlay(&first, 1, 2);
    join_overlay(&second, 2, 1);
    [first, second]
}

fn start_pod(node: &Node, network: &Network, name: &str) -> Pod {
    let pod = node.kubernetes_pod(name);
    network.add(&pod).unwrap();
    pod
}

/// How many of the record's characters arrive in answer to one datagram.
fn resolve(client: &Host, server: &str, name: &str, patience: Duration) -> usize {
    let seconds = patience.as_secs();
    let options = format!(
        "@{server} +short +tries=1 +time={seconds} +notcp +ignore +bufsize=4096 {name} TXT"
    );
    let answer = client.command("dig").args(options.split(' ')).run().stdout;
    answer
        .lines()
        .filter(|line| line.starts_with('"'))
        .map(|line| line.matches('x').count())
        .sum()
}

fn flannel_network(node: &Node) -> Network {
    node.network(flannel::list()).with_tools()
}

#[test]
fn every_pod_and_node_resolves_through_the_service_address() {
    let [first, second] = two_nodes();
    let on_first = flannel_network(&first);
    let on_second = flannel_network(&second);
    let without_plugins = on_first
        .with_path(&[first.directory("empty")])
        .add(&first.pod("no-plugins"));
    let refusal = without_plugins.unwrap_err();
    assert!(refusal.message.contains("failed to find plugin"));

    let dns = start_pod(&first, &on_first, "dns");
    let neighbour = start_pod(&first, &on_first, "neighbour");
    let remote = start_pod(&second, &on_second, "remote");
    let _server = dns.start_dns();

    for client in [&*neighbour, &*remote, &*dns, &*first, &*second] {
        let small = resolve(client, SERVICE, "small.test", PATIENCE);
        assert_eq!(small, 1, "from {}", client.name());
        let large = resolve(client, SERVICE, "large.test", PATIENCE);
        assert_eq!(large, 2000, "from {}", client.name());
    }
}

#[test]
fn without_bridge_netfilter_the_service_fails_only_on_the_dns_pods_node() {
    let [first, second] = two_nodes();
    first.write(SETTINGS, &json!({"bridgeNetfilter": false}).to_string());
    let on_first = flannel_network(&first);
    let dns = start_pod(&first, &on_first, "dns");
    let neighbour = start_pod(&first, &on_first, "neighbour");
    let remote = start_pod(&second, &flannel_network(&second), "remote");
    let _server = dns.start_dns();

    assert_eq!(resolve(&remote, SERVICE, "small.test", PATIENCE), 1);
    assert_eq!(resolve(&neighbour, DNS_POD, "small.test", PATIENCE), 1);
    assert_eq!(resolve(&neighbour, SERVICE, "small.test", SILENCE), 0);
}
