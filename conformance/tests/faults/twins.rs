//! A pod on a bridge with no gateway has the same addresses as a pod of another network.

use std::net::UdpSocket;
use std::time::Duration;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::{SMALL, ipam, own_subnets, sized};
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::reach::{assert_published, serving_outside};
use cleat_conformance::scene::Scene;
use cleat_conformance::started::Started;
use cleat_conformance::{Backend, Node, at_once};
use serde_json::{Value, json};

fn firewall() -> Value {
    json!({"type": "firewall", "backend": "iptables"})
}

/// The network `twins`, which the node has no route to.
fn unconnected(scene: &Scene, subnets: &str, chained: &[Value]) -> Scene {
    let bridge = json!({"type": "bridge", "bridge": "cni1", "ipam": ipam(subnets, SMALL)});
    let plugins = [&[bridge], chained].concat();
    scene.with_list(lists::of(plugins).with(json!({"name": "twins"})))
}

/// A lease that is as new as the twin would pass for that of its address's next holder.
fn start_long_ago(scene: &Scene) -> Started {
    let pod = scene.with_reference().start("live");
    for lease in pod.lease_files() {
        scene.run(&format!("touch -d yesterday {}", lease.display()));
    }
    pod
}

#[track_caller]
fn assert_twins(one: &Started, other: &Started) {
    assert_eq!(one.added.addresses(), other.added.addresses());
}

#[test]
fn a_twin_costs_the_references_pod_neither_its_port_nor_its_masquerade() {
    at_once(Backend::BOTH, |backend| {
        let subnets = own_subnets();
        let scene = Scene::small(&subnets);
        scene.use_backend(backend);
        let outside = serving_outside(&scene);
        let live = scene.with_reference().start_on("live", 8080);
        let twins = unconnected(&scene, &subnets, &[lists::portmap()]);
        let twin = twins.start_on("twin", 8081);
        assert_twins(&live, &twin);

        scene.start_on("next", 8082);
        let rival = scene.pod("rival").publish(Tcp, 8080, 80);
        scene.refusal(&rival).assert_is(100, "live");
        assert_published(&outside, 8080, "live");
        live.assert_gets_out();
    });
}

#[test]
fn nor_does_a_twin_of_another_vendor_that_has_no_ports() {
    let subnets = own_subnets();
    let scene = Scene::small(&subnets);
    let outside = scene.outside();
    let live = scene.with_reference().start_on("live", 8080);
    let theirs = scene.copy_reference_plugins("theirs", &["bridge"]);
    let twins = unconnected(&scene, &subnets, &[lists::portmap()]);
    let twins = twins.with_foreign_network(twins.network.with_path(&[&theirs, scene.plugin_dir()]));
    // Otherwise the new store would pass over the addresses.
    let ips = live.added.addresses();
    let args = format!("IgnoreUnknown=1;IP={},{}", ips[0], ips[1]);
    assert_twins(&live, &twins.attach(scene.pod("twin").with_args(&args)));
    assert_published(&outside, 8080, "live");
}

#[test]
fn a_twins_del_leaves_the_firewall_open_for_the_other_pod() {
    at_once([vec![], vec![firewall()]], |chained| {
        let subnets = own_subnets();
        let mut list = sized(&subnets, SMALL);
        list["plugins"][1] = firewall();
        let scene = Scene::new(list);
        let _outside = serving_outside(&scene);
        scene.run("iptables -P FORWARD DROP");
        scene.run("ip6tables -P FORWARD DROP");
        let live = start_long_ago(&scene);
        let twins = unconnected(&scene, &subnets, &chained);
        let twin = twins.start("twin");
        assert_twins(&live, &twin);

        let result = twins.network.cached(&twin);
        twins.del(&twin);
        live.assert_gets_out();
        // A runtime may repeat the DEL when the namespace is gone.
        let gone = twin.with_netns("");
        let again = twins.network.step("DEL", 0, &gone, result.as_ref());
        again.unwrap().run().success();
        live.assert_gets_out();
        scene.assert_clean_without([&live]);
    });
}

#[test]
fn reclaiming_a_twin_leaves_the_other_pods_flows() {
    let subnets = own_subnets();
    let scene = Scene::small(&subnets);
    let outside = scene.outside();
    let live = start_long_ago(&scene);
    let twins = unconnected(&scene, &subnets, &[]);
    let twin = twins.start("twin");
    assert_twins(&live, &twin);

    let server = outside.enter(|| UdpSocket::bind((Node::OUTSIDE_V4, 0)));
    let server = server.unwrap();
    let client = live.enter(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    for socket in [&server, &client] {
        let patience = Duration::from_secs(10);
        socket.set_read_timeout(Some(patience)).unwrap();
    }
    client.send_to(b"?", server.local_addr().unwrap()).unwrap();
    let (_, masqueraded) = server.recv_from(&mut [0]).unwrap();

    scene.kill(&twin);
    twins.start("sweeper");
    assert!(twins.network.stderr().contains("reclaimed"));
    server.send_to(b"!", masqueraded).unwrap();
    client.recv(&mut [0]).expect("the answer arrives");
}

#[test]
fn a_twins_del_leaves_the_other_pod_its_masquerade() {
    // The networks' names decide which of the two pods the shared rule names.
    at_once(["a-twins", "z-twins"], |name| {
        let subnets = own_subnets();
        let scene = Scene::small(&subnets);
        scene.use_backend(Backend::Nftables);
        let _outside = serving_outside(&scene);
        let live = scene.start("live");
        let ipam = ipam(&subnets, SMALL);
        let bridge = json!({"type": "bridge", "bridge": "cni1", "ipMasq": true, "ipam": ipam});
        let twins = scene.with_list(lists::of([bridge]).with(json!({"name": name})));
        let twin = twins.start("twin");
        assert_twins(&live, &twin);

        twins.del(&twin);
        live.assert_gets_out();
        scene.assert_clean_without([&live]);
    });
}

#[test]
fn the_del_of_a_twin_with_no_host_link_leaves_the_firewall_open_too() {
    at_once([vec![], vec![firewall()]], |chained| {
        let subnets = own_subnets();
        let mut list = sized(&subnets, SMALL);
        list["plugins"][1] = firewall();
        let scene = Scene::new(list);
        let _outside = serving_outside(&scene);
        scene.run("iptables -P FORWARD DROP");
        scene.run("ip6tables -P FORWARD DROP");
        let live = start_long_ago(&scene);
        let cidrs = live.added.cidrs();
        let addresses = json!([{"address": cidrs[0]}, {"address": cidrs[1]}]);
        scene.run("ip link add uplink-lan up type veth peer name uplink-switch");
        scene.run("ip link set uplink-switch up");
        let ipam = json!({"type": "static", "addresses": addresses});
        let macvlan = json!({"type": "macvlan", "master": "uplink-lan", "ipam": ipam});
        let plugins = [vec![macvlan], chained].concat();
        let twins = scene.with_list(lists::of(plugins).with(json!({"name": "twins"})));
        let twin = scene.pod("twin");
        twins.network.add(&twin).unwrap();

        let result = twins.network.cached(&twin);
        twins.network.del(&twin).unwrap();
        live.assert_gets_out();
        let gone = twin.with_netns("");
        let again = twins.network.step("DEL", 0, &gone, result.as_ref());
        again.unwrap().run().success();
        live.assert_gets_out();
    });
}
