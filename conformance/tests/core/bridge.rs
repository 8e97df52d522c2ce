//! Each key of the bridge plugin.

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::{Network, Node, ip};
use serde_json::{Value, json};

/// A bridge with an IPAM and otherwise only these keys.
fn bridge(node: &Node, subnets: &str, keys: Value) -> Network {
    node.network(lists::of([
        json!({"type": "bridge", "ipam": lists::host_local(subnets)}).with(keys),
    ]))
}

#[test]
fn pods_talk_in_ipv4_in_ipv6_and_in_both() {
    for (subnets, families) in [(V4, 1), ("fd00:1::/64", 1), (DUAL, 2)] {
        let node = Node::boot();
        let network = bridge(&node, subnets, json!({}));
        let (server, client) = (node.pod("server"), node.pod("client"));
        let (servers, clients) = (
            network.start(&server).addresses(),
            network.start(&client).addresses(),
        );
        assert_eq!(servers.len(), families);
        for (to, from) in servers.into_iter().zip(clients) {
            assert_eq!(client.assert_reaches(to, 80, &server), from);
            assert!(server.pings(from));
        }
    }
}

#[test]
fn the_result_describes_the_bridge_both_ends_and_the_addresses() {
    let node = Node::boot();
    let pod = node.pod("pod").with_ifname("net1");
    let added = bridge(&node, DUAL, json!({"bridge": "pods0"}))
        .add(&pod)
        .unwrap();
    let described = |index: usize| {
        added["interfaces"][index]
            .clone()
            .with(json!({"mtu": null}))
    };
    let port = node.link(added.host_link());
    assert_eq!(
        described(0),
        json!({"name": "pods0", "mac": node.link("pods0")["address"]})
    );
    assert_eq!(
        described(1),
        json!({"name": port["ifname"], "mac": port["address"]})
    );
    assert_eq!(
        described(2),
        json!({"name": "net1", "mac": pod.link("net1")["address"], "sandbox": pod.netns()})
    );
    assert_eq!(port["master"], "pods0");
    assert_eq!(
        added["ips"][0],
        json!({"address": "10.1.0.2/24", "gateway": "10.1.0.1", "interface": 2})
    );
    assert_eq!(
        added["ips"][1],
        json!({"address": "fd00:1::2/64", "gateway": "fd00:1::1", "interface": 2})
    );
    assert_eq!(pod.addresses("net1"), added.cidrs());
}

#[test]
fn by_default_the_bridge_is_cni0_and_only_switches() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let added = bridge(&node, V4, json!({})).add(&pod).unwrap();
    let port = &node.link(added.host_link())["linkinfo"]["info_slave_data"];
    assert_eq!(
        (&port["hairpin"], &port["isolated"]),
        (&json!(false), &json!(false))
    );
    assert!(node.has_flag("cni0", "UP") && !node.has_flag("cni0", "PROMISC"));
    assert!(node.addresses("cni0").is_empty());
    assert_eq!(node.sysctl("net/ipv4/ip_forward"), "0");
    assert_eq!(pod.routes(), ["10.1.0.0/24 dev eth0"]);
    assert_eq!(pod.link("eth0")["mtu"], 1500);
}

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
        defaults(pod.routes()),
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
        bridge(
            &node,
            V4,
            json!({"isDefaultGateway": true, "ipam": {"routes": [route]}}),
        )
        .add(&pod)
        .unwrap();
        assert_eq!(defaults(pod.routes()), [wanted]);
    }
}

fn defaults(routes: Vec<String>) -> Vec<String> {
    routes
        .into_iter()
        .filter(|route| route.starts_with("default"))
        .collect()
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
fn the_bridges_mac_stays_while_pods_come_and_go() {
    let node = Node::boot();
    let network = bridge(&node, V4, json!({"isGateway": true}));
    let pods = ["a", "b", "c", "d"].map(|name| node.pod(name));
    let mut macs: Vec<_> = pods
        .iter()
        .map(|pod| network.add(pod).unwrap()["interfaces"][0]["mac"].clone())
        .collect();
    for pod in &pods[..3] {
        network.del(pod).unwrap();
        macs.push(node.link("cni0")["address"].clone());
    }
    macs.dedup();
    assert_eq!(macs.len(), 1, "{macs:?}");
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
    let (pod, neighbour) = (node.pod("pod"), node.pod("neighbour"));
    let (added, next) = (network.start(&pod), network.start(&neighbour));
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
    let (pod, neighbour) = (node.pod("pod"), node.pod("neighbour"));
    let added = network.add(&pod).unwrap();
    network.add(&neighbour).unwrap();
    neighbour.serve_on("0.0.0.0", Udp, 5353);
    let socket = std::net::UdpSocket::from(pod.socket(Udp, added.v4()).unwrap());
    socket
        .set_read_timeout(Some(cleat_conformance::PATIENCE))
        .unwrap();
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
fn mtu_applies_to_the_bridge_and_both_ends() {
    for mtu in [1400, 9000] {
        let node = Node::boot();
        let pod = node.pod("pod");
        let added = bridge(&node, V4, json!({"mtu": mtu})).add(&pod).unwrap();
        for link in [
            node.link("cni0"),
            node.link(added.host_link()),
            pod.link("eth0"),
        ] {
            assert_eq!(link["mtu"], mtu, "{link}");
        }
    }
}

#[test]
fn hairpin_mode_is_set_on_the_port() {
    let node = Node::boot();
    let added = bridge(&node, V4, json!({"hairpinMode": true}))
        .add(&node.pod("pod"))
        .unwrap();
    assert_eq!(
        node.link(added.host_link())["linkinfo"]["info_slave_data"]["hairpin"],
        true
    );
}

#[test]
fn promisc_mode_is_set_on_the_bridge() {
    let node = Node::boot();
    bridge(&node, V4, json!({"promiscMode": true}))
        .add(&node.pod("pod"))
        .unwrap();
    assert!(node.has_flag("cni0", "PROMISC"));
}

#[test]
fn port_isolation_cuts_pods_off_from_each_other_but_not_from_the_gateway() {
    let node = Node::boot();
    let network = bridge(&node, V4, json!({"isGateway": true, "portIsolation": true}));
    let (pod, neighbour) = (node.pod("pod"), node.pod("neighbour"));
    let added = network.start(&pod);
    network.add(&neighbour).unwrap();
    node.assert_reaches(added.v4(), 80, &pod);
    assert!(neighbour.cannot_reach(Tcp, added.v4(), 80));
}

#[test]
fn macspoofchk_drops_frames_from_any_other_mac() {
    for checked in [true, false] {
        let node = Node::boot();
        let network = bridge(
            &node,
            V4,
            json!({"isGateway": true, "macspoofchk": checked}),
        );
        let pod = node.pod("pod");
        network.add(&pod).unwrap();
        node.serve(Tcp, 80);
        pod.assert_reaches("10.1.0.1", 80, &node);
        pod.run("ip link set eth0 address 02:00:00:00:00:66");
        node.run("ip neighbour flush dev cni0");
        if checked {
            assert!(pod.cannot_reach(Tcp, "10.1.0.1", 80));
        } else {
            pod.assert_reaches("10.1.0.1", 80, &node);
        }
        network.del(&pod).unwrap();
        node.assert_clean();
    }
}

#[test]
fn dad_runs_only_with_enabledad_and_is_over_when_add_returns() {
    let node = Node::boot();
    for (enabled, accept_dad) in [(false, "0"), (true, "1")] {
        let pod = node.pod(&format!("dad-{enabled}"));
        bridge(&node, DUAL, json!({"enabledad": enabled}))
            .add(&pod)
            .unwrap();
        assert_eq!(
            pod.run("ip -6 address show dev eth0 scope global tentative"),
            ""
        );
        assert_eq!(pod.sysctl("net/ipv6/conf/eth0/accept_dad"), accept_dad);
    }
}

#[test]
fn an_ipv6_address_turns_ipv6_on_in_the_pod() {
    let node = Node::boot();
    let pod = node.pod("pod");
    pod.set_sysctl("net/ipv6/conf/all/disable_ipv6", "1");
    bridge(&node, DUAL, json!({"isGateway": true}))
        .add(&pod)
        .unwrap();
    assert!(pod.pings("fd00:1::1"));
}

#[test]
fn without_ipam_pods_get_a_working_link_and_no_address() {
    for ipam in [
        json!({"ipam": null}),
        json!({"ipam": {"type": null, "ranges": null}}),
    ] {
        let node = Node::boot();
        let network = bridge(&node, V4, ipam);
        let pods = [node.pod("a"), node.pod("b")];
        for (pod, address) in pods.iter().zip(["10.7.0.1/24", "10.7.0.2/24"]) {
            assert!(
                network.add(pod).unwrap().cidrs().is_empty() && pod.addresses("eth0").is_empty()
            );
            network.check(pod).unwrap();
            pod.run(&format!("ip address add {address} dev eth0"));
        }
        assert!(pods[0].pings("10.7.0.2"));
        pods.iter().for_each(|pod| network.del(pod).unwrap());
        node.assert_clean();
    }
}

#[test]
fn disable_container_interface_leaves_the_pods_link_down() {
    let node = Node::boot();
    let pod = node.pod("pod");
    bridge(
        &node,
        V4,
        json!({"ipam": null, "disableContainerInterface": true}),
    )
    .add(&pod)
    .unwrap();
    assert_eq!(pod.link("eth0")["operstate"], "DOWN");
    assert!(!pod.has_flag("eth0", "UP"));
}

#[test]
fn dns_in_the_config_replaces_the_ipams() {
    let node = Node::boot();
    node.write(
        "/run/resolv.conf",
        "nameserver 10.0.0.1\nsearch ipam.test\n",
    );
    let keys = json!({"ipam": {"resolvConf": "/run/resolv.conf"}});
    let from_ipam = bridge(&node, V4, keys.clone()).add(&node.pod("a")).unwrap();
    assert_eq!(
        from_ipam["dns"],
        json!({"nameservers": ["10.0.0.1"], "search": ["ipam.test"]})
    );
    let dns = json!({"nameservers": ["10.0.0.2"], "domain": "pods.test", "options": ["ndots:5"]});
    assert_eq!(
        bridge(&node, V4, keys.with(json!({"dns": dns})))
            .add(&node.pod("b"))
            .unwrap()["dns"],
        dns
    );
}

#[test]
fn the_mac_comes_from_runtime_config_then_args_then_cni_args() {
    let node = Node::boot();
    let args = json!({"args": {"cni": {"mac": "02:00:00:00:00:02"}}});
    let both = args
        .clone()
        .with(json!({"runtimeConfig": {"mac": "02:00:00:00:00:03"}}));
    for (number, keys) in [(1, json!({})), (2, args), (3, both)] {
        let pod = node
            .pod(&format!("pod{number}"))
            .with_args("IgnoreUnknown=1;MAC=02:00:00:00:00:01");
        let added = bridge(&node, V4, keys).add(&pod).unwrap();
        let mac = format!("02:00:00:00:00:0{number}");
        assert_eq!(pod.link("eth0")["address"], mac);
        assert_eq!(added["interfaces"][2]["mac"], mac);
    }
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
    let second =
        lists::of([lists::bridge("10.2.0.0/24 fd00:2::/64").with(json!({"bridge": "cni1"}))]);
    let (first, second) = (
        lists::of([lists::bridge(DUAL)]),
        second.with(json!({"name": "second"})),
    );
    node.network(first).add(&pod).unwrap();
    node.network(second).add(&pod.with_ifname("eth1")).unwrap();
    for gateway in ["10.1.0.1", "10.2.0.1", "fd00:1::1", "fd00:2::1"] {
        assert!(pod.pings(gateway), "{gateway}");
    }
}

#[test]
fn the_result_of_a_loopback_before_it_is_dropped() {
    let node = Node::boot();
    let list = lists::of([json!({"type": "loopback"}), lists::bridge(V4)]);
    let added = node.network(list).add(&node.pod("pod")).unwrap();
    assert_eq!(added.cidrs(), ["10.1.0.2/24"]);
    assert_eq!(
        (
            &added["interfaces"][0]["name"],
            &added["ips"][0]["interface"]
        ),
        (&json!("cni0"), &json!(2))
    );
}

#[test]
fn contradictory_or_impossible_keys_are_code_7() {
    let node = Node::boot();
    let pod = node.pod("pod");
    for (keys, text) in [
        (json!({"hairpinMode": true, "promiscMode": true}), "promisc"),
        (
            json!({"disableContainerInterface": true}),
            "disableContainerInterface",
        ),
        (json!({"bridge": "sixteen-letters-"}), "bridge"),
        (json!({"runtimeConfig": {"mac": "02:00"}}), "mac"),
        (json!({"vlan": 4095}), "vlan"),
        (
            json!({"vlanTrunk": [{"minID": 9, "maxID": 3}]}),
            "vlanTrunk",
        ),
        (
            json!({"ipMasq": true, "ipMasqBackend": "pf"}),
            "ipMasqBackend",
        ),
    ] {
        bridge(&node, V4, keys)
            .add(&pod)
            .unwrap_err()
            .assert_is(7, text);
    }
    node.assert_clean();
}

#[test]
fn a_link_that_is_no_bridge_is_refused_and_left_alone() {
    let node = Node::boot();
    let outside = node.outside();
    let network = bridge(
        &node,
        V4,
        json!({"bridge": "uplink", "isGateway": true, "forceAddress": true}),
    );
    let failure = network.add(&node.pod("pod")).unwrap_err();
    assert!(
        failure.message.contains("uplink") && failure.message.contains("bridge"),
        "{failure}"
    );
    assert!(outside.pings(Node::V4));
    node.assert_clean();
}

#[test]
fn a_pod_on_two_networks_leaves_by_the_later_one_as_with_the_reference() {
    let node = Node::boot();
    let pod = node.pod("pod");
    node.network(lists::bridged(V4)).add(&pod).unwrap();
    let second = lists::of([lists::bridge("10.2.0.0/24").with(json!({"bridge": "cni1"}))]);
    node.network(second.with(json!({"name": "second"})))
        .add(&pod.with_ifname("eth1"))
        .unwrap();
    assert_eq!(pod.list("ip -j route get 192.0.2.1")[0]["dev"], "eth1");
}

#[test]
fn duplicate_detection_does_not_mistake_a_hairpin_pods_own_probe() {
    let node = Node::boot();
    let pod = node.pod("pod");
    for link in ["all", "default"] {
        pod.set_sysctl(&format!("net/ipv6/conf/{link}/enhanced_dad"), "0");
    }
    let list = lists::of([lists::bridge("fd00:1::/64").with(json!({"enabledad": true}))]);
    node.assert_reaches(node.network(list).start(&pod).v6(), 80, &pod);
}
