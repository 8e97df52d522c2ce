//! podman's CNI backend, as root and rootless.

use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Answer, Call, Node, ip};
use serde_json::json;

use crate::image;
use crate::machine::{Machine, PLUGINS, fetch, sandboxed};

const LIST_PLUGINS: [&str; 5] = ["bridge", "host-local", "portmap", "firewall", "tuning"];

pub fn configure(machine: &Machine) {
    let config = format!(
        r#"[containers]
        default_ulimits = []
        [engine]
        cgroup_manager = "cgroupfs"
        events_logger = "file"
        runtime = "runc"
        [network]
        network_backend = "cni"
        cni_plugin_dirs = ["{PLUGINS}"]
        "#
    );
    machine.write("/etc/containers/containers.conf", &config);
    machine.write(
        "/etc/containers/policy.json",
        r#"{"default": [{"type": "insecureAcceptAnything"}]}"#,
    );
}

/// Starts the web server, after showing that it does not start without plugins.
fn start_web(machine: &Machine, podman: impl Fn() -> Call, options: &[&str]) {
    podman()
        .args(["load", "--input", &image::archive(machine)])
        .run()
        .success();
    let run = |name| {
        let line = format!("run --detach --pull=never --name {name} --hostname {name} -p 8080:80");
        podman()
            .args(line.split(' '))
            .args(options)
            .arg(image::NAME)
            .args(image::WEB_SERVER)
            .run()
    };
    let refused = run("no-plugins");
    assert!(
        refused.stderr.contains("failed to find plugin"),
        "{}",
        refused.stderr
    );
    machine.install(&LIST_PLUGINS);
    run("web").success();
}

#[test]
fn podman_publishes_a_port_through_reload_and_leaves_nothing() {
    sandboxed(|machine| {
        configure(machine);
        let bridge =
            lists::bridge("10.88.0.0/16").with(json!({"bridge": "cni-podman0", "isGateway": true}));
        let list = lists::of([
            bridge,
            lists::portmap(),
            json!({"type": "firewall", "backend": ""}),
            json!({"type": "tuning"}),
        ]);
        machine.configure(&list.with(json!({"name": "podman"})).at_version("0.4.0"));
        machine.run("iptables --policy FORWARD DROP");

        start_web(
            machine,
            || machine.command("podman"),
            &["--ip", "10.88.0.50"],
        );
        let expected = Answer {
            server: "web".into(),
            peer: ip(Node::OUTSIDE_V4),
        };
        assert_eq!(machine.wait_for_host_port(8080), expected);
        assert_eq!(machine.leases("podman"), [ip("10.88.0.50")]);

        machine.run("podman network reload web");
        assert_eq!(fetch(&machine.outside, Node::V4, 8080), Some(expected));

        machine.run("podman rm --force --time 0 web");
        machine.wait_until_clean();
    });
}

#[test]
fn rootless_podman_publishes_a_port_and_its_containers_talk() {
    sandboxed(|machine| {
        configure(machine);
        machine.run(
            "useradd --create-home --home-dir /var/tmp/rootless --add-subids-for-system --system rootless",
        );
        machine.run("install -d -o rootless /run/user/rootless");
        // slirp4netns needs the mode that udev gives this device. The copy exists only in the sandbox.
        machine.run("mount -t tmpfs tmpfs /dev/net");
        machine.run("mknod -m 666 /dev/net/tun c 10 200");
        let podman = || {
            let user = [
                "--reuid=rootless",
                "--regid=rootless",
                "--clear-groups",
                "podman",
            ];
            let call = machine.command("setpriv").args(user);
            call.env("HOME", "/var/tmp/rootless")
                .env("XDG_RUNTIME_DIR", "/run/user/rootless")
        };
        podman()
            .args(["network", "create", "--subnet", "10.89.0.0/24", "shared"])
            .run()
            .success();

        start_web(
            machine,
            podman,
            &["--network", "shared", "--ip", "10.89.0.50"],
        );
        assert_eq!(machine.wait_for_host_port(8080).server, "web");
        let client = [
            "run",
            "--rm",
            "--pull=never",
            "--network=shared",
            "--ip=10.89.0.51",
            image::NAME,
        ];
        let wget = [
            "/bin/busybox",
            "wget",
            "-qO-",
            "http://10.89.0.50/cgi-bin/who",
        ];
        let fetched = podman().args(client).args(wget).run().success();
        assert_eq!(fetched.stdout, "web 10.89.0.51\n");

        // podman may discard its network's state with the last container, so look for a leak now.
        let leftovers = machine.leftovers();
        let is_leased = |address| leftovers.iter().any(|path| path.ends_with(address));
        assert!(is_leased("/10.89.0.50"), "{leftovers:#?}");
        assert!(!is_leased("/10.89.0.51"), "{leftovers:#?}");

        podman()
            .args(["rm", "--force", "--time", "0", "web"])
            .run()
            .success();
        machine.wait_until_clean();
    });
}
