//! A node whose /proc/sys is read-only, as in a container.

use cleat_conformance::lists::{self, DUAL, Patch};
use cleat_conformance::reach::assert_published;
use cleat_conformance::{Backend, Host};
use serde_json::json;

use crate::site::{Site, on_each_backend};

fn set_up_and_seal(node: &Host) {
    node.set_sysctl("net/ipv4/ip_forward", "1");
    node.set_sysctl("net/ipv6/conf/all/forwarding", "1");
    node.set_sysctl("net/ipv4/conf/all/route_localnet", "1");
    node.run("mount --bind /proc/sys /proc/sys");
    node.run("mount -o remount,bind,ro /proc/sys");
}

#[test]
fn values_that_are_in_effect_are_not_written() {
    let tuning = json!({"type": "tuning", "sysctl": {"net.ipv6.conf.IFNAME.disable_ipv6": "0"}});
    for plugin in [lists::bridge(DUAL), lists::ptp(DUAL)] {
        let plugin = plugin.with(json!({"ipMasq": true}));
        let list = lists::of([plugin, lists::portmap(), tuning.clone()]);
        on_each_backend(&list, |site| {
            set_up_and_seal(site);
            let pod = site.start_on("pod", 8080);
            assert_published(&site.outside, 8080, "pod");
            site.assert_reaches("127.0.0.1", 8080, &pod);
            pod.assert_gets_out();
            site.network.check(&pod).unwrap();
            site.assert_clean_without([&pod]);
        });
    }
}

#[test]
fn a_key_that_needs_a_write_fails_and_leaves_nothing() {
    let bridge = lists::bridge(DUAL).with(json!({"acceptRA": false}));
    let site = Site::new(&lists::of([bridge]), Backend::Nftables);
    set_up_and_seal(&site);
    site.refusal(&site.pod("pod")).assert_is(7, "acceptRA");
    site.assert_clean();
}
