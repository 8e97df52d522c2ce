//! The seal, which shows that Cleat was the last to change a store, and did so in this boot.
//!
//! Every change of ours ends by setting the directory's modification time, with nanoseconds that
//! are derived from the boot ID and the directory's inode. Another writer, a kill or a reboot all
//! leave a time that does not match, and so break the seal. A restored backup has the time, but in
//! another inode or in one that was changed much later.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cleat_cni::{IoContext, Result};

use crate::boot::Boot;
use crate::digest;

const MAX_NANOSECONDS: u32 = 999_999_999;

/// The seal's time lies up to this many seconds before the moment at which it is set.
const LONGEST_LAG: i64 = 2;

#[derive(Clone, Copy)]
pub(super) struct Seal {
    of_boot: u32,
}

impl Seal {
    pub fn of(boot: &Boot) -> Seal {
        let [a, b, c, d, ..] = digest::of(&[&boot.id]);
        Seal {
            of_boot: u32::from_be_bytes([a, b, c, d]),
        }
    }

    /// Never 0, which is what a file system that keeps only whole seconds reports.
    fn nanoseconds(self, directory: &Metadata) -> u32 {
        let number = self.of_boot.wrapping_add(directory.ino() as u32);
        number % MAX_NANOSECONDS + 1
    }

    pub fn is_intact(self, directory: &Path) -> Result<bool> {
        let metadata = fs::metadata(directory).on("read", directory)?;
        let lag = metadata.ctime().saturating_sub(metadata.mtime());
        Ok(metadata.mtime_nsec() == i64::from(self.nanoseconds(&metadata)) && lag <= LONGEST_LAG)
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
        let directory = File::open(directory)?;
        let nanoseconds = self.nanoseconds(&directory.metadata()?);
        directory.set_modified(UNIX_EPOCH + Duration::new(seconds, nanoseconds))
    }
}
