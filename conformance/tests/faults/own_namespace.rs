//! A runtime that has lost a pod's namespace can send DEL with the node's own as `CNI_NETNS`.

use cleat_conformance::lists::{self, DUAL, Patch};
use cleat_conformance::scene::Scene;
use cleat_conformance::{Backend, Pod, at_once};
use serde_json::{Value, json};

/// tuning sets this in the pod.
const SYSCTL: &str = "net/ipv4/conf/eth0/arp_filter";

/// Every plugin whose DEL has something to do in the pod's namespace.
fn list_of(main: Value) -> Value {
    let limits = json!({"egressRate": 80_000_000, "egressBurst": 800_000});
    let sysctl = json!({SYSCTL.replace('/', "."): "1"});
    lists::of([
        main.with(json!({"ipMasq": true})),
        lists::portmap(),
        json!({"type": "firewall"}),
        json!({"type": "tuning", "mtu": 1400, "promisc": true, "sysctl": sysctl}),
        json!({"type": "bandwidth"}).with(limits),
        json!({"type": "loopback"}),
    ])
}

/// Gives the node a link of the same name as the pod's, with what tuning's DEL would undo.
fn make_nodes_eth0(scene: &Scene) {
    scene.run("ip link add eth0 mtu 1400 type veth peer name uplink");
    scene.run("ip link set eth0 up promisc on");
    scene.run("ip address add 192.0.2.10/24 dev eth0");
    scene.set_sysctl(SYSCTL, "1");
}

fn nodes_own_state(scene: &Scene) -> [String; 4] {
    [
        scene.run("ip -d address show dev eth0"),
        scene.run("ip -d address show dev lo"),
        scene.run("tc qdisc show dev eth0"),
        scene.sysctl(SYSCTL),
    ]
}

/// Like the reference, a plugin does its work and may then object to the namespace.
fn del_every_plugin(scene: &Scene, pod: &Pod) {
    let network = &scene.network;
    let result = network.cached(pod);
    let plugins = network.list()["plugins"].as_array().unwrap();
    for index in (0..plugins.len()).rev() {
        let del = network.step("DEL", index, pod, result.as_ref()).unwrap();
        if let Err(failure) = del.run().outcome() {
            failure.assert_is(8, "");
        }
    }
}

#[test]
fn del_in_the_nodes_own_namespace_removes_the_attachment_and_nothing_of_the_nodes() {
    for main in [lists::bridge, lists::ptp] {
        at_once(Backend::BOTH, |backend| {
            let scene = Scene::new(list_of(main(DUAL)));
            scene.use_backend(backend);
            make_nodes_eth0(&scene);
            let before = nodes_own_state(&scene);
            for path in [scene.netns(), "/proc/self/ns/net"] {
                let pod = scene.start_on("web", 8080);
                del_every_plugin(&scene, &pod.with_netns(path));
                assert!(pod.link("eth0").is_null());
                assert_eq!(nodes_own_state(&scene), before);
                assert_eq!(scene.leftovers(), ["eth0"]);
            }
        });
    }
}

#[test]
fn a_runtime_that_stops_at_the_refusal_has_still_removed_the_attachment() {
    let scene = Scene::new(lists::bridged(DUAL));
    let pod = scene.start_on("web", 8080);
    let lost = pod.with_netns("/proc/self/ns/net");
    scene
        .network
        .del(&lost)
        .unwrap_err()
        .assert_is(8, "CNI_NETNS");
    scene.assert_clean();
}
