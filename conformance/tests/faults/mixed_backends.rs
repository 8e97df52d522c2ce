//! Some pods have their rules in iptables, and new ones get theirs in nftables.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::{SMALL, bridged_with, ipam, own_subnets, stem};
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::paths::FIREWALL_TOOLS;
use cleat_conformance::reach::{assert_published, serving_outside};
use cleat_conformance::scene::Scene;
use cleat_conformance::{Backend, Node, at_once, unique};
use serde_json::json;

#[test]
fn the_references_deleted_pod_does_not_come_back_with_saved_rules() {
    let scene = Scene::small(&own_subnets());
    scene.use_backend(Backend::Nftables);
    let outside = serving_outside(&scene);
    let reference = scene.with_reference();
    let kept = reference.start_on("kept", 8081);
    let deleted = reference.start_on(&unique("deleted"), 8080);
    let programs = ["iptables", "ip6tables"];
    for program in programs {
        let saved = scene.run(&format!("{program}-save"));
        scene.write(format!("/run/{program}"), &saved);
    }
    scene.del(&deleted);
    let heir = scene.start_on("heir", 8080);
    for program in programs {
        scene.run(&format!("{program}-restore /run/{program}"));
    }

    let next = scene.start("next");
    assert_published(&outside, 8080, "heir");
    assert_published(&outside, 8081, "kept");
    kept.assert_gets_out();
    scene.assert_clean_without([&kept, &heir, &next]);
}

#[test]
fn an_add_on_nftables_restores_the_rules_of_pods_on_iptables() {
    let scene = Scene::small(&own_subnets());
    let outside = serving_outside(&scene);
    scene.use_backend(Backend::Iptables);
    let old = scene.start_on("old", 8080);
    scene.use_backend(Backend::Nftables);
    scene.run("nft flush ruleset");

    let new = scene.start_on("new", 8081);
    assert_published(&outside, 8080, "old");
    old.assert_gets_out();
    scene.assert_clean_without([&old, &new]);
}

/// Unlike the other flavour, this one leaves no trace of a flush in nftables.
#[test]
fn so_it_does_with_legacy_iptables() {
    let scene = Scene::small(&own_subnets());
    // That program takes the tool's name as its first argument.
    let script = r#"exec xtables-legacy-multi $TOOL "$@""#;
    let legacy = scene
        .network
        .with_script_for(&scene, &FIREWALL_TOOLS, script);
    let scene = scene.with_network(legacy);
    let outside = scene.outside();
    scene.use_backend(Backend::Iptables);
    let _old = scene.start_on("old", 8080);
    scene.use_backend(Backend::Nftables);
    let _new = scene.start_on("new", 8081);
    assert_published(&outside, 8080, "old");
    scene.run("iptables-legacy -t nat -F");
    assert!(outside.cannot_reach(Tcp, Node::V4, 8080));
    scene.start_on("next", 8082);
    assert_published(&outside, 8080, "old");
}

#[test]
fn the_references_pod_keeps_its_rules_while_it_has_an_address_in_either_family() {
    at_once(Backend::BOTH, |backend| {
        let subnets = own_subnets();
        let own_store = ipam(&subnets, SMALL).with(json!({"dataDir": "/var/lib/elsewhere"}));
        let scene = Scene::new(bridged_with(&subnets, json!({"ipam": own_store})));
        scene.use_backend(backend);
        let outside = serving_outside(&scene);
        let live = scene.with_reference().start_on("live", 8080);
        let cidrs = live.added.cidrs();
        live.run(&format!("ip address del {} dev eth0", cidrs[0]));

        let other = lists::bridge(&own_subnets()).with(json!({"bridge": "cni1"}));
        let other = lists::of([other, lists::portmap()]).with(json!({"name": "other"}));
        scene.with_list(other).start_on("next", 8081);

        let (subnet, _) = subnets.split_once(' ').unwrap();
        live.run(&format!("ip address add {} dev eth0", cidrs[0]));
        live.run(&format!("ip route add default via {}1", stem(subnet)));
        assert_published(&outside, 8080, "live");
        live.assert_gets_out();
    });
}
