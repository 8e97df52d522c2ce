//! Reading an outline from a table of legacy iptables.
//!
//! A table is a run of entries. A base chain starts at an offset that the kernel gives, and ends
//! with its policy. Any other chain starts with an `ERROR` entry that holds its name, and ends with
//! a `RETURN`. The layouts are those of linux/netfilter_ipv4/ip_tables.h and its IPv6 twin.

use std::collections::HashMap;

use nix::libc::{NF_ACCEPT, NF_DROP, NF_REPEAT};

use super::step::{Action, Entrance, Step};
use crate::attr::Reader;
use crate::family::Family;
use crate::xtables::LegacyTable;

/// In the order of their hooks.
const BASE_CHAINS: [&str; 5] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];

/// Where an entry holds its parts.
struct EntryLayout {
    flags: usize,
    goto_flag: u8,
    target_offset: usize,
    next_offset: usize,
    matches: usize,
}

const IPV4_ENTRY: EntryLayout = EntryLayout {
    flags: 82,
    goto_flag: 0x02,
    target_offset: 88,
    next_offset: 90,
    matches: 112,
};
const IPV6_ENTRY: EntryLayout = EntryLayout {
    flags: 131,
    goto_flag: 0x04,
    target_offset: 140,
    next_offset: 142,
    matches: 168,
};

// A match and a target both have their size, their name and then their data.
const EXTENSION_NAME: usize = 2;
const EXTENSION_DATA: usize = 32;

// The standard target holds the offset to jump to, or one of these.
const DROP: i32 = -NF_DROP - 1;
const ACCEPT: i32 = -NF_ACCEPT - 1;
const RETURN: i32 = -NF_REPEAT - 1;

#[derive(Default)]
pub struct Chains {
    pub entrances: Vec<Entrance>,
    pub steps: HashMap<String, Vec<Step>>,
}

struct Entry<'a> {
    offset: usize,
    /// The offset of the next entry.
    end: usize,
    is_goto: bool,
    matches: &'a [u8],
    target: String,
    target_data: Reader<'a>,
}

impl Chains {
    pub fn parse(family: Family, table: &LegacyTable) -> Option<Chains> {
        let entries = Entry::all(family, table.entries())?;
        let names = names_by_offset(table, &entries);
        let mut chains = Chains::default();
        let mut current = None;
        for entry in entries.iter().filter(|entry| entry.target != "ERROR") {
            current = names.get(&entry.offset).or(current);
            let steps = chains.steps.entry(current?.clone()).or_default();
            steps.push(Step {
                action: entry.action(&names),
                comment: entry.comment().unwrap_or_default(),
            });
        }
        for (name, steps) in &mut chains.steps {
            let last = steps.pop()?;
            if let Some(hook) = BASE_CHAINS.iter().position(|base| base == name) {
                chains.entrances.push(Entrance {
                    chain: name.clone(),
                    hook: hook as u32,
                    drops_by_default: last.action == Action::Drop,
                });
            }
        }
        Some(chains)
    }
}

/// Each chain's name, by the offset of its first rule.
fn names_by_offset(table: &LegacyTable, entries: &[Entry]) -> HashMap<usize, String> {
    let mut names = HashMap::new();
    for entry in entries.iter().filter(|entry| entry.target == "ERROR") {
        names.insert(entry.end, entry.target_data.text());
    }
    for (hook, name) in BASE_CHAINS.into_iter().enumerate() {
        if let Some(offset) = table.start_of_hook(hook) {
            names.insert(offset, name.into());
        }
    }
    names
}

impl Entry<'_> {
    fn all(family: Family, table: &[u8]) -> Option<Vec<Entry<'_>>> {
        let layout = family.pick(&IPV4_ENTRY, &IPV6_ENTRY);
        let mut entries = Vec::new();
        let mut offset = 0;
        while offset < table.len() {
            let rest = table.get(offset..)?;
            let length = usize::from(Reader::after(layout.next_offset, rest).u16()?);
            let bytes = rest.get(..length)?;
            let target = usize::from(Reader::after(layout.target_offset, bytes).u16()?);
            entries.push(Entry {
                offset,
                end: offset + length,
                is_goto: bytes.get(layout.flags)? & layout.goto_flag != 0,
                matches: bytes.get(layout.matches..target)?,
                target: Reader::after(target + EXTENSION_NAME, bytes).text(),
                target_data: Reader::after(target + EXTENSION_DATA, bytes),
            });
            offset += length;
        }
        Some(entries)
    }

    fn action(&self, names: &HashMap<usize, String>) -> Action {
        if !self.target.is_empty() {
            return Action::of_target(&self.target);
        }
        let destination = match self.target_data.i32() {
            Some(ACCEPT) => return Action::Accept,
            Some(DROP) => return Action::Drop,
            Some(RETURN) => return Action::Return,
            Some(offset @ 0..) => offset as usize,
            _ => return Action::Unknown,
        };
        match names.get(&destination) {
            Some(chain) if self.is_goto => Action::Goto(chain.clone()),
            Some(chain) => Action::Jump(chain.clone()),
            // A rule with no target leads to the next one.
            None if destination == self.end => Action::Continue,
            None => Action::Unknown,
        }
    }

    fn comment(&self) -> Option<String> {
        let mut rest = self.matches;
        loop {
            if Reader::after(EXTENSION_NAME, rest).text() == "comment" {
                return Some(Reader::after(EXTENSION_DATA, rest).text());
            }
            let size = usize::from(Reader(rest).u16()?);
            rest = rest.get(size.max(EXTENSION_DATA)..)?;
        }
    }
}
