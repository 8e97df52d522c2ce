//! Most promises end in `assert_clean`, so it must see everything that a pod can leave.

use std::fs;
use std::os::unix::fs::symlink;
use std::panic::{self, AssertUnwindSafe};

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::{Node, flannel, lists};

#[track_caller]
fn assert_only_leftover(node: &Node, name: &str) {
    assert_eq!(node.leftovers(), [name]);
    let verdict = panic::catch_unwind(AssertUnwindSafe(|| node.assert_clean()));
    assert!(verdict.is_err(), "assert_clean passes beside {name}");
}

#[test]
fn a_stray_link_of_any_kind_is_a_leftover() {
    let node = Node::boot();
    let _outside = node.outside();
    for command in [
        "ip link add stray link uplink type macvlan",
        "ip tuntap add stray mode tap",
        "ip link add stray type vxlan id 7 dstport 4789",
        "ip link add stray type ifb",
    ] {
        node.run(command);
        assert_only_leftover(&node, "stray");
        node.run("ip link del stray");
        node.assert_clean();
    }
}

#[test]
fn bridges_and_the_tests_own_links_are_no_leftovers() {
    let node = Node::boot();
    let _outside = node.outside();
    node.run("ip link add cni0 type bridge");
    node.run("ip link add uplink-child link uplink type macvlan");
    node.run(&format!(
        "ip link add {} type vxlan id 1 dstport 8472",
        flannel::LINK
    ));
    node.assert_clean();
}

#[test]
fn an_address_pointer_or_an_unknown_file_among_the_records_is_a_leftover() {
    let node = Node::boot();
    let pointer = "/run/cleat/boot/addresses/10.1.0.2";
    fs::create_dir_all("/run/cleat/boot/addresses").unwrap();
    symlink("tag", pointer).unwrap();
    assert_only_leftover(&node, pointer);
    fs::remove_file(pointer).unwrap();

    let unknown = "/run/cleat/boot/cards/eth1";
    node.write(unknown, "");
    assert_only_leftover(&node, unknown);
}

#[test]
fn every_part_of_a_running_pod_is_seen() {
    let node = Node::boot();
    let network = node.network(lists::bridged(lists::V4));
    let pod = node.pod("web").publish(Tcp, 8080, 80);
    let added = network.start(&pod);
    let leftovers = node.leftovers();
    for part in [
        added.host_link(),
        "/testnet/10.1.0.2",
        "/testnet/.cleat/",
        "/attachments/",
        "/addresses/10.1.0.2",
        "8080",
    ] {
        let is_seen = leftovers.iter().any(|leftover| leftover.contains(part));
        assert!(is_seen, "no {part} in {leftovers:#?}");
    }
    network.del(&pod).unwrap();
    node.assert_clean();
}
