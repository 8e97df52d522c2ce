//! The bridge converges on the config, running pods keep their gateway, and the admin's addresses stay.

use std::fs;

use cleat_conformance::configs::{OTHER, WIDE, bridged_with};
use cleat_conformance::reach::{assert_reaches, serving_outside};
use cleat_conformance::scene::Scene;
use cleat_conformance::started::Started;
use cleat_conformance::{at_once, lists};
use serde_json::json;

/// A change of subnet, and the gateway after it.
struct Change {
    old: &'static str,
    new: &'static str,
    gateway: &'static str,
}

const MOVES: [Change; 2] = [
    Change {
        old: "10.1.0.0/24",
        new: "10.2.0.0/24",
        gateway: "10.2.0.1/24",
    },
    Change {
        old: "fd00:1::/64",
        new: "fd00:2::/64",
        gateway: "fd00:2::1/64",
    },
];
const RESIZES: [Change; 4] = [
    Change {
        old: "10.1.0.0/24",
        new: "10.1.0.0/25",
        gateway: "10.1.0.1/25",
    },
    Change {
        old: "10.1.0.0/24",
        new: "10.1.0.0/16",
        gateway: "10.1.0.1/16",
    },
    Change {
        old: "fd00:1::/64",
        new: "fd00:1::/80",
        gateway: "fd00:1::1/80",
    },
    Change {
        old: "fd00:1::/64",
        new: "fd00:1::/48",
        gateway: "fd00:1::1/48",
    },
];
const NEW_GATEWAYS: [&str; 2] = ["10.2.0.1/24", "fd00:2::1/64"];
const BOTH_GATEWAYS: [&str; 4] = ["10.1.0.1/24", "10.2.0.1/24", "fd00:1::1/64", "fd00:2::1/64"];

fn assert_old_gateway_goes(changes: &[Change], end: impl Fn(&Scene, &Started) + Sync) {
    at_once(changes, |Change { old, new, gateway }| {
        let scene = Scene::new(lists::bridged(old));
        end(&scene, &scene.start("old"));
        let pod = scene.with_list(lists::bridged(new)).start("new");
        scene.assert_working([&pod]);
        assert_eq!(scene.addresses("cni0"), [*gateway]);
        assert_eq!(scene.routes(), [format!("{new} dev cni0")]);
    });
}

#[test]
fn the_old_gateway_goes_when_the_subnet_changes() {
    assert_old_gateway_goes(&MOVES, |scene, pod| scene.del(pod));
}

#[test]
fn the_old_gateway_goes_when_only_the_mask_changes() {
    assert_old_gateway_goes(&RESIZES, |scene, pod| scene.del(pod));
}

#[test]
fn the_old_gateway_goes_although_its_pods_got_no_del() {
    assert_old_gateway_goes(&MOVES, |scene, pod| scene.kill(pod));
}

fn assert_generations_coexist(changes: &[Change]) {
    at_once(changes, |Change { old, new, gateway }| {
        let before = Scene::new(lists::bridged(old));
        let _outside = serving_outside(&before);
        let first = before.start("first");
        let last = before.start("last");
        let mac = before.link("cni0")["address"].clone();
        let after = before.with_list(lists::bridged(new));
        let young = after.start("young");
        after.assert_working([&first, &last, &young]);
        assert_reaches(&young, last.added.addresses()[0], 80, "last");

        after.del(&first);
        last.assert_gets_out();
        after.del(&last);
        assert_eq!(after.addresses("cni0"), [*gateway]);
        assert_eq!(after.link("cni0")["address"], mac);
        young.assert_gets_out();
    });
}

#[test]
fn both_generations_work_and_the_old_gateway_goes_with_its_last_pod() {
    assert_generations_coexist(&MOVES);
}

#[test]
fn both_generations_work_when_only_the_mask_changes() {
    assert_generations_coexist(&RESIZES);
}

#[test]
fn the_next_add_retires_a_gateway_whose_last_pod_died() {
    let before = Scene::wide();
    let old = before.start("old");
    let after = before.with_list(lists::bridged(OTHER));
    let _first = after.start("first");
    after.kill(&old);
    after.start("second");
    assert_eq!(after.addresses("cni0"), NEW_GATEWAYS);
}

fn assert_old_gateway_stays(use_it: impl FnOnce(&Scene, &Started)) {
    let before = Scene::wide();
    let old = before.start("old");
    use_it(&before, &old);
    let after = before.with_list(lists::bridged(OTHER));
    after.del(&after.start("first"));
    after.assert_working([&after.start("second")]);
    assert_eq!(after.addresses("cni0"), BOTH_GATEWAYS);
}

#[test]
fn a_virtual_machine_keeps_its_gateway() {
    assert_old_gateway_stays(|_, pod| pod.become_a_vm());
}

#[test]
fn a_pod_keeps_its_gateway_when_the_store_is_lost() {
    assert_old_gateway_stays(|_, _| fs::remove_dir_all("/var/lib/cni").unwrap());
}

#[test]
fn a_foreign_port_keeps_the_old_gateway() {
    assert_old_gateway_stays(|scene, pod| {
        scene.run("ip link add uplink0 master cni0 type veth peer name uplink1");
        scene.del(pod);
    });
}

fn make_admins_bridge(scene: &Scene, addresses: &[&str]) {
    scene.run("ip link add cni0 up type bridge");
    for address in addresses {
        let flag = if address.contains(':') { "nodad" } else { "" };
        scene.run(&format!("ip address add {address} dev cni0 {flag}"));
    }
}

#[test]
fn the_hosts_own_address_stays_on_the_bridge() {
    let ordinary = ["192.168.7.5/24", "fd00:7::5/64"];
    // These look like pod gateways, but nothing shows that they ever were.
    let first_in_subnet = ["192.168.7.1/24", "fd00:7::1/64"];
    at_once([ordinary, first_in_subnet], |[v4, v6]| {
        let scene = Scene::wide();
        make_admins_bridge(&scene, &[v4, v6]);
        scene.del(&scene.start("old"));
        let new = scene.with_list(lists::bridged(OTHER)).start("new");
        scene.assert_working([&new]);
        assert_eq!(
            scene.addresses("cni0"),
            [NEW_GATEWAYS[0], v4, NEW_GATEWAYS[1], v6]
        );
    });
}

#[test]
fn an_admins_address_outlives_the_gateway_of_its_subnet() {
    let scene = Scene::new(lists::bridged("10.1.0.0/24"));
    let old = scene.start("old");
    scene.set_sysctl("net/ipv4/conf/all/promote_secondaries", "0");
    scene.set_sysctl("net/ipv4/conf/cni0/promote_secondaries", "0");
    scene.run("ip address add 10.1.0.250/24 dev cni0");
    scene.del(&old);
    scene.with_list(lists::bridged("10.2.0.0/24")).start("new");
    assert!(scene.addresses("cni0").contains(&"10.1.0.250/24".into()));
}

#[test]
fn force_address_removes_a_foreign_address() {
    let scene = Scene::new(bridged_with("10.2.0.0/24", json!({"forceAddress": true})));
    make_admins_bridge(&scene, &["192.168.7.5/24"]);
    scene.assert_working([&scene.start("new")]);
    assert_eq!(scene.addresses("cni0"), ["10.2.0.1/24"]);
}

fn assert_force_address_spares_the_old_gateways(scene: &Scene) {
    let old = scene.start("old");
    let forcing = scene.with_list(bridged_with(OTHER, json!({"forceAddress": true})));
    let new = forcing.start("new");
    assert_eq!(scene.addresses("cni0"), BOTH_GATEWAYS);
    scene.assert_working([&old, &new]);
}

#[test]
fn force_address_spares_a_gateway_that_a_live_pod_depends_on() {
    assert_force_address_spares_the_old_gateways(&Scene::wide());
}

#[test]
fn force_address_spares_an_admins_address_that_a_live_pod_depends_on() {
    let scene = Scene::new(bridged_with(WIDE, json!({"isDefaultGateway": false})));
    make_admins_bridge(&scene, &["10.1.0.1/24", "fd00:1::1/64"]);
    assert_force_address_spares_the_old_gateways(&scene);
}
