//! scripts/demo, with and without root.

use cleat_conformance::{Node, paths};

use crate::WORKSPACE;

/// Runs a copy, since the checkout may lie where only root can read.
fn run_demo(wrapper: &[&str]) {
    let node = Node::boot();
    // The copy cannot lie under /var/lib, which the demo hides.
    node.run("mount -t tmpfs -o mode=755 tmpfs /var/tmp");
    node.run(&format!(
        "cp -r {WORKSPACE}/scripts {WORKSPACE}/examples {} /var/tmp",
        paths::cleat().display()
    ));
    node.run("chmod -R a+rX /var/tmp");
    let demo = node
        .command("/var/tmp/scripts/demo")
        .env("CLEAT_BIN", "/var/tmp/cleat")
        .wrapped(wrapper);
    let output = demo.run().success().stdout;

    assert!(
        output.contains("hello 10.22.0.3, this is web"),
        "the second pod got no answer:\n{output}"
    );
    assert!(
        output.contains("hello 10.22.0.1, this is web"),
        "the host port gave no answer:\n{output}"
    );
    assert!(
        node.link("cni0").is_null(),
        "the demo changed the machine that it ran on"
    );
    node.assert_clean();
}

#[test]
fn demo_shows_pods_talking_and_a_host_port() {
    run_demo(&[]);
}

#[test]
fn demo_needs_no_root() {
    run_demo(&[
        "setpriv",
        "--reuid=nobody",
        "--regid=nogroup",
        "--clear-groups",
    ]);
}
