//! Gateways, routes and masquerade.

use std::net::UdpSocket;

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::{Network, Node, PATIENCE, Pod, ip};
use serde_json::json;

use super::network::bridge;

#[test]
fn is_gateway_gives_the_bridge_the_gateways_and_turns_forwarding_on() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let added = bridge(&node, DUAL, json!({"isGateway": true})).start(&pod);
    assert_eq!(node.addresses("cni0"), ["10.1.0.1/24", "fd00:1::1/64"]);
    assert_eq!(node.assert_reaches(added.v4(), 80, &pod), ip("10.1.0.1"));
    assert_eq!(node.assert_reaches(added.v6(), 80, &pod), ip("fd00:1::1"));
    assert_eq!(node.sysctl("net/ipv4/ip_forward"), "1");
    assert_eq!(node.sysctl("net/ipv6/conf/all/forwarding"), "1");
    assert_eq!(
        pod.routes(),
        ["10.1.0.0/24 dev eth0", "fd00:1::/64 dev eth0"]
    );
}

#[test]
fn a_pod_cannot_become_the_nodes_ipv6_router() {
    let node = Node::boot();
    bridge(&node, V4, json!({})).add(&node.pod("pod")).unwrap();
    assert_eq!(node.sysctl("net/ipv6/conf/cni0/accept_ra"), "0");
}

#[test]
fn is_default_gateway_adds_a_default_route_in_each_family() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let added = bridge(&node, DUAL, json!({"isDefaultGateway": true}))
        .add(&pod)
        .unwrap();
    assert_eq!(
        added["routes"],
        json!([{"dst": "0.0.0.0/0", "gw": "10.1.0.1"}, {"dst": "::/0", "gw": "fd00:1::1"}])
    );
    assert_eq!(
        default_routes(&pod),
        [
            "default via 10.1.0.1 dev eth0",
            "default via fd00:1::1 dev eth0"
        ]
    );
    assert_eq!(node.addresses("cni0"), ["10.1.0.1/24", "fd00:1::1/64"]);
}

#[test]
fn is_default_gateway_yields_to_a_default_route_of_the_ipam() {
    for (route, wanted) in [
        (
            json!({"dst": "0.0.0.0/0", "gw": "10.1.0.254"}),
            "default via 10.1.0.254 dev eth0",
        ),
        (json!({"dst": "0.0.0.0/0"}), "default via 10.1.0.1 dev eth0"),
    ] {
        let node = Node::boot();
        let pod = node.pod("pod");
        let keys = json!({"isDefaultGateway": true, "ipam": {"routes": [route]}});
        bridge(&node, V4, keys).add(&pod).unwrap();
        assert_eq!(default_routes(&pod), [wanted]);
    }
}

fn default_routes(pod: &Pod) -> Vec<String> {
    let mut routes = pod.routes();
    routes.retain(|route| route.starts_with("default"));
    routes
}

#[test]
fn force_address_replaces_the_address_of_an_empty_bridge() {
    let node = Node::boot();
    node.run("ip link add cni0 type bridge");
    node.run("ip address add 172.30.0.9/24 dev cni0");
    bridge(&node, V4, json!({"isGateway": true, "forceAddress": true}))
        .add(&node.pod("pod"))
        .unwrap();
    assert_eq!(node.addresses("cni0"), ["10.1.0.1/24"]);
}

#[test]
fn ip_masq_hides_pods_from_the_outside_but_not_from_each_other() {
    let node = Node::boot();
    let outside = node.outside();
    outside.serve(Tcp, 80);
    let network = bridge(
        &node,
        DUAL,
        json!({"isDefaultGateway": true, "ipMasq": true}),
    );
    let pod = node.pod("pod");
    let neighbour = node.pod("neighbour");
    let added = network.start(&pod);
    let next = network.start(&neighbour);
    assert_eq!(
        pod.assert_reaches(Node::OUTSIDE_V4, 80, &outside),
        ip(Node::V4)
    );
    assert_eq!(
        pod.assert_reaches(Node::OUTSIDE_V6, 80, &outside),
        ip(Node::V6)
    );
    assert_eq!(pod.assert_reaches(next.v4(), 80, &neighbour), added.v4());
    assert_eq!(pod.assert_reaches(next.v6(), 80, &neighbour), added.v6());
}

#[test]
fn ip_masq_leaves_multicast_alone() {
    let node = Node::boot();
    let network = bridge(&node, V4, json!({"isDefaultGateway": true, "ipMasq": true}));
    let pod = node.pod("pod");
    let neighbour = node.pod("neighbour");
    let added = network.add(&pod).unwrap();
    network.add(&neighbour).unwrap();
    neighbour.serve_on("0.0.0.0", Udp, 5353);
    let socket = UdpSocket::from(pod.socket(Udp, added.v4()).unwrap());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.send_to(b"?", "224.0.0.1:5353").unwrap();
    let mut answer = [0; 64];
    let length = socket.recv(&mut answer).unwrap();
    assert_eq!(
        String::from_utf8_lossy(&answer[..length]),
        "neighbour 10.1.0.2\n"
    );
}

#[test]
fn without_ip_masq_the_outside_sees_the_pods_address() {
    let node = Node::boot();
    let outside = node.outside();
    outside.run(&format!("ip route add {V4} via {}", Node::V4));
    outside.serve(Tcp, 80);
    let pod = node.pod("pod");
    let added = bridge(&node, V4, json!({"isDefaultGateway": true}))
        .add(&pod)
        .unwrap();
    assert_eq!(
        pod.assert_reaches(Node::OUTSIDE_V4, 80, &outside),
        added.v4()
    );
}

#[test]
fn routes_keep_all_their_fields() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let routes = json!([
        {"dst": "10.7.0.0/16", "gw": "10.1.0.9", "mtu": 1300, "advmss": 1200, "priority": 7},
        {"dst": "10.8.0.0/16", "table": 300, "scope": 200},
        {"dst": "fd00:7::/64", "priority": 9},
    ]);
    let network = bridge(&node, DUAL, json!({"ipam": {"routes": routes}}));
    let network = network.with_list(network.list().clone().at_version("1.1.0"));
    assert_eq!(network.add(&pod).unwrap()["routes"], routes);
    let shown = |selector: &str| pod.run(&format!("ip {selector}")).trim().to_owned();
    assert_eq!(
        shown("route show 10.7.0.0/16"),
        "10.7.0.0/16 via 10.1.0.9 dev eth0 metric 7 mtu 1300 advmss 1200"
    );
    assert_eq!(
        shown("route show table 300"),
        "10.8.0.0/16 via 10.1.0.1 dev eth0 scope site"
    );
    assert_eq!(
        shown("-6 route show fd00:7::/64"),
        "fd00:7::/64 via fd00:1::1 dev eth0 metric 9 pref medium"
    );
    network.check(&pod).unwrap();
}

#[test]
fn a_pod_joins_two_networks_that_both_have_a_default_route() {
    let node = Node::boot();
    let pod = node.pod("pod");
    node.network(lists::of([lists::bridge(DUAL)]))
        .add(&pod)
        .unwrap();
    let second = second_network(&node, "10.2.0.0/24 fd00:2::/64");
    second.add(&pod.with_ifname("eth1")).unwrap();
    for gateway in ["10.1.0.1", "10.2.0.1", "fd00:1::1", "fd00:2::1"] {
        assert!(pod.pings(gateway), "{gateway}");
    }
}

#[test]
fn a_pod_on_two_networks_leaves_by_the_later_one_as_with_the_reference() {
    let node = Node::boot();
    let pod = node.pod("pod");
    node.network(lists::bridged(V4)).add(&pod).unwrap();
    let second = second_network(&node, "10.2.0.0/24");
    second.add(&pod.with_ifname("eth1")).unwrap();
    assert_eq!(pod.list("ip -j route get 192.0.2.1")[0]["dev"], "eth1");
}

/// A network with a name and a bridge of its own, which is also a default gateway.
fn second_network(node: &Node, subnets: &str) -> Network {
    let bridge = lists::bridge(subnets).with(json!({"bridge": "cni1"}));
    node.network(lists::of([bridge]).with(json!({"name": "second"})))
}
