//! The node's iptables, legacy or nft: one `iptables-save` to read a table, one `iptables-restore` to change it.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use crate::nft::{Nft, Table, TableFamily};
use crate::xtables::LegacyTable;
use crate::{Family, octets, tool};

const BUILT_IN: [&str; 5] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];

/// Which of the kernel's two rule stores a build of iptables writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    Legacy,
    Nft,
}

impl Flavour {
    /// Whether this store has the table in this namespace.
    pub fn has_table(self, nft: &Nft, family: Family, table: &str) -> bool {
        match self {
            Flavour::Legacy => LegacyTable::is_loaded(family, table),
            Flavour::Nft => nft
                .has_table(Table {
                    family: TableFamily::Ip(family),
                    name: table,
                })
                .unwrap_or(false),
        }
    }
}

/// The stores that hold `chain`, found without running anything.
pub fn flavours_with_chain(
    nft: &Nft,
    family: Family,
    table: &str,
    chain: &str,
) -> io::Result<Vec<Flavour>> {
    let in_nft = nft.has_chain(
        Table {
            family: TableFamily::Ip(family),
            name: table,
        },
        chain,
    )?;
    let in_legacy = LegacyTable::read(family, table)?
        .is_some_and(|table| table.mentions(format!("{chain}\0").as_bytes()));
    Ok(flavours(in_nft, in_legacy))
}

/// The stores in which `chain` may have a rule about one of the addresses, found without running anything.
pub fn flavours_naming(
    nft: &Nft,
    family: Family,
    table: &str,
    chain: &str,
    addresses: &[IpAddr],
) -> io::Result<Vec<Flavour>> {
    let wanted: Vec<Vec<u8>> = addresses.iter().map(|ip| octets(*ip)).collect();
    let rules = nft.rules(
        Table {
            family: TableFamily::Ip(family),
            name: table,
        },
        Some(chain),
    )?;
    let in_nft = rules
        .iter()
        .flat_map(|rule| &rule.constants)
        .any(|constant| wanted.contains(constant));
    let legacy = LegacyTable::read(family, table)?.filter(|table| table.mentions(chain.as_bytes()));
    Ok(flavours(
        in_nft,
        legacy.is_some_and(|table| wanted.iter().any(|address| table.mentions(address))),
    ))
}

fn flavours(in_nft: bool, in_legacy: bool) -> Vec<Flavour> {
    in_nft
        .then_some(Flavour::Nft)
        .into_iter()
        .chain(in_legacy.then_some(Flavour::Legacy))
        .collect()
}

/// The stores whose FORWARD policy is DROP, found without running anything.
pub fn flavours_dropping_forwarded(nft: &Nft, family: Family) -> io::Result<Vec<Flavour>> {
    let in_nft = nft.drops_by_default(
        Table {
            family: TableFamily::Ip(family),
            name: "filter",
        },
        "FORWARD",
    )?;
    let in_legacy =
        LegacyTable::read(family, "filter")?.is_some_and(|table| table.forward_policy_drops());
    Ok(flavours(in_nft, in_legacy))
}

/// Quotes one argument for `iptables-restore`, as `iptables-save` would. Control characters become spaces.
pub fn quote(argument: &str) -> String {
    if !argument.is_empty()
        && argument
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    {
        return argument.into();
    }
    format!(
        "\"{}\"",
        argument
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\'', "\\'")
            .replace(char::is_control, " ")
    )
}

/// A pair of save and restore programs.
#[derive(Clone, Debug, PartialEq)]
pub struct Iptables {
    family: Family,
    save: PathBuf,
    restore: PathBuf,
}

impl Iptables {
    /// The programs of one flavour if they are installed under its name, or else the node's default ones.
    pub fn find(family: Family, flavour: Option<Flavour>) -> Option<Iptables> {
        let named = |infix: &str| {
            let program = |verb: &str| {
                tool::find(&format!(
                    "{}{infix}-{verb}",
                    family.pick("iptables", "ip6tables")
                ))
            };
            Some(Iptables {
                family,
                save: program("save")?,
                restore: program("restore")?,
            })
        };
        flavour
            .and_then(|flavour| {
                named(if flavour == Flavour::Nft {
                    "-nft"
                } else {
                    "-legacy"
                })
            })
            .or_else(|| named(""))
    }

    pub fn read(&self, table: &'static str) -> io::Result<Edit> {
        let saved = tool::run(&self.save, &["-t", table], "")?;
        let is_refused = saved
            .lines()
            .any(|line| line.starts_with("# Table") && line.contains("incompatible"));
        if is_refused {
            self.read_by_chain(table)
        } else {
            Ok(Edit::new(table, &saved))
        }
    }

    /// One rule that this iptables cannot print makes `iptables-save` print none, and succeed. Taken for
    /// empty, the table's chains would be declared again, which flushes them.
    fn read_by_chain(&self, table: &'static str) -> io::Result<Edit> {
        let chains = Nft::open()?.chains(Table {
            family: TableFamily::Ip(self.family),
            name: table,
        })?;
        let (ours, others): (Vec<&String>, Vec<&String>) =
            chains.iter().partition(|chain| chain.starts_with("CNI-"));
        let list = |group: &[&String]| {
            self.restore(&script(
                table,
                &group
                    .iter()
                    .map(|chain| format!("-S {}", quote(chain)))
                    .collect::<Vec<_>>(),
            ))
            .ok()
        };
        let (mut listed, mut unread) = (
            String::new(),
            chains.iter().cloned().collect::<HashSet<_>>(),
        );
        let mut groups: Vec<&[&String]> = others
            .chunks(1)
            .filter(|one| BUILT_IN.contains(&one[0].as_str()))
            .chain([&ours[..]])
            .collect();
        // Halving finds the chains that cannot be printed in few runs.
        while let Some(group) = groups.pop() {
            match (list(group), group.split_at(group.len() / 2)) {
                (Some(rules), _) => {
                    listed += &rules;
                    unread.retain(|chain| !group.contains(&chain));
                }
                (None, ([], _)) => {}
                (None, (first, second)) => groups.extend([first, second]),
            }
        }
        let policies = listed
            .lines()
            .filter_map(|line| line.strip_prefix("-P ")?.strip_suffix(" DROP"));
        let dropping = policies.map(String::from).collect();
        Ok(Edit {
            chains: chains.into_iter().collect(),
            unread,
            dropping,
            ..Edit::new(table, &listed)
        })
    }

    fn restore(&self, script: &str) -> io::Result<String> {
        tool::run(&self.restore, &["--noflush", "--wait", "10"], script)
    }

    /// Applies the edits, each table in one transaction. Returns false, having run nothing, if they are empty.
    pub fn apply(&self, edits: &[Edit]) -> io::Result<bool> {
        let is_there = |table, rule: &str| {
            self.restore(&script(table, &[format!("-C {rule}")]))
                .is_ok()
        };
        let all: String = edits
            .iter()
            .map(|edit| edit.script(|rule| is_there(edit.table, rule)))
            .collect();
        if all.is_empty() {
            Ok(false)
        } else {
            self.restore(&all).map(|_| true)
        }
    }
}

fn script(table: &str, lines: &[String]) -> String {
    if lines.is_empty() {
        String::new()
    } else {
        format!("*{table}\n{}\nCOMMIT\n", lines.join("\n"))
    }
}

/// A table as it was read, and changes to it. A rule is its line in `iptables-save`, without `-A `.
#[derive(Debug)]
pub struct Edit {
    table: &'static str,
    chains: HashSet<String>,
    /// Chains that exist, and whose rules are not known.
    unread: HashSet<String>,
    dropping: Vec<String>,
    saved: Vec<String>,
    /// How many copies of each there are.
    rules: HashMap<String, usize>,
    declarations: Vec<String>,
    commands: Vec<String>,
}

impl Edit {
    fn new(table: &'static str, saved: &str) -> Edit {
        let chains = saved
            .lines()
            .filter_map(|line| Some(line.strip_prefix(':')?.split(' ').next()?.into()))
            .collect();
        let dropping = saved
            .lines()
            .filter_map(|line| Some(line.strip_prefix(':')?.split_once(" DROP ")?.0.into()))
            .collect();
        let saved: Vec<String> = saved
            .lines()
            .filter_map(|line| Some(line.strip_prefix("-A ")?.into()))
            .collect();
        let mut rules = HashMap::new();
        saved
            .iter()
            .for_each(|rule| *rules.entry(rule.clone()).or_default() += 1);
        Edit {
            table,
            chains,
            unread: HashSet::new(),
            dropping,
            rules,
            saved,
            declarations: Vec::new(),
            commands: Vec::new(),
        }
    }

    /// The chains whose rules are known.
    pub fn chains(&self) -> impl Iterator<Item = &str> {
        self.chains.difference(&self.unread).map(String::as_str)
    }

    /// Whether it is not known if the table has this rule.
    pub fn is_blind_to(&self, rule: &str) -> bool {
        rule.split(' ')
            .next()
            .is_some_and(|chain| self.unread.contains(chain))
    }

    pub fn has_chain(&self, chain: &str) -> bool {
        self.chains.contains(chain)
    }

    pub fn drops_by_default(&self, chain: &str) -> bool {
        self.dropping.iter().any(|dropping| dropping == chain)
    }

    /// The rules that were read, in order.
    pub fn saved(&self) -> impl Iterator<Item = &str> {
        self.saved.iter().map(String::as_str)
    }

    /// The rules that were read and that jump to `chain`.
    pub fn jumps_to(&self, chain: &str) -> Vec<String> {
        let ending = format!(" -j {chain}");
        self.saved
            .iter()
            .filter(|rule| rule.ends_with(&ending))
            .cloned()
            .collect()
    }

    pub fn ensure_chain(&mut self, chain: &str) {
        if self.chains.insert(chain.into()) {
            self.declarations.push(format!(":{chain} - [0:0]"));
        }
    }

    /// Inserts a rule at the start of its chain, unless the chain has it already.
    pub fn ensure_first(&mut self, rule: &str) {
        self.add_if_missing("-I", rule);
    }

    /// Appends a rule to its chain, unless the chain has it already.
    pub fn ensure_last(&mut self, rule: &str) {
        self.add_if_missing("-A", rule);
    }

    fn add_if_missing(&mut self, command: &str, rule: &str) {
        if !self.rules.contains_key(rule) {
            self.rules.insert(rule.into(), 1);
            self.commands.push(format!("{command} {rule}"));
        }
    }

    /// Deletes every copy: restoring a saved ruleset without a flush doubles rules.
    pub fn delete(&mut self, rule: &str) {
        let copies = self.rules.remove(rule).unwrap_or(0);
        self.commands
            .extend(std::iter::repeat_n(format!("-D {rule}"), copies));
    }

    /// Deletes a chain with its rules and the jumps to it. Where a jump may be hidden, it stays, empty.
    pub fn delete_chain(&mut self, chain: &str) {
        let hidden = self.jumps_to(chain).is_empty() && !self.unread.is_empty();
        if self.empty_chain(chain) && !hidden {
            self.chains.remove(chain);
            self.commands.push(format!("-X {chain}"));
        }
    }

    /// Deletes a chain's rules and the jumps to it. Returns whether the chain exists.
    pub fn empty_chain(&mut self, chain: &str) -> bool {
        if self.has_chain(chain) {
            self.jumps_to(chain)
                .iter()
                .for_each(|jump| self.delete(jump));
            let start = format!("{chain} ");
            self.rules.retain(|rule, _| !rule.starts_with(&start));
            self.commands.push(format!("-F {chain}"));
        }
        self.has_chain(chain)
    }

    /// `is_there` is asked about each new rule in a chain that could not be read.
    fn script(&self, is_there: impl Fn(&str) -> bool) -> String {
        let is_redundant = |command: &str| {
            command
                .strip_prefix("-A ")
                .or(command.strip_prefix("-I "))
                .is_some_and(|rule| self.is_blind_to(rule) && is_there(rule))
        };
        let commands = self
            .commands
            .iter()
            .filter(|command| !is_redundant(command));
        script(
            self.table,
            &self
                .declarations
                .iter()
                .chain(commands)
                .cloned()
                .collect::<Vec<_>>(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_cannot_end_its_quotes_or_its_line() {
        assert_eq!(quote("a\" -j DROP\n-F \\"), r#""a\" -j DROP -F \\""#);
    }

    #[test]
    fn an_edit_holds_only_what_differs() {
        let mut edit = Edit::new(
            "nat",
            "*nat\n:A - [0:0]\n:B - [0:0]\n-A A -j B\n-A B -j RETURN\nCOMMIT\n",
        );
        edit.ensure_chain("A");
        edit.ensure_last("A -j B");
        assert_eq!(edit.script(|_| false), "");
        edit.delete_chain("B");
        assert_eq!(
            edit.script(|_| false),
            "*nat\n-D A -j B\n-F B\n-X B\nCOMMIT\n"
        );
    }
}
