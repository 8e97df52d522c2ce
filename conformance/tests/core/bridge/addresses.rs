//! A pod's addresses, and the result that reports them.

use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::{Node, Pod, eventually};
use serde_json::json;

use super::network::bridge;

#[test]
fn pods_talk_in_ipv4_in_ipv6_and_in_both() {
    for (subnets, families) in [(V4, 1), ("fd00:1::/64", 1), (DUAL, 2)] {
        let node = Node::boot();
        let network = bridge(&node, subnets, json!({}));
        let server = node.pod("server");
        let client = node.pod("client");
        let server_addresses = network.start(&server).addresses();
        let client_addresses = network.start(&client).addresses();
        assert_eq!(server_addresses.len(), families);
        assert_eq!(client_addresses.len(), families);
        for (to, from) in server_addresses.into_iter().zip(client_addresses) {
            assert_eq!(client.assert_reaches(to, 80, &server), from);
            assert!(server.pings(from));
        }
    }
}

#[test]
fn the_result_describes_the_bridge_both_ends_and_the_addresses() {
    let node = Node::boot();
    let pod = node.pod("pod").with_ifname("net1");
    let added = bridge(&node, DUAL, json!({"bridge": "pods0"}))
        .add(&pod)
        .unwrap();
    let described = |index: usize| {
        added["interfaces"][index]
            .clone()
            .with(json!({"mtu": null}))
    };
    let port = node.link(added.host_link());
    assert_eq!(
        described(0),
        json!({"name": "pods0", "mac": node.link("pods0")["address"]})
    );
    assert_eq!(
        described(1),
        json!({"name": port["ifname"], "mac": port["address"]})
    );
    assert_eq!(
        described(2),
        json!({"name": "net1", "mac": pod.link("net1")["address"], "sandbox": pod.netns()})
    );
    assert_eq!(port["master"], "pods0");
    assert_eq!(
        added["ips"][0],
        json!({"address": "10.1.0.2/24", "gateway": "10.1.0.1", "interface": 2})
    );
    assert_eq!(
        added["ips"][1],
        json!({"address": "fd00:1::2/64", "gateway": "fd00:1::1", "interface": 2})
    );
    assert_eq!(pod.addresses("net1"), added.cidrs());
}

#[test]
fn the_result_of_a_loopback_before_it_is_dropped() {
    let node = Node::boot();
    let list = lists::of([json!({"type": "loopback"}), lists::bridge(V4)]);
    let added = node.network(list).add(&node.pod("pod")).unwrap();
    assert_eq!(added.cidrs(), ["10.1.0.2/24"]);
    assert_eq!(added["interfaces"][0]["name"], "cni0");
    assert_eq!(added["ips"][0]["interface"], 2);
}

#[test]
fn dns_in_the_config_replaces_the_ipams() {
    let node = Node::boot();
    node.write(
        "/run/resolv.conf",
        "nameserver 10.0.0.1\nsearch ipam.test\n",
    );
    let keys = json!({"ipam": {"resolvConf": "/run/resolv.conf"}});
    let from_ipam = bridge(&node, V4, keys.clone()).add(&node.pod("a")).unwrap();
    assert_eq!(
        from_ipam["dns"],
        json!({"nameservers": ["10.0.0.1"], "search": ["ipam.test"]})
    );
    let dns = json!({"nameservers": ["10.0.0.2"], "domain": "pods.test", "options": ["ndots:5"]});
    let with_dns = bridge(&node, V4, keys.with(json!({"dns": dns})));
    let from_config = with_dns.add(&node.pod("b")).unwrap();
    assert_eq!(from_config["dns"], dns);
}

#[test]
fn an_ipv4_pod_has_the_kernels_link_local_address_and_can_use_it() {
    let node = Node::boot();
    let network = bridge(&node, V4, json!({}));
    let link_locals = |pod: &Pod| pod.run("ip -brief -6 address show dev eth0 -tentative");
    let [caller, called] = ["caller", "called"].map(|name| node.pod(name));
    network.add(&caller).unwrap();
    network.add(&called).unwrap();
    assert_eq!(called.sysctl("net/ipv4/conf/eth0/arp_notify"), "1");
    eventually("both have one", || {
        link_locals(&caller).contains("fe80") && link_locals(&called).contains("fe80")
    });
    let given = called.run("ip -6 -oneline address show dev eth0");
    assert!(
        given.contains("nodad") && given.lines().count() == 1,
        "{given}"
    );
    let address = given.split_whitespace().nth(3).unwrap();
    let answers = caller.run("busybox ping -6 -c 2 -i 0.2 -I eth0 ff02::1");
    assert!(
        answers.contains(address.trim_end_matches("/64")),
        "{answers}"
    );

    called.shell("ip link set eth0 down; ip link set eth0 up");
    eventually("the kernel makes the same", || {
        link_locals(&called).contains(address)
    });
}

#[test]
fn dad_runs_only_with_enabledad_and_is_over_when_add_returns() {
    let node = Node::boot();
    for (enabled, accept_dad) in [(false, "0"), (true, "1")] {
        let pod = node.pod(&format!("dad-{enabled}"));
        let network = bridge(&node, DUAL, json!({"enabledad": enabled}));
        let added = network.add(&pod).unwrap();
        let shown = pod.run("ip -6 address show dev eth0 scope global");
        assert!(shown.contains(&added.v6().to_string()), "{shown}");
        assert!(!shown.contains("tentative"), "{shown}");
        assert_eq!(pod.sysctl("net/ipv6/conf/eth0/accept_dad"), accept_dad);
    }
}

#[test]
fn duplicate_detection_does_not_mistake_a_hairpin_pods_own_probe() {
    let node = Node::boot();
    let pod = node.pod("pod");
    for link in ["all", "default"] {
        pod.set_sysctl(&format!("net/ipv6/conf/{link}/enhanced_dad"), "0");
    }
    let list = lists::of([lists::bridge("fd00:1::/64").with(json!({"enabledad": true}))]);
    let added = node.network(list).start(&pod);
    node.assert_reaches(added.v6(), 80, &pod);
}

#[test]
fn an_ipv6_address_turns_ipv6_on_in_the_pod() {
    let node = Node::boot();
    let pod = node.pod("pod");
    pod.set_sysctl("net/ipv6/conf/all/disable_ipv6", "1");
    bridge(&node, DUAL, json!({"isGateway": true}))
        .add(&pod)
        .unwrap();
    assert!(pod.pings("fd00:1::1"));
}

#[test]
fn without_ipam_pods_get_a_working_link_and_no_address() {
    for ipam in [
        json!({"ipam": null}),
        json!({"ipam": {"type": null, "ranges": null}}),
    ] {
        let node = Node::boot();
        let network = bridge(&node, V4, ipam);
        let pods = [node.pod("a"), node.pod("b")];
        for (pod, address) in pods.iter().zip(["10.7.0.1/24", "10.7.0.2/24"]) {
            assert!(network.add(pod).unwrap().cidrs().is_empty());
            assert!(pod.addresses("eth0").is_empty());
            network.check(pod).unwrap();
            pod.run(&format!("ip address add {address} dev eth0"));
        }
        assert!(pods[0].pings("10.7.0.2"));
        for pod in &pods {
            network.del(pod).unwrap();
        }
        node.assert_clean();
    }
}
