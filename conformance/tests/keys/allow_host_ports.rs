//! firewall's `allowHostPorts`.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::OTHER;
use cleat_conformance::lists::{self, DUAL, Patch};
use cleat_conformance::reach::{NODE, assert_published};
use cleat_conformance::started::Started;
use cleat_conformance::{Backend, at_once};
use serde_json::{Value, json};

use crate::site::Site;

fn isolated(bridge: Value, keys: Value) -> Value {
    let firewall = json!({"type": "firewall", "ingressPolicy": "same-bridge"}).with(keys);
    lists::of([bridge, lists::portmap(), firewall])
}

/// The policy's rules are in nftables only on a node without iptables.
fn on_each_firewall(keys: Value, test: impl Fn(&Site) + Sync) {
    let list = isolated(lists::bridge(DUAL), keys);
    at_once(Backend::BOTH, |backend| {
        let site = Site::new(&list, backend);
        if backend == Backend::Nftables {
            site.run("mount -t tmpfs tmpfs /etc/alternatives");
        }
        test(&site);
    });
}

/// A pod of another isolated bridge, with the host port 8082.
fn start_stranger(site: &Site) -> Started {
    let bridge = lists::bridge(OTHER).with(json!({"bridge": "cni1"}));
    let list = isolated(bridge, json!({})).with(json!({"name": "second"}));
    site.with_list(list).start_on("stranger", 8082)
}

/// Asserts that the caller reaches none of the pod's own addresses, and none of the node's `ports`.
#[track_caller]
fn assert_kept_out(caller: &Started, pod: &Started, ports: &[u16]) {
    let mut targets = Vec::new();
    for address in pod.added.addresses() {
        targets.push((address.to_string(), 80));
    }
    for address in NODE {
        targets.extend(ports.iter().map(|&port| (address.to_string(), port)));
    }
    at_once(targets, |(address, port)| {
        assert!(caller.cannot_reach(Tcp, &address, port), "{address} {port}");
    });
}

#[test]
fn other_bridges_may_call_the_host_port_and_no_more_whatever_befalls_rules_and_records() {
    on_each_firewall(json!({"allowHostPorts": true}), |site| {
        let closed = site.with_list(isolated(lists::bridge(DUAL), json!({})));
        let neighbour = closed.start_on("neighbour", 8081);
        let pod = site.start_on("pod", 8080);
        let stranger = start_stranger(site);
        site.assert_outlasts_damage(|| {
            assert_published(&stranger, 8080, "pod");
            assert_kept_out(&stranger, &pod, &[8081]);
            site.network.check(&pod).unwrap();
        });
        assert_kept_out(&pod, &stranger, &[8082]);
        site.del(&pod);
        site.assert_no_rule_names(&pod);
        closed.network.check(&neighbour).unwrap();
    });
}

#[test]
fn a_reloaded_rule_does_not_open_the_port_of_the_addresss_next_holder() {
    on_each_firewall(json!({"allowHostPorts": true}), |site| {
        let stranger = start_stranger(site);
        let at_one_address = |name| {
            let pod = site.pod(name).publish(Tcp, 8080, 80);
            pod.with_args("IgnoreUnknown=1;IP=10.1.0.9,fd00:1::9")
        };
        let former = site.attach(at_one_address("former"));
        let saved = site.save_rules();
        site.del(&former);
        site.reload_rules(&saved);

        let closed = site.with_list(isolated(lists::bridge(DUAL), json!({})));
        let heir = closed.attach(at_one_address("heir"));
        assert_published(&site.outside, 8080, "heir");
        assert_kept_out(&stranger, &heir, &[8080]);
    });
}

#[test]
fn check_notices_a_lost_rule() {
    on_each_firewall(json!({"allowHostPorts": true}), |site| {
        let pod = site.start_on("pod", 8080);
        site.run(match site.backend {
            Backend::Nftables => "nft flush set ip cleat isolated_callable",
            Backend::Iptables => "iptables -D CNI-ISOLATION-STAGE-2 1",
        });
        site.network.check(&pod).unwrap_err().assert_is(102, "");
    });
}
