//! [`Node`]: what one call has opened of the node, and what it has to report.

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use cleat_cni::{Result, text};
use cleat_ipam::Boot;
use cleat_net::Rtnl;
use cleat_net::iptables::Listings;
use cleat_net::nft::{Nft, TableFamily};

use super::cache::{self, Cached};
use super::directory::StateDirectory;
use super::hints::Hints;
use super::locks::{Access, Lock, WeakLock};
use super::settings::Settings;

/// The node's settings, its kernel and its state directory. Each is opened on first use.
#[derive(Default)]
pub struct Node {
    pub settings: Settings,
    /// The caller prints the repairs itself.
    quiet: bool,
    boot: OnceCell<Boot>,
    rtnl: OnceCell<Rtnl>,
    /// Closing this socket can wait for the kernel. It is closed with the node, when no lock is held.
    nft: OnceCell<Nft>,
    identity: OnceCell<String>,
    directory: OnceCell<StateDirectory>,
    hints: OnceCell<Hints>,
    cache: OnceCell<Vec<Cached>>,
    listings: RefCell<Option<Listings>>,
    rules_lock: RefCell<WeakLock>,
    whole_tables: RefCell<Vec<(TableFamily, u32)>>,
    repairs: RefCell<Vec<String>>,
    changed: Cell<bool>,
    container_files: OnceCell<PathBuf>,
}

fn get_or_open<T>(cell: &OnceCell<T>, open: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = open()?;
    Ok(cell.get_or_init(|| value))
}

impl Node {
    pub fn new(settings: Settings) -> Node {
        Node {
            settings,
            ..Node::default()
        }
    }

    /// For an operator's command. It reclaims even where the settings tell the plugins not to.
    pub fn for_command() -> Node {
        let mut settings = Settings::for_node().unwrap_or_default();
        settings.reclaim = true;
        Node {
            settings,
            quiet: true,
            ..Node::default()
        }
    }

    pub fn boot(&self) -> Result<&Boot> {
        get_or_open(&self.boot, Boot::current)
    }

    pub fn rtnl(&self) -> Result<&Rtnl> {
        get_or_open(&self.rtnl, || Ok(Rtnl::open()?))
    }

    pub fn nft(&self) -> Result<&Nft> {
        get_or_open(&self.nft, || Ok(Nft::open()?))
    }

    /// The entries of libcni's cache, as they were when this was first called.
    pub fn cache(&self) -> &[Cached] {
        self.cache.get_or_init(cache::read_all)
    }

    /// What is known of iptables' tables. `load` gives that for the first use.
    pub(crate) fn listings(&self, load: impl FnOnce() -> Listings) -> RefMut<'_, Listings> {
        RefMut::map(self.listings.borrow_mut(), |it| it.get_or_insert_with(load))
    }

    /// Our nftables tables that have been seen whole, each with the ruleset's generation then.
    pub(crate) fn whole_tables(&self) -> RefMut<'_, Vec<(TableFamily, u32)>> {
        self.whole_tables.borrow_mut()
    }

    /// The name of the node's network namespace within this boot.
    pub fn identity(&self) -> Result<&str> {
        let identity = get_or_open(&self.identity, || Ok(self.rtnl()?.own_identity()?))?;
        Ok(identity)
    }

    fn state_directory(&self) -> Result<&StateDirectory> {
        get_or_open(&self.directory, || {
            StateDirectory::find(self.boot()?, self.identity()?)
        })
    }

    /// The path of the state directory, which may not exist yet.
    pub fn directory(&self) -> Result<&Path> {
        Ok(self.state_directory()?.path())
    }

    /// Runs `create` on a path in the state directory, making the directories above it if need be.
    pub fn create<T>(&self, path: &Path, create: impl Fn(&Path) -> io::Result<T>) -> Result<T> {
        self.state_directory()?.create(path, create)
    }

    pub fn hints(&self) -> Result<&Hints> {
        get_or_open(&self.hints, || Hints::open(self.state_directory()?))
    }

    /// Waits for the lock called `name`, unless its holder is stuck.
    pub(crate) fn lock(&self, name: &str, access: Access) -> Result<Lock> {
        Lock::take(self.state_directory()?, name, access)
    }

    /// `None` means that another call has the lock called `name`.
    pub(crate) fn try_lock(&self, name: &str) -> Result<Option<Lock>> {
        Lock::try_take(self.state_directory()?, name)
    }

    /// Keeps the firewall rules, and the records that list them, in step.
    pub fn lock_rules(&self) -> Result<Lock> {
        let lock = self.lock("rules", Access::Exclusive)?;
        // The lock's last holder may have left newer ones.
        self.listings.take();
        self.rules_lock.replace(lock.downgrade());
        Ok(lock)
    }

    /// Programs that start while the result lives hold the rules lock with this call. A runtime kills
    /// only the plugin, and its `iptables-restore` would otherwise change the rules under the next call.
    pub(crate) fn share_rules_lock(&self) -> Result<Option<OwnedFd>> {
        Ok(self.rules_lock.borrow().inheritable()?)
    }

    /// Held only while the next nsid is counted off.
    pub fn lock_nsids(&self) -> Result<Lock> {
        self.lock("nsids", Access::Exclusive)
    }

    /// Held while a card is on its way between the node and a pod.
    pub fn lock_cards(&self) -> Result<Lock> {
        self.lock("cards", Access::Exclusive)
    }

    /// A call that adds a port to the bridge takes this shared. One that must know all the ports
    /// takes it exclusively.
    pub fn lock_ports_of(&self, bridge: &str, access: Access) -> Result<Lock> {
        self.lock(&format!("bridge {bridge}"), access)
    }

    /// Says that the plugin which delegates this call keeps a file for each container in
    /// `directory`. A container's file then goes when its attachment is torn down. The first
    /// directory counts, and is returned.
    pub fn set_container_files(&self, directory: PathBuf) -> &Path {
        self.container_files.get_or_init(|| directory)
    }

    /// The directory that [`Node::set_container_files`] was given.
    pub fn container_files(&self) -> Option<&Path> {
        self.container_files.get().map(PathBuf::as_path)
    }

    /// Says, on standard error and in the log, what was put right beyond the call's own work.
    pub fn report_repair(&self, repair: String) {
        if !self.quiet {
            self.warn(&repair);
        }
        self.repairs.borrow_mut().push(repair);
    }

    pub fn repairs(&self) -> Vec<String> {
        self.repairs.borrow().clone()
    }

    pub fn warn(&self, warning: &str) {
        let line = format!("cleat: {}\n", text::printable(warning));
        let _ = io::stderr().write_all(line.as_bytes());
    }

    /// For housekeeping, whose failure must not fail the call.
    pub fn warn_on_error<T>(&self, result: Result<T>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(error) => {
                self.warn(&error.message);
                None
            }
        }
    }

    /// Notes that the call changed something, and so belongs in the log.
    pub fn note_change(&self) {
        self.changed.set(true);
    }

    pub fn has_changed(&self) -> bool {
        self.changed.get()
    }
}
