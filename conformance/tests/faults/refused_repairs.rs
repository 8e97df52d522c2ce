//! A running pod's iptables rules that cannot be restored fail no other pod's call.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::{Backend, Node, at_once};
use serde_json::json;

use crate::flavours::{self, NFT, node_with, run_all};

const FLUSH: &str = "iptables -t nat -F && iptables -t nat -X";

#[test]
fn only_an_add_that_needs_a_deleted_mark_chain_fails() {
    at_once(flavours::BOTH, |flavour| {
        let node = node_with(flavour);
        let outside = node.outside();
        node.use_backend(Backend::Iptables);
        node.run("iptables -t nat -N KUBE-MARK-MASQ");
        let plain = node.network(lists::bridged(V4)).with_tools();
        let portmap = lists::portmap().with(json!({"externalSetMarkChain": "KUBE-MARK-MASQ"}));
        let marking = plain.with_list(lists::of([lists::bridge(V4), portmap]));
        let old = node.pod("old").publish(Tcp, 8080, 80);
        marking.start(&old);
        run_all(&node, FLUSH);

        let new = node.pod("new").publish(Tcp, 8081, 80);
        plain.start(&new);
        outside.assert_reaches(Node::V4, 8081, &new);
        outside.assert_reaches(Node::V4, 8080, &old);
        marking.add(&node.pod("portless")).unwrap();
        let needy = node.pod("needy").publish(Tcp, 8082, 80);
        let failure = marking.add(&needy).unwrap_err();
        failure.assert_is(7, "KUBE-MARK-MASQ");
        marking.del(&needy).unwrap();

        node.run("iptables -t nat -N KUBE-MARK-MASQ");
        marking.add(&needy).unwrap();
        marking.check(&old).unwrap();
    });
}

#[test]
fn a_rule_that_iptables_now_refuses_costs_only_its_own_pod() {
    let node = node_with(NFT);
    let outside = node.outside();
    node.use_backend(Backend::Iptables);
    let network = node.network(lists::bridged(V4)).with_tools();
    let [refused, old, new] = [("refused", 8080), ("old", 8081), ("new", 8082)]
        .map(|(name, port)| node.pod(name).publish(Tcp, port, 80));
    network.start(&refused);
    network.start(&old);
    run_all(&node, FLUSH);

    // As when a condition names a set or a module that is gone.
    let picky = r#"sed 's/--dport 8080/--no-such-option/' | iptables-restore "$@""#;
    let network = network.with_script_for(&node, &["iptables-restore"], picky);
    network.start(&new);
    outside.assert_reaches(Node::V4, 8081, &old);
    outside.assert_reaches(Node::V4, 8082, &new);
    assert!(network.stderr().contains("cannot restore"));
}
