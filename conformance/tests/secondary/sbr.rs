//! sbr, on the second interface of a pod whose `eth0` has default routes.

use cleat_conformance::lists::{self, Patch};
use cleat_conformance::tracer::{Tracer, at_every_step_in_turn};
use cleat_conformance::{Call, Host, Network, at_once, configs, ip};
use serde_json::{Value, json};

use crate::routing::{
    FAR, SECOND, SECOND_IPS, TwoNetworks, bridge, macvlan, ptp, routing_of, send_from_afar, table,
};

const RULES: [&str; 2] = ["from 10.2.0.2 lookup 100", "from fd00:2::2 lookup 101"];

fn sbr() -> Value {
    json!({"type": "sbr"})
}

#[track_caller]
fn assert_routed_by_source(site: &TwoNetworks) {
    let ipv4 = ["10.2.0.0/24 dev net1", "default via 10.2.0.1 dev net1"];
    let ipv6 = ["default via fd00:2::1 dev net1", "fd00:2::/64 dev net1"];
    assert_eq!(table(&site.pod, "rule"), RULES);
    assert_eq!(table(&site.pod, "100"), ipv4);
    assert_eq!(table(&site.pod, "101"), ipv6);
    site.assert_main_table_is_eth0s();
}

/// Runs the first plugin's ADD alone, and returns its result.
fn add_interface(site: &TwoNetworks, network: &Network) -> Value {
    let add = network.step("ADD", 0, &site.pod, None).unwrap();
    add.run().success().json()
}

fn sbr_step(site: &TwoNetworks, network: &Network, verb: &str, result: &Value) -> Call {
    network.step(verb, 1, &site.pod, Some(result)).unwrap()
}

#[test]
fn each_address_gets_a_table_and_eth0_keeps_its_routes() {
    for version in ["0.2.0", "0.3.1", "1.1.0"] {
        let site = TwoNetworks::new();
        let network = site.second([bridge(), sbr()]);
        let network = network.with_list(network.list().clone().at_version(version));
        let added = network.add(&site.pod).unwrap();
        assert_eq!(added.cidrs(), ["10.2.0.2/24", "fd00:2::2/64"]);
        assert_routed_by_source(&site);
        network.del(&site.pod).unwrap();
        network.del(&site.pod).unwrap();
        site.assert_only_eth0_is_left();
    }
}

/// Returns the router, with which the LAN ends.
#[track_caller]
fn assert_answers_go_back_to_the_lan(site: &TwoNetworks, network: &Network) -> Host {
    let router = site.node.lan(SECOND);
    send_from_afar(&router);
    network.add(&site.pod).unwrap();
    assert_routed_by_source(site);
    for (address, far) in SECOND_IPS.into_iter().zip(FAR) {
        assert_eq!(router.assert_reaches(address, 80, &site.pod), ip(far));
    }
    router
}

#[test]
fn answers_leave_by_the_interface_that_was_asked() {
    let site = TwoNetworks::new();
    let network = site.second([macvlan(), sbr()]);
    let _router = assert_answers_go_back_to_the_lan(&site, &network);
    network.check(&site.pod).unwrap();
    network.del(&site.pod).unwrap();
    site.assert_only_eth0_is_left();
}

#[test]
fn it_works_behind_the_references_macvlan() {
    let site = TwoNetworks::new();
    // That macvlan cannot add an IPv6 default route beside eth0's. sbr makes one from the gateway.
    let first = macvlan().with(json!({"ipam": {"routes": null}}));
    let network = site.behind_reference(&site.second([first, sbr()]));
    let _router = assert_answers_go_back_to_the_lan(&site, &network);
    let result = network.cached(&site.pod).unwrap();
    sbr_step(&site, &network, "CHECK", &result).run().success();
    network.del(&site.pod).unwrap();
    site.assert_only_eth0_is_left();
}

#[test]
fn behind_ptp_the_tables_have_the_routes_by_the_gateway() {
    let site = TwoNetworks::new();
    let network = site.second([ptp(), sbr()]);
    network.add(&site.pod).unwrap();
    let expected = [
        "10.2.0.0/24 via 10.2.0.1 dev net1",
        "10.2.0.1 dev net1",
        "default via 10.2.0.1 dev net1",
    ];
    assert_eq!(table(&site.pod, "100"), expected);
    site.assert_main_table_is_eth0s();
    for address in SECOND_IPS {
        site.node.assert_reaches(address, 80, &site.pod);
    }
    network.check(&site.pod).unwrap();
    network.del(&site.pod).unwrap();
    site.assert_only_eth0_is_left();
}

#[test]
fn routes_move_with_their_metrics_and_to_their_own_subnets_table() {
    let site = TwoNetworks::new();
    let ipam = json!({
        "type": "static",
        "addresses": [
            {"address": "10.2.0.2/24", "gateway": "10.2.0.1"},
            {"address": "10.3.0.2/24"},
            {"address": "fd00:2::2/64", "gateway": "fd00:2::1"},
        ],
        "routes": [
            {"dst": "10.8.0.0/16", "gw": "10.3.0.9", "priority": 7},
            {"dst": "10.9.0.0/16", "gw": "10.2.0.9", "table": 100},
            {"dst": "::/0", "mtu": 1300},
        ],
    });
    let network = site.second([
        json!({"type": "bridge", "bridge": "cni1", "ipam": ipam}),
        sbr(),
    ]);
    let result = add_interface(&site, &network);
    let on_link = "10.7.0.0/16 via 192.0.2.7 dev net1 proto static onlink initcwnd 20";
    site.pod.run(&format!("ip route add {on_link}"));
    sbr_step(&site, &network, "ADD", &result).run().success();

    let shown = |table: &str| site.pod.run(&format!("ip route show table {table}"));
    assert_eq!(
        table(&site.pod, "100"),
        ["10.9.0.0/16 via 10.2.0.9 dev net1"]
    );
    assert!(shown("101").contains(on_link), "{}", shown("101"));
    assert!(shown("102").contains("via 10.3.0.9 dev net1 metric 7"));
    assert!(!shown("101").contains("10.3.0."), "{}", shown("101"));
    // The second address has no gateway.
    assert!(!shown("102").contains("default"), "{}", shown("102"));
    let ipv6 = site.pod.run("ip -6 route show table 103 default");
    assert!(ipv6.contains("mtu 1300"), "{ipv6}");
    site.assert_main_table_is_eth0s();
}

#[test]
fn an_address_without_a_gateway_takes_the_ipams_default_route() {
    let site = TwoNetworks::new();
    let ipam = json!({
        "type": "static",
        "addresses": [{"address": "10.2.0.2/24"}, {"address": "fd00:2::2/64"}],
        "routes": [{"dst": "0.0.0.0/0", "gw": "10.2.0.1"}, {"dst": "::/0", "gw": "fd00:2::1"}],
    });
    let network = site.second([
        json!({"type": "bridge", "bridge": "cni1", "ipam": ipam}),
        sbr(),
    ]);
    network.add(&site.pod).unwrap();
    assert_routed_by_source(&site);
    network.check(&site.pod).unwrap();
}

#[test]
fn with_a_table_only_the_rules_are_made() {
    let site = TwoNetworks::new();
    let network = site.second([bridge(), sbr().with(json!({"table": 5000}))]);
    let result = add_interface(&site, &network);
    let mut expected = routing_of(&site.pod);
    sbr_step(&site, &network, "ADD", &result).run().success();
    expected.extend(SECOND_IPS.map(|source| format!("rule: from {source} lookup 5000")));
    assert_eq!(routing_of(&site.pod), expected);
    sbr_step(&site, &network, "CHECK", &result).run().success();
    network.del(&site.pod).unwrap();
    site.assert_only_eth0_is_left();
}

#[test]
fn interfaces_that_are_added_at_once_get_tables_of_their_own() {
    let site = TwoNetworks::new();
    let network = site.second([bridge(), sbr()]);
    let pods = at_once(1..5, |number| {
        let pod = site.pod.with_ifname(&format!("net{number}"));
        network.add(&pod).unwrap();
        pod
    });
    for number in 100..108 {
        assert_eq!(table(&site.pod, &number.to_string()).len(), 2, "{number}");
    }
    site.assert_main_table_is_eth0s();
    for pod in &pods {
        network.check(pod).unwrap();
        network.del(pod).unwrap();
    }
    site.assert_only_eth0_is_left();
}

#[test]
fn check_finds_a_lost_rule_and_a_lost_route() {
    let cases = [
        ("-6 rule del from fd00:2::2", "the pod lacks the route ::/0"),
        ("route del 10.8.0.0/16 table 100", "the route 10.8.0.0/16"),
        ("route del default table 100", "lacks its default route"),
    ];
    for (damage, message) in cases {
        let site = TwoNetworks::new();
        let routes = json!({"ipam": {"routes": [{"dst": "10.8.0.0/16"}, {"dst": "::/0"}]}});
        let network = site.second([bridge().with(routes), sbr()]);
        let result = network.add(&site.pod).unwrap();
        network.check(&site.pod).unwrap();
        site.pod.run(&format!("ip {damage}"));
        network
            .check(&site.pod)
            .unwrap_err()
            .assert_is(102, message);

        site.pod.run("ip rule del from 10.2.0.2");
        let reply = sbr_step(&site, &network, "CHECK", &result).run();
        let failure = reply.outcome().unwrap_err();
        failure.assert_is(102, "lacks its routing rule from 10.2.0.2");
    }
}

#[test]
fn bad_input_is_refused_and_changes_nothing() {
    let site = TwoNetworks::new();
    let network = site.second([bridge(), sbr()]);
    let result = add_interface(&site, &network);
    let routing = routing_of(&site.pod);
    let leftovers = site.node.leftovers();
    // The IPv4 address has its rule and its routes by the time that the kernel refuses this gateway.
    let mut unreachable = result.clone();
    unreachable["ips"][1]["gateway"] = "fd00:9::1".into();
    site.pod.run("ip -6 route del default via fd00:2::1");
    let cases = [
        (json!({"table": 0}), "table: 0 is no routing table"),
        (json!({"table": "main"}), "table"),
        (json!({"prevResult": null}), "prevResult: missing"),
        (json!({"prevResult": {"ips": null}}), "no address"),
        (
            json!({"prevResult": unreachable}),
            "give the address a gateway",
        ),
    ];
    for (keys, message) in cases {
        let config = lists::single(sbr()).with(json!({"name": "second", "prevResult": result}));
        let add = site.node.plugin("sbr").request("ADD", &config.with(keys));
        let reply = add.pod(&site.pod).run();
        reply.outcome().unwrap_err().assert_is(7, message);
    }
    site.pod.run("ip -6 route append default via fd00:2::1");
    assert_eq!(routing_of(&site.pod), routing);
    assert_eq!(site.node.leftovers(), leftovers);
}

#[test]
fn del_with_no_namespace_and_gc_remove_the_rules_of_a_pod_that_lives() {
    let endings: [fn(&TwoNetworks, &Network); 2] = [
        |site, network| network.del(&site.pod.with_netns("")).unwrap(),
        |_, network| {
            let modern = network.with_list(network.list().clone().at_version("1.1.0"));
            modern.status().unwrap();
            modern.gc_everything().unwrap();
        },
    ];
    for end in endings {
        let site = TwoNetworks::new();
        let network = site.second([bridge(), sbr()]);
        network.add(&site.pod).unwrap();
        end(&site, &network);
        site.assert_only_eth0_is_left();
    }
}

#[test]
fn del_of_a_vanished_pod_goes_through_the_whole_list() {
    let site = TwoNetworks::new();
    let network =
        site.behind_reference(&site.second([ptp().with(json!({"ipam": {"routes": null}})), sbr()]));
    let before = site.node.leftovers();
    let pod = site.node.pod("other");
    network.add(&pod).unwrap();
    site.node.kill(&pod);
    network.del(&pod).unwrap();
    assert_eq!(site.node.leftovers(), before);
}

#[test]
fn del_of_another_attachment_with_that_interface_name_spares_the_rules() {
    let site = TwoNetworks::new();
    let network = site.second([bridge(), sbr()]);
    let result = network.add(&site.pod).unwrap();
    let stranger = site.pod.with_id("stranger");
    let del = network.step("DEL", 1, &stranger, Some(&result)).unwrap();
    del.run().success();
    assert_routed_by_source(&site);
}

/// Every ADD gets the same addresses, and fails if a lease was left.
fn bridge_with_one_address() -> Value {
    bridge().with(json!({"ipam": configs::ipam(SECOND, 1)}))
}

#[test]
fn a_killed_add_is_finished_by_its_retry_or_undone_by_del() {
    let site = TwoNetworks::new();
    let network = site.second([bridge_with_one_address(), sbr()]);
    at_every_step_in_turn(|step| {
        let mut acted = false;
        for is_retried in [true, false] {
            let result = add_interface(&site, &network);
            let add = sbr_step(&site, &network, "ADD", &result);
            let mut tracer = Tracer::killing_at(step);
            let reply = tracer.run(add.clone());
            tracer.assert_killed_or_passed(reply.outcome());
            acted |= tracer.acted();
            if is_retried {
                add.run().success();
                assert_routed_by_source(&site);
            }
            network.del(&site.pod.with_netns("")).unwrap();
        }
        assert_eq!(routing_of(&site.pod), site.alone);
        acted
    });
    site.assert_only_eth0_is_left();
}

#[test]
fn a_killed_del_is_finished_by_its_retry() {
    let site = TwoNetworks::new();
    let network = site.second([bridge_with_one_address(), sbr()]);
    at_every_step_in_turn(|step| {
        let result = network.add(&site.pod).unwrap();
        let mut tracer = Tracer::killing_at(step);
        let reply = tracer.run(sbr_step(&site, &network, "DEL", &result));
        tracer.assert_killed_or_passed(reply.outcome());
        network.del(&site.pod.with_netns("")).unwrap();
        assert_eq!(routing_of(&site.pod), site.alone);
        tracer.acted()
    });
    site.assert_only_eth0_is_left();
}

#[test]
fn pods_can_be_swapped_with_the_reference_in_both_directions() {
    let site = TwoNetworks::new();
    let first = ptp().with(json!({"ipam": {"routes": null}}));
    let ours = site.second([first, sbr()]);
    let theirs = ours.with_reference();

    theirs.add(&site.pod).unwrap();
    assert_eq!(table(&site.pod, "rule"), RULES);
    ours.check(&site.pod).unwrap();
    ours.del(&site.pod).unwrap();
    assert_eq!(routing_of(&site.pod), site.alone);

    ours.add(&site.pod).unwrap();
    theirs.del(&site.pod).unwrap();
    assert_eq!(routing_of(&site.pod), site.alone);
    assert!(site.node.leases("second").is_empty());

    // Our record of the last pod is still there, and does not list the reference's new rules.
    let result = theirs.add(&site.pod).unwrap();
    sbr_step(&site, &ours, "DEL", &result).run().success();
    assert_eq!(table(&site.pod, "rule"), [""; 0]);
}
