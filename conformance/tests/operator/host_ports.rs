//! What the doctor finds around host ports.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::{Backend, Node, at_once, eventually, paths};
use serde_json::json;

use crate::flows::Street;
use crate::scene::Scene;

#[test]
fn a_mark_chain_that_does_not_exist_is_named() {
    let portmap = lists::portmap().with(json!({"externalSetMarkChain": "KUBE-MARK-MASQ"}));
    let scene = Scene::of(lists::of([lists::bridge(V4), portmap]));
    scene.assert_finds("mark-chain", &["KUBE-MARK-MASQ", "externalSetMarkChain"]);
    scene.run("iptables -t nat -N KUBE-MARK-MASQ");
    scene.assert_healthy();
    scene
        .network
        .start(&scene.pod("web").publish(Tcp, 8080, 80));
}

#[test]
fn a_rule_that_resets_the_mark_is_named() {
    at_once(Backend::BOTH, |backend| {
        let scene = Scene::bridged();
        scene.use_backend(backend);
        let street = Street::on(scene);
        street.web.assert_reaches(Node::V4, 8080, &street.web);
        street.run("iptables -t mangle -A FORWARD -j MARK --set-mark 0");
        assert!(street.web.cannot_reach(Tcp, Node::V4, 8080));
        let words = ["0x2000", "FORWARD", "default/web"];
        street.scene.assert_finds("mark-reset", &words);
    });
}

#[test]
fn the_nodes_resolver_keeps_its_queries_or_the_pod_that_takes_them_is_named() {
    at_once(Backend::BOTH, |backend| {
        let scene = Scene::bridged();
        scene.use_backend(backend);
        scene.serve_on("127.0.0.53", Udp, 53);
        let dns = scene.kubernetes_pod("dns").publish(Udp, 53, 53);
        scene.network.start(&dns);
        dns.serve(Udp, 53);
        if scene.ask(Udp, "127.0.0.53", 53).unwrap().server == "node" {
            scene.assert_healthy();
        } else {
            scene.assert_finds("port-shadows", &["127.0.0.53:53", "default/dns"]);
        }
    });
}

#[test]
fn a_port_on_which_a_program_of_the_node_listens_is_named() {
    let scene = Scene::bridged();
    scene.serve(Tcp, 8080);
    scene.serve_on("127.0.0.1", Tcp, 8081);
    // Neither of these is in that program's way.
    let other = scene.kubernetes_pod("other").publish(Udp, 8080, 80);
    scene
        .network
        .start(&other.publish_on("10.1.0.1", Tcp, 8081, 80));
    scene.assert_healthy();

    let web = scene.kubernetes_pod("web").publish(Tcp, 8080, 80);
    scene.network.start(&web);
    scene.assert_reaches("127.0.0.1", 8080, &web);
    scene.assert_finds("port-shadows", &["8080", "default/web"]);
}

#[test]
fn a_socket_that_only_reserves_the_port_is_no_fault() {
    let street = Street::new();
    let scene = &street.scene;
    let address: SocketAddr = "0.0.0.0:8080".parse().unwrap();
    let bound = scene.socket(Tcp, address.ip()).unwrap();
    bound.set_reuse_address(true).unwrap();
    bound.bind(&address.into()).unwrap();
    scene.assert_healthy();

    // podman's conmon listens, and never accepts.
    scene.install_program(&paths::tool("dnsmasq"), Path::new("/run/conmon"));
    let flags = "--no-daemon --conf-file=/dev/null --no-resolv --port=8080".split(' ');
    let _conmon = scene.command("/run/conmon").args(flags).spawn();
    eventually("it listens", || scene.run("ss -ltn").contains(":8080"));
    scene.assert_healthy();
    fs::remove_file("/run/conmon").unwrap();
}

#[test]
fn an_earlier_rule_that_takes_a_port_is_named() {
    let street = Street::new();
    street.run(
        "nft 'table ip admin { chain early {
           type nat hook prerouting priority -150; tcp dport 8080 dnat to 10.1.0.3:80; }; }'",
    );
    street
        .outside
        .assert_reaches(Node::V4, 8080, &street.neighbour);
    let words = ["8080", "admin", "default/web"];
    street.scene.assert_finds("port-taken", &words);
}

#[test]
fn a_dormant_table_is_named() {
    let street = Street::new();
    street.run("nft 'add table ip cleat { flags dormant; }'");
    assert!(street.outside.cannot_reach(Tcp, Node::V4, 8080));
    let finding = street.scene.assert_finds("dormant-table", &["default/web"]);
    street
        .scene
        .assert_mended_by_hand(&finding, "nft add table");
    street.outside.assert_reaches(Node::V4, 8080, &street.web);
}
