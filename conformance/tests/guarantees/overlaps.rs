//! Subnets that overlap, on one bridge or two, never put an address in two places or cut a pod off.

use cleat_conformance::configs::{SMALL, SMALL_V4, bridged_with};
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::reach::{assert_reaches, serving_outside};
use cleat_conformance::scene::Scene;
use cleat_conformance::{Node, ip};
use serde_json::{Value, json};

/// The plugins that make a pod's interface, each as a function from subnets to its config.
const INTERFACE_PLUGINS: [fn(&str) -> Value; 2] = [lists::bridge, lists::ptp];

fn on_another_bridge(subnet: &str) -> Value {
    bridged_with(subnet, json!({"bridge": "cni1"})).with(json!({"name": "other"}))
}

#[test]
fn a_running_pods_address_never_becomes_the_gateway() {
    for plugin in INTERFACE_PLUGINS {
        let scene = Scene::new(lists::of([plugin("10.3.0.0/23")]));
        let old = scene.attach(scene.pod("old").with_args("IP=10.3.1.1"));
        let narrower = scene.with_list(lists::of([plugin("10.3.1.0/24")]));
        let refusal = narrower.refusal(&scene.pod("refused"));
        refusal.assert_is(100, "10.3.1.1 is held by container old");
        scene.assert_working([&old]);
        scene.del(&old);
        scene.assert_working([&narrower.start("new")]);
    }
}

#[test]
fn a_former_gateway_that_pods_still_use_is_not_given_out() {
    for plugin in INTERFACE_PLUGINS {
        let scene = Scene::new(lists::of([plugin("10.2.1.8/29")]));
        let old = scene.start("old");
        let range =
            json!({"subnet": "10.2.1.0/28", "rangeStart": "10.2.1.9", "rangeEnd": "10.2.1.11"});
        let wider = plugin("10.2.1.0/28").with(json!({"ipam": {"ranges": [[range]]}}));
        let wider = scene.with_list(lists::of([wider]));
        let pods = wider.assert_room_for(1, &[old]);
        assert_eq!(pods[0].added.v4(), ip("10.2.1.11"));
    }
}

#[test]
fn the_hosts_own_address_on_the_bridge_is_not_given_out() {
    let scene = Scene::small(SMALL_V4);
    scene.run("ip link add cni0 type bridge");
    scene.run("ip address add 10.1.0.2/29 dev cni0");
    let fixed = json!({"ipam": {"type": "static", "addresses": [{"address": "10.1.0.2/29"}]}});
    let fixed = scene.with_list(bridged_with(SMALL_V4, fixed));
    let refusal = fixed.refusal(&scene.pod("fixed"));
    refusal.assert_is(100, "10.1.0.2 is the node's own");
    scene.assert_room_for(SMALL - 1, &[]);
}

#[test]
fn a_narrower_subnet_on_another_bridge_is_refused_only_if_a_pod_lies_in_it() {
    let scene = Scene::new(lists::bridged("10.2.0.0/16"));
    let old = scene.start("old");
    let around_the_pod = scene.with_list(on_another_bridge("10.2.0.0/24"));
    let refusal = around_the_pod.refusal(&scene.pod("refused"));
    refusal.assert_is(100, "the bridge cni0, which has pods inside it");

    let beside_the_pod = scene.with_list(on_another_bridge("10.2.9.0/24"));
    let new = beside_the_pod.start("new");
    scene.assert_working([&old, &new]);
}

#[test]
fn a_pod_gets_no_address_that_another_bridges_narrower_subnet_would_swallow() {
    let scene = Scene::new(on_another_bridge("10.2.0.0/24"));
    let old = scene.start("old");
    let wider = scene.with_list(lists::bridged("10.2.0.0/16"));
    let refusal = wider.refusal(&scene.pod("refused"));
    refusal.assert_is(100, "the bridge cni1, which still has ports");
    scene.assert_working([&old]);
    scene.del(&old);
    scene.assert_working([&wider.start("new")]);
}

#[test]
fn a_dead_pods_teardown_spares_the_pod_that_has_its_address_now() {
    let fixed = json!({"type": "static", "addresses": [{"address": "10.1.0.2/24"}]});
    let bridge = lists::bridge(lists::V4).with(json!({"ipam": fixed, "cleat": {"reclaim": false}}));
    let firewall = json!({"type": "firewall", "cleat": {"reclaim": false}});
    let scene = Scene::new(lists::of([bridge, firewall]));
    let _outside = serving_outside(&scene);
    scene.run("iptables -P FORWARD DROP");
    let dead = scene.start("dead");
    scene.kill(&dead);
    let heir = scene.start("heir");
    scene.del(&dead);
    assert_reaches(&heir, Node::OUTSIDE_V4, 80, "outside");
}

#[test]
fn a_routed_pod_and_a_bridged_one_never_share_an_address() {
    let [bridge, ptp] = INTERFACE_PLUGINS;
    for [first, second] in [[bridge, ptp], [ptp, bridge]] {
        let scene = Scene::new(lists::of([first(lists::V4)]));
        let old = scene.start("old");
        let other = scene.with_list(lists::of([second(lists::V4)]).with(json!({"name": "other"})));
        let asker = scene
            .pod("refused")
            .with_args("IgnoreUnknown=1;IP=10.1.0.2");
        other.refusal(&asker).assert_is(100, "10.1.0.");
        scene.assert_working([&old]);
    }
}
