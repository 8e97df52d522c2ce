//! What holds when ADD returns, when it fails, and after DEL.

use std::collections::HashSet;

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::{Added, Node, at_once};
use serde_json::json;

#[test]
fn the_first_packet_after_add_gets_through() {
    for plugin in [lists::bridge(DUAL), lists::ptp(DUAL)] {
        let node = Node::boot();
        node.serve(Udp, 53);
        let network = node.network(lists::of([plugin]));
        for number in 0..6 {
            let pod = node.pod(&format!("pod{number}"));
            network.add(&pod).unwrap();
            // With one solicitation and one datagram, no retry can hide a link that was not ready.
            pod.set_sysctl("net/ipv4/neigh/eth0/mcast_solicit", "1");
            pod.set_sysctl("net/ipv6/neigh/eth0/mcast_solicit", "1");
            // The families take turns to go first.
            let mut gateways = ["fd00:1::1", "10.1.0.1"];
            gateways.rotate_left(number % 2);
            for gateway in gateways {
                let answer = pod.ask(Udp, gateway, 53);
                assert!(
                    answer.is_ok(),
                    "pod {number} to {gateway}: {answer:?} with {}",
                    network.list()
                );
            }
        }
    }
}

#[test]
fn an_add_that_fails_half_way_leaves_nothing() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let unreachable = json!({"ipam": {"routes": [{"dst": "10.9.0.0/16", "gw": "172.31.0.1"}]}});
    let missing = json!({"ipam": {"type": "absent-ipam"}});
    let too_small_for_ipv6 = json!({"mtu": 1000});
    let too_large = json!({"mtu": 70000});
    for (keys, text) in [
        (unreachable, "10.9.0.0/16"),
        (missing, "absent-ipam"),
        (too_small_for_ipv6, "ipv6"),
        (too_large, "mtu"),
    ] {
        for plugin in [
            lists::bridge(DUAL).with(json!({"macspoofchk": true})),
            lists::ptp(DUAL),
        ] {
            let config = plugin.with(json!({"ipMasq": true})).with(keys.clone());
            let failure = node
                .network(lists::of([config.clone()]))
                .add(&pod)
                .expect_err(&config.to_string());
            assert_ne!(failure.code, 0, "{failure}");
            assert!(failure.message.to_lowercase().contains(text), "{failure}");
            assert_eq!(pod.links().len(), 1, "{config}");
            node.assert_clean();
        }
    }
}

#[test]
fn an_add_on_a_full_range_leaves_nothing() {
    let node = Node::boot();
    let network = node.network(lists::bridged("fd00:1::/64 10.1.0.0/30"));
    network.add(&node.pod("holder")).unwrap();
    let before = node.leftovers();
    network
        .add(&node.pod("late"))
        .unwrap_err()
        .assert_is(101, "no IP addresses available");
    assert_eq!(node.leftovers(), before);
}

#[test]
fn an_interface_name_in_use_fails_the_add_and_that_interface_stays() {
    let node = Node::boot();
    let pod = node.pod("pod");
    pod.run("ip link add eth0 type bridge");
    let failure = node.network(lists::bridged(V4)).add(&pod).unwrap_err();
    failure.assert_is(100, "eth0");
    assert_eq!(pod.links_of_kind("bridge"), ["eth0"]);
    node.assert_clean();
}

#[test]
fn del_removes_everything_of_one_pod_and_nothing_of_another() {
    let node = Node::boot();
    let network = node.network(lists::bridged(DUAL));
    let stays = node.pod("stays").publish(Tcp, 8080, 80);
    let goes = node.pod("goes").publish(Tcp, 8081, 80);
    network.start(&stays);
    let before = node.leftovers();
    network.start(&goes);
    assert_ne!(node.leftovers(), before);
    for _ in 0..3 {
        network.del(&goes).unwrap();
        assert_eq!(node.leftovers(), before);
    }
    assert!(goes.link("eth0").is_null());
    node.assert_reaches("127.0.0.1", 8080, &stays);
}

#[test]
fn del_of_a_pod_that_was_never_added_succeeds_silently() {
    let node = Node::boot();
    let network = node.network(lists::bridged(DUAL));
    let stranger = node.pod("stranger").publish(Tcp, 8080, 80);
    for index in [1, 0] {
        let reply = network.step("DEL", index, &stranger, None).unwrap().run();
        assert_eq!(reply.success().stdout, "");
    }
    assert_eq!(node.links().len(), 1);
}

#[test]
fn the_longest_names_work() {
    let node = Node::boot();
    let list = lists::bridged(DUAL).with(json!({"name": "n".repeat(200)}));
    let network = node.network(list);
    let pod = node
        .pod("pod")
        .with_id(&"c".repeat(250))
        .with_ifname("fifteen.letters")
        .publish(Tcp, 8080, 80);
    network.start(&pod);
    node.assert_reaches("127.0.0.1", 8080, &pod);
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    node.assert_clean();
}

#[test]
fn a_hundred_adds_at_once_on_an_empty_node_all_succeed_with_no_doubled_rule() {
    let node = Node::boot();
    let network = node.network(lists::bridged(DUAL));
    let pods: Vec<_> = (0..100)
        .map(|n| node.pod(&format!("pod{n}")).publish(Tcp, 9000 + n, 80))
        .collect();
    let results = at_once(&pods, |pod| network.start(pod));
    let addresses: HashSet<_> = results.iter().flat_map(Added::addresses).collect();
    assert_eq!(addresses.len(), 200);
    for (port, pod) in (9000..).zip(&pods) {
        node.assert_reaches("127.0.0.1", port, pod);
    }

    let calm = Node::another("calm");
    calm.network(lists::bridged(DUAL))
        .add(&calm.pod("pod").publish(Tcp, 9000, 80))
        .unwrap();
    let rules_of_one_pod = calm.nft("rule");
    assert!(!rules_of_one_pod.is_empty());
    assert_eq!(node.nft("rule").len(), rules_of_one_pod.len());
    assert_eq!(node.addresses("cni0"), calm.addresses("cni0"));

    at_once(&pods, |pod| network.del(pod).unwrap());
    node.assert_clean();
}
