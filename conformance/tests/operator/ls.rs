//! `cleat ls` and `cleat metrics`.

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::lists::{self, DUAL};
use serde_json::{Value, json};

use crate::scene::Scene;

fn containers(listing: &Value) -> Vec<&str> {
    listing["attachments"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["container"].as_str().unwrap())
        .collect()
}

#[test]
fn an_address_leads_to_its_pod_link_and_ports() {
    let scene = Scene::of(lists::bridged(DUAL));
    let added = scene
        .network
        .start(&scene.kubernetes_pod("web").publish(Tcp, 8080, 80));
    let listing = scene.json("ls");
    let range = json!({"range": "10.1.0.1-10.1.0.254", "subnets": ["10.1.0.0/24"], "used": 1, "capacity": 253});
    assert_eq!(listing["networks"][0]["ranges"][0], range);
    let web = &listing["attachments"][0];
    assert_eq!(web["pod"], "default/web");
    assert_eq!(web["state"], "alive");
    assert_eq!(web["addresses"], json!(added.addresses()));
    assert_eq!(web["hostLink"], added.host_link());
    assert_eq!(
        web["ports"],
        json!([{"protocol": "tcp", "hostIP": null, "hostPort": 8080, "containerPort": 80}])
    );

    let table = scene.cli("ls").success().stdout;
    let line = |start: &str| table.lines().find(|line| line.starts_with(start)).unwrap();
    assert!(line("testnet").contains("1 of 253 (0%)"), "{table}");
    for (heading, cell) in [
        ("HOST LINK", added.host_link()),
        ("PORTS", "8080/tcp->80"),
        ("STATE", "alive"),
    ] {
        let column = line("POD").find(heading);
        assert!(column.is_some(), "no {heading} in {table}");
        assert_eq!(line("default/web").find(cell), column, "{table}");
    }
}

#[test]
fn the_references_pods_are_listed_with_the_names_in_the_runtimes_cache() {
    let scene = Scene::of(lists::bridged("10.74.0.0/24"));
    let old = scene.pod("old");
    let gone = scene.pod("gone");
    let added = scene
        .network
        .with_reference()
        .start(&old.publish(Udp, 53, 53));
    scene.network.with_reference().start(&gone);
    scene.kill(&gone);
    let cache = json!({"cniArgs": [["K8S_POD_NAMESPACE", "kube-system"], ["K8S_POD_NAME", "dns"]]});
    scene.write("/var/lib/cni/results/testnet-old-eth0", &cache.to_string());

    let listing = scene.json("ls");
    let old = &listing["attachments"][0];
    assert_eq!(old["pod"], "kube-system/dns");
    assert_eq!(old["state"], "alive");
    assert_eq!(old["hostLink"], added.host_link());
    assert_eq!(old["ports"][0]["hostPort"], 53);
    let gone = &listing["attachments"][1];
    assert_eq!(gone["addresses"], json!(["10.74.0.3"]));
    assert_eq!(gone["state"], "dead");
}

#[test]
fn a_pod_whose_lease_and_record_are_lost_is_still_listed() {
    let scene = Scene::bridged();
    let _web = scene.start("web");
    scene.run("rm -r /var/lib/cni /run/cleat");
    assert_eq!(containers(&scene.json("ls 10.1.0.2")), ["web"]);
}

#[test]
fn filters_choose_by_address_port_pod_and_container() {
    let scene = Scene::bridged();
    scene.network.start(
        &scene
            .kubernetes_pod("web")
            .with_id("aa11")
            .publish(Tcp, 53, 80),
    );
    scene.network.start(
        &scene
            .kubernetes_pod("dns")
            .with_id("bb22")
            .publish(Udp, 53, 53),
    );
    for (filter, expected) in [
        ("--address 10.1.0.3", &["bb22"][..]),
        ("10.1.0.2", &["aa11"]),
        ("--port 53", &["aa11", "bb22"]),
        ("53/udp", &["bb22"]),
        ("--pod default/w", &["aa11"]),
        ("dns", &["bb22"]),
        ("--container bb", &["bb22"]),
        ("--container bb --pod web", &[]),
    ] {
        assert_eq!(
            containers(&scene.json(&format!("ls {filter}"))),
            expected,
            "{filter}"
        );
    }
}

#[test]
fn metrics_give_range_use_and_findings() {
    let scene = Scene::of(lists::bridged("10.1.0.0/29"));
    let _web = scene.start("web");
    let gone = scene.start("gone");
    scene.kill(&gone);
    let metrics = scene.cli("metrics").success().stdout;
    for line in [
        "# TYPE cleat_range_used gauge",
        r#"cleat_range_used{network="testnet",range="10.1.0.1-10.1.0.6"} 2"#,
        r#"cleat_range_capacity{network="testnet",range="10.1.0.1-10.1.0.6"} 5"#,
        r#"cleat_attachments{network="testnet",state="dead"} 1"#,
        r#"cleat_attachments{network="testnet",state="unknown"} 0"#,
        r#"cleat_findings{check="dead-lease",severity="problem"} 1"#,
        "cleat_problems 1",
    ] {
        assert!(
            metrics.lines().any(|found| found == line),
            "no {line} in {metrics}"
        );
    }
}
