//! Plugin files that are missing, broken, foreign or too old.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cleat_cni::{IoContext, Result, exec, text};
use cleat_engine::node::this_build;
use cleat_plugins::{TABLE, files};

use super::affected::new_pods;
use super::finding::{Finding, Findings};
use super::plugin_file::{self, THIS_RELEASE};
use super::typo;
use crate::output::{listed, shell_word};
use crate::survey::{Network, Stage, Survey};

const DEFAULT_DIRECTORY: &str = "/opt/cni/bin";
const PERMISSION_BITS: u32 = 0o777;
const EXECUTE_BITS: u32 = 0o111;

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    for network in survey.in_effect() {
        let mut foreign_files = Vec::new();
        for stage in &network.stages {
            let Some(file) = exec::find(&stage.name, &network.plugin_path) else {
                if !runs_inside_caller(network, stage) {
                    findings.push(missing(survey, network, stage)?);
                }
                continue;
            };
            if let Some(finding) = unfit(network, stage, &file)? {
                findings.push(finding);
            } else if stage.plugin.is_some() && plugin_file::cleat_release(&file).is_none() {
                foreign_files.push(file);
            }
        }
        if let Some(finding) = foreign(network, &foreign_files) {
            findings.push(finding);
        }
    }
    Ok(())
}

/// Whether Cleat has a plugin of this name.
fn is_in_suite(name: &str) -> bool {
    cleat_plugins::find(name).is_some()
}

/// Whether the stage needs no file, because one of Cleat's plugins runs it in its own process.
fn runs_inside_caller(network: &Network, stage: &Stage) -> bool {
    let Some(caller) = network.caller_of(stage) else {
        return false;
    };
    if !is_in_suite(&stage.name) || caller.plugin.is_none() {
        return false;
    }
    match exec::find(&caller.name, &network.plugin_path) {
        Some(file) => plugin_file::cleat_release(&file).is_some(),
        // The caller's own stage answers for its missing file.
        None => true,
    }
}

fn install_command(directory: Option<&Path>) -> String {
    let directory = directory.unwrap_or(Path::new(DEFAULT_DIRECTORY));
    format!("cleat install {}", shell_word(directory))
}

/// The command that puts this build in place of a plugin's file. `cleat install` writes only the
/// usual names.
fn replace_command(file: &Path) -> String {
    if is_in_suite(&file.file_name().unwrap_or_default().to_string_lossy()) {
        install_command(file.parent())
    } else {
        format!("install \"$(command -v cleat)\" {}", shell_word(file))
    }
}

/// Reports the files that have the name of a plugin of the suite, and are another vendor's.
fn foreign(network: &Network, files: &[PathBuf]) -> Option<Finding<'static>> {
    let first = files.first()?;
    let banner = exec::banner(first).unwrap_or_default();
    let paths = listed(files.iter().map(|file| file.display()));
    Some(Finding {
        check: "foreign-plugin",
        what: format!("Not Cleat's: {paths}"),
        evidence: format!("{} calls itself {}", first.display(), text::quoted(&banner)),
        affected: format!(
            "{}, for which Cleat's guarantees do not hold",
            new_pods(network)
        ),
        remedy: replace_command(first),
        ..Finding::default()
    })
}

fn missing<'a>(survey: &'a Survey, network: &Network, stage: &'a Stage) -> Result<Finding<'a>> {
    let name = &stage.name;
    // A plugin is not known to be missing if one of the directories cannot be searched.
    for directory in &network.plugin_path {
        let any_plugin = directory.join("bridge");
        any_plugin.try_exists().on("look into", directory)?;
    }
    let directory = directory_for_plugins(network);
    let remedy = if is_in_suite(name) {
        install_command(directory.as_deref())
    } else if let Some(plugin) = cleat_plugins::for_file_name(name)
        && let Some(directory) = &directory
    {
        let command = replace_command(&directory.join(name));
        format!(
            "install it from its vendor or, if it is the {} plugin, run: {command}",
            plugin.name
        )
    } else if let Some(meant) = typo::meant(name, TABLE.iter().map(|plugin| plugin.name)) {
        format!("did you mean \"{meant}\"? If not, install the plugin from its vendor")
    } else {
        "install it from its vendor, or take it out of the list".into()
    };
    let searched = listed(network.plugin_path.iter().map(|path| path.display()));
    let mut finding = Finding {
        check: "missing-plugin",
        what: format!("The plugin {} is missing", text::quoted(name)),
        evidence: format!(
            "{} of {} needs it, and it is not in {searched}",
            stage.key,
            stage.file.display()
        ),
        affected: format!("{}; DEL fails too", new_pods(network)),
        remedy,
        ..Finding::default()
    };
    for directory in &network.plugin_path {
        let file = directory.join(name);
        if files::is_dangling_link(&file) {
            finding.evidence += &format!("; {} is a link to nothing", file.display());
        }
    }
    if let Some(directory) = directory
        && directory.is_dir()
        && is_in_suite(name)
    {
        let restore = move || files::restore(&survey.node, &directory, name);
        finding.repair = Some(Box::new(restore));
    }
    Ok(finding)
}

/// Where a missing plugin belongs: beside the list's other plugins, or else first on the path.
fn directory_for_plugins(network: &Network) -> Option<PathBuf> {
    let mut stages = network.stages.iter();
    let sibling = stages.find_map(|stage| exec::find(&stage.name, &network.plugin_path));
    if let Some(sibling) = sibling
        && let Some(directory) = sibling.parent()
    {
        return Some(directory.to_owned());
    }
    network.plugin_path.first().cloned()
}

/// Reports a file that is there, but cannot serve the list.
fn unfit(network: &Network, stage: &Stage, file: &Path) -> Result<Option<Finding<'static>>> {
    let path = file.display();
    let mode = file.metadata().on("read", file)?.permissions().mode() & PERMISSION_BITS;
    if mode & EXECUTE_BITS == 0 {
        return Ok(Some(Finding {
            check: "broken-plugin",
            what: format!("The plugin {path} cannot be run"),
            evidence: format!("its mode is {mode:o}"),
            affected: new_pods(network),
            remedy: format!("chmod 755 {}", shell_word(file)),
            ..Finding::default()
        }));
    }
    // A file that this user cannot read is not judged.
    File::open(file).on("read", file)?;
    if this_build::is_copy(file) {
        return Ok(None);
    }
    Ok(needs_replacing(network, stage, file))
}

/// Runs a file that is not this build, and reports it if it does not answer or is too old.
fn needs_replacing(network: &Network, stage: &Stage, file: &Path) -> Option<Finding<'static>> {
    let path = file.display();
    let remedy = if stage.plugin.is_some() {
        replace_command(file)
    } else {
        "install a newer release from its vendor".into()
    };
    let advice = Finding {
        affected: new_pods(network),
        remedy,
        ..Finding::default()
    };
    let Some(supported) = plugin_file::supported_versions(file) else {
        return Some(Finding {
            check: "broken-plugin",
            what: format!("The plugin {path} does not work"),
            evidence: "it gives no answer to VERSION".into(),
            ..advice
        });
    };
    let needed = network.list.version;
    if !supported.iter().any(|version| version == needed.as_str()) {
        return Some(Finding {
            check: "old-plugin",
            what: format!("The plugin {path} is too old for its list"),
            evidence: format!(
                "{} has cniVersion {needed}, and it speaks {}",
                network.place(),
                supported.join(", ")
            ),
            ..advice
        });
    }
    if stage.plugin.is_some()
        && let Some(release) = plugin_file::cleat_release(file)
        && release_numbers(&release) < release_numbers(THIS_RELEASE)
    {
        return Some(Finding {
            check: "old-plugin",
            what: format!("The plugin {path} is from an older Cleat"),
            evidence: format!("it is {release}, and this command is {THIS_RELEASE}"),
            ..advice
        });
    }
    None
}

/// The parts of a release such as `0.1.0`, for comparing. A part that is no number counts as zero.
fn release_numbers(release: &str) -> Vec<u64> {
    let parts = release.split('.');
    parts.map(|part| part.parse().unwrap_or(0)).collect()
}
