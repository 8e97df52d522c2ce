//! `ipMasqExclude`, of bridge and ptp.

use cleat_conformance::lists::{self, DUAL, Patch};
use cleat_conformance::started::Started;
use cleat_conformance::{Backend, Node, ip};
use serde_json::{Value, json};

use crate::site::{FAR_V4, FAR_V6, Site, on_each_backend};

fn excluding(plugin: Value, ranges: &[&str]) -> Value {
    let keys = json!({"ipMasq": true, "ipMasqExclude": ranges});
    lists::of([plugin.with(keys), lists::portmap()])
}

fn excluding_far() -> Value {
    excluding(
        lists::bridge(DUAL),
        &["203.0.113.0/24", "2001:db8:aaaa::/48"],
    )
}

#[track_caller]
fn assert_seen_as(site: &Site, pod: &Started, destination: &str, address: impl ToString) {
    let seen = pod.assert_reaches(destination, 80, &site.outside);
    assert_eq!(seen, ip(address.to_string()), "at {destination}");
}

#[track_caller]
fn assert_only_far_is_excluded(site: &Site, pod: &Started) {
    assert_seen_as(site, pod, FAR_V4, pod.added.v4());
    assert_seen_as(site, pod, FAR_V6, pod.added.v6());
    assert_seen_as(site, pod, Node::OUTSIDE_V4, Node::V4);
    assert_seen_as(site, pod, Node::OUTSIDE_V6, Node::V6);
}

#[test]
fn excluded_destinations_see_the_pod_whatever_befalls_rules_and_records() {
    on_each_backend(&excluding_far(), |site| {
        site.route_pods_from_outside();
        let plain = site.with_list(lists::bridged(DUAL)).start("plain");
        let pod = site.start("pod");
        site.assert_outlasts_damage(|| {
            assert_only_far_is_excluded(site, &pod);
            assert_seen_as(site, &plain, FAR_V4, Node::V4);
            site.network.check(&pod).unwrap();
        });
        site.del(&pod);
        site.assert_no_rule_names(&pod);
        site.assert_clean_without([&plain]);
    });
}

#[test]
fn excluding_all_of_ipv6_masquerades_ipv4_alone() {
    on_each_backend(&excluding(lists::ptp(DUAL), &["::/0"]), |site| {
        site.route_pods_from_outside();
        let pod = site.start("pod");
        site.assert_outlasts_damage(|| {
            assert_seen_as(site, &pod, FAR_V4, Node::V4);
            assert_seen_as(site, &pod, FAR_V6, pod.added.v6());
            site.network.check(&pod).unwrap();
        });
        site.assert_clean_without([&pod]);
    });
}

#[test]
fn check_notices_a_lost_exclusion() {
    on_each_backend(&excluding_far(), |site| {
        let pod = site.start("pod");
        let mut saved = site.save_rules();
        for rules in &mut saved {
            *rules = rules.replace("203.0.113.0/24", "198.51.100.0/24");
        }
        site.reload_rules(&saved);
        site.network.check(&pod).unwrap_err().assert_is(102, "");
    });
}

#[test]
fn rollback_keeps_a_running_pods_exclusions() {
    on_each_backend(&excluding_far(), |site| {
        site.route_pods_from_outside();
        let pod = site.start("pod");
        site.cleat(["rollback"]).run().success();
        assert_only_far_is_excluded(site, &pod);
        site.with_reference().del(&pod);
        site.assert_no_rule_names(&pod);
    });
}

#[test]
fn rollback_keeps_them_on_a_node_without_iptables() {
    let site = Site::new(&excluding_far(), Backend::Nftables);
    site.run("mount -t tmpfs tmpfs /etc/alternatives");
    site.route_pods_from_outside();
    let pod = site.start("pod");
    site.cleat(["rollback"]).run().success();
    assert_only_far_is_excluded(&site, &pod);
    site.assert_clean_without([&pod]);
}
