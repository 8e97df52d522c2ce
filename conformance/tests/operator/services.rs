//! What the doctor finds outside the firewall, when pods reach no service.

use cleat_conformance::lists::{self, Patch, V4};
use serde_json::json;

use crate::scene::Scene;

#[test]
fn bridged_traffic_that_skips_nat_is_named_and_left_to_the_admin() {
    let scene = Scene::flannel();
    scene.set_sysctl("net/bridge/bridge-nf-call-iptables", "0");
    let _dns = scene.start("dns");
    scene.assert_healthy();
    scene.run("ip link set cni0 type bridge nf_call_iptables 0");
    let finding = scene.assert_finds("bridge-nf-call", &["cni0", "default/dns"]);
    scene.assert_mended_by_hand(&finding, "sysctl -w net.bridge.bridge-nf-call-iptables=1");
}

#[test]
fn a_kernel_without_br_netfilter_is_named_only_where_services_need_it() {
    let scene = Scene::bridged();
    scene.network.start(&scene.pod("plain"));
    scene.run("mount -t tmpfs tmpfs /proc/sys/net/bridge");
    scene.assert_healthy();
    scene.run("iptables -t nat -N KUBE-SERVICES");
    scene.assert_finds("br-netfilter", &["modprobe br_netfilter"]);
}

#[test]
fn forwarding_that_was_turned_off_is_turned_on_again() {
    let scene = Scene::flannel();
    let _dns = scene.start("dns");
    for (name, shown) in [
        ("ip_forward", "net.ipv4.ip_forward=1"),
        ("conf/cni0/forwarding", "cni0.forwarding=1"),
    ] {
        scene.set_sysctl(&format!("net/ipv4/{name}"), "0");
        scene.assert_finds("forwarding-off", &[shown, "default/dns"]);
        scene.assert_fixes();
        assert_eq!(scene.sysctl(&format!("net/ipv4/{name}")), "1");
    }
}

#[test]
fn hairpin_that_is_off_is_named_and_mended_only_if_the_list_asks_for_it() {
    let mut scene = Scene::flannel();
    let added = scene.network.start(&scene.kubernetes_pod("dns"));
    let port = added.host_link();
    scene.run(&format!("bridge link set dev {port} hairpin off"));
    scene.assert_finds("hairpin-off", &["default/dns", port]);
    scene.assert_fixes();

    scene.relist(lists::of([json!({"type": "flannel"})]).with(json!({"name": "cbr0"})));
    let _other = scene.start("other");
    let finding = scene.assert_finds(
        "hairpin-off",
        &[
            "default/other",
            "\"hairpinMode\": true in plugins[0].delegate",
        ],
    );
    scene.assert_mended_by_hand(&finding, "bridge link set");
}

#[test]
fn a_pod_mtu_above_its_veths_is_named() {
    let scene = Scene::of(lists::of([lists::bridge(V4)]));
    let dns = scene.start("dns");
    dns.run("ip link set eth0 mtu 9000");
    scene.assert_finds(
        "mtu",
        &["its veth's", "default/dns has the MTU 9000", "has 1500"],
    );
}

#[test]
fn a_pod_mtu_above_the_overlays_is_named_before_and_after_a_pod_has_it() {
    let mut scene = Scene::flannel();
    scene.relist(lists::of([
        json!({"type": "flannel", "delegate": {"mtu": 1500, "hairpinMode": true}}),
    ]));
    scene.assert_finds(
        "mtu",
        &["the overlay's", "flannel.1 has 1450", "\"mtu\": 1450"],
    );
    let _dns = scene.start("dns");
    scene.assert_finds("mtu", &["default/dns has the MTU 1500", "\"mtu\": 1450"]);
}

#[test]
fn an_overlay_that_no_longer_fits_its_uplink_is_named() {
    let scene = Scene::flannel();
    scene.run("ip link set uplink mtu 1400");
    scene.assert_finds("mtu", &["ip link set flannel.1 mtu 1350"]);
}
