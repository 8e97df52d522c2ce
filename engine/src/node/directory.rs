//! The directory in which Cleat keeps what it knows about this boot of this node.

use std::cell::OnceCell;
use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use cleat_cni::{Code, Error, IoContext, Result};
use cleat_ipam::{Boot, files};
use cleat_net::Rtnl;
use nix::errno::Errno;
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::unistd::{AccessFlags, access, geteuid};

/// Like the kernel objects that they describe, the files here end with the boot.
pub const STATE: &str = "/run/cleat";

/// The nsids that Cleat gives to pods are this or higher. The kernel's own are far lower.
pub const LOWEST_CHOSEN_NSID: i32 = 1 << 30;

/// Whether a write failed for want of blocks or of inodes.
pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}

/// `<root>/<boot>-<namespace>`. Several nodes may share one /run, each in its own namespace.
///
/// Callers on one node may read different boot IDs, as when a container has a file mounted over
/// the kernel's. They must share their records and their locks, so all use the first one's
/// directory.
pub struct StateDirectory {
    root: PathBuf,
    /// The path under our own boot ID.
    path: PathBuf,
    /// The directory of a caller with another boot ID, if that came first.
    adopted: OnceCell<PathBuf>,
    boot_id: String,
    namespace: String,
}

impl StateDirectory {
    /// Creates nothing, unless the caller is rootless.
    pub fn find(boot: &Boot, namespace: &str) -> Result<StateDirectory> {
        let name = format!("{}-{namespace}", boot.id);
        let mut directory = StateDirectory {
            root: STATE.into(),
            path: Path::new(STATE).join(&name),
            adopted: OnceCell::new(),
            boot_id: boot.id.clone(),
            namespace: namespace.into(),
        };
        if access(&directory.path, AccessFlags::W_OK).is_ok() {
            return Ok(directory);
        }
        if is_rootless(&directory.path) {
            directory.root = root_of_the_user(&name)?;
            directory.path = directory.root.join(&name);
        }
        if !directory.path.exists()
            && let Some(path) = directory.under_another_boot_id()
        {
            directory.adopted = path.into();
        }
        Ok(directory)
    }

    /// The directory may not exist yet.
    pub fn path(&self) -> &Path {
        self.adopted.get().unwrap_or(&self.path)
    }

    /// Runs `create` on `path`. If the directories above `path` are missing, makes them and runs
    /// it again.
    pub fn create<T>(&self, path: &Path, create: impl Fn(&Path) -> io::Result<T>) -> Result<T> {
        self.try_create(path, create).on("write", path)
    }

    /// The same, for a caller that looks at the kind of error.
    pub fn try_create<T>(
        &self,
        path: &Path,
        create: impl Fn(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        match create(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                if !self.path().exists() {
                    self.make()?;
                }
                // The directory may have been adopted just now.
                let path = match path.strip_prefix(&self.path) {
                    Ok(inside) => self.path().join(inside),
                    Err(_) => path.into(),
                };
                fs::create_dir_all(path.parent().unwrap_or(&path))?;
                create(&path)
            }
            created => created,
        }
    }

    fn make(&self) -> io::Result<()> {
        fs::create_dir_all(&self.root)?;
        // Of two first callers with different boot IDs, the second must see the first's directory.
        let root = File::open(&self.root)?;
        fs2::FileExt::lock_exclusive(&root)?;
        if self.path().exists() {
            return Ok(());
        }
        if let Some(other) = self.under_another_boot_id() {
            self.adopted.get_or_init(|| other);
            return Ok(());
        }
        fs::create_dir_all(self.path())?;
        if !is_in_memory(&self.root) && self.adopted.get().is_none() {
            self.remove_earlier_boots();
        }
        Ok(())
    }

    /// The directory that a caller with another boot ID has made for this node in this boot.
    fn under_another_boot_id(&self) -> Option<PathBuf> {
        let others = self.of_other_boot_ids().into_iter();
        let mut of_this_node = others.filter(|(namespace, _)| *namespace == self.namespace);
        let (_, path) = of_this_node.find(|(_, path)| path.is_dir())?;
        // On a disk it may be of an earlier boot. Then no pod of ours can be running yet.
        (is_in_memory(&self.root) || has_pods_of_ours()).then_some(path)
    }

    /// Each with the name of its node's namespace, in an order that is the same for all callers.
    fn of_other_boot_ids(&self) -> Vec<(String, PathBuf)> {
        let mut others = Vec::new();
        for name in files::names(&self.root).unwrap_or_default() {
            if let Some((boot_id, namespace)) = name.split_once('-')
                && boot_id.len() == self.boot_id.len()
                && boot_id != self.boot_id
            {
                others.push((namespace.to_string(), self.root.join(&name)));
            }
        }
        others.sort();
        others
    }

    fn remove_earlier_boots(&self) {
        for (_, path) in self.of_other_boot_ids() {
            // What stays is only litter.
            let _ = fs::remove_dir_all(path);
        }
    }
}

fn is_in_memory(directory: &Path) -> bool {
    statfs(directory).is_ok_and(|found| found.filesystem_type() == TMPFS_MAGIC)
}

fn has_pods_of_ours() -> bool {
    let nsids = Rtnl::open().and_then(|rtnl| rtnl.nsids());
    nsids.is_ok_and(|nsids| nsids.iter().any(|nsid| *nsid >= LOWEST_CHOSEN_NSID))
}

/// Whether the caller may change this node, but may not write at `path`, which is the real root's.
fn is_rootless(path: &Path) -> bool {
    let mut answers = path.ancestors().map(|path| access(path, AccessFlags::W_OK));
    let nearest = answers.find(|answer| *answer != Err(Errno::ENOENT));
    nearest == Some(Err(Errno::EACCES))
        && Rtnl::open().is_ok_and(|rtnl| rtnl.require_privilege().is_ok())
}

/// `$XDG_RUNTIME_DIR/cleat` or, without that, a private directory in /tmp. `name` is the node's.
fn root_of_the_user(name: &str) -> Result<PathBuf> {
    let in_tmp = PathBuf::from(format!("/tmp/cleat-{name}"));
    if !is_private(&in_tmp)
        && let Some(runtime) = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from)
        && runtime.is_absolute()
        && access(&runtime, AccessFlags::W_OK).is_ok()
    {
        return Ok(runtime.join("cleat"));
    }
    match DirBuilder::new().mode(0o700).create(&in_tmp) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        created => created.on("create", &in_tmp)?,
    }
    if !is_private(&in_tmp) {
        let problem = format!(
            "{STATE} cannot be written, and {} is not this user's alone; set XDG_RUNTIME_DIR to a \
             directory of the user's",
            in_tmp.display()
        );
        return Err(Error::new(Code::IO, problem));
    }
    Ok(in_tmp)
}

fn is_private(directory: &Path) -> bool {
    fs::symlink_metadata(directory).is_ok_and(|found| {
        found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0
    })
}
