//! ipvlan, vlan and dummy, whose kinds of link the machine's kernel may lack.

mod guest {
    use cleat_conformance::Protocol::Tcp;
    use cleat_conformance::guest::in_guest;
    use cleat_conformance::lan::MASTER;
    use cleat_conformance::lists;
    use serde_json::json;

    use crate::lan::{Lan, Subject};
    use crate::promises::{self, assert_has_no_link};
    use crate::{crash, model};

    /// The common promises, the crash test and the model test.
    fn assert_guarantees(lan: &Lan) {
        promises::assert_all(lan);
        crash::sweep(lan, crash::add, crash::then_del);
        model::run_sequence(lan);
    }

    #[test]
    fn ipvlan_has_the_guarantees() {
        in_guest(|| assert_guarantees(&Lan::of(Subject::Ipvlan)));
    }

    #[test]
    fn vlan_has_the_guarantees() {
        in_guest(|| {
            let lan = Lan::of(Subject::Vlan);
            assert_guarantees(&lan);

            let holder = lan.start_in(0);
            let text = format!(
                "VLAN 1 of {MASTER} is held by container {}",
                holder.container_id
            );
            lan.refusal(&lan.new_pod()).assert_is(100, &text);
            let failure = lan.slot(1).network.check(&holder).unwrap_err();
            failure.assert_is(102, "no vlan with the ID 2");
            lan.run(&format!("ip link delete {MASTER}"));
            lan.assert_clean_without([&holder]);
        });
    }

    #[test]
    fn dummy_has_the_guarantees() {
        in_guest(|| assert_guarantees(&Lan::of(Subject::Dummy)));
    }

    #[test]
    fn ipvlan_has_modes_takes_an_earlier_result_and_shares_no_master_with_macvlan() {
        in_guest(|| {
            let lan = Lan::of(Subject::Ipvlan);
            // An older kernel refuses the name of a link of the node's for a new link in a pod.
            lan.run("ip link add eth0 type bridge");
            for mode in ["l3", "l3s"] {
                let scene = lan.with_keys(json!({"mode": mode, "mtu": 1400}));
                let pod = scene.attach(lan.new_pod());
                let link = pod.link("eth0");
                assert_eq!(link["linkinfo"]["info_data"]["mode"], mode);
                assert_eq!(link["mtu"], 1400);
                assert_eq!(link["address"], lan.link(MASTER)["address"]);
                scene.del(&pod);
            }

            let result = json!({
                "cniVersion": "1.0.0",
                "interfaces": [{"name": MASTER}],
                "ips": [{"address": format!("{}/29", lan.address(5))}],
            });
            let script = format!("[ $CNI_COMMAND != ADD ] || echo '{result}'");
            let list = lists::of([json!({"type": "chooser"}), json!({"type": "ipvlan"})]);
            let chained = lan.with_script("chooser", &script).with_list(list);
            let pod = chained.attach(lan.new_pod());
            lan.assert_working([&pod]);
            chained.network.check(&pod).unwrap();
            chained.modern().status().unwrap();

            let macvlan = lan.with_keys(json!({"type": "macvlan"}));
            let refused = lan.new_pod();
            macvlan.refusal(&refused).assert_is(100, &pod.container_id);
            assert_has_no_link(&refused);
            pod.vanish();
            let heir = macvlan.attach(refused);
            // The ADD's sweep may have come before the pod's death, and left its record to the next.
            chained.del(&pod.with_netns(""));
            lan.assert_working([&heir]);
            macvlan.assert_clean_without([&heir]);
        });
    }

    #[test]
    fn ipvlan_passes_over_an_address_that_an_unseen_sibling_holds() {
        in_guest(|| {
            let lan = Lan::of(Subject::Ipvlan);
            let hidden = lan.start_by_the_reference_in(0);
            let _socket = hidden.socket(Tcp, hidden.added.v4());
            hidden.vanish();
            lan.lose_store();
            let only_ipv4 = lan.network.list()["plugins"][0]["ipam"]["ranges"][0].clone();
            let scene = lan.with_keys(json!({"ipam": {"ranges": [only_ipv4]}}));
            let pod = scene.attach(lan.new_pod());
            assert_ne!(pod.added.v4(), hidden.added.v4());
            lan.assert_working([&pod]);
        });
    }
}

use serde_json::json;

use crate::lan::{Lan, Subject};
use crate::promises::assert_has_no_link;

/// No link is made, so this runs on any kernel.
#[test]
fn bad_keys_are_refused_with_a_remedy() {
    let lan = Lan::of(Subject::Macvlan);
    let no_ipam = "ipam.type: missing; this plugin needs an IPAM";
    let cases = [
        (
            json!({"type": "ipvlan", "mode": "bridge"}),
            "use l2, l3 or l3s",
        ),
        (json!({"type": "ipvlan", "ipam": null}), no_ipam),
        (json!({"type": "vlan", "ipam": null}), no_ipam),
        (json!({"type": "dummy", "ipam": null}), no_ipam),
        (json!({"type": "vlan", "master": null}), "master: missing"),
        (
            json!({"type": "vlan", "vlanId": 4095}),
            "vlanId: 4095 is out",
        ),
        (json!({"type": "vlan", "vlanId": -1}), "use 0 to 4094"),
        (json!({"type": "vlan", "mtu": 9000}), "use 68 to 1500"),
    ];
    for (keys, text) in cases {
        let pod = lan.new_pod();
        lan.with_keys(keys).refusal(&pod).assert_is(7, text);
        assert_has_no_link(&pod);
    }
    lan.assert_clean();
}
