//! One run of a plugin: read the call, run its verb, reply.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::time::Instant;

use cleat_cni::{Call, Code, Environment, Error, Outcome, Result, Verb, Version, json, text};
use cleat_net::Namespace;
use serde_json::{Value, json};

use crate::settings::Settings;
use crate::{Node, Plugin, REFERENCE_LEVEL, journal, suite};

/// Serves the call that `variable` and `input` describe. Returns whether it succeeded.
pub fn serve(
    plugin: &Plugin,
    variable: impl Fn(&str) -> Option<OsString>,
    input: impl Read,
    mut output: impl Write,
) -> bool {
    if variable("CNI_COMMAND").is_none_or(|command| command.is_empty()) {
        let (name, ours, versions) = (
            plugin.name,
            env!("CARGO_PKG_VERSION"),
            Version::ALL.map(Version::as_str).join(", "),
        );
        let about = format!(
            "CNI {name} plugin {REFERENCE_LEVEL}+cleat.{ours}\nCNI protocol versions supported: {versions}\n"
        );
        return std::io::stderr().write_all(about.as_bytes()).is_ok();
    }
    let started = Instant::now();
    let environment = Environment::read(variable);
    if let Some(environment) = environment
        .as_ref()
        .ok()
        .filter(|environment| environment.verb == Verb::Version)
    {
        let settings = Settings::for_node().unwrap_or_else(|_| Settings::cautious());
        suite::restore_missing(&Node::new(settings), &environment.path);
        return writeln!(
            output,
            "{}",
            json!({ "cniVersion": Version::NEWEST.as_str(), "supportedVersions": Version::ALL.map(Version::as_str) })
        )
        .is_ok();
    }
    let call = environment
        .and_then(|environment| Call::new(environment, json::parse(&text::read(input)?)?));
    let settings = call.as_ref().map_or_else(
        |_| Settings::for_node(),
        |call| Settings::for_config(&call.config),
    );
    let node = Node::new(settings.clone().unwrap_or_else(|_| Settings::cautious()));
    let outcome = call.as_ref().map_err(Error::clone).and_then(|call| {
        suite::restore_missing(&node, &call.env.path);
        match (call.env.verb, settings) {
            (Verb::Add, Err(error)) => Err(error),
            (Verb::Status, Err(error)) => Err(error.with_code(Code::NOT_READY)),
            _ => run(plugin, &node, call),
        }
    });
    let version = call.as_ref().map_or(Version::NEWEST, |call| call.version);
    let shape = |outcome: &Option<Outcome>| {
        outcome
            .as_ref()
            .map(|outcome| outcome.to_json(version))
            .transpose()
    };
    let reply = outcome.as_ref().map_err(Error::clone).and_then(shape);
    let printed: Option<Value> = reply
        .clone()
        .unwrap_or_else(|error| Some(error.to_json(version.as_str())));
    let delivered =
        printed.is_none_or(|printed| output.write_all(format!("{printed}\n").as_bytes()).is_ok());
    let result = outcome.and_then(|outcome| reply.map(|_| outcome));
    journal::record(
        &node,
        plugin.name,
        call.as_ref().ok(),
        &result,
        started.elapsed(),
    );
    result.is_ok() && delivered
}

/// Runs the call's verb in this process. Only ADD has an outcome.
pub(crate) fn run(plugin: &Plugin, node: &Node, call: &Call) -> Result<Option<Outcome>> {
    refuse_own_namespace(call)?;
    let verb = match call.env.verb {
        Verb::Add => return (plugin.add)(node, call).map(Some),
        Verb::Del => plugin.del,
        Verb::Check => plugin.check,
        Verb::Gc => plugin.gc,
        Verb::Status => plugin.status,
        Verb::Version => crate::nothing,
    };
    verb(node, call).map(|()| None)
}

fn refuse_own_namespace(call: &Call) -> Result<()> {
    let guarded = matches!(call.env.verb, Verb::Add | Verb::Del) && !call.env.netns_override;
    match call
        .env
        .netns
        .as_deref()
        .filter(|_| guarded)
        .and_then(|path| Namespace::open(path).ok().flatten())
    {
        Some(namespace) if namespace.is_own()? => Err(Error::new(
            Code::OWN_NAMESPACE,
            "CNI_NETNS is the node's own namespace; give the pod's, or set CNI_NETNS_OVERRIDE=1",
        )),
        _ => Ok(()),
    }
}
