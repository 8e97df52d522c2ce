//! A node that is an unprivileged container: its uplink and some of its processes lead to namespaces that it
//! may not look into.

use std::fs;

use cleat_conformance::lists::{self, V4};
use cleat_conformance::{Node, eventually, paths};

/// What the container runs: it waits for its uplink, and then adds a pod.
const INSIDE: &str = "
    until ip link show eth0; do sleep 0.01; done
    ip address add 192.0.2.2/24 dev eth0
    mount -t tmpfs tmpfs /run
    ip netns add pod
    /var/lib/cleat add testnet /run/netns/pod";

#[test]
fn the_references_dead_leases_heal_and_a_pod_starts() {
    for plugin in [
        lists::bridge("10.1.0.0/30"),
        lists::ptp("10.1.0.0/30"),
        lists::ptp(V4),
    ] {
        let node = Node::boot();
        node.write(paths::LIST, &lists::of([plugin]).to_string());
        node.write(format!("{}/10.1.0.2", paths::STORE), "dead\r\neth0");
        node.install_program(&paths::cleat(), "/var/lib/cleat".as_ref());
        // The outer shell stays in the first network namespace, as rootless podman's own processes do.
        let script =
            r#"unshare --net timeout 60 sh -ec 'echo $$ >/var/lib/inner; eval "$INSIDE"'; exit $?"#;
        let container =
            node.command("unshare")
                .args(["--map-root-user", "--mount", "sh", "-c", script]);
        let running = container
            .env("INSIDE", INSIDE)
            .env("CNI_PATH", node.plugin_dir())
            .spawn();
        let inner_pid = || fs::read_to_string("/var/lib/inner").unwrap_or_default();
        eventually("the container has started", || inner_pid().ends_with('\n'));
        node.run(&format!(
            "ip link add uplink type veth peer name eth0 netns {}",
            inner_pid()
        ));
        let printed = running.wait().success().stdout;
        assert!(printed.contains(r#""address": "10.1.0."#), "{printed}");
    }
}
