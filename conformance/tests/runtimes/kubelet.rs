//! A kubelet on containerd.

use std::fs;

use cleat_conformance::Node;
use serde_json::json;

use crate::machine::Machine;
use crate::{containerd, image};

const MANIFESTS: &str = "/etc/kubernetes/manifests";

pub struct Kubelet<'a> {
    machine: &'a Machine,
}

impl<'a> Kubelet<'a> {
    /// With no control plane, it runs only static pods.
    pub fn start(machine: &'a Machine) -> Self {
        Self::launch(machine, &format!("--node-ip {}", Node::V4));
        Self { machine }
    }

    pub fn join(machine: &Machine, kubeconfig: &str) {
        let addresses = [Node::V4, Node::V6].join(",");
        let flags = format!("--node-ip {addresses} --kubeconfig {kubeconfig}");
        Self::launch(machine, &flags);
    }

    fn launch(machine: &Machine, flags: &str) {
        // The kubelet looks for a cloud's metadata service. It must find no way to one.
        assert_eq!(machine.run("ip route show default"), "");
        shield_sysctls(machine);
        containerd::start(machine);
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "staticPodPath": MANIFESTS, "fileCheckFrequency": "1s", "syncFrequency": "1s",
            "authentication": {"webhook": {"enabled": false}, "anonymous": {"enabled": true}},
            "authorization": {"mode": "AlwaysAllow"}, "healthzPort": 0, "nodeStatusUpdateFrequency": "1s",
            "evictionHard": {"nodefs.available": "0%"},
            "cgroupDriver": "cgroupfs", "cgroupsPerQOS": false, "enforceNodeAllocatable": [],
            "failSwapOn": false, "oomScoreAdj": 0, "localStorageCapacityIsolation": false,
        });
        machine.write("/etc/kubernetes/kubelet.json", &config.to_string());
        fs::create_dir_all(MANIFESTS).unwrap();
        let flags = format!("--config /etc/kubernetes/kubelet.json {flags}");
        machine.start_peer("kubelet", &flags);
    }

    /// Creates or replaces a pod. `spec` is indented YAML, or JSON.
    pub fn apply(&self, name: &str, spec: &str) {
        let pod = format!("apiVersion: v1\nkind: Pod\nmetadata:\n  name: {name}\nspec: {spec}\n");
        self.machine.write("/etc/kubernetes/incoming", &pod);
        fs::rename(
            "/etc/kubernetes/incoming",
            format!("{MANIFESTS}/{name}.yaml"),
        )
        .unwrap();
    }

    /// Creates a pod that answers on a host port with its name.
    pub fn create_web_pod(&self, name: &str, host_port: u16) {
        let container = json!({
            "name": "web", "image": image::NAME, "imagePullPolicy": "Never", "command": image::WEB_SERVER,
            "ports": [{"containerPort": 80, "hostPort": host_port}],
        });
        let spec = json!({"hostname": name, "terminationGracePeriodSeconds": 1, "containers": [container]});
        self.apply(name, &spec.to_string());
    }

    pub fn delete(&self, name: &str) {
        fs::remove_file(format!("{MANIFESTS}/{name}.yaml")).unwrap();
    }

    /// Waits until the kubelet logs a line with all of these in it.
    #[track_caller]
    pub fn wait_for_error(&self, parts: &[&str]) {
        let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
        self.machine
            .wait_until(&format!("the kubelet logs {parts:?}"), || {
                self.machine.log("kubelet").lines().any(has_all)
            });
    }
}

/// The kubelet sets these three for the whole machine, unless they seem to hold its values already.
fn shield_sysctls(machine: &Machine) {
    for dir in ["/proc/sys/vm", "/proc/sys/kernel"] {
        machine.run(&format!("mount --bind -o ro {dir} {dir}"));
    }
    for (name, value) in [
        ("vm/overcommit_memory", "1"),
        ("kernel/panic", "10"),
        ("kernel/panic_on_oops", "1"),
    ] {
        machine.write(format!("/run/sysctls/{name}"), value);
        machine.run(&format!(
            "mount --bind /run/sysctls/{name} /proc/sys/{name}"
        ));
    }
}
