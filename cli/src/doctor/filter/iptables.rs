//! Reads `iptables-save` into the rules that a packet is followed through.

use std::ops::RangeInclusive;

use cleat_cni::Result;
use cleat_engine::rules::iptables::program;
use cleat_net::Family;
use cleat_net::iptables::{Flavour, flavours_with_chain};
use cleat_net::nft::Nft;

use super::ruleset::{
    Action, BaseChain, Condition, Hook, Rule, Syntax, Table, Test, parse_network,
};

/// The tables in which a packet can be dropped.
const TABLES: [&str; 3] = ["raw", "mangle", "filter"];

const BASE_CHAINS: [(&str, Hook); 4] = [
    ("PREROUTING", Hook::Input),
    ("INPUT", Hook::Input),
    ("FORWARD", Hook::Forward),
    ("OUTPUT", Hook::Output),
];

/// Whether this module reads the base chain of these names.
pub fn is_base_chain(table: &str, chain: &str) -> bool {
    TABLES.contains(&table) && BASE_CHAINS.iter().any(|(name, _)| *name == chain)
}

pub fn read(nft: &Nft) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    for family in Family::BOTH {
        for flavour in [Flavour::Nft, Flavour::Legacy] {
            for name in TABLES {
                // Reading a table that is not in use would load it.
                if is_in_use(nft, family, flavour, name) {
                    tables.push(read_table(family, flavour, name)?);
                }
            }
        }
    }
    Ok(tables)
}

fn is_in_use(nft: &Nft, family: Family, flavour: Flavour, table: &'static str) -> bool {
    if !flavour.has_table(nft, family, table) {
        return false;
    }
    if flavour == Flavour::Legacy {
        return true;
    }
    // A native nftables table may have the same name, but it has none of iptables' base chains.
    for (chain, _) in BASE_CHAINS {
        if let Ok(flavours) = flavours_with_chain(nft, family, table, chain)
            && flavours.contains(&flavour)
        {
            return true;
        }
    }
    false
}

fn read_table(family: Family, flavour: Flavour, name: &'static str) -> Result<Table> {
    let listing = program(family, Some(flavour))?.read(name)?;
    let mut dropping_chains: Vec<&str> = listing.chains().collect();
    dropping_chains.retain(|chain| listing.drops_by_default(chain));
    let saved = SavedTable {
        command: command_for(family, flavour, name),
        family,
        chains: listing.chains().collect(),
        dropping_chains,
        rules: listing.saved().collect(),
    };
    Ok(saved.parse())
}

fn command_for(family: Family, flavour: Flavour, table: &str) -> String {
    let program = family.pick("iptables", "ip6tables");
    let suffix = match flavour {
        Flavour::Nft => "nft",
        Flavour::Legacy => "legacy",
    };
    if table == "filter" {
        return format!("{program}-{suffix}");
    }
    format!("{program}-{suffix} -t {table}")
}

/// One table, as `iptables-save` prints it.
pub struct SavedTable<'a> {
    /// How a command that changes the table begins, such as `iptables-nft -t raw`.
    pub command: String,
    pub family: Family,
    pub chains: Vec<&'a str>,
    /// The chains whose policy is DROP.
    pub dropping_chains: Vec<&'a str>,
    /// The lines that append a rule, each without its `-A `.
    pub rules: Vec<&'a str>,
}

impl SavedTable<'_> {
    pub fn parse(&self) -> Table {
        let command = &self.command;
        let mut table = Table::new(Some(self.family), Syntax::Iptables);
        for chain in &self.chains {
            table.chains.insert(chain.to_string(), Vec::new());
        }
        for line in &self.rules {
            let words = split_words(line);
            let Some((chain, options)) = words.split_first() else {
                continue;
            };
            let description = format!("the rule `{command} -A {line}`");
            let rule = parse_rule(options, &table, description);
            let rules = table.chains.entry(chain.to_string()).or_default();
            rules.push(rule);
        }
        for (chain, hook) in BASE_CHAINS {
            if !table.chains.contains_key(chain) {
                continue;
            }
            let drop_policy = if self.dropping_chains.contains(&chain) {
                Some(format!("the policy of {chain} in {command} is DROP"))
            } else {
                None
            };
            table.base_chains.push(BaseChain {
                name: chain.into(),
                hook,
                drop_policy,
                insert_command: format!("{command} -I {chain}"),
            });
        }
        table
    }
}

/// Splits a line at the spaces that are outside quotes.
fn split_words(line: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut word_start = 0;
    let mut in_quotes = false;
    let mut is_escaped = false;
    for (position, character) in line.char_indices() {
        if character == '"' && !is_escaped {
            in_quotes = !in_quotes;
        }
        if character == ' ' && !in_quotes {
            words.push(&line[word_start..position]);
            word_start = position + 1;
        }
        is_escaped = character == '\\' && !is_escaped;
    }
    words.push(&line[word_start..]);
    words
}

/// Reads a rule's options up to its target. The table tells which targets are chains.
fn parse_rule(words: &[&str], table: &Table, description: String) -> Rule {
    let mut conditions = Vec::new();
    let mut action = Action::Continue;
    let mut negated = false;
    let mut words = words.iter().copied().peekable();
    while let Some(option) = words.next() {
        if option == "!" {
            negated = true;
            continue;
        }
        let value = words
            .next_if(|word| !word.starts_with(['-', '!']))
            .unwrap_or_default();
        match option {
            "-j" => {
                action = parse_target(value, table);
                break;
            }
            "-g" => {
                action = Action::Goto(value.into());
                break;
            }
            "-m" | "--comment" => {}
            _ => conditions.push(Condition {
                test: parse_test(option, value).unwrap_or(Test::Unknown),
                negated,
            }),
        }
        negated = false;
    }
    Rule {
        conditions,
        action,
        description,
    }
}

fn parse_target(target: &str, table: &Table) -> Action {
    match target {
        "ACCEPT" => Action::Accept,
        "DROP" | "REJECT" => Action::Drop,
        "RETURN" => Action::Return,
        "MARK" | "CONNMARK" => Action::Mark,
        "LOG" | "NFLOG" | "TCPMSS" | "CT" | "NOTRACK" | "CHECKSUM" => Action::Continue,
        chain if table.chains.contains_key(chain) => Action::Jump(chain.into()),
        _ => Action::Unknown,
    }
}

/// It is `None` for an option or value that is not understood.
fn parse_test(option: &str, value: &str) -> Option<Test> {
    let test = match option {
        "-s" => Test::Source(vec![parse_network(value)?]),
        "-d" => Test::Destination(vec![parse_network(value)?]),
        "-i" => Test::InLink(vec![value.replace('+', "*")]),
        "-o" => Test::OutLink(vec![value.replace('+', "*")]),
        // 17 is the protocol number of UDP.
        "-p" => Test::Constant(matches!(value, "udp" | "17" | "all")),
        "--dport" | "--dports" => Test::Port(parse_ports(value)?),
        "--ctstate" | "--state" => Test::Constant(value.split(',').any(|state| state == "NEW")),
        "--mark" if !is_zero_mark(value) => Test::Marked,
        _ => return None,
    };
    Some(test)
}

/// Parses a list such as `53,1000:2000`.
fn parse_ports(list: &str) -> Option<Vec<RangeInclusive<u16>>> {
    let mut ranges = Vec::new();
    for item in list.split(',') {
        let (low, high) = item.split_once(':').unwrap_or((item, item));
        let low = low.parse().ok()?;
        let high = high.parse().ok()?;
        ranges.push(low..=high);
    }
    Some(ranges)
}

/// A mark is written as `value` or `value/mask`.
fn is_zero_mark(mark: &str) -> bool {
    mark == "0x0" || mark.starts_with("0x0/")
}
