//! Every plugin answers every verb. VERSION is among the core tests.

use cleat_conformance::Node;
use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use serde_json::{Value, json};

use crate::fixtures::runtime;

/// Of three pods, one is deleted, one is collected and one stays until the end.
#[track_caller]
fn assert_answers_every_verb<const N: usize>(plugins: [Value; N]) {
    let node = Node::boot();
    let network = runtime(&node, lists::of(plugins).at_version("1.1.0"));
    let kept = node.pod("kept").publish(Tcp, 8080, 80);
    let deleted = node.pod("deleted").publish(Tcp, 8081, 80);
    let collected = node.pod("collected").publish(Tcp, 8082, 80);
    network.status().unwrap();
    network.gc(&[]).unwrap();
    assert_eq!(network.add(&kept).unwrap()["cniVersion"], "1.1.0");
    let with_one_pod = node.leftovers();
    for pod in [&deleted, &collected] {
        network.add(pod).unwrap();
        network.check(pod).unwrap();
    }
    network.del(&deleted).unwrap();
    network.gc(&[&kept]).unwrap();
    assert_eq!(node.leftovers(), with_one_pod);
    network.status().unwrap();
    network.check(&kept).unwrap();
    network.del(&kept).unwrap();
    node.assert_clean();
}

#[test]
fn bridge_answers_every_verb() {
    assert_answers_every_verb([lists::bridge(DUAL).with(json!({"macspoofchk": true}))]);
}

#[test]
fn ptp_answers_every_verb() {
    assert_answers_every_verb([
        lists::ptp(DUAL).with(json!({"ipMasq": true, "ipMasqBackend": "iptables"}))
    ]);
}

#[test]
fn flannel_answers_every_verb() {
    assert_answers_every_verb([json!({"type": "flannel"})]);
}

#[test]
fn host_local_answers_every_verb() {
    assert_answers_every_verb([json!({"type": "host-local", "ipam": lists::host_local(DUAL)})]);
}

#[test]
fn static_answers_every_verb() {
    assert_answers_every_verb([
        json!({"type": "static", "ipam": {"addresses": [{"address": "10.1.0.9/24"}]}}),
    ]);
}

#[test]
fn loopback_answers_every_verb() {
    assert_answers_every_verb([json!({"type": "loopback"})]);
}

#[test]
fn portmap_answers_every_verb_on_both_backends() {
    for backend in ["nftables", "iptables"] {
        assert_answers_every_verb([
            lists::bridge(DUAL),
            lists::portmap().with(json!({"backend": backend})),
        ]);
    }
}

#[test]
fn firewall_answers_every_verb() {
    assert_answers_every_verb([
        lists::bridge(DUAL),
        json!({"type": "firewall", "ingressPolicy": "same-bridge"}),
    ]);
}

#[test]
fn tuning_answers_every_verb() {
    assert_answers_every_verb([
        lists::bridge(V4),
        json!({"type": "tuning", "promisc": true}),
    ]);
}

#[test]
fn bandwidth_answers_every_verb() {
    assert_answers_every_verb([
        lists::bridge(V4),
        json!({"type": "bandwidth", "egressRate": 8000, "egressBurst": 80_000}),
    ]);
}
