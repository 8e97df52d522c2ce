//! What a call has read of iptables serves later calls, but only for as long as it holds.

use std::path::Path;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::own_subnets;
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::paths::FIREWALL_TOOLS;
use cleat_conformance::scene::Scene;
use cleat_conformance::{Backend, Node, at_once};
use serde_json::json;

#[test]
fn iptables_is_read_again_only_when_the_references_chains_have_changed() {
    let scene = Scene::small(&own_subnets());
    scene.use_backend(Backend::Nftables);
    let deleted = scene.with_reference().start_on("deleted", 8080);
    let _kept = scene.with_reference().start_on("kept", 8081);
    let bridge = lists::bridge(&own_subnets()).with(json!({"bridge": "cni1"}));
    let other = scene.with_list(lists::of([bridge]).with(json!({"name": "other"})));
    let script = r#": > /run/was-run; exec $TOOL "$@""#;
    let noting = other
        .network
        .with_script_for(&scene, &FIREWALL_TOOLS, script);
    let other = other.with_network(noting);
    let _first = other.start("first");
    scene.run("rm /run/was-run");

    scene.run("iptables -t nat -N KUBE-SERVICES");
    let _second = other.start("second");
    assert!(!Path::new("/run/was-run").exists());

    // The chains have the same names as when they were last read.
    scene.write("/run/saved", &scene.run("iptables-save"));
    scene.del(&deleted);
    scene.run("iptables-restore /run/saved");
    other.start("third");
    assert!(!scene.run("iptables-save").contains("--dport 8080"));
}

/// A runtime may bring its own iptables, while an operator's commands use the node's.
#[test]
fn one_copy_of_iptables_sees_what_another_has_changed() {
    at_once([lists::V4, "fd00:1::/64"], |subnet| {
        let node = Node::boot();
        node.use_backend(Backend::Iptables);
        let with_nodes = node.network(lists::bridged(subnet)).with_tools();
        let with_own = with_nodes.with_own_tools(&node);
        let [first, second] = [("first", 8080), ("second", 8081)]
            .map(|(name, port)| node.pod(name).publish(Tcp, port, 80));
        with_own.add(&first).unwrap();
        with_nodes.add(&second).unwrap();
        with_own.del(&second).unwrap();
        with_nodes.del(&first).unwrap();
        node.assert_clean();
    });
}
