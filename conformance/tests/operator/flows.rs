//! The doctor asks whether the node's routes and rules would carry each pod's traffic.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::reach::serving_outside;
use cleat_conformance::scene::DAD;
use cleat_conformance::{Host, Node, Pod, at_once};
use serde_json::json;

use crate::scene::Scene;

const WEB: &str = "10.1.0.2";
const WEB_V6: &str = "fd00:1::2";

/// A node with an uplink and two pods, of which the first has the host port 8080.
pub struct Street {
    pub scene: Scene,
    pub outside: Host,
    pub web: Pod,
    pub neighbour: Pod,
}

impl Street {
    pub fn new() -> Street {
        Street::on(Scene::of(lists::bridged(DUAL)))
    }

    pub fn on(scene: Scene) -> Street {
        scene.set_sysctl(DAD, "0");
        let outside = serving_outside(&scene);
        scene.serve(Tcp, 443);
        let web = scene.kubernetes_pod("web").publish(Tcp, 8080, 80);
        let neighbour = scene.kubernetes_pod("neighbour");
        for pod in [&web, &neighbour] {
            pod.set_sysctl(DAD, "0");
            scene.network.start(pod);
        }
        Street {
            scene,
            outside,
            web,
            neighbour,
        }
    }

    pub fn run(&self, script: &str) {
        println!("{script}");
        self.scene.shell(script);
    }
}

#[test]
fn an_input_chain_that_lets_in_only_ping_and_ssh_is_named() {
    let cases = [
        ("iptables-nft", "icmp", Node::V4),
        ("iptables-legacy", "icmp", Node::V4),
        ("ip6tables-nft", "ipv6-icmp", Node::V6),
    ];
    at_once(cases, |(iptables, icmp, node)| {
        let street = Street::new();
        street.run(&format!(
            "{iptables} -A INPUT -m state --state RELATED,ESTABLISHED -j ACCEPT
             {iptables} -A INPUT -p {icmp} -j ACCEPT
             {iptables} -A INPUT -i lo -j ACCEPT
             {iptables} -A INPUT -p tcp --dport 22 -j ACCEPT
             {iptables} -A INPUT -j REJECT"
        ));
        assert!(street.web.cannot_reach(Tcp, node, 443));
        let scene = &street.scene;
        let finding = scene.assert_finds("input-drop", &["INPUT", "default/web"]);
        scene.assert_mended_by_hand(&finding, &format!("{iptables} -I INPUT"));
        street.web.assert_reaches(node, 443, scene);
    });
}

#[test]
fn an_output_chain_that_drops_what_goes_to_pods_is_named() {
    let cases = [
        ("iptables -A OUTPUT -d 10.1.0.0/16 -j DROP", "-I OUTPUT"),
        ("iptables-legacy -A OUTPUT -o cni+ -j DROP", "-I OUTPUT"),
        (
            "nft 'table inet admin { chain out { type filter hook output priority 0; oifname cni0 tcp dport 1-65535 drop; }; }'",
            "insert rule",
        ),
    ];
    at_once(cases, |(fault, cure)| {
        let street = Street::new();
        street.run(fault);
        let scene = &street.scene;
        assert!(scene.cannot_reach(Tcp, WEB, 80));
        let finding = scene.assert_finds("output-drop", &[cure, "default/web"]);
        let remedy = finding["remedy"].as_str().unwrap();
        street.run(remedy.split_once("run: ").unwrap().1);
        scene.assert_healthy();
        scene.assert_reaches(WEB, 80, &street.web);
    });
}

#[test]
fn a_forward_chain_that_parts_the_pods_of_a_plain_bridge_is_named() {
    let bridge = json!({"type": "bridge", "bridge": "br0", "ipam": lists::host_local(V4)});
    let scene = Scene::of(lists::of([bridge]));
    let web = scene.start("web");
    let neighbour = scene.start("neighbour");
    scene.run("iptables -P FORWARD DROP");
    scene.set_sysctl("net/bridge/bridge-nf-call-iptables", "0");
    neighbour.assert_reaches(WEB, 80, &web);
    scene.assert_healthy();

    scene.set_sysctl("net/bridge/bridge-nf-call-iptables", "1");
    assert!(neighbour.cannot_reach(Tcp, WEB, 80));
    let finding = scene.assert_finds("forward-drop", &["FORWARD", "default/web"]);
    scene.assert_mended_by_hand(&finding, "iptables-nft -I FORWARD");
    neighbour.assert_reaches(WEB, 80, &web);
}

#[test]
fn other_ways_to_cut_pods_off_are_named() {
    let cases = [
        (
            "iptables -A FORWARD -d 10.1.0.0/24 -i uplink -j DROP",
            "forward-drop",
            "answers",
        ),
        (
            "iptables -t raw -A PREROUTING -s 10.1.0.2 -j DROP",
            "forward-drop",
            "raw",
        ),
        (
            "iptables -t mangle -A POSTROUTING -o uplink -j DROP",
            "forward-drop",
            "mangle",
        ),
        (
            "iptables -t raw -A PREROUTING -i cni0 -j NOTRACK",
            "untracked",
            "NOTRACK",
        ),
        (
            "ip rule add from 10.1.0.0/24 prohibit",
            "misrouted",
            "10.1.0.2",
        ),
        ("ip route add blackhole 10.1.0.2", "misrouted", "10.1.0.2"),
        (
            "ip route add 10.1.0.2 dev uplink table 7; ip rule add table 7",
            "misrouted",
            "uplink",
        ),
    ];
    at_once(cases, |(fault, check, word)| {
        let street = Street::new();
        street.run(fault);
        assert!(
            street.web.cannot_reach(Tcp, Node::OUTSIDE_V4, 80),
            "{fault}"
        );
        street.scene.finding(check, &[word, "default/web"]);
    });
}

#[test]
fn an_uplink_that_has_lost_its_carrier_is_named() {
    let street = Street::new();
    street.outside.run("ip link set uplink down");
    cleat_conformance::eventually("the node notices", || {
        street.scene.link("uplink")["operstate"] != "UP"
    });
    street
        .scene
        .finding("uplink-down", &["uplink", "default/web"]);
}

#[test]
fn a_firewall_that_only_picks_out_some_traffic_is_the_admins_choice() {
    let street = Street::new();
    street.run(
        "iptables -A FORWARD -p tcp --dport 25 -j REJECT
         iptables -A FORWARD -d 169.254.0.0/16 -j DROP
         iptables -A FORWARD -m conntrack --ctstate INVALID -j DROP
         iptables -A INPUT -p tcp --dport 2379 -j DROP
         iptables -A INPUT -i uplink -m state --state NEW -j DROP
         iptables -N KUBE-POD-FW-1
         iptables -A KUBE-POD-FW-1 -j REJECT
         iptables -A FORWARD -s 10.1.0.3 -j KUBE-POD-FW-1
         nft 'table inet admin {
           set trusted { type ipv6_addr; flags interval; elements = { fd00:1::/64 }; }
           chain forward {
             type filter hook forward priority 5; policy drop
             ct state vmap { established : accept, related : accept, invalid : drop }
             ip6 saddr @trusted accept; iifname { lo, cni0 } accept; ct status dnat accept
           }
         }'",
    );
    street
        .web
        .assert_reaches(Node::OUTSIDE_V6, 80, &street.outside);
    street.neighbour.assert_reaches(WEB_V6, 80, &street.web);
    street.scene.assert_healthy();
}

#[test]
fn a_rule_that_cannot_be_judged_is_no_finding_and_is_in_the_summary() {
    let street = Street::new();
    street.run("iptables -A FORWARD -m string --algo bm --string evil -j DROP");
    street.scene.assert_healthy();
    let report = street.scene.cli("doctor").stdout;
    let is_about_it = |line: &str| line.starts_with("Not checked: ") && line.contains("evil");
    assert!(report.lines().any(is_about_it), "{report}");
}

#[test]
fn a_network_with_no_way_out_by_design_is_healthy() {
    let bridge = lists::bridge(V4).with(json!({"isDefaultGateway": false, "isGateway": true}));
    let street = Street::on(Scene::of(lists::of([bridge])));
    street.scene.assert_healthy();
}
