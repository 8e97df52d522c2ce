//! Our plugins call other people's, and theirs call ours.

use std::path::PathBuf;
use std::{env, fs};

use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::{Failure, Network, Node, Pod, paths};
use serde_json::{Value, json};

const JOURNAL: &str = "/run/journal";

/// Our bridge with the IPAM plugin that is written on the `cni-plugin` crate.
fn with_peer_ipam(node: &Node, keys: Value) -> Network {
    let program = env::var_os("CLEAT_PEER_IPAM").unwrap_or(env!("CARGO_BIN_EXE_peer-ipam").into());
    let dir = node.directory("peer");
    std::os::unix::fs::symlink(program, dir.join("peer-ipam")).unwrap();
    let ipam = json!({
        "type": "peer-ipam", "journal": JOURNAL, "routes": [{"dst": "10.9.0.0/16"}],
        "ips": [{"address": "10.6.0.9/24", "gateway": "10.6.0.254"}, {"address": "fd00:6::9/64"}],
    });
    let bridge = json!({"type": "bridge", "isGateway": true, "ipam": ipam.with(keys)});
    node.network(lists::of([bridge]))
        .with_path(&[node.plugin_dir(), &dir])
}

/// Our bridge with a script in the place of the IPAM plugin `name`, ahead of ours on `CNI_PATH`.
fn with_script(node: &Node, name: &str, body: &str) -> Network {
    let dir = node.directory("scripts");
    node.script(&dir.join(name), body);
    let list = lists::of([lists::bridge(V4).with(json!({"ipam": {"type": name}}))]);
    node.network(list.at_version("1.1.0"))
        .with_path(&[&dir, node.plugin_dir()])
}

fn journal() -> Vec<String> {
    fs::read_to_string(JOURNAL)
        .unwrap()
        .lines()
        .map(String::from)
        .collect()
}

#[test]
fn our_bridge_uses_a_third_partys_ipam() {
    let node = Node::boot();
    let network = with_peer_ipam(&node, json!({}));
    let pod = node.pod("pod");
    let added = network.start(&pod);
    assert_eq!(added.cidrs(), ["10.6.0.9/24", "fd00:6::9/64"]);
    assert_eq!(node.addresses("cni0"), ["10.6.0.254/24", "fd00:6::1/64"]);
    assert!(
        pod.routes()
            .contains(&"10.9.0.0/16 via 10.6.0.254 dev eth0".into())
    );
    node.assert_reaches(added.v4(), 80, &pod);
    node.assert_reaches(added.v6(), 80, &pod);
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    assert_eq!(
        journal(),
        [
            "ADD testnet pod eth0",
            "CHECK testnet pod eth0",
            "DEL testnet pod eth0"
        ]
    );
    node.assert_clean();
}

#[test]
fn a_delegates_error_reaches_the_runtime_with_its_code() {
    for (verb, veths_left) in [("ADD", 0), ("CHECK", 1), ("DEL", 0)] {
        let node = Node::boot();
        let network = with_peer_ipam(&node, json!({"refuse": verb}));
        let failure = add_check_and_delete(&network, &node.pod("pod")).unwrap_err();
        failure.assert_is(111, "the pool is closed");
        let veths = node.links_of_kind("veth");
        assert_eq!(veths.len(), veths_left, "after a refused {verb}");
    }
}

fn add_check_and_delete(network: &Network, pod: &Pod) -> Result<(), Failure> {
    network.add(pod)?;
    network.check(pod)?;
    network.del(pod)
}

#[test]
fn a_failed_add_gives_the_third_party_its_address_back() {
    let unreachable = json!({"routes": [{"dst": "10.9.0.0/16", "gw": "172.31.0.1"}]});
    let no_address = json!({"ips": []});
    for (keys, text) in [(unreachable, "10.9.0.0/16"), (no_address, "no address")] {
        let node = Node::boot();
        let network = with_peer_ipam(&node, keys);
        let failure = network.add(&node.pod("pod")).unwrap_err();
        assert!(failure.message.contains(text), "{failure}");
        assert_eq!(journal(), ["ADD testnet pod eth0", "DEL testnet pod eth0"]);
        node.assert_clean();
    }
}

#[test]
fn a_delegate_gets_the_whole_config_and_environment_and_keeps_its_stderr() {
    let node = Node::boot();
    let body = r#"cat >/run/input; env >/run/env; echo grumble >&2
        echo '{"cniVersion": "1.1.0", "ips": [{"address": "10.6.0.9/24"}]}'"#;
    let network = with_script(&node, "spy", body).with_env("VENDOR_SETTING", "kept");
    let mut list = network.list().clone();
    list["plugins"][0]["vendorKey"] = json!({"MixedCase": [1, null]});
    let pod = node
        .pod("pod")
        .with_args("IgnoreUnknown=1;K8S_POD_NAME=web");
    network.with_list(list.clone()).add(&pod).unwrap();
    let input: Value = serde_json::from_str(&fs::read_to_string("/run/input").unwrap()).unwrap();
    assert_eq!(
        input,
        list["plugins"][0]
            .clone()
            .with(json!({"name": "testnet", "cniVersion": "1.1.0"}))
    );
    let env = fs::read_to_string("/run/env").unwrap();
    for line in [
        &format!("CNI_NETNS={}", pod.netns()),
        &format!("CNI_ARGS={}", pod.cni_args),
        "VENDOR_SETTING=kept",
    ] {
        assert!(
            env.lines().any(|found| found == line),
            "{line} is not in {env}"
        );
    }
    assert!(network.stderr().contains("grumble"));
}

#[test]
fn gc_and_status_are_forwarded_to_the_delegate() {
    let node = Node::boot();
    let body = r#"echo "$CNI_COMMAND $(grep -c cni.dev/valid-attachments)" >>/run/journal
        [ "$CNI_COMMAND" = GC ] || { echo '{"code": 50, "msg": "warming up"}'; exit 1; }"#;
    let network = with_script(&node, "spy", body);
    network.gc(&[]).unwrap();
    network.status().unwrap_err().assert_is(50, "warming up");
    assert_eq!(journal(), ["GC 1", "STATUS 0"]);
}

#[test]
fn a_delegate_that_crashes_or_babbles_is_a_clear_error() {
    let node = Node::boot();
    for body in ["kill -9 $$", "exit 3", "echo babble", "true"] {
        let failure = with_script(&node, "broken-ipam", body)
            .add(&node.pod("pod"))
            .unwrap_err();
        assert!(
            failure.code != 0 && failure.message.contains("broken-ipam"),
            "{body}: {failure}"
        );
    }
    assert!(node.links_of_kind("veth").is_empty());
}

#[test]
fn another_host_local_on_cni_path_is_executed_instead_of_the_built_in_one() {
    let node = Node::boot();
    let body = r#"echo '{"cniVersion": "1.1.0", "ips": [{"address": "10.6.0.9/24"}]}'"#;
    let network = with_script(&node, "host-local", body);
    let added = network.add(&node.pod("pod")).unwrap();
    assert_eq!(added.cidrs(), ["10.6.0.9/24"]);
}

#[test]
fn a_delegates_name_cannot_be_a_path() {
    let node = Node::boot();
    let network = with_script(&node, "spy", "touch /run/executed");
    let absolute = node.directory("scripts").join("spy");
    for name in [PathBuf::from("../scripts/spy"), absolute] {
        let list = lists::of([lists::bridge(V4).with(json!({"ipam": {"type": name}}))]);
        network
            .with_list(list)
            .add(&node.pod("pod"))
            .unwrap_err()
            .assert_is(7, "type");
    }
    assert!(!fs::exists("/run/executed").unwrap());
}

#[test]
fn the_references_bridge_uses_our_host_local() {
    assert_mixed_pair_works("host-local");
}

#[test]
fn our_bridge_uses_the_references_host_local() {
    assert_mixed_pair_works("bridge");
}

/// Runs bridge and host-local, of which `ours` is Cleat's and the other is the reference's.
fn assert_mixed_pair_works(ours: &str) {
    let node = Node::boot();
    let list = lists::of([lists::bridge(DUAL).with(json!({"ipMasq": false}))]);
    let network = node
        .network(list)
        .with_path(&[node.copy_plugins("ours", &[ours]), paths::reference_dir()]);
    let pod = node.pod("pod");
    let added = network.start(&pod);
    assert_eq!(node.leases("testnet"), added.addresses());
    node.assert_reaches(added.v4(), 80, &pod);
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    node.assert_clean();
}
