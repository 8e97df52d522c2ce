//! A host port leads to its live owner and to nothing else.

use std::net::UdpSocket;

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::configs::{SMALL_DUAL, bridged_with, second_network, sized};
use cleat_conformance::reach::{NODE, assert_published, assert_reaches, serving_outside};
use cleat_conformance::scene::Scene;
use cleat_conformance::started::Started;
use cleat_conformance::{Host, Node, PATIENCE, Pod, ip, unique};
use serde_json::json;

use crate::sender::{Sender, receive};

#[test]
fn a_dead_owners_port_goes_to_the_new_pod_and_the_late_del_spares_it() {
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
fn a_repeated_del_spares_the_new_owner() {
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
fn a_port_keeps_its_one_owner_behind_another_suites_interface_plugin() {
    let scene = Scene::wide();
    let outside = scene.outside();
    let foreign = scene.copy_reference_plugins("foreign", &["bridge", "host-local"]);
    let scene = scene
        .with_list(bridged_with("10.1.0.0/24", json!({"ipMasq": false})))
        .with_path(&[&foreign, scene.plugin_dir()]);
    let old = scene.start_on("old", 8080);
    let early = scene.pod("early").publish(Tcp, 8080, 80);
    scene.refusal(&early).assert_is(100, "8080");
    scene.kill(&old);
    let _new = scene.start_on("new", 8080);
    scene.del(&old.with_netns(""));
    assert_reaches(&outside, Node::V4, 8080, "new");
}

#[test]
fn a_second_pod_is_refused_a_live_pods_port_and_told_the_owner() {
    let scene = Scene::wide();
    let outside = scene.outside();
    let args = "IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web-1";
    let owner = scene.attach(scene.pod("7b32cb35").with_args(args).publish(Tcp, 8080, 80));
    for host_ip in ["", "::", Node::V4] {
        let rival = scene
            .pod("rival")
            .publish(Tcp, 8081, 80)
            .publish_on(host_ip, Tcp, 8080, 80);
        let failure = scene.refusal(&rival);
        for word in ["8080", "shop/web-1", "7b32cb35"] {
            assert!(failure.message.contains(word), "{failure}");
        }
        scene.del(&rival);
        assert_published(&outside, 8080, "7b32cb35");
    }
    scene.assert_clean_without([&owner]);
}

#[test]
fn pods_share_a_port_number_on_other_host_addresses_and_protocols() {
    let scene = Scene::wide();
    let outside = scene.outside();
    scene.run("ip address add 192.0.2.11/24 dev uplink");
    let claims = [
        (Node::V4, Tcp),
        ("192.0.2.11", Tcp),
        (Node::V6, Tcp),
        (Node::V4, Udp),
    ];
    let mut pods = vec![];
    for (address, protocol) in claims {
        let pod = scene.pod(&unique("pod"));
        let pod = scene.attach(pod.publish_on(address, protocol, 8080, 80));
        pod.serve(Udp, 80);
        pods.push(pod);
    }
    for ((address, protocol), pod) in claims.into_iter().zip(&pods) {
        let answer = outside.ask(protocol, address, 8080).unwrap();
        assert_eq!(answer.server, pod.name());
    }
    scene.assert_clean_without(&pods);
}

/// Attaches a pod, which answers on that interface's addresses with the interface's name.
fn attach_and_serve(scene: &Scene, pod: &Pod) -> Host {
    let server = scene.at(&pod.ifname, pod.netns());
    let added = scene.network.add(pod).unwrap();
    for address in added.addresses() {
        server.serve_on(address, Tcp, 80);
    }
    server
}

#[test]
fn a_container_on_two_networks_is_served_by_the_first_and_then_the_next() {
    let first = Scene::wide();
    let outside = first.outside();
    let second = first.with_list(second_network(json!({})));
    let eth0 = first.pod("c1").publish(Tcp, 8080, 80);
    let eth1 = eth0.with_ifname("eth1");
    let _first_server = attach_and_serve(&first, &eth0);
    let _second_server = attach_and_serve(&second, &eth1);
    assert_published(&outside, 8080, "eth0");
    first.del(&eth0);
    eth1.run("ip route add default via 10.2.0.1");
    eth1.run("ip route add default via fd00:2::1");
    assert_published(&outside, 8080, "eth1");
    second.del(&eth1);
    first.assert_clean();
}

fn start_udp_server(scene: &Scene, name: &str) -> Started {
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
        for sender in &senders {
            sender.assert_reaches(server);
        }
    };
    assert_all_reach("node");
    let old = start_udp_server(&scene, "old");
    assert_all_reach("old");
    end(&scene, &old);
    let new = start_udp_server(&scene, "new");
    assert_all_reach("new");
    scene.del(&new);
    assert_all_reach("node");
}

#[test]
fn a_steady_udp_sender_follows_the_port_when_its_pod_is_deleted() {
    assert_steady_sender_follows(|scene, pod| scene.del(pod));
}

#[test]
fn a_steady_udp_sender_follows_the_port_when_its_pod_dies() {
    assert_steady_sender_follows(|scene, pod| scene.kill(pod));
}

fn udp_socket(host: &Host, address: &str, port: u16) -> UdpSocket {
    let socket = host.enter(|| UdpSocket::bind((ip(address), port))).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

#[test]
fn unrelated_flows_to_the_same_port_number_survive() {
    let scene = Scene::wide();
    let outside = scene.outside();
    let neighbour = scene.start("neighbour");
    for (address, any) in [(Node::OUTSIDE_V4, "0.0.0.0"), (Node::OUTSIDE_V6, "::")] {
        let client = udp_socket(&neighbour, any, 0);
        let server = udp_socket(&outside, address, 5353);
        client.send_to(b"question", (ip(address), 5353)).unwrap();
        let (_, masqueraded) = receive(&server).unwrap();
        scene.del(&start_udp_server(&scene, "dns"));
        server.send_to(b"answer", masqueraded).unwrap();
        receive(&client).expect("the late answer finds its way back");
    }
}

fn assert_flush_is_repaired(next_add: impl Fn(&Scene) -> Started) {
    let scene = Scene::wide();
    let outside = serving_outside(&scene);
    let second = scene.with_list(second_network(json!({"masqAll": true})));
    let a = scene.start_on("a", 8080);
    let b = scene.start_on("b", 8081);
    let c = second.start_on("c", 8082);
    let pods = [(&scene, 8080, &a), (&scene, 8081, &b), (&second, 8082, &c)];
    scene.run("nft flush ruleset");
    for (scene, _, pod) in pods {
        scene.network.check(pod).unwrap_err();
    }

    let _next = next_add(&scene);
    for (scene, port, pod) in pods {
        assert_published(&outside, port, pod.name());
        scene.network.check(pod).unwrap();
    }
    a.assert_gets_out();
}

#[test]
fn check_sees_a_flush_and_the_next_add_restores_every_pods_rules() {
    assert_flush_is_repaired(|scene| scene.start_on("next", 9090));
}

#[test]
fn an_add_with_no_ports_of_its_own_restores_the_others() {
    assert_flush_is_repaired(|scene| scene.start("next"));
}

#[test]
fn a_dead_pods_rules_are_not_restored() {
    let scene = Scene::wide();
    let outside = scene.outside();
    scene.serve(Tcp, 8080);
    scene.kill(&scene.start_on("dead", 8080));
    scene.run("nft flush ruleset");
    let next = scene.start_on("next", 9090);
    assert_published(&outside, 8080, "node");
    scene.assert_clean_without([&next]);
}
