//! Where bridged traffic skips NAT, a service's answer from a neighbour never finds its caller.
//! A new Kubernetes bridge gets its own `nf_call_*` options to prevent that.

use cleat_conformance::Protocol::Udp;
use cleat_conformance::lists::{self, DUAL, Patch};
use cleat_conformance::{Node, Pod};
use serde_json::{Value, json};

use crate::iptables::Iptables;

fn kubernetes_pod(node: &Node, name: &str) -> Pod {
    node.pod(name).with_args(&format!(
        "IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME={name}"
    ))
}

fn options_after_add(node: &Node, pod: &Pod, keys: Value) -> [bool; 2] {
    node.set_sysctl("net/bridge/bridge-nf-call-iptables", "0");
    node.set_sysctl("net/bridge/bridge-nf-call-ip6tables", "0");
    node.network(lists::of([lists::bridge(DUAL)
        .with(json!({"ipMasq": false}))
        .with(keys)]))
        .add(pod)
        .unwrap();
    ["iptables", "ip6tables"].map(|family| {
        std::fs::read_to_string(format!("/sys/class/net/cni0/bridge/nf_call_{family}")).unwrap()
            == "1\n"
    })
}

#[test]
fn a_service_on_the_same_bridge_answers_unless_the_setting_opts_out() {
    for enabled in [true, false] {
        let node = Node::boot();
        node.run("iptables -t nat -A PREROUTING -d 10.96.0.10 -j DNAT --to-destination 10.1.0.2");
        let (dns, client) = (
            kubernetes_pod(&node, "dns"),
            kubernetes_pod(&node, "client"),
        );
        let keys = json!({"cleat": {"bridgeNetfilter": (!enabled).then_some(false)}});
        for pod in [&dns, &client] {
            assert_eq!(options_after_add(&node, pod, keys.clone()), [enabled; 2]);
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
    assert_eq!(
        options_after_add(&node, &node.pod("not-kubernetes"), json!({})),
        [false; 2]
    );
    assert_eq!(
        options_after_add(&node, &kubernetes_pod(&node, "later"), json!({})),
        [false; 2]
    );
}

#[test]
fn a_bridge_that_is_no_gateway_is_left_alone() {
    let node = Node::boot();
    assert_eq!(
        options_after_add(
            &node,
            &kubernetes_pod(&node, "pod"),
            json!({"isDefaultGateway": false})
        ),
        [false; 2]
    );
}

#[test]
fn a_drop_policy_would_cut_neighbours_off_so_the_option_stays_off() {
    for kind in Iptables::PRESENT {
        let node = kind.node();
        node.run("iptables -P FORWARD DROP");
        let [ipv4, _] = options_after_add(&node, &kubernetes_pod(&node, "pod"), json!({}));
        assert!(!ipv4);
    }
}
