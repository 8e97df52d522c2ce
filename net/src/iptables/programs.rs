//! Running `iptables-save` and `iptables-restore`.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use super::edit::{BUILT_IN_CHAINS, CNI_PREFIX, Edit};
use super::flavour::{Flavour, nft_table};
use super::syntax::{quote, transaction};
use crate::family::Family;
use crate::nft::Nft;
use crate::tool;

const LOCK_WAIT_SECONDS: &str = "10";
/// What legacy iptables says when that wait runs out. Its exit status also stands for other failures.
const LOCK_IS_HELD: &str = "holding the xtables lock";

/// A pair of save and restore programs.
#[derive(Clone, Debug, PartialEq)]
pub struct Iptables {
    pub(super) family: Family,
    pub(super) save: PathBuf,
    restore: PathBuf,
}

impl Iptables {
    /// The programs of one flavour if they are installed under its name, or else the node's default ones.
    pub fn find(family: Family, flavour: Option<Flavour>) -> Option<Iptables> {
        let flavoured = match flavour {
            Some(Flavour::Nft) => Iptables::find_named(family, "-nft"),
            Some(Flavour::Legacy) => Iptables::find_named(family, "-legacy"),
            None => None,
        };
        flavoured.or_else(|| Iptables::find_named(family, ""))
    }

    fn find_named(family: Family, infix: &str) -> Option<Iptables> {
        let base = family.pick("iptables", "ip6tables");
        Some(Iptables {
            family,
            save: tool::find(&format!("{base}{infix}-save"))?,
            restore: tool::find(&format!("{base}{infix}-restore"))?,
        })
    }

    /// Reads a table, and returns an edit of it that holds no changes yet.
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

    /// Reads the built-in chains and the CNI chains of a table that cannot be saved whole.
    ///
    /// One rule that this iptables cannot print makes `iptables-save` print none, and succeed. If the table
    /// were taken for empty, its chains would be declared again, which flushes them.
    fn read_by_chain(&self, table: &'static str) -> io::Result<Edit> {
        let chains = Nft::open()?.chains(nft_table(self.family, table))?;

        // Each built-in chain is a group of its own, and the CNI chains are one group.
        let mut groups: Vec<&[String]> = Vec::new();
        let mut cni_chains = Vec::new();
        for chain in &chains {
            if chain.starts_with(CNI_PREFIX) {
                cni_chains.push(chain.clone());
            } else if BUILT_IN_CHAINS.contains(&chain.as_str()) {
                groups.push(std::slice::from_ref(chain));
            }
        }
        groups.push(&cni_chains);

        let mut listing = String::new();
        let mut unread: HashSet<String> = chains.iter().cloned().collect();
        while let Some(group) = groups.pop() {
            if let Ok(rules) = self.list_chains(table, group) {
                listing += &rules;
                for chain in group {
                    unread.remove(chain);
                }
            } else if group.len() > 1 {
                // Halving finds the chains that cannot be printed in few runs.
                let (first, second) = group.split_at(group.len() / 2);
                groups.push(first);
                groups.push(second);
            }
        }
        Ok(Edit::from_listing(table, &listing, chains, unread))
    }

    fn list_chains(&self, table: &str, chains: &[String]) -> io::Result<String> {
        let commands: Vec<String> = chains
            .iter()
            .map(|chain| format!("-S {}", quote(chain)))
            .collect();
        self.restore(&transaction(table, &commands))
    }

    fn has_rule(&self, table: &str, rule: &str) -> bool {
        let check = transaction(table, &[format!("-C {rule}")]);
        self.restore(&check).is_ok()
    }

    fn restore(&self, script: &str) -> io::Result<String> {
        let arguments = ["--noflush", "--wait", LOCK_WAIT_SECONDS];
        match tool::run(&self.restore, &arguments, script) {
            Err(error) if error.to_string().contains(LOCK_IS_HELD) => {
                let problem = format!(
                    "another program has held the xtables lock for {LOCK_WAIT_SECONDS} s; try \
                     again, or find it with `fuser /run/xtables.lock`"
                );
                Err(io::Error::new(io::ErrorKind::TimedOut, problem))
            }
            finished => finished,
        }
    }

    /// Applies the edits, each table in one transaction. Returns false, having run nothing, if they are empty.
    pub fn apply(&self, edits: &[Edit]) -> io::Result<bool> {
        let mut script = String::new();
        for edit in edits {
            script += &edit.script(|rule| self.has_rule(edit.table, rule));
        }
        if script.is_empty() {
            return Ok(false);
        }
        self.restore(&script)?;
        Ok(true)
    }
}
