//! Makes fresh names, and lists those in a directory.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

/// `stem` and a number that no other call in this process gets.
pub fn unique(stem: &str) -> String {
    static SERIAL: AtomicUsize = AtomicUsize::new(0);
    format!("{stem}{}", SERIAL.fetch_add(1, Ordering::Relaxed))
}

/// The names in a directory, as the calling thread sees it.
#[track_caller]
pub fn file_names(dir: &Path) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for entry in fs::read_dir(dir).expect("the directory exists") {
        let name = entry.expect("the directory is readable").file_name();
        names.insert(name.to_string_lossy().into_owned());
    }
    names
}
