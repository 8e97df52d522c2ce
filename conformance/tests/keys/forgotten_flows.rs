//! NAT skips the packets that close a flow which the node has forgotten.

use std::io::{BufRead, BufReader};
use std::net::{Shutdown, SocketAddr};

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::{SMALL, routed};
use cleat_conformance::lists::{self, DUAL, Patch};
use cleat_conformance::started::Started;
use cleat_conformance::{Backend, Node, PATIENCE, ip};
use serde_json::json;

use crate::site::{FAR_V4, FAR_V6, Site, on_each_backend};

const COUNTERS: &str = "
table inet watch {
    chain prerouting {
        type filter hook prerouting priority -400
        ip saddr 10.0.0.0/8 tcp flags & (fin | rst) != 0 counter
        ip6 saddr fd00::/8 tcp flags & (fin | rst) != 0 counter
    }
}";

/// Whether the outside machine sees the pod's own address when the pod closes a forgotten flow.
fn escapes(site: &Site, pod: &Started, destination: &str) -> bool {
    // A late acknowledgement must not make the node pick the flow up again.
    site.set_sysctl("net/netfilter/nf_conntrack_tcp_loose", "0");
    // A new port each time, since another test's fork may still hold the last listener.
    let any_port = SocketAddr::new(ip(destination), 0);
    let listener = site.outside.socket(Tcp, any_port.ip()).unwrap();
    listener.bind(&any_port.into()).unwrap();
    listener.listen(1).unwrap();
    let target = listener.local_addr().unwrap().as_socket().unwrap();
    let socket = pod.socket(Tcp, target.ip()).unwrap();
    socket.connect_timeout(&target.into(), PATIENCE).unwrap();
    let (accepted, _) = listener.accept().unwrap();
    accepted.send(b"open\n").unwrap();
    BufReader::new(&socket)
        .read_line(&mut String::new())
        .unwrap();

    let nft = site.outside.command("nft").args(["-f", "-"]);
    nft.stdin(format!("flush ruleset\n{COUNTERS}"))
        .run()
        .success();
    site.run("conntrack -F");
    socket.shutdown(Shutdown::Write).unwrap();
    drop(socket);
    // This is sent after those packets, on the same way.
    assert!(pod.pings(destination));
    let counters = site.outside.run("nft list table inet watch");
    counters.matches("counter packets 0 ").count() != 2
}

#[track_caller]
fn assert_none_escapes(site: &Site, pod: &Started) {
    for destination in [Node::OUTSIDE_V4, Node::OUTSIDE_V6] {
        assert!(!escapes(site, pod, destination), "to {destination}");
    }
}

#[test]
fn no_packet_leaves_with_the_pods_address_whatever_befalls_rules_and_records() {
    on_each_backend(&lists::bridged(DUAL), |site| {
        let pod = site.start("pod");
        site.assert_outlasts_damage(|| assert_none_escapes(site, &pod));
        site.del(&pod);
        site.assert_no_rule_names(&pod);
    });
}

#[test]
fn the_last_releases_pods_are_covered_from_the_next_add_on() {
    on_each_backend(&routed(DUAL, SMALL), |site| {
        let old = site.with_released().start("old");
        assert!(escapes(site, &old, Node::OUTSIDE_V4));
        site.network.check(&old).unwrap();
        let new = site.start("new");
        assert_none_escapes(site, &old);
        assert_none_escapes(site, &new);
        site.assert_clean_without([&old, &new]);
    });
}

#[test]
fn a_flow_that_is_not_masqueraded_can_still_be_closed() {
    let keys = json!({"ipMasqExclude": ["203.0.113.0/24", "2001:db8:aaaa::/48"]});
    on_each_backend(&lists::of([lists::bridge(DUAL).with(keys)]), |site| {
        site.route_pods_from_outside();
        let excluding = site.start("excluding");
        let unmasqueraded = lists::bridge(DUAL).with(json!({"ipMasq": false}));
        let plain = site.with_list(lists::of([unmasqueraded])).start("plain");
        for destination in [FAR_V4, FAR_V6] {
            assert!(escapes(site, &excluding, destination));
        }
        assert!(escapes(site, &plain, Node::OUTSIDE_V4));
        assert_none_escapes(site, &excluding);
    });
}

#[test]
fn a_node_whose_iptables_refuses_these_rules_still_starts_pods() {
    let site = Site::new(&lists::of([lists::bridge(DUAL)]), Backend::Iptables);
    let without_conntrack = "sed 's/-m conntrack/-m unknown/' | iptables-restore \"$@\"";
    let picky = site
        .network
        .with_script_for(&site, &["iptables-restore"], without_conntrack);
    let runtime = site.with_network(picky);
    let pod = runtime.start("pod");
    assert!(site.network.stderr().contains("unknown"));
    pod.assert_gets_out();
    runtime.network.check(&pod).unwrap();
    runtime.assert_clean_without([&pod]);
}

#[test]
fn del_removes_these_rules_after_the_nat_table_alone_was_emptied() {
    let site = Site::new(&lists::bridged(DUAL), Backend::Iptables);
    let pod = site.start("pod");
    site.run("nft delete table ip nat");
    site.run("nft delete table ip6 nat");
    site.del(&pod);
    site.assert_no_rule_names(&pod);
}
