//! A small runtime: runs a list's plugins as libcni does, and shares libcni's cache of results.

mod list;

use std::fs;
use std::path::{Path, PathBuf};

use cleat_cni::{
    Args, Code, ContainerId, Environment, Error, IfName, IoContext, Outcome, Result, Verb, Version, exec,
    json, text,
};
use cleat_ipam::store;
use serde_json::{Map, Value, json};

pub use list::List;

const CACHE: &str = "/var/lib/cni/results";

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
        let name = json::get(&config, "type").and_then(Value::as_str).unwrap_or_default();
        let env = Environment {
            verb,
            interface: target.map(|target| (target.container.clone(), target.ifname.clone())),
            netns: target.map(|target| target.netns.clone()),
            args: target.map(|target| target.args.clone()).unwrap_or_default(),
            path: self.path.into(),
            netns_override: false,
        };
        // Looked up only now: an earlier plugin of the list may have restored it.
        let file = exec::find(name, self.path).ok_or_else(|| exec::missing("type", name, self.path))?;
        exec::run(&file, &env, &config)
            .map_err(|error| error.within(format_args!("{name} failed ({})", verb.as_str())))
    }

    fn cache_file(&self, target: &Target) -> PathBuf {
        Path::new(CACHE).join(format!("{}-{}-{}", self.list.name, target.container, target.ifname))
    }

    fn cached(&self, target: &Target) -> Option<Value> {
        let entry = json::parse(&text::read_file(&self.cache_file(target)).ok()??).ok()?;
        Outcome::from_json(json::get(&entry, "result")?).ok()?.to_json(self.list.version).ok()
    }

    /// If a later plugin fails, the earlier ones get their DEL, so that nothing is left.
    pub fn add(&self, target: &Target) -> Result<Value> {
        let mut result = None;
        let added = self.list.plugins.iter().try_for_each(|plugin| {
            self.call(plugin, Verb::Add, Some(target), result.as_ref()).map(|reply| result = reply)
        });
        // A second ADD that fails must leave the first one's pod alone.
        let repeated = self.cache_file(target).exists();
        if let Err(error) = added.and_then(|()| self.remember(target, result.as_ref())) {
            for plugin in self.list.plugins.iter().rev().filter(|_| result.is_some() && !repeated) {
                // The first error is the one to report.
                let _ = self.call(plugin, Verb::Del, Some(target), None);
            }
            return Err(error);
        }
        Ok(result.unwrap_or_default())
    }

    fn remember(&self, target: &Target, result: Option<&Value>) -> Result<()> {
        let (file, name) = (self.cache_file(target), &self.list.name);
        let entry = json!({ "kind": "cniCacheV1", "containerId": target.container, "ifName": target.ifname, "networkName": name, "result": result });
        fs::create_dir_all(CACHE).and_then(|()| fs::write(&file, entry.to_string())).on("write", &file)
    }

    pub fn check(&self, target: &Target) -> Result<()> {
        if self.list.version < Verb::Check.since() {
            return Err(Error::new(
                Code::VERSION,
                format!("cniVersion {} does not allow CHECK; use 0.4.0 or later", self.list.version),
            ));
        }
        let (previous, mut plugins) =
            (self.cached(target), self.list.plugins.iter().filter(|_| !self.list.disable_check));
        plugins
            .try_for_each(|plugin| self.call(plugin, Verb::Check, Some(target), previous.as_ref()).map(drop))
    }

    pub fn del(&self, target: &Target) -> Result<()> {
        let previous = self.cached(target).filter(|_| self.list.version >= Version::V0_4_0);
        self.list
            .plugins
            .iter()
            .rev()
            .try_for_each(|plugin| self.call(plugin, Verb::Del, Some(target), previous.as_ref()).map(drop))?;
        store::remove(&self.cache_file(target))
    }

    /// A list older than 1.1.0 has no STATUS, and counts as ready.
    pub fn status(&self) -> Result<()> {
        let mut plugins = self.list.plugins.iter().filter(|_| self.list.version >= Verb::Status.since());
        plugins.try_for_each(|plugin| self.call(plugin, Verb::Status, None, None).map(drop))
    }
}
