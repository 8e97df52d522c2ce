//! An admin saves the ruleset, pods come and go, and the file is loaded again.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch};
use cleat_conformance::{Network, Node, Pod};
use serde_json::json;

use crate::backends::{Site, on_each_backend};

/// Asks for the addresses that the network's first pod gets.
fn at_first_addresses(pod: &Pod) -> Pod {
    pod.with_args("IgnoreUnknown=1;IP=10.1.0.2,fd00:1::2")
}

#[test]
fn the_next_add_leaves_exactly_the_live_pods_rules() {
    on_each_backend(|site| {
        let deleted = site.start("deleted", 8080);
        let kept = site.start("kept", 8081);
        let saved = site.save_rules();
        let newer = site.start("newer", 8082);
        // Its namespace lingers.
        site.network.del(&deleted).unwrap();
        site.flush_and_load_rules(&saved);

        let next = site.node.pod("next");
        site.network.start(&next);
        for (port, pod) in [(8081, &kept), (8082, &newer)] {
            site.assert_published(port, pod);
            site.assert_masqueraded(pod);
            site.network.check(pod).unwrap();
        }
        site.assert_clean_without(&[&kept, &newer, &next]);
    });
}

#[test]
fn a_deleted_pods_port_does_not_lead_to_its_addresses_next_holder() {
    on_each_backend(|site| {
        let deleted = site.start("deleted", 8080);
        let saved = site.save_rules();
        site.network.del(&deleted).unwrap();
        site.flush_and_load_rules(&saved);

        let heir = at_first_addresses(&site.node.pod("heir"));
        site.network.start(&heir);
        site.assert_closed(8080);
        site.assert_masqueraded(&heir);
        site.assert_clean_without(&[&heir]);
    });
}

/// The reference's bridge and host-local stand for another vendor's plugins.
fn behind_another_vendor(site: &Site) -> Network {
    let plugins = ["bridge", "host-local"];
    let theirs = site.node.copy_reference_plugins("theirs", &plugins);
    let bridge = lists::bridge(DUAL).with(json!({"ipMasq": false}));
    site.network
        .with_list(lists::of([bridge, lists::portmap()]))
        .with_path(&[&theirs, site.node.plugin_dir()])
}

#[test]
fn nor_does_it_behind_another_vendors_plugin_on_a_node_that_has_lost_its_state() {
    on_each_backend(|site| {
        let network = behind_another_vendor(site);
        let deleted = site.node.pod("deleted").publish(Tcp, 8080, 80);
        network.start(&deleted);
        let saved = site.save_rules();
        network.del(&deleted).unwrap();
        site.node.run("rm -r /run/cleat /var/lib/cni");
        site.flush_and_load_rules(&saved);

        let heir = site.node.pod("heir");
        network.start(&heir);
        site.assert_closed(8080);
        network.del(&heir).unwrap();
        site.node.assert_clean();
    });
}

#[test]
fn an_older_copy_of_a_live_containers_rules_does_not_survive() {
    on_each_backend(|site| {
        let pod = site.node.pod("pod");
        let before = pod.publish(Tcp, 8080, 80).publish(Tcp, 8081, 80);
        site.network.start(&before);
        let saved = site.save_rules();
        site.network.del(&before).unwrap();
        let after = at_first_addresses(&pod.publish(Tcp, 8080, 80));
        site.network.add(&after).unwrap();
        site.flush_and_load_rules(&saved);

        let next = site.start("next", 9090);
        site.assert_published(8080, &pod);
        site.assert_closed(8081);
        site.assert_clean_without(&[&after, &next]);
    });
}

#[test]
fn a_deleted_pods_opening_in_the_firewall_does_not_survive() {
    let site = Site::on("iptables");
    let subnets = "10.91.0.0/24 fd00:91::/64";
    let list = lists::of([lists::bridge(subnets), json!({"type": "firewall"})]);
    let network = site.network.with_list(list);
    let deleted = site.node.pod("deleted");
    network.add(&deleted).unwrap();
    let saved = site.save_rules();
    network.del(&deleted).unwrap();
    site.flush_and_load_rules(&saved);

    let next = site.node.pod("next");
    network.add(&next).unwrap();
    network.del(&next).unwrap();
    site.node.assert_clean();
}

#[test]
fn a_deleted_pods_conditional_ports_do_not_survive() {
    let site = Site::on("nftables");
    let conditions = json!({"conditionsV4": ["ip", "saddr", "!=", "198.51.100.1"]});
    let list = lists::of([lists::bridge(DUAL), lists::portmap().with(conditions)]);
    let network = site.network.with_list(list);
    let deleted = site.node.pod("deleted").publish(Tcp, 8080, 80);
    network.start(&deleted);
    let saved = site.save_rules();
    network.del(&deleted).unwrap();
    site.flush_and_load_rules(&saved);

    let heir = at_first_addresses(&site.node.pod("heir"));
    network.start(&heir);
    site.assert_closed(8080);
    site.assert_clean_without(&[&heir]);
}

#[test]
fn rules_that_a_load_without_a_flush_has_doubled_are_made_single() {
    let site = Site::on("nftables");
    let pod = site.start("pod", 8080);
    let rules = site.node.nft("rule").len();
    site.load_rules(&site.save_rules());
    assert_eq!(site.node.nft("rule").len(), 2 * rules);
    site.start("next", 8081);
    assert_eq!(site.node.nft("rule").len(), rules);
    site.assert_published(8080, &pod);
}

#[test]
fn a_deleted_element_comes_back_and_an_unrelated_change_is_no_repair() {
    let site = Site::on("nftables");
    let pod = site.start("pod", 8080);
    site.node.run("nft add table inet admin");
    site.start("second", 8081);
    assert_eq!(site.network.stderr(), "");

    site.node.run("nft flush map ip cleat ports");
    site.start("third", 8082);
    site.outside.assert_reaches(Node::V4, 8080, &pod);
    assert!(site.network.stderr().contains("restored"));
}
