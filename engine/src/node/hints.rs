//! Small facts that let an ordinary call skip a search. They share one sparse file.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use cleat_cni::{IoContext, Result};

use super::directory::StateDirectory;

/// A number of eight bytes at the start of the file. The order here is the file's format.
#[derive(Clone, Copy)]
pub enum Hint {
    /// Which nftables tables have been used in this boot, one bit each.
    RulesUsed,
    /// The attachment at which the last sweep ended.
    Swept,
    /// The link index up to which other plugins' bridge ports have been examined.
    BridgePortsSeen,
    /// The same, for links that are routed and not bridged.
    RoutedLinksSeen,
    /// Whether the iptables backend has published a port in this boot.
    IptablesPortsUsed,
    /// The number from which the latest pod's nsid was made.
    LastNsid,
    /// The nftables generation at which our tables were last known to be right.
    RulesGeneration,
    /// Whether the records and the other hints have been checked against the kernel.
    Recovered,
}

/// Counters of one byte each begin at this offset.
const COUNTERS: u64 = 4096;

pub struct Hints {
    file: File,
    path: PathBuf,
}

impl Hints {
    pub(super) fn open(directory: &StateDirectory) -> Result<Hints> {
        let path = directory.path().join("hints.1");
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600);
        let file = directory.create(&path, |path| options.open(path))?;
        Ok(Hints { file, path })
    }

    /// A hint that was never set is 0.
    pub fn get(&self, hint: impl Into<Hint>) -> Result<u64> {
        Ok(u64::from_le_bytes(self.read(8 * hint.into() as u64)?))
    }

    pub fn set(&self, hint: impl Into<Hint>, value: u64) -> Result<()> {
        self.write(8 * hint.into() as u64, &value.to_le_bytes())
    }

    /// A counter that was never changed is 0.
    pub fn counter(&self, index: u64) -> Result<u8> {
        let [count] = self.read(COUNTERS + index)?;
        Ok(count)
    }

    /// A counter that has reached its highest value has lost count, and stays there.
    pub fn add_to_counter(&self, index: u64, step: i8) -> Result<()> {
        let count = self.counter(index)?;
        if count == u8::MAX {
            return Ok(());
        }
        self.write(COUNTERS + index, &[count.saturating_add_signed(step)])
    }

    pub fn raise_counter_to(&self, index: u64, count: u8) -> Result<()> {
        if self.counter(index)? < count {
            self.write(COUNTERS + index, &[count])?;
        }
        Ok(())
    }

    /// Past the end of the file, everything reads as zero.
    fn read<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file
            .read_at(&mut bytes, offset)
            .on("read", &self.path)?;
        Ok(bytes)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file
            .write_all_at(bytes, offset)
            .on("write", &self.path)
    }
}
