//! Going round a directory a few names at a time, without listing all of it.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::mem::MaybeUninit;
use std::path::Path;

use nix::errno::Errno;
use rustix::fs::RawDir;

use crate::error::Tolerate;

/// The kernel fills all of this, which has room for one name of any length.
const BUFFER_BYTES: usize = 384;

/// Up to `count` names from `position` on, and then from the start. This moves `position` past them. It
/// may be any number. A missing directory has no names.
pub fn next_names(directory: &Path, position: &mut u64, count: usize) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    let Some(mut file) = File::open(directory).tolerate(&[Errno::ENOENT, Errno::ENOTDIR])? else {
        return Ok(names);
    };
    for start in [*position, 0] {
        if file.seek(SeekFrom::Start(start)).is_err() {
            continue;
        }
        let mut buffer = [MaybeUninit::uninit(); BUFFER_BYTES];
        let mut entries = RawDir::new(&file, &mut buffer);
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name == "." || name == ".." || names.contains(&name) {
                continue;
            }
            *position = entry.next_entry_cookie();
            names.push(name);
            if names.len() == count {
                return Ok(names);
            }
        }
    }
    Ok(names)
}
