//! The log of calls, and `cleat log`.

use std::fs;

use cleat_conformance::lists;
use serde_json::{Value, json};

use crate::scene::Scene;

const LOG: &str = "/var/log/cleat/calls.log";

fn entries(scene: &Scene, options: &str) -> Vec<Value> {
    let log = scene.json(format!("log {options}").trim_end());
    log["entries"].as_array().unwrap().clone()
}

#[test]
fn each_call_that_changed_something_or_failed_has_one_line() {
    let scene = Scene::of(lists::bridged("10.1.0.0/30"));
    let empty = scene.cli("log").success().stdout;
    assert!(empty.starts_with("No such call"));
    let first = scene.start("first");
    scene.network.check(&first).unwrap();
    scene
        .network
        .add(&scene.kubernetes_pod("second"))
        .unwrap_err();
    scene.kill(&first);
    let third = scene.start("third");
    scene.network.del(&third).unwrap();
    scene.network.del(&third).unwrap();

    let all = entries(&scene, "");
    let seen: Value = all
        .iter()
        .map(|entry| json!([entry["verb"], entry["pod"], entry["code"]]))
        .collect();
    let expected = json!([
        ["ADD", "default/first", 0],
        ["ADD", "default/second", 101],
        ["ADD", "default/third", 0],
        ["DEL", "default/third", 0]
    ]);
    assert_eq!(seen, expected);
    let repair = all[2]["repairs"][0].as_str().unwrap();
    assert!(repair.contains("reclaimed pod default/first"), "{repair}");
    assert_eq!(entries(&scene, "--failed"), all[1..2]);
    assert_eq!(entries(&scene, "-n 1"), all[3..]);
    assert_eq!(entries(&scene, "--pod third").len(), 2);

    let table = scene.cli("log").success().stdout;
    assert_eq!(table.lines().count(), 5);
    assert!(
        table.contains("  ok 10.1.0.2/30\n") && table.contains("error 101: no IP addresses"),
        "{table}"
    );
}

#[test]
fn a_full_log_is_rotated_once_and_a_damaged_line_is_passed_over() {
    let scene = Scene::bridged();
    // This is more than the size at which the log is rotated.
    let filler = "{\"verb\":\"cut short\n".repeat(120_000);
    for name in ["first", "second", "third"] {
        scene.write(LOG, &filler);
        scene.start(name);
    }
    scene.start("last");
    assert_eq!(fs::read_dir("/var/log/cleat").unwrap().count(), 2);
    let kept = entries(&scene, "");
    let containers: Vec<_> = kept.iter().map(|entry| &entry["container"]).collect();
    assert_eq!(containers, ["third", "last"]);
}

#[test]
fn a_log_that_cannot_be_written_fails_no_call() {
    for damage in [
        "mount -o remount,ro /var/log",
        "mkfifo /var/log/cleat/calls.log",
        "mkdir /var/log/cleat/calls.log",
    ] {
        let scene = Scene::bridged();
        scene.run("mkdir /var/log/cleat");
        scene.run(damage);
        let web = scene.start("web");
        scene.network.del(&web).unwrap();
        scene.assert_clean();
    }
}
