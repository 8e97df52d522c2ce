//! A small runtime: runs a list's plugins as libcni does, and shares libcni's cache of results.

mod list;

use std::fs;
use std::path::{Path, PathBuf};

use cleat_cni::{
    Args, Attachment, Code, ContainerId, Environment, Error, Errors, IfName, IoContext, Outcome,
    Result, Verb, Version, exec, json, text,
};
use cleat_ipam::store;
use serde_json::{Map, Value, json};

pub use list::List;

const CACHE: &str = "/var/lib/cni/results";

fn cache_file(network: &str, container: &str, ifname: &str) -> PathBuf {
    Path::new(CACHE).join(format!("{network}-{container}-{ifname}"))
}

fn cache_entry(file: &Path) -> Option<Value> {
    json::parse(&text::read_file(file).ok()??).ok()
}

/// The pod's name as libcni's cache has it. The reference keeps it nowhere.
pub fn cached_pod(owner: &Attachment) -> Option<String> {
    let entry = cache_entry(&cache_file(&owner.network, &owner.container, &owner.ifname))?;
    let pairs: Vec<[String; 2]> = json::typed(json::get(&entry, "cniArgs")?).ok()?;
    Args(
        pairs
            .iter()
            .map(|pair| pair.join("="))
            .collect::<Vec<_>>()
            .join(";"),
    )
    .pod()
}

/// The pod that a list is run for.
pub struct Target {
    pub container: ContainerId,
    pub ifname: IfName,
    pub netns: PathBuf,
    pub args: Args,
    /// An object, or null.
    pub capability_args: Value,
}

pub struct Runtime<'a> {
    pub list: &'a List,
    pub path: &'a [PathBuf],
}

impl Runtime<'_> {
    fn call(
        &self,
        plugin: &Map<String, Value>,
        verb: Verb,
        target: Option<&Target>,
        previous: Option<&Value>,
    ) -> Result<Option<Value>> {
        let config = self.list.config_for(
            plugin,
            target.map_or(&Value::Null, |target| &target.capability_args),
            previous,
        );
        let name = json::get(&config, "type")
            .and_then(Value::as_str)
            .unwrap_or_default();
        let env = Environment {
            verb,
            interface: target.map(|target| (target.container.clone(), target.ifname.clone())),
            netns: target.map(|target| target.netns.clone()),
            args: target.map(|target| target.args.clone()).unwrap_or_default(),
            path: self.path.into(),
            netns_override: false,
        };
        // Looked up only now: an earlier plugin of the list may have restored it.
        let file =
            exec::find(name, self.path).ok_or_else(|| exec::missing("type", name, self.path))?;
        exec::run(&file, &env, &config)
            .map_err(|error| error.within(format_args!("{name} failed ({})", verb.as_str())))
    }

    fn cache_file(&self, target: &Target) -> PathBuf {
        cache_file(&self.list.name, &target.container, &target.ifname)
    }

    fn cached(&self, target: &Target) -> Option<Value> {
        let entry = cache_entry(&self.cache_file(target))?;
        Outcome::from_json(json::get(&entry, "result")?)
            .ok()?
            .to_json(self.list.version)
            .ok()
    }

    /// ADD, without the cache. An error comes with whether some plugin had succeeded before it.
    pub fn attach(&self, target: &Target) -> Result<Value, (Error, bool)> {
        let result = self
            .list
            .plugins
            .iter()
            .try_fold(None, |result: Option<Value>, plugin| {
                self.call(plugin, Verb::Add, Some(target), result.as_ref())
                    .map_err(|error| (error, result.is_some()))
            });
        result.map(Option::unwrap_or_default)
    }

    /// DEL, without the cache. Unlike libcni's, it goes on after an error.
    pub fn detach_fully(&self, target: &Target, previous: Option<&Value>) -> Result<()> {
        let (previous, mut errors) = (
            previous.filter(|_| self.list.version >= Version::V0_4_0),
            Errors::default(),
        );
        for plugin in self.list.plugins.iter().rev() {
            errors.note(self.call(plugin, Verb::Del, Some(target), previous));
        }
        errors.finish()
    }

    /// If a later plugin fails, the earlier ones get their DEL, so that nothing is left.
    pub fn add(&self, target: &Target) -> Result<Value> {
        // A second ADD that fails must leave the first one's pod alone.
        let repeated = self.cache_file(target).exists();
        let remembered = |result| {
            self.remember(target, &result)
                .map(|()| result)
                .map_err(|error| (error, true))
        };
        self.attach(target)
            .and_then(remembered)
            .map_err(|(error, begun)| {
                if begun && !repeated {
                    // The first error is the one to report.
                    let _ = self.detach_fully(target, None);
                }
                error
            })
    }

    fn remember(&self, target: &Target, result: &Value) -> Result<()> {
        let (file, name) = (self.cache_file(target), &self.list.name);
        let args: Vec<_> = target
            .args
            .0
            .split(';')
            .filter_map(|pair| pair.split_once('='))
            .collect();
        let entry = json!({
            "kind": "cniCacheV1",
            "containerId": target.container,
            "ifName": target.ifname,
            "networkName": name,
            "cniArgs": args,
            "result": result,
        });
        fs::create_dir_all(CACHE)
            .and_then(|()| fs::write(&file, entry.to_string()))
            .on("write", &file)
    }

    pub fn check(&self, target: &Target) -> Result<()> {
        if self.list.version < Verb::Check.since() {
            return Err(Error::new(
                Code::VERSION,
                format!(
                    "cniVersion {} does not allow CHECK; use 0.4.0 or later",
                    self.list.version
                ),
            ));
        }
        let (previous, mut plugins) = (
            self.cached(target),
            self.list
                .plugins
                .iter()
                .filter(|_| !self.list.disable_check),
        );
        plugins.try_for_each(|plugin| {
            self.call(plugin, Verb::Check, Some(target), previous.as_ref())
                .map(drop)
        })
    }

    pub fn del(&self, target: &Target) -> Result<()> {
        let previous = self
            .cached(target)
            .filter(|_| self.list.version >= Version::V0_4_0);
        self.list.plugins.iter().rev().try_for_each(|plugin| {
            self.call(plugin, Verb::Del, Some(target), previous.as_ref())
                .map(drop)
        })?;
        store::remove(&self.cache_file(target))
    }

    /// A list older than 1.1.0 has no STATUS, and counts as ready.
    pub fn status(&self) -> Result<()> {
        let mut plugins = self
            .list
            .plugins
            .iter()
            .filter(|_| self.list.version >= Verb::Status.since());
        plugins.try_for_each(|plugin| self.call(plugin, Verb::Status, None, None).map(drop))
    }
}
