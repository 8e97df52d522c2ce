//! Who can reach a host port, and what it leaves alone.

use std::io::ErrorKind;

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::configs::{WIDE, bridged_with};
use cleat_conformance::reach::{NODE, assert_reaches};
use cleat_conformance::scene::Scene;
use cleat_conformance::{Host, Node, at_once};
use serde_json::json;

const SECOND_V4: &str = "192.0.2.11";
const SECOND_V6: &str = "2001:db8:ffff::11";

#[test]
fn host_ip_chooses_the_families_and_addresses() {
    let all = [Node::V4, SECOND_V4, Node::V6, SECOND_V6];
    let cases: [(&str, &[&str]); 5] = [
        ("", &all),
        ("0.0.0.0", &all[..2]),
        ("::", &all[2..]),
        (SECOND_V4, &[SECOND_V4]),
        (SECOND_V6, &[SECOND_V6]),
    ];
    let scene = Scene::wide();
    let outside = scene.outside();
    scene.run(&format!("ip address add {SECOND_V4}/24 dev uplink"));
    scene.run(&format!("ip address add {SECOND_V6}/64 dev uplink nodad"));
    scene.serve(Tcp, 8080);
    for (host_ip, served) in cases {
        let pod = scene.attach(scene.pod("pod").publish_on(host_ip, Tcp, 8080, 80));
        for address in all {
            let server = if served.contains(&address) {
                "pod"
            } else {
                "node"
            };
            assert_reaches(&outside, address, 8080, server);
        }
        scene.del(&pod);
    }
}

#[test]
fn a_bad_address_or_port_fails_the_add_but_not_its_del() {
    let scene = Scene::wide();
    let bad_mappings = [
        json!({"hostIP": "localhost", "hostPort": 8080, "containerPort": 80, "protocol": "tcp"}),
        json!({"hostIP": "", "hostPort": 65536, "containerPort": 80, "protocol": "tcp"}),
        json!({"hostIP": "", "hostPort": 8080, "containerPort": 65616, "protocol": "tcp"}),
    ];
    for mapping in bad_mappings {
        let pod = scene
            .pod("pod")
            .with_capability("portMappings", json!([mapping]));
        assert_eq!(scene.network.add(&pod).unwrap_err().plugin, "portmap");
        scene.del(&pod);
        scene.assert_clean();
    }
}

#[test]
fn ipv4_loopback_works_and_ipv6_loopback_is_refused() {
    let scene = Scene::wide();
    let _outside = scene.outside();
    let _pod = scene.start_on("pod", 8080);
    assert_reaches(&scene, "127.0.0.1", 8080, "pod");
    assert_eq!(
        scene.ask(Tcp, "::1", 8080).unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );
}

/// Makes a host send its packets for 127.0.0.1 to the node under test.
fn route_loopback_via(host: &Host, gateway: &str) {
    host.run("ip address flush dev lo");
    host.set_sysctl("net/ipv4/conf/all/route_localnet", "1");
    host.run(&format!("ip route add 127.0.0.0/8 via {gateway}"));
}

#[test]
fn a_pod_never_reaches_the_nodes_loopback_services() {
    let scene = Scene::wide();
    let publisher = scene.start_on("publisher", 8080);
    let pod = scene.start("neighbour");
    route_loopback_via(&pod, "10.1.0.1");
    for protocol in [Tcp, Udp] {
        scene.serve_on("127.0.0.1", protocol, 7000);
    }
    assert_eq!(scene.sysctl("net/ipv4/conf/cni0/route_localnet"), "1");
    for protocol in [Tcp, Udp] {
        assert!(pod.cannot_reach(protocol, "127.0.0.1", 7000));
    }
    scene.del(&publisher);
    for protocol in [Tcp, Udp] {
        assert!(pod.cannot_reach(protocol, "127.0.0.1", 7000));
    }

    // The control: with no rules at all, the same packets do arrive.
    scene.run("nft flush ruleset");
    scene.set_sysctl("net/ipv4/conf/cni0/route_localnet", "1");
    for protocol in [Tcp, Udp] {
        assert_eq!(pod.ask(protocol, "127.0.0.1", 7000).unwrap().server, "node");
    }
}

#[test]
fn a_port_published_on_loopback_is_for_the_node_alone() {
    let scene = Scene::wide();
    let outside = scene.outside();
    let publisher = scene.pod("publisher");
    let _publisher = scene.attach(publisher.publish_on("127.0.0.1", Tcp, 8080, 80));
    let neighbour = scene.start("neighbour");
    assert_reaches(&scene, "127.0.0.1", 8080, "publisher");
    assert_shut_out(&outside, Node::V4);
    assert_shut_out(&neighbour, "10.1.0.1");
}

/// The host reaches port 8080 neither on the node's loopback nor on the node's address `gateway`.
#[track_caller]
fn assert_shut_out(host: &Host, gateway: &str) {
    route_loopback_via(host, gateway);
    for address in ["127.0.0.1", gateway] {
        assert!(
            host.cannot_reach(Tcp, address, 8080),
            "it reaches {address}"
        );
    }
}

#[test]
fn a_published_port_does_not_capture_traffic_for_other_hosts() {
    let scene = Scene::wide();
    let outside = scene.outside();
    let dns = scene.attach(scene.pod("dns").publish(Udp, 53, 53));
    let client = scene.start("client");
    let third = scene.start("third");
    outside.serve(Udp, 53);
    dns.serve(Udp, 53);
    third.serve(Udp, 53);
    for address in NODE {
        assert_eq!(outside.ask(Udp, address, 53).unwrap().server, "dns");
    }
    let callers: [&Host; 2] = [&client, &scene];
    for host in callers {
        for address in [Node::OUTSIDE_V4, Node::OUTSIDE_V6] {
            assert_eq!(host.ask(Udp, address, 53).unwrap().server, "outside");
        }
        for address in third.added.addresses() {
            assert_eq!(host.ask(Udp, address, 53).unwrap().server, "third");
        }
    }
}

/// `bridge_nf_call` is the value of the sysctls that send bridged packets through the firewall.
fn assert_hairpin_works(bridge_nf_call: &str) {
    at_once([true, false], |ip_masq| {
        let scene = Scene::new(bridged_with(WIDE, json!({"ipMasq": ip_masq})));
        let _outside = scene.outside();
        for tables in ["iptables", "ip6tables"] {
            scene.set_sysctl(
                &format!("net/bridge/bridge-nf-call-{tables}"),
                bridge_nf_call,
            );
        }
        let pods = [scene.start_on("owner", 8080), scene.start("neighbour")];
        for pod in &pods {
            for address in [Node::V4, "10.1.0.1", Node::V6, "fd00:1::1"] {
                assert_reaches(pod, address, 8080, "owner");
            }
        }
    });
}

#[test]
fn a_pod_and_its_neighbour_reach_its_host_port_with_br_netfilter() {
    assert_hairpin_works("1");
}

#[test]
fn a_pod_and_its_neighbour_reach_its_host_port_without_br_netfilter() {
    assert_hairpin_works("0");
}
