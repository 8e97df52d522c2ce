//! An attachment that is to be compared with the node, outside any call of the runtime's.

use std::path::PathBuf;

use cleat_cni::{Args, Attachment, Call, Cidr, Environment, Outcome, Result, Verb, Version, json};
use serde_json::Value;

use crate::liveness;
use crate::node::Node;
use crate::plugin::{self, Engine, Plugin};
use crate::record::Record;

/// What its ADD was given and what it answered. That comes from its record or, for a pod of the
/// reference's, from the runtime's cache or the list.
#[derive(Clone)]
pub struct Subject {
    pub owner: Attachment,
    pub args: Args,
    pub plugin_path: Vec<PathBuf>,
    /// The configs of the list's plugins. One that delegates stands as its delegate.
    pub configs: Vec<Value>,
    pub result: Outcome,
    /// A path that leads to the pod's namespace now, if there is any.
    pub netns: Option<PathBuf>,
    /// The index of its host link, if another suite has made one.
    pub foreign_link: Option<u32>,
    /// The index of its host link, if that is ours.
    pub own_link: Option<u32>,
    /// The addresses in its record when this was made. `None` if it had no record.
    pub recorded_addresses: Option<Vec<Cidr>>,
    /// Another suite's ADD may still be running, with its rules and the pod's routes yet to come.
    pub may_be_unfinished: bool,
}

impl Subject {
    /// `None` if the record does not have the result.
    pub fn of_record(node: &Node, record: &Record) -> Result<Option<Subject>> {
        let Some(result) = record.calls.result() else {
            return Ok(None);
        };
        let is_at_path = liveness::path_leads_to_pod(node, record)?;
        Ok(Some(Subject {
            owner: record.owner.clone(),
            args: Args(record.calls.args.clone()),
            plugin_path: record.calls.path.clone(),
            configs: record.calls.configs.clone(),
            result,
            netns: is_at_path.then(|| record.netns.clone().into()),
            foreign_link: None,
            own_link: None,
            recorded_addresses: Some(record.addresses.clone()),
            may_be_unfinished: false,
        }))
    }

    /// Whether a DEL or another ADD has come since this was made. `record` is today's.
    pub(super) fn is_outdated(&self, node: &Node, record: Option<&Record>) -> Result<bool> {
        if let Some(index) = self.own_link.or(self.foreign_link)
            && node.rtnl()?.link_at(index)?.is_none()
        {
            return Ok(true);
        }
        Ok(record.map(|record| &record.addresses) != self.recorded_addresses.as_ref())
    }

    /// The CHECK that a runtime would send to each plugin of the suite.
    pub(super) fn calls(&self, engine: Engine) -> Result<Vec<(&'static Plugin, Call)>> {
        let previous = self.result.to_json(Version::NEWEST)?;
        let mut calls = Vec::new();
        for config in &self.configs {
            let name = json::get(config, "type").and_then(Value::as_str);
            let name = name.unwrap_or_default();
            let Some(plugin) = plugin::identify(engine.plugins, name, &self.plugin_path) else {
                continue;
            };
            let mut keys = config.as_object().cloned().unwrap_or_default();
            json::set(&mut keys, "prevResult", previous.clone());
            let call = Call {
                env: self.environment(),
                version: Version::NEWEST,
                network: self.owner.network.clone(),
                config: keys.into(),
            };
            calls.push((plugin, call));
        }
        Ok(calls)
    }

    fn environment(&self) -> Environment {
        Environment {
            verb: Verb::Check,
            interface: Some((self.owner.container.clone(), self.owner.ifname.clone())),
            netns: self.netns.clone(),
            args: self.args.clone(),
            path: self.plugin_path.clone(),
            netns_override: false,
        }
    }
}
