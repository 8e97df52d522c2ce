//! The lists in examples/secondary/. That of dhcp runs with its plugin's tests.

use std::collections::BTreeSet;

use cleat_conformance::lan::MASTER;
use cleat_conformance::scene::DAD;
use cleat_conformance::{Host, Node, file_names};
use serde_json::Value;

use crate::promises::assert_has_no_link;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/secondary");
const ROUTER: &str = "192.0.2.1";

/// The examples whose pods reach the LAN's router, and the others.
struct Examples {
    on_the_lan: &'static [&'static str],
    others: &'static [&'static str],
}

const ON_ANY_KERNEL: Examples = Examples {
    on_the_lan: &["macvlan", "sbr", "host-device"],
    others: &["tap"],
};

const IN_THE_GUEST: Examples = Examples {
    on_the_lan: &["ipvlan", "vrf"],
    others: &["vlan", "dummy"],
};

fn run_all(examples: &Examples) {
    let node = Node::boot();
    let router = node.lan("192.0.2.0/24");
    node.run(&format!("ip link property add dev {MASTER} altname eth1"));
    for name in examples.others {
        run(&node, name, None);
    }
    for name in examples.on_the_lan {
        run(&node, name, Some(&router));
    }
    node.assert_clean();
}

fn run(node: &Node, name: &str, router: Option<&Host>) {
    println!("{name}");
    let text = std::fs::read(format!("{DIRECTORY}/{name}.conflist")).unwrap();
    let list: Value = serde_json::from_slice(&text).unwrap();
    let network = node.network(list);
    let pod = node.pod(name).with_ifname("net1");
    pod.set_sysctl(DAD, "0");
    pod.set_sysctl("net/ipv4/tcp_l3mdev_accept", "1");
    let added = network.start(&pod);
    if let Some(router) = router {
        let seen = router.assert_reaches(added.v4(), 80, &pod);
        assert_eq!(seen.to_string(), ROUTER);
    }
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    assert_has_no_link(&pod);
}

#[test]
fn every_example_has_a_test() {
    let mut tested = BTreeSet::from(["dhcp.conflist".to_owned()]);
    for examples in [ON_ANY_KERNEL, IN_THE_GUEST] {
        let names = examples.on_the_lan.iter().chain(examples.others);
        tested.extend(names.map(|name| format!("{name}.conflist")));
    }
    assert_eq!(file_names(DIRECTORY.as_ref()), tested);
}

#[test]
fn the_examples_network_a_pod() {
    run_all(&ON_ANY_KERNEL);
}

mod guest {
    use cleat_conformance::guest::in_guest;

    #[test]
    fn the_examples_network_a_pod() {
        in_guest(|| super::run_all(&super::IN_THE_GUEST));
    }
}
