//! Behind another vendor's interface, a plugin in the middle of the list adds addresses to the
//! result. The chained plugins before and after it then see different addresses of one pod.

use cleat_conformance::configs::{SMALL, own_subnets};
use cleat_conformance::lists;
use cleat_conformance::reach::assert_published;
use cleat_conformance::scene::Scene;
use cleat_conformance::vendor::Vendor;
use cleat_conformance::{Backend, at_once};
use serde_json::{Value, json};

const ADDER: &str = r#"
    [ "$CNI_COMMAND" = ADD ] || exit 0
    for address in 10.99.0.5/32 fd00:99::5/128; do
      nsenter --net="$CNI_NETNS" ip address add $address dev "$CNI_IFNAME"
    done
    jq '.prevResult | .ips[0].interface as $interface
      | .ips += [{address: ("10.99.0.5/32", "fd00:99::5/128"), $interface}]'"#;

/// The reference's ptp, then `before`, the plugin that adds addresses, and `after`.
fn scene_with(backend: Backend, before: Value, after: Value) -> Scene {
    let scene = Scene::behind(Vendor::Ptp, &own_subnets(), SMALL);
    scene.use_backend(backend);
    scene.script(&scene.network.path()[0].join("adder"), ADDER);
    let ptp = scene.network.list()["plugins"][0].clone();
    scene.with_list(lists::of([ptp, before, json!({"type": "adder"}), after]))
}

fn bandwidth() -> Value {
    json!({"type": "bandwidth", "egressRate": 80_000_000, "egressBurst": 800_000})
}

fn assert_host_port_survives(later: &Value) {
    at_once(Backend::BOTH, |backend| {
        let scene = scene_with(backend, lists::portmap(), later.clone());
        let outside = scene.outside();
        let pod = scene.start_on("web", 8080);
        assert_eq!(pod.added.addresses().len(), 4);
        assert_published(&outside, 8080, "web");
        scene.assert_clean_without([&pod]);
    });
}

#[test]
fn tuning_keeps_the_host_port_that_portmap_made() {
    assert_host_port_survives(&json!({"type": "tuning", "promisc": true}));
}

#[test]
fn firewall_keeps_the_host_port_that_portmap_made() {
    assert_host_port_survives(&json!({"type": "firewall"}));
}

#[test]
fn bandwidth_keeps_the_host_port_that_portmap_made() {
    assert_host_port_survives(&bandwidth());
}

#[test]
fn portmap_keeps_the_limit_that_bandwidth_made() {
    at_once(Backend::BOTH, |backend| {
        let scene = scene_with(backend, bandwidth(), lists::portmap());
        let outside = scene.outside();
        let pod = scene.start_on("web", 8080);
        assert_eq!(scene.links_of_kind("ifb").len(), 1);
        assert_published(&outside, 8080, "web");
        scene.assert_clean_without([&pod]);
    });
}
