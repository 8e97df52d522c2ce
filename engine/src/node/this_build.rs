//! Recognising copies of the running binary.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The running binary, even if its file has been replaced or deleted since.
pub const RUNNING: &str = "/proc/self/exe";

/// The linker's build ID lies within this many bytes of a file's start.
const HEADER: usize = 4096;

/// Whether `file` is a copy of the running binary.
pub fn is_copy(file: &Path) -> bool {
    match (fingerprint(file), fingerprint(Path::new(RUNNING))) {
        (Ok(theirs), Ok(ours)) => theirs == ours,
        _ => false,
    }
}

/// A file's length and its first bytes.
fn fingerprint(path: &Path) -> io::Result<(u64, [u8; HEADER])> {
    let mut file = File::open(path)?;
    let mut header = [0; HEADER];
    file.read_exact(&mut header)?;
    Ok((file.metadata()?.len(), header))
}
