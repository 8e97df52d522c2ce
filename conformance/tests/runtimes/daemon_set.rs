//! deploy/: the image, built with podman, and the DaemonSet's pod, run by the kubelet.

use std::fs;

use cleat_conformance::{lists, paths};

use crate::kubelet::Kubelet;
use crate::machine::{Machine, PLUGINS, sandboxed};
use crate::{containerd, podman};

const CONTAINERFILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/Containerfile");
pub const DAEMON_SET: &str = include_str!("../../../deploy/daemonset.yaml");
pub const IMAGE: &str = concat!("localhost/cleat:", env!("CARGO_PKG_VERSION"));

/// Builds the image around this binary, and gives it to containerd.
pub fn publish(machine: &Machine, image: &str, binary: &[u8]) {
    let context = machine.directory("context").display().to_string();
    fs::write(format!("{context}/cleat"), binary).unwrap();
    machine.run(&format!(
        "touch {context}/LICENSE {context}/THIRD-PARTY-NOTICES"
    ));
    machine.run(&format!("chmod 755 {context}/cleat"));
    machine.run(&format!(
        "podman build --pull-never --file {CONTAINERFILE} --tag {image} {context}"
    ));
    machine.run(&format!("podman save --output {context}/image.tar {image}"));
    containerd::import(machine, &format!("{context}/image.tar"));
    fs::remove_dir_all(context).unwrap();
}

fn wait_for_plugins(machine: &Machine, binary: &[u8]) {
    let is_installed =
        |name| fs::read(format!("{PLUGINS}/{name}")).is_ok_and(|found| found == binary);
    let names = ["bridge", "host-local", "loopback", "portmap"];
    machine.wait_until("the DaemonSet has installed the plugins", || {
        names.into_iter().all(is_installed)
    });
}

#[test]
fn daemon_set_installs_on_an_empty_node_and_upgrades_under_a_running_pod() {
    sandboxed(|machine| {
        let (_, pod_spec) = DAEMON_SET
            .split_once("\n    spec:")
            .expect("the DaemonSet has a pod spec");
        assert!(
            pod_spec.contains(IMAGE),
            "the DaemonSet does not name this version's image"
        );
        podman::configure(machine);
        machine.configure(&lists::bridged("10.88.0.0/16"));
        let kubelet = Kubelet::start(machine);
        kubelet.create_web_pod("early", 8080);
        kubelet.wait_for_error(&["early", "failed to find plugin"]);

        let current = fs::read(paths::cleat()).unwrap();
        publish(machine, IMAGE, &current);
        kubelet.apply("cleat", pod_spec);
        wait_for_plugins(machine, &current);
        assert_eq!(machine.wait_for_host_port(8080).server, "early");

        // Bytes after an ELF file's end make another binary that works the same.
        let next = [&current[..], b"next"].concat();
        publish(machine, "localhost/cleat:next", &next);
        kubelet.apply("cleat", &pod_spec.replace(IMAGE, "localhost/cleat:next"));
        wait_for_plugins(machine, &next);
        kubelet.create_web_pod("late", 8081);
        assert_eq!(machine.wait_for_host_port(8081).server, "late");
        assert_eq!(machine.wait_for_host_port(8080).server, "early");

        // A DaemonSet's container that exits is restarted for ever.
        let installers = machine.run("pgrep --full --count ^/cleat.install");
        assert_eq!(installers.trim(), "1");
    });
}
