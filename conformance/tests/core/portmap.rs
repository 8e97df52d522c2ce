//! Host ports, from each place that can call them.

use std::io::{Read, Write};
use std::net::SocketAddr;

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::{Host, Network, Node, PATIENCE, Pod, ip};
use serde_json::{Value, json};
use socket2::Socket;

use crate::sctp;

/// A dual-stack pod whose port 80 is published as 8080, in TCP and UDP.
struct Published {
    node: Node,
    outside: Host,
    network: Network,
    web: Pod,
}

fn published(keys: Value) -> Published {
    let node = Node::boot();
    let outside = node.outside();
    let network = node.network(lists::of([
        lists::bridge(DUAL),
        lists::portmap().with(keys),
    ]));
    let web = node
        .pod("web")
        .publish(Tcp, 8080, 80)
        .publish(Udp, 8080, 80);
    network.start(&web);
    web.serve(Udp, 80);
    Published {
        node,
        outside,
        network,
        web,
    }
}

#[test]
fn a_caller_from_outside_keeps_its_address() {
    let scene = published(json!({}));
    for protocol in [Tcp, Udp] {
        for (to, from) in [(Node::V4, Node::OUTSIDE_V4), (Node::V6, Node::OUTSIDE_V6)] {
            let answer = scene.outside.ask(protocol, to, 8080).unwrap();
            assert_eq!(answer.server, "web");
            assert_eq!(answer.peer, ip(from));
        }
    }
}

#[test]
fn the_node_reaches_a_port_on_each_of_its_addresses() {
    let scene = published(json!({}));
    for protocol in [Tcp, Udp] {
        for address in [Node::V4, Node::V6, "10.1.0.1", "fd00:1::1", "127.0.0.1"] {
            let answer = scene.node.ask(protocol, address, 8080).expect(address);
            assert_eq!(answer.server, "web");
        }
    }
}

#[test]
fn a_pod_and_its_neighbour_reach_its_host_port() {
    let scene = published(json!({}));
    let neighbour = scene.node.pod("neighbour");
    scene.network.add(&neighbour).unwrap();
    for address in [Node::V4, Node::V6] {
        scene.web.assert_reaches(address, 8080, &scene.web);
        neighbour.assert_reaches(address, 8080, &scene.web);
    }
}

#[test]
fn only_the_published_port_and_protocol_are_forwarded() {
    let scene = published(json!({}));
    let other = scene.node.pod("other").publish(Udp, 9090, 80);
    scene.network.start(&other);
    for port in [80, 9090] {
        scene.node.serve(Tcp, port);
        scene.outside.assert_reaches(Node::V4, port, &scene.node);
    }
}

#[test]
fn host_ip_limits_a_port_to_that_address() {
    let scene = published(json!({}));
    scene.node.run("ip address add 192.0.2.11/24 dev uplink");
    scene.node.serve(Tcp, 9090);
    let pod = scene
        .node
        .pod("pod")
        .publish_on("192.0.2.11", Tcp, 9090, 80);
    scene.network.start(&pod);
    for caller in [&scene.outside, &scene.node] {
        caller.assert_reaches("192.0.2.11", 9090, &pod);
        caller.assert_reaches(Node::V4, 9090, &scene.node);
        caller.assert_reaches(Node::V6, 9090, &scene.node);
    }
}

#[test]
fn without_snat_no_caller_is_masqueraded() {
    let scene = published(json!({"snat": false}));
    assert_eq!(
        scene.outside.assert_reaches(Node::V4, 8080, &scene.web),
        ip(Node::OUTSIDE_V4)
    );
    assert!(
        scene.web.cannot_reach(Tcp, Node::V4, 8080),
        "hairpin needs masquerade"
    );
    assert_eq!(scene.node.sysctl("net/ipv4/conf/cni0/route_localnet"), "0");
}

#[test]
fn masq_all_hides_every_caller_behind_the_gateway() {
    let scene = published(json!({"masqAll": true}));
    assert_eq!(
        scene.outside.assert_reaches(Node::V4, 8080, &scene.web),
        ip("10.1.0.1")
    );
    assert_eq!(
        scene.outside.assert_reaches(Node::V6, 8080, &scene.web),
        ip("fd00:1::1")
    );
}

#[test]
fn mark_masq_bit_leaves_the_default_bit_to_another_tool() {
    let scene = published(json!({"markMasqBit": 5}));
    let rules = "table ip other { chain last { type filter hook postrouting priority 300; \
                 meta mark & 0x2000 != 0 drop; }; }";
    scene.node.command("nft").arg(rules).run().success();
    assert_eq!(
        scene.node.assert_reaches("127.0.0.1", 8080, &scene.web),
        ip("10.1.0.1")
    );
    assert_eq!(
        scene.web.assert_reaches(Node::V4, 8080, &scene.web),
        ip("10.1.0.1")
    );
}

#[test]
fn a_udp_flow_that_began_before_the_pod_reaches_it() {
    let scene = published(json!({}));
    scene.node.serve(Udp, 5353);
    let mut flows = Vec::new();
    for address in [ip(Node::V4), ip(Node::V6)] {
        let socket = scene.outside.socket(Udp, address).unwrap();
        socket
            .connect(&SocketAddr::new(address, 5353).into())
            .unwrap();
        assert!(exchange(&socket, &socket, b"?").starts_with(b"node "));
        flows.push(socket);
    }
    let dns = scene.node.pod("dns").publish(Udp, 5353, 53);
    scene.network.add(&dns).unwrap();
    dns.serve(Udp, 53);
    for socket in &flows {
        assert!(exchange(socket, socket, b"?").starts_with(b"dns "));
    }
}

/// Sends a message on one socket, and returns the next packet that the other receives.
fn exchange(mut sender: &Socket, mut receiver: &Socket, message: &[u8]) -> Vec<u8> {
    receiver.set_read_timeout(Some(PATIENCE)).unwrap();
    sender.write_all(message).unwrap();
    let mut packet = [0; 256];
    let length = receiver.read(&mut packet).unwrap();
    packet[..length].into()
}

/// Many kernels have SCTP's NAT but not its sockets, so the first packet is sent and seen raw.
#[test]
fn an_sctp_association_is_forwarded() {
    let scene = published(json!({}));
    let mapping = json!([{"hostPort": 3868, "containerPort": 38, "protocol": "sctp"}]);
    let pod = scene
        .node
        .pod("pod")
        .with_capability("portMappings", mapping);
    scene.network.add(&pod).unwrap();
    let sender = sctp::raw_socket(&scene.outside);
    let receiver = sctp::raw_socket(&pod);
    sender
        .connect(&SocketAddr::new(ip(Node::V4), 0).into())
        .unwrap();
    let packet = exchange(&sender, &receiver, &sctp::init_packet(3868));
    assert_eq!(packet[sctp::SOURCE_ADDRESS], [192, 0, 2, 1]);
    assert_eq!(packet[sctp::DESTINATION_ADDRESS], [10, 1, 0, 3]);
    assert_eq!(packet[sctp::DESTINATION_PORT], 38_u16.to_be_bytes());
}

#[test]
fn a_pod_can_publish_thousands_of_ports() {
    let scene = published(json!({}));
    let mappings = (20_000..23_000)
        .map(|port| json!({"hostPort": port, "containerPort": 80, "protocol": "tcp"}));
    let pod = scene
        .node
        .pod("pod")
        .with_capability("portMappings", mappings.collect());
    scene.network.start(&pod);
    for port in [20_000, 21_500, 22_999] {
        scene.outside.assert_reaches(Node::V4, port, &pod);
        scene.outside.assert_reaches(Node::V6, port, &pod);
    }
    scene.network.check(&pod).unwrap();
    scene.network.del(&pod).unwrap();
    scene.network.del(&scene.web).unwrap();
    scene.node.assert_clean();
}

#[test]
fn del_closes_the_port() {
    let scene = published(json!({}));
    scene.node.serve(Tcp, 8080);
    for address in [Node::V4, Node::V6] {
        scene.outside.assert_reaches(address, 8080, &scene.web);
    }
    scene.network.del(&scene.web).unwrap();
    for address in [Node::V4, Node::V6] {
        scene.outside.assert_reaches(address, 8080, &scene.node);
    }
}

#[test]
fn a_pod_without_ports_costs_no_rule() {
    let node = Node::boot();
    let list = lists::of([
        lists::bridge(V4).with(json!({"ipMasq": false})),
        lists::portmap(),
    ]);
    node.network(list).add(&node.pod("pod")).unwrap();
    assert_eq!(node.nft("rule"), [Value::Null; 0]);
}

#[test]
fn the_port_leads_to_the_address_of_the_pods_own_interface() {
    let node = Node::boot();
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    let network = node.network(lists::bridged(V4));
    let mut result = network
        .step("ADD", 0, &pod, None)
        .unwrap()
        .run()
        .success()
        .json();
    result["ips"]
        .as_array_mut()
        .unwrap()
        .insert(0, json!({"address": "10.1.0.1/24", "interface": 0}));
    network
        .step("ADD", 1, &pod, Some(&result))
        .unwrap()
        .run()
        .success();
    pod.serve(Tcp, 80);
    node.assert_reaches("127.0.0.1", 8080, &pod);
}

#[test]
fn an_impossible_mapping_or_key_is_code_7() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let valid = json!({"hostPort": 8080, "containerPort": 80, "protocol": "tcp"});
    for (keys, mapping, text) in [
        (json!({}), json!({"hostPort": 0}), "hostPort"),
        (json!({}), json!({"containerPort": -1}), "containerPort"),
        (json!({}), json!({"protocol": "icmp"}), "protocol"),
        (json!({"markMasqBit": 32}), json!({}), "markMasqBit"),
        (
            json!({"markMasqBit": 5, "externalSetMarkChain": "KUBE-MARK-MASQ"}),
            json!({}),
            "externalSetMarkChain",
        ),
        (json!({"backend": "pf"}), json!({}), "backend"),
    ] {
        let network = node.network(lists::of([lists::bridge(V4), lists::portmap().with(keys)]));
        let pod = pod.with_capability("portMappings", json!([valid.clone().with(mapping)]));
        network.add(&pod).unwrap_err().assert_is(7, text);
        network.del(&pod).unwrap();
    }
    node.assert_clean();
}

#[test]
fn portmap_cannot_come_first_in_a_list() {
    let node = Node::boot();
    let network = node.network(lists::of([lists::portmap()]));
    network
        .add(&node.pod("pod").publish(Tcp, 8080, 80))
        .unwrap_err()
        .assert_is(7, "prevResult");
}
