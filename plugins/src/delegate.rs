//! Calling another plugin: in this process if it is one of ours, or else as a program.

use std::path::PathBuf;

use cleat_cni::{Call, Code, Environment, Outcome, Result, Verb, exec};

use crate::{Node, Plugin, dispatch, suite};

pub enum Delegate {
    BuiltIn(&'static Plugin),
    Program(PathBuf),
}

impl Delegate {
    /// A plugin of the suite is built in unless `CNI_PATH` holds a different file of its name. `key` is where
    /// the config names it.
    pub fn find(key: &str, name: &str, path: &[PathBuf]) -> Result<Delegate> {
        match (crate::plugin(name), exec::find(name, path)) {
            (Some(plugin), None) => Ok(Delegate::BuiltIn(plugin)),
            (Some(plugin), Some(file)) if suite::is_this_build(&file) => {
                Ok(Delegate::BuiltIn(plugin))
            }
            (_, Some(file)) => Ok(Delegate::Program(file)),
            (None, None) => Err(exec::missing(key, name, path)),
        }
    }

    /// Runs `verb` with the call's config. Any verb but ADD gives an empty outcome.
    pub fn run(&self, node: &Node, call: &Call, verb: Verb) -> Result<Outcome> {
        let env = Environment {
            verb,
            ..call.env.clone()
        };
        let outcome = match self {
            Delegate::BuiltIn(plugin) => dispatch::run(
                plugin,
                node,
                &Call {
                    env,
                    ..call.clone()
                },
            )?,
            Delegate::Program(file) => {
                let read = |reply| {
                    Outcome::from_json(&reply)
                        .map_err(|error| error.with_code(Code::UNDECODABLE).within(file.display()))
                };
                exec::run(file, &env, &call.config)?.map(read).transpose()?
            }
        };
        Ok(outcome.unwrap_or_default())
    }
}
