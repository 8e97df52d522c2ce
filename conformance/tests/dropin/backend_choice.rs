//! `cleat install` finds the nodes that need the iptables backend.

use std::fs;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, V4};
use cleat_conformance::paths::SETTINGS;
use cleat_conformance::{Node, ip};
use serde_json::{Value, json};

use crate::fixtures::shipped;
use crate::iptables::Iptables;

/// Installs, and returns what the command said.
fn install(node: &Node) -> String {
    let reply = node.cleat(["install", "/run/bin"]).run().success();
    reply.stdout + &reply.stderr
}

/// The node's settings, or null if it has none.
fn settings() -> Value {
    if !fs::exists(SETTINGS).unwrap() {
        return Value::Null;
    }
    serde_json::from_str(&fs::read_to_string(SETTINGS).unwrap()).unwrap()
}

#[track_caller]
fn assert_chooses_iptables(node: &Node, reason: &str) {
    let said = install(node);
    assert_eq!(settings()["backend"], "iptables", "{said}");
    assert!(said.contains("iptables") && said.contains(reason), "{said}");
}

#[test]
fn an_admins_exemption_from_masquerade_goes_on_working() {
    for (kind, target) in [(Iptables::Nft, "RETURN"), (Iptables::Legacy, "ACCEPT")] {
        let node = kind.node();
        let outside = node.outside();
        outside.run(&format!("ip route add {V4} via {}", Node::V4));
        outside.serve(Tcp, 80);
        node.run(&format!(
            "iptables -t nat -A POSTROUTING -d 192.0.2.0/24 -j {target}"
        ));
        assert_chooses_iptables(&node, target);
        let pod = node.pod("pod");
        node.network(lists::bridged(V4))
            .with_path(&["/run/bin"])
            .with_tools()
            .add(&pod)
            .unwrap();
        assert_eq!(
            pod.assert_reaches(Node::OUTSIDE_V4, 80, &outside),
            ip("10.1.0.2")
        );
    }
}

#[test]
fn a_node_with_nerdctl_gets_iptables_and_keeps_its_other_settings() {
    let node = Node::boot();
    node.write(
        "/etc/cni/net.d/nerdctl-bridge.conflist",
        &shipped!("nerdctl").to_string(),
    );
    node.write("/var/lib/nerdctl/1935db59/names/default/.lock", "");
    node.write(SETTINGS, r#"{"log": false}"#);
    assert_chooses_iptables(&node, "nerdctl");
    install(&node);
    assert_eq!(settings(), json!({"log": false, "backend": "iptables"}));
}

#[test]
fn a_lima_guest_gets_iptables() {
    let node = Node::boot();
    node.run("mount -t tmpfs tmpfs /mnt");
    node.write("/mnt/lima-cidata/lima.env", "");
    assert_chooses_iptables(&node, "Lima");
}

#[test]
fn the_references_and_kube_proxys_own_rules_are_no_exemption() {
    let node = Iptables::Nft.node();
    node.network(lists::bridged(V4))
        .with_reference()
        .add(&node.pod("old").publish(Tcp, 8080, 80))
        .unwrap();
    for rule in [
        "-N KUBE-POSTROUTING",
        "-A POSTROUTING -j KUBE-POSTROUTING",
        "-A KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN",
    ] {
        node.run(&format!("iptables -t nat {rule}"));
    }
    let said = install(&node);
    assert_ne!(settings()["backend"], "iptables", "{said}");

    // An admin's rule beside them is found, so the command does read this table.
    node.run("iptables -t nat -A POSTROUTING -d 192.0.2.0/24 -j RETURN");
    assert_chooses_iptables(&node, "192.0.2.0/24");
}

#[test]
fn the_admins_own_choice_of_backend_stands() {
    let node = Iptables::Nft.node();
    node.run("iptables -t nat -A POSTROUTING -d 192.0.2.0/24 -j RETURN");
    node.write(SETTINGS, r#"{"backend": "nftables"}"#);
    install(&node);
    assert_eq!(settings(), json!({"backend": "nftables"}));
}
