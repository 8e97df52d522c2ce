//! Small facts that let an ordinary call skip a search, and the tallies of calls. They share one sparse
//! file.

use std::fs::{File, OpenOptions};
use std::ops::RangeInclusive;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use cleat_cni::{IoContext, Result};

use super::directory::StateDirectory;

/// A number of eight bytes at the start of the file. The order here is the file's format.
#[derive(Clone, Copy)]
pub enum Hint {
    /// Which nftables tables have been used in this boot, one bit each.
    RulesUsed,
    /// Where in the directory of records the last sweep ended. Any number will do.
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
    /// The inode of the records' directory, once they and the other hints have been checked against
    /// the kernel.
    Recovered,
    /// A number that changes whenever a lease store is new, or has taken another's place.
    StoresEpoch,
    /// Whether the loopback guard belongs in iptables, even when no pod there has ports.
    IptablesGuardUsed,
    /// Whether two live pods with rules have had the same address in this boot.
    TwinsSeen,
    /// A digest of the pods' chains in iptables, as they were when they were last judged.
    JudgedChains,
}

/// Counters of one byte each begin at this offset.
const COUNTERS: u64 = 4096;
/// The slots of lease stores begin at this offset, beyond any counter. Each has two numbers.
const STORES: u64 = 1 << 20;
const PAIR_BYTES: u64 = 16;
/// The slots of the bridges' frontiers have two numbers too, and those of the elements' owners one.
const FRONTIERS: u64 = 2 << 20;
const OWNERS: u64 = 3 << 20;

/// The tallies of calls begin at this offset, beyond any store's slot.
const TALLIES: u64 = 4 << 20;
/// A call that holds the tallies is preempted at worst, or else stopped. It is not waited for longer
/// than this many pauses.
const MOST_PAUSES: usize = 200;
const PAUSE: Duration = Duration::from_micros(250);

pub struct Hints {
    file: File,
    path: PathBuf,
}

impl Hints {
    /// How many slots there are for owners.
    pub const OWNERS: usize = 4096;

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

    pub fn counters(&self, indices: RangeInclusive<u64>) -> Result<Vec<u8>> {
        let first = *indices.start();
        let mut counts = vec![0; indices.count()];
        let read = self.file.read_at(&mut counts, COUNTERS + first);
        read.on("read", &self.path)?;
        Ok(counts)
    }

    pub fn set_counters(&self, first: u64, counts: &[u8]) -> Result<()> {
        self.write(COUNTERS + first, counts)
    }

    pub fn raise_counter_to(&self, index: u64, count: u8) -> Result<()> {
        if self.counter(index)? < count {
            self.write(COUNTERS + index, &[count])?;
        }
        Ok(())
    }

    /// Which lease store was last used at the slot's path, and in which [`Hint::StoresEpoch`].
    pub fn store(&self, slot: u16) -> Result<(u64, u64)> {
        self.read_pair(STORES + PAIR_BYTES * u64::from(slot))
    }

    pub fn set_store(&self, slot: u16, identity: u64, epoch: u64) -> Result<()> {
        self.write_numbers(STORES + PAIR_BYTES * u64::from(slot), &[identity, epoch])
    }

    pub fn frontier(&self, slot: u8) -> Result<(u64, u64)> {
        self.read_pair(FRONTIERS + PAIR_BYTES * u64::from(slot))
    }

    pub fn set_frontier(&self, slot: u8, first: u64, second: u64) -> Result<()> {
        self.write_numbers(FRONTIERS + PAIR_BYTES * u64::from(slot), &[first, second])
    }

    pub fn owner(&self, slot: usize) -> Result<u64> {
        Ok(u64::from_le_bytes(self.read(OWNERS + 8 * slot as u64)?))
    }

    /// Sets the slots from `first` on.
    pub fn set_owners(&self, first: usize, owners: &[u64]) -> Result<()> {
        self.write_numbers(OWNERS + 8 * first as u64, owners)
    }

    pub(super) fn tally<const N: usize>(&self, slot: u16) -> Result<[u8; N]> {
        self.read(TALLIES + N as u64 * u64::from(slot))
    }

    /// Changes a tally, unless another call keeps them all locked.
    pub(super) fn change_tally<const N: usize>(
        &self,
        slot: u16,
        change: impl FnOnce(&mut [u8; N]),
    ) -> Result<()> {
        let mut pauses = 0;
        while self.file.try_lock().is_err() {
            pauses += 1;
            if pauses > MOST_PAUSES {
                return Ok(());
            }
            thread::sleep(PAUSE);
        }
        let written = self.tally(slot).and_then(|mut bytes| {
            change(&mut bytes);
            self.write(TALLIES + N as u64 * u64::from(slot), &bytes)
        });
        self.file.unlock().on("unlock", &self.path)?;
        written
    }

    /// Past the end of the file, everything reads as zero.
    fn read<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file
            .read_at(&mut bytes, offset)
            .on("read", &self.path)?;
        Ok(bytes)
    }

    fn read_pair(&self, offset: u64) -> Result<(u64, u64)> {
        let both = u128::from_le_bytes(self.read(offset)?);
        Ok((both as u64, (both >> u64::BITS) as u64))
    }

    fn write_numbers(&self, offset: u64, numbers: &[u64]) -> Result<()> {
        let bytes: Vec<u8> = numbers.iter().flat_map(|it| it.to_le_bytes()).collect();
        self.write(offset, &bytes)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file
            .write_all_at(bytes, offset)
            .on("write", &self.path)
    }
}
