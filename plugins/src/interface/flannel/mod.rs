//! `flannel`: turns flanneld's subnet.env into a config for another plugin, usually bridge, and
//! calls that.

mod config;
mod saved;
pub mod subnet_env;

use std::fs;

use cleat_cni::{Call, Code, Error, Outcome, Result, Verb, json};
use cleat_engine::plugin::{self, Delegate, Engine, Health, Plugin, Role};
use cleat_ipam::files;
use serde_json::Value;

pub use config::{Keys, best_known_config, delegated_config};
pub use saved::directory as saved_configs;

pub static PLUGIN: Plugin = Plugin {
    name: "flannel",
    role: Role::Other,
    restored: false,
    keys: json::keys_of::<Keys>,
    health: Health::Nothing,
    add,
    del,
    check,
    gc,
    status,
};

/// These keys belong to one call. So the delegate gets the call's, and never a saved config's.
const PER_CALL: [&str; 3] = [
    "prevResult",
    "cni.dev/valid-attachments",
    "cni.dev/attachments",
];

/// The code with which the reference's plugins report most errors, a bad config among them.
const UNSPECIFIC: Code = Code(999);

/// The delegate that `config` names, and the call to give it.
fn prepare(engine: Engine, call: &Call, mut config: Value) -> Result<(Delegate, Call)> {
    if let Some(object) = config.as_object_mut() {
        // The list's version may have changed since the ADD.
        json::set(object, "cniVersion", call.version.as_str());
        for key in PER_CALL {
            if let Some(value) = json::get_nullable(&call.config, key) {
                json::set(object, key, value.clone());
            }
        }
    }
    let name = json::get(&config, "type").and_then(Value::as_str);
    let is_flannel = |name: &str| plugin::identify(&[&PLUGIN], name, &call.env.path).is_some();
    let Some(name) = name.filter(|name| !is_flannel(name)) else {
        let problem = "expected the name of another plugin, such as \"bridge\"";
        return Err(Error::config("delegate.type", problem));
    };
    let delegate = Delegate::find(engine, "delegate.type", name, &call.env.path)?;
    Ok((delegate, Call::new(call.env.clone(), config)?))
}

/// Passes the call's verb on to the delegate, with `config`.
fn pass_on(engine: Engine, call: &Call, config: Value) -> Result<()> {
    let (delegate, call) = prepare(engine, call, config)?;
    delegate.run(engine, &call, call.env.verb)?;
    Ok(())
}

fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let node = engine.node;
    let config = delegated_config(call)?;
    let file = saved::file_of_container(node, call)?;
    let contents = config.to_string();
    let (delegate, delegated_call) = prepare(engine, call, config)?;

    // The config is saved first, so that DEL finds it after a kill.
    let earlier_contents = fs::read(&file).ok();
    let added = saved::write(&file, contents.as_bytes())
        .and_then(|()| delegate.run(engine, &delegated_call, Verb::Add));
    if added.is_ok() {
        return added;
    }

    if let Some(earlier_contents) = earlier_contents {
        // A second ADD that fails must not spoil the first one's pod.
        node.warn_on_error(saved::write(&file, &earlier_contents));
    } else {
        // A plugin of ours has undone its ADD itself, but another program may not have.
        if matches!(delegate, Delegate::Program(_)) {
            node.warn_on_error(delegate.run(engine, &delegated_call, Verb::Del));
        }
        node.warn_on_error(files::remove(&file));
    }
    added
}

fn del(engine: Engine, call: &Call) -> Result<()> {
    let file = saved::file_of_container(engine.node, call)?;
    if let Some(config) = saved::read(call, &file) {
        pass_on(engine, call, config)?;
        return files::remove(&file);
    }

    // The saved config is lost, so the list's present one stands in for it.
    if let Err(error) = pass_on(engine, call, best_known_config(call)) {
        // If that is a config which no ADD could have used, there is nothing to remove.
        if !matches!(error.code, Code::CONFIG | UNSPECIFIC) {
            return Err(error);
        }
    }
    // A power cut leaves empty files. One with contents is another network's.
    if file.metadata().is_ok_and(|file| file.len() == 0) {
        files::remove(&file)?;
    }
    Ok(())
}

fn check(engine: Engine, call: &Call) -> Result<()> {
    let file = saved::file_of_container(engine.node, call)?;
    let config = saved::read(call, &file).unwrap_or_else(|| best_known_config(call));
    pass_on(engine, call, config)
}

fn gc(engine: Engine, call: &Call) -> Result<()> {
    call.typed::<Keys>()?;
    let directory = saved::directory(engine.node, call)?;
    pass_on(engine, call, best_known_config(call))?;
    let Some(valid) = call.valid_attachments()? else {
        return Ok(());
    };
    for name in files::names(&directory)? {
        let is_listed = valid.iter().any(|(container, _)| *container == name);
        let file = directory.join(name);
        if !is_listed && saved::read(call, &file).is_some() {
            files::remove(&file)?;
        }
    }
    Ok(())
}

fn status(engine: Engine, call: &Call) -> Result<()> {
    match delegated_config(call) {
        Ok(config) => pass_on(engine, call, config),
        // flanneld has not started yet.
        Err(error) if error.code == Code::TRY_AGAIN => Err(error.with_code(Code::NOT_READY)),
        Err(error) => Err(error),
    }
}
