//! The ptp plugin: a routed veth for each pod.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::{Node, ip};
use serde_json::json;

#[test]
fn pods_talk_through_the_node() {
    let node = Node::boot();
    let network = node.network(lists::of([lists::ptp(DUAL)]));
    let server = node.pod("server");
    let client = node.pod("client");
    let server_added = network.start(&server);
    let client_added = network.add(&client).unwrap();
    assert_eq!(
        client.assert_reaches(server_added.v4(), 80, &server),
        client_added.v4()
    );
    assert_eq!(
        client.assert_reaches(server_added.v6(), 80, &server),
        client_added.v6()
    );
    assert_eq!(
        node.addresses(server_added.host_link()),
        ["10.1.0.1/32", "fd00:1::1/128"]
    );
    assert!(
        client
            .routes()
            .contains(&"10.1.0.0/24 via 10.1.0.1 dev eth0".into())
    );
    assert!(node.links_of_kind("bridge").is_empty());
    network.del(&client).unwrap();
    assert!(server.pings("10.1.0.1"));
    assert!(server.pings("fd00:1::1"));
}

#[test]
fn mtu_and_dns_are_applied() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let dns = json!({"nameservers": ["10.1.0.53"]});
    let list = lists::of([lists::ptp(V4).with(json!({"mtu": 1300, "dns": dns}))]);
    let added = node.network(list).add(&pod).unwrap();
    assert_eq!(pod.link("eth0")["mtu"], 1300);
    assert_eq!(node.link(added.host_link())["mtu"], 1300);
    assert_eq!(added["dns"], dns);
    assert_eq!(added["ips"][0]["interface"], 1);
}

#[test]
fn ip_masq_and_host_ports_work() {
    let node = Node::boot();
    let outside = node.outside();
    outside.serve(Tcp, 80);
    let network = node.network(lists::of([
        lists::ptp(DUAL).with(json!({"ipMasq": true})),
        lists::portmap(),
    ]));
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    network.start(&pod);
    for (near, far) in [(Node::V4, Node::OUTSIDE_V4), (Node::V6, Node::OUTSIDE_V6)] {
        assert_eq!(pod.assert_reaches(far, 80, &outside), ip(near));
        assert_eq!(outside.assert_reaches(near, 8080, &pod), ip(far));
        pod.assert_reaches(near, 8080, &pod);
    }
    network.del(&pod.with_netns("")).unwrap();
    node.assert_clean();
}

#[test]
fn check_notices_a_lost_route_or_address_on_either_side() {
    enum Side {
        Node,
        Pod,
    }
    for (side, drift) in [
        (Side::Node, "ip route delete 10.1.0.2 dev HOST"),
        (Side::Node, "ip address delete fd00:1::1/128 dev HOST"),
        (Side::Pod, "ip route delete 10.1.0.0/24"),
        (Side::Pod, "ip address delete fd00:1::2/64 dev eth0"),
    ] {
        let node = Node::boot();
        let network = node.network(lists::of([lists::ptp(DUAL)]));
        let pod = node.pod("pod");
        let added = network.add(&pod).unwrap();
        network.check(&pod).unwrap();
        match side {
            Side::Node => node.run(&drift.replace("HOST", added.host_link())),
            Side::Pod => pod.run(drift),
        };
        network.check(&pod).expect_err(drift).assert_is(102, "");
    }
}

#[test]
fn a_dead_pods_address_is_reclaimed() {
    let node = Node::boot();
    let network = node.network(lists::of([lists::ptp("10.1.0.0/30")]));
    let dead = node.pod("dead");
    let next = node.pod("next");
    network.add(&dead).unwrap();
    network
        .add(&next)
        .unwrap_err()
        .assert_is(101, "no IP addresses available");
    dead.vanish();
    let added = network.start(&next);
    node.assert_reaches(added.v4(), 80, &next);
}

#[test]
fn a_pod_needs_an_ipam_and_a_gateway() {
    let node = Node::boot();
    let no_gateway = json!({"type": "static", "addresses": [{"address": "10.1.0.9/24"}]});
    for (ipam, text) in [(json!(null), "ipam"), (no_gateway, "gateway")] {
        let list = lists::of([json!({"type": "ptp", "ipam": ipam})]);
        node.network(list)
            .add(&node.pod("pod"))
            .unwrap_err()
            .assert_is(7, text);
    }
    node.assert_clean();
}

#[test]
fn a_route_may_lead_through_another_address_of_the_subnet() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let routes = json!({"ipam": {"routes": [{"dst": "10.9.0.0/24", "gw": "10.1.0.9"}]}});
    node.network(lists::of([lists::ptp(V4).with(routes)]))
        .add(&pod)
        .unwrap();
    assert_eq!(
        pod.routes(),
        [
            "10.1.0.0/24 via 10.1.0.1 dev eth0",
            "10.1.0.1 dev eth0",
            "10.9.0.0/24 via 10.1.0.9 dev eth0"
        ]
    );
}
