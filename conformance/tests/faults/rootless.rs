//! Rootless podman, nerdctl and BuildKit call the plugins in a user namespace, where root's files
//! are closed to them.

use std::fs;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch};
use cleat_conformance::paths::SETTINGS;
use cleat_conformance::{Backend, Call, Host, Network, Node, Pod, Running, at_once, eventually};
use serde_json::json;

const UID: u32 = 61_001;
const OTHER_UID: u32 = 61_002;
const GATEWAYS: [&str; 2] = ["10.1.0.1", "fd00:1::1"];

/// A user's own user and network namespaces, with a runtime and an empty pod in them.
struct Session {
    home: String,
    host: Host,
    network: Network,
    pod: Pod,
    _holders: [Running; 2],
}

impl Session {
    fn new(node: &Node, uid: u32, backend: Backend) -> Self {
        let home = node.directory(&format!("home-{uid}")).display().to_string();
        node.run(&format!("chown {uid}:{uid} {home}"));
        let as_user = format!("--reuid {uid} --regid {uid} --clear-groups");
        let setpriv = node.command("setpriv").args(as_user.split(' '));
        let holder = hold(setpriv.args(["unshare", "--map-root-user", "--net"]));
        let host = node.at("session", netns_of(&holder));
        host.run("ip link set lo up");

        let pid = holder.pid().to_string();
        let enter = ["nsenter", "--target", &pid, "--user", "--net"];
        let pod_holder = hold(node.command("unshare").arg("--net").wrapped(&enter));
        let pod = Pod::new(node.at("web", netns_of(&pod_holder))).publish(Tcp, 8080, 80);

        let chosen = json!({"cleat": {"backend": backend.name()}});
        let store = json!({"ipam": {"dataDir": format!("{home}/leases")}});
        let bridge = lists::bridge(DUAL).with(store).with(chosen.clone());
        let list = lists::of([bridge, lists::portmap().with(chosen)]);
        Self {
            home,
            host,
            network: node.network(list).with_tools().with_wrapper(&enter),
            pod,
            _holders: [holder, pod_holder],
        }
    }

    /// Runs ADD, CHECK and DEL. While the pod runs, its record must be under `records`.
    fn assert_works(&self, records: &str) {
        self.network.start(&self.pod);
        self.network.check(&self.pod).unwrap();
        for gateway in GATEWAYS {
            self.host.assert_reaches(gateway, 8080, &self.pod);
        }
        assert_ne!(self.records_under(records), "");

        self.network.del(&self.pod).unwrap();
        assert!(self.pod.link("eth0").is_null());
        for gateway in GATEWAYS {
            assert!(self.host.cannot_reach(Tcp, gateway, 8080));
        }
        assert_eq!(self.records_under(records), "");
        let leases = format!("find {}/leases -name 10.* -o -name fd00:*", self.home);
        assert_eq!(self.host.run(&leases), "");
    }

    fn records_under(&self, dir: &str) -> String {
        self.host.run(&format!("find {dir} -path */attachments/*"))
    }
}

/// Lets a call that makes namespaces end in `sleep`, which keeps them.
fn hold(call: Call) -> Running {
    let running = call.args(["sleep", "300"]).spawn();
    let name = format!("/proc/{}/comm", running.pid());
    eventually("the namespaces are made", || {
        fs::read_to_string(&name).unwrap() == "sleep\n"
    });
    running
}

fn netns_of(process: &Running) -> String {
    format!("/proc/{}/ns/net", process.pid())
}

/// A node with a /tmp of its own.
fn boot() -> Node {
    let node = Node::boot();
    node.run("mount -t tmpfs -o mode=1777 tmpfs /tmp");
    node
}

#[test]
fn settings_that_only_root_can_read_mean_the_defaults() {
    at_once(
        ["chmod 700 /etc/cni", "chmod 600 /etc/cni/cleat.json"],
        |close| {
            let node = boot();
            node.write(SETTINGS, "{}");
            node.run(close);
            node.run(&format!("chown {UID} /run"));
            Session::new(&node, UID, Backend::Nftables).assert_works("/run/cleat");
        },
    );
}

#[test]
fn records_go_under_xdg_runtime_dir_where_run_is_roots() {
    at_once(Backend::BOTH, |backend| {
        let node = boot();
        let mut session = Session::new(&node, UID, backend);
        session.network = session.network.with_env("XDG_RUNTIME_DIR", &session.home);
        session.assert_works(&session.home);
    });
}

#[test]
fn records_go_under_xdg_runtime_dir_where_root_has_made_run_cleat() {
    let node = boot();
    let roots_network = node.network(lists::bridged(DUAL));
    let roots_pod = node.pod("roots");
    roots_network.start(&roots_pod);
    node.run(&format!("chown {UID} /run"));
    let mut session = Session::new(&node, UID, Backend::Nftables);
    session.network = session.network.with_env("XDG_RUNTIME_DIR", &session.home);
    session.assert_works(&session.home);
    roots_network.check(&roots_pod).unwrap();
}

#[test]
fn without_xdg_runtime_dir_each_users_records_go_under_tmp() {
    let node = boot();
    node.run("chmod 700 /etc/cni");
    for uid in [UID, OTHER_UID] {
        let session = Session::new(&node, uid, Backend::Nftables);
        session.assert_works("/tmp");
    }
}
