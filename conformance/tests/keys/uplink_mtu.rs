//! `mtuFromUplink`, of bridge and ptp.

use std::io::Write;
use std::net::SocketAddr;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::scene::Scene;
use cleat_conformance::{Node, PATIENCE, at_once, ip, unique};
use serde_json::{Value, json};

fn following(plugin: Value) -> Value {
    lists::of([plugin.with(json!({"mtuFromUplink": true, "ipMasq": true}))])
}

fn mtu_of_new_pod(scene: &Scene) -> Value {
    let pod = scene.start(&unique("pod"));
    let mtu = pod.link("eth0")["mtu"].clone();
    assert_eq!(scene.link(pod.added.host_link())["mtu"], mtu);
    scene.network.check(&pod).unwrap();
    mtu
}

#[test]
fn the_pod_has_the_uplinks_mtu_and_gets_large_answers() {
    at_once([lists::bridge(DUAL), lists::ptp(DUAL)], |plugin| {
        let scene = Scene::new(following(plugin.clone()));
        // The far end keeps 1500, and so loses its large packets without a word.
        let outside = scene.outside();
        scene.run("ip link set uplink mtu 1400");
        let pod = scene.start("pod");
        assert_eq!(pod.link("eth0")["mtu"], 1400);

        let target = SocketAddr::new(ip(Node::OUTSIDE_V4), 81);
        let listener = outside.socket(Tcp, target.ip()).unwrap();
        listener.bind(&target.into()).unwrap();
        listener.listen(1).unwrap();
        let mut socket = pod.socket(Tcp, target.ip()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.connect_timeout(&target.into(), PATIENCE).unwrap();
        let mut answer = [0; 1440];
        let (mut accepted, _) = listener.accept().unwrap();
        accepted.write_all(&answer).unwrap();
        std::io::Read::read_exact(&mut socket, &mut answer).unwrap();

        assert_eq!(mtu_of_new_pod(&scene.with_list(lists::of([plugin]))), 1500);
    });
}

#[test]
fn the_narrowest_of_the_preferred_default_routes_counts() {
    let scene = Scene::new(following(lists::ptp(V4)));
    let outside = scene.outside();
    scene.run("ip link set uplink mtu 9000");
    assert_eq!(mtu_of_new_pod(&scene), 9000);

    let near = ["198.51.100.2/24", "2001:db8:2::2/64"];
    scene.join("uplink2", &near, &outside, &["198.51.100.1/24"]);
    scene.run("ip link set uplink2 mtu 1300");
    scene.run("ip route add default via 198.51.100.1 metric 500");
    scene.run("ip route add default via 198.51.100.1 table 7");
    assert_eq!(mtu_of_new_pod(&scene), 9000);

    scene.run("ip route replace default via 192.0.2.1 mtu 1450");
    assert_eq!(mtu_of_new_pod(&scene), 1450);
    scene.run("ip route replace default nexthop via 192.0.2.1 nexthop via 198.51.100.1");
    assert_eq!(mtu_of_new_pod(&scene), 1300);

    scene.run("ip -4 route flush exact 0.0.0.0/0");
    scene.run("ip route add default via 2001:db8:2::1 metric 1");
    assert_eq!(mtu_of_new_pod(&scene), 1300);
}

#[test]
fn mtu_is_the_ceiling_and_serves_a_node_with_no_default_route() {
    let scene = Scene::new(following(lists::bridge(V4).with(json!({"mtu": 1450}))));
    assert_eq!(mtu_of_new_pod(&scene), 1450);
    assert!(scene.network.stderr().contains("no default route"));
    let _outside = scene.outside();
    assert_eq!(mtu_of_new_pod(&scene), 1450);
    scene.run("ip link set uplink mtu 1400");
    assert_eq!(mtu_of_new_pod(&scene), 1400);
}
