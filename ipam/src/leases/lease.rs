//! Lease files. Each is named after its address, and names its holder.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::net::IpAddr;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cleat_cni::{IoContext, Result, text};

use super::holder::Holder;
use super::witness_file::{self, WitnessFile};
use crate::files;
use crate::witness::Witness;

/// A file is made under a name that starts with this, and gets its real name when it is whole.
pub(super) const UNFINISHED_PREFIX: &str = ".cleat-new-";

const FILE_MODE: u32 = 0o600;
/// This is enough for any lease with valid names, so that one read fetches all of it.
const BUFFER_BYTES: usize = 512;
/// The rest of a longer file is ignored.
const MAX_BYTES: u64 = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub ip: IpAddr,
    pub path: PathBuf,
    /// `None` for an empty file.
    pub holder: Option<Holder>,
    pub witness: Witness,
    pub written: SystemTime,
    /// Tells this file from a later one of the same name.
    pub(crate) identity: String,
}

impl Lease {
    /// Reads the lease of `ip`, with its witness.
    pub fn read(directory: &Path, ip: IpAddr) -> Result<Option<Lease>> {
        let Some(mut lease) = Lease::read_without_witness(directory, ip)? else {
            return Ok(None);
        };
        lease.witness = lease.read_witness(directory);
        Ok(Some(lease))
    }

    pub(super) fn read_without_witness(directory: &Path, ip: IpAddr) -> Result<Option<Lease>> {
        let path = path(directory, ip);
        let metadata = match fs::metadata(&path) {
            Ok(metadata) => metadata,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error).on("read", &path),
        };
        // Only a regular file is a lease, and opening a FIFO would block.
        if !metadata.is_file() {
            return Ok(None);
        }
        let file = match File::open(&path) {
            Ok(file) => file,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error).on("read", &path),
        };
        let mut bytes = Vec::with_capacity(BUFFER_BYTES);
        file.take(MAX_BYTES)
            .read_to_end(&mut bytes)
            .on("read", &path)?;
        let written = metadata.modified().on("read", &path)?;
        Ok(Some(Lease {
            ip,
            path,
            holder: Holder::parse(&text::decode(&bytes)),
            witness: Witness::Missing,
            written,
            identity: identity(&metadata),
        }))
    }

    /// Finds, among the holder's witness files, the one that describes this very lease file.
    fn read_witness(&self, directory: &Path) -> Witness {
        let Some(holder) = &self.holder else {
            return Witness::Missing;
        };
        for file in witness_file::read_all(directory, holder) {
            if file.ip == self.ip && file.identity == self.identity {
                return file.witness;
            }
        }
        Witness::Missing
    }

    /// The leases of `ip` in the stores beside `directory`, as far as they can be read.
    pub fn in_other_networks(directory: &Path, ip: IpAddr) -> Vec<Lease> {
        let Some(data_dir) = directory.parent() else {
            return Vec::new();
        };
        let mut leases = Vec::new();
        for name in files::names(data_dir).unwrap_or_default() {
            let other = data_dir.join(name);
            if other != directory
                && let Ok(Some(lease)) = Lease::read(&other, ip)
            {
                leases.push(lease);
            }
        }
        leases
    }

    /// All of a network's leases, in address order. Unless the caller holds the store's lock, one
    /// of them may be half written.
    pub fn list(directory: &Path) -> Result<Vec<Lease>> {
        let mut ips: Vec<IpAddr> = files::names(directory)?
            .iter()
            .filter_map(|name| name.parse().ok())
            .collect();
        ips.sort_unstable();
        ips.dedup();
        let mut leases = Vec::new();
        for ip in ips {
            if let Some(lease) = Lease::read(directory, ip)? {
                leases.push(lease);
            }
        }
        Ok(leases)
    }
}

/// A lease that is about to be written.
pub(super) struct NewLease<'a> {
    pub ip: IpAddr,
    pub holder: &'a Holder,
    pub witness: &'a Witness,
    /// The holder's slot that takes the witness file.
    pub slot: usize,
}

impl NewLease<'_> {
    /// Writes the lease under the name `unfinished`, which the caller removes afterwards. The
    /// lease gets its real name last, so that it appears whole and with its witness file.
    pub fn write(&self, directory: &Path, unfinished: &Path) -> io::Result<()> {
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(FILE_MODE)
            .open(unfinished)?;
        file.write_all(self.holder.file_contents().as_bytes())?;
        // The times that the kernel itself sets are too coarse to tell two files apart.
        file.set_modified(SystemTime::now())?;

        let witness_file = WitnessFile {
            ip: self.ip,
            identity: identity(&file.metadata()?),
            witness: self.witness.clone(),
        };
        let witness_path = witness_file::path(directory, self.holder, self.slot);
        symlink(witness_file.to_string(), witness_path)?;

        if *self.witness == Witness::NoPod {
            // Unlike a pod, this caller outlives a power cut.
            file.sync_all()?;
        }
        fs::hard_link(unfinished, path(directory, self.ip))
    }
}

pub(super) fn path(directory: &Path, ip: IpAddr) -> PathBuf {
    directory.join(ip.to_string())
}

/// A file's inode number and modification time. The number alone would not do, as it is reused.
pub(super) fn identity(file: &Metadata) -> String {
    format!(
        "{:x}.{:x}.{:x}",
        file.ino(),
        file.mtime(),
        file.mtime_nsec()
    )
}
