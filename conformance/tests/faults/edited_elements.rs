//! Someone has changed single elements of our map of host ports.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, V4};
use cleat_conformance::{Node, Pod};

/// More ports than one question to the kernel holds.
fn with_hundred_ports(pod: Pod) -> Pod {
    (8000..8100).fold(pod, |pod, port| pod.publish(Tcp, port, 80))
}

fn delete_port(node: &Node, port: u16) {
    node.run(&format!(
        "nft delete element ip cleat ports {{ tcp . {port} }}"
    ));
}

fn take_port(node: &Node, port: u16) {
    node.run(&format!(
        "nft add element ip cleat ports {{ tcp . {port} : 192.0.2.9 . 99 }}"
    ));
}

#[test]
fn check_names_the_one_port_that_is_missing() {
    let node = Node::boot();
    let network = node.network(lists::bridged(V4));
    let pod = with_hundred_ports(node.pod("web"));
    for port in [8000, 8031, 8032, 8050, 8099] {
        network.add(&pod).unwrap();
        network.check(&pod).unwrap();
        delete_port(&node, port);
        let failure = network.check(&pod).unwrap_err();
        let named = format!("host port {port} ");
        assert!(failure.message.contains(&named), "{failure}");
        network.del(&pod).unwrap();
    }
    node.assert_clean();
}

#[test]
fn del_removes_the_ports_between_the_gaps_and_leaves_a_strangers() {
    let node = Node::boot();
    let network = node.network(lists::bridged(V4));
    let pod = with_hundred_ports(node.pod("web"));
    network.add(&pod).unwrap();
    for port in [8000, 8001, 8033, 8070, 8099] {
        delete_port(&node, port);
    }
    take_port(&node, 8070);
    network.del(&pod).unwrap();
    // This fails if the element is gone.
    delete_port(&node, 8070);
    node.assert_clean();
}

#[test]
fn add_fails_if_a_strangers_element_has_one_of_its_ports() {
    let node = Node::boot();
    let network = node.network(lists::bridged(V4));
    let first = node.pod("first").publish(Tcp, 7000, 80);
    network.start(&first);
    take_port(&node, 8070);
    let pod = with_hundred_ports(node.pod("web"));
    let failure = network.add(&pod).unwrap_err();
    failure.assert_is(100, "host port 8070");
    network.del(&pod).unwrap();
    node.assert_reaches("127.0.0.1", 7000, &first);

    delete_port(&node, 8070);
    network.start(&pod);
    node.assert_reaches("127.0.0.1", 8070, &pod);
}
