//! A plugin's standard input, through every reading of keys that leaves the node alone.
#![no_main]

use std::collections::HashSet;

use cleat_cni::{Call, json, text};
use cleat_engine::attach::{uplink, veth};
use cleat_engine::node::settings;
use cleat_engine::plugin::Health;
use cleat_ipam::{HostLocal, fixed};
use cleat_plugins::chained::{bandwidth, firewall, portmap, tuning};
use cleat_plugins::interface::{bridge, flannel};
use cleat_plugins::ipam::dhcp;

const SUBNET_ENV: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../conformance/fixtures/subnet.env"
);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let call = json::parse(&text::decode(bytes)).and_then(|config| cleat_fuzz::add(config, ""));
    let Ok(mut call) = call else { return };
    // Any of these may refuse the input, and none may panic.
    let _ = call.previous();
    let _ = call.valid_attachments();
    let _ = call.nested::<settings::Keys>(&["cleat"]);
    let _ = bridge::config::name(&call);
    let _ = bridge::config::requested_mac(&call);
    let _ = veth::Keys::read(&call);
    let _ = uplink::Keys::read(&call);
    let _ = call.typed::<bandwidth::Keys>();
    let _ = call.typed::<firewall::Keys>();
    let _ = call.typed::<tuning::Keys>();
    let _ = portmap::config::ports(&call, &[], None);
    let _ = fixed::outcome(&call);
    let _ = dhcp::Config::read(&call);
    for plugin in cleat_plugins::TABLE {
        if let Health::Device(read) = plugin.health {
            let _ = read(&call);
        }
    }
    if let Ok(trunk) = bridge::config::Keys::read(&call).and_then(|keys| keys.trunk()) {
        assert!(trunk.is_sorted_by(|low, high| low < high));
        assert!(trunk.iter().all(|id| (1..=4094).contains(id)));
    }
    allocate(&call);
    // The input must not choose a file to read.
    json::set(
        call.config.as_object_mut().unwrap(),
        "subnetFile",
        SUBNET_ENV,
    );
    let _ = flannel::delegated_config(&call);
});

/// Any config that is accepted gives distinct addresses from its ranges, and never a gateway.
fn allocate(call: &Call) {
    let Ok(config) = HostLocal::read(call) else {
        return;
    };
    let Ok(Ok(ips)) = cleat_ipam::choose(&config, |_| None, |_| Ok(true)) else {
        return;
    };
    let addresses: HashSet<_> = ips.iter().map(|ip| ip.address.ip()).collect();
    assert_eq!(addresses.len(), config.sets.len());
    assert!(
        config
            .ranges()
            .all(|range| !addresses.contains(&range.gateway))
    );
    assert!(
        addresses
            .iter()
            .all(|ip| config.ranges().any(|range| range.contains(*ip)))
    );
}
