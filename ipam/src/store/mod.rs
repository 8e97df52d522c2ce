//! One network's leases, under the lock that the reference takes too.
//!
//! The notes are a complete index as long as nobody else has changed the directory. To know that, every change
//! of ours ends by stamping the directory's modification time with nanoseconds derived from the boot. Another
//! writer, a kill or a reboot all leave a different time, and the next ADD reads the store afresh.

mod lease;
pub mod note;

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::net::IpAddr;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cleat_cni::{Attachment, Errors, IoContext, Result, text};

pub use lease::{Holder, Lease};
use note::Note;

use crate::{Boot, Origin, digest, lock};

const LAST_RESERVED: &str = "last_reserved_ip.";
const UNFINISHED: &str = ".cleat-new-";

pub struct Store {
    directory: PathBuf,
    stamp: u32,
    indexed: bool,
    changed: bool,
    _lock: Option<File>,
}

impl Store {
    /// Locks the store, creating it if need be.
    pub fn create(directory: &Path, boot: &Boot) -> Result<Store> {
        let path = directory.join("lock");
        loop {
            let file = match text::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    fs::create_dir_all(directory).on("create", directory)?;
                    OpenOptions::new()
                        .append(true)
                        .create(true)
                        .mode(0o640)
                        .open(&path)
                }
                opened => opened,
            };
            let file = file.on("open", &path)?;
            let file = match file.try_lock() {
                Ok(()) => file,
                Err(TryLockError::WouldBlock) => lock::wait(file, &path, File::lock)?,
                Err(TryLockError::Error(error)) => return Err(error).on("lock", &path),
            };
            // A lock on a file that was deleted while we waited excludes nobody.
            if file.metadata().on("read", &path)?.nlink() > 0 {
                return Store::new(directory, boot, Some(file));
            }
        }
    }

    /// Locks the store if it exists. Needs no free space.
    pub fn open(directory: &Path, boot: &Boot) -> Result<Option<Store>> {
        match fs::metadata(directory) {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename
                ) =>
            {
                return Ok(None);
            }
            found => found.on("read", directory)?,
        };
        match Store::create(directory, boot) {
            // Where no lock file can be made, no lease can be made either.
            Err(_) if !directory.join("lock").exists() => {
                Store::new(directory, boot, None).map(Some)
            }
            locked => locked.map(Some),
        }
    }

    fn new(directory: &Path, boot: &Boot, lock: Option<File>) -> Result<Store> {
        let [a, b, c, d, ..] = digest::of(&[&boot.id]);
        let stamp = u32::from_be_bytes([a, b, c, d]) % 999_999_999 + 1;
        let stamped =
            fs::metadata(directory).on("read", directory)?.mtime_nsec() == i64::from(stamp);
        let indexed = stamped && directory.join(note::DIRECTORY).is_dir();
        Ok(Store {
            directory: directory.into(),
            stamp,
            indexed,
            changed: false,
            _lock: lock,
        })
    }

    /// Whether only we have changed the store, and only in this boot.
    pub fn is_indexed(&self) -> bool {
        self.indexed
    }

    /// Reads every lease, and makes the notes match them.
    pub fn reindex(&mut self) -> Result<Vec<Lease>> {
        (self.indexed, self.changed) = (false, true);
        let (leases, notes) = (
            Lease::list(&self.directory)?,
            self.directory.join(note::DIRECTORY),
        );
        fs::create_dir_all(&notes).on("create", &notes)?;
        let (mut wanted, mut slots) = (HashMap::new(), HashMap::new());
        for (lease, holder) in leases
            .iter()
            .filter_map(|lease| Some((lease, lease.holder.as_ref()?)))
        {
            let slot = slots
                .entry(holder)
                .and_modify(|slot| *slot += 1)
                .or_insert(0);
            let note = Note {
                ip: lease.ip,
                identity: lease.identity.clone(),
                origin: lease.origin.clone(),
            };
            wanted.insert(
                note::path(&self.directory, holder, *slot),
                PathBuf::from(note.to_string()),
            );
        }
        for (path, text) in wanted
            .iter()
            .filter(|(path, text)| fs::read_link(path).ok().as_ref() != Some(text))
        {
            let unfinished = notes.join(UNFINISHED);
            remove(&unfinished)?;
            symlink(text, &unfinished)
                .and_then(|()| fs::rename(&unfinished, path))
                .on("write", path)?;
        }
        let stale = names(&notes)?
            .into_iter()
            .map(|name| notes.join(name))
            .filter(|path| !wanted.contains_key(path));
        let unfinished = names(&self.directory)?
            .into_iter()
            .filter(|name| name.starts_with(UNFINISHED));
        stale
            .chain(unfinished.map(|name| self.directory.join(name)))
            .try_for_each(|path| remove(&path))?;
        self.indexed = true;
        Ok(leases)
    }

    /// The owner's leases or, if it has none, those that name its container and no interface.
    pub fn owned_by(&self, owner: &Attachment) -> Result<Vec<Lease>> {
        let all = if self.indexed {
            Vec::new()
        } else {
            Lease::list(&self.directory)?
        };
        let held_by = |holder: Holder| -> Result<Vec<Lease>> {
            let mut leases = all.clone();
            for note in note::read_all(&self.directory, &holder)
                .into_iter()
                .flatten()
                .filter(|_| self.indexed)
            {
                leases.extend(
                    Lease::read(&self.directory, note.ip)?.filter(|lease| !leases.contains(lease)),
                );
            }
            leases.retain(|lease| lease.holder.as_ref() == Some(&holder));
            Ok(leases)
        };
        match held_by(Holder::of(owner))? {
            leases if leases.is_empty() => held_by(Holder {
                ifname: String::new(),
                ..Holder::of(owner)
            }),
            leases => Ok(leases),
        }
    }

    pub fn is_leased(&self, ip: IpAddr) -> Result<bool> {
        let path = self.directory.join(ip.to_string());
        match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            found => found.map(|_| true).on("read", &path),
        }
    }

    pub fn last_reserved(&self, set: usize) -> Option<IpAddr> {
        read_address(&self.directory.join(format!("{LAST_RESERVED}{set}")))
    }

    /// Leases the addresses, one for each range set, or none of them.
    pub fn lease(&mut self, ips: &[IpAddr], owner: &Attachment, origin: &Origin) -> Result<()> {
        self.changed = true;
        let holder = Holder::of(owner);
        let first_slot = note::read_all(&self.directory, &holder).len();
        let unfinished = self
            .directory
            .join(format!("{UNFINISHED}{}", std::process::id()));
        for (set, ip) in ips.iter().enumerate() {
            let path = self.directory.join(ip.to_string());
            let note = note::path(&self.directory, &holder, first_slot + set);
            let written = write_lease(&unfinished, &path, &note, *ip, &holder, origin);
            let cleared = remove(&unfinished);
            let made = set + usize::from(written.is_ok());
            if let Err(error) = written
                .on("write the lease", &path)
                .and(cleared)
                .and_then(|()| self.remember(set, *ip))
            {
                // The first error is the one to report, and the next ADD rereads what is left.
                self.indexed &= ips[..made]
                    .iter()
                    .all(|ip| remove(&self.directory.join(ip.to_string())).is_ok());
                self.indexed &= self.drop_stale_notes(&holder).is_ok();
                return Err(error);
            }
        }
        if *origin == Origin::Allocator {
            // Unlike a pod, this caller outlives a power cut.
            File::open(&self.directory)
                .and_then(|directory| directory.sync_all())
                .on("sync", &self.directory)?;
        }
        Ok(())
    }

    /// Rewrites `last_reserved_ip` in place, which costs a twentieth of a rename or a truncation to nothing.
    fn remember(&self, set: usize, ip: IpAddr) -> Result<()> {
        let (path, text) = (
            self.directory.join(format!("{LAST_RESERVED}{set}")),
            ip.to_string(),
        );
        let mut file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&path)
            .on("open", &path)?;
        file.write_all(text.as_bytes()).on("write", &path)?;
        if file.metadata().on("read", &path)?.len() > text.len() as u64 {
            file.set_len(text.len() as u64).on("write", &path)?;
        }
        Ok(())
    }

    /// Removes leases, each only if it is still the very file that was read.
    pub fn release(&mut self, leases: &[Lease]) -> Result<()> {
        let mut errors = Errors::default();
        for lease in leases {
            let now = errors
                .note(Lease::read_bare(&self.directory, lease.ip))
                .flatten();
            if now
                .is_some_and(|now| (&now.identity, &now.holder) == (&lease.identity, &lease.holder))
            {
                self.changed = true;
                errors.note(remove(&lease.path));
            }
        }
        for holder in leases.iter().filter_map(|lease| lease.holder.as_ref()) {
            errors.note(self.drop_stale_notes(holder));
        }
        errors.finish()
    }

    /// Removes leases of one owner, and its notes of any that someone else removed.
    pub fn release_of(&mut self, owner: &Attachment, leases: &[Lease]) -> Result<()> {
        if leases.is_empty() {
            self.drop_stale_notes(&Holder::of(owner))
        } else {
            self.release(leases)
        }
    }

    /// Goes from the last slot down, so that no gap hides a note.
    fn drop_stale_notes(&self, holder: &Holder) -> Result<()> {
        for (slot, note) in note::read_all(&self.directory, holder)
            .into_iter()
            .enumerate()
            .rev()
        {
            let describes = |note: Note| {
                fs::metadata(self.directory.join(note.ip.to_string()))
                    .is_ok_and(|file| lease::identity(&file) == note.identity)
            };
            if note.is_some_and(describes) {
                break;
            }
            remove(&note::path(&self.directory, holder, slot))?;
        }
        Ok(())
    }

    /// Leaves the store as the reference knows it.
    pub fn remove_notes(&mut self) -> Result<()> {
        self.indexed = false;
        let notes = self.directory.join(note::DIRECTORY);
        if notes.exists() {
            fs::remove_dir_all(&notes).on("remove", &notes)
        } else {
            Ok(())
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if self.indexed && self.changed {
            let second = SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .map_or(0, |now| now.as_secs().saturating_sub(1));
            // Without the stamp, the next ADD only takes longer.
            let _ = File::open(&self.directory)
                .and_then(|it| it.set_modified(UNIX_EPOCH + Duration::new(second, self.stamp)));
        }
    }
}

/// The lease gets its name last, so that it appears whole and with its note.
fn write_lease(
    unfinished: &Path,
    path: &Path,
    note: &Path,
    ip: IpAddr,
    holder: &Holder,
    origin: &Origin,
) -> io::Result<()> {
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(unfinished)?;
    file.write_all(format!("{}\r\n{}", holder.container, holder.ifname).as_bytes())?;
    // The kernel's own time stamps are too coarse to tell two files apart.
    file.set_modified(SystemTime::now())?;
    symlink(
        Note {
            ip,
            identity: lease::identity(&file.metadata()?),
            origin: origin.clone(),
        }
        .to_string(),
        note,
    )?;
    if *origin == Origin::Allocator {
        file.sync_all()?;
    }
    fs::hard_link(unfinished, path)
}

/// Every address that the store's `last_reserved_ip` files name.
pub fn last_reserved_addresses(directory: &Path) -> Result<Vec<IpAddr>> {
    let files = names(directory)?
        .into_iter()
        .filter(|name| name.starts_with(LAST_RESERVED.trim_end_matches('.')));
    Ok(files
        .filter_map(|name| read_address(&directory.join(name)))
        .collect())
}

fn read_address(path: &Path) -> Option<IpAddr> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The names in a directory; none if it is missing.
pub fn names(directory: &Path) -> Result<Vec<String>> {
    match fs::read_dir(directory) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        entries => {
            let name = |entry: io::Result<fs::DirEntry>| {
                entry
                    .map(|entry| entry.file_name().into_string().ok())
                    .transpose()
            };
            entries
                .and_then(|entries| entries.filter_map(name).collect())
                .on("list", directory)
        }
    }
}

/// Removes a file. One that is missing is no error, even on a read-only file system.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(_)
            if fs::symlink_metadata(path)
                .is_err_and(|error| error.kind() != ErrorKind::PermissionDenied) =>
        {
            Ok(())
        }
        removed => removed.on("remove", path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setup() -> (tempfile::TempDir, Boot, Attachment, IpAddr) {
        let owner = Attachment {
            network: "n".parse().unwrap(),
            container: "c".parse().unwrap(),
            ifname: "eth0".parse().unwrap(),
        };
        let (directory, boot, ip) = (
            tempfile::tempdir().unwrap(),
            Boot {
                machine: None,
                id: "1".into(),
            },
            [10, 0, 0, 2].into(),
        );
        let mut store = Store::create(directory.path(), &boot).unwrap();
        store.reindex().unwrap();
        store.lease(&[ip], &owner, &Origin::Allocator).unwrap();
        (directory, boot, owner, ip)
    }

    #[test]
    fn the_index_is_trusted_until_a_reboot_or_another_writer() {
        let (directory, boot, ..) = setup();
        let indexed = |boot: &Boot| Store::create(directory.path(), boot).unwrap().is_indexed();
        assert!(indexed(&boot));
        assert!(!indexed(&Boot {
            machine: None,
            id: "2".into()
        }));
        fs::write(directory.path().join("10.0.0.9"), "other\r\neth0").unwrap();
        assert!(!indexed(&boot));
    }

    #[test]
    fn a_note_says_nothing_about_a_later_lease_of_the_same_name() {
        let (directory, boot, owner, ip) = setup();
        let first = Lease::read(directory.path(), ip).unwrap().unwrap();
        assert_eq!(first.origin, Origin::Allocator);
        fs::remove_file(&first.path).unwrap();
        fs::write(&first.path, "c\r\neth0").unwrap();
        let mut store = Store::create(directory.path(), &boot).unwrap();
        store.release(&[first]).unwrap();
        assert_eq!(store.owned_by(&owner).unwrap()[0].origin, Origin::Foreign);
    }
}
