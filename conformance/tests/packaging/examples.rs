//! examples/

use std::fs;

use cleat_conformance::Node;

use crate::{WORKSPACE, main_job};

const SUBNET_ENV: &str = "FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=10.244.1.1/24\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n";

#[test]
fn every_example_networks_two_pods_and_a_host_port() {
    let examples: Vec<_> = fs::read_dir(format!("{WORKSPACE}/examples"))
        .unwrap()
        .flatten()
        .collect();
    assert!(!examples.is_empty());
    for example in examples {
        println!("{}", example.path().display());
        let list = serde_json::from_slice(&fs::read(example.path()).unwrap()).unwrap();
        let node = Node::another("node");
        node.write("/run/flannel/subnet.env", SUBNET_ENV);
        main_job::run_list(&node, node.plugin_dir(), list);
    }
}
