//! The kernel's replies: links, addresses, routes, flows, nftables rules and elements.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    cleat_net::parse_replies(bytes);
});
