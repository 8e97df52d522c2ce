//! Who can reach a host port, and what it leaves alone.

use std::io::ErrorKind;

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::{Host, Node};
use serde_json::json;

use crate::parallel::at_once;
use crate::scene::*;

const SECOND_V4: &str = "192.0.2.11";
const SECOND_V6: &str = "2001:db8:ffff::11";

#[test]
fn p4_host_ip_chooses_the_families_and_addresses() {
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
            assert_reaches(
                &outside,
                address,
                8080,
                if served.contains(&address) {
                    "pod"
                } else {
                    "node"
                },
            );
        }
        scene.del(&pod);
    }
}

#[test]
fn p4_a_bad_address_or_port_fails_the_add_but_not_its_del() {
    let scene = Scene::wide();
    for (host_ip, host_port, container_port) in
        [("localhost", 8080, 80), ("", 65536, 80), ("", 8080, 65616)]
    {
        let mapping = json!({"hostIP": host_ip, "hostPort": host_port, "containerPort": container_port, "protocol": "tcp"});
        let pod = scene
            .pod("pod")
            .with_capability("portMappings", json!([mapping]));
        assert_eq!(scene.network.add(&pod).unwrap_err().plugin, "portmap");
        scene.del(&pod);
        scene.assert_clean();
    }
}

#[test]
fn p5_ipv4_loopback_works_and_ipv6_loopback_is_refused() {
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
fn p6_a_pod_never_reaches_the_nodes_loopback_services() {
    let scene = Scene::wide();
    let publisher = scene.start_on("publisher", 8080);
    let pod = scene.start("neighbour");
    route_loopback_via(&pod, "10.1.0.1");
    let protocols = [Tcp, Udp];
    protocols
        .iter()
        .for_each(|protocol| scene.serve_on("127.0.0.1", *protocol, 7000));
    assert_eq!(scene.sysctl("net/ipv4/conf/cni0/route_localnet"), "1");
    assert!(
        protocols
            .iter()
            .all(|protocol| pod.cannot_reach(*protocol, "127.0.0.1", 7000))
    );
    scene.del(&publisher);
    assert!(
        protocols
            .iter()
            .all(|protocol| pod.cannot_reach(*protocol, "127.0.0.1", 7000))
    );

    // The control: with no rules at all, the same packets do arrive.
    scene.run("nft flush ruleset");
    scene.set_sysctl("net/ipv4/conf/cni0/route_localnet", "1");
    assert_reaches(&pod, "127.0.0.1", 7000, "node");
}

#[test]
fn p6_a_port_published_on_loopback_is_for_the_node_alone() {
    let scene = Scene::wide();
    let outside = scene.outside();
    let _publisher = scene.attach(
        scene
            .pod("publisher")
            .publish_on("127.0.0.1", Tcp, 8080, 80),
    );
    let neighbour = scene.start("neighbour");
    assert_reaches(&scene, "127.0.0.1", 8080, "publisher");
    for (host, gateway) in [(&outside, Node::V4), (&**neighbour, "10.1.0.1")] {
        route_loopback_via(host, gateway);
        assert!(
            host.cannot_reach(Tcp, "127.0.0.1", 8080),
            "{} reaches it",
            host.name()
        );
        assert!(
            host.cannot_reach(Tcp, gateway, 8080),
            "{} reaches it",
            host.name()
        );
    }
}

#[test]
fn p7_a_published_port_does_not_capture_traffic_for_other_hosts() {
    let scene = Scene::wide();
    let outside = scene.outside();
    let dns = scene.attach(scene.pod("dns").publish(Udp, 53, 53));
    let [client, third] = ["client", "third"].map(|name| scene.start(name));
    [&outside, &**dns, &**third]
        .iter()
        .for_each(|host| host.serve(Udp, 53));
    for address in NODE {
        assert_eq!(outside.ask(Udp, address, 53).unwrap().server, "dns");
    }
    for host in [&**client, &**scene] {
        for address in [Node::OUTSIDE_V4, Node::OUTSIDE_V6] {
            assert_eq!(host.ask(Udp, address, 53).unwrap().server, "outside");
        }
        for address in third.added.addresses() {
            assert_eq!(host.ask(Udp, address, 53).unwrap().server, "third");
        }
    }
}

fn assert_hairpin_works(br_netfilter: &str) {
    at_once([true, false], |ip_masq| {
        let scene = Scene::new(bridged_with(WIDE, json!({"ipMasq": ip_masq})));
        let _outside = scene.outside();
        for tables in ["iptables", "ip6tables"] {
            scene.set_sysctl(&format!("net/bridge/bridge-nf-call-{tables}"), br_netfilter);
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
fn p8_a_pod_and_its_neighbour_reach_its_host_port_with_br_netfilter() {
    assert_hairpin_works("1");
}

#[test]
fn p8_a_pod_and_its_neighbour_reach_its_host_port_without_br_netfilter() {
    assert_hairpin_works("0");
}
