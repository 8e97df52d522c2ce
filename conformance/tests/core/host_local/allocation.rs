//! Which addresses host-local gives, and what else its result holds.

use std::fs;

use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::{Node, ip};
use serde_json::json;

use super::allocator::Allocator;

#[test]
fn each_range_set_gives_one_address() {
    let allocator = Allocator::new(lists::host_local("10.1.0.0/24 fd00:1::/64 10.2.0.0/16"));
    assert_eq!(allocator.take("a"), "10.1.0.2/24 fd00:1::2/64 10.2.0.2/16");
    assert_eq!(allocator.take("b"), "10.1.0.3/24 fd00:1::3/64 10.2.0.3/16");
}

#[test]
fn the_old_top_level_subnet_comes_before_the_range_sets() {
    let old = json!({"subnet": "10.3.0.0/24", "rangeStart": "10.3.0.50", "gateway": "10.3.0.254"});
    let allocator = Allocator::new(lists::host_local(V4).with(old));
    let added = allocator.network.add(&allocator.pod).unwrap();
    assert_eq!(added.cidrs(), ["10.3.0.50/24", "10.1.0.2/24"]);
    assert_eq!(added["ips"][0]["gateway"], "10.3.0.254");
}

#[test]
fn the_network_gateway_and_broadcast_addresses_are_never_given() {
    assert_eq!(
        Allocator::new(lists::host_local("10.1.0.0/30")).exhaust(),
        ["10.1.0.2"]
    );
    assert_eq!(
        Allocator::new(lists::host_local("fd00:1::/126")).exhaust(),
        ["fd00:1::2", "fd00:1::3"]
    );
}

#[test]
fn range_start_and_end_are_inclusive_and_skip_the_gateway() {
    let range = json!({"subnet": V4, "rangeStart": "10.1.0.10", "rangeEnd": "10.1.0.13", "gateway": "10.1.0.11"});
    assert_eq!(
        Allocator::new(json!({"ranges": [[range]]})).exhaust(),
        ["10.1.0.10", "10.1.0.12", "10.1.0.13"]
    );
}

#[test]
fn a_set_goes_on_to_its_next_range_with_that_ranges_gateway() {
    let allocator =
        Allocator::new(json!({"ranges": [[{"subnet": "10.1.0.0/30"}, {"subnet": "10.2.0.0/29"}]]}));
    assert_eq!(allocator.take("a"), "10.1.0.2/30");
    let added = allocator.network.add(&allocator.pod).unwrap();
    assert_eq!(
        added["ips"],
        json!([{"address": "10.2.0.2/29", "gateway": "10.2.0.1"}])
    );
}

#[test]
fn a_freed_address_comes_back_only_after_all_the_others() {
    let allocator = Allocator::new(lists::host_local("10.1.0.0/29"));
    allocator.take("first");
    allocator.take("second");
    allocator.release("first");
    assert_eq!(
        allocator.exhaust(),
        ["10.1.0.4", "10.1.0.5", "10.1.0.6", "10.1.0.2"]
    );
}

#[test]
fn a_full_second_set_leaves_no_lease_in_the_first() {
    let allocator = Allocator::new(lists::host_local("fd00:1::/64 10.1.0.0/30"));
    assert_eq!(allocator.exhaust().len(), 1);
    assert_eq!(allocator.leases(), ["10.1.0.2", "fd00:1::2"]);
}

#[test]
fn resolv_conf_becomes_the_results_dns() {
    let allocator =
        Allocator::new(lists::host_local(V4).with(json!({"resolvConf": "/run/resolv.conf"})));
    let failure = allocator.network.add(&allocator.pod).unwrap_err();
    failure.assert_is(7, "/run/resolv.conf");
    assert!(allocator.leases().is_empty());
    let text = "# note\n; note\nnameserver 10.0.0.1\n  nameserver\tfd00::1\nnameserver\ndomain a.test\n\
                search b.test c.test\noptions ndots:2\noptions rotate\nsortlist 10.0.0.0\n";
    allocator.node.write("/run/resolv.conf", text);
    let dns = json!({
        "nameservers": ["10.0.0.1", "fd00::1"], "domain": "a.test",
        "search": ["b.test", "c.test"], "options": ["ndots:2", "rotate"],
    });
    assert_eq!(allocator.network.add(&allocator.pod).unwrap()["dns"], dns);
}

#[test]
fn addresses_can_be_requested_in_cni_args_args_and_runtime_config_at_once() {
    let ipam = lists::host_local("10.1.0.0/24 10.2.0.0/24 fd00:1::/64 10.4.0.0/24");
    let allocator = Allocator::with_keys(ipam, json!({"args": {"cni": {"ips": ["10.2.0.22"]}}}));
    let pod = allocator
        .pod
        .with_args("IP=10.1.0.11")
        .with_capability("ips", json!(["fd00:1::33/64"]));
    let added = allocator.network.add(&pod).unwrap();
    assert_eq!(
        added.cidrs(),
        [
            "10.1.0.11/24",
            "10.2.0.22/24",
            "fd00:1::33/64",
            "10.4.0.2/24"
        ]
    );
}

#[test]
fn a_request_for_a_held_foreign_or_gateway_address_fails_and_takes_nothing() {
    let allocator = Allocator::new(lists::host_local("fd00:1::/64 10.1.0.0/24"));
    allocator.take("holder");
    for (address, code) in [
        ("10.1.0.2", 100),
        ("10.9.0.2", 7),
        ("10.1.0.1", 7),
        ("10.1.0.255", 7),
    ] {
        let pod = allocator.pod.with_args(&format!("IP={address}"));
        let failure = allocator.network.add(&pod).unwrap_err();
        failure.assert_is(code, address);
    }
    assert_eq!(allocator.leases(), ["10.1.0.2", "fd00:1::2"]);
}

#[test]
fn ip_ranges_from_the_runtime_come_first_and_are_enough() {
    for (ipam, wanted) in [
        (lists::host_local(V4), "10.5.0.2/24 10.1.0.2/24"),
        (json!({}), "10.5.0.2/24"),
    ] {
        let allocator = Allocator::new(ipam);
        let pod = allocator
            .pod
            .with_capability("ipRanges", json!([[{"subnet": "10.5.0.0/24"}]]));
        assert_eq!(
            allocator.network.add(&pod).unwrap().cidrs().join(" "),
            wanted
        );
        allocator.network.del(&pod).unwrap();
        allocator.node.assert_clean();
    }
}

#[test]
fn an_impossible_range_is_code_7() {
    let node = Node::boot();
    let pod = node.pod("pod");
    for ranges in [
        json!([]),
        json!([[]]),
        json!([[{}]]),
        json!([[{"subnet": "10.1.0.0/32"}]]),
        json!([[{"subnet": "10.1.0.5/24"}]]),
        json!([[{"subnet": "10.1.0.0/+8"}]]),
        json!([[{"subnet": "10.1.0.0/255.255.255.0"}]]),
        json!([[{"subnet": V4, "rangeStart": "10.2.0.1"}]]),
        json!([[{"subnet": V4, "rangeEnd": "fd00::1"}]]),
        json!([[{"subnet": V4, "rangeStart": "10.1.0.9", "rangeEnd": "10.1.0.3"}]]),
        json!([[{"subnet": V4}, {"subnet": "fd00:1::/64"}]]),
        json!([[{"subnet": V4}, {"subnet": "10.1.0.128/25"}]]),
        json!([[{"subnet": V4}], [{"subnet": "10.0.0.0/8"}]]),
    ] {
        let network = node.network(lists::of([
            json!({"type": "host-local", "ipam": {"ranges": ranges}}),
        ]));
        network
            .add(&pod)
            .expect_err(&ranges.to_string())
            .assert_is(7, "ipam");
    }
}

#[test]
fn a_huge_range_costs_no_more_system_calls_than_a_small_one() {
    let small = calls_to_wrap_round(V4, "10.1.0.254", "10.1.0.3");
    for huge in [
        calls_to_wrap_round("10.0.0.0/8", "10.255.255.254", "10.0.0.3"),
        calls_to_wrap_round("fd00:1::0/64", "fd00:1::ffff:ffff:ffff:ffff", "fd00:1::3"),
    ] {
        assert!(huge <= small + small / 10, "{huge} calls against {small}");
    }
}

/// Counts the system calls of an ADD that searches on from the subnet's `last` address, and so
/// wraps round to its `first` free one.
fn calls_to_wrap_round(subnet: &str, last: &str, first: &str) -> usize {
    let allocator = Allocator::new(lists::host_local(subnet));
    // A store's first ADD looks at every process of the machine, and their number varies.
    let earlier = allocator.pod.with_id("earlier");
    allocator.network.add(&earlier).unwrap();
    allocator.write_store("last_reserved_ip.0", last);
    let traced = allocator
        .network
        .with_wrapper(&["strace", "-f", "-o", "/run/trace"]);
    let added = traced.add(&allocator.pod).unwrap();
    assert_eq!(added.addresses(), [ip(first)]);
    let trace = fs::read_to_string("/run/trace").unwrap();
    assert!(trace.contains(first), "the trace misses the lease: {trace}");
    trace.lines().count()
}
