//! Services, hairpin and host ports under kube-proxy, and what the doctor and a trace say of them.

use cleat_conformance::{Node, lists};
use serde_json::{Value, json};

use crate::control_plane::{Cluster, POD_RANGES};
use crate::kube_proxy;
use crate::machine::{Daemon, Machine, fetch, sandboxed};

const WEB: [&str; 2] = ["10.96.0.80:80", "[fd00:96::80]:80"];
const CLIENT: [&str; 2] = ["10.96.0.81:80", "[fd00:96::81]:80"];
const EMPTY: [&str; 2] = ["10.96.0.82:80", "[fd00:96::82]:80"];
/// In the range of NodePorts.
const HOST_PORT: u16 = 30080;

/// One cluster serves both modes, since it takes longer to start than the rest takes.
#[test]
fn a_cluster_works_and_its_faults_are_named_in_both_modes_of_kube_proxy() {
    sandboxed(|machine| {
        machine.install(&["bridge", "host-local", "loopback", "portmap"]);
        machine.configure(&lists::bridged(&POD_RANGES.join(" ")));
        let cluster = Cluster::start(machine);
        populate(&cluster);

        for mode in ["iptables", "nftables"] {
            println!("kube-proxy's mode is {mode}");
            let proxy = kube_proxy::start(machine, mode);
            assert_traffic(&cluster);
            machine.assert_healthy();
            assert_traces(&cluster);
            assert_a_node_port_is_named(&cluster);
            assert_lost_rules_are_named(&cluster, &proxy);
            proxy.end_with("KILL");
            kube_proxy::clean_up(machine);
        }

        cluster.kubectl("delete pods --all").success();
        machine.wait_until_clean();
    });
}

fn populate(cluster: &Cluster) {
    cluster.create_service("web", ["10.96.0.80", "fd00:96::80"], None);
    cluster.create_service("client", ["10.96.0.81", "fd00:96::81"], None);
    cluster.create_service("empty", ["10.96.0.82", "fd00:96::82"], None);
    cluster.create_web_pod("web-a", "web", Some(HOST_PORT));
    cluster.create_web_pod("web-b", "web", None);
    cluster.create_web_pod("client", "client", None);
    for name in ["web-a", "web-b", "client"] {
        cluster.wait_for_pod(&format!("--field-selector metadata.name={name}"));
    }
}

fn assert_traffic(cluster: &Cluster) {
    let machine = cluster.machine;
    for target in WEB {
        for endpoint in ["web-a", "web-b"] {
            machine.wait_until(&format!("{endpoint} answers at {target}"), || {
                cluster.answerer("client", target).as_deref() == Some(endpoint)
            });
        }
    }
    for own_service in CLIENT {
        machine.wait_until(&format!("hairpin works at {own_service}"), || {
            cluster.answerer("client", own_service).as_deref() == Some("client")
        });
    }
    assert_eq!(fetch(machine, "10.96.0.81", 80).unwrap().server, "client");
    assert_eq!(machine.wait_for_host_port(HOST_PORT).server, "web-a");
    for caller in ["client", "web-a"] {
        let answerer = cluster.answerer(caller, &format!("{}:{HOST_PORT}", Node::V4));
        assert_eq!(answerer.as_deref(), Some("web-a"));
    }
}

#[track_caller]
fn trace(machine: &Machine, target: &str, exit_code: i32) -> Value {
    let reply = machine.cli(&format!("trace default/client {target} --json"));
    assert_eq!(reply.status.code(), Some(exit_code), "{reply:?}");
    reply.json()
}

#[track_caller]
fn assert_stopped(cluster: &Cluster, target: &str, words: &str) {
    let report = trace(cluster.machine, target, 1);
    let last = report["steps"].as_array().unwrap().last().unwrap();
    let detail = last["detail"].as_str().unwrap();
    assert!(detail.contains(words), "{report:#}");
}

fn assert_traces(cluster: &Cluster) {
    let machine = cluster.machine;
    for target in WEB {
        let report = trace(machine, target, 0);
        assert_eq!(report["result"], "passed", "{report:#}");
        assert_eq!(report["service"], "default/web", "{report:#}");
        assert_eq!(report["endpoints"].as_array().unwrap().len(), 2);
        assert_eq!(report["unchecked"], json!([]));
    }
    for target in CLIENT {
        assert_eq!(trace(machine, target, 0)["result"], "passed");
    }
    for target in EMPTY {
        assert_eq!(cluster.answerer("client", target), None);
        assert_stopped(cluster, target, "default/empty has no endpoints");
    }
    assert_stopped(cluster, "10.96.0.80:81", "no port");
    assert_stopped(cluster, "10.96.0.99:80", "no Service");
}

fn assert_a_node_port_is_named(cluster: &Cluster) {
    let machine = cluster.machine;
    let wait_for_answerer = |name: &str| {
        machine.wait_until(&format!("{name} has the port"), || {
            fetch(&machine.outside, Node::V4, HOST_PORT).is_some_and(|it| it.server == name)
        });
    };
    let set_spec = |spec: Value| {
        let patch = json!({"spec": spec});
        cluster
            .kubectl(&format!("patch service client --type merge -p {patch}"))
            .success();
    };
    set_spec(json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": HOST_PORT}]}));
    wait_for_answerer("client");
    let words = ["default/client", &HOST_PORT.to_string(), "default/web-a"];
    machine.assert_finding("port-taken", &words);

    set_spec(json!({"type": "ClusterIP", "ports": [{"port": 80}]}));
    wait_for_answerer("web-a");
    machine.wait_until("the doctor is quiet", || {
        machine.cli("doctor").status.success()
    });
}

/// A kube-proxy that runs would put its rules back, in one mode, while the test looks.
fn assert_lost_rules_are_named(cluster: &Cluster, proxy: &Daemon) {
    let machine = cluster.machine;
    proxy.freeze();
    machine.assert_healthy();
    machine.run("nft flush ruleset");
    assert_eq!(cluster.answerer("client", WEB[0]), None);
    machine.assert_finding("kube-proxy", &["hangs", "default/client"]);
    assert_stopped(cluster, WEB[0], "its rules are gone");

    assert_eq!(machine.cli("doctor --fix").status.code(), Some(1));
    assert_eq!(machine.wait_for_host_port(HOST_PORT).server, "web-a");
}
