//! The firewall plugin against the real firewalld, on a D-Bus that only this node has.

use std::fs;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch};
use cleat_conformance::{Network, Node, Reply, Running, eventually};
use serde_json::{Value, json};

const BUS: &str = r#"<busconfig>
  <listen>unix:path=/run/dbus/system_bus_socket</listen>
  <auth>EXTERNAL</auth>
  <policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>
</busconfig>"#;
const NAME: &str = "org.fedoraproject.FirewallD1";

fn start_bus(node: &Node) -> Running {
    node.write("/run/dbus/bus.conf", BUS);
    let bus = node
        .command("dbus-daemon")
        .args(["--nofork", "--config-file=/run/dbus/bus.conf"])
        .spawn();
    eventually("D-Bus listens", || {
        fs::exists("/run/dbus/system_bus_socket").unwrap()
    });
    bus
}

fn start_firewalld(node: &Node) -> [Running; 2] {
    let bus = start_bus(node);
    node.write(
        "/run/firewalld-config/firewalld.conf",
        "DefaultZone=public\nFirewallBackend=nftables\n",
    );
    let args = [
        "--nofork",
        "--nopid",
        "--log-target=file",
        "--system-config=/run/firewalld-config",
    ];
    let firewalld = node.command("firewalld").args(args).spawn();
    eventually("firewalld runs", || {
        let state = ask(
            node,
            "org.freedesktop.DBus.Properties.Get",
            &[NAME, "state"],
        );
        state.stdout.contains("RUNNING")
    });
    [firewalld, bus]
}

/// Calls one of firewalld's D-Bus methods, with arguments that are all strings.
fn ask(node: &Node, method: &str, strings: &[&str]) -> Reply {
    let to = [
        "--system",
        "--print-reply",
        &format!("--dest={NAME}"),
        "/org/fedoraproject/FirewallD1",
        method,
    ];
    node.command("dbus-send")
        .args(to)
        .args(strings.iter().map(|text| format!("string:{text}")))
        .run()
}

fn ask_zone(node: &Node, method: &str, strings: &[&str]) -> String {
    ask(node, &format!("{NAME}.zone.{method}"), strings)
        .success()
        .stdout
}

fn sources(node: &Node, zone: &str) -> Vec<String> {
    let reply = ask_zone(node, "getSources", &[zone]);
    // dbus-send prints each source between quotes.
    let quoted = reply.split('"').skip(1).step_by(2);
    quoted.map(String::from).collect()
}

fn guarded(node: &Node, keys: Value) -> Network {
    node.network(lists::of([
        lists::bridge(DUAL),
        lists::portmap(),
        json!({"type": "firewall"}).with(keys),
    ]))
}

#[test]
fn a_running_firewalld_is_found_and_trusts_the_pod_until_its_del() {
    let node = Node::boot();
    let outside = node.outside();
    outside.serve(Tcp, 80);
    let _daemons = start_firewalld(&node);
    let network = guarded(&node, json!({}));
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    let unlisted = node.pod("unlisted");
    network.start(&pod);
    network
        .with_list(lists::bridged(DUAL))
        .add(&unlisted)
        .unwrap();
    assert_eq!(sources(&node, "trusted"), ["10.1.0.2/32", "fd00:1::2/128"]);
    pod.assert_reaches(Node::OUTSIDE_V4, 80, &outside);
    outside.assert_reaches(Node::V4, 8080, &pod);
    assert!(unlisted.cannot_reach(Tcp, Node::OUTSIDE_V4, 80));
    network.check(&pod).unwrap();
    network.forget(&pod);
    network.del(&pod.with_netns("")).unwrap();
    assert_eq!(sources(&node, "trusted"), [""; 0]);
    assert_eq!(node.iptables(), [""; 0]);
}

#[test]
fn the_configured_zone_is_used_checked_and_must_exist() {
    let node = Node::boot();
    let _daemons = start_firewalld(&node);
    let zoned = |zone| {
        guarded(
            &node,
            json!({"backend": "firewalld", "firewalldZone": zone}),
        )
    };
    let network = zoned("internal");
    let pod = node.pod("pod");
    ask_zone(&node, "addSource", &["internal", "10.1.0.2/32"]);
    network.add(&pod).unwrap();
    assert_eq!(sources(&node, "internal").len(), 2);
    assert_eq!(sources(&node, "trusted").len(), 0);
    ask_zone(&node, "removeSource", &["internal", "fd00:1::2/128"]);
    network.check(&pod).unwrap_err().assert_is(102, "fd00:1::2");
    network.del(&pod).unwrap();
    assert_eq!(sources(&node, "internal"), [""; 0]);

    let failure = zoned("nowhere").add(&pod).unwrap_err();
    assert!(failure.message.contains("nowhere"), "{failure}");
    zoned("nowhere").del(&pod).unwrap();
    node.assert_clean();
}

#[test]
fn a_bus_without_firewalld_means_iptables_unless_firewalld_is_demanded() {
    let node = Node::boot();
    let _bus = start_bus(&node);
    guarded(&node, json!({}))
        .with_tools()
        .add(&node.pod("pod"))
        .unwrap();
    assert!(
        node.iptables()
            .contains(&"-A CNI-FORWARD -s 10.1.0.2/32 -j ACCEPT".into())
    );
    let demanding = guarded(&node, json!({"backend": "firewalld"}));
    let pod = node.pod("demanding");
    let failure = demanding.add(&pod).unwrap_err();
    failure.assert_is(11, "firewalld");
    demanding.del(&pod).unwrap();
}
