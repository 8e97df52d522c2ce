//! resolv.conf: every value is one word, and never a comment.
#![no_main]

use cleat_cni::text;
use cleat_ipam::resolv;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let dns = resolv::parse(&text::decode(bytes));
    for word in [dns.nameservers, dns.search, dns.options, vec![dns.domain]].concat() {
        assert!(!word.contains(char::is_whitespace) && !word.starts_with(['#', ';']));
    }
});
