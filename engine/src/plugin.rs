//! A row of the table of plugins, and calling a plugin: in this process, or as a program.

use std::path::{Path, PathBuf};

use cleat_cni::{Attachment, Call, Code, Error, Outcome, Result, Verb, exec};
use cleat_net::namespace;
use serde_json::Value;

use crate::driver::Driver;
use crate::liveness::Life;
use crate::node::{Node, this_build};
use crate::plan::Plan;
use crate::record::{Device, Record};

/// An IPAM that is run as a program gets this variable, with [`subject_of`] the call. If the program
/// leads back to a plugin of ours that is no IPAM, that plugin refuses the call.
pub const IPAM_FOR: &str = "CLEAT_IPAM_FOR";

pub struct Plugin {
    pub name: &'static str,
    pub role: Role,
    /// Runtimes run it beside a list's first plugin, so its file is put back when it is missing.
    pub restored: bool,
    /// The config keys that it reads, for finding misspelt ones. An IPAM's lie under `ipam`.
    pub keys: fn() -> Vec<&'static str>,
    pub health: Health,
    pub add: fn(Engine, &Call) -> Result<Outcome>,
    pub del: fn(Engine, &Call) -> Result<()>,
    pub check: fn(Engine, &Call) -> Result<()>,
    pub gc: fn(Engine, &Call) -> Result<()>,
    pub status: fn(Engine, &Call) -> Result<()>,
}

/// What the engine needs to know about a plugin.
#[derive(Clone, Copy)]
pub enum Role {
    /// It makes devices. The function returns the driver of a device that is of its kind.
    Interface(fn(&Device) -> Option<Box<dyn Driver>>),
    /// An IPAM that keeps its leases in a store of `cleat-ipam`. When an interface plugin names it,
    /// the engine allocates from that store itself.
    LeaseStore,
    /// An IPAM whose addresses a server lends for a time.
    TimedLeases(&'static TimedLeases),
    /// Any other IPAM.
    Ipam,
    /// The engine only calls its verbs.
    Other,
}

/// How the one comparison and the one repair cover what a plugin has made.
#[derive(Clone, Copy)]
pub enum Health {
    /// It makes nothing that can be lost, or only what is the pod's own to change.
    Nothing,
    /// The function reads a config as ADD does. `None` is a device that has no link.
    Device(fn(&Call) -> Result<Option<Wanted>>),
    /// The function adds the rules that a config and its `prevResult` call for to a record.
    Rules(fn(&Node, &Call, &mut Record) -> Result<()>),
    /// Its CHECK finds what the node has lost, and its ADD puts that back. The function says whether
    /// a record lists its work.
    OnTheNode(fn(&Record) -> bool),
    /// Its ADD is run again once the pod has got lost addresses or routes back.
    AfterRoutes,
}

/// What an interface plugin's config calls for.
pub struct Wanted {
    pub driver: Box<dyn Driver>,
    pub plan: Plan,
}

impl Wanted {
    pub fn new(driver: impl Driver + 'static, plan: Plan) -> Wanted {
        Wanted {
            driver: Box::new(driver),
            plan,
        }
    }
}

pub type LeaseHolder = (Attachment, Life);

/// What the engine does with timed leases. None of it needs the network's config.
pub struct TimedLeases {
    /// The attachments that have one.
    pub holders: fn(&Node) -> Result<Vec<LeaseHolder>>,
    /// Makes the address, which the pod has just been given, end with its lease.
    pub limit_lifetime: fn(&Node, &Attachment) -> Result<()>,
    /// Takes the address from the pod, and gives it back.
    pub release: fn(&Node, &Attachment) -> Result<()>,
    /// Gives the address back if the pod or its interface is gone.
    pub release_if_unused: fn(&Node, &Attachment) -> Result<()>,
}

impl Plugin {
    pub fn timed_leases(&self) -> Option<&'static TimedLeases> {
        match self.role {
            Role::TimedLeases(leases) => Some(leases),
            _ => None,
        }
    }

    /// Fails unless the plugin can be named in `ipam.type`. A delegate gets its caller's config, so
    /// a plugin that has an IPAM of its own would call itself without end.
    pub fn require_ipam(&self) -> Result<()> {
        if matches!(
            self.role,
            Role::LeaseStore | Role::TimedLeases(_) | Role::Ipam
        ) {
            return Ok(());
        }
        let problem = format!(
            "leads to the plugin {}, which is no IPAM; name one that is, such as \"host-local\"",
            self.name
        );
        Err(Error::config("ipam.type", problem))
    }
}

/// The plugin that this build is under a file name: the one that the name ends in. Some
/// distributions put a prefix before the names, as in `buildkit-cni-bridge`.
pub fn for_file_name(plugins: &[&'static Plugin], name: &str) -> Option<&'static Plugin> {
    let plugins = plugins.iter().copied();
    plugins
        .filter(|plugin| name.ends_with(plugin.name))
        .max_by_key(|plugin| plugin.name.len())
}

/// The plugin that a config's `type` stands for, from whichever vendor or build. A longer name may
/// be an unrelated plugin's, so the file is asked.
pub fn identify(
    plugins: &[&'static Plugin],
    name: &str,
    path: &[PathBuf],
) -> Option<&'static Plugin> {
    let plugin = for_file_name(plugins, name)?;
    if plugin.name == name {
        return Some(plugin);
    }
    let file = exec::find(name, path)?;
    if this_build::is_copy(&file) {
        return Some(plugin);
    }
    let banner = exec::banner(&file)?;
    let mut words = banner.split_whitespace();
    let is_that_plugin = words.next() == Some("CNI") && words.any(|word| word == plugin.name);
    is_that_plugin.then_some(plugin)
}

/// The network and the attachment that a call is about, as one text.
pub fn subject_of(call: &Call) -> String {
    match &call.env.interface {
        Some((container, ifname)) => format!("{}/{container}/{ifname}", call.network),
        None => call.network.to_string(),
    }
}

/// The verb of a plugin that has nothing to do for it.
pub fn nothing(_: Engine, _: &Call) -> Result<()> {
    Ok(())
}

/// The node, together with the table of plugins.
#[derive(Clone, Copy)]
pub struct Engine<'a> {
    pub node: &'a Node,
    pub plugins: &'static [&'static Plugin],
}

impl Engine<'_> {
    pub fn plugin(self, name: &str) -> Option<&'static Plugin> {
        let mut plugins = self.plugins.iter().copied();
        plugins.find(|plugin| plugin.name == name)
    }

    pub fn timed_leases(self) -> impl Iterator<Item = &'static TimedLeases> {
        self.plugins.iter().filter_map(|it| it.timed_leases())
    }

    /// Fails for a device that only a later release knows.
    pub fn driver_of(self, device: &Device) -> Result<Box<dyn Driver>> {
        for plugin in self.plugins {
            if let Role::Interface(driver_of) = plugin.role
                && let Some(driver) = driver_of(device)
            {
                return Ok(driver);
            }
        }
        let problem = format!("this release cannot remove the device {device:?}; upgrade Cleat");
        Err(Error::new(Code::IO, problem))
    }

    /// Runs the call's verb in this process. Only ADD has an outcome.
    pub fn run(self, plugin: &Plugin, call: &Call) -> Result<Option<Outcome>> {
        if let Err(refusal) = refuse_own_namespace(call) {
            // The rest of the attachment goes, but nothing of the node's is taken for the pod's.
            if call.env.verb == Verb::Del {
                let mut without_namespace = call.clone();
                without_namespace.env.netns = None;
                (plugin.del)(self, &without_namespace)?;
            }
            return Err(refusal);
        }
        match call.env.verb {
            Verb::Add => return Ok(Some((plugin.add)(self, call)?)),
            Verb::Del => (plugin.del)(self, call)?,
            Verb::Check => (plugin.check)(self, call)?,
            Verb::Gc => (plugin.gc)(self, call)?,
            Verb::Status => (plugin.status)(self, call)?,
            Verb::Version => {}
        }
        Ok(None)
    }
}

fn refuse_own_namespace(call: &Call) -> Result<()> {
    if call.env.netns_override || !matches!(call.env.verb, Verb::Add | Verb::Del) {
        return Ok(());
    }
    if let Some(path) = &call.env.netns
        && namespace::is_own_at(path)?
    {
        return Err(Error::new(
            Code::OWN_NAMESPACE,
            "CNI_NETNS is the node's own namespace; give the pod's, or set CNI_NETNS_OVERRIDE=1",
        ));
    }
    Ok(())
}

/// A plugin that another plugin calls.
pub enum Delegate {
    BuiltIn(&'static Plugin),
    Program(PathBuf),
}

impl Delegate {
    /// A plugin of the table is built in, unless `path` holds a different file of its name. So is a
    /// renamed copy of this build. `key` is where the config names it.
    pub fn find(engine: Engine, key: &str, name: &str, path: &[PathBuf]) -> Result<Delegate> {
        match (for_file_name(engine.plugins, name), exec::find(name, path)) {
            (Some(plugin), None) if plugin.name == name => Ok(Delegate::BuiltIn(plugin)),
            (Some(plugin), Some(file)) if this_build::is_copy(&file) => {
                Ok(Delegate::BuiltIn(plugin))
            }
            (_, Some(file)) => Ok(Delegate::Program(file)),
            (_, None) => Err(exec::missing(key, name, path)),
        }
    }

    /// Runs `verb` with the call's config. Any verb but ADD gives an empty outcome.
    pub fn run(&self, engine: Engine, call: &Call, verb: Verb) -> Result<Outcome> {
        let mut call = call.clone();
        call.env.verb = verb;
        match self {
            Delegate::BuiltIn(plugin) => Ok(engine.run(plugin, &call)?.unwrap_or_default()),
            Delegate::Program(file) => {
                let Some(reply) = run_program(file, &call)? else {
                    return Ok(Outcome::default());
                };
                Outcome::from_json(&reply)
                    .map_err(|error| error.with_code(Code::UNDECODABLE).within(file.display()))
            }
        }
    }
}

fn run_program(file: &Path, call: &Call) -> Result<Option<Value>> {
    let mut variables = Vec::new();
    if let Ok(Some(ipam)) = call.nested::<String>(&["ipam", "type"])
        && file.ends_with(ipam)
    {
        variables.push((IPAM_FOR, subject_of(call)));
    }
    exec::run_with(file, &call.env, &call.config, &variables)
}
