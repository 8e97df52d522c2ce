//! The note beside a lease reads back as it was written.
#![no_main]

use cleat_ipam::store::note::Note;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(note) = str::from_utf8(bytes).ok().and_then(Note::parse) {
        assert_eq!(Note::parse(&note.to_string()), Some(note));
    }
});
