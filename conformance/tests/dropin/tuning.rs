//! The tuning plugin: sysctls and link settings inside the pod.

use std::fs;

use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::{Network, Node, Pod};
use serde_json::{Value, json};

use crate::step::run_step;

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
        let network = tuned(&node, keys);
        let pod = node.pod("pod");
        let bridged = run_step(&network, "ADD", 0, &pod, None).unwrap();
        let before = settings(&pod);
        let result = run_step(&network, "ADD", 1, &pod, Some(&bridged)).unwrap();
        assert_eq!(result["interfaces"][2]["mac"], link_keys()["mac"]);
        assert_eq!(settings(&pod), link_keys());
        run_step(&network, "DEL", 1, &pod, None).unwrap();
        assert_eq!(settings(&pod), before);
        run_step(&network, "DEL", 0, &pod, None).unwrap();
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
        let network = tuned(&node, link_keys());
        let pod = node.pod("pod");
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
    let key = json!({"mac": "02:00:00:00:00:01"});
    let cni_args = "IgnoreUnknown=1;MAC=02:00:00:00:00:02";
    let and_runtime_config = key
        .clone()
        .with(json!({"runtimeConfig": {"mac": "02:00:00:00:00:03"}}));
    let and_args = and_runtime_config
        .clone()
        .with(json!({"args": {"cni": {"mac": "02:00:00:00:00:04"}}}));
    for (keys, cni_args, wanted) in [
        (key.clone(), "", "02:00:00:00:00:01"),
        (key, cni_args, "02:00:00:00:00:02"),
        (and_runtime_config, cni_args, "02:00:00:00:00:03"),
        (and_args, cni_args, "02:00:00:00:00:04"),
    ] {
        let network = tuned(&node, keys);
        let pod = node.pod("pod").with_args(cni_args);
        network.add(&pod).unwrap();
        assert_eq!(pod.link("eth0")["address"], wanted);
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
    let network = tuned(&node, link_keys().with(json!({"mtu": 70000})));
    let pod = node.pod("pod");
    let bridged = run_step(&network, "ADD", 0, &pod, None).unwrap();
    let settings_before = settings(&pod);
    let leftovers_before = node.leftovers();
    let failure = run_step(&network, "ADD", 1, &pod, Some(&bridged)).unwrap_err();
    failure.assert_is(5, "eth0");
    assert_eq!(settings(&pod), settings_before);
    assert_eq!(node.leftovers(), leftovers_before);
}

#[test]
fn del_without_the_namespace_removes_the_saved_settings() {
    let node = Node::boot();
    let network = tuned(&node, link_keys());
    let pod = node.pod("pod");
    network.add(&pod).unwrap();
    pod.vanish();
    network.del(&pod.with_netns("")).unwrap();
    node.assert_clean();
}
