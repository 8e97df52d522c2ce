//! One static binary, and `cleat install`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use cleat_conformance::lists::{self, PLUGINS, V4};
use cleat_conformance::{Node, paths};

#[test]
fn install_puts_a_separate_working_copy_under_every_name() {
    let node = Node::boot();
    node.cleat(["install", "/run/new/bin"]).run().success();
    let binary = fs::read(paths::cleat()).unwrap();
    for plugin in PLUGINS {
        let path = format!("/run/new/bin/{plugin}");
        let metadata = fs::symlink_metadata(&path).unwrap();
        assert!(metadata.is_file(), "{plugin} is a symbolic link");
        assert_eq!(metadata.nlink(), 1, "{plugin} is a hard link");
        assert_eq!(metadata.mode() & 0o7777, 0o755, "{plugin}");
        assert!(
            fs::read(&path).unwrap() == binary,
            "{plugin} differs from the binary"
        );
    }
    node.network(lists::bridged(V4))
        .with_path(&["/run/new/bin"])
        .add(&node.pod("pod"))
        .unwrap();
}

#[test]
fn a_plugin_runs_with_no_library_and_no_loader() {
    let node = Node::boot();
    let root = node.copy_plugins("root", &["bridge"]);
    let reply = node
        .command("chroot")
        .arg(root)
        .arg("/bridge")
        .run()
        .success();
    assert!(reply.stderr.starts_with("CNI bridge plugin"), "{reply:?}");
}

#[test]
fn install_into_an_impossible_place_fails_and_names_it() {
    let node = Node::boot();
    node.write("/run/file", "");
    let reply = node.cleat(["install", "/run/file/bin"]).run();
    assert!(
        !reply.status.success() && reply.stderr.contains("/run/file/bin"),
        "{reply:?}"
    );
}
