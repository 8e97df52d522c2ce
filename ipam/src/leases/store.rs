//! One network's leases, under the store's lock.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use cleat_cni::{Attachment, Errors, IoContext, Result};

use super::holder::Holder;
use super::lease::{self, Lease, NewLease, UNFINISHED_PREFIX};
use super::seal::Seal;
use super::witness_file::{self, WITNESS_DIRECTORY};
use super::{index, last_reserved, lock_file, unleased};
use crate::boot::Boot;
use crate::files;
use crate::witness::Witness;

/// A locked store. Dropping it seals the directory, if it was changed, and then unlocks it.
pub struct Store {
    directory: PathBuf,
    seal: Seal,
    /// The witness files are a complete index of the leases.
    indexed: bool,
    /// We have changed the directory, so it needs a new seal.
    changed: bool,
    _lock: Option<File>,
}

/// What a new lease does to the address after which the next search begins.
#[derive(Clone, Copy, PartialEq)]
enum LastReserved {
    Move,
    Leave,
}

impl Store {
    /// Locks the store, creating it if need be.
    pub fn create(directory: &Path, boot: &Boot) -> Result<Store> {
        let lock = lock_file::acquire(directory)?;
        Store::new(directory, boot, Some(lock))
    }

    /// Locks the store if it exists. This needs no free space.
    pub fn open(directory: &Path, boot: &Boot) -> Result<Option<Store>> {
        if !exists(directory)? {
            return Ok(None);
        }
        let store = match Store::create(directory, boot) {
            Ok(store) => store,
            // Where no lock file can be made, no lease can be made either, so no lock is needed.
            Err(_) if !lock_file::exists(directory) => Store::new(directory, boot, None)?,
            Err(error) => return Err(error),
        };
        Ok(Some(store))
    }

    fn new(directory: &Path, boot: &Boot, lock: Option<File>) -> Result<Store> {
        let seal = Seal::of(boot);
        let indexed = seal.is_intact(directory)? && directory.join(WITNESS_DIRECTORY).is_dir();
        Ok(Store {
            directory: directory.into(),
            seal,
            indexed,
            changed: false,
            _lock: lock,
        })
    }

    /// Whether the index can be trusted: only we have changed the store since it was built, and
    /// only in this boot.
    pub fn is_indexed(&self) -> bool {
        self.indexed
    }

    /// Reads every lease, makes the witness files match them, and returns the leases.
    pub fn reindex(&mut self) -> Result<Vec<Lease>> {
        self.indexed = false;
        self.changed = true;
        let leases = Lease::list(&self.directory)?;
        index::rebuild(&self.directory, &leases)?;
        self.indexed = true;
        Ok(leases)
    }

    /// The owner's leases or, if it has none, those that name its container and no interface.
    pub fn owned_by(&self, owner: &Attachment) -> Result<Vec<Lease>> {
        if !self.indexed {
            return self.read_all_for(owner);
        }
        let leases = index::leases_of(&self.directory, &Holder::of(owner))?;
        if !leases.is_empty() {
            return Ok(leases);
        }
        index::leases_of(&self.directory, &Holder::of_container(owner))
    }

    /// Like [`Store::owned_by`], for a caller that expects leases. If the index lists none, this
    /// reads all: a lease file that was rewritten in place for a new owner leaves the seal intact.
    pub fn search_for(&mut self, owner: &Attachment) -> Result<Vec<Lease>> {
        let leases = self.owned_by(owner)?;
        if !self.indexed || !leases.is_empty() {
            return Ok(leases);
        }
        let leases = self.read_all_for(owner)?;
        // The index still lists them under their earlier holder.
        self.indexed = leases.is_empty();
        Ok(leases)
    }

    fn read_all_for(&self, owner: &Attachment) -> Result<Vec<Lease>> {
        let all = Lease::list(&self.directory)?;
        let leases = held_by(&all, &Holder::of(owner));
        if !leases.is_empty() {
            return Ok(leases);
        }
        Ok(held_by(&all, &Holder::of_container(owner)))
    }

    /// The addresses that running pods were last seen to hold with no lease.
    pub fn unleased(&self) -> Result<BTreeSet<IpAddr>> {
        unleased::read(&self.directory)
    }

    /// Replaces that list. [`Store::reindex`] empties it.
    pub fn set_unleased(&mut self, addresses: &BTreeSet<IpAddr>) -> Result<()> {
        let was_indexed = std::mem::replace(&mut self.indexed, false);
        self.changed = true;
        Seal::remove(&self.directory).on("write", &self.directory)?;
        unleased::write(&self.directory, addresses)?;
        self.indexed = was_indexed;
        Ok(())
    }

    /// Makes the next ADD read the whole store, and compare it with the running pods.
    pub fn break_seal(&mut self) {
        self.indexed = false;
        // A store that cannot be written has lost no lease either.
        let _ = Seal::remove(&self.directory);
    }

    /// For a DEL: removes one owner's leases. Nothing shows that a lease with no witness was that
    /// of the address's present holder, so its removal breaks the seal.
    pub fn release_on_request(&mut self, owner: &Attachment, leases: &[Lease]) -> Result<()> {
        let released = self.release_of(owner, leases);
        if leases.iter().any(|lease| lease.witness == Witness::Missing) {
            self.break_seal();
        }
        released
    }

    pub fn is_leased(&self, ip: IpAddr) -> Result<bool> {
        let path = lease::path(&self.directory, ip);
        match fs::symlink_metadata(&path) {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error).on("read", &path),
        }
    }

    /// The address that was given out last from the range set with this index.
    pub fn last_reserved(&self, set: usize) -> Option<IpAddr> {
        last_reserved::read(&self.directory, set)
    }

    /// Leases all of the addresses, or none of them. `ips` holds one for each range set, in order.
    pub fn lease(&mut self, ips: &[IpAddr], owner: &Attachment, witness: &Witness) -> Result<()> {
        self.lease_whole(ips, owner, witness, LastReserved::Move)
    }

    /// Writes the lost leases of a running pod again. The next ADD goes on where it would have.
    pub fn restore(&mut self, ips: &[IpAddr], owner: &Attachment, witness: &Witness) -> Result<()> {
        let witness_directory = self.directory.join(WITNESS_DIRECTORY);
        fs::create_dir_all(&witness_directory).on("create", &witness_directory)?;
        index::remove_stale(&self.directory, &Holder::of(owner))?;
        self.lease_whole(ips, owner, witness, LastReserved::Leave)
    }

    fn lease_whole(
        &mut self,
        ips: &[IpAddr],
        owner: &Attachment,
        witness: &Witness,
        last: LastReserved,
    ) -> Result<()> {
        self.changed = true;
        let holder = Holder::of(owner);
        let mut leased = Vec::new();
        if let Err(error) = self.write_leases(ips, &holder, witness, last, &mut leased) {
            // The first error is the one to report. If undoing fails too, the store stays
            // unsealed, and the next ADD rereads what is left.
            if self.remove_lease_files(&leased).is_err() {
                self.indexed = false;
            }
            if index::remove_stale(&self.directory, &holder).is_err() {
                self.indexed = false;
            }
            return Err(error);
        }
        if *witness == Witness::NoPod {
            // Unlike a pod, this caller outlives a power cut.
            let directory = File::open(&self.directory).on("sync", &self.directory)?;
            directory.sync_all().on("sync", &self.directory)?;
        }
        Ok(())
    }

    /// Stops at the first error. Each address whose lease file was made is added to `leased`.
    fn write_leases(
        &self,
        ips: &[IpAddr],
        holder: &Holder,
        witness: &Witness,
        last: LastReserved,
        leased: &mut Vec<IpAddr>,
    ) -> Result<()> {
        let directory = &self.directory;
        let first_free_slot = witness_file::read_slots(directory, holder).len();
        let unfinished = directory.join(format!("{UNFINISHED_PREFIX}{}", std::process::id()));
        for (set, &ip) in ips.iter().enumerate() {
            let new_lease = NewLease {
                ip,
                holder,
                witness,
                slot: first_free_slot + set,
            };
            // The unfinished name is removed whether or not the lease was written.
            let written = new_lease.write(directory, &unfinished);
            let removed = files::remove(&unfinished);
            written.on("write the lease", &lease::path(directory, ip))?;
            leased.push(ip);
            removed?;
            if last == LastReserved::Move {
                last_reserved::write(directory, set, ip)?;
            }
        }
        Ok(())
    }

    fn remove_lease_files(&self, ips: &[IpAddr]) -> Result<()> {
        for &ip in ips {
            files::remove(&lease::path(&self.directory, ip))?;
        }
        Ok(())
    }

    /// Removes leases, each only if it is still the very file that was read. It goes on after an
    /// error, and reports them all.
    pub fn release(&mut self, leases: &[Lease]) -> Result<()> {
        let mut errors = Errors::default();
        for lease in leases {
            errors.note(self.remove_if_unchanged(lease));
        }
        for lease in leases {
            if let Some(holder) = &lease.holder {
                errors.note(index::remove_stale(&self.directory, holder));
            }
        }
        errors.finish()
    }

    fn remove_if_unchanged(&mut self, lease: &Lease) -> Result<()> {
        let Some(current) = Lease::read_without_witness(&self.directory, lease.ip)? else {
            return Ok(());
        };
        if current.identity != lease.identity || current.holder != lease.holder {
            return Ok(());
        }
        self.changed = true;
        files::remove(&lease.path)
    }

    /// Removes one owner's leases. If it has none, because someone else removed them, this removes
    /// the witness files that they left behind.
    pub fn release_of(&mut self, owner: &Attachment, leases: &[Lease]) -> Result<()> {
        // A call that was killed while it wrote a lease has broken the seal.
        if !self.indexed {
            index::remove_unfinished(&self.directory)?;
        }
        if leases.is_empty() {
            index::remove_stale(&self.directory, &Holder::of(owner))
        } else {
            self.release(leases)
        }
    }

    /// Removes all the witness files, which leaves only the files that the reference knows.
    pub fn remove_witnesses(&mut self) -> Result<()> {
        self.indexed = false;
        let witness_directory = self.directory.join(WITNESS_DIRECTORY);
        if witness_directory.exists() {
            fs::remove_dir_all(&witness_directory).on("remove", &witness_directory)?;
        }
        Ok(())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if self.indexed && self.changed {
            // A failure does no harm: without the seal, the next ADD only takes longer.
            let _ = self.seal.apply(&self.directory);
        }
    }
}

/// A path that cannot name a directory counts as one that does not exist.
fn exists(directory: &Path) -> Result<bool> {
    let Err(error) = fs::metadata(directory) else {
        return Ok(true);
    };
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename => Ok(false),
        _ => Err(error).on("read", directory),
    }
}

fn held_by(leases: &[Lease], holder: &Holder) -> Vec<Lease> {
    leases
        .iter()
        .filter(|lease| lease.holder.as_ref() == Some(holder))
        .cloned()
        .collect()
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use tempfile::TempDir;

    use super::*;

    const IP: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 2));

    fn boot(id: &str) -> Boot {
        Boot {
            machine: None,
            id: id.into(),
        }
    }

    fn owner() -> Attachment {
        Attachment {
            network: "n".parse().unwrap(),
            container: "c".parse().unwrap(),
            ifname: "eth0".parse().unwrap(),
        }
    }

    /// A store in which `owner()` leased `IP` in boot "1".
    fn store_with_one_lease() -> TempDir {
        let directory = tempfile::tempdir().unwrap();
        let mut store = Store::create(directory.path(), &boot("1")).unwrap();
        store.reindex().unwrap();
        store.lease(&[IP], &owner(), &Witness::NoPod).unwrap();
        directory
    }

    fn is_indexed(directory: &TempDir, boot: &Boot) -> bool {
        Store::create(directory.path(), boot).unwrap().is_indexed()
    }

    #[test]
    fn the_index_is_trusted_until_a_reboot_or_another_writer() {
        let directory = store_with_one_lease();
        assert!(is_indexed(&directory, &boot("1")));
        assert!(!is_indexed(&directory, &boot("2")));
        fs::write(directory.path().join("10.0.0.9"), "other\r\neth0").unwrap();
        assert!(!is_indexed(&directory, &boot("1")));
    }

    #[test]
    fn a_witness_says_nothing_about_a_later_lease_of_the_same_name() {
        let directory = store_with_one_lease();
        let first = Lease::read(directory.path(), IP).unwrap().unwrap();
        assert_eq!(first.witness, Witness::NoPod);
        fs::remove_file(&first.path).unwrap();
        fs::write(&first.path, "c\r\neth0").unwrap();
        let mut store = Store::create(directory.path(), &boot("1")).unwrap();
        store.release(&[first]).unwrap();
        let leases = store.owned_by(&owner()).unwrap();
        assert_eq!(leases[0].witness, Witness::Missing);
    }

    #[test]
    fn a_failed_lease_undoes_its_own_addresses_and_no_others() {
        let directory = store_with_one_lease();
        let mut store = Store::create(directory.path(), &boot("1")).unwrap();
        let free = IpAddr::from([10, 0, 1, 2]);
        let other = Attachment {
            container: "other".parse().unwrap(),
            ..owner()
        };
        assert!(store.lease(&[free, IP], &other, &Witness::NoPod).is_err());
        assert!(!store.is_leased(free).unwrap());
        assert!(witness_file::read_slots(directory.path(), &Holder::of(&other)).is_empty());
        assert_eq!(store.owned_by(&owner()).unwrap()[0].ip, IP);
    }
}
