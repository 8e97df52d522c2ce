//! States in which a repair could harm a running pod, and must not.

use std::fs;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::paths::STORE;
use cleat_conformance::{Node, Pod, ip, paths};
use serde_json::json;

use crate::scene::Scene;

#[test]
fn a_lost_gateway_is_not_put_back_while_a_pod_has_its_address() {
    let mut scene = Scene::bridged();
    let _old = scene.start("old");
    scene.run("ip address flush dev cni0");
    let ranges = json!({"ipam": {"ranges": [[{"subnet": V4, "gateway": "10.1.0.9"}]]}});
    scene.relist(lists::of([lists::bridge(V4).with(ranges)]));
    let heir = scene.pod("heir").with_args("IP=10.1.0.1");
    scene.network.start(&heir);
    let report = scene.cli("doctor --fix").stdout;
    assert!(report.contains("NOT FIXED  a pod has 10.1.0.1"), "{report}");
    scene.assert_reaches("10.1.0.1", 80, &heir);
}

#[test]
fn a_pod_of_the_references_that_turned_ipv6_off_keeps_its_host_port() {
    let scene = Scene::of(lists::bridged(DUAL));
    let outside = scene.outside();
    let vpn = scene.pod("vpn").publish(Tcp, 8080, 80);
    scene.network.with_reference().start(&vpn);
    vpn.set_sysctl("net/ipv6/conf/all/disable_ipv6", "1");
    scene.assert_healthy();
    scene.cli("gc").success();
    outside.assert_reaches(Node::V4, 8080, &vpn);
}

/// The reference gives a dead pod's address to a new pod, which must outlive `clean_up` of the dead one.
fn assert_spares_the_next_holder(clean_up: impl Fn(&Scene, &Pod)) {
    let scene = Scene::of(lists::of([lists::bridge(V4), json!({"type": "firewall"})]));
    let outside = scene.outside();
    let dead = scene.start("dead");
    let heir = scene.pod("heir");
    outside.serve(Tcp, 80);
    scene.run("iptables -P FORWARD DROP");
    scene.kill(&dead);
    fs::remove_dir_all(STORE).unwrap();
    let added = scene.network.with_reference().start(&heir);
    assert_eq!(added.v4(), ip("10.1.0.2"));
    clean_up(&scene, &dead);
    heir.assert_reaches(Node::OUTSIDE_V4, 80, &outside);
}

#[test]
fn a_dead_pods_gc_spares_the_references_pod_that_has_its_address() {
    assert_spares_the_next_holder(|scene, _| {
        assert!(scene.cli("gc").success().stdout.contains("default/dead"));
    });
}

#[test]
fn a_late_del_spares_the_references_pod_that_has_the_address() {
    assert_spares_the_next_holder(|scene, dead| scene.network.del(dead).unwrap());
}

/// The reference's ptp takes the lease first, and makes the link afterwards.
#[test]
fn gc_keeps_a_lease_that_the_references_ptp_may_be_about_to_use() {
    let scene = Scene::of(lists::of([lists::ptp(V4)]));
    scene.install_program(
        &paths::reference_dir().join("ptp"),
        &scene.plugin_dir().join("ptp"),
    );
    scene.write(format!("{STORE}/10.1.0.77"), "starting\r\neth0");
    assert_eq!(scene.json("gc")["kept"][0]["container"], "starting");
}

#[test]
fn gc_in_a_container_that_sees_no_pod_frees_nothing() {
    let scene = Scene::bridged();
    scene.network.with_reference().start(&scene.pod("web"));
    let container = [
        "--net",
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-c",
        r#"umount -l /run/netns/*; "$0" gc"#,
    ];
    let reply = scene
        .command("unshare")
        .args(container)
        .arg(paths::cleat())
        .run()
        .success();
    assert!(reply.stdout.contains("Kept 10.1.0.2"), "{reply:?}");
    assert_eq!(scene.leases("testnet").len(), 1);
}

#[test]
fn a_former_networks_lease_is_no_second_holder_and_can_be_released() {
    let scene = Scene::bridged();
    scene.write("/var/lib/cni/networks/former/10.1.0.2", "gone\r\neth0");
    let web = scene.start("web");
    scene.assert_healthy();
    scene.cli("release 10.1.0.2").success();
    assert!(scene.leases("former").is_empty());
    scene.network.check(&web).unwrap();
}

#[test]
fn the_probe_declines_a_network_whose_one_address_it_would_take() {
    let fixed = json!({"ipam": {"type": "static", "ranges": null, "addresses": [{"address": "10.1.0.2/24"}]}});
    let scene = Scene::of(lists::of([lists::bridge(V4).with(fixed)]));
    let reply = scene.cli("doctor --probe");
    assert_eq!(reply.status.code(), Some(2), "{reply:?}");
    assert!(reply.stdout.contains("a fixed address"), "{reply:?}");
}
