//! A wait goes on while its queue moves, and ends with code 11 when something is stuck.

use std::fs::{self, File};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::thread::{self, sleep};
use std::time::{Duration, SystemTime};

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, V4};
use cleat_conformance::paths::STORE;
use cleat_conformance::{Backend, Network, Node, at_once, eventually};
use serde_json::json;

use crate::flavours::{LEGACY, node_with};

/// Longer than a holder may be stuck.
const LONG: Duration = Duration::from_secs(13);

/// Every change to iptables takes `seconds`, under the lock on the rules.
fn with_slow_iptables(node: &Node, seconds: f32) -> Network {
    node.use_backend(Backend::Iptables);
    let slow = format!(r#"sleep {seconds}; exec iptables-restore "$@""#);
    node.network(lists::bridged(V4))
        .with_script_for(node, &["iptables-restore"], &slow)
}

#[test]
fn a_full_node_of_adds_at_once_all_succeed_on_slow_iptables() {
    let node = Node::boot();
    let network = with_slow_iptables(&node, 0.08);
    let pods: Vec<_> = (0..110)
        .map(|index| {
            node.pod(&format!("pod{index}"))
                .publish(Tcp, 8000 + index, 80)
        })
        .collect();
    for added in at_once(&pods, |pod| network.add(pod)) {
        added.unwrap();
    }
}

#[test]
fn a_del_waits_for_an_add_that_is_itself_in_a_moving_queue() {
    let node = Node::boot();
    let network = with_slow_iptables(&node, 2.0).with_list(lists::of([lists::bridge(V4)]));
    let pods: Vec<_> = (0..8)
        .map(|index| node.pod(&format!("pod{index}")))
        .collect();
    let adds: Vec<_> = pods
        .iter()
        .map(|pod| network.step("ADD", 0, pod, None).unwrap().spawn())
        .collect();
    eventually("every ADD queues for the rules", || {
        node.leases("testnet").len() == pods.len()
    });
    let quick = network.with_tools();
    for deleted in at_once(&pods, |pod| quick.del(pod)) {
        deleted.unwrap();
    }
    for add in adds {
        add.wait().success();
    }
    node.assert_clean();
}

/// Holds the `flock` on `path` for [`LONG`], and changes `directory` as a queue of others would.
fn assert_waits_for_busy_holders(path: &Path, directory: &Path, call: impl FnOnce() + Send) {
    let held = File::open(path).unwrap();
    held.lock().unwrap();
    let directory = File::open(directory).unwrap();
    thread::scope(|scope| {
        scope.spawn(call);
        for _ in 0..LONG.as_secs() {
            sleep(Duration::from_secs(1));
            directory.set_modified(SystemTime::now()).unwrap();
        }
        held.unlock().unwrap();
    });
}

#[test]
fn an_add_waits_for_a_store_that_others_keep_busy() {
    let node = Node::boot();
    let network = node.network(lists::bridged(V4));
    network.add(&node.pod("first")).unwrap();
    let store = Path::new(STORE);
    assert_waits_for_busy_holders(&store.join("lock"), store, || {
        network.add(&node.pod("second")).unwrap();
    });
}

#[test]
fn install_waits_for_a_directory_that_others_keep_busy() {
    let node = Node::boot();
    let directory = node.directory("plugins");
    assert_waits_for_busy_holders(&directory, &directory, || {
        node.cleat(["install"]).arg(&directory).run().success();
    });
}

#[test]
fn a_wait_for_the_xtables_lock_ends_in_code_11() {
    let node = node_with(LEGACY);
    node.use_backend(Backend::Iptables);
    let network = node.network(lists::bridged(V4)).with_tools();
    let held = File::create("/run/xtables.lock").unwrap();
    held.lock().unwrap();
    let pod = node.pod("pod");
    network.add(&pod).unwrap_err().assert_is(11, "xtables");
    held.unlock().unwrap();
    network.add(&pod).unwrap();
}

#[test]
fn a_bus_that_does_not_answer_is_not_a_firewalld_that_is_not_running() {
    let node = Node::boot();
    let list = lists::of([lists::bridge(V4), json!({"type": "firewall"})]);
    let network = node.network(list).with_tools();
    let network = network.with_wrapper(&["timeout", "30"]);
    let old = node.pod("old");
    network.with_reference().add(&old).unwrap();

    fs::create_dir_all("/run/dbus").unwrap();
    let silent_bus = UnixListener::bind("/run/dbus/system_bus_socket").unwrap();
    let new = node.pod("new");
    thread::scope(|scope| {
        scope.spawn(|| network.add(&new).unwrap_err().assert_is(11, "D-Bus"));
        scope.spawn(|| network.del(&old).unwrap_err().assert_is(11, "D-Bus"));
    });
    drop(silent_bus);
    fs::remove_file("/run/dbus/system_bus_socket").unwrap();
    for pod in [&old, &new] {
        network.del(pod).unwrap();
    }
    node.assert_clean();
}
