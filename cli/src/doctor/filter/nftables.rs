//! Reads `nft --json list ruleset` into the rules that a packet is followed through.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use cleat_cni::{Cidr, Result, json};
use cleat_net::{Family, tool};
use serde_json::Value;

use super::iptables;
use super::ruleset::{
    Action, BaseChain, Condition, Hook, Rule, Syntax, Table, Test, parse_network,
};
use crate::output::shell_word;

/// A node without the `nft` program is taken to have no nftables firewall.
pub fn read() -> Result<Vec<Table>> {
    let Some(program) = tool::find("nft") else {
        return Ok(Vec::new());
    };
    let listing = tool::run(&program, &["--json", "--terse", "list", "ruleset"], "")?;
    let ruleset = json::parse(&listing)?;
    let Some(objects) = ruleset["nftables"].as_array() else {
        return Ok(Vec::new());
    };
    let mut tables = BTreeMap::new();
    for object in objects {
        let Some(item) = object.get("chain").or(object.get("rule")) else {
            continue;
        };
        let family_name = text(&item["family"]);
        let family = match family_name {
            "inet" => None,
            "ip" => Some(Family::V4),
            "ip6" => Some(Family::V6),
            _ => continue,
        };
        let table_name = text(&item["table"]);
        let table = tables
            .entry((family_name, table_name))
            .or_insert_with(|| Table::new(family, Syntax::Nftables));
        add_chain_or_rule(table, item);
    }
    Ok(tables.into_values().collect())
}

fn add_chain_or_rule(table: &mut Table, item: &Value) {
    let table_name = text(&item["table"]);
    // A rule names its chain under "chain", and a chain names itself under "name".
    let chain = text(item.get("chain").unwrap_or(&item["name"]));
    let chain_path = format!(
        "{} {} {}",
        text(&item["family"]),
        shell_word(table_name),
        shell_word(chain)
    );
    let rules = table.chains.entry(chain.into()).or_default();
    if let Some(statements) = item["expr"].as_array() {
        let description = format!(
            "the rule with handle {} in `nft -a list chain {chain_path}`",
            item["handle"]
        );
        rules.push(parse_rule(statements, description));
    }

    let hook = match text(&item["hook"]) {
        "input" => Hook::Input,
        "forward" => Hook::Forward,
        "output" => Hook::Output,
        _ => return,
    };
    // iptables-save shows the chains of iptables better than nft does.
    if table.family.is_some() && iptables::is_base_chain(table_name, chain) {
        return;
    }
    let drop_policy = if item["policy"] == "drop" {
        Some(format!(
            "the policy of the nftables chain {chain_path} is drop"
        ))
    } else {
        None
    };
    table.base_chains.push(BaseChain {
        name: chain.into(),
        hook,
        drop_policy,
        insert_command: format!("nft insert rule {chain_path}"),
    });
}

/// The string in a value. Any other value, or a missing one, gives the empty string.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn parse_rule(statements: &[Value], description: String) -> Rule {
    let mut conditions = Vec::new();
    let mut action = Action::Continue;
    for statement in statements {
        // A statement is an object with one key, which is its kind.
        let Some(object) = statement.as_object() else {
            continue;
        };
        let Some((kind, body)) = object.iter().next() else {
            continue;
        };
        match kind.as_str() {
            "match" => conditions.push(Condition {
                test: parse_test(body).unwrap_or(Test::Unknown),
                negated: body["op"] == "!=",
            }),
            "limit" => conditions.push(Condition {
                test: Test::Unknown,
                negated: false,
            }),
            "counter" | "log" | "mangle" => {}
            "accept" => action = Action::Accept,
            "drop" | "reject" => action = Action::Drop,
            "return" => action = Action::Return,
            "jump" => action = Action::Jump(text(&body["target"]).into()),
            "goto" => action = Action::Goto(text(&body["target"]).into()),
            _ => {
                action = Action::Unknown;
                break;
            }
        }
    }
    Rule {
        conditions,
        action,
        description,
    }
}

/// It is `None` for a comparison that is not understood.
fn parse_test(comparison: &Value) -> Option<Test> {
    let operator = text(&comparison["op"]);
    let left = &comparison["left"];
    let right = &comparison["right"];
    let is_named_set = text(right).starts_with('@');
    if is_named_set || !matches!(operator, "==" | "!=" | "in") {
        return None;
    }
    let values = alternatives(right);
    if let Some(header) = left.get("payload") {
        return parse_header_test(header, operator, values);
    }
    if left["ct"]["key"] == "state" {
        return includes(values, "new");
    }
    match text(&left["meta"]["key"]) {
        "l4proto" => includes(values, "udp"),
        "iifname" | "iif" => Some(Test::InLink(parse_names(values)?)),
        "oifname" | "oif" => Some(Test::OutLink(parse_names(values)?)),
        _ => None,
    }
}

fn parse_header_test(header: &Value, operator: &str, values: &[Value]) -> Option<Test> {
    let protocol = text(&header["protocol"]);
    let field = text(&header["field"]);
    match (protocol, field) {
        ("ip" | "ip6", "saddr") => Some(Test::Source(parse_networks(values)?)),
        ("ip" | "ip6", "daddr") => Some(Test::Destination(parse_networks(values)?)),
        ("ip", "protocol") | ("ip6", "nexthdr") => includes(values, "udp"),
        ("udp" | "th", "dport") => Some(Test::Port(parse_ports(values)?)),
        // A UDP packet fails a comparison of another protocol's header, even one with `!=`.
        // That operator negates the test, so there the test must pass.
        ("tcp" | "sctp" | "icmp" | "icmpv6", _) => Some(Test::Constant(operator == "!=")),
        _ => None,
    }
}

/// The right side of a comparison is an anonymous set, a list or a single value.
fn alternatives(right: &Value) -> &[Value] {
    if let Some(set) = right["set"].as_array() {
        return set;
    }
    if let Some(list) = right.as_array() {
        return list;
    }
    std::slice::from_ref(right)
}

/// The test of a protocol or a flow's state, for a packet that has the one named `actual`.
fn includes(values: &[Value], actual: &str) -> Option<Test> {
    let names = parse_names(values)?;
    Some(Test::Constant(names.iter().any(|name| name == actual)))
}

fn parse_names(values: &[Value]) -> Option<Vec<String>> {
    let mut names = Vec::new();
    for value in values {
        names.push(value.as_str()?.to_owned());
    }
    Some(names)
}

fn parse_networks(values: &[Value]) -> Option<Vec<Cidr>> {
    let mut networks = Vec::new();
    for value in values {
        let written = match value.get("prefix") {
            Some(prefix) => format!("{}/{}", text(&prefix["addr"]), prefix["len"]),
            None => text(value).to_owned(),
        };
        networks.push(parse_network(&written)?);
    }
    Some(networks)
}

fn parse_ports(values: &[Value]) -> Option<Vec<RangeInclusive<u16>>> {
    let mut ranges = Vec::new();
    for value in values {
        if let Some(range) = value.get("range") {
            let low = parse_port(&range[0])?;
            let high = parse_port(&range[1])?;
            ranges.push(low..=high);
        } else {
            let port = parse_port(value)?;
            ranges.push(port..=port);
        }
    }
    Some(ranges)
}

fn parse_port(value: &Value) -> Option<u16> {
    u16::try_from(value.as_u64()?).ok()
}
