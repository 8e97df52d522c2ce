//! The firewall plugin on iptables, legacy and nft, and on a node that has neither.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::{Network, Node, at_once, ip};
use serde_json::{Value, json};

use crate::iptables::{Iptables, in_both_families};

fn guarded(node: &Node, keys: Value) -> Network {
    let firewall = json!({"type": "firewall"}).with(keys);
    node.network(lists::of([lists::bridge(DUAL), lists::portmap(), firewall]))
        .with_tools()
}

#[test]
fn under_a_drop_policy_pods_reach_out_but_strangers_do_not_reach_in() {
    for kind in Iptables::PRESENT {
        let node = kind.node();
        let outside = node.outside();
        outside.serve(Tcp, 80);
        outside.run(&format!("ip route add {V4} via {}", Node::V4));
        in_both_families(&node, "-P FORWARD DROP");
        let network = guarded(&node, json!({}));
        let pod = node.pod("pod");
        let unlisted = node.pod("unlisted");
        let added = network.start(&pod);
        network
            .with_list(lists::bridged(DUAL))
            .add(&unlisted)
            .unwrap();
        pod.assert_reaches(Node::OUTSIDE_V4, 80, &outside);
        pod.assert_reaches(Node::OUTSIDE_V6, 80, &outside);
        assert!(outside.cannot_reach(Tcp, added.v4(), 80));
        assert!(unlisted.cannot_reach(Tcp, Node::OUTSIDE_V4, 80));
    }
}

#[test]
fn under_a_drop_policy_published_ports_work_and_the_admin_chain_is_asked_first() {
    for (kind, name) in [
        (Iptables::Nft, None),
        (Iptables::Legacy, Some("NOMAD-ADMIN")),
    ] {
        let node = kind.node();
        let outside = node.outside();
        in_both_families(&node, "-P FORWARD DROP");
        let network = guarded(&node, json!({"iptablesAdminChainName": name}));
        let pod = node.pod("pod").publish(Tcp, 8080, 80);
        network.start(&pod);
        assert_eq!(
            outside.assert_reaches(Node::V4, 8080, &pod),
            ip(Node::OUTSIDE_V4)
        );
        assert_eq!(
            outside.assert_reaches(Node::V6, 8080, &pod),
            ip(Node::OUTSIDE_V6)
        );
        let admin_chain = name.unwrap_or("CNI-ADMIN");
        in_both_families(&node, &format!("-A {admin_chain} -i uplink -j DROP"));
        network.add(&node.pod("later")).unwrap();
        assert!(outside.cannot_reach(Tcp, Node::V4, 8080));
        assert!(outside.cannot_reach(Tcp, Node::V6, 8080));
    }
}

#[test]
fn the_jump_comes_once_and_first_and_the_admins_rules_stay() {
    for kind in Iptables::PRESENT {
        let node = kind.node();
        node.run("iptables -A FORWARD -j REJECT");
        let network = guarded(&node, json!({"backend": "iptables"}));
        let pods = ["a", "b", "c", "d"].map(|name| node.pod(name));
        at_once(&pods, |pod| network.add(pod).unwrap());
        let wanted = "-P FORWARD ACCEPT\n\
                      -A FORWARD -m comment --comment \"CNI firewall plugin rules\" -j CNI-FORWARD\n\
                      -A FORWARD -j REJECT --reject-with icmp-port-unreachable\n";
        assert_eq!(node.run("iptables -S FORWARD"), wanted);
        let chain = node.run("iptables -S CNI-FORWARD");
        assert_eq!(chain.matches("-j CNI-ADMIN").count(), 1, "{chain}");
    }
}

#[test]
fn del_needs_no_prev_result_and_spares_other_pods() {
    for kind in Iptables::PRESENT {
        let node = kind.node();
        let network = guarded(&node, json!({}));
        let stays = node.pod("stays");
        let goes = node.pod("goes");
        network.add(&stays.publish(Tcp, 8081, 80)).unwrap();
        let before = node.iptables();
        network.add(&goes.publish(Tcp, 8080, 80)).unwrap();
        assert_ne!(node.iptables(), before);
        network.forget(&goes);
        network.del(&goes.with_netns("")).unwrap();
        assert_eq!(node.iptables(), before);
    }
}

#[test]
fn a_late_del_spares_the_rules_of_the_addresses_next_holder() {
    let node = Iptables::Nft.node();
    let network = guarded(&node, json!({}));
    let old = node.pod("old").with_args("IgnoreUnknown=1;IP=10.1.0.9");
    let new = node.pod("new").with_args("IgnoreUnknown=1;IP=10.1.0.9");
    network.add(&old).unwrap();
    old.vanish();
    network.add(&new).unwrap();
    network.del(&old).unwrap();
    network.check(&new).unwrap();
    network.del(&new).unwrap();
    node.assert_clean();
}

#[test]
fn check_notices_a_lost_rule_or_jump() {
    for drift in [
        "iptables -F FORWARD",
        "ip6tables -F CNI-FORWARD",
        "iptables -D CNI-FORWARD 1",
    ] {
        let node = Iptables::Nft.node();
        let network = guarded(&node, json!({}));
        let pod = node.pod("pod");
        network.add(&pod).unwrap();
        network.check(&pod).unwrap();
        node.run(drift);
        network.check(&pod).expect_err(drift).assert_is(102, "");
    }
}

/// The pods that may call the pod under test.
#[derive(Clone, Copy, PartialEq)]
enum Caller {
    /// A pod on the same bridge.
    Neighbour,
    /// A pod on another bridge with the same policy.
    Stranger,
}

/// Asserts that a pod with this ingress policy can be reached by the `admitted` pods and no other.
#[track_caller]
fn assert_policy(node: &Node, policy: &str, admitted: &[Caller]) {
    let outside = node.outside();
    let network = guarded(node, json!({"ingressPolicy": policy}));
    let mut other = network.list().clone().with(json!({"name": "other"}));
    other["plugins"][0] = lists::bridge("10.2.0.0/24 fd00:2::/64").with(json!({"bridge": "cni1"}));
    let other = network.with_list(other);
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    let neighbour = node.pod("neighbour");
    let stranger = node.pod("stranger");
    let added = network.start(&pod);
    network.add(&neighbour).unwrap();
    other.add(&stranger).unwrap();
    for address in [added.v4(), added.v6()] {
        node.assert_reaches(address, 80, &pod);
        for (role, caller) in [
            (Caller::Neighbour, &neighbour),
            (Caller::Stranger, &stranger),
        ] {
            if admitted.contains(&role) {
                caller.assert_reaches(address, 80, &pod);
            } else {
                assert!(
                    caller.cannot_reach(Tcp, address, 80),
                    "{} reaches {address}",
                    caller.name()
                );
            }
        }
    }
    outside.assert_reaches(Node::V4, 8080, &pod);
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    network.del(&neighbour).unwrap();
    other.del(&stranger).unwrap();
    node.assert_clean();
}

#[test]
fn the_open_policy_admits_every_pod() {
    for kind in Iptables::ALL {
        assert_policy(&kind.node(), "open", &[Caller::Neighbour, Caller::Stranger]);
    }
}

#[test]
fn the_same_bridge_policy_admits_only_neighbours() {
    for kind in Iptables::ALL {
        assert_policy(&kind.node(), "same-bridge", &[Caller::Neighbour]);
    }
}

#[test]
fn the_isolated_policy_admits_no_pod() {
    for kind in Iptables::ALL {
        assert_policy(&kind.node(), "isolated", &[]);
    }
}

#[test]
fn the_isolated_policy_holds_where_bridged_traffic_skips_netfilter() {
    let node = Iptables::Nft.node();
    node.set_sysctl("net/bridge/bridge-nf-call-iptables", "0");
    node.set_sysctl("net/bridge/bridge-nf-call-ip6tables", "0");
    assert_policy(&node, "isolated", &[]);
}

#[test]
fn a_bad_key_is_code_7_and_its_del_succeeds() {
    let node = Iptables::Nft.node();
    let pod = node.pod("pod");
    for (key, value) in [
        ("ingressPolicy", "closed"),
        ("backend", "pf"),
        ("iptablesAdminChainName", "ADMIN - [0:0]\n:INJECTED"),
        ("iptablesAdminChainName", "ACCEPT -m comment"),
    ] {
        let network = guarded(&node, json!({key: value}));
        network.add(&pod).unwrap_err().assert_is(7, key);
        network.del(&pod).unwrap();
    }
    assert_eq!(node.iptables(), [""; 0]);
}

#[test]
fn a_backend_of_nftables_leaves_the_choice_to_the_plugin() {
    let node = Iptables::Nft.node();
    let outside = node.outside();
    let pod = node.pod("pod");
    outside.serve(Tcp, 80);
    node.run("iptables -P FORWARD DROP");
    guarded(&node, json!({"backend": "nftables"}))
        .add(&pod)
        .unwrap();
    pod.assert_reaches(Node::OUTSIDE_V4, 80, &outside);
}
