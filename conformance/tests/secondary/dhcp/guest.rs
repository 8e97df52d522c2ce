//! dhcp behind the kinds of link that need Debian's kernel.

use cleat_conformance::guest::in_guest;
use cleat_conformance::lan::MASTER;
use cleat_conformance::lists::{self, Patch};
use serde_json::{Value, json};

use super::lan::{Front, Lan, RENEW_SOON};

fn assert_leases_renews_and_releases(lan: &Lan, plugin: Value) {
    let _server = lan.dnsmasq(&[RENEW_SOON]);
    let plugin = plugin.with(json!({"master": MASTER, "ipam": {"type": "dhcp"}}));
    let network = lan.network.with_list(lists::of([plugin]));
    let pod = lan.pod("web");
    network.add(&pod).unwrap();
    lan.assert_works(&pod);
    lan.await_acks(1);
    network.del(&pod).unwrap();
    lan.assert_all_released();
}

#[test]
fn an_ipvlan_gets_a_lease_although_it_shares_its_mac() {
    in_guest(|| {
        let lan = Lan::new(Front::Macvlan);
        assert_leases_renews_and_releases(&lan, json!({"type": "ipvlan"}));
    });
}

#[test]
fn a_vlans_lease_is_given_back_with_its_tag() {
    in_guest(|| {
        let lan = Lan::new(Front::Macvlan);
        let router = &lan.router;
        router.run(&format!("ip -4 address flush dev {MASTER}"));
        router.run(&format!(
            "ip link add tagged up link {MASTER} type vlan id 20"
        ));
        router.run(&format!("ip address add {}/24 dev tagged", lan.address(1)));
        assert_leases_renews_and_releases(&lan, json!({"type": "vlan", "vlanId": 20}));
    });
}
