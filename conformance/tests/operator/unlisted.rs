//! Networks that have no list on disk, as under Nomad, Multus and Apptainer.

use std::fs;

use cleat_conformance::configs::{SMALL, own_subnets, sized};
use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::paths::LIST;
use cleat_conformance::{Network, unique};
use serde_json::{Value, json};

use crate::mending::Ward;
use crate::scene::Scene;

const NOMAD_ARGS: &str =
    "NOMAD_JOB_ID=shop;IgnoreUnknown=true;NOMAD_NAMESPACE=prod;NOMAD_GROUP_NAME=api";

fn without_file(list: Value) -> Scene {
    let scene = Scene::of(list);
    fs::remove_file(LIST).unwrap();
    scene
}

#[test]
fn the_records_alone_serve_to_check_mend_count_and_probe() {
    let ward = Ward::on(without_file(sized(&own_subnets(), SMALL)), Network::clone);
    let scene = &ward.scene;
    scene.assert_healthy();
    ward.assert_mends_a_bridge();
    ward.assert_mends_in_pod("pod-route", "ip route del default");

    let network = &scene.json("ls")["networks"][0];
    assert_eq!(network["list"], Value::Null);
    assert_eq!(network["ranges"][0]["used"], 2);
    let metrics = scene.cli("metrics").success().stdout;
    assert!(
        metrics.contains("cleat_range_capacity{network=\"testnet\""),
        "{metrics}"
    );
    let probe = &scene.json("doctor --probe")["probe"];
    assert_eq!(probe["steps"][2]["result"], "passed", "{probe:#}");

    scene.run("iptables -P FORWARD DROP");
    scene.assert_finds(
        "forward-drop",
        &["default/web", "the runtime's definition of testnet"],
    );
}

#[test]
fn the_cache_names_a_plugin_that_the_network_lacks() {
    let scene = without_file(lists::of([lists::bridge(V4), json!({"type": "meter"})]));
    let path = scene.third_party_plugin("meter", "jq .prevResult");
    let network = scene.network.with_path(&path).with_cache_on_disk();
    network.start(&scene.pod("web"));
    fs::remove_file(path[1].join("meter")).unwrap();
    scene.assert_finds("missing-plugin", &["meter", "testnet"]);
}

#[test]
fn nomads_jobs_are_shown_and_found_whoever_attached_them() {
    let ipam = json!({"ipam": {"dataDir": "/run/cni/nomad"}});
    let list = lists::of([lists::bridge(&own_subnets()).with(ipam)]);
    let scene = without_file(list.with(json!({"name": "nomad"})));
    let network = scene.network.with_cache_on_disk();
    let theirs = scene.pod(&unique("theirs"));
    network
        .with_reference()
        .start(&theirs.with_args(&NOMAD_ARGS.replace("shop", "old")));
    assert_eq!(scene.json("ls old")["attachments"][0]["pod"], "prod/old");

    scene
        .network
        .start(&scene.pod("ours").with_args(NOMAD_ARGS));
    let found = &scene.json("ls shop")["attachments"];
    assert_eq!(found.as_array().unwrap().len(), 1);
    assert_eq!(found[0]["pod"], "prod/shop");
    assert_eq!(scene.json("log --pod shop")["entries"][0]["verb"], "ADD");
    scene.assert_healthy();
}

#[test]
fn a_pod_of_the_references_with_no_lease_is_listed_while_it_runs() {
    let ipam = json!({"type": "static", "addresses": [{"address": "10.1.0.9/24"}]});
    let scene = without_file(lists::of([json!({"type": "bridge", "ipam": ipam})]));
    let pod = scene.pod("fixed");
    let added = scene
        .network
        .with_reference()
        .with_cache_on_disk()
        .start(&pod);
    let entry = &scene.json("ls")["attachments"][0];
    assert_eq!(
        [&entry["state"], &entry["addresses"][0]],
        ["alive", "10.1.0.9"]
    );
    scene.run(&format!("ip link set {} down", added.host_link()));
    scene.assert_finds("host-link", &["container fixed"]);
    scene.kill(&pod);
    assert_eq!(scene.json("ls")["attachments"], json!([]));
}
