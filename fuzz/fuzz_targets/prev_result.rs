//! A result that is accepted can be passed on in every version, and loses nothing from 0.3.0 on.
#![no_main]

use cleat_cni::{Outcome, Version, json, text};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(outcome) =
        json::parse(&text::decode(bytes)).and_then(|value| Outcome::from_json(&value))
    else {
        return;
    };
    for address in outcome.addresses_of("eth0") {
        let _ = outcome.gateway_for(address.ip());
    }
    for version in Version::ALL {
        let again = outcome
            .to_json(version)
            .map(|shaped| Outcome::from_json(&shaped).unwrap());
        assert!(version < Version::V0_3_0 || again.as_ref() == Ok(&outcome));
    }
});
