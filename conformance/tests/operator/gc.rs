//! `cleat gc` and `cleat release`.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::paths::SETTINGS;
use cleat_conformance::{Node, Pod, ip};
use serde_json::json;

use crate::scene::Scene;

/// Takes a lease whose caller has no pod, so that nothing proves its death.
fn allocate(scene: &Scene, name: &str) -> Pod {
    let caller = scene.pod(name).with_netns("dummy");
    let config = json!({"ipam": scene.network.list()["plugins"][0]["ipam"]});
    scene
        .plugin("host-local")
        .pod(&caller)
        .request("ADD", &lists::single(config))
        .run()
        .success();
    caller
}

#[test]
fn gc_reclaims_our_dead_pods_and_the_references_and_says_why_it_keeps_the_doubtful() {
    let scene = Scene::of(lists::bridged("10.71.0.0/24"));
    scene.write(SETTINGS, r#"{"reclaim": false}"#);
    let web = scene.kubernetes_pod("web").publish(Tcp, 8080, 80);
    let ours = scene.kubernetes_pod("ours").publish(Tcp, 8081, 80);
    let theirs = scene.kubernetes_pod("theirs").publish(Tcp, 8082, 80);
    scene.network.start(&web);
    scene.network.start(&ours);
    scene.network.with_reference().start(&theirs);
    allocate(&scene, "tunnel");
    scene.kill(&ours);
    scene.kill(&theirs);

    let before = scene.leftovers();
    let plan = scene.cli("gc --dry-run").success().stdout;
    for line in [
        "Would reclaim 10.71.0.3 (pod default/ours)",
        "Would reclaim 10.71.0.4",
        "Kept 10.71.0.5 (container tunnel) on testnet: its caller has no pod",
    ] {
        assert!(plan.contains(line), "{plan}");
    }
    assert_eq!(scene.leftovers(), before);

    let report = scene.json("gc");
    assert_eq!(report["reclaimed"][0]["container"], "ours");
    assert_eq!(report["reclaimed"][1]["container"], "theirs");
    assert_eq!(report["kept"][0]["addresses"], json!(["10.71.0.5"]));
    scene.assert_reaches("127.0.0.1", 8080, &web);
    assert!(scene.cli("log").stdout.contains("reclaimed 10.71.0.4"));
    scene.network.del(&web).unwrap();
    scene.cli("release 10.71.0.5").success();
    scene.assert_clean();
    assert_eq!(scene.cli("gc").success().stdout, "Nothing to reclaim.\n");
}

#[test]
fn gc_keeps_the_references_leases_while_some_pod_shows_no_address() {
    let scene = Scene::of(lists::bridged("10.72.0.0/24"));
    let vm = scene.pod("vm");
    let gone = scene.pod("gone");
    for pod in [&vm, &gone] {
        scene.network.with_reference().start(pod);
    }
    vm.run("ip address flush dev eth0");
    scene.kill(&gone);
    let report = scene.json("gc");
    assert_eq!(report["reclaimed"], json!([]));
    assert_eq!(scene.leases("testnet").len(), 2);
    let reason = report["kept"][1]["reason"].as_str().unwrap();
    assert!(reason.contains("shows no address"), "{reason}");

    let has_rule = || {
        scene
            .iptables()
            .iter()
            .any(|rule| rule.contains("10.72.0.3"))
    };
    assert!(has_rule());
    scene.cli("release 10.72.0.3").success();
    assert_eq!(scene.leases("testnet"), [ip("10.72.0.2")]);
    assert!(!has_rule());
}

#[test]
fn gc_removes_a_dead_pods_ports_that_the_reference_left_without_a_lease() {
    let scene = Scene::of(lists::of([
        lists::bridge("10.73.0.0/24").with(json!({"ipMasq": false})),
        lists::portmap(),
    ]));
    let gone = scene.pod("gone").publish(Tcp, 8080, 80);
    scene.network.with_reference().start(&gone);
    scene.kill(&gone);
    scene.run("rm -r /var/lib/cni");
    scene.assert_finds("orphaned-rules", &["host port 8080/tcp of container gone"]);
    scene.cli("gc").success();
    scene.assert_clean();
}

#[test]
fn release_refuses_what_a_live_pod_holds_whoever_attached_it() {
    let scene = Scene::bridged();
    let outside = scene.outside();
    let ours = scene.kubernetes_pod("ours").publish(Tcp, 8080, 80);
    let theirs = scene.kubernetes_pod("theirs").publish(Tcp, 8081, 80);
    scene.network.start(&ours);
    scene.network.with_reference().start(&theirs);
    // Another vendor's plugin has put a plain allocator's address to use.
    allocate(&scene, "vendor").run("ip address add 10.1.0.4/32 dev lo");
    for wanted in ["10.1.0.2", "10.1.0.3", "10.1.0.4", "8080", "8081/tcp"] {
        let refusal = scene.cli(&format!("release {wanted}"));
        assert!(
            refusal.status.code() == Some(1) && refusal.stderr.contains("is alive"),
            "{refusal:?}"
        );
    }
    let unused = scene.cli("release 10.1.0.99");
    assert!(unused.stderr.contains("no attachment has"));
    let malformed = scene.cli("release web");
    assert!(malformed.stderr.contains("no address or host port"));
    assert_eq!(scene.leases("testnet").len(), 3);
    outside.assert_reaches(Node::V4, 8080, &ours);
    outside.assert_reaches(Node::V4, 8081, &theirs);
}

#[test]
fn release_frees_a_doubtful_host_port_for_the_next_pod() {
    let scene = Scene::bridged();
    let mappings = json!({"portMappings": [{"hostPort": 8080, "containerPort": 80}]});
    let config =
        json!({"prevResult": {"ips": [{"address": "10.9.0.2/24"}]}, "runtimeConfig": mappings});
    let doubtful = scene.pod("doubtful").with_netns("dummy");
    scene
        .plugin("portmap")
        .pod(&doubtful)
        .request("ADD", &lists::single(config))
        .run()
        .success();
    let web = scene.kubernetes_pod("web").publish(Tcp, 8080, 80);
    let refusal = scene.network.add(&web).unwrap_err();
    refusal.assert_is(100, "doubtful");
    scene.network.del(&web).unwrap();

    let released = scene.cli("release 8080/tcp").success();
    assert!(released.stdout.contains("host port 8080/tcp"));
    scene.network.start(&web);
    scene.assert_reaches("127.0.0.1", 8080, &web);
}
