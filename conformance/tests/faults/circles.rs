//! Configs that make a plugin delegate to itself, or to one that is no IPAM.

use std::path::PathBuf;

use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::{Node, flannel, paths};
use serde_json::{Value, json};

const MISFITS: [&str; 9] = [
    "bridge",
    "ptp",
    "flannel",
    "portmap",
    "loopback",
    "this-build-bridge",
    "another-build-ptp",
    "reference-tuning",
    "wrapper",
];

/// A `CNI_PATH` that has every one of [`MISFITS`].
fn misfits(node: &Node) -> [PathBuf; 2] {
    // The count ends the circle if the plugin does not.
    let wrapper = format!(
        "export ROUND=$((ROUND + 1)); [ $ROUND -lt 3 ] && exec {}/bridge",
        node.plugin_dir().display()
    );
    let path = node.third_party_plugin("wrapper", &wrapper);
    let dir = &path[1];
    node.install_program(&paths::cleat(), &dir.join("this-build-bridge"));
    node.install_program(&paths::cleat(), &dir.join("this-build-flannel"));
    node.install_program(&paths::cleat(), &dir.join("another-build-ptp"));
    node.run(&format!(
        "truncate -s +1 {}/another-build-ptp",
        dir.display()
    ));
    let tuning = paths::reference_dir().join("tuning");
    node.install_program(&tuning, &dir.join("reference-tuning"));
    path
}

fn list_of(plugin: &Value, ipam_type: &str) -> Value {
    let plugin = plugin.clone().with(json!({"ipam": {"type": ipam_type}}));
    lists::of([plugin]).at_version("1.1.0")
}

#[test]
fn an_ipam_that_is_none_is_code_7_in_every_verb() {
    let node = Node::boot();
    let path = misfits(&node);
    flannel::lease(&node, "10.2.1.1/24");
    let pod = node.pod("pod");
    for plugin in [
        lists::bridge(V4),
        lists::ptp(V4),
        json!({"type": "flannel"}),
    ] {
        for misfit in MISFITS {
            println!("{} with {misfit}", plugin["type"]);
            let network = node.network(list_of(&plugin, misfit)).with_path(&path);
            network.status().unwrap_err().assert_is(7, "ipam.type");
            network.add(&pod).unwrap_err().assert_is(7, "ipam.type");
            network.gc(&[&pod]).unwrap_err().assert_is(7, "ipam.type");
            assert!(pod.link("eth0").is_null());
        }
    }
}

#[test]
fn del_removes_a_pod_whose_list_has_since_got_an_ipam_that_is_none() {
    for plugin in [lists::bridge(V4), lists::ptp(V4)] {
        let node = Node::boot();
        let path = misfits(&node);
        let good = node.network(list_of(&plugin, "host-local"));
        let pod = node.pod("pod");
        for misfit in MISFITS {
            println!("{} with {misfit}", plugin["type"]);
            good.add(&pod).unwrap();
            let bad = good.with_list(list_of(&plugin, misfit)).with_path(&path);
            bad.check(&pod).unwrap_err().assert_is(7, "ipam.type");
            bad.del(&pod).unwrap_err().assert_is(7, "ipam.type");
            assert!(pod.link("eth0").is_null());
            // A program that fails may hold a lease, so the record stays for the next DEL.
            if misfit == "wrapper" {
                good.del(&pod).unwrap();
            }
            node.assert_clean();
        }
    }
}

#[test]
fn flannel_refuses_a_renamed_flannel_as_its_delegate() {
    let node = Node::boot();
    let path = misfits(&node);
    flannel::lease(&node, "10.2.1.1/24");
    let plugin = json!({"type": "flannel", "delegate": {"type": "this-build-flannel"}});
    let network = node.network(lists::of([plugin])).with_path(&path);
    let pod = node.pod("pod");
    network.add(&pod).unwrap_err().assert_is(7, "delegate.type");
    network.del(&pod).unwrap();
    node.assert_clean();
}

#[test]
fn the_doctor_names_a_circle() {
    let node = Node::boot();
    flannel::lease(&node, "10.2.1.1/24");
    let flannel = json!({"type": "flannel", "delegate": {"type": "flannel"}});
    for (list, key) in [
        (list_of(&lists::bridge(V4), "bridge"), "ipam.type"),
        (lists::of([flannel]), "delegate.type"),
    ] {
        node.write(paths::LIST, &list.to_string());
        let reply = node.cleat(["doctor"]).run();
        assert!(reply.stdout.contains(key), "{reply:?}");
    }
}
