//! The settings of the bridge and of a pod's veth, and the keys that are refused.

use cleat_conformance::Node;
use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{Patch, V4};
use serde_json::json;

use super::network::bridge;

#[test]
fn by_default_the_bridge_is_cni0_and_only_switches() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let added = bridge(&node, V4, json!({})).add(&pod).unwrap();
    let port = &node.link(added.host_link())["linkinfo"]["info_slave_data"];
    assert_eq!(port["hairpin"], false);
    assert_eq!(port["isolated"], false);
    assert!(node.has_flag("cni0", "UP"));
    assert!(!node.has_flag("cni0", "PROMISC"));
    assert!(node.addresses("cni0").is_empty());
    assert_eq!(node.sysctl("net/ipv4/ip_forward"), "0");
    assert_eq!(pod.routes(), ["10.1.0.0/24 dev eth0"]);
    assert_eq!(pod.link("eth0")["mtu"], 1500);
}

#[test]
fn the_bridges_mac_stays_while_pods_come_and_go() {
    let node = Node::boot();
    let network = bridge(&node, V4, json!({"isGateway": true}));
    let pods = ["a", "b", "c", "d"].map(|name| node.pod(name));
    let mut macs = Vec::new();
    for pod in &pods {
        let added = network.add(pod).unwrap();
        macs.push(added["interfaces"][0]["mac"].clone());
    }
    for pod in &pods[..3] {
        network.del(pod).unwrap();
        macs.push(node.link("cni0")["address"].clone());
    }
    macs.dedup();
    assert_eq!(macs.len(), 1, "{macs:?}");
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
    let pod = node.pod("pod");
    let neighbour = node.pod("neighbour");
    let added = network.start(&pod);
    network.add(&neighbour).unwrap();
    node.assert_reaches(added.v4(), 80, &pod);
    assert!(neighbour.pings("10.1.0.1"));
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
fn disable_container_interface_leaves_the_pods_link_down() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let keys = json!({"ipam": null, "disableContainerInterface": true});
    bridge(&node, V4, keys).add(&pod).unwrap();
    assert_eq!(pod.link("eth0")["operstate"], "DOWN");
    assert!(!pod.has_flag("eth0", "UP"));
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
    failure.assert_is(7, "uplink");
    assert!(failure.message.contains("not a bridge"), "{failure}");
    assert!(outside.pings(Node::V4));
    node.assert_clean();
}
