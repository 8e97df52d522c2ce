//! ADD, CHECK, DEL and STATUS for a whole list.

use std::path::PathBuf;

use cleat_cni::{Code, Environment, Error, Errors, Result, Verb, Version, exec, json};
use serde_json::{Map, Value};

use super::cache;
use super::list::List;
use super::target::Target;

pub struct Runtime<'a> {
    pub list: &'a List,
    /// The directories of plugins.
    pub path: &'a [PathBuf],
}

impl Runtime<'_> {
    /// If a later plugin fails, the earlier ones get their DEL, so that nothing is left.
    pub fn add(&self, target: &Target) -> Result<Value> {
        // A second ADD that fails must leave the first one's pod alone.
        let is_repeated = cache::contains(self.list, target);
        let error = match self.attach(target) {
            Ok(result) => match cache::save(self.list, target, &result) {
                Ok(()) => return Ok(result),
                Err(error) => error,
            },
            Err((error, some_succeeded)) if some_succeeded => error,
            Err((error, _)) => return Err(error),
        };
        if !is_repeated {
            // The first error is the one to report.
            let _ = self.detach_fully(target, None);
        }
        Err(error)
    }

    /// ADD, without the cache. An error comes with whether some plugin had succeeded before it.
    pub fn attach(&self, target: &Target) -> Result<Value, (Error, bool)> {
        let mut previous = None;
        for plugin in &self.list.plugins {
            match self.call(plugin, Verb::Add, Some(target), previous.as_ref()) {
                Ok(result) => previous = result,
                Err(error) => return Err((error, previous.is_some())),
            }
        }
        Ok(previous.unwrap_or_default())
    }

    pub fn check(&self, target: &Target) -> Result<()> {
        let version = self.list.version;
        if version < Verb::Check.since() {
            let problem = format!("cniVersion {version} does not allow CHECK; use 0.4.0 or later");
            return Err(Error::new(Code::VERSION, problem));
        }
        if self.list.disable_check {
            return Ok(());
        }
        let previous = cache::result(self.list, target);
        for plugin in &self.list.plugins {
            self.call(plugin, Verb::Check, Some(target), previous.as_ref())?;
        }
        Ok(())
    }

    pub fn del(&self, target: &Target) -> Result<()> {
        let cached = cache::result(self.list, target);
        let previous = self.previous_for_del(cached.as_ref());
        for plugin in self.list.plugins.iter().rev() {
            self.call(plugin, Verb::Del, Some(target), previous)?;
        }
        cache::remove(self.list, target)
    }

    /// DEL, without the cache. Unlike libcni's, it goes on after an error.
    pub fn detach_fully(&self, target: &Target, previous: Option<&Value>) -> Result<()> {
        let previous = self.previous_for_del(previous);
        let mut errors = Errors::default();
        for plugin in self.list.plugins.iter().rev() {
            errors.note(self.call(plugin, Verb::Del, Some(target), previous));
        }
        errors.finish()
    }

    /// A list older than 1.1.0 has no STATUS, and counts as ready.
    pub fn status(&self) -> Result<()> {
        if self.list.version < Verb::Status.since() {
            return Ok(());
        }
        for plugin in &self.list.plugins {
            self.call(plugin, Verb::Status, None, None)?;
        }
        Ok(())
    }

    /// A DEL is given the result of the ADD only since version 0.4.0.
    fn previous_for_del<'v>(&self, result: Option<&'v Value>) -> Option<&'v Value> {
        if self.list.version >= Version::V0_4_0 {
            result
        } else {
            None
        }
    }

    /// Runs one plugin, and returns what it printed.
    fn call(
        &self,
        plugin: &Map<String, Value>,
        verb: Verb,
        target: Option<&Target>,
        previous: Option<&Value>,
    ) -> Result<Option<Value>> {
        let capability_args = target.map_or(&Value::Null, |target| &target.capability_args);
        let config = self.list.config_for(plugin, capability_args, previous);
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
        // The file is looked up only now, because an earlier plugin of the list may have restored it.
        let Some(file) = exec::find(name, self.path) else {
            return Err(exec::missing("type", name, self.path));
        };
        exec::run(&file, &env, &config)
            .map_err(|error| error.within(format_args!("{name} failed ({})", verb.as_str())))
    }
}
