//! `flannel`: turns flanneld's subnet.env into a config for another plugin, usually bridge, and calls that.

pub mod subnet_env;

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use cleat_cni::{Call, Code, Error, IoContext, Outcome, Result, Verb, json, text};
use cleat_ipam::store;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use subnet_env::SubnetEnv;

use crate::delegate::Delegate;
use crate::{Node, Plugin, settings};

pub static PLUGIN: Plugin = Plugin {
    name: "flannel",
    restored: false,
    keys: json::keys_of::<Keys>,
    add,
    del,
    check,
    gc,
    status,
};

/// Keys that belong to one call, and so go to the delegate from the call and never from a saved config.
const PER_CALL: [&str; 3] = [
    "prevResult",
    "cni.dev/valid-attachments",
    "cni.dev/attachments",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Keys {
    subnet_file: Option<PathBuf>,
    data_dir: Option<PathBuf>,
    delegate: Map<String, Value>,
    ipam: Map<String, Value>,
}

impl Keys {
    fn subnet_env(&self) -> Result<SubnetEnv> {
        SubnetEnv::read(
            self.subnet_file
                .as_deref()
                .unwrap_or(subnet_env::DEFAULT_PATH.as_ref()),
        )
    }

    /// Without `env` the config has no ranges, which is enough for DEL and GC.
    fn delegated(&self, call: &Call, env: Option<&SubnetEnv>) -> Value {
        let (mut config, mut ipam) = (self.delegate.clone(), self.ipam.clone());
        let default = |object: &mut Map<String, Value>, key: &str, value: Value| {
            if !object.keys().any(|given| given.eq_ignore_ascii_case(key)) {
                object.insert(key.into(), value);
            }
        };
        default(&mut config, "type", "bridge".into());
        default(&mut ipam, "type", "host-local".into());
        if config
            .iter()
            .any(|(key, value)| key.eq_ignore_ascii_case("type") && value == "bridge")
        {
            default(&mut config, "isGateway", true.into());
        }
        if let Some(env) = env {
            default(&mut config, "ipMasq", (!env.masquerades).into());
            default(&mut config, "mtu", env.mtu.into());
            let given = ipam
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case("routes"))
                .and_then(|(_, routes)| routes.as_array());
            let routes: Vec<Value> = given
                .into_iter()
                .flatten()
                .cloned()
                .chain(env.networks.iter().map(|network| json!({ "dst": network })))
                .collect();
            json::set(&mut ipam, "routes", routes);
            json::set(
                &mut ipam,
                "ranges",
                env.subnets
                    .iter()
                    .map(|subnet| json!([{ "subnet": subnet }]))
                    .collect::<Vec<_>>(),
            );
        }
        json::set(&mut config, "name", &*call.network);
        json::set(&mut config, "ipam", ipam);
        for key in ["cniVersion", "runtimeConfig", settings::CONFIG_KEY] {
            json::get(&call.config, key)
                .into_iter()
                .for_each(|value| json::set(&mut config, key, value.clone()));
        }
        config.into()
    }
}

/// The directory with one file for each container: the config that its ADD was delegated with. From now on,
/// what `node` reclaims loses its file there too.
pub fn saved_configs(node: &Node, call: &Call) -> Result<PathBuf> {
    let keys: Keys = call.typed().unwrap_or_default();
    let directory = std::path::absolute(keys.data_dir.unwrap_or("/var/lib/cni/flannel".into()))?;
    Ok(node.container_files.get_or_init(|| directory).clone())
}

/// As much of the delegate's config as can be known now. Without subnet.env it has no ranges.
pub fn best_known_config(call: &Call) -> Value {
    let keys: Keys = call.typed().unwrap_or_default();
    keys.delegated(call, keys.subnet_env().ok().as_ref())
}

/// The config that an ADD would now give to the delegate.
pub fn delegated_config(call: &Call) -> Result<Value> {
    let keys: Keys = call.typed()?;
    if let Some(key) = keys
        .delegate
        .keys()
        .find(|key| key.eq_ignore_ascii_case("name") || key.eq_ignore_ascii_case("ipam"))
    {
        return Err(Error::config(
            &format!("delegate.{key}"),
            "is set by flannel; move it to the top of the plugin's config",
        ));
    }
    call.nested::<Vec<cleat_cni::Route>>(&["ipam", "routes"])?;
    Ok(keys.delegated(call, Some(&keys.subnet_env()?)))
}

/// The delegate that `config` names, and the call to give it.
fn prepare(call: &Call, mut config: Value) -> Result<(Delegate, Call)> {
    if let Some(object) = config.as_object_mut() {
        // The list's version may have changed since the ADD.
        json::set(object, "cniVersion", call.version.as_str());
        for (key, value) in PER_CALL
            .into_iter()
            .filter_map(|key| Some((key, json::get_nullable(&call.config, key)?)))
        {
            json::set(object, key, value.clone());
        }
    }
    let name = json::get(&config, "type")
        .and_then(Value::as_str)
        .filter(|name| *name != PLUGIN.name);
    let name = name.ok_or_else(|| {
        Error::config(
            "delegate.type",
            "expected the name of another plugin, such as \"bridge\"",
        )
    })?;
    Ok((
        Delegate::find("delegate.type", name, &call.env.path)?,
        Call::new(call.env.clone(), config)?,
    ))
}

fn delegate(node: &Node, call: &Call, config: Value) -> Result<Outcome> {
    let (delegate, call) = prepare(call, config)?;
    delegate.run(node, &call, call.env.verb)
}

/// A saved config of this network. A power cut leaves empty files.
fn saved(call: &Call, file: &Path) -> Option<Value> {
    let config = json::parse(&text::read_file(file).ok()??).ok()?;
    (json::get(&config, "name")? == &*call.network).then_some(config)
}

fn add(node: &Node, call: &Call) -> Result<Outcome> {
    let (config, directory) = (delegated_config(call)?, saved_configs(node, call)?);
    let (file, contents) = (
        directory.join(&*call.attachment()?.container),
        config.to_string(),
    );
    let (delegate, delegated) = prepare(call, config)?;
    // It is written first, so that DEL finds it after a kill. A second ADD must not spoil the first one's.
    let earlier = fs::read(&file).ok();
    let added =
        write(&file, contents.as_bytes()).and_then(|()| delegate.run(node, &delegated, Verb::Add));
    if added.is_err() {
        if matches!(delegate, Delegate::Program(_)) && earlier.is_none() {
            node.in_passing(delegate.run(node, &delegated, Verb::Del));
        }
        node.in_passing(
            earlier.map_or_else(|| store::remove(&file), |earlier| write(&file, &earlier)),
        );
    }
    added
}

fn write(file: &Path, contents: &[u8]) -> Result<()> {
    let open = || {
        OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(file)
    };
    let make_directory = |_| {
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(file.parent().unwrap_or(file))
    };
    open()
        .or_else(|error| make_directory(error).and_then(|()| open()))
        .and_then(|mut file| file.write_all(contents))
        .on("write", file)
}

/// The saved config or, if that is lost, the one that the list gives now.
fn for_existing_pod(node: &Node, call: &Call) -> Result<(PathBuf, Value)> {
    let file = saved_configs(node, call)?.join(&*call.attachment()?.container);
    let config = saved(call, &file).unwrap_or_else(|| best_known_config(call));
    Ok((file, config))
}

fn del(node: &Node, call: &Call) -> Result<()> {
    let (file, config) = for_existing_pod(node, call)?;
    let was_saved = saved(call, &file).is_some();
    match delegate(node, call, config) {
        // With nothing saved and a config that no ADD could have used, there is nothing to remove.
        Err(error) if was_saved || !matches!(error.code, Code::CONFIG | Code(999)) => Err(error),
        _ if was_saved || file.metadata().is_ok_and(|file| file.len() == 0) => store::remove(&file),
        _ => Ok(()),
    }
}

fn check(node: &Node, call: &Call) -> Result<()> {
    delegate(node, call, for_existing_pod(node, call)?.1).map(drop)
}

fn gc(node: &Node, call: &Call) -> Result<()> {
    let directory = call
        .typed::<Keys>()
        .and_then(|_| saved_configs(node, call))?;
    delegate(node, call, best_known_config(call))?;
    let Some(valid) = call.valid_attachments()? else {
        return Ok(());
    };
    let unlisted = store::names(&directory)?
        .into_iter()
        .filter(|name| !valid.iter().any(|(container, _)| container == name));
    unlisted
        .map(|name| directory.join(name))
        .filter(|file| saved(call, file).is_some())
        .try_for_each(|file| store::remove(&file))
}

fn status(node: &Node, call: &Call) -> Result<()> {
    let not_ready = |error: Error| {
        if error.code == Code::TRY_AGAIN {
            error.with_code(Code::NOT_READY)
        } else {
            error
        }
    };
    delegate(node, call, delegated_config(call).map_err(not_ready)?).map(drop)
}
