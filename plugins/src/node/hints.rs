//! Small facts that let an ordinary call skip a search, in one sparse file. Losing one makes a call slower.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use cleat_cni::{IoContext, Result};

use super::Node;
use crate::rules::Mapping;

/// A number of eight bytes at the start of the file.
#[derive(Clone, Copy)]
pub enum Mark {
    /// Which kinds of rule have been used in this boot, one bit each.
    RulesUsed,
    /// The attachment that the last sweep ended at.
    Swept,
    /// The highest link index up to which other plugins' bridge ports are known.
    BridgePortsSeen,
    /// The same, for links that are routed and not bridged.
    RoutedLinksSeen,
    /// Whether the iptables backend has published a port in this boot.
    IptablesPortsUsed,
    /// The number from which the latest pod's namespace id was made.
    LastNsid,
}

/// After the marks comes one byte for each protocol and port: at least how many mappings the records hold.
const PORT_COUNTS: u64 = 4096;

pub struct Hints {
    file: File,
    path: PathBuf,
}

impl Hints {
    pub(super) fn open(node: &Node) -> Result<Hints> {
        let path = node.directory()?.join("hints.1");
        let open = |path: &_| {
            OpenOptions::new()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(path)
        };
        Ok(Hints {
            file: node.create(&path, open)?,
            path,
        })
    }

    /// Past the end of the file, everything reads as zero.
    fn read<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file
            .read_at(&mut bytes, offset)
            .on("read", &self.path)?;
        Ok(bytes)
    }

    pub fn get(&self, mark: Mark) -> Result<u64> {
        self.read(8 * mark as u64).map(u64::from_le_bytes)
    }

    pub fn set(&self, mark: Mark, value: u64) -> Result<()> {
        self.file
            .write_all_at(&value.to_le_bytes(), 8 * mark as u64)
            .on("write", &self.path)
    }

    /// Whether some record may hold this protocol and host port.
    pub fn port_is_counted(&self, mapping: &Mapping) -> Result<bool> {
        Ok(self.read(port_offset(mapping))? != [0])
    }

    /// Counts up before a record is written and down after it is removed, so a kill only leaves a count high.
    pub fn count_ports(&self, mappings: &[Mapping], step: i8) -> Result<()> {
        mappings
            .iter()
            .map(port_offset)
            .try_for_each(|offset| match self.read(offset)? {
                [u8::MAX] => Ok(()),
                [count] => self
                    .file
                    .write_all_at(&[count.saturating_add_signed(step)], offset)
                    .on("write", &self.path),
            })
    }
}

fn port_offset(mapping: &Mapping) -> u64 {
    PORT_COUNTS + ((mapping.protocol as u64) << 16) + u64::from(mapping.host_port)
}
