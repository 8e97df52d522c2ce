//! Finding another plugin on `CNI_PATH`, and running it.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::environment::Environment;
use crate::error::{Code, Error, IoContext, Result};
use crate::json;
use crate::text::{self, quoted};
use crate::verb::Verb;

const UNTIL_BANNER: Duration = Duration::from_secs(5);
const MAX_BANNER_BYTES: u64 = 4096;

/// The first file called `name` in `path`. A name that holds a `/` is never found.
pub fn find(name: &str, path: &[PathBuf]) -> Option<PathBuf> {
    if name.contains('/') {
        return None;
    }
    path.iter()
        .map(|directory| directory.join(name))
        .find(|file| file.is_file())
}

/// The error for a plugin, named by the config's `key`, that [`find`] did not find.
pub fn missing(key: &str, name: &str, path: &[PathBuf]) -> Error {
    let name = quoted(name);
    let problem = format!("failed to find plugin {name} in path {path:?}; install it there");
    Error::config(key, problem)
}

/// Runs a plugin, and returns its reply if the verb has one. If the plugin fails, its error passes
/// through with its code.
pub fn run(file: &Path, env: &Environment, config: &Value) -> Result<Option<Value>> {
    run_with(file, env, config, &[])
}

/// Like [`run`], with further environment variables.
pub fn run_with(
    file: &Path,
    env: &Environment,
    config: &Value,
    variables: &[(&str, String)],
) -> Result<Option<Value>> {
    let mut command = command(file, env);
    command.envs(variables.iter().cloned());
    let mut child = command.spawn().on("run", file)?;
    // The child is waited for even if its output cannot be read.
    let output = exchange(&mut child, &config.to_string());
    let status = child.wait().on("wait for", file)?;
    let output = output.map_err(|error| bad_reply(file, error))?;
    if !status.success() {
        return Err(failure(file, status, &output));
    }
    if !matches!(env.verb, Verb::Add | Verb::Version) {
        return Ok(None);
    }
    let reply = json::parse(&output).map_err(|error| bad_reply(file, error))?;
    Ok(Some(reply))
}

/// The first line that a plugin prints when it is run with no command. One that hangs is killed.
pub fn banner(file: &Path) -> Option<String> {
    let mut command = Command::new(file);
    command.env_remove("CNI_COMMAND");
    command.stdin(Stdio::null());
    command.stdout(Stdio::null());
    command.stderr(Stdio::piped());
    let mut child = command.spawn().ok()?;
    let line = child.stderr.take().and_then(first_line_in_time);
    let _ = child.kill();
    let _ = child.wait();
    line
}

fn first_line_in_time(source: impl Read + Send + 'static) -> Option<String> {
    let (sender, receiver) = mpsc::channel();
    let reader = BufReader::new(source.take(MAX_BANNER_BYTES));
    let read = move || sender.send(reader.lines().next());
    thread::Builder::new().spawn(read).ok()?;
    receiver.recv_timeout(UNTIL_BANNER).ok()??.ok()
}

fn command(file: &Path, env: &Environment) -> Command {
    let mut command = Command::new(file);
    command.env("CNI_COMMAND", env.verb.as_str());
    if let Some((container, ifname)) = &env.interface {
        command.env("CNI_CONTAINERID", container.to_string());
        command.env("CNI_IFNAME", ifname.to_string());
    } else {
        command.env("CNI_CONTAINERID", "");
        command.env("CNI_IFNAME", "");
    }
    command.env("CNI_NETNS", env.netns.clone().unwrap_or_default());
    command.env("CNI_ARGS", &env.args.0);
    let search_path = std::env::join_paths(&env.path).unwrap_or_default();
    command.env("CNI_PATH", search_path);
    command.stdin(Stdio::piped());
    command.stdout(Stdio::piped());
    command
}

/// Writes `input` to the child, and reads all that it prints.
///
/// A thread does the writing, because a plugin may print before it has read a config that is larger
/// than the pipe.
fn exchange(child: &mut Child, input: &str) -> Result<String> {
    let stdin = child.stdin.take();
    let stdout = child.stdout.take();
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || {
            if let Some(mut stdin) = stdin {
                // A plugin may exit without reading. Its exit status says whether it failed.
                let _ = stdin.write_all(input.as_bytes());
            }
        })?;
        match stdout {
            Some(stdout) => text::read(stdout),
            None => Ok(String::new()),
        }
    })
}

fn bad_reply(file: &Path, error: Error) -> Error {
    error.within(format_args!("the reply of {}", file.display()))
}

/// The error that a failed plugin printed, or else one that quotes whatever it did print.
fn failure(file: &Path, status: ExitStatus, output: &str) -> Error {
    if let Some(error) = reported_error(output) {
        return error;
    }
    let message = format!("{} ended with {status}: {}", file.display(), quoted(output));
    Error::new(Code::IO, message)
}

/// An error in the specification's shape.
#[derive(Deserialize)]
struct ErrorReply {
    code: u32,
    msg: String,
    details: Option<String>,
}

fn reported_error(output: &str) -> Option<Error> {
    let value = json::parse(output).ok()?;
    let reply: ErrorReply = json::typed(&value).ok()?;
    let message = match reply.details {
        Some(details) => format!("{}; {details}", reply.msg),
        None => reply.msg,
    };
    Some(Error::new(Code(reply.code), message))
}
