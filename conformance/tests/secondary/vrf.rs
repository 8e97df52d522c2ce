//! vrf, on the second interface of a pod whose `eth0` has default routes.

use cleat_conformance::lists::{self, Patch};
use serde_json::{Value, json};

use crate::routing::{TwoNetworks, bridge, routing_of};

fn vrf() -> Value {
    json!({"type": "vrf", "vrfname": "blue"})
}

#[test]
fn bad_input_is_refused_and_does_not_stop_del() {
    let site = TwoNetworks::new();
    let cases = [
        (json!({"vrfname": null}), "vrfname: missing"),
        (json!({"vrfname": "a/b"}), "is no interface name"),
        (json!({"vrfname": "eth0"}), "eth0 is not a VRF"),
        (json!({"table": -1}), "table"),
    ];
    for (keys, message) in cases {
        let network = site.second([bridge(), vrf().with(keys)]);
        network.add(&site.pod).unwrap_err().assert_is(7, message);
        network.del(&site.pod).unwrap();
        assert_eq!(routing_of(&site.pod), site.alone);
    }
    let unchained = site.node.network(lists::of([vrf()]));
    let failure = unchained.add(&site.pod).unwrap_err();
    failure.assert_is(7, "prevResult: missing");
    site.assert_only_eth0_is_left();
}

#[test]
fn an_interface_that_has_another_master_is_refused_and_keeps_it() {
    let site = TwoNetworks::new();
    let network = site.second([bridge(), vrf()]);
    let step = |verb, index, result| network.step(verb, index, &site.pod, result).unwrap().run();
    let result = step("ADD", 0, None).success().json();
    site.pod.run("ip link add br0 type bridge");
    site.pod.run("ip link set net1 master br0");
    let failure = step("ADD", 1, Some(&result)).outcome().unwrap_err();
    failure.assert_is(100, "already has the master br0");
    step("DEL", 1, Some(&result)).success();
    assert_eq!(site.pod.link("net1")["master"], "br0");
}

mod guest {
    use cleat_conformance::guest::in_guest;
    use cleat_conformance::tracer::Tracer;

    use super::*;
    use crate::routing::{SECOND, SECOND_IPS, macvlan, ptp, send_from_afar, table};

    const IN_THE_VRF: [&str; 4] = [
        "10.2.0.0/24 dev net1",
        "default via 10.2.0.1 dev net1",
        "default via fd00:2::1 dev net1",
        "fd00:2::/64 dev net1",
    ];

    #[test]
    fn the_vrf_gets_the_interfaces_routes_and_eth0_keeps_its_own() {
        in_guest(|| {
            let site = TwoNetworks::new();
            let router = site.node.lan(SECOND);
            send_from_afar(&router);
            let network = site.second([macvlan(), vrf()]);
            let result = network.add(&site.pod).unwrap();
            assert_eq!(table(&site.pod, "1"), IN_THE_VRF);
            site.assert_main_table_is_eth0s();
            for address in SECOND_IPS {
                assert!(router.pings(address), "{address}");
            }

            let again = network.step("ADD", 1, &site.pod, Some(&result)).unwrap();
            let failure = again.run().outcome().unwrap_err();
            failure.assert_is(100, "already has the master blue");
            network.check(&site.pod).unwrap();
            site.pod.run("ip route del default table 1");
            let failure = network.check(&site.pod).unwrap_err();
            failure.assert_is(102, "lacks the route 0.0.0.0/0");
            site.pod.run("ip link set net1 nomaster");
            let check = network.step("CHECK", 1, &site.pod, Some(&result)).unwrap();
            let failure = check.run().outcome().unwrap_err();
            failure.assert_is(102, "is not in the VRF blue");

            network.del(&site.pod.with_netns("")).unwrap();
            site.assert_only_eth0_is_left();
        });
    }

    #[test]
    fn a_vrf_keeps_on_link_routes_and_goes_with_its_last_member() {
        in_guest(|| {
            let site = TwoNetworks::new();
            let network = site.second([ptp(), vrf().with(json!({"table": 1007}))]);
            network.add(&site.pod).unwrap();
            let expected = [
                "10.2.0.0/24 via 10.2.0.1 dev net1",
                "10.2.0.1 dev net1",
                "default via 10.2.0.1 dev net1",
                "default via fd00:2::1 dev net1",
                "fd00:2::/64 via fd00:2::1 dev net1",
                "fd00:2::1 dev net1",
            ];
            assert_eq!(table(&site.pod, "1007"), expected);
            for address in SECOND_IPS {
                assert!(site.node.pings(address), "{address}");
            }

            let net2 = site.pod.with_ifname("net2");
            let other_table = site.second([ptp(), vrf().with(json!({"table": 8}))]);
            let failure = other_table.add(&net2).unwrap_err();
            failure.assert_is(7, "has the routing table 1007");
            other_table.del(&net2).unwrap();
            let any_table = site.second([ptp(), vrf()]);
            any_table.add(&net2).unwrap();
            assert_eq!(site.pod.link("net2")["master"], "blue");
            any_table.del(&net2).unwrap();
            assert_eq!(table(&site.pod, "1007"), expected);

            let modern = network.with_list(network.list().clone().at_version("1.1.0"));
            modern.status().unwrap();
            modern.gc_everything().unwrap();
            site.assert_only_eth0_is_left();
        });
    }

    /// One node serves all the steps, since the guest is slow.
    #[test]
    fn a_killed_add_or_del_is_undone_by_del() {
        in_guest(|| {
            let site = TwoNetworks::new();
            let network = site.second([bridge(), vrf()]);
            let network = network.with_list(network.list().clone().at_version("0.3.1"));
            for verb in ["ADD", "DEL"] {
                for step in 0.. {
                    let call = |verb, index, result| network.step(verb, index, &site.pod, result);
                    let result = call("ADD", 0, None).unwrap().run().success().json();
                    if verb == "DEL" {
                        call("ADD", 1, Some(&result)).unwrap().run().success();
                    }
                    let mut tracer = Tracer::killing_at(step);
                    let reply = tracer.run(call(verb, 1, Some(&result)).unwrap());
                    tracer.assert_killed_or_passed(reply.outcome());
                    network.del(&site.pod.with_netns("")).unwrap();
                    assert_eq!(site.pod.links().len(), 2, "{verb} at step {step}");
                    if !tracer.acted() {
                        assert!(step > 2, "the tracer saw only {step} steps of {verb}");
                        break;
                    }
                }
            }
            site.assert_only_eth0_is_left();
        });
    }

    #[test]
    fn it_works_behind_the_reference_and_swaps_with_it_in_both_directions() {
        in_guest(|| {
            let site = TwoNetworks::new();
            let _router = site.node.lan(SECOND);
            let routes = json!({"ipam": {"routes": [{"dst": "fd00:8::/64"}]}});
            let ours = site.second([macvlan().with(routes), vrf()]);
            let theirs = ours.with_reference();

            site.behind_reference(&ours).add(&site.pod).unwrap();
            let expected = [
                "10.2.0.0/24 dev net1",
                "fd00:2::/64 dev net1",
                "fd00:8::/64 via fd00:2::1 dev net1",
            ];
            assert_eq!(table(&site.pod, "1"), expected);
            assert_eq!(site.pod.addresses("net1"), ["10.2.0.2/24", "fd00:2::2/64"]);
            theirs.del(&site.pod).unwrap();
            assert_eq!(site.pod.links().len(), 2);

            let result = theirs.add(&site.pod).unwrap();
            let check = ours.step("CHECK", 1, &site.pod, Some(&result)).unwrap();
            check.run().success();
            ours.del(&site.pod).unwrap();
            site.assert_only_eth0_is_left();
        });
    }
}
