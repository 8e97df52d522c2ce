//! What each runtime really sends.

use std::{fs, thread};

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::lists::{self, PLUGINS, Patch, V4};
use cleat_conformance::paths::FIREWALL_TOOLS;
use cleat_conformance::{Call, Node, Pod, eventually, ip};
use serde_json::{Value, json};

use crate::fixtures::{runtime, shipped};

#[test]
fn containerd_capitalises_its_keys_and_sends_the_largest_burst() {
    let node = Node::boot();
    let network = runtime(&node, shipped!("k3s"));
    let ports = json!([{"HostPort": 8080, "ContainerPort": 80, "Protocol": "tcp", "HostIP": ""}]);
    let limits = json!({"IngressRate": 1_000_000, "IngressBurst": u32::MAX, "EgressRate": 0, "EgressBurst": 0});
    let pod = node
        .pod("web")
        .with_capability("portMappings", ports)
        .with_capability("bandwidth", limits);
    let added = network.start(&pod);
    node.assert_reaches("127.0.0.1", 8080, &pod);
    let qdiscs = node.list(&format!("tc -j qdisc show dev {}", added.host_link()));
    assert_eq!(qdiscs[0]["options"]["rate"], 1_000_000 / 8);
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    node.assert_clean();
}

#[test]
fn containerds_other_capability_arguments_pass() {
    let node = Node::boot();
    let arguments = json!({
        "dns": {"Servers": ["10.96.0.10"], "Searches": null, "Options": null},
        "cgroupPath": "/kubepods/burstable/pod42",
        "io.kubernetes.cri.pod-annotations": {"kubernetes.io/egress-bandwidth": "2M"},
    });
    let plugins = [
        lists::bridge(V4),
        lists::portmap(),
        json!({"type": "bandwidth"}),
        json!({"type": "tuning"}),
    ];
    let list = lists::of(plugins.map(|plugin| plugin.with(json!({"runtimeConfig": arguments}))));
    assert_eq!(
        node.network(list).add(&node.pod("pod")).unwrap().cidrs(),
        ["10.1.0.2/24"]
    );
}

#[test]
fn containerd_runs_loopback_at_the_same_time_as_bridge() {
    let node = Node::boot();
    let loopback = runtime(&node, shipped!("containerd-loopback"));
    let main = runtime(&node, shipped!("containerd"));
    for number in 0..5 {
        let pod = node.pod(&format!("pod{number}"));
        thread::scope(|scope| {
            scope.spawn(|| loopback.add(&pod.with_ifname("lo")).unwrap());
            main.add(&pod).unwrap();
        });
        assert!(pod.pings("127.0.0.1"));
        assert!(pod.pings("10.88.0.1"));
    }
}

#[test]
fn containerd_sends_cni_args_in_any_order() {
    let node = Node::boot();
    let args = "K8S_POD_UID=42;K8S_POD_NAME=web;K8S_POD_INFRA_CONTAINER_ID=web;K8S_POD_NAMESPACE=shop;IgnoreUnknown=1";
    let network = runtime(&node, shipped!("nerdctl"));
    let pod = node.pod("web").with_args(args);
    network.add(&pod).unwrap();
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    node.assert_clean();
}

#[test]
fn containerd_repeats_a_del_after_a_new_pod_took_the_port() {
    for list in [
        shipped!("containerd"),
        shipped!("flannel"),
        shipped!("kind"),
        shipped!("nomad"),
    ] {
        let node = Node::boot();
        let network = runtime(&node, list);
        let old = node.pod("old").publish(Tcp, 8080, 80);
        let new = node.pod("new").publish(Tcp, 8080, 80);
        network.add(&old).unwrap();
        network.del(&old).unwrap();
        old.vanish();
        network.start(&new);
        let before = node.leftovers();
        network.del(&old.with_netns("")).unwrap();
        assert_eq!(node.leftovers(), before);
        node.assert_reaches("127.0.0.1", 8080, &new);
    }
}

#[test]
fn a_failed_del_never_says_not_found_which_containerd_takes_for_success() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let absent_ipam = lists::of([lists::bridge(V4).with(json!({"ipam": {"type": "absent-ipam"}}))]);
    let missing_plugin = node.network(absent_ipam).del(&pod).unwrap_err();
    assert!(
        missing_plugin.message.contains("absent-ipam"),
        "{missing_plugin}"
    );

    let network = node
        .network(lists::of([
            lists::bridge(V4).with(json!({"ipMasqBackend": "iptables"}))
        ]))
        .with_tools();
    network.add(&pod).unwrap();
    let broken = "echo 'libxtables.so.12: not found' >&2; exit 127";
    let with_broken_tools = network.with_script_for(&node, &FIREWALL_TOOLS, broken);
    let broken_tool = with_broken_tools.del(&pod).unwrap_err();
    assert!(broken_tool.message.contains("libxtables"), "{broken_tool}");

    for failure in [missing_plugin, broken_tool] {
        assert!(
            !failure.message.to_lowercase().contains("not found"),
            "{failure}"
        );
    }
}

#[test]
fn ctr_names_the_namespace_by_a_pid_and_deletes_with_none() {
    let node = Node::boot();
    let task = node
        .command("unshare")
        .args(["--net", "sleep", "600"])
        .spawn();
    let netns = format!("/proc/{}/ns/net", task.pid());
    eventually("the task has its namespace", || {
        fs::read_link(&netns).unwrap() != fs::read_link("/proc/thread-self/ns/net").unwrap()
    });
    let network = runtime(&node, shipped!("containerd"));
    let pod = Pod::new(node.at("task", netns));
    assert!(node.pings(network.add(&pod).unwrap().v4()));
    drop(task);
    network.del(&pod.with_netns("")).unwrap();
    node.assert_clean();
}

#[test]
fn podman_calls_version_with_dummy_values() {
    let node = Node::boot();
    for plugin in PLUGINS {
        let call = node
            .plugin(plugin)
            .request("VERSION", &json!({"cniVersion": "1.0.0"}));
        let reply = call
            .env("CNI_CONTAINERID", "")
            .env("CNI_NETNS", "dummy")
            .env("CNI_IFNAME", "dummy")
            .env("CNI_PATH", "dummy")
            .run()
            .success();
        let versions = &reply.json()["supportedVersions"];
        assert!(
            versions.as_array().unwrap().contains(&json!("0.4.0")),
            "{plugin}: {versions}"
        );
    }
}

#[test]
fn podman_sends_an_empty_backend_a_static_address_and_a_range_of_ports() {
    let node = Node::boot();
    let mut list = shipped!("podman");
    list["plugins"][2]["backend"] = "".into();
    let network = runtime(&node, list);
    let mut pod = node
        .pod("web")
        .with_args("IgnoreUnknown=1;K8S_POD_NAME=web;MAC=02:00:00:00:00:42;IP=10.88.4.2");
    for port in 8000..8040 {
        pod = pod.publish(Tcp, port, 80);
    }
    pod.serve(Tcp, 80);
    // The second round is `podman network reload`: DEL and ADD on one namespace.
    for _ in 0..2 {
        assert_eq!(network.add(&pod).unwrap().cidrs(), ["10.88.4.2/16"]);
        assert_eq!(pod.link("eth0")["address"], "02:00:00:00:00:42");
        node.assert_reaches("127.0.0.1", 8039, &pod);
        network.del(&pod).unwrap();
        node.assert_clean();
    }
}

#[test]
fn cri_o_checks_after_add_with_its_own_burst_and_sends_a_null_gc_list() {
    let node = Node::boot();
    let mut list = shipped!("crio").at_version("1.1.0");
    list["plugins"]
        .as_array_mut()
        .unwrap()
        .push(json!({"type": "bandwidth", "capabilities": {"bandwidth": true}}));
    let network = runtime(&node, list);
    network.status().unwrap();
    // CRI-O's burst is one bit less than the most that fits in 32 bits of bytes.
    let burst = u64::from(u32::MAX) * 8 - 1;
    let limits = json!({"ingressRate": 1_000_000, "ingressBurst": burst, "egressRate": 1000, "egressBurst": burst});
    let pod = node.pod("pod").with_capability("bandwidth", limits);
    network.add(&pod).unwrap();
    network.check(&pod).unwrap();
    assert!(pod.pings("10.85.0.1"));
    network
        .gc_with(&json!({"cni.dev/valid-attachments": Value::Null}))
        .unwrap();
    assert!(pod.pings("10.85.0.1"));
    network.del(&pod).unwrap();
    node.assert_clean();
}

#[test]
fn nomad_publishes_each_port_twice_on_one_address() {
    let node = Node::boot();
    let outside = node.outside();
    let mapping = |protocol| json!({"HostPort": 25000, "ContainerPort": 80, "Protocol": protocol, "HostIP": Node::V4});
    let pod = node
        .pod("task")
        .with_capability("portMappings", json!([mapping("tcp"), mapping("udp")]));
    runtime(&node, shipped!("nomad")).start(&pod);
    pod.serve(Udp, 80);
    outside.assert_reaches(Node::V4, 25000, &pod);
    assert_eq!(outside.ask(Udp, Node::V4, 25000).unwrap().server, "task");
    assert!(pod.has_flag("lo", "UP"));
}

#[test]
fn nomad_retries_a_failed_add_with_no_del_between() {
    let node = Node::boot();
    let network = runtime(&node, shipped!("nomad"));
    let holder = node
        .pod("holder")
        .with_args("IgnoreUnknown=1;IP=172.26.64.9");
    let task = node.pod("task").with_args("IgnoreUnknown=1;IP=172.26.64.9");
    network.add(&holder).unwrap();
    for _ in 0..2 {
        network
            .add(&task)
            .unwrap_err()
            .assert_is(100, "172.26.64.9");
    }
    network.del(&holder).unwrap();
    assert_eq!(network.add(&task).unwrap().v4(), ip("172.26.64.9"));
    network.del(&task).unwrap();
    node.assert_clean();
}

#[test]
fn nomad_runs_every_file_in_the_directory_and_reads_a_version() {
    let node = Node::boot();
    let files: Vec<_> = fs::read_dir(node.plugin_dir())
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(files.len() >= PLUGINS.len(), "{files:?}");
    for file in files {
        let reply = Call::new(&node, file).run().success();
        let version = reply
            .stderr
            .split_whitespace()
            .find(|word| word.contains(|c: char| c.is_ascii_digit()));
        assert!(
            version.is_some_and(|word| word.starts_with("v1.9.1")),
            "{reply:?}"
        );
    }
}

#[test]
fn nerdctl_restarts_under_the_same_id() {
    let node = Node::boot();
    let network = runtime(&node, shipped!("nerdctl"));
    for name in ["first", "dies-without-del", "third"] {
        let pod = node.pod(name).with_id("container").publish(Tcp, 8080, 80);
        assert_eq!(network.start(&pod).addresses(), node.leases("bridge"));
        node.assert_reaches("127.0.0.1", 8080, &pod);
        pod.vanish();
        if name != "dies-without-del" {
            network.del(&pod.with_netns("")).unwrap();
            node.assert_clean();
        }
    }
}
