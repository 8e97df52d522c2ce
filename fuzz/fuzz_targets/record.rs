//! An attachment's record reads back as it was written, after whatever the file held.
#![no_main]

use cleat_plugins::attachment::Record;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(record) = Record::parse(bytes) else {
        return;
    };
    let _ = (record.tag(), record.is_spent());
    assert!(!record.describe().contains(char::is_control));
    let appended = [bytes, b"\n", &serde_json::to_vec(&record).unwrap()].concat();
    assert_eq!(Record::parse(&appended), Some(record));
});
