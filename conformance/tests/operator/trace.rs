//! `cleat trace`, held against real packets.

use cleat_conformance::Protocol::{self, Tcp, Udp};
use cleat_conformance::lists::{self, DUAL, Patch};
use cleat_conformance::trials::run_trials;
use cleat_conformance::{Node, at_once};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::flows::Street;
use crate::scene::Scene;

impl Street {
    pub fn trace(&self, protocol: Protocol, address: &str, port: u16) -> Value {
        let target = std::net::SocketAddr::new(address.parse().unwrap(), port);
        let flag = if protocol == Udp { " --udp" } else { "" };
        let reply = self
            .scene
            .cli(&format!("trace default/web {target} --json{flag}"));
        let report = reply.json();
        let code = if report["result"] == "stopped" { 1 } else { 0 };
        assert_eq!(reply.status.code(), Some(code), "{reply:?}");
        report
    }

    /// Asserts that the call fails, and that the trace's last step is this one and has these words.
    #[track_caller]
    pub fn assert_stopped(&self, address: &str, port: u16, step: &str, words: &[&str]) {
        let report = self.trace(Tcp, address, port);
        let last = report["steps"].as_array().unwrap().last().unwrap();
        assert_eq!(
            [&last["step"], &last["result"]],
            [step, "stopped"],
            "{report:#}"
        );
        let detail = last["detail"].as_str().unwrap();
        assert!(words.iter().all(|word| detail.contains(word)), "{report:#}");
        assert!(self.web.cannot_reach(Tcp, address, port));
    }
}

#[test]
fn it_shows_each_step_and_changes_nothing() {
    let street = Street::new();
    let scene = &street.scene;
    let state = || {
        scene.shell(
            "nft --stateless list ruleset; conntrack -L -p tcp | wc -l; ip -4 neigh | cut -d' ' -f1
             ls -lR /run/cleat /var/lib/cni",
        )
    };
    let before = state();
    for pod in ["default/web", "web", "10.1.0.2", "fd00:1::2"] {
        let said = scene
            .cli(&format!("trace {pod} 192.0.2.1:80"))
            .success()
            .stdout;
        for words in [
            "TCP from pod default/web",
            "via 10.1.0.1",
            "cni0",
            "becomes 192.0.2.10",
            "uplink",
            "Passes.",
        ] {
            assert!(said.contains(words), "no {words} in\n{said}");
        }
    }
    assert_eq!(state(), before);
}

#[test]
fn a_pod_with_one_family_is_told_that_it_lacks_the_other() {
    let street = Street::on(Scene::of(lists::bridged(lists::V4)));
    let report = street.trace(Tcp, "2001:db8::1", 443);
    let remedy = report["remedy"].as_str().unwrap();
    assert!(remedy.contains("no IPv6 address"), "{report:#}");
}

#[test]
fn bad_arguments_are_no_verdict() {
    let street = Street::new();
    for (arguments, words) in [
        ("default/nobody 192.0.2.1:80", "no running pod"),
        ("web 192.0.2.1", "address and port"),
        ("web example.com:80", "address and port"),
    ] {
        let reply = street.scene.cli(&format!("trace {arguments}"));
        assert_eq!(reply.status.code(), Some(2));
        assert!(reply.stderr.contains(words), "{}", reply.stderr);
    }
}

#[test]
fn a_rule_that_drops_is_shown_with_its_chain() {
    let street = Street::new();
    street.run(
        "iptables -N ADMIN; iptables -A FORWARD -j ADMIN
         iptables -A ADMIN -p tcp --dport 80 -m comment --comment 'no web' -j DROP
         nft 'table inet admin { chain in { type filter hook input priority 0; tcp dport 443 reject; }; }'",
    );
    street.assert_stopped(
        Node::OUTSIDE_V4,
        80,
        "filter",
        &["ADMIN", "--dport 80", "no web"],
    );
    street.assert_stopped(Node::V6, 443, "filter", &["admin", "tcp dport 443 reject"]);
    assert_eq!(street.trace(Udp, Node::OUTSIDE_V4, 80)["result"], "passed");
}

#[test]
fn faults_outside_the_firewall_stop_it_at_their_step() {
    type Case = (fn(&Street), &'static str, u16, &'static str);
    let cases: [Case; 7] = [
        (
            |it| _ = it.web.run("ip route del default"),
            Node::OUTSIDE_V4,
            80,
            "route",
        ),
        (
            |it| it.run("sysctl net.ipv4.ip_forward=0"),
            Node::OUTSIDE_V4,
            80,
            "route",
        ),
        (
            |it| it.run("ip route add prohibit 192.0.2.1"),
            Node::OUTSIDE_V4,
            80,
            "route",
        ),
        (|it| it.run("ip link del cni0"), "10.1.0.3", 80, "link"),
        (
            |it| _ = it.neighbour.run("ip link set eth0 down"),
            "10.1.0.3",
            80,
            "link",
        ),
        (|_| (), "10.1.0.99", 80, "way out"),
        (
            |it| {
                it.run("for port in /sys/class/net/cni0/brif/*; do bridge link set dev ${port##*/} isolated on; done")
            },
            "10.1.0.3",
            80,
            "bridge",
        ),
    ];
    at_once(cases, |(damage, address, port, step)| {
        let street = Street::new();
        damage(&street);
        street.assert_stopped(address, port, step, &[]);
    });
}

fn random_match(random: &mut Rng, in_nft: bool) -> String {
    let matches = [
        ("-s 10.1.0.2", "ip saddr 10.1.0.2"),
        ("! -s 10.1.0.0/24", "ip saddr != 10.1.0.0/24"),
        ("-d 10.1.0.0/30", "ip daddr { 10.1.0.0/30, 10.9.0.0/16 }"),
        ("-d 192.0.2.0/24", "ip daddr 192.0.2.0/24"),
        (
            "-m iprange --dst-range 10.1.0.3-10.1.0.9",
            "ip daddr 10.1.0.3-10.1.0.9",
        ),
        ("-i cni+", r#"iifname "cni*""#),
        ("! -i uplink", "iif != uplink"),
        ("-o uplink", "oifname uplink"),
        ("-p tcp --dport 80", "tcp dport 80"),
        (
            "-p tcp -m multiport --sports 80,443",
            "tcp sport { 80, 443 }",
        ),
        ("-p udp", "meta l4proto udp"),
        ("-m conntrack --ctstate NEW", "ct state new"),
        (
            "-m state --state ESTABLISHED",
            "ct state established,related",
        ),
        ("-m conntrack --ctstate DNAT", "ct status dnat"),
        (
            "-m conntrack --ctorigdstport 8080",
            "meta l4proto tcp ct original proto-dst 8080",
        ),
        ("-m addrtype --dst-type LOCAL", "fib daddr type local"),
        ("-m mark --mark 0x10/0x10", "meta mark & 0x10 != 0"),
        ("", ""),
    ];
    let (iptables, nft) = random.choice(matches).unwrap();
    if in_nft { nft } else { iptables }.into()
}

/// Commands that add a few rules, in one of the three kinds of firewall. IPv6 needs its ICMP.
fn random_rules(random: &mut Rng) -> String {
    let program = random
        .choice(["iptables-nft", "iptables-legacy", "nft"])
        .unwrap();
    let hook = random
        .choice(["FORWARD", "FORWARD", "INPUT", "OUTPUT"])
        .unwrap();
    let mut script = if program == "nft" {
        let hook_name = hook.to_lowercase();
        format!(
            "nft 'add table inet t; add chain inet t OWN; \
             add chain inet t {hook} {{ type filter hook {hook_name} priority 0; }}; \
             add rule inet t {hook} meta l4proto icmpv6 accept'\n"
        )
    } else {
        format!("{program} -N OWN\n")
    };
    for _ in 0..random.usize(2..7) {
        let chain = random.choice([hook, hook, "OWN"]).unwrap();
        let verdicts = [
            ("-j DROP", "drop"),
            ("-j REJECT", "reject"),
            ("-j ACCEPT", "accept"),
            ("-j RETURN", "return"),
            (
                "-j MARK --set-mark 0x10/0x10",
                "meta mark set meta mark | 0x10",
            ),
            ("-j OWN", "jump OWN"),
            ("-g OWN", "goto OWN"),
        ];
        let allowed = if chain == "OWN" { 5 } else { verdicts.len() };
        let (target, verdict) = verdicts[random.usize(..allowed)];
        let condition = random_match(random, program == "nft");
        // iptables refuses a link's name in a chain that does not have it.
        script += &if program == "nft" {
            format!("nft 'add rule inet t {chain} {condition} {verdict}'\n")
        } else {
            format!("{program} -A {chain} {condition} {target} || true\n")
        };
    }
    script
}

#[test]
fn under_random_rules_it_agrees_with_real_packets() {
    let calls = [
        (Tcp, Node::OUTSIDE_V4, 80),
        (Udp, Node::OUTSIDE_V4, 80),
        (Tcp, Node::OUTSIDE_V6, 80),
        (Tcp, Node::V4, 443),
        (Tcp, Node::V4, 8080),
        (Tcp, "10.1.0.3", 80),
    ];
    let trials = std::env::var("CLEAT_TRACE_TRIALS").map_or(24, |it| it.parse().unwrap());
    run_trials(4, trials, |seed| {
        let mut random = Rng::with_seed(seed as u64);
        let list = match random.bool() {
            true => lists::bridged(DUAL),
            false => lists::of([
                lists::ptp(DUAL).with(json!({"ipMasq": true})),
                lists::portmap(),
            ]),
        };
        // A thread can boot only one node.
        at_once([list], |list| {
            let mut random = random.clone();
            let scene = Scene::of(list);
            scene.use_backend(random.choice(cleat_conformance::Backend::BOTH).unwrap());
            let street = Street::on(scene);
            street.outside.serve(Udp, 80);
            let rules = random_rules(&mut random);
            street.scene.shell(&rules);
            for (protocol, address, port) in calls {
                let report = street.trace(protocol, address, port);
                let agrees = match report["result"].as_str().unwrap() {
                    "passed" => street.web.ask(protocol, address, port).is_ok(),
                    "stopped" => street.web.cannot_reach(protocol, address, port),
                    _ => false,
                };
                assert!(agrees, "{rules}{report:#}");
            }
        });
    });
}
