//! Where bridged traffic skips NAT, a service's answer from a neighbour never finds its caller.
//! A new Kubernetes bridge gets its own `nf_call_*` options to prevent that.

use std::fs;

use cleat_conformance::Protocol::Udp;
use cleat_conformance::lists::{self, DUAL, Patch};
use cleat_conformance::{Network, Node};
use serde_json::{Value, json};

use crate::iptables::Iptables;

/// A bridge network, on a node whose sysctls let bridged traffic skip netfilter.
fn skipping_netfilter(node: &Node, keys: Value) -> Network {
    node.set_sysctl("net/bridge/bridge-nf-call-iptables", "0");
    node.set_sysctl("net/bridge/bridge-nf-call-ip6tables", "0");
    let bridge = lists::bridge(DUAL).with(json!({"ipMasq": false}));
    node.network(lists::of([bridge.with(keys)]))
}

fn bridge_option(name: &str) -> String {
    let text = fs::read_to_string(format!("/sys/class/net/cni0/bridge/{name}")).unwrap();
    text.trim().into()
}

#[track_caller]
fn assert_both_options_are(value: &str) {
    assert_eq!(bridge_option("nf_call_iptables"), value);
    assert_eq!(bridge_option("nf_call_ip6tables"), value);
}

#[test]
fn a_service_on_the_same_bridge_answers_unless_the_setting_opts_out() {
    for enabled in [true, false] {
        let node = Node::boot();
        node.run("iptables -t nat -A PREROUTING -d 10.96.0.10 -j DNAT --to-destination 10.1.0.2");
        let dns = node.kubernetes_pod("dns");
        let client = node.kubernetes_pod("client");
        let keys = if enabled {
            json!({})
        } else {
            json!({"cleat": {"bridgeNetfilter": false}})
        };
        let network = skipping_netfilter(&node, keys);
        for pod in [&dns, &client] {
            network.add(pod).unwrap();
            assert_both_options_are(if enabled { "1" } else { "0" });
        }
        dns.serve(Udp, 53);
        if enabled {
            assert_eq!(client.ask(Udp, "10.96.0.10", 53).unwrap().server, "dns");
        } else {
            assert!(client.cannot_reach(Udp, "10.96.0.10", 53));
        }
        assert_eq!(node.sysctl("net/bridge/bridge-nf-call-iptables"), "0");
    }
}

#[test]
fn a_bridge_that_is_in_use_is_left_alone() {
    let node = Node::boot();
    let network = skipping_netfilter(&node, json!({}));
    for pod in [node.pod("not-kubernetes"), node.kubernetes_pod("later")] {
        network.add(&pod).unwrap();
        assert_both_options_are("0");
    }
}

#[test]
fn a_bridge_that_is_no_gateway_is_left_alone() {
    let node = Node::boot();
    let network = skipping_netfilter(&node, json!({"isDefaultGateway": false}));
    network.add(&node.kubernetes_pod("pod")).unwrap();
    assert_both_options_are("0");
}

#[test]
fn a_drop_policy_would_cut_neighbours_off_so_the_option_stays_off() {
    for kind in Iptables::PRESENT {
        let node = kind.node();
        node.run("iptables -P FORWARD DROP");
        let network = skipping_netfilter(&node, json!({}));
        network.add(&node.kubernetes_pod("pod")).unwrap();
        assert_eq!(bridge_option("nf_call_iptables"), "0");
    }
}
