//! A `route_localnet` of ours lets nothing in to or from 127.0.0.0/8. Anyone else's is left alone.

use std::fs;
use std::net::UdpSocket;
use std::time::Duration;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::{Backend, Host, Network, Node, Pod, at_once, paths};
use serde_json::json;

const SILENCE: Duration = Duration::from_millis(250);

fn on_each_backend(test: impl Fn(&Node) + Sync) {
    at_once(Backend::BOTH, |backend| {
        let node = Node::boot();
        node.use_backend(backend);
        test(&node);
    });
}

/// A host that sends packets for 127.0.0.1, or from 127.0.0.2, to the node under test.
struct Sender<'a> {
    host: &'a Host,
    own: &'a str,
    gateway: &'a str,
}

impl<'a> Sender<'a> {
    fn new(host: &'a Host, link: &str, own: &'a str, gateway: &'a str) -> Sender<'a> {
        host.run("ip address flush dev lo");
        host.set_sysctl("net/ipv4/conf/all/route_localnet", "1");
        // ARP must ask from the host's own address, whatever the packet's is.
        host.set_sysctl("net/ipv4/conf/all/arp_announce", "2");
        host.run(&format!("ip address add 127.0.0.2/32 dev {link}"));
        host.run(&format!("ip route add 127.0.0.1/32 via {gateway}"));
        Sender { host, own, gateway }
    }

    /// Whether datagrams arrive to loopback, from it, and both at once.
    fn arrivals(&self, node: &Node) -> [bool; 3] {
        // Otherwise the kernel itself refuses a source that the node has.
        node.set_sysctl("net/ipv4/conf/all/accept_local", "1");
        let flows = [
            (self.own, "127.0.0.1"),
            ("127.0.0.2", self.gateway),
            ("127.0.0.2", "127.0.0.1"),
        ];
        flows.map(|(source, destination)| {
            let receiver = node.enter(|| UdpSocket::bind((destination, 0))).unwrap();
            receiver.set_read_timeout(Some(SILENCE)).unwrap();
            let sender = self.host.enter(|| UdpSocket::bind((source, 0))).unwrap();
            let target = receiver.local_addr().unwrap();
            sender.send_to(b"?", target).unwrap();
            receiver.recv(&mut [0]).is_ok()
        })
    }
}

fn publish(network: &Network, node: &Node, name: &str, port: u16) -> Pod {
    let pod = node.pod(name).publish(Tcp, port, 80);
    network.start(&pod);
    pod
}

fn bridged(node: &Node) -> Network {
    node.network(lists::bridged(V4)).with_tools()
}

/// Gives the node a card on the outside's LAN, and a network of the reference's macvlan on it.
fn macvlan_on_card(node: &Node) -> Network {
    node.run("ip address flush dev uplink");
    node.run("ip link add uplink0 link uplink up type macvlan mode bridge");
    node.run(&format!("ip address add {}/24 dev uplink0", Node::V4));
    node.set_sysctl("net/ipv4/conf/all/arp_ignore", "1");
    let address = json!({"address": "192.0.2.50/24"});
    let ipam = json!({"type": "static", "addresses": [address]});
    let macvlan = json!({"type": "macvlan", "master": "uplink", "ipam": ipam});
    let network = node.network(lists::of([macvlan, lists::portmap()]));
    let theirs = node.copy_reference_plugins("theirs", &["macvlan"]);
    network
        .with_path(&[node.plugin_dir(), &theirs])
        .with_tools()
}

#[test]
fn a_card_stays_guarded_whatever_becomes_of_its_pod_our_files_and_the_rules() {
    on_each_backend(|node| {
        let outside = node.outside();
        let network = macvlan_on_card(node);
        let pod = publish(&network, node, "pod", 8080);
        assert_eq!(node.sysctl("net/ipv4/conf/uplink0/route_localnet"), "1");
        node.assert_reaches("127.0.0.1", 8080, &pod);
        let sender = Sender::new(&outside, "uplink", Node::OUTSIDE_V4, Node::V4);
        assert_eq!(sender.arrivals(node), [false; 3]);

        network.del(&pod).unwrap();
        fs::remove_dir_all("/run/cleat").unwrap();
        node.run("nft flush ruleset");
        assert_eq!(sender.arrivals(node), [true; 3]);
        publish(&bridged(node), node, "other", 8081);
        assert_eq!(sender.arrivals(node), [false; 3]);
    });
}

#[test]
fn a_pod_sends_neither_to_nor_from_loopback() {
    for interface in [lists::bridge(V4), lists::ptp(V4)] {
        on_each_backend(|node| {
            let list = lists::of([interface.clone(), lists::portmap()]);
            let network = node.network(list).with_tools();
            publish(&network, node, "first", 8080);
            let pod = publish(&network, node, "second", 8081);
            node.assert_reaches("127.0.0.1", 8081, &pod);
            let sender = Sender::new(&pod, "eth0", "10.1.0.3", "10.1.0.1");
            assert_eq!(sender.arrivals(node), [false; 3]);
        });
    }
}

#[test]
fn what_the_admin_lets_through_still_passes() {
    for link in ["uplink", "all"] {
        on_each_backend(|node| {
            let outside = node.outside();
            node.set_sysctl(&format!("net/ipv4/conf/{link}/route_localnet"), "1");
            let pod = publish(&bridged(node), node, "pod", 8080);
            node.assert_reaches("127.0.0.1", 8080, &pod);
            let sender = Sender::new(&outside, "uplink", Node::OUTSIDE_V4, Node::V4);
            assert_eq!(sender.arrivals(node), [true; 3]);
        });
    }
}

#[test]
fn a_bridge_that_the_reference_opened_is_guarded() {
    on_each_backend(|node| {
        let old = publish(&bridged(node).with_reference(), node, "old", 8080);
        publish(&bridged(node), node, "new", 8081);
        let sender = Sender::new(&old, "eth0", "10.1.0.2", "10.1.0.1");
        assert_eq!(sender.arrivals(node), [false; 3]);
    });
}

#[test]
fn the_last_releases_guard_gives_way_at_the_next_add() {
    on_each_backend(|node| {
        let outside = node.outside();
        node.set_sysctl("net/ipv4/conf/uplink/route_localnet", "1");
        let released = node.directory("released");
        let install = node.command(paths::released()).arg("install");
        install.arg(&released).run().success();
        let network = bridged(node);
        let old = publish(&network.with_path(&[released]), node, "old", 8080);
        network.check(&old).unwrap();

        network.add(&node.pod("new")).unwrap();
        assert!(
            !network.stderr().contains("restored"),
            "{}",
            network.stderr()
        );
        let admins = Sender::new(&outside, "uplink", Node::OUTSIDE_V4, Node::V4);
        assert_eq!(admins.arrivals(node), [true; 3]);
        let pod = Sender::new(&old, "eth0", "10.1.0.2", "10.1.0.1");
        assert_eq!(pod.arrivals(node), [false; 3]);
    });
}

#[test]
fn the_guard_survives_saving_and_loading_the_ruleset() {
    let node = Node::boot();
    let routed = lists::of([lists::ptp("10.2.0.0/24"), lists::portmap()]);
    let network = bridged(&node);
    let pod = publish(&network, &node, "pod", 8080);
    publish(&network.with_list(routed), &node, "routed", 8081);
    let listing = node.run("nft list ruleset");
    node.write("/run/saved.nft", &format!("flush ruleset\n{listing}"));
    node.run("nft -f /run/saved.nft");
    network.check(&pod).unwrap();
    let sender = Sender::new(&pod, "eth0", "10.1.0.2", "10.1.0.1");
    assert_eq!(sender.arrivals(&node), [false; 3]);
}

/// Returns a pod that is left on `cni0` after the only pod with ports has gone.
fn open_the_bridge(network: &Network, node: &Node) -> Pod {
    let stays = node.pod("stays");
    network.start(&stays);
    network.del(&publish(network, node, "gone", 8080)).unwrap();
    stays
}

#[track_caller]
fn assert_first_pod_is_shut_out(node: &Node, pod: &Pod) {
    let sender = Sender::new(pod, "eth0", "10.1.0.2", "10.1.0.1");
    assert_eq!(sender.arrivals(node), [false; 3]);
}

#[test]
fn the_guard_comes_back_after_a_flush_although_no_pod_has_ports() {
    for next in [lists::bridged(V4), lists::of([lists::bridge(V4)])] {
        on_each_backend(|node| {
            let network = bridged(node);
            let pod = open_the_bridge(&network, node);
            node.run("nft flush ruleset");
            network.with_list(next.clone()).start(&node.pod("next"));
            assert_first_pod_is_shut_out(node, &pod);
        });
    }
}

#[test]
fn so_it_does_with_our_files_lost_too_on_a_network_without_masquerade() {
    for foreign in [&[][..], &["bridge", "host-local"]] {
        on_each_backend(|node| {
            let bridge = lists::bridge(V4).with(json!({"ipMasq": false}));
            let theirs = node.copy_reference_plugins("theirs", foreign);
            let network = bridged(node)
                .with_list(lists::of([bridge, lists::portmap()]))
                .with_path(&[&theirs, node.plugin_dir()]);
            let pod = open_the_bridge(&network, node);
            fs::remove_dir_all("/run/cleat").unwrap();
            node.run("nft flush ruleset");
            network.start(&node.pod("next"));
            assert_first_pod_is_shut_out(node, &pod);
        });
    }
}

#[test]
fn the_guard_follows_a_bridge_that_is_renamed() {
    for (bridge, subnet) in [("renamed", V4), ("cni0", "10.2.0.0/24")] {
        on_each_backend(|node| {
            let network = bridged(node);
            let pod = open_the_bridge(&network, node);
            node.run("ip link set cni0 down");
            node.run("ip link set cni0 name renamed up");
            let bridge = lists::bridge(subnet).with(json!({"bridge": bridge}));
            let list = lists::of([bridge, lists::portmap()]);
            network.with_list(list).start(&node.pod("next"));
            assert_first_pod_is_shut_out(node, &pod);
        });
    }
}
