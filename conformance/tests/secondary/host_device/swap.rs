//! Cards that the reference moved or gives back, and lost state.

use std::fs;

use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Network, Pod};
use serde_json::json;

use super::site::{CARD, Site, state_of};

#[test]
fn the_references_pod_is_checked_spared_and_ended() {
    let endings: [fn(&Site, &Network, &Pod); 3] = [
        |_, network, pod| network.del(pod).unwrap(),
        |_, network, pod| network.del(&pod.with_netns("")).unwrap(),
        |site, network, _| {
            site.run("ip tuntap add uplink-tun mode tun");
            let plugin = network.list()["plugins"][0].clone();
            let plugin = plugin.with(json!({"device": "uplink-tun"}));
            let modern = site.list(lists::of([plugin]).at_version("1.1.0"));
            let listed = site.pod("listed");
            modern.add(&listed).unwrap();
            modern.gc(&[&listed]).unwrap();
            modern.del(&listed).unwrap();
        },
    ];
    let site = Site::new();
    // Without a record, a pod is known by its address, and other tests' pods can be seen.
    let range = json!({"subnet": "10.2.77.0/24"});
    let ours = site.network(json!({"ipam": {"ranges": [[range]]}}));
    let pod = site.pod("pod");
    for end in endings {
        ours.with_reference().add(&pod).unwrap();
        let refusal = ours.add(&site.pod("rival")).unwrap_err();
        refusal.assert_is(100, "held by a pod of which there is no record");
        ours.del(&pod.with_id("stranger")).unwrap();
        ours.check(&pod).unwrap();
        end(&site, &ours, &pod);
        assert_eq!(state_of(&site, CARD)["mac"], site.before["mac"]);
        assert!(site.link(CARD)["ifalias"].is_null());
        site.assert_clean();
    }
}

#[test]
fn the_reference_gives_our_pods_card_back_and_the_stale_record_does_no_harm() {
    let site = Site::new();
    let ours = site.network(json!({}));
    let first = site.pod("first");
    let result = ours.add(&first).unwrap();
    ours.with_reference().check(&first).unwrap();
    ours.with_reference().del(&first).unwrap();
    site.run(&format!("ip link set {CARD} up mtu 1450 alias rack-5"));
    let as_the_admin_left_it = state_of(&site, CARD);

    let second = site.pod("second");
    assert_eq!(ours.add(&second).unwrap().cidrs(), result.cidrs());
    ours.del(&first).unwrap();
    second.assert_reaches("10.2.0.1", 80, &site.router);
    ours.del(&second).unwrap();
    assert_eq!(state_of(&site, CARD), as_the_admin_left_it);
    site.assert_clean();
}

#[test]
fn after_the_records_are_lost_the_card_gets_its_name_back() {
    let site = Site::new();
    let network = site.network(json!({}));
    let pod = site.pod("pod");
    network.add(&pod).unwrap();
    fs::remove_dir_all("/run/cleat").unwrap();
    assert_eq!(network.add(&site.pod("rival")).unwrap_err().code, 100);
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    assert_eq!(state_of(&site, CARD)["mac"], site.before["mac"]);
    site.assert_clean();
}

#[test]
fn a_live_pod_keeps_its_card_and_its_address_from_a_namesake_and_a_lost_store() {
    let site = Site::new();
    site.run("ip link add uplink-second type veth peer name uplink-far");
    let network = site.network(json!({}));
    let pod = site.pod("pod");
    network.add(&pod).unwrap();
    let namesake = network.add(&site.pod("pod")).unwrap_err();
    namesake.assert_is(100, "in another namespace");

    fs::remove_dir_all("/var/lib/cni").unwrap();
    let second_card = site.network(json!({"device": "uplink-second"}));
    assert_eq!(second_card.add(&site.pod("other")).unwrap_err().code, 101);
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    site.assert_restored();
}
