//! The lists in examples/. Those in examples/secondary/ run with the tests of their plugins.

use std::fs;

use cleat_conformance::{Node, flannel};

use crate::{WORKSPACE, main_job};

#[test]
fn every_example_networks_two_pods_and_a_host_port() {
    let examples: Vec<_> = fs::read_dir(format!("{WORKSPACE}/examples"))
        .unwrap()
        .map(Result::unwrap)
        .filter(|entry| entry.path().is_file())
        .collect();
    assert!(!examples.is_empty());
    for example in examples {
        println!("{}", example.path().display());
        let list = serde_json::from_slice(&fs::read(example.path()).unwrap()).unwrap();
        let node = Node::another("node");
        flannel::lease(&node, "10.2.1.1/24");
        main_job::run_list(&node, node.plugin_dir(), list);
    }
}
