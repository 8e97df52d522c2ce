//! Running a plugin file, to learn whose it is and which CNI versions it speaks.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use cleat_cni::{Version, exec, json, text};
use cleat_engine::node::this_build;
use wait_timeout::ChildExt;

pub const THIS_RELEASE: &str = env!("CARGO_PKG_VERSION");

const TIMEOUT: Duration = Duration::from_secs(5);

/// The release of Cleat that the file is from. It is `None` for another vendor's plugin.
pub fn cleat_release(file: &Path) -> Option<String> {
    if this_build::is_copy(file) {
        return Some(THIS_RELEASE.into());
    }
    let banner = exec::banner(file)?;
    let (_, release) = banner.split_once("+cleat.")?;
    Some(release.into())
}

/// The CNI versions in the plugin's answer to VERSION.
pub fn supported_versions(file: &Path) -> Option<Vec<String>> {
    let output = ask_version(file)?;
    let answer = json::parse(&text::decode(&output.stdout)).ok()?;
    let versions = json::get(&answer, "supportedVersions")?;
    json::typed(versions).ok()
}

/// Sends VERSION, and kills the plugin if it hangs. With no `CNI_PATH`, it restores no files.
fn ask_version(file: &Path) -> Option<Output> {
    let mut command = Command::new(file);
    command.env_remove("CNI_PATH");
    command.env("CNI_COMMAND", "VERSION");
    command.stdin(Stdio::piped());
    command.stdout(Stdio::piped());
    command.stderr(Stdio::piped());
    let mut child = command.spawn().ok()?;

    let mut stdin = child.stdin.take()?;
    // A plugin may exit without reading, so a failed write is no fault.
    let _ = write!(stdin, r#"{{"cniVersion":"{}"}}"#, Version::V1_0_0);
    // The plugin reads until its input is closed.
    drop(stdin);

    let exit_status = child.wait_timeout(TIMEOUT).ok()?;
    if exit_status.is_none() {
        child.kill().ok()?;
        child.wait().ok()?;
        return None;
    }
    child.wait_with_output().ok()
}
