//! The witness beside a lease reads back as it was written.
#![no_main]

use cleat_ipam::leases::WitnessFile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(witness) = str::from_utf8(bytes).ok().and_then(WitnessFile::parse) {
        assert_eq!(WitnessFile::parse(&witness.to_string()), Some(witness));
    }
});
