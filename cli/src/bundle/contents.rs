//! The files of a bundle.

use std::fs;

use cleat_net::tool;
use serde_json::{Value, json};

use super::redaction::Redactor;
use crate::firewall::Syntax;
use crate::rerun;
use crate::survey::{Places, Survey};

/// Each with the name of its file.
const OWN_COMMANDS: [(&str, &[&str]); 4] = [
    ("version.txt", &["--version"]),
    ("ls.json", &["ls", "--json"]),
    ("log.json", &["log", "--json", "-n", "2000"]),
    ("metrics.txt", &["metrics"]),
];

const TOOLS: [(&str, &str, &[&str]); 7] = [
    ("links.txt", "ip", &["-details", "address", "show"]),
    ("routes.txt", "ip", &["route", "show", "table", "all"]),
    ("routing-rules-4.txt", "ip", &["-4", "rule", "show"]),
    ("routing-rules-6.txt", "ip", &["-6", "rule", "show"]),
    ("qdiscs.txt", "tc", &["qdisc", "show"]),
    ("nftables.txt", "nft", &["list", "ruleset"]),
    (
        "sysctls.txt",
        "sysctl",
        &[
            "-a",
            "-r",
            r"^net\.(bridge\.|.*(forward|rp_filter|accept_ra|route_localnet|conntrack_(count|max)))",
        ],
    ),
];

/// The name and the text of each. What cannot be had is a file that says why.
pub fn gather(survey: &Survey, places: &Places, report: &Value) -> Vec<(String, String)> {
    let mut redactor = Redactor::default();
    let mut networks = Vec::new();
    for network in survey.all_networks() {
        let plugins = network.list.plugins.iter().map(|plugin| json!(plugin));
        networks.push(json!({
            "file": network.list_file(),
            "list": redactor.config(&network.config),
            "plugins": redactor.config(&plugins.collect()),
        }));
    }
    // The secrets of lists that are no longer in use may be in the log.
    for cached in survey.node.cache().iter() {
        redactor.config(&cached.list().unwrap_or_default());
    }

    let kernel = fs::read_to_string("/proc/version").unwrap_or_else(|error| error.to_string());
    let mut files = vec![
        ("doctor.json".into(), format!("{report:#}\n")),
        ("networks.json".into(), format!("{:#}\n", json!(networks))),
        ("kernel.txt".into(), kernel),
        ("iptables.txt".into(), iptables_rules(survey)),
    ];
    for (name, arguments) in OWN_COMMANDS {
        let text = match rerun::command(places).args(arguments).output() {
            Ok(output) if output.status.success() => String::from_utf8_lossy(&output.stdout).into(),
            Ok(output) => String::from_utf8_lossy(&output.stderr).into(),
            Err(error) => error.to_string(),
        };
        files.push((name.into(), text));
    }
    for (name, program, arguments) in TOOLS {
        let text = match tool::find(program) {
            Some(program) => tool::run(&program, arguments, "").unwrap_or_else(|it| it.to_string()),
            None => format!("the node has no {program}\n"),
        };
        files.push((name.into(), text));
    }
    for (_, text) in &mut files {
        *text = redactor.text(text);
    }
    files
}

fn iptables_rules(survey: &Survey) -> String {
    let firewall = match survey.firewall() {
        Ok(firewall) => firewall,
        Err(error) => return error.message,
    };
    let mut text = String::new();
    for table in firewall
        .tables
        .iter()
        .filter(|it| it.syntax == Syntax::Iptables)
    {
        text += &format!("# {}\n", table.title);
        for chain in table.base_chains.iter().filter(|it| it.drops_by_default) {
            text += &format!("-P {} DROP\n", chain.name);
        }
        let mut chains: Vec<&String> = table.chains.keys().collect();
        chains.sort();
        for rule in chains.into_iter().flat_map(|chain| table.rules_of(chain)) {
            text += &format!("-A {}\n", rule.line);
        }
    }
    text
}
