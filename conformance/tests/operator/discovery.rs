//! The commands find a node's lists and plugins with no arguments.

use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::{Call, Node, Running, eventually};
use nix::sys::signal::Signal;
use serde_json::json;

/// A node that has none of this machine's plugins or runtime settings.
fn bare_node() -> Node {
    let node = Node::boot();
    for directory in ["/opt", "/usr/lib/cni", "/etc/containerd", "/etc/containers"] {
        node.run(&format!("mount -t tmpfs tmpfs {directory}"));
    }
    node
}

fn doctor(node: &Node) -> Call {
    node.cleat(["doctor"])
        .without_env("CNI_PATH")
        .env("HOME", "/run/home")
}

/// Asserts that the doctor finds the list, wants its plugins in one place, and is content once they are there.
#[track_caller]
fn assert_looks_in(node: &Node, doctor: &Call, file: &str, bridge: &str, plugins: &str) {
    let list = lists::of([lists::bridge(V4).with(json!({"bridge": bridge}))]);
    node.write(file, &list.to_string());
    let report = doctor.run().stdout;
    assert!(
        report.contains(&format!("Network testnet ({file})")),
        "{report}"
    );
    assert!(
        report
            .lines()
            .any(|line| line.contains("is not in") && line.contains(plugins)),
        "{report}"
    );
    node.cleat(["install", plugins]).run().success();
    doctor.run().success();
}

#[test]
fn the_usual_k3s_and_podman_directories_are_found() {
    for (file, bridge, plugins) in [
        ("/etc/cni/net.d/10.conflist", "cni0", "/opt/cni/bin"),
        (
            "/var/lib/rancher/k3s/agent/etc/cni/net.d/10.conflist",
            "cni0",
            "/var/lib/rancher/k3s/data/cni",
        ),
        (
            "/run/home/.config/cni/net.d/podman.conflist",
            "cni-podman1",
            "/usr/lib/cni",
        ),
    ] {
        let node = bare_node();
        assert_looks_in(&node, &doctor(&node), file, bridge, plugins);
    }
}

#[test]
fn a_running_containerds_own_directories_are_used() {
    let node = bare_node();
    node.write(
        "/etc/containerd/config.toml",
        "[cni]\n  bin_dir = \"/run/bin\"\n  conf_dir = '/run/lists'\n",
    );
    node.write("/run/containerd/containerd.sock", "");
    assert_looks_in(
        &node,
        &doctor(&node),
        "/run/lists/10.conflist",
        "cni0",
        "/run/bin",
    );
}

#[test]
fn variables_override_and_flags_override_those() {
    let node = bare_node();
    let by_variables = doctor(&node)
        .env("NETCONFPATH", "/run/a")
        .env("CNI_PATH", "/run/none::/run/a-bin");
    assert_looks_in(
        &node,
        &by_variables,
        "/run/a/10.conflist",
        "cni0",
        "/run/a-bin",
    );
    let by_flags = by_variables.args(["--conf-dir", "/run/b", "--plugin-dir", "/run/b-bin"]);
    assert_looks_in(&node, &by_flags, "/run/b/10.conflist", "cni0", "/run/b-bin");
    let empty = doctor(&node).env("NETCONFPATH", "").env("CNI_PATH", "");
    assert_looks_in(
        &node,
        &empty,
        "/etc/cni/net.d/10.conflist",
        "cni0",
        "/opt/cni/bin",
    );
}

/// Runs a program under a runtime's name, which only waits.
fn run_as(node: &Node, name: &str, arguments: &[&str]) -> Running {
    let program = node.directory("runtime").join(name);
    node.script(&program, "sleep 60 & trap 'kill $!' TERM; wait");
    let running = node.command(&program).args(arguments).spawn();
    let comm = format!("/proc/{}/comm", running.pid());
    eventually("the runtime runs", || {
        std::fs::read_to_string(&comm).is_ok_and(|found| found.trim() == name)
    });
    running
}

/// Asserts that the doctor reads the list in /run/lists, and looks for its plugins in /run/plugins.
fn assert_looks_in_run(node: &Node) {
    node.write("/run/lists/10-a.conflist", &lists::bridged(V4).to_string());
    let doctor = node.cleat(["doctor", "--json"]).without_env("CNI_PATH");
    let report = doctor.run().json();
    assert_eq!(report["networks"][0]["list"], "/run/lists/10-a.conflist");
    let finding = &report["findings"][0];
    assert_eq!(
        finding["remedy"]
            .as_str()
            .map(|it| it.contains("/run/plugins")),
        Some(true),
        "{report:#}"
    );
}

#[test]
fn containerds_config_is_the_one_on_its_command_line_with_its_imports() {
    let node = Node::boot();
    let config =
        "imports = ['/run/conf.d/*.toml']\n[cni]\nconf_dir = '/run/lists'\nbin_dir = '/old'";
    node.write("/run/other.toml", config);
    node.write("/run/conf.d/10.toml", "[cni]\nbin_dir = '/run/plugins'");
    let runtime = run_as(&node, "containerd", &["--config=/run/other.toml"]);
    assert_looks_in_run(&node);
    runtime.signal(Signal::SIGTERM);
    runtime.wait();
}

#[test]
fn crios_directories_come_from_its_drop_ins_and_its_flags() {
    let node = Node::boot();
    node.write("/run/crio.d/10-old", "[crio.network]\nnetwork_dir = '/old'");
    let newer = "[crio.network]\nnetwork_dir = '/run/lists'\nplugin_dirs = ['/old']";
    node.write("/run/crio.d/20-new", newer);
    let flags = ["-d", "/run/crio.d", "--cni-plugin-dir", "/run/plugins"];
    let runtime = run_as(&node, "crio", &flags);
    assert_looks_in_run(&node);
    runtime.signal(Signal::SIGTERM);
    runtime.wait();
}
