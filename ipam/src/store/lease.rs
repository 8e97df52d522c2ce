//! Lease files, in the reference's format: `<address>` holding `ID\r\nifname`.

use std::fs::{self, File, Metadata};
use std::io::{ErrorKind, Read};
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cleat_cni::{Attachment, IoContext, NetworkName, Result, text};

use super::note;
use crate::Origin;

/// Whom a lease file names. Old versions of the reference wrote no interface name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Holder {
    pub container: String,
    pub ifname: String,
}

impl Holder {
    pub fn of(owner: &Attachment) -> Holder {
        Holder {
            container: owner.container.to_string(),
            ifname: owner.ifname.to_string(),
        }
    }

    /// `None` for a file with nothing in it. A power cut can also leave one full of zero bytes.
    pub fn parse(contents: &str) -> Option<Holder> {
        let mut lines = text::lines(contents.trim_matches('\0')).map(|(_, line)| line.to_owned());
        Some(Holder {
            container: lines.next()?,
            ifname: lines.next().unwrap_or_default(),
        })
    }

    /// The attachment, if the names are valid. With no interface name, that is the container's `eth0`.
    pub fn attachment(&self, network: &NetworkName) -> Option<Attachment> {
        let ifname = if self.ifname.is_empty() {
            "eth0"
        } else {
            &self.ifname
        };
        Some(Attachment {
            network: network.clone(),
            container: self.container.parse().ok()?,
            ifname: ifname.parse().ok()?,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub ip: IpAddr,
    pub path: PathBuf,
    /// `None` for an empty file.
    pub holder: Option<Holder>,
    pub origin: Origin,
    pub written: SystemTime,
    /// Tells this file from a later one of the same name. Inodes alone repeat.
    pub(super) identity: String,
}

pub(super) fn identity(file: &Metadata) -> String {
    format!(
        "{:x}.{:x}.{:x}",
        file.ino(),
        file.mtime(),
        file.mtime_nsec()
    )
}

impl Lease {
    /// Reads the lease of `ip` with its note.
    pub fn read(directory: &Path, ip: IpAddr) -> Result<Option<Lease>> {
        let mut lease = Lease::read_bare(directory, ip)?;
        if let Some(Lease {
            holder: Some(holder),
            identity,
            origin,
            ..
        }) = &mut lease
        {
            let own = note::read_all(directory, holder)
                .into_iter()
                .flatten()
                .find(|note| note.ip == ip && note.identity == *identity);
            *origin = own.map_or(Origin::Foreign, |note| note.origin);
        }
        Ok(lease)
    }

    pub(super) fn read_bare(directory: &Path, ip: IpAddr) -> Result<Option<Lease>> {
        let path = directory.join(ip.to_string());
        // Anything but a file is not a lease, and opening a FIFO would block.
        let metadata = match fs::metadata(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(error).on("read", &path);
            }
            Ok(metadata) if metadata.is_file() => metadata,
            _ => return Ok(None),
        };
        let mut bytes = Vec::with_capacity(512);
        match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened
                .and_then(|file| file.take(4096).read_to_end(&mut bytes))
                .on("read", &path)?,
        };
        let (holder, written) = (
            Holder::parse(&text::decode(&bytes)),
            metadata.modified().on("read", &path)?,
        );
        Ok(Some(Lease {
            ip,
            path,
            holder,
            origin: Origin::Foreign,
            written,
            identity: identity(&metadata),
        }))
    }

    /// All of a network's leases, in address order. Without the store's lock, one may be half written.
    pub fn list(directory: &Path) -> Result<Vec<Lease>> {
        let mut ips: Vec<IpAddr> = super::names(directory)?
            .iter()
            .filter_map(|name| name.parse().ok())
            .collect();
        ips.sort_unstable();
        ips.dedup();
        ips.into_iter()
            .filter_map(|ip| Lease::read(directory, ip).transpose())
            .collect()
    }
}
