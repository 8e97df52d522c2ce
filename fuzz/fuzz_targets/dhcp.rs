//! A frame from the LAN gives a usable reply or none, and a saved lease reads back as it was written.
#![no_main]

use cleat_net::datagram::Datagram;
use cleat_plugins::ipam::dhcp::{Lease, Moment, Reply, Term};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(datagram) = Datagram::parse(bytes)
        && let Ok(reply) = Reply::parse(&datagram)
    {
        assert!(reply.prefix.is_none_or(|prefix| (1..=32).contains(&prefix)));
        let term = Term::granted(Moment(0), reply.seconds);
        assert!(term.renew <= term.rebind && term.rebind <= term.end);
    }
    if let Some(lease) = Lease::parse(bytes) {
        assert!(!lease.describe().contains(char::is_control));
        assert_eq!(lease.outcome().ips.len(), 1);
        let _ = lease.term.map(Term::lifetime);
        let written = serde_json::to_vec(&lease).unwrap();
        assert_eq!(Lease::parse(&written), Some(lease));
    }
});
