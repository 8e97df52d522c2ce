//! The bridge converges on the config, running pods keep their gateway, and the admin's addresses stay.

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Host, Node};
use serde_json::{Value, json};

use crate::parallel::at_once;
use crate::scene::*;

/// The old subnet, the new one, and the new gateway.
const MOVES: [(&str, &str, &str); 2] = [
    ("10.1.0.0/24", "10.2.0.0/24", "10.2.0.1/24"),
    ("fd00:1::/64", "fd00:2::/64", "fd00:2::1/64"),
];
const RESIZES: [(&str, &str, &str); 4] = [
    ("10.1.0.0/24", "10.1.0.0/25", "10.1.0.1/25"),
    ("10.1.0.0/24", "10.1.0.0/16", "10.1.0.1/16"),
    ("fd00:1::/64", "fd00:1::/80", "fd00:1::1/80"),
    ("fd00:1::/64", "fd00:1::/48", "fd00:1::1/48"),
];
const NEW_GATEWAYS: [&str; 2] = ["10.2.0.1/24", "fd00:2::1/64"];
const BOTH_GATEWAYS: [&str; 4] = ["10.1.0.1/24", "10.2.0.1/24", "fd00:1::1/64", "fd00:2::1/64"];

fn assert_old_gateway_goes(changes: &[(&str, &str, &str)], end: impl Fn(&Scene, &Started) + Sync) {
    at_once(changes, |(old, new, gateway)| {
        let scene = Scene::new(lists::bridged(old));
        end(&scene, &scene.start("old"));
        scene.assert_working([&scene.with_list(lists::bridged(new)).start("new")]);
        assert_eq!(scene.addresses("cni0"), [*gateway]);
        assert_eq!(scene.routes(), [format!("{new} dev cni0")]);
    });
}

#[test]
fn b1_the_old_gateway_goes_when_the_subnet_changes() {
    assert_old_gateway_goes(&MOVES, |scene, pod| scene.del(pod));
}

#[test]
fn b1_the_old_gateway_goes_when_only_the_mask_changes() {
    assert_old_gateway_goes(&RESIZES, |scene, pod| scene.del(pod));
}

#[test]
fn b1_the_old_gateway_goes_although_its_pods_got_no_del() {
    assert_old_gateway_goes(&MOVES, |scene, pod| scene.kill(pod));
}

/// The pod reaches the outside through its gateway and its masquerade.
#[track_caller]
fn assert_gets_out(pod: &Started) {
    for address in pod.added.addresses() {
        assert_reaches(
            pod,
            if address.is_ipv4() {
                Node::OUTSIDE_V4
            } else {
                Node::OUTSIDE_V6
            },
            80,
            "outside",
        );
    }
}

fn serving_outside(scene: &Scene) -> Host {
    let outside = scene.outside();
    outside.serve(Tcp, 80);
    outside
}

fn assert_generations_coexist(changes: &[(&str, &str, &str)]) {
    at_once(changes, |(old, new, gateway)| {
        let before = Scene::new(lists::bridged(old));
        let _outside = serving_outside(&before);
        let elders = [before.start("first"), before.start("last")];
        let mac = before.link("cni0")["address"].clone();
        let after = before.with_list(lists::bridged(new));
        let young = after.start("young");
        after.assert_working(elders.iter().chain([&young]));
        assert_reaches(
            &young,
            &elders[1].added.addresses()[0].to_string(),
            80,
            "last",
        );

        after.del(&elders[0]);
        assert_gets_out(&elders[1]);
        after.del(&elders[1]);
        assert_eq!(after.addresses("cni0"), [*gateway]);
        assert_eq!(after.link("cni0")["address"], mac);
        assert_gets_out(&young);
    });
}

#[test]
fn b2_both_generations_work_and_the_old_gateway_goes_with_its_last_pod() {
    assert_generations_coexist(&MOVES);
}

#[test]
fn b2_both_generations_work_when_only_the_mask_changes() {
    assert_generations_coexist(&RESIZES);
}

#[test]
fn b2_the_next_add_retires_a_gateway_whose_last_pod_died() {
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
fn b2_a_virtual_machine_keeps_its_gateway() {
    assert_old_gateway_stays(|_, pod| pod.become_a_vm());
}

#[test]
fn b2_a_pod_keeps_its_gateway_when_the_store_is_lost() {
    assert_old_gateway_stays(|_, _| std::fs::remove_dir_all("/var/lib/cni").unwrap());
}

#[test]
fn b2_a_foreign_port_keeps_the_old_gateway() {
    assert_old_gateway_stays(|scene, pod| {
        scene.run("ip link add lan0 master cni0 type veth peer name lan1");
        scene.del(pod);
    });
}

fn admins_bridge(scene: &Scene, addresses: &[&str]) {
    scene.run("ip link add cni0 up type bridge");
    for address in addresses {
        let flag = if address.contains(':') { "nodad" } else { "" };
        scene.run(&format!("ip address add {address} dev cni0 {flag}"));
    }
}

#[test]
fn b3_the_hosts_own_address_stays_on_the_bridge() {
    // The second pair looks like a pod gateway, but nothing shows that it ever was one.
    at_once(
        [
            ["192.168.7.5/24", "fd00:7::5/64"],
            ["192.168.7.1/24", "fd00:7::1/64"],
        ],
        |[v4, v6]| {
            let scene = Scene::wide();
            admins_bridge(&scene, &[v4, v6]);
            scene.del(&scene.start("old"));
            scene.assert_working([&scene.with_list(lists::bridged(OTHER)).start("new")]);
            assert_eq!(
                scene.addresses("cni0"),
                [NEW_GATEWAYS[0], v4, NEW_GATEWAYS[1], v6]
            );
        },
    );
}

#[test]
fn b3_an_admins_address_outlives_the_gateway_of_its_subnet() {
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
fn b3_force_address_removes_a_foreign_address() {
    let scene = Scene::new(bridged_with("10.2.0.0/24", json!({"forceAddress": true})));
    admins_bridge(&scene, &["192.168.7.5/24"]);
    scene.assert_working([&scene.start("new")]);
    assert_eq!(scene.addresses("cni0"), ["10.2.0.1/24"]);
}

#[test]
fn b3_force_address_spares_an_address_that_a_live_pod_depends_on() {
    at_once([true, false], |is_the_admins| {
        let scene = Scene::new(bridged_with(
            WIDE,
            json!({"isDefaultGateway": !is_the_admins}),
        ));
        if is_the_admins {
            admins_bridge(&scene, &["10.1.0.1/24", "fd00:1::1/64"]);
        }
        let old = scene.start("old");
        let new = scene
            .with_list(bridged_with(OTHER, json!({"forceAddress": true})))
            .start("new");
        assert_eq!(scene.addresses("cni0"), BOTH_GATEWAYS);
        scene.assert_working([&old, &new]);
    });
}

#[test]
fn b4_two_networks_share_a_bridge() {
    let first = Scene::wide();
    let _outside = serving_outside(&first);
    let second = first.with_list(lists::bridged(OTHER).with(json!({"name": "second"})));
    let pods = [first.start("a"), second.start("b"), first.start("c")];
    first.assert_working(&pods);
    pods.iter().for_each(assert_gets_out);
    first.del(&pods[0]);
    first.del(&pods[2]);
    first.assert_working([&pods[1], &first.start("d")]);
}

#[test]
fn b4_two_subnets_of_one_range_set_share_a_bridge() {
    at_once(
        [
            SMALL_DUAL.replace(SMALL_V6, "10.2.0.0/29"),
            SMALL_DUAL.replace(SMALL_V4, "fd00:2::/125"),
        ],
        |subnets| {
            let sets = ipam(&subnets, 2)["ranges"].clone();
            let scene = Scene::new(bridged_with(
                SMALL_V4,
                json!({"ipam": {"ranges": [[sets[0][0], sets[1][0]]]}}),
            ));
            let _outside = serving_outside(&scene);
            scene
                .assert_room_for(4, &[])
                .iter()
                .for_each(assert_gets_out);
        },
    );
}

fn on_other_bridge(subnet: &str) -> Value {
    bridged_with(subnet, json!({"bridge": "cni1"}))
}

#[test]
fn b5_an_empty_old_bridge_does_not_keep_the_subnet() {
    at_once(
        [(SMALL_V4, true), (SMALL_V6, true), (SMALL_DUAL, false)],
        |(subnet, gets_del)| {
            let scene = Scene::new(lists::bridged(subnet));
            let old = scene.start("old");
            if gets_del {
                scene.del(&old)
            } else {
                scene.kill(&old)
            }
            scene.assert_working([&scene.with_list(on_other_bridge(subnet)).start("new")]);
        },
    );
}

#[test]
fn b5_a_subnet_that_live_pods_hold_on_another_bridge_is_refused_by_name() {
    at_once([SMALL_V4, SMALL_V6], |subnet| {
        let scene = Scene::new(lists::bridged(subnet));
        let old = scene.start("old");
        let failure = scene
            .with_list(on_other_bridge(subnet))
            .try_attach(scene.pod("new"))
            .unwrap_err();
        assert!(failure.message.contains("cni0"), "{failure}");
        scene.assert_working([&old]);
        scene.assert_clean_without([&old]);
    });
}

#[test]
fn b5_a_subnet_that_a_foreign_interface_holds_is_refused_by_name() {
    at_once(
        [(SMALL_V4, "10.1.0.6/29"), (SMALL_V6, "fd00:1::6/125")],
        |(subnet, address)| {
            let scene = Scene::new(lists::bridged(subnet));
            let lan = Node::another("lan");
            scene.join("uplink7", &[address], &lan, &[]);
            let failure = scene.try_attach(scene.pod("new")).unwrap_err();
            assert!(failure.message.contains("uplink7"), "{failure}");
            assert_eq!(scene.addresses("uplink7"), [address]);
            scene.assert_clean();
            scene
                .with_list(bridged_with(subnet, json!({"isDefaultGateway": false})))
                .start("no-gateway");
        },
    );
}

#[test]
fn b5_a_wider_route_or_another_routing_table_is_no_conflict() {
    let scene = Scene::wide();
    let _outside = scene.outside();
    scene.run("ip address add 10.1.9.9/16 dev uplink");
    scene.run("ip address add 10.1.0.200/24 dev uplink noprefixroute");
    scene.run("ip route add 10.1.0.0/24 dev uplink table 100");
    scene.run("ip route add fd00:1::/64 dev uplink table 100");
    scene.assert_working([&scene.start("new")]);
}

#[test]
fn b6_new_pods_get_a_changed_mtu_and_the_bridge_follows() {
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
    for (host, link) in [(&***scene, "cni0"), (&*pod, "eth0")] {
        assert_eq!(
            host.run(&format!(
                "ip -6 address show dev {link} scope global tentative"
            )),
            ""
        );
    }
    for address in NODE {
        assert_eq!(outside.ask(Udp, address, port).unwrap().server, pod.name());
    }
    for entry in added["ips"].as_array().unwrap() {
        assert_eq!(
            pod.ask(Udp, entry["gateway"].as_str().unwrap(), 53)
                .unwrap()
                .server,
            "node"
        );
        assert_eq!(
            scene
                .ask(Udp, entry["address"].as_str().unwrap(), 53)
                .unwrap()
                .server,
            pod.name()
        );
    }
}

#[test]
fn b7_dual_stack_addresses_work_at_once_on_a_new_bridge_and_in_a_new_subnet() {
    let scene = Scene::wide();
    scene.set_sysctl(DAD, "1");
    let outside = scene.outside();
    scene.serve(Udp, 53);
    assert_addresses_work_at_once(&scene, &outside, 5353);
    assert_addresses_work_at_once(&scene.with_list(lists::bridged(OTHER)), &outside, 5354);
}
