//! Networks share a bridge, a subnet has one bridge, and a bridge is ready at once.

use cleat_conformance::Protocol::Udp;
use cleat_conformance::configs::{OTHER, SMALL_DUAL, SMALL_V4, SMALL_V6, WIDE, bridged_with, ipam};
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::reach::{NODE, serving_outside};
use cleat_conformance::scene::{DAD, Scene};
use cleat_conformance::started::Started;
use cleat_conformance::{Host, Node, at_once, unique};
use serde_json::{Value, json};

#[test]
fn two_networks_share_a_bridge() {
    let first = Scene::wide();
    let _outside = serving_outside(&first);
    let second = first.with_list(lists::bridged(OTHER).with(json!({"name": "second"})));
    let pods = [first.start("a"), second.start("b"), first.start("c")];
    first.assert_working(&pods);
    for pod in &pods {
        pod.assert_gets_out();
    }
    first.del(&pods[0]);
    first.del(&pods[2]);
    first.assert_working([&pods[1], &first.start("d")]);
}

#[test]
fn two_subnets_of_one_range_set_share_a_bridge() {
    let pairs = [[SMALL_V4, "10.2.0.0/29"], ["fd00:2::/125", SMALL_V6]];
    at_once(pairs, |subnets| {
        let range_set = subnets.map(|subnet| ipam(subnet, 2)["ranges"][0][0].clone());
        let keys = json!({"ipam": {"ranges": [range_set]}});
        let scene = Scene::new(bridged_with(SMALL_V4, keys));
        let _outside = serving_outside(&scene);
        for pod in scene.assert_room_for(4, &[]) {
            pod.assert_gets_out();
        }
    });
}

fn on_other_bridge(subnet: &str) -> Value {
    bridged_with(subnet, json!({"bridge": "cni1"}))
}

fn assert_subnet_moves(subnets: &str, end: impl Fn(&Scene, &Started)) {
    let scene = Scene::new(lists::bridged(subnets));
    let old = scene.start("old");
    end(&scene, &old);
    let new = scene.with_list(on_other_bridge(subnets)).start("new");
    scene.assert_working([&new]);
}

#[test]
fn an_empty_old_bridge_does_not_keep_the_subnet() {
    at_once([SMALL_V4, SMALL_V6], |subnet| {
        assert_subnet_moves(subnet, |scene, pod| scene.del(pod));
    });
}

#[test]
fn an_old_bridge_whose_pods_got_no_del_does_not_keep_the_subnet() {
    assert_subnet_moves(SMALL_DUAL, |scene, pod| scene.kill(pod));
}

#[test]
fn a_subnet_that_live_pods_hold_on_another_bridge_is_refused_by_name() {
    at_once([SMALL_V4, SMALL_V6], |subnet| {
        let scene = Scene::new(lists::bridged(subnet));
        let old = scene.start("old");
        let moved = scene.with_list(on_other_bridge(subnet));
        let failure = moved.refusal(&scene.pod("new"));
        assert!(failure.message.contains("cni0"), "{failure}");
        scene.assert_working([&old]);
        scene.assert_clean_without([&old]);
    });
}

#[test]
fn a_subnet_that_a_foreign_interface_holds_is_refused_by_name() {
    let cases = [(SMALL_V4, "10.1.0.6/29"), (SMALL_V6, "fd00:1::6/125")];
    at_once(cases, |(subnet, address)| {
        let scene = Scene::new(lists::bridged(subnet));
        let lan = Node::another("lan");
        scene.join("uplink7", &[address], &lan, &[]);
        let failure = scene.refusal(&scene.pod("new"));
        assert!(failure.message.contains("uplink7"), "{failure}");
        assert_eq!(scene.addresses("uplink7"), [address]);
        scene.assert_clean();

        let no_gateway = bridged_with(subnet, json!({"isDefaultGateway": false}));
        scene.with_list(no_gateway).start("no-gateway");
    });
}

#[test]
fn a_wider_route_or_another_routing_table_is_no_conflict() {
    let scene = Scene::wide();
    let _outside = scene.outside();
    scene.run("ip address add 10.1.9.9/16 dev uplink");
    scene.run("ip address add 10.1.0.200/24 dev uplink noprefixroute");
    scene.run("ip route add 10.1.0.0/24 dev uplink table 100");
    scene.run("ip route add fd00:1::/64 dev uplink table 100");
    scene.assert_working([&scene.start("new")]);
}

#[test]
fn new_pods_get_a_changed_mtu_and_the_bridge_follows() {
    at_once([(1500, 1400), (1400, 9000)], |(old_mtu, new_mtu)| {
        let before = Scene::new(bridged_with(WIDE, json!({"mtu": old_mtu})));
        let old = before.start("old");
        let after = before.with_list(bridged_with(WIDE, json!({"mtu": new_mtu})));
        let new = after.start("new");
        assert_eq!(new.link("eth0")["mtu"], new_mtu);
        assert_eq!(after.link(new.added.host_link())["mtu"], new_mtu);
        assert_eq!(
            after.link("cni0")["mtu"],
            old_mtu.min(new_mtu),
            "no port can take more"
        );
        after.assert_working([&old, &new]);
        after.del(&old);
        after.start("next");
        assert_eq!(after.link("cni0")["mtu"], new_mtu);
    });
}

/// Each question is a single datagram, so nothing can wait for DAD.
fn assert_addresses_work_at_once(scene: &Scene, outside: &Host, port: u16) {
    let pod = scene.pod(&unique("pod")).publish(Udp, port, 53);
    pod.serve(Udp, 53);
    let added = scene.network.add(&pod).unwrap();
    assert_eq!(tentative_addresses(scene, "cni0"), "");
    assert_eq!(tentative_addresses(&pod, "eth0"), "");
    for address in NODE {
        assert_eq!(outside.ask(Udp, address, port).unwrap().server, pod.name());
    }
    let entries = added["ips"].as_array().unwrap();
    assert_eq!(entries.len(), 2, "one address in each family");
    for entry in entries {
        let gateway = entry["gateway"].as_str().unwrap();
        let address = entry["address"].as_str().unwrap();
        assert_eq!(pod.ask(Udp, gateway, 53).unwrap().server, "node");
        assert_eq!(scene.ask(Udp, address, 53).unwrap().server, pod.name());
    }
}

fn tentative_addresses(host: &Host, link: &str) -> String {
    host.run(&format!(
        "ip -6 address show dev {link} scope global tentative"
    ))
}

#[test]
fn dual_stack_addresses_work_at_once_on_a_new_bridge_and_in_a_new_subnet() {
    let scene = Scene::wide();
    scene.set_sysctl(DAD, "1");
    let outside = scene.outside();
    scene.serve(Udp, 53);
    assert_addresses_work_at_once(&scene, &outside, 5353);
    assert_addresses_work_at_once(&scene.with_list(lists::bridged(OTHER)), &outside, 5354);
}
