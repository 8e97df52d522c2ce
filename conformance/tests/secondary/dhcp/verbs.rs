//! The verbs and the keys.

use cleat_conformance::lan::MASTER;
use cleat_conformance::{Pod, at_once, eventually, lists};
use serde_json::{Value, json};

use super::lan::{BRIDGE, FOREVER, Front, Lan, behind_each, lifetime};
use super::scripted::{ACK, DISCOVER, HOST, NAK, OFFER, RELEASE, REQUEST, Scripted};

#[test]
fn a_pod_gets_a_lease_with_no_daemon_and_del_gives_it_back() {
    behind_each(|lan| {
        let _server = lan.dnsmasq(&[]);
        let (pod, address) = lan.start("web");
        lan.assert_works(&pod);
        lan.network.check(&pod).unwrap();
        assert_eq!(lan.router.dhcp_leases(), [address]);
        assert!(lifetime(&pod).unwrap() <= 120);
        let result = lan.network.cached(&pod).unwrap();
        assert_eq!(result["ips"][0]["address"], format!("{address}/24"));
        assert_eq!(result["ips"][0]["gateway"], lan.address(1));
        assert_eq!(
            result["routes"],
            json!([{"dst": "0.0.0.0/0", "gw": lan.address(1)}])
        );
        assert_eq!(lan.keepers.started_by_calls().len(), 1);

        lan.network.del(&pod).unwrap();
        lan.network.del(&pod).unwrap();
        lan.assert_all_released();
    });
}

#[test]
fn every_version_is_served_and_pods_at_once_share_one_keeper() {
    let lan = Lan::new(Front::Bridge);
    let _server = lan.dnsmasq(&[]);
    let versions = [
        "0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0",
    ];
    let pods = at_once(versions, |version| {
        let pod = lan.pod(&format!("pod{version}"));
        let added = lan.at_version(version).add(&pod).unwrap();
        // Our own interface plugin leaves no moment in which the address would stay for ever.
        assert_ne!(lifetime(&pod), FOREVER);
        assert_eq!(added["cniVersion"], version);
        assert_eq!(pod.addresses("eth0"), added.cidrs());
        // A second ADD, to the program alone, repeats the answer.
        let again = lan.dhcp("ADD", json!({"cniVersion": version})).pod(&pod);
        let again = again.run().success().json();
        assert_eq!(again["cniVersion"], version);
        assert!(again.to_string().contains(added.cidrs()[0]), "{again}");
        (pod, version)
    });
    assert_eq!(lan.router.dhcp_leases().len(), versions.len());
    assert_eq!(lan.keepers.started_by_calls().len(), 1);
    lan.at_version("1.1.0").status().unwrap();
    at_once(pods, |(pod, version)| {
        lan.at_version(version).del(&pod).unwrap()
    });
    lan.assert_all_released();
}

#[test]
fn the_example_gives_the_server_the_pods_name() {
    let lan = Lan::new(Front::Macvlan);
    let _server = lan.dnsmasq(&[]);
    let example = include_str!("../../../../examples/secondary/dhcp.conflist");
    let list = serde_json::from_str(&example.replace("eth1", MASTER)).unwrap();
    let pod = lan.kubernetes_pod("web-1");
    lan.node.network(list).add(&pod).unwrap();
    lan.assert_works(&pod);
    eventually("dnsmasq knows the name", || {
        lan.router.dhcp_lease_file().contains(" web-1 ")
    });
}

#[test]
fn a_del_with_no_namespace_gives_the_lease_back() {
    behind_each(|lan| {
        let _server = lan.dnsmasq(&[]);
        let (living, _) = lan.start("living");
        let (dead, _) = lan.start("dead");
        lan.network.del(&living.with_netns("")).unwrap();
        // The reference leaves its link, which must not keep the address.
        assert!(!living.run("ip -4 address").contains("eth0"));
        lan.keepers.kill();
        lan.kill(&dead);
        lan.network.del(&dead.with_netns("")).unwrap();
        lan.assert_all_released();
    });
}

#[test]
fn a_server_on_the_nodes_own_bridge_gets_its_address_back() {
    let lan = Lan::new(Front::Bridge);
    lan.run(&format!(
        "ip address add {}/24 dev {BRIDGE}",
        lan.address(2)
    ));
    let _server = lan.start_dhcp(&lan.address(100), &lan.address(150), &[]);
    let (pod, address) = lan.start("web");
    assert_eq!(lan.dhcp_leases(), [address]);
    lan.network.del(&pod).unwrap();
    eventually("dnsmasq has no lease", || lan.dhcp_leases().is_empty());
}

#[test]
fn gc_ends_the_unlisted_leases_and_an_empty_list_spares_the_running() {
    behind_each(|lan| {
        let _server = lan.dnsmasq(&[]);
        let (kept, kept_address) = lan.start("kept");
        let (collected, _) = lan.start("collected");
        let gc = |valid: Value| {
            let keys = json!({"cniVersion": "1.1.0", "cni.dev/valid-attachments": valid});
            lan.dhcp("GC", keys).run().success();
        };
        gc(json!([]));
        lan.assert_works(&collected);
        gc(json!([{"containerID": "kept", "ifname": "eth0"}]));
        assert!(!collected.run("ip -4 address").contains("eth0"));
        eventually("one lease is left", || {
            lan.router.dhcp_leases() == [kept_address]
        });
        lan.assert_works(&kept);
    });
}

#[test]
fn the_options_reach_the_server_and_its_routes_reach_the_pod() {
    behind_each(|lan| {
        let router = lan.address(1);
        let routes = format!("--dhcp-option=121,10.250.0.0/16,0.0.0.0,10.251.0.0/17,{router}");
        let _server = lan.dnsmasq(&[&routes]);
        let network = lan.with_keys(json!({
            "provide": [{"option": "host-name", "value": "nameless", "fromArg": "K8S_POD_NAME"}],
            "request": [{"option": "121"}],
        }));
        let named = lan.kubernetes_pod("web-1");
        let added = network.add(&named).unwrap();
        assert_eq!(
            added["routes"][1],
            json!({"dst": "10.251.0.0/17", "gw": router})
        );
        let mut expected = vec![
            format!("{}/24 dev eth0", lan.address(0)),
            "10.250.0.0/16 dev eth0".into(),
            format!("10.251.0.0/17 via {router} dev eth0"),
        ];
        expected.sort();
        assert_eq!(named.routes(), expected);
        network.add(&lan.pod("other")).unwrap();
        eventually("dnsmasq knows both names", || {
            let file = lan.router.dhcp_lease_file();
            file.contains(" web-1 ") && file.contains(" nameless ")
        });
    });
}

#[test]
fn the_keys_shape_the_messages_and_the_routes() {
    let lan = Lan::new(Front::Bridge);
    let server = Scripted::start(&lan);
    let first_request = |keys: Value, pod: &Pod| {
        server.follow(|heard| vec![heard.grant(u32::MAX)]);
        lan.with_keys(keys).add(pod).unwrap();
        server.heard(REQUEST).remove(0)
    };

    let pod = lan.pod("web");
    let heard = first_request(json!({"priority": 70}), &pod);
    assert_eq!(heard.option(61).unwrap(), b"\0web/testnet/eth0");
    assert_eq!(heard.option(55).unwrap(), [1, 3]);
    assert!(!heard.asks_for_broadcast());
    assert!(pod.run("ip route show default").contains("metric 70"));
    assert_eq!(lifetime(&pod), FOREVER);
    lan.network.del(&pod).unwrap();
    eventually("the release has come", || server.heard(RELEASE).len() == 1);

    let keys = json!({
        "PROVIDE": [
            {"Option": "dhcp-client-identifier", "value": "mine", "fromArg": null},
            {"option": "224", "value": "größe"},
        ],
        "request": [{"skipDefault": true}, {"option": "subnet-mask"}, {"option": "42"}],
    });
    let heard = first_request(keys, &pod);
    assert_eq!(heard.option(61).unwrap(), b"mine");
    assert_eq!(heard.option(224).unwrap(), "größe".as_bytes());
    assert_eq!(heard.option(55).unwrap(), [1, 42]);
    lan.network.del(&pod).unwrap();

    // A successor may have the same identifier, so that lease was not given back.
    let long = pod.with_id(&"c".repeat(255));
    lan.network.add(&long).unwrap();
    assert!(server.heard(RELEASE).is_empty());
    assert_eq!(
        server
            .heard(DISCOVER)
            .pop()
            .unwrap()
            .option(61)
            .unwrap()
            .len(),
        255
    );
}

#[test]
fn bad_keys_are_refused_by_name_and_stop_no_del() {
    let lan = Lan::new(Front::Bridge);
    let pod = lan
        .pod("web")
        .with_args(&format!("IgnoreUnknown=1;LONG={}", "x".repeat(256)));
    let long = |option: &str| json!({"option": option, "value": "x".repeat(255)});
    for (keys, named) in [
        (json!({"priority": -1}), "ipam.priority"),
        (
            json!({"provide": [{"option": "colour"}]}),
            "ipam.provide[0].option",
        ),
        (
            json!({"provide": [{"option": "53", "value": "x"}]}),
            "ipam.provide[0].option",
        ),
        (
            json!({"provide": [{"option": "12", "fromArg": "LONG"}]}),
            "ipam.provide[0].fromArg",
        ),
        (
            json!({"provide": (["12", "13", "14", "15"].map(long))}),
            "ipam.provide: the options",
        ),
        (
            json!({"request": [{}, {"option": "256"}]}),
            "ipam.request[1].option",
        ),
        (
            json!({"request": [{"option": 121}]}),
            "ipam.request[0].option",
        ),
    ] {
        let network = lan.with_keys(keys);
        network.add(&pod).unwrap_err().assert_is(7, named);
        network.del(&pod).unwrap();
    }
    let status = lan.dhcp(
        "STATUS",
        json!({"cniVersion": "1.1.0", "ipam": {"priority": "x"}}),
    );
    status
        .run()
        .outcome()
        .unwrap_err()
        .assert_is(7, "ipam.priority");
    let alone = lan.dhcp("ADD", json!({})).pod(&pod).run().outcome();
    alone.unwrap_err().assert_is(4, "no interface eth0");
    lan.assert_clean();
}

#[test]
fn malformed_replies_and_a_withdrawn_offer_are_passed_over() {
    let lan = Lan::new(Front::Bridge);
    let server = Scripted::start(&lan);
    let has_refused = std::cell::Cell::new(false);
    server.follow(move |heard| {
        if heard.kind() == REQUEST && !has_refused.replace(true) {
            return vec![heard.reply(NAK, &[])];
        }
        let kind = if heard.kind() == DISCOVER { OFFER } else { ACK };
        let good = heard.grant(3600);
        let narrow: &[u8] = &[1, 4, 255, 255, 255, 128];
        let changed = |offset: usize, bytes: &[u8]| {
            let mut reply = heard.reply(kind, &[narrow]);
            reply[offset..][..bytes.len()].copy_from_slice(bytes);
            reply
        };
        let mut replies: Vec<Vec<u8>> = [0, 1, 100, 239, 242].map(|cut| good[..cut].into()).into();
        replies.extend([
            // Another's transaction, a request, no magic number, and addresses that no host has.
            changed(4, &[!good[4]]),
            changed(0, &[1]),
            changed(236, &[0; 4]),
            changed(16, &[0; 4]),
            changed(16, &[224, 0, 0, 1]),
            heard.reply(kind, &[&[1, 4, 255, 0, 255, 0]]),
            heard.reply(kind, &[&[1, 2, 255, 255]]),
            heard.reply(kind, &[narrow, &[51, 4, 0, 0, 0, 0]]),
            heard.reply(kind, &[narrow, &[51, 1, 9]]),
            heard.reply(99, &[narrow]),
        ]);
        // Damage in what is not needed does no harm: a hardware address of 255 bytes, empty options
        // that have a fixed length, and an option that runs past the end.
        let mut usable = [&good[..], &[81, 0, 151, 0, 121, 2, 24, 10, 12, 200, 1]].concat();
        usable[2] = 255;
        replies.push(usable);
        replies
    });
    let (pod, _) = lan.start("web");
    assert_eq!(pod.addresses("eth0"), [format!("{}/24", lan.address(HOST))]);
    assert!(lifetime(&pod).unwrap() > 3000);
    lan.assert_works(&pod);
}

#[test]
fn an_add_that_gets_no_usable_lease_says_why_and_leaves_nothing() {
    let lan = Lan::new(Front::Bridge);
    let server = Scripted::start(&lan);
    let pod = lan.pod("web");
    server.follow(|heard| {
        let kind = if heard.kind() == DISCOVER { OFFER } else { ACK };
        vec![heard.reply(kind, &[])]
    });
    lan.network
        .add(&pod)
        .unwrap_err()
        .assert_is(7, "no subnet mask");
    eventually("the release has come", || server.heard(RELEASE).len() == 1);
    lan.assert_clean();

    server.follow(|_| vec![]);
    let _keeper = lan.daemon(&["-resendtimeout", "1s", "-broadcast"]);
    lan.network
        .add(&pod)
        .unwrap_err()
        .assert_is(11, "no DHCP server gave eth0 an address within 1s");
    eventually("the question has come", || {
        !server.heard(DISCOVER).is_empty()
    });
    assert!(server.heard(DISCOVER)[0].asks_for_broadcast());
    lan.assert_clean();
}

#[test]
fn the_names_of_a_live_pod_are_refused_and_a_dead_pods_are_taken_over() {
    let lan = Lan::new(Front::ForeignMacvlan);
    let _server = lan.dnsmasq(&[]);
    let (first, _) = lan.start("web");
    lan.network
        .add(&lan.pod("web"))
        .unwrap_err()
        .assert_is(100, "duplicate allocation");
    let second = lan.pod("web");
    // Undoing the ADD of our own interface plugin spares that lease too.
    let bridge = json!({"type": "bridge", "ipam": {"type": "dhcp"}});
    let refused = lan.node.network(lists::of([bridge])).add(&second);
    refused.unwrap_err().assert_is(100, "duplicate allocation");
    lan.assert_works(&first);

    first.vanish();
    let address = lan.network.add(&second).unwrap().v4();
    lan.assert_works(&second);
    eventually("one lease is left", || {
        lan.router.dhcp_leases() == [address]
    });
    assert_eq!(
        second.link("eth0")["link_index"],
        lan.link(MASTER)["ifindex"]
    );
}
