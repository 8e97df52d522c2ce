//! /run/cleat, or a part of it, is lost under running pods.

use std::fs;
use std::path::PathBuf;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::paths::STORE;
use cleat_conformance::reach::assert_reaches;
use cleat_conformance::{Network, Node, Pod};
use serde_json::{Value, json};

use crate::backends::{Site, on_each_backend};

fn lose_state() {
    fs::remove_dir_all("/run/cleat").unwrap();
}

fn in_state_directory(name: &str) -> PathBuf {
    let mut directories = fs::read_dir("/run/cleat").unwrap();
    directories.next().unwrap().unwrap().path().join(name)
}

fn lose_hints() {
    fs::remove_file(in_state_directory("hints.1")).unwrap();
}

fn lose_records() {
    for record in fs::read_dir(in_state_directory("attachments")).unwrap() {
        fs::remove_file(record.unwrap().path()).unwrap();
    }
}

#[track_caller]
fn assert_port_is_refused(site: &Site, network: &Network, port: u16) {
    for host_ip in [Node::V4, Node::V6, ""] {
        let rival = site.node.pod("rival").publish_on(host_ip, Tcp, port, 80);
        let failure = network.add(&rival).unwrap_err();
        failure.assert_is(100, &port.to_string());
        network.del(&rival).unwrap();
    }
}

#[test]
fn a_live_pods_port_is_refused_to_others_whatever_is_lost() {
    for lose in [lose_state, lose_hints, lose_records] {
        on_each_backend(|site| {
            let owner = site.start("owner", 8080);
            lose();
            assert_port_is_refused(site, &site.network, 8080);
            site.assert_published(8080, &owner);
            site.assert_clean_without(&[&owner]);
        });
    }
}

/// Loses the state, and then the rules, each with an ADD after it.
fn lose_state_and_then_rules(site: &Site, network: &Network) {
    let add_and_del = || {
        let passing = site.node.pod("passing").publish(Tcp, 9090, 80);
        network.add(&passing).unwrap();
        network.del(&passing).unwrap();
    };
    lose_state();
    add_and_del();
    site.node.run("nft flush ruleset");
    add_and_del();
}

#[test]
fn rebuilt_records_bring_the_rules_back_after_a_flush() {
    let guarded = lists::bridge(DUAL).with(json!({"macspoofchk": true}));
    let routed = lists::ptp(DUAL).with(json!({"ipMasq": true}));
    let marked = lists::portmap().with(json!({"masqAll": true, "markMasqBit": 5}));
    let firewall = json!({"type": "firewall", "ingressPolicy": "same-bridge"});
    for list in [
        lists::of([guarded, lists::portmap(), firewall]),
        lists::of([routed, marked]),
    ] {
        on_each_backend(|site| {
            let network = site.network.with_list(list.clone());
            let pod = site.node.pod("pod").publish(Tcp, 8080, 80);
            let pod = pod.publish_on(Node::V4, Tcp, 8081, 80);
            network.start(&pod);
            lose_state_and_then_rules(site, &network);

            site.assert_published(8080, &pod);
            site.outside.assert_reaches(Node::V4, 8081, &pod);
            assert!(site.outside.cannot_reach(Tcp, Node::V6, 8081));
            site.assert_masqueraded(&pod);
            network.check(&pod).unwrap();
            network.del(&pod).unwrap();
            site.node.assert_clean();
        });
    }
}

/// The reference's bridge stands for another vendor's plugin, which calls our host-local.
fn behind_another_vendor(site: &Site, ipam: Value) -> Network {
    let theirs = site.node.copy_reference_plugins("theirs", &["bridge"]);
    let bridge = lists::bridge(DUAL).with(json!({"ipMasq": false, "ipam": ipam}));
    site.network
        .with_list(lists::of([bridge, lists::portmap()]))
        .with_path(&[&theirs, site.node.plugin_dir()])
}

#[test]
fn so_they_do_behind_another_vendors_plugin() {
    on_each_backend(|site| {
        let network = behind_another_vendor(site, json!({}));
        let pod = site.node.pod("pod").publish(Tcp, 8080, 80);
        network.start(&pod);
        lose_state_and_then_rules(site, &network);
        site.assert_published(8080, &pod);
        network.del(&pod).unwrap();
        site.node.assert_clean();
    });
}

#[test]
fn a_pod_whose_name_is_lost_keeps_its_port_and_stops_a_rollback() {
    let site = Site::on("nftables");
    let network = behind_another_vendor(&site, json!({"dataDir": "/var/lib/elsewhere"}));
    let pod = site.node.pod("pod").publish(Tcp, 8080, 80);
    network.start(&pod);
    lose_state();
    assert_port_is_refused(&site, &network, 8080);

    let reply = site.node.cleat(["rollback"]).run();
    assert!(!reply.status.success(), "{reply:?}");
    assert!(reply.stderr.contains("10.1.0.2"), "{reply:?}");
    site.assert_published(8080, &pod);
    network.del(&pod).unwrap();
    site.node.cleat(["rollback"]).run().success();
    site.node.assert_clean();
}

#[test]
fn a_vendors_pod_that_has_lost_its_lease_too_keeps_its_port_only_until_a_flush() {
    on_each_backend(|site| {
        let network = behind_another_vendor(site, json!({}));
        let pod = site.node.pod("pod").publish(Tcp, 8080, 80);
        let address = network.start(&pod).v4();
        fs::remove_dir_all(STORE).unwrap();
        lose_state();
        network.start(&site.node.pod("second").publish(Tcp, 8081, 80));
        site.assert_published(8080, &pod);

        site.node.run("nft flush ruleset");
        network.start(&site.node.pod("third").publish(Tcp, 8082, 80));
        assert!(site.outside.cannot_reach(Tcp, Node::V4, 8080));
        assert_reaches(&site.node, address, 80, "pod");
    });
}

/// A pod whose port is closed to the machine outside, in IPv4.
fn start_private(site: &Site) -> (Network, Pod) {
    let conditions = match site.backend {
        "nftables" => json!(["ip", "saddr", "!=", Node::OUTSIDE_V4]),
        _ => json!(["!", "-s", Node::OUTSIDE_V4]),
    };
    let portmap = lists::portmap().with(json!({"conditionsV4": conditions}));
    let network = site
        .network
        .with_list(lists::of([lists::bridge(DUAL), portmap]));
    let pod = site.node.pod("private").publish(Tcp, 8080, 80);
    network.start(&pod);
    (network, pod)
}

#[test]
fn a_port_with_conditions_stays_its_pods_and_never_becomes_public() {
    on_each_backend(|site| {
        let (network, pod) = start_private(site);
        lose_state();
        assert_port_is_refused(site, &site.network, 8080);
        site.node.assert_reaches(Node::V4, 8080, &pod);
        site.outside.assert_reaches(Node::V6, 8080, &pod);
        assert!(site.outside.cannot_reach(Tcp, Node::V4, 8080));

        let saved = site.save_rules();
        lose_state_and_then_rules(site, &network);
        assert!(site.outside.cannot_reach(Tcp, Node::V4, 8080));
        site.flush_and_load_rules(&saved);
        network.del(&pod).unwrap();
        site.node.assert_clean();
    });
}

#[test]
fn del_of_one_interface_leaves_what_another_shares() {
    let limits = json!({"type": "bandwidth", "egressRate": 80_000_000, "egressBurst": 800_000});
    let bridge = lists::bridge(V4).with(json!({"isDefaultGateway": false, "isGateway": true}));
    let list = lists::of([bridge, lists::portmap(), limits]);
    for lose in [lose_state, lose_records] {
        on_each_backend(|site| {
            let network = site.network.with_list(list.clone());
            let pod = site.node.pod("pod");
            let eth0 = pod.publish(Tcp, 8080, 80);
            let eth1 = pod.with_ifname("eth1").publish(Tcp, 8081, 80);
            network.start(&eth0);
            network.add(&eth1).unwrap();
            lose();
            network.del(&eth0).unwrap();

            pod.run("ip route add default via 10.1.0.1");
            assert_eq!(site.node.links_of_kind("ifb").len(), 1);
            site.outside.assert_reaches(Node::V4, 8081, &pod);
            pod.assert_reaches(Node::OUTSIDE_V4, 80, &site.outside);
            network.del(&eth1).unwrap();
            site.node.assert_clean();
        });
    }
}

#[test]
fn rollback_hands_over_the_pods_whose_records_are_lost() {
    for lose in [lose_state, lose_records] {
        on_each_backend(|site| {
            let pod = site.start("pod", 8080);
            lose();
            site.network.del(&site.node.pod("unknown")).unwrap();
            site.node.cleat(["rollback"]).run().success();
            site.assert_published(8080, &pod);
            site.assert_masqueraded(&pod);
            site.network.with_reference().del(&pod).unwrap();
            site.node.assert_clean();
        });
    }
}

#[test]
fn rollback_gives_no_rules_to_a_pod_that_the_reference_has_deleted() {
    on_each_backend(|site| {
        // Older versions of the reference fail a DEL that finds no masquerading chain.
        let bridge = lists::bridge(DUAL).with(json!({"ipMasq": false}));
        let network = site
            .network
            .with_list(lists::of([bridge, lists::portmap()]));
        let lingering = site.node.pod("lingering").publish(Tcp, 8080, 80);
        let live = site.node.pod("live").publish(Tcp, 8081, 80);
        network.start(&lingering);
        network.start(&live);
        let reference = network.with_reference();
        reference.del(&lingering).unwrap();
        site.node.cleat(["rollback"]).run().success();
        site.assert_published(8081, &live);
        reference.del(&live).unwrap();
        site.node.assert_clean();
    });
}

#[test]
fn a_stale_lease_in_another_store_does_not_cost_the_references_pod_its_port() {
    on_each_backend(|site| {
        let own_store = json!({"ipam": {"dataDir": "/var/lib/elsewhere"}});
        let list = lists::of([lists::bridge(V4).with(own_store), lists::portmap()]);
        let network = site.network.with_list(list);
        let old = site.node.pod("old").publish(Tcp, 8080, 80);
        network.with_reference().start(&old);
        site.node.write(format!("{STORE}/10.1.0.2"), "gone\r\neth0");

        let rival = site.node.pod("rival").publish(Tcp, 8080, 80);
        network.add(&rival).unwrap_err().assert_is(100, "old");
        site.outside.assert_reaches(Node::V4, 8080, &old);
    });
}
