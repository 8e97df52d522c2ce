//! deploy/: both DaemonSets, applied to a cluster as they are shipped.

use std::fs;
use std::path::Path;

use cleat_conformance::{Node, Reply, lists, paths};
use serde_json::{Value, json};

use crate::control_plane::{Cluster, POD_RANGES};
use crate::daemon_set::{DAEMON_SET, IMAGE, publish};
use crate::machine::{Machine, PLUGINS, fetch, sandboxed};
use crate::{kube_proxy, podman};

const SERVE: &str = include_str!("../../../deploy/serve.yaml");
const SERVE_PODS: &str = "-n kube-system -l app.kubernetes.io/name=cleat-serve";

#[test]
fn the_manifests_install_the_plugins_and_the_node_then_mends_itself() {
    sandboxed(|machine| {
        // As after unpacking the reference's tarball.
        machine.run(&format!("chown 1001:1001 {PLUGINS}"));
        podman::configure(machine);
        machine.configure(&lists::bridged(&POD_RANGES.join(" ")));
        let cluster = Cluster::start(machine);
        publish(machine, IMAGE, &fs::read(paths::cleat()).unwrap());
        kube_proxy::start(machine, "nftables");
        cluster.apply(DAEMON_SET);
        cluster.create_service("web", ["10.96.0.80", "fd00:96::80"], None);
        cluster.create_web_pod("web", "web", Some(8080));
        machine.wait_for_host_port(8080);
        machine.wait_until("the Service answers", || {
            fetch(machine, "10.96.0.80", 80).is_some()
        });

        cluster.apply(SERVE);
        let serve = cluster.wait_for_pod(SERVE_PODS);
        assert!(metrics(machine).contains("cleat_calls_total"));
        // The container must also see a namespace that is mounted after its start.
        cluster.create_web_pod("late", "late", None);
        cluster.wait_for_pod("-l app=late");
        assert_exec_gives_what_the_node_gives(&cluster, &serve);
        assert_errors_name_what_is_missing(&cluster, &serve);
        assert_the_node_mends_itself(&cluster);
    });
}

/// Asks from beyond the node, as Prometheus does.
fn metrics(machine: &Machine) -> String {
    let curl = format!("curl --silent --max-time 10 {}:9737/metrics", Node::V4);
    machine.outside.run(&curl)
}

fn exec(cluster: &Cluster, pod: &Value, line: &str) -> Reply {
    let name = pod["metadata"]["name"].as_str().unwrap();
    cluster.kubectl(&format!("exec -n kube-system {name} -- cleat {line}"))
}

fn assert_exec_gives_what_the_node_gives(cluster: &Cluster, serve: &Value) {
    let machine = cluster.machine;
    let assert_same = |line: &str, exit_code: i32| {
        let [inside, on_the_node] = [exec(cluster, serve, line), machine.cli(line)];
        assert_eq!(inside.stdout, on_the_node.stdout, "{}", inside.stderr);
        assert_eq!(inside.status.code(), Some(exit_code), "{inside:?}");
        assert_eq!(on_the_node.status.code(), Some(exit_code));
    };
    let trace = "trace default/late 10.96.0.80:80";
    assert_same("doctor", 0);
    assert_same("ls --json", 0);
    assert_same(trace, 0);
    for iptables in ["iptables-nft", "iptables-legacy"] {
        machine.run(&format!("{iptables} -I FORWARD -j DROP"));
        assert_same("doctor", 1);
        assert_same(trace, 1);
        machine.run(&format!("{iptables} -D FORWARD -j DROP"));
    }
}

/// Runs the doctor in copies of the pod, each of which lacks one thing.
fn assert_errors_name_what_is_missing(cluster: &Cluster, serve: &Value) {
    let container = "/containers/0";
    let cases = [
        (
            format!("{container}/securityContext/capabilities/add"),
            json!([
                "DAC_OVERRIDE",
                "NET_RAW",
                "SYS_ADMIN",
                "SYS_CHROOT",
                "SYS_PTRACE"
            ]),
            "the capability NET_ADMIN",
        ),
        (
            format!("{container}/volumeMounts"),
            json!([]),
            "mount the hostPath /",
        ),
        (
            format!("{container}/volumeMounts/0/mountPropagation"),
            json!("None"),
            "mountPropagation: HostToContainer",
        ),
        ("/hostPID".into(), json!(false), "hostPID: true"),
        ("/hostNetwork".into(), json!(false), "hostNetwork: true"),
    ];
    for (number, (pointer, value, _)) in cases.iter().enumerate() {
        let mut spec = serve["spec"].clone();
        spec["restartPolicy"] = json!("Never");
        spec["containers"][0]["args"] = json!(["doctor"]);
        spec["containers"][0]["ports"] = json!([]);
        spec["containers"][0]["readinessProbe"] = Value::Null;
        *spec.pointer_mut(pointer).unwrap() = value.clone();
        let metadata = json!({"name": format!("lacking-{number}"), "namespace": "kube-system"});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        cluster.apply(&pod.to_string());
    }
    for (number, (_, _, words)) in cases.iter().enumerate() {
        let mut said = String::new();
        cluster.machine.wait_until("the doctor has spoken", || {
            let logs = format!("logs -n kube-system lacking-{number}");
            said = cluster.kubectl(&logs).stdout;
            !said.is_empty()
        });
        assert!(said.contains(words), "no {words} in: {said}");
    }
}

fn assert_the_node_mends_itself(cluster: &Cluster) {
    let machine = cluster.machine;
    let portmap = Path::new(PLUGINS).join("portmap");
    machine.run("nft flush ruleset");
    fs::remove_file(&portmap).unwrap();
    machine.wait_until("the file and the host port are back", || {
        portmap.exists() && fetch(&machine.outside, Node::V4, 8080).is_some()
    });

    // In this mode kube-proxy does not put its rules back, and reports itself healthy.
    let unrepaired = r#"cleat_unrepaired{check="kube-proxy",reason="manual"} 1"#;
    machine.wait_until("the metrics show the dead Services", || {
        metrics(machine).contains(unrepaired)
    });
    machine.assert_finding("kube-proxy", &["reports itself healthy"]);
    let logs = cluster.kubectl(&format!("logs --tail 100 {SERVE_PODS}"));
    assert!(logs.stdout.contains("FIXED"), "{logs:?}");
}
