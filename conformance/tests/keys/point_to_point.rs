//! host-local on a subnet of two addresses.

use cleat_conformance::at_once;
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::reach::{assert_published, serving_outside};
use cleat_conformance::scene::Scene;
use serde_json::json;

const PAIRS: &str = "10.88.0.0/31 fd00:88::/127";

#[test]
fn the_gateway_has_the_first_address_and_the_one_pod_the_second() {
    at_once([lists::bridge(PAIRS), lists::ptp(PAIRS)], |plugin| {
        let plugin = plugin.with(json!({"ipMasq": true}));
        let scene = Scene::new(lists::of([plugin, lists::portmap()]));
        let outside = serving_outside(&scene);
        for name in ["first", "next"] {
            let pod = scene.start_on(name, 8080);
            assert_eq!(pod.added.cidrs(), ["10.88.0.1/31", "fd00:88::1/127"]);
            assert_eq!(pod.added["ips"][0]["gateway"], "10.88.0.0");
            assert_eq!(pod.added["ips"][1]["gateway"], "fd00:88::");
            pod.assert_gets_out();
            assert_published(&outside, 8080, name);
            scene.assert_room_for(0, std::slice::from_ref(&pod));
            scene.network.check(&pod).unwrap();
            scene.assert_clean_without([&pod]);
        }
    });
}

#[test]
fn a_gateway_on_the_second_address_leaves_the_first_to_the_pod() {
    let ipam = json!({"ranges": [[{"subnet": "10.88.0.0/31", "gateway": "10.88.0.1"}]]});
    let scene = Scene::new(lists::of(
        [lists::bridge(PAIRS).with(json!({"ipam": ipam}))],
    ));
    let pods = scene.assert_room_for(1, &[]);
    assert_eq!(pods[0].added.cidrs(), ["10.88.0.0/31"]);
}
