//! What the doctor finds in leases, bridges and rules, and what `--fix` does about it.

use std::fs;

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::lists::{self, V4};
use cleat_conformance::paths::{SETTINGS, STORE};
use cleat_conformance::{Node, flannel, ip};
use serde_json::json;

use crate::scene::Scene;

#[test]
fn dead_and_empty_leases_go_and_the_live_pod_keeps_its_own() {
    let scene = Scene::bridged();
    let outside = scene.outside();
    let web = scene.kubernetes_pod("web").publish(Tcp, 8080, 80);
    let gone = scene.kubernetes_pod("gone");
    scene.network.start(&web);
    scene.network.start(&gone.publish(Tcp, 8081, 80));
    scene.kill(&gone);
    scene.assert_finds("dead-lease", &["10.1.0.3 of pod default/gone", "cleat gc"]);
    scene.write(format!("{STORE}/10.1.0.9"), "");
    scene.finding("empty-lease", &["testnet/10.1.0.9"]);

    scene.assert_fixes();
    assert_eq!(scene.leases("testnet"), [ip("10.1.0.2")]);
    outside.assert_reaches(Node::V4, 8080, &web);
    scene.network.del(&web).unwrap();
    scene.assert_clean();
}

#[test]
fn a_doubled_lease_is_named_and_only_the_spare_can_be_released() {
    let scene = Scene::of(lists::bridged("10.75.0.0/24"));
    let _web = scene.start("web");
    scene.write(format!("{STORE}/10.75.0.9"), "web\r\neth0");
    scene.assert_finds(
        "doubled-lease",
        &["10.75.0.2, 10.75.0.9", "cleat release 10.75.0.9"],
    );
    assert!(scene.cli("release 10.75.0.2").stderr.contains("is alive"));
    scene.cli("release 10.75.0.9").success();
    assert_eq!(scene.leases("testnet"), [ip("10.75.0.2")]);
    scene.assert_healthy();
}

#[test]
fn an_address_that_the_reference_gave_out_twice_is_named() {
    let scene = Scene::bridged();
    let first = scene.start("first");
    let second = scene.kubernetes_pod("second");
    fs::remove_dir_all(STORE).unwrap();
    assert_eq!(
        scene.network.with_reference().start(&second).v4(),
        ip(&first.addresses("eth0")[0])
    );
    scene.assert_finds(
        "doubled-lease",
        &["10.1.0.2", "pod default/first", "container second"],
    );
}

#[test]
fn a_running_pods_lost_lease_is_written_again() {
    let scene = Scene::of(lists::bridged(lists::DUAL));
    let web = scene.start("web");
    fs::remove_file(format!("{STORE}/fd00:1::2")).unwrap();
    scene.assert_finds("lost-lease", &["default/web"]);
    scene.assert_fixes();
    fs::remove_dir_all(STORE).unwrap();
    scene.assert_finds("lost-lease", &["default/web", "10.1.0.2"]);
    scene.assert_fixes();
    scene.network.check(&web).unwrap();
    scene.kill(&web);
    scene.cli("gc").success();
    scene.assert_clean();
}

#[test]
fn a_range_is_nearly_full_from_nine_tenths() {
    let range = json!({"type": "host-local", "subnet": V4, "rangeStart": "10.1.0.11", "rangeEnd": "10.1.0.20"});
    let scene = Scene::of(lists::of([json!({"type": "ptp", "ipam": range})]));
    for index in 0..8 {
        scene.start(&format!("pod{index}"));
    }
    scene.assert_healthy();
    let _ninth = scene.start("ninth");
    scene.assert_finds("range-full", &["nearly full", "9 of 10"]);
}

#[test]
fn a_read_only_store_is_named() {
    let scene = Scene::bridged();
    fs::create_dir_all(STORE).unwrap();
    scene.run(&format!("mount -t tmpfs -o ro tmpfs {STORE}"));
    scene.assert_finds("store-unwritable", &[STORE]);
}

#[test]
fn a_stale_gateway_goes_once_unused_and_the_admins_address_stays() {
    let mut scene = Scene::bridged();
    let old = scene.kubernetes_pod("old");
    scene.network.with_reference().start(&old);
    scene.run("ip address add 192.168.7.7/24 dev cni0");
    scene.relist(lists::bridged("10.5.0.0/24"));
    let in_use = scene.finding("stale-address", &["10.1.0.1/24", "container old"]);
    assert_eq!(in_use["severity"], "note");
    scene.cli("doctor --fix").success();
    scene.assert_reaches("10.1.0.2", 80, &old);

    scene.network.with_reference().del(&old).unwrap();
    scene.assert_finds("stale-address", &["10.1.0.1/24", "10.5.0.1/24"]);
    scene.cli("doctor --fix").success();
    assert_eq!(scene.addresses("cni0"), ["192.168.7.7/24"]);
    let remedy = "ip address del 192.168.7.7/24 dev cni0";
    let foreign = scene.finding("foreign-address", &[remedy]);
    assert_eq!(foreign["severity"], "note");
}

#[test]
fn a_flannel_subnet_that_differs_from_the_bridges_is_named_with_its_pods() {
    let scene = Scene::flannel();
    let old = scene.start("old");
    scene.assert_healthy();
    flannel::lease(&scene, "10.2.44.1/24");
    scene.assert_finds(
        "flannel-subnet",
        &["10.2.1.1/24", "10.2.44.1/24", "default/old"],
    );
    assert_eq!(scene.cli("doctor --fix").status.code(), Some(1));
    scene.assert_reaches("10.2.1.2", 80, &old);

    scene.kill(&old);
    scene.assert_fixes();
    assert!(scene.addresses("cni0").is_empty());
    scene.assert_clean();
}

#[test]
fn a_gateway_that_someone_removed_is_put_back_and_a_bridge_that_is_down_is_named() {
    let scene = Scene::bridged();
    let web = scene.start("web");
    scene.run("ip address flush dev cni0");
    scene.assert_finds("lost-gateway", &["10.1.0.1/24", "default/web"]);
    scene.assert_fixes();
    scene.assert_reaches("10.1.0.2", 80, &web);
    scene.network.with_reference().start(&scene.pod("theirs"));
    scene.run("ip address flush dev cni0");
    scene.assert_finds("lost-gateway", &["container theirs"]);
    scene.assert_fixes();
    scene.run("ip link set cni0 down");
    let finding = scene.assert_finds("bridge-down", &["default/web"]);
    scene.assert_mended_by_hand(&finding, "ip link set");
}

#[test]
fn lost_rules_are_named_and_restored_on_either_backend() {
    for (backend, damage) in [
        ("nftables", "nft flush ruleset"),
        ("nftables", "nft flush map ip cleat ports"),
        ("iptables", "iptables -t nat -F"),
    ] {
        let scene = Scene::bridged();
        scene.write(SETTINGS, &json!({"backend": backend}).to_string());
        let outside = scene.outside();
        let web = scene.kubernetes_pod("web").publish(Tcp, 8080, 80);
        scene.network.start(&web);
        scene.assert_healthy();
        scene.run(damage);
        scene.assert_finds("lost-rules", &["default/web"]);
        scene.assert_fixes();
        outside.assert_reaches(Node::V4, 8080, &web);
        scene.network.check(&web).unwrap();
    }
}

#[test]
fn rules_whose_pod_and_record_are_gone_are_removed() {
    let scene = Scene::bridged();
    let gone = scene.kubernetes_pod("gone").publish(Tcp, 8080, 80);
    scene.network.start(&gone);
    scene.kill(&gone);
    scene.run("rm -r /run/cleat /var/lib/cni");
    scene.assert_finds("orphaned-rules", &["no record"]);
    scene.assert_fixes();
    scene.assert_clean();
}

#[test]
fn a_node_that_has_come_to_need_the_iptables_backend_is_told_so() {
    let scene = Scene::bridged();
    scene.run("iptables -t nat -A POSTROUTING -d 172.16.0.0/12 -j ACCEPT");
    scene.assert_finds("needs-iptables", &["172.16.0.0/12", "cleat install"]);
    scene
        .cleat(["install"])
        .arg(scene.plugin_dir())
        .run()
        .success();
    scene.assert_healthy();
}

/// The limits belong to the whole machine, so the node is shown lower ones in plain files.
#[test]
fn a_conntrack_or_neighbour_table_that_is_nearly_full_is_named() {
    let scene = Scene::bridged();
    let web = scene.start("web");
    scene.assert_reaches("10.1.0.2", 80, &web);
    // The answer does not matter: the question adds a flow to the conntrack table.
    web.cannot_reach(Udp, "10.1.0.1", 9);
    scene.write("/run/one/default/gc_thresh3", "1\n");
    scene.run("mount --bind /run/one/default/gc_thresh3 /proc/sys/net/netfilter/nf_conntrack_max");
    scene.assert_finds(
        "conntrack-full",
        &["sysctl -w net.netfilter.nf_conntrack_max="],
    );
    scene.run("mount --bind /run/one /proc/sys/net/ipv4/neigh");
    scene.finding(
        "neighbours-full",
        &["sysctl -w net.ipv4.neigh.default.gc_thresh3="],
    );
}
