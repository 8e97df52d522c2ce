//! `cleat install` tries the kernel before it replaces anything. strace stands in for an old one.

use std::fs;
use std::path::Path;

use cleat_conformance::lists::PLUGINS;
use cleat_conformance::{Node, Reply, file_names, paths};

const OLD: &str = "an older plugin";
const DIRECTORY: &str = "/run/plugins";

fn install_under(node: &Node, wrapper: &str) -> Reply {
    node.write(format!("{DIRECTORY}/bridge"), OLD);
    let wrapper: Vec<&str> = wrapper.split(' ').collect();
    node.cleat(["install", DIRECTORY]).wrapped(&wrapper).run()
}

#[test]
fn a_kernel_that_lacks_a_feature_is_refused_and_nothing_changes() {
    let node = Node::boot();
    for (fault, feature) in [
        ("setsockopt:error=ENOPROTOOPT", "strict netlink dumps"),
        ("sendto:error=EINVAL:when=1", "alternative link names"),
        ("unshare:error=EINVAL", "network namespaces"),
        ("sendto:error=EOPNOTSUPP:when=2", "chosen namespace IDs"),
        ("sendto:error=EINVAL:when=4", "chosen namespace IDs"),
        ("sendto:error=EOPNOTSUPP:when=5", "modprobe veth"),
        ("sendto:error=EOPNOTSUPP:when=7", "alternative link names"),
    ] {
        let reply = install_under(&node, &format!("strace -o /dev/null -e inject={fault}"));
        assert_eq!(reply.status.code(), Some(1), "{fault}: {reply:?}");
        assert!(reply.stderr.contains(feature), "{fault}: {reply:?}");
        assert_eq!(file_names(Path::new(DIRECTORY)).len(), 1);
        let bridge = fs::read(format!("{DIRECTORY}/bridge")).unwrap();
        assert!(bridge == OLD.as_bytes());
        assert!(!Path::new(paths::SETTINGS).exists());
    }
}

#[test]
fn a_caller_that_may_not_make_namespaces_installs_and_is_told_what_was_not_tried() {
    let node = Node::boot();
    for wrapper in [
        "setpriv --bounding-set=-all",
        "setpriv --bounding-set=-net_admin",
        "strace -o /dev/null -e inject=unshare:error=ENOSPC",
    ] {
        let said = install_under(&node, wrapper).success().stdout;
        assert!(
            said.contains("Could not try") && said.contains("veth pairs"),
            "{said}"
        );
        assert!(!said.contains("alternative link names"), "{said}");
        assert_eq!(file_names(Path::new(DIRECTORY)).len(), PLUGINS.len());
    }
}

#[test]
fn the_trial_leaves_nothing_on_the_node() {
    let node = Node::boot();
    let said = install_under(&node, "env").success().stdout;
    assert!(!said.contains("Could not try"), "{said}");
    assert_eq!(node.links_of_kind("veth").len(), 0);
    assert_eq!(node.run("ip netns list-id"), "");
}
