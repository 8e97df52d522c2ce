//! An address is announced unless no neighbour can know another MAC for it.

use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::{Network, Node, Pod, at_once};
use serde_json::json;

/// From linux/netdevice.h.
const NET_ADDR_SET: &str = "3";
const FORMER_MAC: &str = "02:00:00:00:00:99";

/// Whether the ADD of `pod`, which must get `address`, corrects what `neighbour` remembers.
fn is_announced(network: &Network, neighbour: &Pod, pod: &Pod, address: &str) -> bool {
    neighbour.run(&format!(
        "ip neighbour replace {address} lladdr {FORMER_MAC} dev eth0 nud stale"
    ));
    assert_eq!(network.add(pod).unwrap().v4().to_string(), address);
    let entry = neighbour.run(&format!("ip neighbour show {address}"));
    !entry.contains(FORMER_MAC)
}

#[test]
fn the_first_packet_to_a_reused_address_is_answered() {
    let node = Node::boot();
    let network = node.network(lists::bridged("10.1.0.0/29"));
    let caller = node.pod("caller");
    network.add(&caller).unwrap();
    for round in 0..10 {
        let pod = node.pod(&format!("pod{round}"));
        let address = network.start(&pod).v4();
        let ping = format!("busybox ping -c 1 -W 2 {address}");
        caller.run(&ping);
        node.run(&ping);
        network.del(&pod).unwrap();
    }
}

#[test]
fn an_address_that_is_new_on_our_bridge_costs_no_broadcast() {
    let node = Node::boot();
    let network = node.network(lists::bridged(V4));
    // On older kernels their own announcement gets through, so no neighbour could tell. Ours is made
    // by setting the MAC again, which the link shows.
    let was_mac_set = |name| {
        let pod = node.pod(name);
        network.add(&pod).unwrap();
        let read = "mount -t sysfs sysfs /sys && cat /sys/class/net/eth0/addr_assign_type";
        pod.shell(&format!("unshare --mount sh -c '{read}'")).trim() == NET_ADDR_SET
    };
    assert!(!was_mac_set("first"));
    assert!(!was_mac_set("second"));
    node.run("rm -r /run/cleat");
    assert!(was_mac_set("third"));
}

#[test]
fn after_anything_that_may_have_used_it_an_address_is_announced() {
    type Event = fn(&Node, &Network);
    let events: [(Event, &str); 4] = [
        (|node, _| _ = node.run("rm -r /run/cleat"), "10.1.0.3"),
        (
            |node, _| _ = node.run("rm -r /var/lib/cni/networks"),
            "10.1.0.3",
        ),
        (
            |node, network| {
                let (reference, pod) = (network.with_reference(), node.pod("theirs"));
                reference.add(&pod).unwrap();
                reference.del(&pod).unwrap();
            },
            "10.1.0.4",
        ),
        (
            |node, network| {
                let ipam = json!({"type": "static", "addresses": [{"address": "10.1.0.3/24"}]});
                let bridge = json!({"type": "bridge", "ipam": ipam});
                let fixed = network.with_list(lists::of([bridge]).with(json!({"name": "fixed"})));
                let pod = node.pod("fixed");
                fixed.add(&pod).unwrap();
                fixed.del(&pod).unwrap();
            },
            "10.1.0.3",
        ),
    ];
    at_once(events, |(event, address)| {
        let node = Node::boot();
        let network = node.network(lists::bridged(V4));
        let neighbour = node.pod("neighbour");
        network.add(&neighbour).unwrap();
        event(&node, &network);
        assert!(is_announced(
            &network,
            &neighbour,
            &node.pod("new"),
            address
        ));
    });
}

#[test]
fn on_the_admins_bridge_or_behind_a_router_every_address_is_announced() {
    for (is_the_admins, is_gateway) in [(true, true), (false, false)] {
        let node = Node::boot();
        if is_the_admins {
            node.run("ip link add cni0 type bridge");
        }
        let bridge = lists::bridge(V4).with(json!({"isDefaultGateway": is_gateway}));
        let network = node.network(lists::of([bridge]));
        let neighbour = node.pod("neighbour");
        network.add(&neighbour).unwrap();
        assert!(is_announced(
            &network,
            &neighbour,
            &node.pod("new"),
            "10.1.0.3"
        ));
    }
}
