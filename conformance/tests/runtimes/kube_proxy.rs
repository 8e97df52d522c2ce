//! Starts kube-proxy.

use cleat_conformance::paths;
use serde_json::json;

use crate::control_plane::{KUBECONFIG, POD_RANGES};
use crate::machine::{Daemon, Machine};

const CONFIG: &str = "/etc/kubernetes/kube-proxy.json";

/// `mode` is `iptables` or `nftables`.
pub fn start<'a>(machine: &'a Machine, mode: &str) -> Daemon<'a> {
    // With other values it would change the settings of the whole machine.
    let conntrack = json!({
        "maxPerCore": 0, "min": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s",
    });
    let config = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": KUBECONFIG}, "clusterCIDR": POD_RANGES.join(","),
        "mode": mode, "oomScoreAdj": 0, "conntrack": conntrack,
    });
    machine.write(CONFIG, &config.to_string());
    machine.start_peer("kube-proxy", &format!("--config {CONFIG}"))
}

/// Removes the rules of either mode.
pub fn clean_up(machine: &Machine) {
    let program = paths::peer("bin/kube-proxy");
    machine.run(&format!("{} --cleanup", program.display()));
}
