//! The tuning plugin: sysctls and link settings inside the pod.

use std::fs;

use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::{Network, Node, Pod};
use serde_json::{Value, json};

fn tuned(node: &Node, keys: Value) -> Network {
    node.network(lists::of([
        lists::bridge(V4),
        json!({"type": "tuning"}).with(keys),
    ]))
}

fn link_keys() -> Value {
    json!({"mac": "02:00:00:00:00:42", "mtu": 1300, "txQLen": 77, "promisc": true, "allmulti": true})
}

/// The pod's link, in the terms of [`link_keys`].
fn settings(pod: &Pod) -> Value {
    let link = pod.link("eth0");
    json!({
        "mac": link["address"], "mtu": link["mtu"], "txQLen": link["txqlen"],
        "promisc": pod.has_flag("eth0", "PROMISC"), "allmulti": pod.has_flag("eth0", "ALLMULTI"),
    })
}

#[test]
fn sysctls_change_in_the_pod_and_not_on_the_node() {
    let node = Node::boot();
    let pod = node.pod("pod").with_ifname("net.1");
    let before = node.sysctl("net/core/somaxconn");
    let sysctls = json!({
        "net.core.somaxconn": "501", "net.ipv4.conf.IFNAME.arp_filter": "1",
        "net/ipv4/ip_local_port_range": "2000 3000",
    });
    let network = tuned(&node, json!({"sysctl": sysctls}));
    network.add(&pod).unwrap();
    assert_eq!(pod.sysctl("net/core/somaxconn"), "501");
    assert_eq!(pod.sysctl("net/ipv4/conf/net.1/arp_filter"), "1");
    assert_eq!(pod.sysctl("net/ipv4/ip_local_port_range"), "2000\t3000");
    assert_eq!(node.sysctl("net/core/somaxconn"), before);
    network.check(&pod).unwrap();
    pod.set_sysctl("net/core/somaxconn", "502");
    network.check(&pod).unwrap_err().assert_is(102, "somaxconn");
}

#[test]
fn link_settings_apply_and_del_restores_them() {
    for keys in [
        link_keys(),
        json!({"args": {"cni": link_keys()}, "mtu": 1400, "dataDir": "/run/elsewhere"}),
    ] {
        let node = Node::boot();
        let (network, pod) = (tuned(&node, keys), node.pod("pod"));
        let step = |verb, index, previous| {
            network
                .step(verb, index, &pod, previous)
                .unwrap()
                .run()
                .success()
                .json()
        };
        let bridged = step("ADD", 0, None);
        let before = settings(&pod);
        assert_eq!(
            step("ADD", 1, Some(&bridged))["interfaces"][2]["mac"],
            link_keys()["mac"]
        );
        assert_eq!(settings(&pod), link_keys());
        step("DEL", 1, None);
        assert_eq!(settings(&pod), before);
        step("DEL", 0, None);
        node.assert_clean();
    }
}

#[test]
fn a_tuned_pod_passes_the_whole_lists_check_until_it_drifts() {
    for drift in [
        "mtu 1200",
        "txqueuelen 5",
        "promisc off",
        "allmulticast off",
        "address 02:00:00:00:00:66",
    ] {
        let node = Node::boot();
        let (network, pod) = (tuned(&node, link_keys()), node.pod("pod"));
        network.add(&pod).unwrap();
        assert!(pod.pings("10.1.0.1"));
        network.check(&pod).unwrap();
        pod.run(&format!("ip link set eth0 {drift}"));
        network.check(&pod).expect_err(drift).assert_is(102, "");
    }
}

#[test]
fn the_mac_comes_from_args_then_runtime_config_then_cni_args_then_the_key() {
    let node = Node::boot();
    let mac = |number| format!("02:00:00:00:00:0{number}");
    let mut keys = json!({"mac": mac(1)});
    let sources = [
        json!({}),
        json!({}),
        json!({"runtimeConfig": {"mac": mac(3)}}),
        json!({"args": {"cni": {"mac": mac(4)}}}),
    ];
    for (number, source) in (1..).zip(sources) {
        keys = keys.with(source);
        let cni_args = if number == 1 {
            String::new()
        } else {
            format!("IgnoreUnknown=1;MAC={}", mac(2))
        };
        let (network, pod) = (
            tuned(&node, keys.clone()),
            node.pod("pod").with_args(&cni_args),
        );
        network.add(&pod).unwrap();
        assert_eq!(pod.link("eth0")["address"], mac(number));
        network.del(&pod).unwrap();
    }
}

#[test]
fn the_allowlist_admits_only_sysctls_that_match_one_of_its_patterns() {
    let node = Node::boot();
    node.write(
        "/etc/cni/tuning/allowlist.conf",
        "^net\\.ipv4\\.conf\\.IFNAME\\.[a-z_]*$\n\n  ^net\\.core\\.somax(conn)?$\n",
    );
    let allowed = json!({"net.ipv4.conf.IFNAME.arp_filter": "1", "net.core.somaxconn": "501"});
    tuned(&node, json!({"sysctl": allowed}))
        .add(&node.pod("allowed"))
        .unwrap();
    let other = json!({"sysctl": {"net.ipv4.ip_default_ttl": "9"}});
    for (name, keys) in [
        ("key", other.clone()),
        ("args", json!({"args": {"cni": other}})),
    ] {
        let pod = node.pod(name);
        tuned(&node, keys)
            .add(&pod)
            .unwrap_err()
            .assert_is(7, "net.ipv4.ip_default_ttl");
        assert_eq!(pod.sysctl("net/ipv4/ip_default_ttl"), "64");
    }
}

#[test]
fn a_sysctl_name_cannot_reach_outside_the_pods_net_tree() {
    let node = Node::boot();
    node.write("/run/canary", "alive");
    for name in [
        "net/../../../run/canary",
        "../../run/canary",
        "/run/canary",
        "net/../kernel/domainname",
        "kernel.domainname",
    ] {
        // In a UTS namespace of its own, a faulty plugin could not rename this machine's domain.
        let network =
            tuned(&node, json!({"sysctl": {name: "changed"}})).with_wrapper(&["unshare", "--uts"]);
        let pod = node.pod("pod");
        network.add(&pod).expect_err(name).assert_is(7, "sysctl");
        network.del(&pod).unwrap();
    }
    assert_eq!(fs::read_to_string("/run/canary").unwrap(), "alive");
}

#[test]
fn a_setting_that_the_kernel_refuses_fails_and_leaves_the_link_as_it_was() {
    let node = Node::boot();
    let (network, pod) = (
        tuned(&node, link_keys().with(json!({"mtu": 70000}))),
        node.pod("pod"),
    );
    let bridged = network
        .step("ADD", 0, &pod, None)
        .unwrap()
        .run()
        .success()
        .json();
    let before = (settings(&pod), node.leftovers());
    network
        .step("ADD", 1, &pod, Some(&bridged))
        .unwrap()
        .run()
        .outcome()
        .unwrap_err();
    assert_eq!((settings(&pod), node.leftovers()), before);
}

#[test]
fn del_without_the_namespace_removes_the_saved_settings() {
    let node = Node::boot();
    let (network, pod) = (tuned(&node, link_keys()), node.pod("pod"));
    network.add(&pod).unwrap();
    pod.vanish();
    network.del(&pod.with_netns("")).unwrap();
    node.assert_clean();
}
