//! A runtime kills the plugin alone, so a program that the plugin has started goes on.

use std::path::Path;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, V4};
use cleat_conformance::{Backend, Network, Node, at_once, eventually};
use nix::sys::signal::Signal;
use serde_json::json;

/// Kills portmap once `tool` has its input, and sends the DEL before the tool has used it.
fn assert_del_undoes_the_work_of(tool: &str, node: &Node, network: &Network) {
    let script = r#"cat >/run/input; touch /run/started; sleep 3
        $TOOL "$@" </run/input && touch /run/applied"#;
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    let bridge = network.step("ADD", 0, &pod, None).unwrap();
    let result = bridge.run().outcome().unwrap();
    let slow = network.with_script_for(node, &[tool], script);
    let portmap = slow.step("ADD", 1, &pod, Some(&result)).unwrap().spawn();
    eventually("the tool has its input", || {
        Path::new("/run/started").exists()
    });
    portmap.signal(Signal::SIGKILL);
    portmap.wait();

    network.del(&pod).unwrap();
    eventually("the tool has made its rules", || {
        Path::new("/run/applied").exists()
    });
    node.assert_clean();
}

#[test]
fn a_del_waits_for_the_iptables_of_a_killed_add() {
    let families = [
        (V4, "iptables-restore"),
        ("fd00:1::/64", "ip6tables-restore"),
    ];
    at_once(families, |(subnet, tool)| {
        let node = Node::boot();
        node.use_backend(Backend::Iptables);
        let network = node.network(lists::bridged(subnet)).with_tools();
        assert_del_undoes_the_work_of(tool, &node, &network);
    });
}

#[test]
fn a_del_waits_for_the_nft_of_a_killed_add() {
    let node = Node::boot();
    let portmap = json!({
        "type": "portmap",
        "capabilities": {"portMappings": true},
        "backend": "nftables",
        "conditionsV4": ["ip", "saddr", "!=", Node::OUTSIDE_V4],
    });
    let list = lists::of([lists::bridge(V4), portmap]);
    assert_del_undoes_the_work_of("nft", &node, &node.network(list).with_tools());
}

#[test]
fn a_process_that_a_tool_leaves_behind_holds_up_no_call() {
    let node = Node::boot();
    node.use_backend(Backend::Iptables);
    let script = r#"
        for _ in $(seq 200); do [ -e /run/end ] && break; sleep 0.1; done >/dev/null 2>&1 &
        exec iptables-restore "$@""#;
    let network = node.network(lists::bridged(V4));
    let network = network.with_script_for(&node, &["iptables-restore"], script);
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    let outcome = network.add(&pod).and_then(|_| network.del(&pod));
    node.write("/run/end", "");
    outcome.unwrap();
    node.assert_clean();
}
