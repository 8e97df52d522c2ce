//! A plugin's standard input, through every reading of keys that leaves the node alone.
#![no_main]

use std::collections::HashSet;

use cleat_cni::{Call, json, text};
use cleat_ipam::{HostLocal, fixed};
use cleat_plugins::{bandwidth, bridge, firewall, flannel, portmap, settings, tuning, wire};

const SUBNET_ENV: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../conformance/fixtures/subnet.env"
);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let call = json::parse(&text::decode(bytes)).and_then(|config| cleat_fuzz::add(config, ""));
    let Ok(mut call) = call else { return };
    let _ = (
        call.previous(),
        call.valid_attachments(),
        call.nested::<settings::Keys>(&["cleat"]),
    );
    let _ = (
        bridge::config::name(&call),
        bridge::config::requested_mac(&call),
        wire::Keys::read(&call),
    );
    let _ = (
        call.typed::<bandwidth::Keys>(),
        call.typed::<firewall::Keys>(),
        call.typed::<tuning::Keys>(),
    );
    let _ = (
        portmap::config::read(&call, &[], None),
        fixed::outcome(&call),
    );
    if let Ok(trunk) = bridge::config::Keys::read(&call).and_then(|keys| keys.trunk()) {
        assert!(
            trunk.is_sorted_by(|low, high| low < high)
                && trunk.iter().all(|id| (1..=4094).contains(id))
        );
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
