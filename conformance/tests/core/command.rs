//! The real cnitool, and `cleat add|check|del|status`, which takes the same arguments.

use std::fs;
use std::path::Path;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::{Added, Call, Node, Pod, paths};
use serde_json::{Value, json};

/// A call to cnitool or cleat, for one pod on the network `testnet`.
fn tool(program: &Path, node: &Node, verb: &str, pod: &Pod) -> Call {
    let call = Call::new(node, program.into()).env("CNI_PATH", node.plugin_dir());
    call.args([verb, "testnet", pod.netns()])
}

fn cleat(node: &Node, verb: &str, pod: &Pod) -> Call {
    tool(&paths::cleat(), node, verb, pod)
}

fn node_with(list: &Value) -> Node {
    let node = Node::boot();
    node.write(paths::LIST, &list.to_string());
    node
}

#[track_caller]
fn assert_fails(call: Call, text: &str) {
    let reply = call.run();
    assert!(
        !reply.status.success() && reply.stderr.contains(text),
        "wanted {text:?}: {reply:?}"
    );
}

fn assert_networks_two_namespaces(adder: &Path, remover: &Path) {
    let node = node_with(&lists::bridged(DUAL));
    let web = node.pod("web");
    let client = node.pod("client");
    let ports =
        json!({"portMappings": [{"hostPort": 8080, "containerPort": 80, "protocol": "tcp"}]});
    let reply = tool(adder, &node, "add", &web)
        .env("CAP_ARGS", ports.to_string())
        .run()
        .success();
    tool(adder, &node, "add", &client).run().success();
    web.serve(Tcp, 80);
    let added = Added::from(reply.json());
    for address in [added.v4(), added.v6()] {
        client.assert_reaches(address, 80, &web);
    }
    node.assert_reaches("127.0.0.1", 8080, &web);
    for pod in [&web, &client] {
        tool(adder, &node, "check", pod).run().success();
        tool(remover, &node, "del", pod).run().success();
    }
    node.assert_clean();
}

#[test]
fn cnitool_networks_two_namespaces() {
    assert_networks_two_namespaces(&paths::peer("bin/cnitool"), &paths::peer("bin/cnitool"));
}

#[test]
fn cleat_networks_two_namespaces() {
    assert_networks_two_namespaces(&paths::cleat(), &paths::cleat());
}

#[test]
fn cleat_deletes_what_cnitool_added() {
    assert_networks_two_namespaces(&paths::peer("bin/cnitool"), &paths::cleat());
}

#[test]
fn netconfpath_cni_args_and_cni_ifname_are_honoured() {
    let node = Node::boot();
    let other = lists::bridged("10.2.0.0/24").with(json!({"name": "other"}));
    let wanted = lists::bridged(V4);
    node.write("/run/lists/05-other.conflist", &other.to_string());
    node.write("/run/lists/10-test.conflist", &wanted.to_string());
    let pod = node.pod("pod");
    let call = |verb| {
        cleat(&node, verb, &pod)
            .env("NETCONFPATH", "/run/lists")
            .env("CNI_IFNAME", "net1")
    };
    call("add")
        .env("CNI_ARGS", "IgnoreUnknown=1;IP=10.1.0.77")
        .run()
        .success();
    assert_eq!(pod.addresses("net1"), ["10.1.0.77/24"]);
    call("del").run().success();
    node.assert_clean();
}

#[test]
fn a_conf_file_with_one_plugin_is_a_list() {
    let node = Node::boot();
    node.write(
        "/etc/cni/net.d/10-test.conf",
        &lists::single(lists::bridge(V4)).to_string(),
    );
    let pod = node.pod("pod");
    cleat(&node, "add", &pod).run().success();
    assert!(pod.pings("10.1.0.1"));
}

#[test]
fn cni_versions_selects_the_highest_that_is_known() {
    for (keys, wanted) in [
        (
            json!({"cniVersion": "0.4.0", "cniVersions": ["1.1.0", "9.0.0", "0.3.1"]}),
            "1.1.0",
        ),
        (
            json!({"cniVersion": "1.0.0", "cniVersions": ["0.4.0"]}),
            "1.0.0",
        ),
        (
            json!({"cniVersion": null, "cniVersions": ["0.3.1", "0.4.0"]}),
            "0.4.0",
        ),
    ] {
        let node = node_with(&lists::bridged(V4).with(keys));
        let reply = cleat(&node, "add", &node.pod("pod")).run().success();
        assert_eq!(reply.json()["cniVersion"], wanted);
    }
}

#[test]
fn check_reports_drift_unless_the_list_disables_it() {
    let node = node_with(&lists::bridged(V4));
    let pod = node.pod("pod");
    cleat(&node, "add", &pod).run().success();
    pod.run("ip address flush dev eth0");
    assert_fails(cleat(&node, "check", &pod), "10.1.0.2");
    let disabled = lists::bridged(V4).with(json!({"disableCheck": true}));
    fs::write(paths::LIST, disabled.to_string()).unwrap();
    cleat(&node, "check", &pod).run().success();
}

#[test]
fn status_fails_while_the_range_is_full() {
    let node = node_with(&lists::bridged("10.1.0.0/30").at_version("1.1.0"));
    let status = node.cleat(["status", "testnet"]);
    let pod = node.pod("pod");
    status.run().success();
    cleat(&node, "add", &pod).run().success();
    assert_fails(status.clone(), "10.1.0.");
    cleat(&node, "del", &pod).run().success();
    status.run().success();
}

#[test]
fn a_missing_network_or_plugin_or_bad_cap_args_is_named() {
    let node = node_with(&lists::of([json!({"type": "calico"})]));
    let pod = node.pod("pod");
    assert_fails(node.cleat(["add", "elsewhere", pod.netns()]), "elsewhere");
    assert_fails(cleat(&node, "add", &pod), "calico");
    assert_fails(cleat(&node, "add", &pod).env("CAP_ARGS", "{"), "CAP_ARGS");
}
