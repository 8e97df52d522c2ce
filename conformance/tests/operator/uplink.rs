//! What the doctor finds on the node's way out.

use cleat_conformance::lists::{self, DUAL};
use cleat_conformance::router::Router;
use cleat_conformance::{Host, Node, eventually};

use crate::flows::Street;
use crate::scene::Scene;

fn has_advertised_route(node: &Host) -> bool {
    node.run("ip -6 route show default").contains("proto ra")
}

/// A dual-stack node that has no pod yet, and its router.
fn behind_a_router() -> (Scene, Host) {
    let scene = Scene::of(lists::bridged(DUAL));
    scene.set_sysctl("net/ipv6/conf/all/forwarding", "0");
    let outside = scene.outside();
    scene.run(&format!("ip route del default via {}", Node::OUTSIDE_V6));
    await_route(&scene, &outside);
    (scene, outside)
}

fn await_route(node: &Host, outside: &Host) {
    let router = Router::on(outside, "uplink");
    eventually("the node has the route", || {
        router.advertise();
        has_advertised_route(node)
    });
}

#[test]
fn an_advertised_route_that_the_first_pod_has_ended_is_named() {
    let (scene, outside) = behind_a_router();
    let _web = scene.start("web");
    assert!(!has_advertised_route(&scene));
    let finding = scene.assert_finds("accept-ra", &["uplink.accept_ra", "default/web"]);
    scene.assert_mended_by_hand(&finding, "sysctl -w");
    await_route(&scene, &outside);
    scene.assert_healthy();
}

#[test]
fn the_probe_leaves_an_advertised_route() {
    let (scene, _outside) = behind_a_router();
    scene.assert_finds("accept-ra", &["The first pod", "uplink"]);
    let report = scene.cli("doctor --probe").stdout;
    assert!(
        report.contains("first set accept_ra of uplink to 2"),
        "{report}"
    );
    assert!(has_advertised_route(&scene));
}

#[test]
fn an_uplink_with_a_smaller_mtu_than_a_pods_is_named() {
    let street = Street::new();
    street.run("ip link set uplink mtu 1400");
    let words = ["uplink", "1400", "1500", "default/web"];
    street.scene.assert_finds("mtu", &words);
}

#[test]
fn a_default_route_through_a_pods_link_is_named() {
    let scene = Scene::bridged();
    let _outside = scene.outside();
    let web = scene.kubernetes_pod("web");
    let added = scene.network.start(&web);
    let link = added.host_link();
    scene.run(&format!("ip route prepend default dev {link}"));
    let finding = scene.finding("default-route", &[link, "default/web"]);
    scene.assert_mended_by_hand(&finding, "ip route del");
}
