//! Incident I3: two nodes joined by vxlan as flannel joins them, with DNS behind a service address.

use cleat_conformance::{Host, Network, Node, Pod, Running, eventually};
use serde_json::{Value, json};

use crate::flannel;

const SERVICE: &str = "10.96.0.10";
const DNS_POD: &str = "10.2.1.2";

/// flanneld's device, routes and masquerade, and kube-proxy's rules, on node `own` of two.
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
    // The cause of I3 that a plugin can prevent: bridged packets skip NAT.
    node.set_sysctl("net/bridge/bridge-nf-call-iptables", "0");
    flannel::lease(node, &format!("10.2.{own}.1/24"));
}

fn two_nodes() -> [Node; 2] {
    let [first, second] = ["first", "second"].map(Node::another);
    first.join("uplink", &["192.0.2.1/24"], &second, &["192.0.2.2/24"]);
    join_overlay(&first, 1, 2);
    join_overlay(&second, 2, 1);
    [first, second]
}

fn start_pod(node: &Node, network: &Network, name: &str) -> Pod {
    let pod = node.pod(name).with_args(&format!(
        "IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME={name}"
    ));
    network.add(&pod).unwrap();
    pod
}

/// Serves `small.test`, and `large.test`, whose answer is larger than any MTU on the way.
fn start_dns(pod: &Pod) -> Running {
    let large = format!(
        "--txt-record=large.test{}",
        format!(",{}", "x".repeat(200)).repeat(10)
    );
    let options = [
        "--no-daemon",
        "--conf-file=/dev/null",
        "--no-resolv",
        "--no-hosts",
        "--edns-packet-max=4096",
    ];
    let server = pod
        .command("dnsmasq")
        .args(options)
        .args(["--txt-record=small.test,x", &large])
        .spawn();
    eventually("dnsmasq listens", || pod.run("ss -Hlun").contains(":53"));
    server
}

/// How many of the record's characters arrive in answer to one datagram.
fn resolve(client: &Host, name: &str, seconds: u8) -> usize {
    let options = format!(
        "@{SERVICE} +short +tries=1 +time={seconds} +notcp +ignore +bufsize=4096 {name} TXT"
    );
    let answer = client.command("dig").args(options.split(' ')).run().stdout;
    answer
        .lines()
        .filter(|line| line.starts_with('"'))
        .map(|line| line.matches('x').count())
        .sum()
}

fn network(node: &Node, list: Value) -> Network {
    node.network(list).with_tools()
}

#[test]
fn i3_every_pod_and_node_resolves_through_the_service_address() {
    let [first, second] = two_nodes();
    let [on_first, on_second] = [&first, &second].map(|node| network(node, flannel::list()));
    let without_plugins = on_first
        .with_path(&[first.directory("empty")])
        .add(&first.pod("no-plugins"));
    assert!(
        without_plugins
            .unwrap_err()
            .message
            .contains("failed to find plugin")
    );

    let dns = start_pod(&first, &on_first, "dns");
    let neighbour = start_pod(&first, &on_first, "neighbour");
    let remote = start_pod(&second, &on_second, "remote");
    let _server = start_dns(&dns);

    for client in [&*neighbour, &*remote, &*dns, &*first, &*second] {
        assert_eq!(
            resolve(client, "small.test", 10),
            1,
            "from {}",
            client.name()
        );
        assert_eq!(
            resolve(client, "large.test", 10),
            2000,
            "from {}",
            client.name()
        );
    }
}

#[test]
fn i3_arises_on_the_dns_pods_node_when_bridge_netfilter_is_opted_out() {
    let [first, second] = two_nodes();
    first.write(
        "/etc/cni/cleat.json",
        &json!({"bridgeNetfilter": false}).to_string(),
    );
    let on_first = network(&first, flannel::list());
    let dns = start_pod(&first, &on_first, "dns");
    let neighbour = start_pod(&first, &on_first, "neighbour");
    let remote = start_pod(&second, &network(&second, flannel::list()), "remote");
    let _server = start_dns(&dns);

    assert_eq!(resolve(&remote, "small.test", 10), 1);
    assert_eq!(resolve(&neighbour, "small.test", 1), 0);
}
