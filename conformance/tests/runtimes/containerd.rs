//! Starts containerd.

use crate::image;
use crate::machine::{Machine, PLUGINS};

/// Starts the daemon, with the test image in the namespace that Kubernetes uses.
pub fn start(machine: &Machine) {
    let config = format!(
        r#"version = 2
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni.bin_dir = "{PLUGINS}"
        "#,
        image::NAME
    );
    machine.write("/etc/containerd/config.toml", &config);
    machine.start_daemon("containerd", "containerd");
    machine.wait_until("containerd has booted", || {
        machine.log("containerd").contains("successfully booted")
    });
    import(machine, &image::archive(machine));
}

pub fn import(machine: &Machine, archive: &str) {
    machine.run(&format!("ctr --namespace k8s.io images import {archive}"));
}
