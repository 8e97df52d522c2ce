//! Faults below the firewall's usual hooks: ARP, neighbour discovery, ports, and NAT that leads nowhere.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch};
use cleat_conformance::{Node, at_once};
use serde_json::json;

use crate::flows::Street;
use crate::scene::Scene;

const NEIGHBOUR: &str = "10.1.0.3";

impl Street {
    fn routed() -> Street {
        let ptp = lists::ptp(DUAL).with(json!({"ipMasq": true}));
        Street::on(Scene::of(lists::of([ptp, lists::portmap()])))
    }

    fn forget_neighbours(&self) {
        self.run("ip neighbour flush all");
        for host in [&*self.web, &*self.neighbour, &self.outside] {
            host.run("ip neighbour flush all");
        }
    }

    /// After `fault` the call fails, the doctor and the trace say so, and the remedy's command cures it.
    #[track_caller]
    fn assert_cured(&self, fault: &str, address: &str, check: &str, cure: &str) {
        self.run(fault);
        self.forget_neighbours();
        assert!(self.web.cannot_reach(Tcp, address, 80), "{fault}");
        assert_eq!(self.trace(Tcp, address, 80)["result"], "stopped", "{fault}");
        let finding = self.scene.assert_finds(check, &["default/web"]);
        self.scene.assert_mended_by_hand(&finding, cure);
        self.forget_neighbours();
        self.web.ask(Tcp, address, 80).expect(fault);
    }
}

#[test]
fn a_node_that_answers_no_arp_or_solicitation_is_named() {
    let ignore = |value| format!("sysctl -w net.ipv4.conf.all.arp_ignore={value}");
    let nft = "nft 'table inet admin { chain out { type filter hook output priority 0; meta l4proto 58 drop; }; }'";
    let bridged: fn() -> Street = Street::new;
    let cases = [
        (
            Street::routed as fn() -> Street,
            &*ignore(2),
            Node::OUTSIDE_V4,
            "sysctl",
        ),
        (bridged, &ignore(8), Node::OUTSIDE_V4, "sysctl"),
        (
            bridged,
            "ip link set cni0 arp off",
            Node::OUTSIDE_V4,
            "ip link",
        ),
        (
            bridged,
            "ip6tables -A INPUT -p ipv6-icmp -j DROP",
            Node::OUTSIDE_V6,
            "ip6tables-nft",
        ),
        (bridged, nft, Node::OUTSIDE_V6, "nft insert"),
    ];
    at_once(cases, |(street, fault, address, cure)| {
        street().assert_cured(fault, address, "no-neighbour", cure);
    });
}

#[test]
fn arp_settings_that_spare_the_pods_are_no_finding() {
    let street = Street::new();
    street.run("sysctl -w net.ipv4.conf.all.arp_ignore=2");
    street.web.ask(Tcp, Node::OUTSIDE_V4, 80).unwrap();
    street.scene.assert_healthy();
}

#[test]
fn a_stale_permanent_neighbour_is_named() {
    at_once(
        [
            ("10.1.0.2", Node::OUTSIDE_V4),
            ("fd00:1::2", Node::OUTSIDE_V6),
        ],
        |(pod, address)| {
            let pin = format!("ip neighbour replace {pod} lladdr 02:00:00:00:00:99 dev cni0");
            Street::new().assert_cured(&pin, address, "no-neighbour", "ip neighbour del");
        },
    );
}

#[test]
fn a_bridge_that_parts_its_pods_is_named() {
    let isolate = "for port in $(ls /sys/class/net/cni0/brif); do bridge link set dev $port isolated on; done";
    let cases = [
        (isolate, "port-isolated", "bridge link set"),
        ("ebtables -P FORWARD DROP", "forward-drop", "nft insert"),
    ];
    at_once(cases, |(fault, check, cure)| {
        Street::new().assert_cured(fault, NEIGHBOUR, check, cure);
    });
}

#[test]
fn answers_that_cannot_find_their_way_back_are_named() {
    let ingress = "nft 'table netdev edge { chain in { type filter hook ingress device uplink priority 0; ip protocol { tcp, udp } drop; }; }'";
    let cases = [
        (
            "iptables -t nat -I POSTROUTING -o uplink -j SNAT --to 192.0.2.77",
            "misrouted",
            "192.0.2.77",
        ),
        (
            "iptables -t raw -A PREROUTING -i uplink -j NOTRACK",
            "untracked",
            "NOTRACK",
        ),
        (ingress, "forward-drop", "sees the node's address"),
    ];
    at_once(cases, |(fault, check, word)| {
        let scene = Scene::of(lists::bridged(DUAL));
        scene.write("/etc/cni/cleat.json", r#"{"backend": "iptables"}"#);
        let street = Street::on(scene);
        street.run(fault);
        assert!(
            street.web.cannot_reach(Tcp, Node::OUTSIDE_V4, 80),
            "{fault}"
        );
        street.scene.finding(check, &[word, "default/web"]);
        assert_eq!(street.trace(Tcp, Node::OUTSIDE_V4, 80)["result"], "stopped");
    });
}

#[test]
fn a_trace_stops_where_nat_is_lost_or_leads_nowhere() {
    let redirect = "iptables -t nat -I PREROUTING -p tcp -j REDIRECT --to-ports 12345";
    let cases = [
        (
            "nft flush ruleset",
            Node::OUTSIDE_V4,
            80,
            "the pod's own address",
        ),
        ("nft flush ruleset", Node::V4, 8080, "host port 8080"),
        (redirect, Node::OUTSIDE_V4, 80, "no program listens"),
    ];
    at_once(cases, |(fault, address, port, words)| {
        let street = Street::new();
        street.run(fault);
        street.assert_stopped(address, port, "NAT", &[words]);
    });
}

#[test]
fn a_host_link_whose_ipv6_is_turned_off_is_named_and_mended() {
    at_once([Street::new, Street::routed], |street| {
        let street = street();
        let route = street.scene.run("ip -o route get 10.1.0.2");
        let link = route.split(' ').nth(2).unwrap();
        street.run(&format!("sysctl -w net.ipv6.conf.{link}.disable_ipv6=1"));
        street.scene.finding("lost-gateway", &["disable_ipv6"]);
        street.scene.assert_fixes();
        street.forget_neighbours();
        street.web.ask(Tcp, Node::OUTSIDE_V6, 80).unwrap();
    });
}

#[test]
fn what_is_not_followed_is_in_the_summary() {
    let street = Street::new();
    let before = street.scene.json("doctor")["unchecked"].to_string();
    street.run(
        "tc qdisc add dev cni0 root pfifo limit 0; ip route del default
         ip xfrm policy add src 10.9.0.0/24 dst 10.8.0.0/24 dir out",
    );
    let unchecked = street.scene.json("doctor")["unchecked"].to_string();
    for words in ["pfifo", "IPsec", "no default route for IPv4"] {
        assert!(
            unchecked.contains(words) && !before.contains(words),
            "{unchecked}"
        );
    }
}

#[test]
fn an_uplink_in_a_bridge_is_known_by_its_card() {
    let street = Street::new();
    street.run(&format!(
        "ip link add br0 up type bridge; ip -4 address flush dev uplink; ip link set uplink master br0
         ip address add {}/24 dev br0; ip route add default via {}
         iptables -P FORWARD DROP; iptables -A FORWARD -i cni0 -j ACCEPT
         iptables -A FORWARD -m physdev --physdev-in uplink -j ACCEPT
         ip -6 address flush dev uplink; ip -6 route del default",
        Node::V4,
        Node::OUTSIDE_V4
    ));
    street.forget_neighbours();
    street.outside.assert_reaches(Node::V4, 8080, &street.web);
    street.scene.assert_healthy();
}
