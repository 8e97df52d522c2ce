//! A card's way into a pod and back.

use std::net::UdpSocket;

use cleat_conformance::lists::{self, Patch};
use cleat_conformance::paths::LIST;
use cleat_conformance::{Network, Pod, at_once, eventually, ip};
use serde_json::{Value, json};

use super::site::{CARD, DUAL, Site, V4, host_device, misuse, state_of};

#[test]
fn a_card_carries_both_families_and_comes_back_as_it_was() {
    let site = Site::new();
    let routes = json!({"routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]});
    let dns = json!({"nameservers": ["10.2.0.1"]});
    let network = site.network(json!({"ipam": lists::host_local(DUAL).with(routes), "dns": dns}));
    let pod = site.pod("pod");
    let result = network.add(&pod).unwrap();
    let interface = json!({"name": "net1", "mac": site.before["mac"], "sandbox": pod.netns()});
    assert_eq!(result["interfaces"], json!([interface]));
    assert_eq!(result["dns"], dns);
    assert!(site.link(CARD).is_null());
    for (router, own) in [("10.2.0.1", "10.2.0.2"), ("fd00:2::1", "fd00:2::2")] {
        assert_eq!(pod.assert_reaches(router, 80, &site.router), ip(own));
    }
    network.check(&pod).unwrap();

    misuse(&pod);
    network.check(&pod).unwrap_err().assert_is(102, "MAC");
    network.del(&pod).unwrap();
    site.assert_restored();
    network.del(&pod).unwrap();
    site.assert_restored();
}

#[test]
fn every_version_moves_the_card_and_one_that_was_down_comes_back_down() {
    let mut site = Site::new();
    site.run(&format!("ip link set {CARD} down"));
    site.before = state_of(&site, CARD);
    let pod = site.pod("pod");
    for version in [
        "0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0",
    ] {
        let network = site.network(json!({}));
        let network = network.with_list(network.list().clone().at_version(version));
        assert_eq!(network.add(&pod).unwrap().cidrs(), ["10.2.0.2/24"]);
        pod.assert_reaches("10.2.0.1", 80, &site.router);
        network.del(&pod).unwrap();
        site.assert_restored();
    }
}

#[test]
fn a_card_is_found_by_its_address_or_its_alternative_name_and_needs_no_ipam() {
    let mut site = Site::new();
    site.run(&format!(
        "ip link property add dev {CARD} altname a-name-of-over-15-bytes"
    ));
    site.before = state_of(&site, CARD);
    let mac = site.before["mac"].as_str().unwrap().to_uppercase();
    let pod = site.pod("pod");
    for keys in [
        json!({"device": "", "HWAddr": mac.replace(':', "-")}),
        json!({"device": "a-name-of-over-15-bytes", "hwaddr": "02:00:00:00:00:77"}),
    ] {
        let network = site.network(keys);
        let list = network.list()["plugins"][0]
            .clone()
            .with(json!({"ipam": null}));
        let network = network.with_list(lists::of([list]));
        assert!(network.add(&pod).unwrap()["ips"].is_null());
        assert!(pod.has_flag("net1", "UP"));
        network.check(&pod).unwrap();
        let refusal = network.add(&site.pod("rival")).unwrap_err();
        refusal.assert_is(100, "held by container pod");
        network.del(&pod).unwrap();
        site.assert_restored();
    }
}

#[test]
fn a_link_that_is_not_ethernet_is_listed_with_its_own_address() {
    let site = Site::new();
    site.run("ip tuntap add uplink-tun mode tun");
    let network = site.network(json!({"device": "uplink-tun"}));
    let pod = site.pod("pod");
    let result = network.add(&pod).unwrap();
    assert_eq!(result["interfaces"][0]["mac"], Value::Null);
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    assert!(!site.link("uplink-tun").is_null());
}

#[test]
fn a_live_pods_card_comes_back_however_its_attachment_ends() {
    let endings: [fn(&Site, &Network, &Pod); 5] = [
        |_, network, pod| network.del(&pod.with_netns("")).unwrap(),
        |site, network, pod| {
            let stranger = site.pod("stranger");
            network.del(&pod.with_netns(stranger.netns())).unwrap();
        },
        |_, network, _| {
            let modern = network.with_list(network.list().clone().at_version("1.1.0"));
            modern.gc_everything().unwrap();
        },
        |_, network, pod| {
            pod.run("ip link set net1 down");
            pod.run("ip link set net1 name data0");
            network.del(pod).unwrap();
        },
        |_, network, pod| {
            // Only a descriptor leads to the namespace.
            let _held = std::fs::File::open(pod.netns()).unwrap();
            pod.vanish();
            network.del(pod).unwrap();
        },
    ];
    let site = Site::new();
    let network = site.network(json!({}));
    for end in endings {
        let pod = site.pod("pod");
        network.add(&pod).unwrap();
        misuse(&pod);
        end(&site, &network, &pod);
        site.assert_restored();
    }
}

#[test]
fn a_card_whose_alias_the_pod_changed_comes_back_to_a_node_that_has_the_pods_name_for_it() {
    let site = Site::new();
    site.run("ip link add eth0 up type bridge");
    let uplink = state_of(&site, "eth0");
    let network = site.network(json!({}));
    let pod = site.pod("pod").with_ifname("eth0");
    network.add(&pod).unwrap();
    pod.run("ip link set eth0 alias mine");
    pod.run(&format!("ip link add {CARD} type bridge"));
    network.del(&pod).unwrap();
    site.assert_restored();
    assert_eq!(state_of(&site, "eth0"), uplink);
}

#[test]
fn a_card_whose_name_is_taken_comes_back_under_another() {
    let site = Site::new();
    let network = site.network(json!({}));
    let pod = site.pod("pod");
    network.add(&pod).unwrap();
    site.run(&format!("ip link add {CARD} type bridge"));
    network.del(&pod).unwrap();
    assert!(network.stderr().contains("since another link has its name"));
    let [name] = site.links_of_kind("veth").try_into().unwrap();
    assert_eq!(site.link(&name)["ifalias"], CARD);
    assert_eq!(site.leftovers(), [name]);
}

#[test]
fn a_card_that_cannot_be_reached_keeps_its_lease_until_its_namespace_ends() {
    let site = Site::new();
    let network = site.network(json!({}));
    let pod = site.pod("pod");
    network.add(&pod).unwrap();
    let socket = pod.enter(|| UdpSocket::bind("10.2.0.2:0")).unwrap();
    pod.vanish();
    let failure = network.del(&pod).unwrap_err();
    failure.assert_is(11, "no path leads to");
    assert_eq!(site.leases("testnet"), [ip("10.2.0.2")]);
    drop(socket);
    eventually("the namespace ends", || site.router.link(CARD).is_null());
    network.del(&pod).unwrap();
    site.assert_clean();
}

#[test]
fn of_pods_that_ask_at_once_one_gets_the_card_and_the_others_del_spares_it() {
    let site = Site::new();
    let network = site.network(json!({}));
    let tried = at_once(0..4, |number| {
        let pod = site.pod(&format!("pod{number}"));
        let outcome = network.add(&pod);
        (pod, outcome)
    });
    let (won, lost): (Vec<_>, Vec<_>) = tried.iter().partition(|(_, outcome)| outcome.is_ok());
    let [(winner, _)] = won.try_into().ok().unwrap();
    for (pod, outcome) in lost {
        let refusal = outcome.as_ref().unwrap_err();
        refusal.assert_is(100, &format!("held by container {}", winner.name()));
        network.del(pod).unwrap();
    }
    // Other attachments of the winner's own namespace do not get the card either.
    let other = site.list(network.list().clone().with(json!({"name": "other"})));
    for (ifname, message) in [("net1", "already exists"), ("net2", "held by")] {
        let pod = winner.with_ifname(ifname);
        other.add(&pod).unwrap_err().assert_is(100, message);
        other.del(&pod).unwrap();
    }
    network.check(winner).unwrap();
    winner.assert_reaches("10.2.0.1", 80, &site.router);
    network.del(winner).unwrap();
    site.assert_restored();
}

#[test]
fn the_typical_list_routes_by_source_and_takes_tunings_changes_back() {
    let site = Site::new();
    let tuning = json!({"type": "tuning", "mtu": 1280, "mac": "02:00:00:00:00:42"});
    let list = lists::of([host_device(), tuning, json!({"type": "sbr"})]);
    let network = site.list(list);
    let pod = site.pod("pod");
    network.start(&pod);
    assert_eq!(pod.routes(), [""; 0]);
    site.router.assert_reaches("10.2.0.2", 80, &pod);
    network.check(&pod).unwrap();
    network.del(&pod.with_netns("")).unwrap();
    assert!(!pod.run("ip rule").contains("10.2.0.2"));
    site.assert_restored();
}

#[test]
fn the_commands_know_a_card_with_no_list_on_disk() {
    let site = Site::new();
    let network = site.network(json!({}));
    let pod = site.kubernetes_pod("web").with_ifname("net1");
    network.add(&pod).unwrap();
    let cleat = |line: &str| site.cleat(line.split(' ')).run().stdout;
    let listed = cleat("ls");
    for word in ["default/web", "10.2.0.2", "alive"] {
        assert!(listed.contains(word), "{listed}");
    }
    assert_eq!(cleat("gc"), "Nothing to reclaim.\n");
    site.kill(&pod);
    assert!(cleat("doctor").contains("The leases of 1 dead pod remain"));
    assert!(cleat("gc").contains("Reclaimed 10.2.0.2"));
    site.assert_clean();
}

#[test]
fn the_doctor_finds_no_fault_in_a_list_whose_card_is_in_use() {
    let site = Site::new();
    let plugin = host_device().with(json!({"ipam": lists::host_local(V4)}));
    let list = lists::of([plugin, json!({"type": "sbr"})]);
    site.write(LIST, &list.to_string());
    site.list(list).add(&site.pod("pod")).unwrap();
    let report = site.cleat(["doctor", "--json"]).run().success().json();
    assert_eq!(report["findings"], json!([]));
}
