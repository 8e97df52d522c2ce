//! Lists that a runtime cannot use, or passes over.

use std::fs::{self, File};
use std::path::Path;

use cleat_cni::{Code, Error, IoContext, Result, json};
use cleat_engine::Node;
use cleat_engine::attach::Ipam;
use cleat_engine::node::{Settings, settings};
use cleat_engine::plugin::Role;
use cleat_ipam::HostLocal;
use cleat_plugins::interface::flannel;
use serde_json::Value;

use super::affected::new_pods;
use super::finding::{Finding, Findings, Severity};
use crate::output::{listed, shell_word};
use crate::survey::{Network, Stage, Survey};

/// libcni reads these keys of a list only in this exact case, and refuses a null in them.
const STRICT_KEYS: [&str; 6] = [
    "name",
    "plugins",
    "cniVersion",
    "cniVersions",
    "disableCheck",
    "loadOnlyInlinedPlugins",
];

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    for (file, error) in &survey.rejected {
        findings.push(unparsable(file, error.message.clone()));
    }
    if survey.all_networks().next().is_none() && survey.rejected.is_empty() && survey.saw_lists() {
        findings.push(no_list(survey));
    }
    if let Some(finding) = unusable_settings() {
        findings.push(finding);
    }
    for (network, shadow) in survey.lists_and_shadows() {
        if let Some(objection) = encoding_objection(&network.file)? {
            findings.push(unparsable(&network.file, objection));
        } else if let Some(objection) = libcni_objection(network) {
            findings.push(unparsable(&network.file, objection));
        }
        for file in &network.list.plugin_files {
            if let Some(objection) = encoding_objection(file)? {
                findings.push(unparsable(file, objection));
            }
        }
        if let Some(first) = shadow {
            findings.push(shadowed(network, first));
        } else if let Some(finding) = first_refusal(survey, network) {
            findings.push(finding);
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

fn no_list(survey: &Survey) -> Finding<'static> {
    // Nomad and podman can attach pods without a file.
    let severity = if survey.entries.is_empty() {
        Severity::Problem
    } else {
        Severity::Note
    };
    let directories = listed(survey.directories.iter().map(|path| path.display()));
    Finding {
        check: "no-list",
        severity,
        what: "The node has no network list".into(),
        evidence: format!("no .conflist, .conf or .json file in {directories}"),
        affected: "every new pod of containerd or CRI-O: the network is not ready".into(),
        remedy: "start the network's DaemonSet, which writes one; \
                 or name the directory with --conf-dir"
            .into(),
        ..Finding::default()
    }
}

fn unusable_settings() -> Option<Finding<'static>> {
    let Err(error) = Settings::for_node() else {
        return None;
    };
    // A file that this user cannot open may still be good.
    if File::open(settings::FILE).is_err() {
        return None;
    }
    Some(Finding {
        check: "settings",
        what: "The node's settings cannot be used, so every ADD fails".into(),
        evidence: error.message,
        affected: "every new pod".into(),
        remedy: format!("correct {}, or remove it", settings::FILE),
        ..Finding::default()
    })
}

/// libcni reads only UTF-8, with no byte order mark.
fn encoding_objection(file: &Path) -> Result<Option<String>> {
    let contents = fs::read(file).on("read", file)?;
    if contents.trim_ascii_start().starts_with(b"{") {
        return Ok(None);
    }
    let objection = "a byte order mark at line 1 column 1; save the file as UTF-8 without one";
    Ok(Some(objection.into()))
}

/// Why libcni refuses a list that `cleat add` and the plugins would accept.
fn libcni_objection(network: &Network) -> Option<String> {
    let is_conflist = network.file.extension()? == "conflist";
    let has_plugins = json::get(&network.config, "plugins").is_some();
    if is_conflist && !has_plugins && network.list.plugin_files.is_empty() {
        return Some(
            "it has no \"plugins\"; wrap the plugin in that list, or name the file .conf".into(),
        );
    }
    if !is_conflist && has_plugins {
        return Some("it has \"plugins\" but no \"type\"; name the file .conflist".into());
    }
    if is_conflist {
        return strict_key_objection(&network.config);
    }
    None
}

fn strict_key_objection(list: &Value) -> Option<String> {
    for key in STRICT_KEYS {
        let in_exact_case = list.get(key);
        let in_any_case = json::get(list, key);
        if in_exact_case == Some(&Value::Null) {
            return Some(format!("\"{key}\" is null; remove the key"));
        }
        if in_exact_case.is_none() && in_any_case.is_some() {
            return Some(format!(
                "a list's own keys must be in the right case; write \"{key}\""
            ));
        }
    }
    None
}

/// The runtime takes the list `first` in place of `network`.
fn shadowed(network: &Network, first: &Network) -> Finding<'static> {
    let file = network.file.display();
    let winner = first.file.display();
    let evidence = if first.list.name == network.list.name {
        format!(
            "both define the network {}, and the first by file name wins",
            first.list.name
        )
    } else {
        "containerd and CRI-O use only the first list by file name".into()
    };
    Finding {
        check: "shadowed-list",
        what: format!("{winner} shadows {file}"),
        evidence,
        affected: format!("new pods, which get the config in {winner}"),
        remedy: format!(
            "take away the one that is not meant, such as: mv {} {}",
            shell_word(&network.file),
            shell_word(format!("{file}.disabled"))
        ),
        ..Finding::default()
    }
}

/// Reports the first plugin of the list that is not ready, or that refuses its config.
fn first_refusal(survey: &Survey, network: &Network) -> Option<Finding<'static>> {
    for stage in &network.stages {
        let file = stage.file.display();
        let Err(error) = ask_status(&survey.node, network, stage) else {
            continue;
        };
        match error.code {
            Code::IO => {
                survey.look::<()>("whether the plugins are ready", Err(error));
            }
            Code::NOT_READY | Code::TRY_AGAIN => {
                return Some(Finding {
                    check: "not-ready",
                    what: format!("The plugin {} of {file} is not ready", stage.name),
                    evidence: error.message,
                    affected: new_pods(network),
                    remedy: "do as the evidence says".into(),
                    ..Finding::default()
                });
            }
            _ => {
                return Some(Finding {
                    check: "list-config",
                    what: format!("The plugin {} of {file} refuses its config", stage.name),
                    evidence: error.message,
                    affected: new_pods(network),
                    remedy: format!("correct {} in {file} as the evidence says", stage.key),
                    ..Finding::default()
                });
            }
        }
    }
    None
}

/// Does what STATUS would for one plugin of the suite. Its delegates are left out, because they
/// have stages of their own.
fn ask_status(node: &Node, network: &Network, stage: &Stage) -> Result<()> {
    let Some(plugin) = stage.plugin else {
        return Ok(());
    };
    // Another vendor's plugin may change the config before it calls one of ours.
    if let Some(caller) = network.caller_of(stage)
        && caller.plugin.is_none()
    {
        return Ok(());
    }
    let mut call = stage.call.clone();
    if let Some(keys) = json::get(&call.config, settings::CONFIG_KEY) {
        let overridden = Settings::default().overridden_by(keys);
        overridden.map_err(|error| error.within(settings::CONFIG_KEY))?;
    }
    let engine = cleat_plugins::engine(node);
    let caller = network.caller_of(stage);
    let is_run_by_flannel = caller.is_some_and(|caller| caller.plugin_name() == "flannel");
    match plugin.name {
        "flannel" if is_run_by_flannel => {
            let problem = "flannel cannot be its own delegate; name another, such as \"bridge\"";
            return Err(Error::config("delegate.type", problem));
        }
        "flannel" => {
            flannel::delegated_config(&call)?;
        }
        _ if matches!(plugin.role, Role::LeaseStore) => {
            HostLocal::read_ahead(&call)?;
        }
        _ if matches!(plugin.role, Role::Interface(_)) => {
            Ipam::check_type(engine, &call)?;
            if let Some(config) = call.config.as_object_mut() {
                json::set(config, "ipam", Value::Null);
            }
            (plugin.status)(engine, &call)?;
        }
        _ => (plugin.status)(engine, &call)?,
    }
    Ok(())
}
