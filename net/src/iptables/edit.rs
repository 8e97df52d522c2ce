//! Changes to one iptables table, worked out against what the table holds.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use super::stamp::Stamp;
use super::syntax::transaction;

pub(super) const BUILT_IN_CHAINS: [&str; 5] =
    ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];
/// How the names of the plugins' chains begin.
pub(super) const CNI_PREFIX: &str = "CNI-";

/// A table as it was read, and changes to it. A rule is its line in `iptables-save`, without `-A `.
#[derive(Debug)]
pub struct Edit {
    pub(super) table: &'static str,
    /// The kernel's state when the table was read, if that is known.
    pub(super) stamp: Option<Stamp>,
    chains: HashSet<String>,
    /// The chains that exist, and whose rules are not known.
    unread: HashSet<String>,
    /// The chains whose policy is DROP.
    dropping: Vec<String>,
    /// The rules that were read, in order.
    saved: Vec<String>,
    /// How many copies of each rule the table holds, with the changes so far.
    copies: HashMap<String, usize>,
    /// The lines that create chains. They run before the commands.
    declarations: Vec<String>,
    commands: Vec<String>,
}

impl Edit {
    /// Starts from the output of `iptables-save`.
    pub(super) fn new(table: &'static str, saved: &str) -> Edit {
        let mut edit = Edit {
            table,
            stamp: None,
            chains: HashSet::new(),
            unread: HashSet::new(),
            dropping: Vec::new(),
            saved: Vec::new(),
            copies: HashMap::new(),
            declarations: Vec::new(),
            commands: Vec::new(),
        };
        for line in saved.lines() {
            if let Some(declaration) = line.strip_prefix(':') {
                edit.chains.insert(first_word(declaration).into());
                if let Some((chain, _counters)) = declaration.split_once(" DROP ") {
                    edit.dropping.push(chain.into());
                }
            } else if let Some(rule) = line.strip_prefix("-A ") {
                edit.note_saved(rule);
            }
        }
        edit
    }

    /// Starts from the output of `iptables -S`, which covers all of the table's `chains` but the `unread` ones.
    pub(super) fn from_listing(
        table: &'static str,
        listing: &str,
        chains: Vec<String>,
        unread: HashSet<String>,
    ) -> Edit {
        let mut dropping = Vec::new();
        for line in listing.lines() {
            if let Some(policy) = line.strip_prefix("-P ")
                && let Some(chain) = policy.strip_suffix(" DROP")
            {
                dropping.push(chain.into());
            }
        }
        Edit {
            chains: chains.into_iter().collect(),
            unread,
            dropping,
            ..Edit::new(table, listing)
        }
    }

    pub(super) fn read_at(mut self, stamp: Stamp) -> Edit {
        self.stamp = Some(stamp);
        self
    }

    /// The table as it was read. Of the rules in other programs' chains, it has only the jumps to a plugin's.
    pub(super) fn without_rules_of_others(&self) -> Edit {
        let mut part = Edit {
            chains: self.chains.clone(),
            unread: self.unread.clone(),
            dropping: self.dropping.clone(),
            ..Edit::new(self.table, "")
        };
        let jump = format!(" -j {CNI_PREFIX}");
        for rule in &self.saved {
            let is_built_in = BUILT_IN_CHAINS.contains(&first_word(rule));
            if is_built_in || rule.starts_with(CNI_PREFIX) || rule.contains(&jump) {
                part.note_saved(rule);
            }
        }
        part
    }

    fn note_saved(&mut self, rule: &str) {
        self.saved.push(rule.into());
        *self.copies.entry(rule.into()).or_default() += 1;
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.declarations.is_empty() || !self.commands.is_empty()
    }

    /// The table after the changes, in the form of `iptables-save`. `None` if some of it was not read.
    pub(super) fn listing(&self) -> Option<String> {
        if !self.unread.is_empty() {
            return None;
        }
        let mut by_chain: BTreeMap<&str, VecDeque<Cow<str>>> = BTreeMap::new();
        for rule in &self.saved {
            by_chain
                .entry(first_word(rule))
                .or_default()
                .push_back(rule.into());
        }
        for command in &self.commands {
            let (verb, rule) = command.split_once(' ')?;
            carry_out(verb, rule, by_chain.entry(first_word(rule)).or_default())?;
        }
        let mut text = String::new();
        for chain in &self.chains {
            let policy = if self.drops_by_default(chain) {
                "DROP"
            } else {
                "-"
            };
            text.extend([":", chain, " ", policy, " [0:0]\n"]);
        }
        for rule in by_chain.values().flatten() {
            text.extend(["-A ", rule, "\n"]);
        }
        Some(text)
    }

    /// The chains whose rules are known.
    pub fn chains(&self) -> impl Iterator<Item = &str> {
        self.chains.difference(&self.unread).map(String::as_str)
    }

    /// Whether the rule's chain could not be read, so that the table may or may not have the rule.
    pub fn is_blind_to(&self, rule: &str) -> bool {
        self.unread.contains(first_word(rule))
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

    /// Inserts a rule after the first `count` of its chain, unless the chain has it already.
    pub fn ensure_after(&mut self, count: usize, rule: &str) {
        if self.copies.contains_key(rule) {
            return;
        }
        self.copies.insert(rule.into(), 1);
        let (chain, arguments) = rule.split_once(' ').unwrap_or((rule, ""));
        let number = count + 1;
        self.commands
            .push(format!("-I {chain} {number} {arguments}"));
    }

    fn add_if_missing(&mut self, command: &str, rule: &str) {
        if !self.copies.contains_key(rule) {
            self.copies.insert(rule.into(), 1);
            self.commands.push(format!("{command} {rule}"));
        }
    }

    /// Deletes every copy of a rule. Restoring a saved ruleset without a flush doubles its rules.
    pub fn delete(&mut self, rule: &str) {
        let copies = self.copies.remove(rule).unwrap_or(0);
        for _ in 0..copies {
            self.commands.push(format!("-D {rule}"));
        }
    }

    /// Deletes a chain with its rules and the jumps to it. If the jump to it may be in a chain that could not
    /// be read, the chain is only emptied.
    pub fn delete_chain(&mut self, chain: &str) {
        let jump_may_be_unread = self.jumps_to(chain).is_empty() && !self.unread.is_empty();
        let exists = self.empty_chain(chain);
        if exists && !jump_may_be_unread {
            self.chains.remove(chain);
            self.commands.push(format!("-X {chain}"));
        }
    }

    /// Deletes a chain's rules and the jumps to it. Returns whether the chain exists.
    pub fn empty_chain(&mut self, chain: &str) -> bool {
        if !self.has_chain(chain) {
            return false;
        }
        for jump in self.jumps_to(chain) {
            self.delete(&jump);
        }
        let start = format!("{chain} ");
        self.copies.retain(|rule, _| !rule.starts_with(&start));
        self.commands.push(format!("-F {chain}"));
        true
    }

    /// The changes, as input for `iptables-restore`. `is_there` is asked about each new rule in a chain that
    /// could not be read.
    pub(super) fn script(&self, is_there: impl Fn(&str) -> bool) -> String {
        let mut lines = self.declarations.clone();
        for command in &self.commands {
            if let Some(rule) = rule_added_by(command)
                && self.is_blind_to(rule)
                && is_there(rule)
            {
                continue;
            }
            lines.push(command.clone());
        }
        transaction(self.table, &lines)
    }
}

/// Does to a chain's rules what iptables does for one of an edit's commands.
fn carry_out<'a>(verb: &str, rule: &'a str, rules: &mut VecDeque<Cow<'a, str>>) -> Option<()> {
    match verb {
        "-A" => rules.push_back(rule.into()),
        "-I" => {
            let (chain, rest) = rule.split_once(' ')?;
            let Ok(number) = first_word(rest).parse::<usize>() else {
                rules.push_front(rule.into());
                return Some(());
            };
            let place = number
                .checked_sub(1)
                .filter(|place| *place <= rules.len())?;
            rules.insert(place, format!("{chain} {}", rest.split_once(' ')?.1).into());
        }
        "-D" => _ = rules.remove(rules.iter().position(|known| known == rule)?),
        _ => rules.clear(),
    }
    Some(())
}

fn rule_added_by(command: &str) -> Option<&str> {
    command.strip_prefix("-A ").or(command.strip_prefix("-I "))
}

/// The first word of a rule or of a declaration is its chain.
fn first_word(line: &str) -> &str {
    line.split(' ').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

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
