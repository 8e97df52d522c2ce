//! A bridge with an uplink, and a list whose `gateway` is the LAN's router.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Host, Network, Node, Pod, at_once, eventually};
use serde_json::{Value, json};

const ROUTER: [&str; 2] = ["192.168.7.1", "fd00:7::1"];
const OWN: [&str; 2] = ["192.168.7.5/24", "fd00:7::5/64"];

#[derive(Clone, Copy)]
enum Uplink {
    /// A macvlan in passthru mode stands in for a network card.
    Card,
    /// As on a node that is a container.
    Veth,
}

const UPLINKS: [Uplink; 2] = [Uplink::Card, Uplink::Veth];

struct Lan {
    node: Node,
    router: Host,
}

impl Lan {
    fn new(uplink: Uplink, own: &[&str]) -> Lan {
        let node = Node::boot();
        let router = Host::clone(&Node::another("router"));
        node.join("uplink", &[], &router, &["192.168.7.1/24", "fd00:7::1/64"]);
        node.run("ip link add br0 type bridge");
        node.set_sysctl("net/ipv6/conf/br0/accept_dad", "0");
        match uplink {
            Uplink::Card => {
                node.run("ip link add uplink0 link uplink up type macvlan mode passthru");
                node.run("ip link set uplink0 master br0")
            }
            Uplink::Veth => node.run("ip link set uplink master br0"),
        };
        node.run("ip link set br0 up");
        for address in own {
            node.run(&format!("ip address add {address} dev br0"));
        }
        eventually("br0 is up", || node.link("br0")["operstate"] == "UP");
        router.serve(Tcp, 80);
        Lan { node, router }
    }

    fn network(&self, gateways: [&str; 2], keys: Value) -> Network {
        let ranges = json!([
            [{"subnet": "192.168.7.0/24", "rangeStart": "192.168.7.100", "gateway": gateways[0]}],
            [{"subnet": "fd00:7::/64", "rangeStart": "fd00:7::100", "gateway": gateways[1]}],
        ]);
        let bridge = json!({
            "type": "bridge", "bridge": "br0", "isDefaultGateway": true,
            "ipam": {"type": "host-local", "ranges": ranges},
        });
        self.node.network(lists::of([bridge.with(keys)]))
    }

    fn silence_router(&self) {
        self.router.run("ip address flush dev uplink");
    }

    #[track_caller]
    fn assert_uses_router(&self, pod: &Pod) {
        for address in ROUTER {
            pod.assert_reaches(address, 80, &self.router);
        }
    }
}

fn assert_router_keeps_its_address(own: &[&str], keys: &Value) {
    at_once(UPLINKS, |uplink| {
        let lan = Lan::new(uplink, own);
        let network = lan.network(ROUTER, keys.clone());
        let pod = lan.node.pod("pod");
        network.add(&pod).unwrap();
        assert_eq!(lan.node.addresses("br0"), own);
        lan.assert_uses_router(&pod);
        network.check(&pod).unwrap();
        network.del(&pod).unwrap();
        assert_eq!(lan.node.addresses("br0"), own);
        lan.node.assert_clean();
    });
}

#[test]
fn a_host_of_the_lan_leaves_the_router_its_address() {
    assert_router_keeps_its_address(&OWN, &json!({}));
}

#[test]
fn a_bridge_with_no_address_leaves_the_router_its_address() {
    assert_router_keeps_its_address(&[], &json!({}));
}

#[test]
fn force_address_leaves_the_router_its_address_and_the_node_its_own() {
    assert_router_keeps_its_address(&OWN, &json!({"forceAddress": true}));
}

#[test]
fn a_router_that_is_away_keeps_its_address_too() {
    at_once(UPLINKS, |uplink| {
        let lan = Lan::new(uplink, &OWN);
        lan.silence_router();
        let network = lan.network(ROUTER, json!({}));
        let failure = network.add(&lan.node.pod("pod")).unwrap_err();
        failure.assert_is(100, ROUTER[0]);
        assert_eq!(lan.node.addresses("br0"), OWN);
        lan.node.assert_clean();

        // The node's own routes show whose the address is.
        for address in ROUTER {
            lan.node.run(&format!("ip route add default via {address}"));
        }
        network.add(&lan.node.pod("pod")).unwrap();
        assert_eq!(lan.node.addresses("br0"), OWN);
    });
}

#[test]
fn a_router_that_has_answered_once_is_remembered() {
    let lan = Lan::new(Uplink::Card, &[]);
    let network = lan.network(ROUTER, json!({}));
    network.add(&lan.node.pod("first")).unwrap();
    lan.silence_router();
    network.add(&lan.node.pod("second")).unwrap();
    assert_eq!(lan.node.addresses("br0"), [""; 0]);
}

#[test]
fn the_node_is_the_gateway_with_its_own_address_or_a_free_one() {
    at_once([&OWN[..], &[]], |own| {
        let lan = Lan::new(Uplink::Card, own);
        let gateways = ["192.168.7.5", "fd00:7::5"];
        let pod = lan.node.pod("pod");
        lan.network(gateways, json!({})).add(&pod).unwrap();
        assert_eq!(lan.node.addresses("br0"), OWN);
        lan.node.serve(Tcp, 80);
        for gateway in gateways {
            pod.assert_reaches(gateway, 80, &lan.node);
        }
    });
}

#[test]
fn the_doctor_does_not_take_the_routers_address_for_a_lost_gateway() {
    let lan = Lan::new(Uplink::Card, &OWN);
    let network = lan.network(ROUTER, json!({}));
    let list = network.list().to_string();
    lan.node.write("/etc/cni/net.d/10-lan.conflist", &list);
    let pod = lan.node.pod("pod");
    network.add(&pod).unwrap();
    for damage in ["true", "find /run/cleat -name bridge-* -delete"] {
        lan.node.run(damage);
        let said = lan.node.cleat(["doctor", "--fix"]).run().stdout;
        assert!(!said.contains("gateway 192.168.7.1"), "{said}");
        assert_eq!(lan.node.addresses("br0"), OWN);
    }
    lan.assert_uses_router(&pod);

    lan.silence_router();
    lan.node.cleat(["doctor", "--fix"]).run();
    assert_eq!(lan.node.addresses("br0"), OWN);
}
