//! One run of a plugin: read the call, run its verb, reply, and log it.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::time::Instant;

use cleat_cni::{Call, Code, Environment, Error, Outcome, Result, Verb, Version, json, text};
use cleat_engine::attach::chained;
use cleat_engine::node::{Node, Settings, journal, tally};
use cleat_engine::plugin::{IPAM_FOR, Plugin, subject_of};
use serde_json::{Value, json};

use crate::ipam::dhcp;
use crate::{REFERENCE_LEVEL, files};

#[doc(hidden)]
#[allow(deprecated)]
pub use crate::compat::serve;

/// Serves the call that `variable` and `input` describe. Returns whether it succeeded.
pub fn serve_call(
    plugin: &Plugin,
    variable: impl Fn(&str) -> Option<OsString>,
    input: impl Read,
    output: impl Write,
) -> bool {
    if variable("CNI_COMMAND").unwrap_or_default().is_empty() {
        return introduce(plugin).is_ok();
    }
    let started = Instant::now();
    let call = match Environment::read(&variable) {
        Ok(env) if env.verb == Verb::Version => return answer_version(&env, output).is_ok(),
        Ok(env) => read_call(env, input),
        Err(error) => Err(error),
    };
    let (node, settings_error) = open_node(call.as_ref().ok());

    let mut result = match &call {
        Ok(call) => refuse_circle(plugin, call, variable(IPAM_FOR))
            .and_then(|()| run(plugin, &node, call, settings_error)),
        Err(error) => Err(error.clone()),
    };
    let version = call.as_ref().map_or(Version::NEWEST, |call| call.version);
    let reply = match shape(&result, version) {
        Ok(reply) => reply,
        Err(error) => {
            let reply = error.to_json(version.as_str());
            result = Err(error);
            Some(reply)
        }
    };
    let delivered = match reply {
        Some(reply) => print(output, &reply).is_ok(),
        None => true,
    };

    node.warn_on_error(dhcp::keeper::start_if_needed(&node));

    let took = started.elapsed();
    journal::record(&node, plugin.name, call.as_ref().ok(), &result, took);
    if let Ok(call) = &call {
        // Like the log, this fails nothing.
        let _ = tally::count(&node, plugin.name, call.env.verb, &result, took);
    }
    result.is_ok() && delivered
}

/// What a plugin says when it is run with no command.
fn introduce(plugin: &Plugin) -> io::Result<()> {
    let name = plugin.name;
    let release = env!("CARGO_PKG_VERSION");
    let versions = Version::ALL.map(Version::as_str).join(", ");
    let about = format!(
        "CNI {name} plugin {REFERENCE_LEVEL}+cleat.{release}\n\
         CNI protocol versions supported: {versions}\n"
    );
    io::stderr().write_all(about.as_bytes())
}

fn answer_version(env: &Environment, output: impl Write) -> io::Result<()> {
    let (node, _) = open_node(None);
    files::restore_for_version(&node, &env.path);
    let reply = json!({
        "cniVersion": Version::NEWEST.as_str(),
        "supportedVersions": Version::ALL.map(Version::as_str),
    });
    print(output, &reply)
}

fn read_call(env: Environment, input: impl Read) -> Result<Call> {
    let config = json::parse(&text::read(input)?)?;
    Call::new(env, config)
}

/// If the settings cannot be read, the node gets cautious ones, and the error is returned too.
fn open_node(call: Option<&Call>) -> (Node, Option<Error>) {
    let settings = match call {
        Some(call) => Settings::for_config(&call.config),
        None => Settings::for_node(),
    };
    match settings {
        Ok(settings) => (Node::new(settings), None),
        Err(error) => (Node::new(Settings::cautious()), Some(error)),
    }
}

/// A plugin that has been called as an IPAM, and is none, would wait for its caller's lock or call
/// itself again.
fn refuse_circle(plugin: &Plugin, call: &Call, ipam_for: Option<OsString>) -> Result<()> {
    match ipam_for {
        Some(subject) if subject == *subject_of(call) => plugin.require_ipam(),
        _ => Ok(()),
    }
}

fn run(
    plugin: &Plugin,
    node: &Node,
    call: &Call,
    settings_error: Option<Error>,
) -> Result<Option<Outcome>> {
    files::restore_missing(node, &call.env.path);
    // Bad settings stop new pods, but must not keep old ones from being removed.
    match (call.env.verb, settings_error) {
        (Verb::Add, Some(error)) => Err(error),
        (Verb::Status, Some(error)) => Err(error.with_code(Code::NOT_READY)),
        (Verb::Del, _) => del(plugin, node, call),
        _ => crate::engine(node).run(plugin, call),
    }
}

fn del(plugin: &Plugin, node: &Node, call: &Call) -> Result<Option<Outcome>> {
    let engine = crate::engine(node);
    let result = engine.run(plugin, call);
    if let Err(error) = &result
        && error.code == Code::OWN_NAMESPACE
    {
        chained::del_whole(engine, call)?;
    }
    result
}

/// An ADD's outcome in the shape of the call's version. Other verbs reply only with errors.
fn shape(result: &Result<Option<Outcome>>, version: Version) -> Result<Option<Value>> {
    match result {
        Ok(Some(outcome)) => Ok(Some(outcome.to_json(version)?)),
        Ok(None) => Ok(None),
        Err(error) => Err(error.clone()),
    }
}

fn print(mut output: impl Write, reply: &Value) -> io::Result<()> {
    output.write_all(format!("{reply}\n").as_bytes())
}
