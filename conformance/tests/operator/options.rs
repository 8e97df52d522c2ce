//! `release --force`, the metrics of calls, `install --dry-run`, and the log's `--since` and `--follow`.

use std::fs;
use std::path::Path;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::{own_subnets, sized};
use cleat_conformance::lan::MASTER;
use cleat_conformance::lists::{self, PLUGINS};
use cleat_conformance::paths::{self, SETTINGS};
use cleat_conformance::{Node, at_once, configs, eventually, unique};
use serde_json::{Value, json};

use crate::scene::Scene;

const LOG: &str = "/var/log/cleat/calls.log";

#[test]
fn force_takes_an_address_or_a_port_from_a_forgotten_namespace() {
    let scene = Scene::of(sized(&own_subnets(), 1));
    let reference = scene.network.with_reference();
    for network in [&scene.network, &reference] {
        for by_port in [false, true] {
            let old = scene.pod(&unique("old")).publish(Tcp, 8080, 80);
            let address = network.start(&old).v4().to_string();
            let wanted = if by_port { "8080" } else { &address };
            let refusal = scene.cli(&format!("release {wanted}"));
            assert!(refusal.stderr.contains("--force"), "{}", refusal.stderr);
            assert!(!old.link("eth0").is_null());

            scene.cli(&format!("release --force {wanted}")).success();
            assert!(old.link("eth0").is_null());
            scene.assert_clean();
            let new = scene.pod(&unique("new")).publish(Tcp, 8080, 80);
            scene.network.start(&new);
            scene.assert_reaches("127.0.0.1", 8080, &new);
            scene.network.del(&new).unwrap();
        }
    }
}

#[test]
fn force_removes_a_macvlan_too() {
    let subnets = own_subnets();
    let ipam = configs::ipam(&subnets, 1);
    let scene = Scene::of(lists::of([
        json!({"type": "macvlan", "master": MASTER, "ipam": ipam}),
    ]));
    let _router = scene.lan(&subnets);
    for network in [scene.network.clone(), scene.network.with_reference()] {
        let old = scene.pod(&unique("old"));
        old.set_sysctl(cleat_conformance::scene::DAD, "0");
        let address = network.start(&old).v4();
        scene.cli(&format!("release --force {address}")).success();
        assert!(old.link("eth0").is_null());
        scene.assert_clean();
    }
}

#[test]
fn every_call_is_counted_and_timed() {
    let scene = Scene::bridged();
    let pods = at_once(0..8, |number| scene.start(&format!("pod{number}")));
    scene.network.check(&pods[0]).unwrap();
    scene.network.add(&pods[0]).unwrap_err();
    // The counts do not depend on the log.
    fs::remove_file(LOG).unwrap();
    let page = scene.cli("metrics").success().stdout;
    for line in [
        "# TYPE cleat_calls_total counter",
        r#"cleat_calls_total{plugin="bridge",verb="ADD",outcome="success"} 8"#,
        r#"cleat_calls_total{plugin="bridge",verb="ADD",outcome="failure"} 1"#,
        r#"cleat_calls_total{plugin="portmap",verb="CHECK",outcome="success"} 1"#,
        "# TYPE cleat_call_duration_seconds histogram",
        r#"cleat_call_duration_seconds_count{plugin="bridge",verb="ADD"} 9"#,
    ] {
        assert!(
            page.lines().any(|found| found == line),
            "no {line} in\n{page}"
        );
    }
    let of_add = |line: &&str| line.contains(r#"plugin="bridge",verb="ADD""#);
    let mut buckets = page.lines().filter(of_add);
    assert!(buckets.any(|line| line.contains(r#"le="+Inf""#) && line.ends_with(" 9")));
}

#[test]
fn a_dry_run_names_the_plugins_and_the_backend_and_writes_nothing() {
    let node = Node::boot();
    node.run("iptables -t nat -A POSTROUTING -d 10.0.0.0/8 -j RETURN");
    let said = node
        .cleat(["install", "--dry-run", "/run/new"])
        .run()
        .success()
        .stdout;
    assert!(PLUGINS.iter().all(|name| said.contains(name)), "{said}");
    assert!(said.contains("Firewall backend: iptables"), "{said}");
    assert!(!Path::new("/run/new").exists() && !Path::new(SETTINGS).exists());
}

#[test]
fn since_leaves_out_the_older_entries() {
    let scene = Scene::bridged();
    scene.start("web");
    let recent = fs::read_to_string(LOG).unwrap();
    let mut old: Value = serde_json::from_str(recent.lines().next().unwrap()).unwrap();
    old["time"] = (old["time"].as_u64().unwrap() - 2 * 3_600_000).into();
    fs::write(LOG, format!("{old}\n{recent}")).unwrap();
    let count = |since| {
        scene.json(&format!("log --since {since}"))["entries"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!([count("1h"), count("3h"), count("10000years")], [1, 2, 2]);
    assert_eq!(scene.cli("log --since yesterday").status.code(), Some(2));
}

#[test]
fn follow_shows_each_call_once_across_a_move_of_the_log_and_ends_with_its_reader() {
    let scene = Scene::bridged();
    scene.start("first");
    let line = format!(
        "{} log --follow --json | sed -u 3q >/run/followed",
        paths::cleat().display()
    );
    let follower = scene.command("sh").args(["-c", &line]).spawn();
    let followed = || fs::read_to_string("/run/followed").unwrap_or_default();
    eventually("the old entry is shown", || followed().contains("first"));
    scene.start("second");
    fs::rename(LOG, format!("{LOG}.1")).unwrap();
    scene.start("third");
    follower.wait().success();
    let entries = followed();
    let entries = entries
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let containers: Vec<Value> = entries.map(|entry| entry["container"].clone()).collect();
    assert_eq!(containers, ["first", "second", "third"]);
}
