//! Every list that a distribution ships works unchanged.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Node, Pod, ip};
use serde_json::{Value, json};

use crate::fixtures::{runtime, shipped};
use crate::step::run_step;

/// The source address that the outside sees on a pod's packets.
enum Seen {
    AsNode,
    AsItself,
}

/// Two pods' whole life, with every kind of traffic that the list allows.
#[track_caller]
fn assert_works(list: Value, first_address: &str, mtu: u32, seen: Seen) {
    let node = Node::boot();
    let outside = node.outside();
    let network = runtime(&node, list.clone());
    let web = node.pod("web").publish(Tcp, 8080, 80);
    let client = node.pod("client");
    let added = network.start(&web);
    network.add(&client).unwrap();
    assert_eq!(added.cidrs()[0], first_address);
    assert_eq!(
        added["cniVersion"],
        list["cniVersion"].as_str().unwrap_or("0.1.0")
    );
    assert_eq!(web.link("eth0")["mtu"], mtu);
    for address in added.addresses() {
        client.assert_reaches(address, 80, &web);
        node.assert_reaches(address, 80, &web);
    }

    outside.run(&format!("ip route add {} via {}", added.v4(), Node::V4));
    outside.serve(Tcp, 80);
    let source = match seen {
        Seen::AsNode => ip(Node::V4),
        Seen::AsItself => added.v4(),
    };
    assert_eq!(web.assert_reaches(Node::OUTSIDE_V4, 80, &outside), source);
    if list.to_string().contains("portmap") {
        assert_eq!(
            outside.assert_reaches(Node::V4, 8080, &web),
            ip(Node::OUTSIDE_V4)
        );
        client.assert_reaches(Node::V4, 8080, &web);
        node.assert_reaches("127.0.0.1", 8080, &web);
    }

    for pod in [&web, &client] {
        if list["cniVersion"].as_str() >= Some("0.4.0") {
            network.check(pod).unwrap();
        }
        network.del(pod).unwrap();
    }
    node.assert_clean();
}

#[test]
fn containerds_list_works() {
    assert_works(shipped!("containerd"), "10.88.0.2/16", 1500, Seen::AsNode);
}

#[test]
fn cri_os_list_works() {
    assert_works(shipped!("crio"), "10.85.0.2/16", 1500, Seen::AsNode);
}

#[test]
fn flannels_list_works() {
    assert_works(shipped!("flannel"), "10.244.7.2/24", 1450, Seen::AsItself);
}

#[test]
fn old_flannels_list_without_a_version_works() {
    assert_works(
        shipped!("flannel-unversioned"),
        "10.244.7.2/24",
        1450,
        Seen::AsItself,
    );
}

#[test]
fn the_list_of_k3s_works() {
    assert_works(shipped!("k3s"), "10.244.7.2/24", 1450, Seen::AsItself);
}

#[test]
fn kinds_list_works() {
    assert_works(shipped!("kind"), "10.244.7.2/24", 1500, Seen::AsItself);
}

#[test]
fn the_list_of_kops_works() {
    assert_works(shipped!("kops"), "100.96.7.2/24", 1500, Seen::AsItself);
}

#[test]
fn kube_routers_list_works() {
    assert_works(
        shipped!("kube-router"),
        "10.244.7.2/24",
        1500,
        Seen::AsItself,
    );
}

#[test]
fn kubenets_list_works() {
    assert_works(shipped!("kubenet"), "10.244.7.2/24", 1460, Seen::AsItself);
}

#[test]
fn nerdctls_list_works() {
    assert_works(shipped!("nerdctl"), "10.4.0.2/24", 1500, Seen::AsNode);
}

#[test]
fn nomads_list_works() {
    assert_works(shipped!("nomad"), "172.26.64.2/20", 1500, Seen::AsNode);
}

#[test]
fn podmans_list_works() {
    assert_works(shipped!("podman"), "10.88.0.2/16", 1500, Seen::AsNode);
}

#[test]
fn containerds_loopback_list_works() {
    let node = Node::boot();
    let network = runtime(&node, shipped!("containerd-loopback"));
    let pod = node.pod("pod").with_ifname("lo");
    assert_eq!(
        network.start(&pod)["ips"][0],
        json!({"version": "4", "address": "127.0.0.1/8", "interface": 0})
    );
    pod.assert_reaches("127.0.0.1", 80, &pod);
    network.del(&pod).unwrap();
    node.assert_clean();
}

/// The test plays Calico: it calls host-local, wires the pod itself, and reports only the address
/// and the host link, as Calico does.
#[test]
fn our_part_of_canals_list_works() {
    let node = Node::boot();
    let outside = node.outside();
    let list = shipped!("canal");
    let network = runtime(&node, list.clone());
    let limit = json!({"IngressRate": 8_000_000, "IngressBurst": u32::MAX});
    let pod = node
        .pod("web")
        .publish(Tcp, 8080, 80)
        .with_capability("bandwidth", limit);
    let pod = pod.with_args("IgnoreUnknown=1;K8S_POD_NAME=web;IgnoreUnknown=1");
    let host_local = |verb, subnet| {
        let keys = json!({"name": list["name"], "cniVersion": "0.3.1", "ipam": {"subnet": subnet}});
        let config = lists::single(list["plugins"][0].clone()).with(keys);
        node.plugin("host-local")
            .pod(&pod)
            .request(verb, &config)
            .run()
            .success()
            .json()
    };
    assert_eq!(
        host_local("ADD", "10.244.7.0/24")["ips"][0]["address"],
        "10.244.7.2/24"
    );
    wire_as_calico(&node, &pod);

    let ips = json!([{"version": "4", "address": "10.244.7.2/32"}]);
    let result =
        json!({"cniVersion": "0.3.1", "interfaces": [{"name": "cali1"}], "ips": ips, "dns": {}});
    for index in [1, 2] {
        assert_eq!(
            run_step(&network, "ADD", index, &pod, Some(&result)).unwrap(),
            result
        );
    }
    pod.serve(Tcp, 80);
    assert_eq!(
        outside.assert_reaches(Node::V4, 8080, &pod),
        ip(Node::OUTSIDE_V4)
    );
    pod.assert_reaches(Node::V4, 8080, &pod);
    assert_eq!(
        node.list("tc -j qdisc show dev cali1")[0]["options"]["rate"],
        1_000_000
    );

    for index in [2, 1] {
        run_step(&network, "DEL", index, &pod, None).unwrap();
    }
    host_local("DEL", "0.0.0.0/0");
    node.run("ip link delete cali1");
    node.assert_clean();
}

/// Gives the pod 10.244.7.2 on a routed veth, whose end on the node is `cali1`.
fn wire_as_calico(node: &Node, pod: &Pod) {
    node.run(&format!(
        "ip link add cali1 up type veth peer name eth0 netns {}",
        pod.netns()
    ));
    pod.run("ip link set eth0 up");
    pod.run("ip address add 10.244.7.2/32 dev eth0");
    pod.run("ip route add default dev eth0");
    node.run("ip route add 10.244.7.2 dev cali1");
    node.set_sysctl("net/ipv4/ip_forward", "1");
    node.set_sysctl("net/ipv4/conf/cali1/proxy_arp", "1");
    node.set_sysctl("net/ipv4/neigh/cali1/proxy_delay", "0");
}
