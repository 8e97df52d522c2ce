//! `CNI_ARGS`, through every plugin that reads it.
#![no_main]

use cleat_cni::text;
use cleat_ipam::{HostLocal, fixed};
use cleat_plugins::interface::bridge;
use serde_json::json;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let ipam = json!({"ranges": [[{"subnet": "10.1.0.0/24"}], [{"subnet": "fd00:1::/64"}]]});
    let config = json!({"cniVersion": "1.1.0", "name": "pods", "ipam": ipam});
    let call = cleat_fuzz::add(config, &String::from_utf8_lossy(bytes)).unwrap();
    let _ = HostLocal::read(&call);
    let _ = fixed::outcome(&call);
    let _ = bridge::config::requested_mac(&call);
    let _ = call.env.args.is_kubernetes();
    if let Some(pod) = call.env.args.pod() {
        assert!(pod.chars().count() <= 320 && !text::printable(&pod).contains(char::is_control));
    }
});
