//! The text of iptables: a rule as the doctor judges it, a host port in it, and the saved listings.
#![no_main]

use cleat_engine::record::{self, Protocol};
use cleat_net::iptables::Listings;

use firewall::packet::Packet;
use firewall::place::{Hook, Place};

/// These modules belong to the binary, which no other crate can link.
#[allow(dead_code, reason = "only the parsers are called")]
#[path = "../../cli/src/firewall"]
mod firewall {
    pub mod packet;
    pub mod place;
    pub mod ruleset;

    pub mod iptables {
        mod conditions;
        mod options;
        mod targets;

        pub fn judge(line: &str, packet: super::packet::Packet, place: &super::place::Place) {
            let (_, given) = options::split(line);
            conditions::hold(&conditions::parse(&given), &packet, place);
            targets::Target::parse(&given, |_| false).apply(packet, place);
        }
    }
}

#[allow(dead_code, reason = "only the parser is called")]
#[path = "../../engine/src/rules/host_port.rs"]
mod host_port;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for destination in ["192.0.2.1:53", "[2001:db8::1]:443"] {
        let destination: std::net::SocketAddr = destination.parse().unwrap();
        let packet = Packet::new(Protocol::Tcp, destination.ip(), destination);
        firewall::iptables::judge(text, packet, &Place::new(Hook::Prerouting, &[]));
    }
    host_port::HostPort::from_iptables(text);
    if let Some(listings) = Listings::parse(text) {
        let written = listings.to_text();
        assert_eq!(Listings::parse(&written).unwrap().to_text(), written);
    }
});
