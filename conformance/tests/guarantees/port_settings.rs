//! A container on two networks has each network's portmap settings on that network alone.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::second_network;
use cleat_conformance::reach::{assert_published, assert_reaches};
use cleat_conformance::scene::Scene;
use cleat_conformance::{Host, Node, at_once, ip};
use serde_json::{Value, json};

/// The network that the container leaves first.
#[derive(Clone, Copy)]
enum FirstDel {
    Plain,
    Special,
}

/// One container is on a plain network with port 8080, and with port 8081 on a special one that has
/// these portmap keys. `assert_special` holds from the second ADD until the special network's DEL.
fn assert_settings_are_per_network(keys: &Value, assert_special: impl Fn(&Scene, &Host) + Sync) {
    at_once([FirstDel::Plain, FirstDel::Special], |first_del| {
        let plain = Scene::wide();
        let outside = plain.outside();
        let special = plain.with_list(second_network(keys.clone()));
        let pod = plain.pod("c1");
        pod.set_sysctl("net/ipv4/conf/all/rp_filter", "0");
        pod.set_sysctl("net/ipv4/conf/default/rp_filter", "0");
        let eth0 = plain.attach(pod.publish(Tcp, 8080, 80));
        let eth1 = special.attach(pod.with_ifname("eth1").publish(Tcp, 8081, 80));
        assert_plain(&plain, &outside);
        assert_special(&plain, &outside);
        match first_del {
            FirstDel::Plain => {
                plain.del(&eth0);
                pod.run("ip route add default via 10.2.0.1");
                pod.run("ip route add default via fd00:2::1");
                assert_special(&plain, &outside);
                special.assert_clean_without([&eth1]);
            }
            FirstDel::Special => {
                special.del(&eth1);
                assert_plain(&plain, &outside);
                plain.assert_clean_without([&eth0]);
            }
        }
    });
}

/// The pod sees an outside caller's own address, and the node reaches the port on loopback.
fn assert_plain(node: &Scene, outside: &Host) {
    assert_seen_as(outside, Node::V4, 8080, Node::OUTSIDE_V4);
    assert_seen_as(outside, Node::V6, 8080, Node::OUTSIDE_V6);
    assert_reaches(node, "127.0.0.1", 8080, "c1");
}

#[track_caller]
fn assert_seen_as(caller: &Host, address: &str, port: u16, seen: &str) {
    let answer = caller.ask(Tcp, address, port).unwrap();
    assert_eq!(answer.peer, ip(seen));
}

#[test]
fn masq_all_belongs_to_its_own_network() {
    assert_settings_are_per_network(&json!({"masqAll": true}), |_, outside| {
        assert_seen_as(outside, Node::V4, 8081, "10.2.0.1");
        assert_seen_as(outside, Node::V6, 8081, "fd00:2::1");
    });
}

#[test]
fn snat_off_belongs_to_its_own_network() {
    assert_settings_are_per_network(&json!({"snat": false}), |node, outside| {
        assert_published(outside, 8081, "c1");
        assert!(node.cannot_reach(Tcp, "127.0.0.1", 8081));
    });
}

/// The conditions shut the outside machine out, in IPv4 alone.
fn assert_conditions_apply(node: &Scene, outside: &Host) {
    assert!(outside.cannot_reach(Tcp, Node::V4, 8081));
    assert_reaches(outside, Node::V6, 8081, "c1");
    assert_reaches(node, "10.2.0.1", 8081, "c1");
}

#[test]
fn iptables_conditions_belong_to_their_own_network() {
    let keys = json!({"conditionsV4": ["!", "-s", Node::OUTSIDE_V4]});
    assert_settings_are_per_network(&keys, assert_conditions_apply);
}

#[test]
fn nftables_conditions_belong_to_their_own_network() {
    let keys =
        json!({"backend": "nftables", "conditionsV4": ["ip", "saddr", "!=", Node::OUTSIDE_V4]});
    assert_settings_are_per_network(&keys, assert_conditions_apply);
}
