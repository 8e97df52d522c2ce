//! Lists that a runtime cannot use, or passes over.

use std::path::Path;

use cleat_cni::{Code, Error, IoContext, Result, json};
use cleat_ipam::HostLocal;
use cleat_plugins::settings::{self, Settings};
use cleat_plugins::{Node, flannel};
use serde_json::Value;

use super::finding::new_pods;
use super::{Finding, Findings, Severity};
use crate::output::{listed, shell_word};
use crate::survey::{Network, Stage, Survey};

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    findings.extend(
        survey
            .rejected
            .iter()
            .map(|(file, error)| unparsable(file, error.message.clone())),
    );
    if survey.networks.is_empty() && survey.rejected.is_empty() && survey.saw_lists() {
        findings.push(no_list(survey));
    }
    if let Some(error) = Settings::for_node()
        .err()
        .filter(|_| std::fs::File::open(settings::FILE).is_ok())
    {
        findings.push(Finding {
            check: "settings",
            what: "The node's settings cannot be used, so every ADD fails".into(),
            evidence: error.message,
            affected: "every new pod".into(),
            remedy: format!("correct {}, or remove it", settings::FILE),
            ..Finding::default()
        });
    }
    for network in &survey.networks {
        let start = std::fs::read(&network.file).on("read", &network.file)?;
        findings.extend(
            objection(network, &start).map(|objection| unparsable(&network.file, objection)),
        );
        match survey.shadowing(network) {
            Some(first) => findings.push(shadowed(network, first)),
            None => findings.extend(
                network
                    .stages
                    .iter()
                    .find_map(|stage| refused(survey, network, stage)),
            ),
        }
    }
    Ok(())
}

fn unparsable(file: &Path, evidence: String) -> Finding<'static> {
    Finding {
        check: "list-syntax",
        what: format!("The runtime cannot parse {}", file.display()),
        evidence,
        affected: "new pods on its network; containerd then loads no list at all".into(),
        remedy: format!(
            "correct {} as the evidence says, or move it away",
            shell_word(file)
        ),
        ..Finding::default()
    }
}

/// What libcni refuses in a file that `cleat add` and the plugins would accept.
fn objection(network: &Network, bytes: &[u8]) -> Option<String> {
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Some(
            "a byte order mark at line 1 column 1; save the file as UTF-8 without one".into(),
        );
    }
    let (config, is_list) = (&network.config, network.file.extension()? == "conflist");
    match (is_list, json::get(config, "plugins")) {
        (true, None) => {
            return Some(
                "it has no \"plugins\"; wrap the plugin in that list, or name the file .conf"
                    .into(),
            );
        }
        (false, Some(_)) => {
            return Some("it has \"plugins\" but no \"type\"; name the file .conflist".into());
        }
        (false, None) => return None,
        (true, Some(_)) => {}
    }
    [
        "name",
        "plugins",
        "cniVersion",
        "cniVersions",
        "disableCheck",
    ]
    .into_iter()
    .find_map(|key| match config.get(key) {
        Some(Value::Null) => Some(format!("\"{key}\" is null; remove the key")),
        None if json::get(config, key).is_some() => Some(format!(
            "a list's own keys must be in the right case; write \"{key}\""
        )),
        _ => None,
    })
}

fn no_list(survey: &Survey) -> Finding<'static> {
    Finding {
        check: "no-list",
        // Nomad and podman can do without a file.
        severity: if survey.entries.is_empty() {
            Severity::Problem
        } else {
            Severity::Note
        },
        what: "The node has no network list".into(),
        evidence: format!(
            "no .conflist, .conf or .json file in {}",
            listed(survey.directories.iter().map(|it| it.display()))
        ),
        affected: "every new pod of containerd or CRI-O: the network is not ready".into(),
        remedy:
            "start the network's DaemonSet, which writes one; or name the directory with --conf-dir"
                .into(),
        ..Finding::default()
    }
}

fn shadowed(network: &Network, first: &Network) -> Finding<'static> {
    let (file, winner) = (network.file.display(), first.file.display());
    let rule = if first.list.name == network.list.name {
        format!(
            "both define the network {}, and the first by file name wins",
            first.list.name
        )
    } else {
        "containerd and CRI-O use only the first list by file name".into()
    };
    let spare = shell_word(format!("{file}.disabled"));
    Finding {
        check: "shadowed-list",
        what: format!("{winner} shadows {file}"),
        evidence: rule,
        affected: format!("new pods, which get the config in {winner}"),
        remedy: format!(
            "take away the one that is not meant, such as: mv {} {spare}",
            shell_word(&network.file)
        ),
        ..Finding::default()
    }
}

fn refused(survey: &Survey, network: &Network, stage: &Stage) -> Option<Finding<'static>> {
    let (error, file) = (
        readiness(&survey.node, stage).err()?,
        network.file.display(),
    );
    let (check, what, remedy) = match error.code {
        Code::IO => return survey.look("whether the plugins are ready", Err(error)),
        Code::NOT_READY | Code::TRY_AGAIN => (
            "not-ready",
            "is not ready",
            "do as the evidence says".into(),
        ),
        _ => (
            "list-config",
            "refuses its config",
            format!("correct {} in {file} as the evidence says", stage.key),
        ),
    };
    Some(Finding {
        check,
        what: format!("The plugin {} of {file} {what}", stage.name),
        evidence: error.message,
        affected: new_pods(network),
        remedy,
        ..Finding::default()
    })
}

/// Asks a plugin of the suite what STATUS would, but of itself alone: its delegates have stages of their own.
fn readiness(node: &Node, stage: &Stage) -> Result<(), Error> {
    // Another vendor's plugin may change the config before it calls one of ours.
    let as_listed = stage
        .caller
        .as_deref()
        .is_none_or(|caller| cleat_plugins::plugin(caller).is_some());
    let Some(plugin) = cleat_plugins::plugin(&stage.name).filter(|_| as_listed) else {
        return Ok(());
    };
    let mut call = stage.call.clone();
    Settings::default()
        .under(json::get(&call.config, settings::CONFIG_KEY))
        .map_err(|it| it.within(settings::CONFIG_KEY))?;
    match (plugin.name, call.config.as_object_mut()) {
        ("flannel", _) => return flannel::delegated_config(&call).map(drop),
        ("host-local", _) => return HostLocal::read_ahead(&call).map(drop),
        ("bridge" | "ptp", Some(config)) => json::set(config, "ipam", Value::Null),
        _ => {}
    }
    (plugin.status)(node, &call)
}
