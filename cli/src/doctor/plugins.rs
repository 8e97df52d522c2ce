//! Plugin files that are missing, foreign or too old.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use cleat_cni::{IoContext, Result, Version, exec, json, text};
use cleat_plugins::{PLUGINS, suite};
use wait_timeout::ChildExt;

use super::finding::new_pods;
use super::{Finding, Findings, spelling};
use crate::output::{listed, shell_word};
use crate::survey::{Network, Stage, Survey};

const PATIENCE: Duration = Duration::from_secs(5);

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    for network in survey.in_effect() {
        let mut foreign = Vec::new();
        let runs_ours = |name: &str| {
            let file = exec::find(name, &network.plugin_path);
            cleat_plugins::plugin(name).is_some()
                && file.is_none_or(|file| cleat_version(&file).is_some())
        };
        for stage in &network.stages {
            let in_suite = cleat_plugins::plugin(&stage.name).is_some();
            match exec::find(&stage.name, &network.plugin_path) {
                None if in_suite && stage.caller.as_deref().is_some_and(runs_ours) => {}
                None => findings.push(missing(survey, network, stage)?),
                Some(file) => {
                    let fault = unfit(network, &file, in_suite)?;
                    foreign.extend(
                        (fault.is_none() && in_suite && !runs_ours(&stage.name)).then_some(file),
                    );
                    findings.extend(fault);
                }
            }
        }
        if let Some(first) = foreign.first() {
            let banner = ask(first, None)
                .map(|output| text::decode(&output.stderr))
                .unwrap_or_default();
            findings.push(Finding {
                check: "foreign-plugin",
                what: format!(
                    "Not Cleat's: {}",
                    listed(foreign.iter().map(|file| file.display()))
                ),
                evidence: format!(
                    "{} calls itself {}",
                    first.display(),
                    text::quoted(banner.lines().next().unwrap_or_default())
                ),
                affected: format!(
                    "{}, for which Cleat's guarantees do not hold",
                    new_pods(network)
                ),
                remedy: install(first.parent()),
                ..Finding::default()
            });
        }
    }
    Ok(())
}

fn install(directory: Option<&Path>) -> String {
    format!(
        "cleat install {}",
        shell_word(directory.unwrap_or("/opt/cni/bin".as_ref()))
    )
}

fn missing<'a>(survey: &'a Survey, network: &'a Network, stage: &'a Stage) -> Result<Finding<'a>> {
    let (name, path) = (&stage.name, &network.plugin_path);
    for directory in path {
        directory
            .join("bridge")
            .try_exists()
            .on("look into", directory)?;
    }
    let sibling = network
        .stages
        .iter()
        .find_map(|stage| exec::find(&stage.name, path));
    let home = sibling
        .as_deref()
        .and_then(Path::parent)
        .or(path.first().map(|it| &**it))
        .map(Path::to_owned);
    let remedy = match (
        cleat_plugins::plugin(name),
        spelling::meant(name, PLUGINS.map(|plugin| plugin.name)),
    ) {
        (Some(_), _) => install(home.as_deref()),
        (None, Some(meant)) => {
            format!("did you mean \"{meant}\"? If not, install the plugin from its vendor")
        }
        (None, None) => "install it from its vendor, or take it out of the list".into(),
    };
    let home = home.filter(|home| home.is_dir() && cleat_plugins::plugin(name).is_some());
    Ok(Finding {
        check: "missing-plugin",
        what: format!("The plugin {} is missing", text::quoted(name)),
        evidence: format!(
            "{} of {} needs it, and it is not in {}",
            stage.key,
            network.file.display(),
            listed(path.iter().map(|directory| directory.display()))
        ),
        affected: format!("{}; DEL fails too", new_pods(network)),
        remedy,
        ..home
            .map(|home| Finding::repaired_by(move || suite::restore(&survey.node, &home, name)))
            .unwrap_or_default()
    })
}

/// Why a file that is there cannot serve the list.
fn unfit(network: &Network, file: &Path, in_suite: bool) -> Result<Option<Finding<'static>>> {
    let (version, ours) = (network.list.version, env!("CARGO_PKG_VERSION"));
    let replace = if in_suite {
        install(file.parent())
    } else {
        "install a newer release from its vendor".into()
    };
    let fault = |check, what: &str, evidence: String, remedy: String| {
        let (what, affected) = (
            format!("The plugin {} {what}", file.display()),
            new_pods(network),
        );
        Ok(Some(Finding {
            check,
            what,
            evidence,
            affected,
            remedy,
            ..Finding::default()
        }))
    };
    let mode = file.metadata().on("read", file)?.permissions().mode() & 0o777;
    if mode & 0o111 == 0 {
        return fault(
            "broken-plugin",
            "cannot be run",
            format!("its mode is {mode:o}"),
            format!("chmod 755 {}", shell_word(file)),
        );
    }
    std::fs::File::open(file).on("read", file)?;
    if suite::is_this_build(file) {
        return Ok(None);
    }
    let answer = ask(file, Some("VERSION"))
        .and_then(|output| json::parse(&text::decode(&output.stdout)).ok());
    let spoken: Option<Vec<String>> =
        answer.and_then(|answer| json::typed(json::get(&answer, "supportedVersions")?).ok());
    let numbers = |version: &str| {
        version
            .split('.')
            .map(|part| part.parse().unwrap_or(0))
            .collect::<Vec<u64>>()
    };
    match (spoken, in_suite.then(|| cleat_version(file)).flatten()) {
        (None, _) => fault(
            "broken-plugin",
            "does not work",
            "it gives no answer to VERSION".into(),
            replace,
        ),
        (Some(spoken), _) if !spoken.iter().any(|it| it == version.as_str()) => {
            let evidence = format!(
                "{} has cniVersion {version}, and it speaks {}",
                network.file.display(),
                spoken.join(", ")
            );
            fault("old-plugin", "is too old for its list", evidence, replace)
        }
        (_, Some(theirs)) if numbers(&theirs) < numbers(ours) => fault(
            "old-plugin",
            "is from an older Cleat",
            format!("it is {theirs}, and this command is {ours}"),
            replace,
        ),
        _ => Ok(None),
    }
}

fn cleat_version(file: &Path) -> Option<String> {
    if suite::is_this_build(file) {
        return Some(env!("CARGO_PKG_VERSION").into());
    }
    Some(
        text::decode(&ask(file, None)?.stderr)
            .lines()
            .next()?
            .split_once("+cleat.")?
            .1
            .into(),
    )
}

/// Runs a plugin with no `CNI_PATH`, so that it restores nothing, and ends it if it hangs.
fn ask(file: &Path, verb: Option<&str>) -> Option<Output> {
    let mut command = Command::new(file);
    command
        .env_remove("CNI_PATH")
        .env_remove("CNI_COMMAND")
        .envs(verb.map(|verb| ("CNI_COMMAND", verb)));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .ok()?;
    // A plugin may exit without reading.
    let _ = write!(
        child.stdin.take()?,
        r#"{{"cniVersion":"{}"}}"#,
        Version::V1_0_0
    );
    if child.wait_timeout(PATIENCE).ok()?.is_none() {
        return child.kill().and_then(|()| child.wait()).ok().and(None);
    }
    child.wait_with_output().ok()
}
