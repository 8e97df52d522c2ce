//! Lists with plugins in `<directory>/<network name>/*.conf`.

use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::{Node, paths};
use serde_json::{Value, json};

const DIRECTORY: &str = "/etc/cni/net.d/testnet";

fn write_plugin(node: &Node, file: &str, plugin: Value) {
    node.write(format!("{DIRECTORY}/{file}"), &plugin.to_string());
}

fn queue(length: u32) -> Value {
    json!({"type": "tuning", "txQLen": length})
}

/// Runs the list through `cleat add` and `del`, and returns the queue length that the pod had.
#[track_caller]
fn queue_length_with(node: &Node, list: Value) -> Value {
    node.write(paths::LIST, &list.to_string());
    node.cleat(["doctor"]).run().success();
    let pod = node.pod("pod");
    node.cleat(["add", "testnet", pod.netns()]).run().success();
    let length = pod.link("eth0")["txqlen"].clone();
    node.cleat(["del", "testnet", pod.netns()]).run().success();
    length
}

#[test]
fn plugins_in_the_networks_directory_follow_the_inlined_ones_in_order_of_name() {
    let node = Node::boot();
    write_plugin(&node, "9-last.conf", queue(9));
    write_plugin(&node, "10-first.conf", queue(10));
    write_plugin(&node, "99-other.json", queue(99));
    write_plugin(&node, "99-directory.conf/inner.conf", queue(99));
    let list = lists::of([lists::bridge(V4), queue(1)]);
    assert_eq!(queue_length_with(&node, list.clone()), 9);
    for (only_inlined, length) in [(json!(true), 1), (json!("True"), 1), (json!(false), 9)] {
        let list = list
            .clone()
            .with(json!({"loadOnlyInlinedPlugins": only_inlined}));
        assert_eq!(queue_length_with(&node, list), length);
    }
}

#[test]
fn a_list_with_such_plugins_needs_none_of_its_own() {
    let node = Node::boot();
    write_plugin(&node, "10-bridge.conf", lists::bridge(V4));
    write_plugin(&node, "20-tuning.conf", queue(20));
    let list = json!({"cniVersion": "1.0.0", "name": "testnet"});
    assert_eq!(queue_length_with(&node, list.clone()), 20);

    let list = list.with(json!({"loadOnlyInlinedPlugins": true}));
    node.write(paths::LIST, &list.to_string());
    let reply = node.cleat(["status", "testnet"]).run();
    assert!(reply.stderr.contains("at least one plugin"), "{reply:?}");
}

#[test]
fn the_doctor_names_the_file_of_a_faulty_plugin() {
    let node = Node::boot();
    node.write(paths::LIST, &lists::bridged(V4).to_string());
    let file = format!("{DIRECTORY}/10-extra.conf");
    for (contents, words) in [
        ("{", "cannot parse"),
        ("{}", "name the plugin"),
        ("\u{feff}{\"type\": \"tuning\"}", "byte order mark"),
        (r#"{"type": "absent"}"#, "is missing"),
        (r#"{"type": "tuning", "mut": 1400}"#, "did you mean"),
        (r#"{"type": "bandwidth", "ingressRate": 8}"#, "ingressBurst"),
    ] {
        node.write(&file, contents);
        let report = node.cleat(["doctor"]).run().stdout;
        assert!(report.contains(words) && report.contains(&file), "{report}");
    }
}

#[test]
fn the_fingerprint_covers_such_plugins() {
    let node = Node::boot();
    node.write(paths::LIST, &lists::bridged(V4).to_string());
    let fingerprint = || node.cleat(["doctor", "--json"]).run().json()["fingerprint"].clone();
    let without = fingerprint();
    write_plugin(&node, "10-tuning.conf", queue(10));
    assert_ne!(fingerprint(), without);
}
