//! bridge's `acceptRA`.

use std::thread;

use cleat_conformance::configs::bridged_with;
use cleat_conformance::lists::{self, DUAL, V4};
use cleat_conformance::router::Router;
use cleat_conformance::scene::Scene;
use cleat_conformance::{Host, at_once, eventually};
use serde_json::json;

fn has_obeyed(pod: &Host) -> bool {
    let state = [pod.addresses("eth0"), pod.routes()].concat().join("\n");
    state.contains("2001:db8:bad:") || state.contains("via fe80:")
}

#[test]
fn the_pod_keeps_only_what_the_ipam_gave() {
    at_once([V4, DUAL], |subnets| {
        let scene = Scene::new(lists::bridged(subnets));
        let neighbour = scene.start("neighbour");
        let router = Router::on(&neighbour, "eth0");
        let deaf = scene.with_list(bridged_with(subnets, json!({"acceptRA": false})));
        let pod = thread::scope(|scope| {
            let adding = scope.spawn(|| deaf.start("deaf"));
            eventually("the ADD ends", || {
                router.advertise();
                adding.is_finished()
            });
            adding.join().unwrap()
        });
        let plain = scene.start("plain");
        eventually("a pod without the key obeys", || {
            router.advertise();
            has_obeyed(&plain)
        });
        assert!(!has_obeyed(&pod));
        assert_eq!(pod.addresses("eth0"), pod.added.cidrs());
        scene.assert_working([&pod]);
        deaf.network.check(&pod).unwrap();

        pod.set_sysctl("net/ipv6/conf/eth0/accept_ra", "1");
        let failure = deaf.network.check(&pod).unwrap_err();
        failure.assert_is(102, "acceptRA");
    });
}

#[test]
fn it_holds_for_an_interface_that_has_no_ipam_and_is_left_down() {
    let bridge = json!({"type": "bridge", "disableContainerInterface": true, "acceptRA": false});
    let scene = Scene::new(lists::of([bridge]));
    let pod = scene.pod("pod");
    scene.network.add(&pod).unwrap();
    assert_eq!(pod.sysctl("net/ipv6/conf/eth0/accept_ra"), "0");
}
