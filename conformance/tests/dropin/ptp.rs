//! The ptp plugin: a routed veth for each pod.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::{Host, Node, ip};
use serde_json::json;

#[test]
fn pods_talk_through_the_node() {
    let node = Node::boot();
    let network = node.network(lists::of([lists::ptp(DUAL)]));
    let (server, client) = (node.pod("server"), node.pod("client"));
    let (servers, clients) = (network.start(&server), network.add(&client).unwrap());
    assert_eq!(
        client.assert_reaches(servers.v4(), 80, &server),
        clients.v4()
    );
    assert_eq!(
        client.assert_reaches(servers.v6(), 80, &server),
        clients.v6()
    );
    assert_eq!(
        node.addresses(servers.host_link()),
        ["10.1.0.1/32", "fd00:1::1/128"]
    );
    assert!(
        client
            .routes()
            .contains(&"10.1.0.0/24 via 10.1.0.1 dev eth0".into())
    );
    assert!(node.links_of_kind("bridge").is_empty());
    network.del(&client).unwrap();
    assert!(server.pings("10.1.0.1") && server.pings("fd00:1::1"));
}

#[test]
fn mtu_and_dns_are_applied() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let dns = json!({"nameservers": ["10.1.0.53"]});
    let list = lists::of([lists::ptp(V4).with(json!({"mtu": 1300, "dns": dns}))]);
    let added = node.network(list).add(&pod).unwrap();
    assert_eq!(
        [
            &pod.link("eth0")["mtu"],
            &node.link(added.host_link())["mtu"]
        ],
        [1300; 2]
    );
    assert_eq!(
        (&added["dns"], &added["ips"][0]["interface"]),
        (&dns, &json!(1))
    );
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
    for (on_node, drift) in [
        (true, "ip route delete 10.1.0.2 dev HOST"),
        (true, "ip address delete fd00:1::1/128 dev HOST"),
        (false, "ip route delete 10.1.0.0/24"),
        (false, "ip address delete fd00:1::2/64 dev eth0"),
    ] {
        let node = Node::boot();
        let (network, pod) = (node.network(lists::of([lists::ptp(DUAL)])), node.pod("pod"));
        let line = drift.replace("HOST", network.add(&pod).unwrap().host_link());
        network.check(&pod).unwrap();
        let side: &Host = if on_node { &node } else { &pod };
        side.run(&line);
        network.check(&pod).expect_err(drift).assert_is(102, "");
    }
}

#[test]
fn a_dead_pods_address_is_reclaimed() {
    let node = Node::boot();
    let network = node.network(lists::of([lists::ptp("10.1.0.0/30")]));
    let (dead, next) = (node.pod("dead"), node.pod("next"));
    network.add(&dead).unwrap();
    network
        .add(&next)
        .unwrap_err()
        .assert_is(101, "no IP addresses available");
    dead.vanish();
    node.assert_reaches(network.start(&next).v4(), 80, &next);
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
