//! A host port leads to its live owner and to nothing else.

use std::net::UdpSocket;
use std::time::Duration;

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Host, Node, ip};
use serde_json::{Value, json};

use crate::parallel::at_once;
use crate::scene::*;
use crate::sender::{Sender, receive};

#[test]
fn p1_a_dead_owners_port_goes_to_the_new_pod_and_the_late_del_spares_it() {
    let scene = Scene::wide();
    let outside = scene.outside();
    let old = scene.start_on("old", 8080);
    scene.kill(&old);
    let new = scene.start_on("new", 8080);
    assert_published(&outside, 8080, "new");
    scene.del(&old.with_netns(""));
    assert_published(&outside, 8080, "new");
    scene.assert_clean_without([&new]);
}

#[test]
fn p1_a_repeated_del_spares_the_new_owner() {
    let scene = Scene::new(sized(SMALL_DUAL, 1));
    let outside = scene.outside();
    let old = scene.start_on("old", 8080);
    scene.del(&old);
    let new = scene.start_on("new", 8080);
    scene.del(&old.with_netns(""));
    assert_published(&outside, 8080, "new");
    assert_eq!(scene.leased(), new.added.addresses());
}

#[test]
fn p1_ownership_holds_behind_another_suites_interface_plugin() {
    let scene = Scene::wide();
    let outside = scene.outside();
    let foreign = scene.directory("foreign");
    for plugin in ["bridge", "host-local"] {
        scene.install_program(
            &cleat_conformance::paths::reference_dir().join(plugin),
            &foreign.join(plugin),
        );
    }
    let scene = scene
        .with_list(bridged_with("10.1.0.0/24", json!({"ipMasq": false})))
        .with_path(&[&foreign, scene.plugin_dir()]);
    let old = scene.start_on("old", 8080);
    scene
        .try_attach(scene.pod("early").publish(Tcp, 8080, 80))
        .unwrap_err();
    scene.kill(&old);
    let _new = scene.start_on("new", 8080);
    scene.del(&old.with_netns(""));
    assert_reaches(&outside, Node::V4, 8080, "new");
}

#[test]
fn p2_a_second_pod_is_refused_a_live_pods_port_and_told_the_owner() {
    let scene = Scene::wide();
    let outside = scene.outside();
    let args = "IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web-1";
    let owner = scene.attach(scene.pod("7b32cb35").with_args(args).publish(Tcp, 8080, 80));
    for host_ip in ["", "::", Node::V4] {
        let rival = scene
            .pod("rival")
            .publish(Tcp, 8081, 80)
            .publish_on(host_ip, Tcp, 8080, 80);
        let failure = scene.try_attach(rival.clone()).unwrap_err();
        for word in ["8080", "shop/web-1", "7b32cb35"] {
            assert!(failure.message.contains(word), "{failure}");
        }
        scene.del(&rival);
        assert_published(&outside, 8080, "7b32cb35");
    }
    scene.assert_clean_without([&owner]);
}

#[test]
fn p2_other_host_addresses_and_protocols_coexist() {
    let scene = Scene::wide();
    let outside = scene.outside();
    scene.run("ip address add 192.0.2.11/24 dev uplink");
    let claims = [
        (Node::V4, Tcp),
        ("192.0.2.11", Tcp),
        (Node::V6, Tcp),
        (Node::V4, Udp),
    ];
    let pods = claims.map(|(address, protocol)| {
        let pod = scene.attach(
            scene
                .pod(&unique("pod"))
                .publish_on(address, protocol, 8080, 80),
        );
        pod.serve(Udp, 80);
        pod
    });
    for ((address, protocol), pod) in claims.iter().zip(&pods) {
        assert_eq!(
            outside.ask(*protocol, address, 8080).unwrap().server,
            pod.name()
        );
    }
    scene.assert_clean_without(&pods);
}

/// The network `second`, on a bridge of its own, with these portmap keys. It sets no default route.
fn second_network(first: &Scene, keys: Value) -> Scene {
    let bridge = json!({"bridge": "cni1", "isDefaultGateway": false, "isGateway": true});
    let list = lists::of([
        lists::bridge(OTHER).with(bridge),
        lists::portmap().with(keys),
    ]);
    first.with_list(list.with(json!({"name": "second"})))
}

#[test]
fn p2_a_container_on_two_networks_is_served_by_the_first_and_then_the_next() {
    let first = Scene::wide();
    let outside = first.outside();
    let second = second_network(&first, json!({}));
    let pod = first.pod("c1").publish(Tcp, 8080, 80);
    let attachments = [(&first, pod.clone()), (&second, pod.with_ifname("eth1"))];
    let _servers = attachments.each_ref().map(|(scene, pod)| {
        let server = scene.at(&pod.ifname, pod.netns());
        scene
            .network
            .add(pod)
            .unwrap()
            .addresses()
            .iter()
            .for_each(|address| server.serve_on(address, Tcp, 80));
        server
    });
    assert_published(&outside, 8080, "eth0");
    first.del(&attachments[0].1);
    pod.run("ip route add default via 10.2.0.1");
    pod.run("ip route add default via fd00:2::1");
    assert_published(&outside, 8080, "eth1");
    second.del(&attachments[1].1);
    first.assert_clean();
}

fn start_dns(scene: &Scene, name: &str) -> Started {
    let pod = scene.attach(scene.pod(name).publish(Udp, 5353, 53));
    pod.serve(Udp, 53);
    pod
}

fn assert_steady_sender_follows(end: impl Fn(&Scene, &Started)) {
    let scene = Scene::wide();
    let outside = scene.outside();
    scene.serve(Udp, 5353);
    // Its rules switch connection tracking on before the first datagram.
    let _bystander = scene.start_on("bystander", 9090);
    let senders = NODE.map(|address| Sender::new(&outside, address, 5353));
    let assert_all_reach = |server| {
        senders
            .iter()
            .for_each(|sender| sender.assert_reaches(server))
    };
    assert_all_reach("node");
    let old = start_dns(&scene, "old");
    assert_all_reach("old");
    end(&scene, &old);
    let new = start_dns(&scene, "new");
    assert_all_reach("new");
    scene.del(&new);
    assert_all_reach("node");
}

#[test]
fn p3_a_steady_udp_sender_follows_the_port_when_its_pod_is_deleted() {
    assert_steady_sender_follows(|scene, pod| scene.del(pod));
}

#[test]
fn p3_a_steady_udp_sender_follows_the_port_when_its_pod_dies() {
    assert_steady_sender_follows(|scene, pod| scene.kill(pod));
}

fn udp_socket(host: &Host, address: &str, port: u16) -> UdpSocket {
    let socket = host.enter(|| UdpSocket::bind((ip(address), port))).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(10)))
        .unwrap();
    socket
}

#[test]
fn p3_unrelated_flows_to_the_same_port_number_survive() {
    let scene = Scene::wide();
    let outside = scene.outside();
    let neighbour = scene.start("neighbour");
    for (address, any) in [(Node::OUTSIDE_V4, "0.0.0.0"), (Node::OUTSIDE_V6, "::")] {
        let (client, server) = (
            udp_socket(&neighbour, any, 0),
            udp_socket(&outside, address, 5353),
        );
        client.send_to(b"question", (ip(address), 5353)).unwrap();
        let (_, masqueraded) = receive(&server).unwrap();
        scene.del(&start_dns(&scene, "dns"));
        server.send_to(b"answer", masqueraded).unwrap();
        receive(&client).expect("the late answer finds its way back");
    }
}

fn assert_flush_is_repaired(repair: impl Fn(&Scene) + Sync) {
    let scene = Scene::wide();
    let outside = scene.outside();
    outside.serve(Tcp, 80);
    let second = second_network(&scene, json!({"masqAll": true}));
    let pods = [(&scene, 8080), (&scene, 8081), (&second, 8082)]
        .map(|(scene, port)| (scene, port, scene.start_on(&unique("pod"), port)));
    scene.run("nft flush ruleset");
    for (scene, _, pod) in &pods {
        scene.network.check(pod).unwrap_err();
    }
    repair(&scene);
    for (scene, port, pod) in &pods {
        assert_published(&outside, *port, pod.name());
        scene.network.check(pod).unwrap();
    }
    for address in [Node::OUTSIDE_V4, Node::OUTSIDE_V6] {
        assert_reaches(&pods[0].2, address, 80, "outside");
    }
}

#[test]
fn p9_check_sees_a_flush_and_the_next_add_restores_every_pods_rules() {
    assert_flush_is_repaired(|scene| drop(scene.start_on("next", 9090)));
}

#[test]
fn p9_an_add_with_no_ports_of_its_own_restores_the_others() {
    assert_flush_is_repaired(|scene| drop(scene.start("next")));
}

#[test]
fn p9_a_dead_pods_rules_are_not_restored() {
    let scene = Scene::wide();
    let outside = scene.outside();
    scene.serve(Tcp, 8080);
    scene.kill(&scene.start_on("dead", 8080));
    scene.run("nft flush ruleset");
    let next = scene.start_on("next", 9090);
    assert_published(&outside, 8080, "node");
    scene.assert_clean_without([&next]);
}

/// One container is on a plain network with port 8080, and on one with these portmap keys with
/// port 8081. `assert_second` holds from the second ADD until the second network's DEL.
fn assert_settings_are_per_network(keys: &Value, assert_second: impl Fn(&Scene, &Host) + Sync) {
    at_once([true, false], |plain_goes_first| {
        let plain = Scene::wide();
        let outside = plain.outside();
        let special = second_network(&plain, keys.clone());
        let pod = plain.pod("c1");
        pod.set_sysctl("net/ipv4/conf/all/rp_filter", "0");
        pod.set_sysctl("net/ipv4/conf/default/rp_filter", "0");
        let eth0 = plain.attach(pod.publish(Tcp, 8080, 80));
        let eth1 = special.attach(pod.with_ifname("eth1").publish(Tcp, 8081, 80));
        let assert_plain = || {
            assert_eq!(
                outside.ask(Tcp, Node::V4, 8080).unwrap().peer,
                ip(Node::OUTSIDE_V4)
            );
            assert_eq!(
                outside.ask(Tcp, Node::V6, 8080).unwrap().peer,
                ip(Node::OUTSIDE_V6)
            );
            assert_reaches(&plain, "127.0.0.1", 8080, "c1");
        };
        assert_plain();
        assert_second(&plain, &outside);
        if plain_goes_first {
            plain.del(&eth0);
            pod.run("ip route add default via 10.2.0.1");
            pod.run("ip route add default via fd00:2::1");
            assert_second(&plain, &outside);
            special.assert_clean_without([&eth1]);
        } else {
            special.del(&eth1);
            assert_plain();
            plain.assert_clean_without([&eth0]);
        }
    });
}

#[test]
fn p11_masq_all_belongs_to_its_own_network() {
    assert_settings_are_per_network(&json!({"masqAll": true}), |_, outside| {
        assert_eq!(
            outside.ask(Tcp, Node::V4, 8081).unwrap().peer,
            ip("10.2.0.1")
        );
        assert_eq!(
            outside.ask(Tcp, Node::V6, 8081).unwrap().peer,
            ip("fd00:2::1")
        );
    });
}

#[test]
fn p11_snat_off_belongs_to_its_own_network() {
    assert_settings_are_per_network(&json!({"snat": false}), |node, outside| {
        assert_published(outside, 8081, "c1");
        assert!(node.cannot_reach(Tcp, "127.0.0.1", 8081));
    });
}

/// The conditions shut the outside machine out, in IPv4 alone.
fn assert_conditions_apply(node: &Scene, outside: &Host) {
    assert!(outside.cannot_reach(Tcp, Node::V4, 8081));
    assert_reaches(outside, Node::V6, 8081, "c1");
    assert_reaches(node, "10.2.0.1", 8081, "c1");
}

#[test]
fn p11_iptables_conditions_belong_to_their_own_network() {
    let keys = json!({"conditionsV4": ["!", "-s", Node::OUTSIDE_V4]});
    assert_settings_are_per_network(&keys, assert_conditions_apply);
}

#[test]
fn p11_nftables_conditions_belong_to_their_own_network() {
    let keys =
        json!({"backend": "nftables", "conditionsV4": ["ip", "saddr", "!=", Node::OUTSIDE_V4]});
    assert_settings_are_per_network(&keys, assert_conditions_apply);
}
