//! A repair opens nothing that the admin or a pod has closed.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, V4};
use cleat_conformance::{Network, Node, at_once};
use serde_json::json;

use crate::flows::Street;
use crate::scene::Scene;

#[test]
fn the_firewalls_jump_returns_behind_the_admins_rules_and_before_a_last_reject() {
    let runtimes: [fn(&Network) -> Network; 2] = [Network::clone, |network| {
        network.with_reference().with_cache_on_disk()
    }];
    at_once(runtimes, |runtime| {
        let scene = Scene::of(lists::of([lists::bridge(V4), json!({"type": "firewall"})]));
        let network = runtime(&scene.network);
        let street = Street::on(Scene { network, ..scene });
        street.run(
            "iptables -F FORWARD; iptables -A FORWARD -s 10.1.0.2 -o uplink -j DROP
             iptables -A FORWARD -j REJECT",
        );
        assert!(street.neighbour.cannot_reach(Tcp, Node::OUTSIDE_V4, 80));
        street.scene.cli("doctor --fix");
        street.neighbour.ask(Tcp, Node::OUTSIDE_V4, 80).unwrap();
        assert!(street.web.cannot_reach(Tcp, Node::OUTSIDE_V4, 80));
    });
}

#[test]
fn a_node_that_forwards_only_on_the_links_that_need_it_is_healthy() {
    let street = Street::new();
    street.run("sysctl -w net.ipv4.ip_forward=0 net.ipv4.conf.cni0.forwarding=1 net.ipv4.conf.uplink.forwarding=1");
    street.web.ask(Tcp, Node::OUTSIDE_V4, 80).unwrap();
    street.scene.assert_healthy();
}

#[test]
fn a_pods_blackhole_or_vpn_gets_no_default_route_back() {
    let street = Street::on(Scene::of(lists::bridged(DUAL)));
    street
        .web
        .shell("ip route del default; ip route add blackhole default");
    street.neighbour.shell(
        "ip link add vpn up type veth peer name far; ip link set far up
         ip route del default; ip route add 0.0.0.0/1 dev vpn; ip route add 128.0.0.0/1 dev vpn
         ip -6 route del default; ip route add 2000::/3 dev vpn",
    );
    street.scene.assert_healthy();
}

#[test]
fn a_stray_route_opens_no_other_link_to_loopback_addresses() {
    let street = Street::new();
    street.run("ip route add 10.1.0.0/25 dev uplink");
    street.scene.cli("doctor --fix");
    assert_eq!(
        street.scene.sysctl("net/ipv4/conf/uplink/route_localnet"),
        "0"
    );
}

#[test]
fn the_references_host_ports_answer_on_loopback_again_behind_a_guard() {
    let scene = Scene::of(lists::bridged(V4));
    let network = scene.network.with_reference().with_cache_on_disk();
    let street = Street::on(Scene { network, ..scene });
    let scene = &street.scene;
    scene.set_sysctl("net/ipv4/conf/cni0/route_localnet", "0");
    scene.assert_finds("loopback-ports", &["default/web"]);
    scene.assert_fixes();
    scene.assert_reaches("127.0.0.1", 8080, &street.web);
    let rules = scene.run("nft list ruleset");
    let is_guard = |rule: &str| {
        ["cni0", "127.0.0.0/8", "drop"]
            .iter()
            .all(|it| rule.contains(it))
    };
    assert!(rules.lines().any(is_guard), "{rules}");
}

#[test]
fn the_references_pods_beside_a_private_port_need_no_setting() {
    let scene = Scene::of(lists::bridged(V4));
    let network = scene.network.with_reference().with_cache_on_disk();
    let street = Street::on(Scene { network, ..scene });
    street.run("iptables -t nat -I PREROUTING -i uplink -p tcp --dport 8080 -j RETURN");
    street.scene.assert_healthy();
}
