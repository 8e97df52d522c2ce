//! The host-local allocator and its store, which other tools read.

use std::fs::{self, File};
use std::time::Duration;

use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::{Network, Node, Pod, ip};
use serde_json::{Value, json};

const STORE: &str = "/var/lib/cni/networks/testnet";

/// host-local on its own. Its callers share one live namespace, and differ in their IDs.
struct Allocator {
    node: Node,
    network: Network,
    pod: Pod,
}

impl Allocator {
    fn new(ipam: Value) -> Self {
        Self::with_keys(ipam, json!({}))
    }

    fn with_keys(ipam: Value, keys: Value) -> Self {
        let node = Node::boot();
        let capabilities = json!({"ips": true, "ipRanges": true});
        let plugin =
            json!({"type": "host-local", "capabilities": capabilities, "ipam": ipam}).with(keys);
        Self {
            network: node.network(lists::of([plugin])),
            pod: node.pod("pod"),
            node,
        }
    }

    #[track_caller]
    fn take(&self, id: &str) -> String {
        self.network
            .add(&self.pod.with_id(id))
            .unwrap()
            .cidrs()
            .join(" ")
    }

    fn release(&self, id: &str) {
        self.network.del(&self.pod.with_id(id)).unwrap();
    }

    /// Takes addresses until the range is full.
    fn exhaust(&self) -> Vec<String> {
        let mut taken = vec![];
        for number in 0..20 {
            match self
                .network
                .add(&self.pod.with_id(&format!("filler{number}")))
            {
                Ok(added) => taken.push(added.addresses()[0].to_string()),
                Err(failure) => {
                    failure.assert_is(101, "no IP addresses available");
                    break;
                }
            }
        }
        taken
    }

    fn leases(&self) -> Vec<String> {
        self.node
            .leases("testnet")
            .iter()
            .map(ToString::to_string)
            .collect()
    }
}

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
fn the_store_is_laid_out_as_the_references() {
    let allocator = Allocator::new(lists::host_local(DUAL));
    allocator.take("abc");
    let read = |name: &str| fs::read_to_string(format!("{STORE}/{name}")).unwrap();
    assert_eq!([read("10.1.0.2"), read("fd00:1::2")], ["abc\r\neth0"; 2]);
    assert_eq!(
        [
            read("last_reserved_ip.0"),
            read("last_reserved_ip.1"),
            read("lock")
        ],
        ["10.1.0.2", "fd00:1::2", ""]
    );
}

#[test]
fn the_last_reserved_address_is_whole_after_a_longer_one() {
    let allocator = Allocator::new(lists::host_local(V4));
    allocator
        .node
        .write(format!("{STORE}/last_reserved_ip.0"), "10.1.0.254");
    assert_eq!(allocator.take("a"), "10.1.0.2/24");
    assert_eq!(
        fs::read_to_string(format!("{STORE}/last_reserved_ip.0")).unwrap(),
        "10.1.0.2"
    );
}

#[test]
fn allocation_waits_for_the_references_lock() {
    let allocator = Allocator::new(lists::host_local(V4));
    allocator.node.write(format!("{STORE}/lock"), "");
    let lock = File::open(format!("{STORE}/lock")).unwrap();
    lock.lock().unwrap();
    let waiting = allocator
        .network
        .step("ADD", 0, &allocator.pod, None)
        .unwrap()
        .spawn();
    std::thread::sleep(Duration::from_millis(300));
    allocator
        .node
        .write(format!("{STORE}/10.1.0.2"), "holder\r\neth0");
    lock.unlock().unwrap();
    assert_eq!(
        waiting.wait().success().json()["ips"][0]["address"],
        "10.1.0.3/24"
    );
}

#[test]
fn a_lease_appears_whole_or_not_at_all() {
    let allocator = Allocator::new(lists::host_local(V4));
    // The kernel kills a process whose file would outgrow this limit, in the middle of the write.
    let cut_short = allocator
        .network
        .with_wrapper(&["prlimit", "--core=0", "--fsize=20"]);
    cut_short
        .add(&allocator.pod.with_id(&"c".repeat(64)))
        .unwrap_err();
    assert!(
        fs::exists(format!("{STORE}/lock")).unwrap(),
        "the call got as far as the store"
    );
    assert_eq!(allocator.leases(), [""; 0]);
    assert_eq!(
        allocator.take("next"),
        format!("{}/24", allocator.leases().join(" "))
    );
}

#[test]
fn data_dir_moves_the_store() {
    let allocator =
        Allocator::new(lists::host_local(V4).with(json!({"dataDir": "/run/deep/store"})));
    allocator.take("a");
    assert!(fs::exists("/run/deep/store/testnet/10.1.0.2").unwrap() && !fs::exists(STORE).unwrap());
    allocator.release("a");
    allocator.node.assert_clean();
}

#[test]
fn del_frees_only_that_interface_of_that_container() {
    let allocator = Allocator::new(lists::host_local(V4));
    allocator.take("a");
    allocator.take("ab");
    allocator
        .network
        .add(&allocator.pod.with_id("a").with_ifname("eth1"))
        .unwrap();
    allocator.release("a");
    assert_eq!(allocator.leases(), ["10.1.0.3", "10.1.0.4"]);
}

#[test]
fn del_frees_an_old_lease_that_names_no_interface() {
    let allocator = Allocator::new(lists::host_local(V4));
    allocator.node.write(format!("{STORE}/10.1.0.7"), "ancient");
    allocator.release("ancient");
    assert_eq!(allocator.leases(), [""; 0]);
}

#[test]
fn check_passes_only_for_the_holder_of_a_lease() {
    let allocator = Allocator::new(lists::host_local(V4));
    allocator.take("pod");
    allocator.network.check(&allocator.pod).unwrap();
    fs::write(format!("{STORE}/10.1.0.2"), "other\r\neth0").unwrap();
    allocator
        .network
        .check(&allocator.pod)
        .unwrap_err()
        .assert_is(102, "");
}

#[test]
fn resolv_conf_becomes_the_results_dns() {
    let allocator =
        Allocator::new(lists::host_local(V4).with(json!({"resolvConf": "/run/resolv.conf"})));
    let failure = allocator.network.add(&allocator.pod).unwrap_err();
    assert!(
        failure.message.contains("/run/resolv.conf") && allocator.leases().is_empty(),
        "{failure}"
    );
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
    let request = |address| {
        allocator
            .network
            .add(&allocator.pod.with_args(&format!("IP={address}")))
            .unwrap_err()
    };
    request("10.1.0.2").assert_is(100, "10.1.0.2");
    for address in ["10.9.0.2", "10.1.0.1", "10.1.0.255"] {
        assert!(request(address).message.contains(address));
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
        json!([[{"subnet": "10.1.0.0/31"}]]),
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
    let calls = |subnet: &str, last: &str| {
        let allocator = Allocator::new(lists::host_local(subnet));
        allocator
            .node
            .write(format!("{STORE}/last_reserved_ip.0"), last);
        let traced = allocator
            .network
            .with_wrapper(&["strace", "-f", "-o", "/run/trace"]);
        let address = traced.add(&allocator.pod).unwrap().addresses()[0];
        assert_eq!(
            address,
            ip(subnet.replace("0/", "2/")),
            "the search wraps round to the start"
        );
        fs::read_to_string("/run/trace").unwrap().lines().count()
    };
    let small = calls(V4, "10.1.0.254");
    for huge in [
        calls("10.0.0.0/8", "10.255.255.254"),
        calls("fd00:1::0/64", "fd00:1::ffff:ffff:ffff:ffff"),
    ] {
        assert!(huge <= small + small / 10, "{huge} calls against {small}");
    }
}
