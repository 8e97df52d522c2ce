//! Reads `iptables-save` into the rules that a packet is followed through.

use std::collections::HashMap;

use cleat_cni::Result;
use cleat_net::Family;
use cleat_net::iptables::{Flavour, flavours_with_chain};
use cleat_net::nft::Nft;
use cleat_plugins::rules::iptables::program;

use super::{Action, Base, Hook, Rule, Table, Test, network};

pub const TABLES: [&str; 3] = ["raw", "mangle", "filter"];

pub const HOOKS: [(&str, Hook); 4] = [
    ("PREROUTING", Hook::Input),
    ("INPUT", Hook::Input),
    ("FORWARD", Hook::Forward),
    ("OUTPUT", Hook::Output),
];

pub(super) fn read(nft: &Nft) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    for family in Family::BOTH {
        for (flavour, suffix) in [(Flavour::Nft, "nft"), (Flavour::Legacy, "legacy")] {
            // Reading a table that is not in use would load it. A native nftables table may have the same name.
            let is_in_use = |name: &&str| {
                let has = |(chain, _): &(&str, Hook)| {
                    flavours_with_chain(nft, family, name, chain)
                        .is_ok_and(|it| it.contains(&flavour))
                };
                flavour.has_table(nft, family, name)
                    && (flavour == Flavour::Legacy || HOOKS.iter().any(has))
            };
            for name in TABLES.into_iter().filter(is_in_use) {
                let saved = program(family, Some(flavour))?.read(name)?;
                let command = format!("{}-{suffix}", family.pick("iptables", "ip6tables"));
                tables.push(table(
                    &command,
                    name,
                    family,
                    saved.chains(),
                    saved.saved(),
                    |chain| saved.drops_by_default(chain),
                ));
            }
        }
    }
    Ok(tables)
}

/// Each of `rules` is a line of `iptables-save`, without `-A `.
pub(super) fn table<'a>(
    command: &str,
    name: &str,
    family: Family,
    chains: impl Iterator<Item = &'a str>,
    rules: impl Iterator<Item = &'a str>,
    drops_by_default: impl Fn(&str) -> bool,
) -> Table {
    let command = if name == "filter" {
        command.into()
    } else {
        format!("{command} -t {name}")
    };
    let mut chains: HashMap<String, Vec<Rule>> =
        chains.map(|chain| (chain.into(), Vec::new())).collect();
    for line in rules {
        let words = words(line);
        let Some((chain, options)) = words.split_first() else {
            continue;
        };
        let (tests, action) = rule(options, |target| chains.contains_key(target));
        let text = format!("the rule `{command} -A {line}`");
        chains.entry((*chain).into()).or_default().push(Rule {
            tests,
            action,
            text,
        });
    }
    let bases = HOOKS
        .into_iter()
        .filter(|(chain, _)| chains.contains_key(*chain))
        .map(|(chain, hook)| Base {
            chain: chain.into(),
            hook,
            drop_policy: drops_by_default(chain)
                .then(|| format!("the policy of {chain} in {command} is DROP")),
            insert: format!("{command} -I {chain}"),
        });
    Table {
        family: Some(family),
        is_iptables: true,
        bases: bases.collect(),
        chains,
    }
}

/// Splits at the spaces outside quotes.
fn words(line: &str) -> Vec<&str> {
    let (mut quoted, mut escaped) = (false, false);
    let separates = |c: char| {
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        c == ' ' && !quoted
    };
    line.split(separates).collect()
}

fn rule(words: &[&str], is_chain: impl Fn(&str) -> bool) -> (Vec<(Test, bool)>, Action) {
    let (mut tests, mut negated, mut words) = (Vec::new(), false, words.iter().copied().peekable());
    while let Some(option) = words.next() {
        let value = words
            .next_if(|word| option != "!" && !word.starts_with(['-', '!']))
            .unwrap_or_default();
        let action = match (option, value) {
            ("!" | "-m" | "--comment", _) => None,
            ("-j", "ACCEPT") => Some(Action::Accept),
            ("-j", "DROP" | "REJECT") => Some(Action::Drop),
            ("-j", "RETURN") => Some(Action::Return),
            ("-j", "MARK" | "CONNMARK") => Some(Action::Mark),
            ("-j", "LOG" | "NFLOG" | "TCPMSS" | "CT" | "NOTRACK" | "CHECKSUM") => {
                Some(Action::Continue)
            }
            ("-j", chain) if is_chain(chain) => Some(Action::Jump(chain.into())),
            ("-g", chain) => Some(Action::Goto(chain.into())),
            ("-j", _) => Some(Action::Unknown),
            _ => {
                tests.push((test(option, value).unwrap_or(Test::Unknown), negated));
                None
            }
        };
        if let Some(action) = action {
            return (tests, action);
        }
        negated = option == "!";
    }
    (tests, Action::Continue)
}

fn test(option: &str, value: &str) -> Option<Test> {
    let ports = |range: &str| {
        let (low, high) = range.split_once(':').unwrap_or((range, range));
        Some(low.parse().ok()?..=high.parse().ok()?)
    };
    Some(match option {
        "-s" => Test::Source(vec![network(value)?]),
        "-d" => Test::Destination(vec![network(value)?]),
        "-i" => Test::From(vec![value.replace('+', "*")]),
        "-o" => Test::To(vec![value.replace('+', "*")]),
        "-p" => Test::Settled(matches!(value, "udp" | "17" | "all")),
        "--dport" | "--dports" => Test::Port(value.split(',').map(ports).collect::<Option<_>>()?),
        "--ctstate" | "--state" => Test::Settled(value.split(',').any(|state| state == "NEW")),
        "--mark" if value.split('/').next() != Some("0x0") => Test::Marked,
        _ => return None,
    })
}
