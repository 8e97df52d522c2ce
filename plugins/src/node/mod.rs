//! The node as one call sees it: its settings, its kernel and its state directory, each opened on first use.

pub mod census;
mod hints;
mod locks;

use std::cell::{Cell, OnceCell, RefCell};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cleat_cni::{IoContext, Result, text};
use cleat_ipam::{Boot, store};
use cleat_net::Rtnl;
use cleat_net::nft::Nft;

pub use hints::{Hints, Mark};
pub use locks::Lock;

use crate::settings::Settings;

/// Like the kernel objects that they describe, the files here end with the boot.
pub const STATE: &str = "/run/cleat";

#[derive(Default)]
pub struct Node {
    pub settings: Settings,
    /// The caller reports the repairs itself.
    quiet: bool,
    boot: OnceCell<Boot>,
    rtnl: OnceCell<Rtnl>,
    /// Closed last, so that its wait for the kernel overlaps a link's deletion and holds no lock.
    nft: OnceCell<Nft>,
    identity: OnceCell<String>,
    directory: OnceCell<PathBuf>,
    hints: OnceCell<Hints>,
    repairs: RefCell<Vec<String>>,
    changed: Cell<bool>,
    /// A directory in which the calling plugin keeps a file for each container of this network.
    pub(crate) container_files: OnceCell<PathBuf>,
}

fn lazily<T>(cell: &OnceCell<T>, open: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => open().map(|value| cell.get_or_init(|| value)),
    }
}

impl Node {
    pub fn new(settings: Settings) -> Node {
        Node {
            settings,
            ..Node::default()
        }
    }

    /// For an operator's command, whose word goes before the settings.
    pub fn for_command() -> Node {
        let settings = Settings::for_node().unwrap_or_default();
        Node {
            settings: Settings {
                reclaim: true,
                ..settings
            },
            quiet: true,
            ..Node::default()
        }
    }

    pub fn boot(&self) -> Result<&Boot> {
        lazily(&self.boot, Boot::current)
    }

    pub fn rtnl(&self) -> Result<&Rtnl> {
        lazily(&self.rtnl, || Ok(Rtnl::open()?))
    }

    pub fn nft(&self) -> Result<&Nft> {
        lazily(&self.nft, || Ok(Nft::open()?))
    }

    /// The name of the node's network namespace within this boot.
    pub fn identity(&self) -> Result<&str> {
        lazily(&self.identity, || Ok(self.rtnl()?.own_identity()?)).map(String::as_str)
    }

    /// This namespace's state directory. It may not exist yet.
    pub fn directory(&self) -> Result<&Path> {
        let name =
            || Ok(Path::new(STATE).join(format!("{}-{}", self.boot()?.id, self.identity()?)));
        lazily(&self.directory, name).map(PathBuf::as_path)
    }

    pub fn hints(&self) -> Result<&Hints> {
        lazily(&self.hints, || Hints::open(self))
    }

    /// Creates `path` in the state directory through `create`, making the directories if it needs them.
    pub(crate) fn create<T>(
        &self,
        path: &Path,
        create: impl Fn(&Path) -> io::Result<T>,
    ) -> Result<T> {
        match create(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let parent = path.parent().unwrap_or(path);
                fs::create_dir_all(parent).on("create", parent)?;
                self.remove_earlier_boots()?;
                create(path)
            }
            created => created,
        }
        .on("write", path)
    }

    /// Only needed where /run is on a disk.
    fn remove_earlier_boots(&self) -> Result<()> {
        let boot = &self.boot()?.id;
        let is_earlier = |name: &String| {
            name.split_once('-')
                .is_some_and(|(id, _)| id.len() == boot.len() && id != boot)
        };
        for name in store::names(Path::new(STATE))?
            .into_iter()
            .filter(is_earlier)
        {
            // Another call may be removing it too.
            let _ = fs::remove_dir_all(Path::new(STATE).join(name));
        }
        Ok(())
    }

    /// Says, on standard error and in the log, what was put right beyond the call's own work.
    pub fn repaired(&self, repair: String) {
        if !self.quiet {
            self.warn(&repair);
        }
        self.repairs.borrow_mut().push(repair);
    }

    pub fn warn(&self, warning: &str) {
        let _ = io::stderr().write_all(format!("cleat: {}\n", text::printable(warning)).as_bytes());
    }

    /// Lets housekeeping fail without failing the call.
    pub fn in_passing<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.warn(&error.message)).ok()
    }

    pub fn repairs(&self) -> Vec<String> {
        self.repairs.borrow().clone()
    }

    /// Notes that the call changed something, and so belongs in the log.
    pub fn changed(&self) {
        self.changed.set(true);
    }

    pub fn has_changed(&self) -> bool {
        self.changed.get()
    }
}
