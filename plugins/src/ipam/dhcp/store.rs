//! The saved leases of one node, each in a file that is named after its owner's tag, and their locks.
//!
//! They lie beside the reference's socket, and not among the records. So they outlast a rollback
//! and a cleared /run/cleat, and a keeper in a container finds them with the mounts that the
//! reference's daemon has.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use cleat_cni::{IoContext, Result};
use cleat_engine::Node;
use cleat_engine::node::is_out_of_space;
use cleat_engine::record::Tag;
use cleat_ipam::{files, lock};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, off_t};

use super::lease::Lease;

/// Several nodes may share one /run. Each has a directory here, named after its namespace.
pub const ROOT: &str = "/run/cni/cleat-dhcp";
/// The extension of a lease until it is whole.
const UNFINISHED: &str = "new";
/// Each lock is one byte of the lock file. This one is the keeper's, and the others are leases'.
const KEEPERS_BYTE: off_t = 0;

#[derive(Clone)]
pub struct Store {
    /// What comes before each of the node's paths, for a keeper in a container.
    prefix: PathBuf,
    pub directory: PathBuf,
}

impl Store {
    pub fn of(node: &Node) -> Result<Store> {
        Store::under(Path::new(""), node)
    }

    pub(super) fn under(prefix: &Path, node: &Node) -> Result<Store> {
        Ok(Store {
            prefix: prefix.into(),
            directory: prefixed(prefix, ROOT).join(node.identity()?),
        })
    }

    /// One of the node's paths, as this process reaches it.
    pub(super) fn reach(&self, path: &str) -> PathBuf {
        prefixed(&self.prefix, path)
    }

    fn path(&self, tag: &Tag) -> PathBuf {
        self.directory.join(tag.as_str())
    }

    /// The tag that a file of the directory belongs to.
    pub(super) fn tag_of(file_name: &str) -> Option<Tag> {
        Tag::parse(file_name.split('.').next()?)
    }

    /// The tags that have a file, whether or not it is whole.
    pub fn tags(&self) -> Result<BTreeSet<Tag>> {
        // Only root may look into /run/cni, and other users' calls have no leases.
        if !self.directory.exists() {
            return Ok(BTreeSet::new());
        }
        let names = files::names(&self.directory)?;
        Ok(names
            .iter()
            .filter_map(|name| Store::tag_of(name))
            .collect())
    }

    pub(super) fn has_file_of(&self, tag: &Tag) -> bool {
        let path = self.path(tag);
        // In this order, a file that is being renamed is seen.
        self.directory.exists() && (path.with_extension(UNFINISHED).exists() || path.exists())
    }

    pub fn all(&self) -> Result<Vec<Lease>> {
        let mut leases = Vec::new();
        for tag in self.tags()? {
            leases.extend(self.load(&tag)?);
        }
        Ok(leases)
    }

    /// `None` if the file is missing, or holds no lease of this tag that this release can read.
    pub fn load(&self, tag: &Tag) -> Result<Option<Lease>> {
        let path = self.path(tag);
        match fs::read(&path) {
            Ok(contents) => Ok(Lease::parse(&contents).filter(|lease| lease.tag() == *tag)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).on("read", &path),
        }
    }

    /// The caller holds the lease's lock, here and in the next two.
    pub(super) fn save(&self, lease: &Lease) -> Result<()> {
        let path = self.path(&lease.tag());
        let unfinished = path.with_extension(UNFINISHED);
        let write = || -> io::Result<()> {
            let json = serde_json::to_vec(lease)?;
            match fs::write(&unfinished, &json) {
                Err(error) if is_out_of_space(&error) => overwrite(&path, json).map_err(|_| error),
                written => written.and_then(|()| fs::rename(&unfinished, &path)),
            }
        };
        write().on("write", &path)
    }

    pub(super) fn remove(&self, tag: &Tag) -> Result<()> {
        self.remove_unfinished(tag)?;
        files::remove(&self.path(tag))
    }

    pub(super) fn remove_unfinished(&self, tag: &Tag) -> Result<()> {
        files::remove(&self.path(tag).with_extension(UNFINISHED))
    }

    /// Waits until nobody else works on the lease. The lock ends with the returned file. It comes
    /// after the attachment's own, which a caller in another process may hold.
    pub(super) fn lock(&self, tag: &Tag) -> Result<File> {
        let byte = KEEPERS_BYTE + 1 + (tag.rank() >> 2).cast_signed();
        let file = self.open_lock_file()?;
        if self.try_lock(&file, byte)? {
            return Ok(file);
        }
        let wait = move || {
            fcntl(&file, FcntlArg::F_OFD_SETLKW(&one_byte(byte)))?;
            Ok(file)
        };
        lock::wait_in_queue(&self.lock_file(), wait, || None)
    }

    /// `None` means that there is a keeper already.
    pub(super) fn try_lock_as_keeper(&self) -> Result<Option<File>> {
        let file = self.open_lock_file()?;
        Ok(self.try_lock(&file, KEEPERS_BYTE)?.then_some(file))
    }

    /// Asking takes no lock, so it never looks like a keeper to another call.
    pub fn has_keeper(&self) -> Result<bool> {
        let path = self.lock_file();
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            opened => opened.on("open", &path)?,
        };
        let mut holder = one_byte(KEEPERS_BYTE);
        let asked = fcntl(&file, FcntlArg::F_OFD_GETLK(&mut holder));
        asked.map_err(io::Error::from).on("examine", &path)?;
        Ok(holder.l_type != libc::F_UNLCK as libc::c_short)
    }

    fn try_lock(&self, file: &File, byte: off_t) -> Result<bool> {
        match fcntl(file, FcntlArg::F_OFD_SETLK(&one_byte(byte))) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(errno) => Err(io::Error::from(errno)).on("lock", &self.lock_file()),
        }
    }

    pub(super) fn lock_file(&self) -> PathBuf {
        self.directory.join("lock")
    }

    fn open_lock_file(&self) -> Result<File> {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700);
        builder
            .create(&self.directory)
            .on("create", &self.directory)?;
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600);
        let path = self.lock_file();
        options.open(&path).on("write", &path)
    }
}

/// Writing over a lease needs no new space, so that a full /run costs no pod its address.
fn overwrite(path: &Path, mut json: Vec<u8>) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).open(path)?;
    let earlier_length = file.metadata()?.len() as usize;
    json.resize(json.len().max(earlier_length), b' ');
    file.write_all(&json)
}

fn prefixed(prefix: &Path, path: &str) -> PathBuf {
    let mut whole = prefix.as_os_str().to_owned();
    whole.push(path);
    whole.into()
}

fn one_byte(byte: off_t) -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: byte,
        l_len: 1,
        l_pid: 0,
    }
}
