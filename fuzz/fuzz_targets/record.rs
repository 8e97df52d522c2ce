//! An attachment's record reads back as it was written, after whatever the file held.
#![no_main]

use cleat_engine::record::Record;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(record) = Record::parse(bytes) else {
        return;
    };
    let _ = record.tag();
    assert!(!record.describe().contains(char::is_control));
    let appended = [bytes, b"\n", record.to_line().unwrap().as_bytes()].concat();
    assert_eq!(Record::parse(&appended), Some(record));
});
