//! The seal, which shows that Cleat was the last to change a store, and did so in this boot.
//!
//! Every change of ours ends by setting the directory's modification time, with nanoseconds that
//! are derived from the boot ID. Another writer, a kill or a reboot all leave a time that does not
//! match, and so break the seal.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cleat_cni::{IoContext, Result};

use crate::boot::Boot;
use crate::digest;

const MAX_NANOSECONDS: u32 = 999_999_999;

#[derive(Clone, Copy)]
pub(super) struct Seal {
    /// Never 0, which is what a file system that keeps only whole seconds reports.
    nanoseconds: u32,
}

impl Seal {
    pub fn of(boot: &Boot) -> Seal {
        let [a, b, c, d, ..] = digest::of(&[&boot.id]);
        let number = u32::from_be_bytes([a, b, c, d]);
        Seal {
            nanoseconds: number % MAX_NANOSECONDS + 1,
        }
    }

    pub fn is_intact(self, directory: &Path) -> Result<bool> {
        let metadata = fs::metadata(directory).on("read", directory)?;
        Ok(metadata.mtime_nsec() == i64::from(self.nanoseconds))
    }

    pub fn remove(directory: &Path) -> io::Result<()> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        File::open(directory)?.set_modified(UNIX_EPOCH + Duration::from_secs(now.as_secs()))
    }

    pub fn apply(self, directory: &Path) -> io::Result<()> {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        // The previous second is used, so that the time never lies in the future.
        let seconds = now.as_secs().saturating_sub(1);
        let time = UNIX_EPOCH + Duration::new(seconds, self.nanoseconds);
        File::open(directory)?.set_modified(time)
    }
}
