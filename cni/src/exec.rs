//! Finding another plugin on `CNI_PATH`, and running it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;
use serde_json::Value;

use crate::text::quoted;
use crate::{Code, Environment, Error, IoContext, Result, json, text};

/// The first file called `name` in `path`. A name that holds a separator is in no directory.
pub fn find(name: &str, path: &[PathBuf]) -> Option<PathBuf> {
    path.iter()
        .filter(|_| !name.contains('/'))
        .map(|directory| directory.join(name))
        .find(|file| file.is_file())
}

/// The error for a plugin, named by the config's `key`, that [`find`] did not find.
pub fn missing(key: &str, name: &str, path: &[PathBuf]) -> Error {
    Error::config(
        key,
        format!(
            "failed to find plugin {} in path {path:?}; install it there",
            quoted(name)
        ),
    )
}

/// Runs a plugin and returns what it printed, if anything. Its error passes through with its code.
pub fn run(file: &Path, env: &Environment, config: &Value) -> Result<Option<Value>> {
    let mut command = Command::new(file);
    let (container, ifname) = env
        .interface
        .as_ref()
        .map_or(("", ""), |(container, ifname)| (container, ifname));
    command
        .env("CNI_COMMAND", env.verb.as_str())
        .env("CNI_CONTAINERID", container)
        .env("CNI_IFNAME", ifname)
        .env("CNI_NETNS", env.netns.clone().unwrap_or_default())
        .env("CNI_ARGS", &env.args.0)
        .env(
            "CNI_PATH",
            std::env::join_paths(&env.path).unwrap_or_default(),
        );
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .on("run", file)?;
    let (stdin, stdout, input) = (child.stdin.take(), child.stdout.take(), config.to_string());
    // Written from a thread: a plugin may print before it has read a config larger than the pipe.
    let output = std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, || {
            stdin.map(|mut pipe| pipe.write_all(input.as_bytes()))
        })?;
        stdout.map_or(Ok(String::new()), text::read)
    });
    let status = child.wait().on("wait for", file)?;
    let about = |error: Error| error.within(format_args!("the reply of {}", file.display()));
    let output = output.map_err(about)?;
    if !status.success() {
        let unexplained = || {
            Error::new(
                Code::IO,
                format!(
                    "{} ended with {status}: {}",
                    file.display(),
                    quoted(&output)
                ),
            )
        };
        return Err(reported_error(&output).unwrap_or_else(unexplained));
    }
    match env.verb {
        crate::Verb::Add | crate::Verb::Version => json::parse(&output).map(Some).map_err(about),
        _ => Ok(None),
    }
}

fn reported_error(output: &str) -> Option<Error> {
    #[derive(Deserialize)]
    struct Reported {
        code: u32,
        msg: String,
        details: Option<String>,
    }
    let reported: Reported = json::typed(&json::parse(output).ok()?).ok()?;
    let details = reported
        .details
        .map(|details| format!("; {details}"))
        .unwrap_or_default();
    Some(Error::new(Code(reported.code), reported.msg + &details))
}
