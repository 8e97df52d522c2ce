//! Reads `nft --json list ruleset` into the rules that a packet is followed through.

use std::collections::BTreeMap;

use cleat_cni::{Result, json};
use cleat_net::{Family, tool};
use serde_json::Value;

use super::{Action, Base, Hook, Rule, Table, Test, iptables, network};
use crate::output::shell_word;

/// A node without the `nft` program is taken to have no such firewall.
pub(super) fn read() -> Result<Vec<Table>> {
    let Some(program) = tool::find("nft") else {
        return Ok(Vec::new());
    };
    let ruleset = json::parse(&tool::run(
        &program,
        &["--json", "--terse", "list", "ruleset"],
        "",
    )?)?;
    let mut tables: BTreeMap<(&str, &str), Table> = BTreeMap::new();
    for object in ruleset["nftables"].as_array().into_iter().flatten() {
        let Some(item) = object.get("chain").or(object.get("rule")) else {
            continue;
        };
        let (kind, name) = (word(&item["family"]), word(&item["table"]));
        let family = match kind {
            "inet" => None,
            "ip" => Some(Family::V4),
            "ip6" => Some(Family::V6),
            _ => continue,
        };
        let fresh = || Table {
            family,
            is_iptables: false,
            chains: Default::default(),
            bases: Vec::new(),
        };
        let table = tables.entry((kind, name)).or_insert_with(fresh);
        let chain = word(item.get("chain").unwrap_or(&item["name"]));
        let place = format!("{kind} {} {}", shell_word(name), shell_word(chain));
        let rules = table.chains.entry(chain.into()).or_default();
        rules.extend(item["expr"].as_array().map(|it| {
            rule(
                it,
                format!(
                    "the rule with handle {} in `nft -a list chain {place}`",
                    item["handle"]
                ),
            )
        }));
        // iptables reads its own chains better.
        let is_iptables = family.is_some()
            && iptables::TABLES.contains(&name)
            && iptables::HOOKS.iter().any(|(it, _)| *it == chain);
        let hooks = [
            ("input", Hook::Input),
            ("forward", Hook::Forward),
            ("output", Hook::Output),
        ];
        table.bases.extend(
            hooks
                .into_iter()
                .filter(|(hook, _)| item["hook"] == *hook && !is_iptables)
                .map(|(_, hook)| Base {
                    chain: chain.into(),
                    hook,
                    drop_policy: (item["policy"] == "drop")
                        .then(|| format!("the policy of the nftables chain {place} is drop")),
                    insert: format!("nft insert rule {place}"),
                }),
        );
    }
    Ok(tables.into_values().collect())
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn rule(statements: &[Value], text: String) -> Rule {
    let (mut tests, mut action) = (Vec::new(), Action::Continue);
    for (kind, body) in statements
        .iter()
        .filter_map(|statement| statement.as_object()?.iter().next())
    {
        match kind.as_str() {
            "match" => tests.push((test(body).unwrap_or(Test::Unknown), body["op"] == "!=")),
            "limit" => tests.push((Test::Unknown, false)),
            "counter" | "log" | "mangle" => {}
            "accept" => action = Action::Accept,
            "drop" | "reject" => action = Action::Drop,
            "return" => action = Action::Return,
            "jump" => action = Action::Jump(word(&body["target"]).into()),
            "goto" => action = Action::Goto(word(&body["target"]).into()),
            _ => {
                return Rule {
                    tests,
                    action: Action::Unknown,
                    text,
                };
            }
        }
    }
    Rule {
        tests,
        action,
        text,
    }
}

fn test(comparison: &Value) -> Option<Test> {
    let (left, right) = (&comparison["left"], &comparison["right"]);
    let values = right["set"]
        .as_array()
        .or(right.as_array())
        .map_or(std::slice::from_ref(right), Vec::as_slice);
    if !matches!(word(&comparison["op"]), "==" | "!=" | "in") || word(right).starts_with('@') {
        return None;
    }
    let networks = || {
        let cidr = |value: &Value| {
            network(&value.get("prefix").map_or(word(value).into(), |it| {
                format!("{}/{}", word(&it["addr"]), it["len"])
            }))
        };
        values.iter().map(cidr).collect::<Option<Vec<_>>>()
    };
    let ports = |value: &Value| {
        let port = |value: &Value| u16::try_from(value.as_u64()?).ok();
        let (low, high) = value
            .get("range")
            .map_or((value, value), |range| (&range[0], &range[1]));
        Some(port(low)?..=port(high)?)
    };
    let names = || {
        values
            .iter()
            .map(|value| value.as_str().map(String::from))
            .collect::<Option<Vec<_>>>()
    };
    let includes = |wanted: &str| Some(Test::Settled(names()?.iter().any(|name| name == wanted)));
    let header = &left["payload"];
    match (
        word(&header["protocol"]),
        word(&header["field"]),
        word(&left["meta"]["key"]),
        word(&left["ct"]["key"]),
    ) {
        ("ip" | "ip6", "saddr", ..) => networks().map(Test::Source),
        ("ip" | "ip6", "daddr", ..) => networks().map(Test::Destination),
        ("ip", "protocol", ..) | ("ip6", "nexthdr", ..) | (_, _, "l4proto", _) => includes("udp"),
        ("udp" | "th", "dport", ..) => values
            .iter()
            .map(ports)
            .collect::<Option<_>>()
            .map(Test::Port),
        // Another protocol's header fails the comparison, whichever way that goes.
        ("tcp" | "sctp" | "icmp" | "icmpv6", ..) => Some(Test::Settled(comparison["op"] == "!=")),
        (_, _, "iifname" | "iif", _) => names().map(Test::From),
        (_, _, "oifname" | "oif", _) => names().map(Test::To),
        (.., "state") => includes("new"),
        _ => None,
    }
}
