//! Plugin files that are renamed, missing, or links to nothing.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, Patch, RESTORED, V4};
use cleat_conformance::{Call, Node, at_once, file_names, paths};
use serde_json::{Value, json};

const PREFIX: &str = "buildkit-cni-";
const RENAMED: [&str; 5] = ["bridge", "firewall", "host-local", "portmap", "tuning"];

/// A directory that has the plugins only under longer names: bridge as a copy, the others as links.
fn renamed_plugins(node: &Node) -> PathBuf {
    let dir = node.directory("renamed");
    let bridge = dir.join(format!("{PREFIX}bridge"));
    node.install_program(&paths::cleat(), &bridge);
    for name in &RENAMED[1..] {
        symlink(&bridge, dir.join(format!("{PREFIX}{name}"))).unwrap();
    }
    dir
}

fn renamed_list(subnet: &str) -> Value {
    let tuning = json!({"type": "tuning", "txQLen": 77});
    let firewall = json!({"type": "firewall"});
    let list = lists::of([lists::bridge(subnet), lists::portmap(), firewall, tuning]);
    let renamed = format!(r#""type":"{PREFIX}"#);
    serde_json::from_str(&list.to_string().replace(r#""type":""#, &renamed)).unwrap()
}

fn send_version(node: &Node, plugin: &Path) {
    let call = Call::new(node, plugin.into()).env("CNI_PATH", "dummy");
    let config = json!({"cniVersion": "1.0.0"});
    call.request("VERSION", &config).run().success();
}

#[test]
fn a_renamed_file_serves_as_the_plugin_that_its_name_ends_in_and_restores_nothing() {
    let node = Node::boot();
    let outside = node.outside();
    let dir = renamed_plugins(&node);
    let network = node.network(renamed_list(V4)).with_path(&[&dir]);
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    network.start(&pod);
    outside.assert_reaches(Node::V4, 8080, &pod);
    assert_eq!(pod.link("eth0")["txqlen"], 77);
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    node.assert_clean();
    send_version(&node, &dir.join(format!("{PREFIX}bridge")));
    assert_eq!(file_names(&dir).len(), RENAMED.len());
}

#[test]
fn a_renamed_host_local_reclaims_the_dead_and_skips_the_living_without_its_store() {
    let node = Node::boot();
    let dir = renamed_plugins(&node);
    let network = node.network(renamed_list("10.1.0.0/30")).with_path(&[&dir]);
    let dead = node.pod("dead");
    network.add(&dead).unwrap();
    node.kill(&dead);
    network.add(&node.pod("next")).unwrap();

    fs::remove_dir_all(paths::STORE).unwrap();
    let wider = network.with_list(renamed_list("10.1.0.0/29"));
    let added = wider.add(&node.pod("third")).unwrap();
    assert_eq!(added.cidrs(), ["10.1.0.3/29"]);
}

#[test]
fn the_doctor_knows_renamed_plugins() {
    let node = Node::boot();
    let dir = renamed_plugins(&node);
    let doctor = || node.cleat(["doctor"]).env("CNI_PATH", &dir).run();
    let mut list = renamed_list(V4);
    node.write(paths::LIST, &list.to_string());
    doctor().success();

    list["plugins"][0]["ipMask"] = list["plugins"][0]["ipMasq"].take();
    list["plugins"][0]["ipam"]["ranges"][0][0]["subnet"] = "10.1.0.0/33".into();
    node.write(paths::LIST, &list.to_string());
    let report = doctor().stdout;
    assert!(report.contains("did you mean \"ipMasq\""), "{report}");
    assert!(report.contains("refuses its config"), "{report}");
}

#[test]
fn another_vendors_plugin_whose_name_ends_like_ours_is_run_and_not_judged() {
    let node = Node::boot();
    let answer = r#"echo '{"cniVersion":"1.0.0","supportedVersions":["1.0.0"],"ips":[{"address":"10.1.0.9/24"}]}'"#;
    let path = node.third_party_plugin("sdn-bridge", answer);
    let list = lists::of([lists::bridge(V4).with(json!({"ipam": {"type": "sdn-bridge"}}))]);
    node.write(paths::LIST, &list.to_string());
    let doctor = node.cleat(["doctor"]);
    let joined = std::env::join_paths(&path).unwrap();
    doctor.env("CNI_PATH", joined).run().success();

    let added = node.network(list).with_path(&path).add(&node.pod("pod"));
    assert_eq!(added.unwrap().cidrs(), ["10.1.0.9/24"]);
}

#[test]
fn a_copy_of_the_command_whose_name_ends_like_a_plugins_is_still_the_command() {
    let node = Node::boot();
    let copy = node.directory("download").join("cleat-static");
    node.install_program(&paths::cleat(), &copy);
    let reply = node.command(copy).arg("--version").run().success();
    assert!(reply.stdout.starts_with("cleat "), "{reply:?}");
}

#[test]
fn version_with_libcnis_dummy_path_restores_the_chained_plugins_beside_it() {
    let node = Node::boot();
    let dir = node.copy_plugins("only-bridge", &["bridge"]);
    send_version(&node, &dir.join("bridge"));
    send_version(&node, &dir.join("portmap"));
    assert_eq!(file_names(&dir).len(), 1 + RESTORED.len());
}

#[test]
fn version_through_a_link_restores_nothing_beside_the_links_target() {
    let node = Node::boot();
    let programs = node.directory("usr-bin");
    node.install_program(&paths::cleat(), &programs.join("cleat"));
    let link = node.directory("links").join("bridge");
    symlink(programs.join("cleat"), &link).unwrap();
    send_version(&node, &link);
    assert_eq!(file_names(&programs).len(), 1);
}

#[test]
fn a_link_to_nothing_is_restored_like_a_missing_plugin() {
    let node = Node::boot();
    let dir = node.copy_plugins("dangling", &["bridge"]);
    symlink("gone", dir.join("portmap")).unwrap();
    symlink("tuning", dir.join("tuning")).unwrap();
    let network = node.network(lists::bridged(V4)).with_path(&[&dir]);
    at_once(8000..8004, |port| {
        let pod = node.pod(&format!("pod{port}")).publish(Tcp, port, 80);
        network.add(&pod).unwrap();
    });
    assert!(dir.join("tuning").is_file());
    assert_eq!(file_names(&dir).len(), 1 + RESTORED.len());
}

#[test]
fn the_doctor_and_install_replace_a_link_to_nothing() {
    let node = Node::boot();
    node.write(paths::LIST, &lists::bridged(V4).to_string());
    let portmap = node.plugin_dir().join("portmap");
    let install = node.cleat(["install"]).arg(node.plugin_dir());
    for repair in [node.cleat(["doctor", "--fix"]), install] {
        fs::remove_file(&portmap).unwrap();
        symlink("gone", &portmap).unwrap();
        let report = node.cleat(["doctor"]).run().stdout;
        assert!(report.contains("portmap is a link to nothing"), "{report}");
        repair.run().success();
        assert!(portmap.is_file() && !portmap.is_symlink());
    }
}
