//! portmap's `sourceRanges`.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::lists::{self, DUAL, Patch};
use cleat_conformance::paths::LIST;
use cleat_conformance::reach::{NODE, assert_published};
use cleat_conformance::{Answer, Backend, Node, PATIENCE, Pod, at_once, ip};
use serde_json::{Value, json};

use crate::site::{FAR_V4, FAR_V6, Site, on_each_backend};

fn with_portmap(keys: Value) -> Value {
    lists::of([lists::bridge(DUAL), lists::portmap().with(keys)])
}

fn far_ranges() -> Value {
    json!({"sourceRanges": ["203.0.113.0/24", "192.0.2.64/26", "2001:db8:aaaa::/48"]})
}

/// Calls the node's port from one of the outside machine's addresses. `None` if it is refused.
#[track_caller]
fn call_from(site: &Site, source: &str, port: u16) -> Option<Answer> {
    let source = ip(source);
    let node = if source.is_ipv4() { Node::V4 } else { Node::V6 };
    let socket = site.outside.socket(Tcp, source).unwrap();
    socket.bind(&SocketAddr::new(source, 0).into()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let target = SocketAddr::new(ip(node), port);
    if let Err(error) = socket.connect_timeout(&target.into(), PATIENCE) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionRefused);
        return None;
    }
    let mut line = String::new();
    BufReader::new(&socket).read_line(&mut line).unwrap();
    Some(Answer::parse(&line).unwrap())
}

#[track_caller]
fn assert_admits(site: &Site, source: &str, pod: &Pod) {
    let expected = Answer {
        server: pod.name().into(),
        peer: ip(source),
    };
    assert_eq!(call_from(site, source, 8080), Some(expected));
}

#[track_caller]
fn assert_refuses(site: &Site, sources: &[&str]) {
    for source in sources {
        assert_eq!(call_from(site, source, 8080), None, "from {source}");
    }
}

/// Port 8080 has [`far_ranges`].
#[track_caller]
fn assert_private(site: &Site, pod: &Pod) {
    assert_admits(site, FAR_V4, pod);
    assert_admits(site, FAR_V6, pod);
    assert_refuses(site, &[Node::OUTSIDE_V4, Node::OUTSIDE_V6]);
    for address in ["127.0.0.1", Node::V4, Node::V6] {
        site.assert_reaches(address, 8080, pod);
    }
}

#[test]
fn only_the_ranges_and_the_node_may_call_whatever_befalls_rules_and_records() {
    on_each_backend(&with_portmap(far_ranges()), |site| {
        let plain = site.with_list(lists::bridged(DUAL));
        let public = plain.start_on("public", 8081);
        let pod = site.start_on("private", 8080);
        site.assert_outlasts_damage(|| {
            assert_private(site, &pod);
            assert_published(&site.outside, 8081, "public");
            site.network.check(&pod).unwrap();
        });
        for address in NODE {
            assert!(public.cannot_reach(Tcp, address, 8080));
        }
        site.del(&pod);
        site.assert_no_rule_names(&pod);

        let heir = plain.start_on("heir", 8080);
        assert_published(&site.outside, 8080, "heir");
        site.assert_clean_without([&public, &heir]);
    });
}

#[test]
fn a_family_with_no_range_is_closed() {
    let list = with_portmap(json!({"sourceRanges": ["0.0.0.0/0"]}));
    on_each_backend(&list, |site| {
        let pod = site.start_on("pod", 8080);
        site.assert_outlasts_damage(|| {
            assert_admits(site, Node::OUTSIDE_V4, &pod);
            assert_refuses(site, &[Node::OUTSIDE_V6, FAR_V6]);
            site.network.check(&pod).unwrap();
        });
    });
}

#[test]
fn an_empty_list_leaves_the_port_to_the_node() {
    on_each_backend(&with_portmap(json!({"sourceRanges": []})), |site| {
        let pod = site.start_on("pod", 8080);
        site.assert_outlasts_damage(|| {
            assert_refuses(site, &[Node::OUTSIDE_V4, Node::OUTSIDE_V6]);
            site.assert_reaches(Node::V4, 8080, &pod);
        });
    });
}

#[test]
fn the_ranges_hold_for_udp_and_for_a_port_on_one_address() {
    on_each_backend(&with_portmap(far_ranges()), |site| {
        let pod = site.pod("pod").publish(Udp, 5353, 53);
        let pod = site.attach(pod.publish_on(Node::V4, Tcp, 8080, 80));
        pod.serve(Udp, 53);
        assert_admits(site, FAR_V4, &pod);
        assert_refuses(site, &[Node::OUTSIDE_V4, FAR_V6]);
        assert!(site.outside.cannot_reach(Udp, Node::V4, 5353));
        site.outside.run(&format!(
            "ip route add {} dev uplink src {FAR_V4}",
            Node::V4
        ));
        assert_eq!(
            site.outside.ask(Udp, Node::V4, 5353).unwrap().peer,
            ip(FAR_V4)
        );
        site.assert_clean_without([&pod]);
    });
}

#[test]
fn a_caller_must_meet_both_the_ranges_and_the_conditions() {
    let cases = [
        (
            Backend::Nftables,
            json!(["ip", "saddr", "!=", "192.0.2.70"]),
        ),
        (Backend::Iptables, json!(["!", "-s", "192.0.2.70"])),
    ];
    at_once(cases, |(backend, conditions)| {
        let keys = far_ranges().with(json!({"conditionsV4": conditions}));
        let site = Site::new(&with_portmap(keys), backend);
        site.outside.run("ip address add 192.0.2.70 dev lo");
        let pod = site.start_on("pod", 8080);
        for _ in 0..2 {
            assert_private(&site, &pod);
            assert_refuses(&site, &["192.0.2.70"]);
            site.lose_records();
            site.let_a_pod_pass();
        }
        site.assert_clean_without([&pod]);
    });
}

#[test]
fn a_saved_ruleset_from_when_the_port_was_public_does_not_last() {
    on_each_backend(&with_portmap(far_ranges()), |site| {
        let pod = site.pod("pod").publish(Tcp, 8080, 80);
        let pod = pod.with_args("IgnoreUnknown=1;IP=10.1.0.9,fd00:1::9");
        site.with_list(lists::bridged(DUAL)).attach(pod.clone());
        let saved = site.save_rules();
        site.del(&pod);
        site.attach(pod.clone());

        site.reload_rules(&saved);
        site.network.check(&pod).unwrap_err().assert_is(102, "");
        site.let_a_pod_pass();
        assert_private(site, &pod);
    });
}

#[test]
fn check_fails_on_a_port_that_has_other_ranges_than_the_list() {
    on_each_backend(&lists::bridged(DUAL), |site| {
        let pod = site.start_on("pod", 8080);
        let private = site.with_list(with_portmap(far_ranges()));
        let failure = private.network.check(&pod).unwrap_err();
        failure.assert_is(102, "sourceRanges");
    });
}

#[test]
fn a_private_port_joins_the_last_releases_pods_and_that_release_never_opens_it() {
    on_each_backend(&with_portmap(far_ranges()), |site| {
        let released = site.with_list(lists::bridged(DUAL)).with_released();
        let old = released.start_on("old", 8081);
        let pod = site.start_on("private", 8080);
        assert_private(site, &pod);
        assert_published(&site.outside, 8081, "old");
        old.assert_gets_out();

        released.start_on("later", 8082);
        assert_refuses(site, &[Node::OUTSIDE_V4, Node::OUTSIDE_V6]);
        site.flush_rules();
        released.start_on("last", 8083);
        assert_refuses(site, &[Node::OUTSIDE_V4, Node::OUTSIDE_V6]);
    });
}

fn assert_rollback_warns_and_keeps_the_ranges(site: &Site) {
    site.write(LIST, &site.network.list().to_string());
    let pod = site.start_on("private", 8080);
    let said = site.cleat(["rollback"]).run().success().stdout;
    for subject in [LIST, "private"] {
        let is_warning = |line: &str| line.contains(subject) && line.contains("sourceRanges");
        assert!(said.lines().any(is_warning), "{said}");
    }
    assert_private(site, &pod);
    site.network.check(&pod).unwrap();
    site.del(&pod);
    site.assert_no_rule_names(&pod);
    site.assert_clean();
}

#[test]
fn rollback_warns_and_keeps_a_running_pods_ranges() {
    let list = with_portmap(far_ranges());
    on_each_backend(&list, assert_rollback_warns_and_keeps_the_ranges);
}

#[test]
fn rollback_keeps_the_ranges_in_the_references_nftables_rules_too() {
    let list = with_portmap(far_ranges().with(json!({"backend": "nftables"})));
    assert_rollback_warns_and_keeps_the_ranges(&Site::new(&list, Backend::Nftables));
}

#[test]
fn rollback_does_not_warn_of_a_list_without_ranges() {
    let site = Site::new(&lists::bridged(DUAL), Backend::Nftables);
    site.write(LIST, &site.network.list().to_string());
    site.start_on("public", 8080);
    let said = site.cleat(["rollback"]).run().success().stdout;
    assert!(!said.contains("sourceRanges"), "{said}");
}

#[test]
fn the_longest_list_of_ranges_works() {
    let mut ranges = vec![format!("{FAR_V4}/32"), format!("{FAR_V6}/128")];
    for number in 0..127 {
        ranges.push(format!("198.51.100.{number}/32"));
        ranges.push(format!("2001:db8:1111:2222:3333:4444:5555:{number:x}/128"));
    }
    on_each_backend(&with_portmap(json!({"sourceRanges": ranges})), |site| {
        let pod = site.start_on("pod", 8080);
        assert_private(site, &pod);
        site.network.check(&pod).unwrap();
        site.assert_clean_without([&pod]);
    });
}
