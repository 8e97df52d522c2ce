//! Remembering what `iptables-save` has printed, for as long as the kernel shows that it still holds.
//!
//! That program's time grows with all rules of a table, such as kube-proxy's. A listing keeps only the
//! rules that concern CNI plugins, and follows our own changes without being read again.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io;
use std::path::PathBuf;

use super::edit::Edit;
use super::programs::Iptables;
use super::stamp::Stamp;
use crate::nft::Nft;

const FLAVOURS_PROGRAMS: [&str; 2] = ["xtables-nft-multi", "xtables-legacy-multi"];
const HEADER: &str = "# listing 1 ";
/// A text that lacks this has been cut short.
const END: &str = "# end\n";

#[derive(Default)]
pub struct Listings {
    tables: BTreeMap<Key, Listing>,
    /// The tables that this process has read, with all their rules.
    whole: BTreeMap<Key, Edit>,
}

struct Listing {
    stamp: Stamp,
    text: String,
}

/// Two digests. Several programs may list one table, such as the node's and a runtime's own copy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    table: u64,
    program: u64,
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

fn key_of(program: &Iptables, table: &str) -> Key {
    // `iptables-save` is usually another name of one flavour's program.
    let real = program.save.canonicalize().ok();
    let is_a_flavours = |path: &PathBuf| FLAVOURS_PROGRAMS.iter().any(|name| path.ends_with(name));
    let save = real.filter(is_a_flavours).unwrap_or(program.save.clone());
    Key {
        table: digest((program.family.number(), table)),
        program: digest(save),
    }
}

impl Listings {
    /// Like [`Iptables::read`], without the rules that lie in other programs' chains.
    pub fn read(&mut self, nft: &Nft, program: &Iptables, table: &'static str) -> io::Result<Edit> {
        let key = key_of(program, table);
        let stamp = Stamp::now(nft, program.family, table)?;
        if let Some(listing) = self.tables.get(&key).filter(|it| it.stamp == stamp) {
            return Ok(Edit::new(table, &listing.text).read_at(stamp));
        }
        let whole = program.read(table)?;
        let edit = whole.without_rules_of_others();
        if Stamp::now(nft, program.family, table)? != stamp {
            return Ok(edit);
        }
        self.whole.insert(key, whole.read_at(stamp));
        if let Some(text) = edit.listing() {
            self.tables.insert(key, Listing { stamp, text });
        }
        Ok(edit.read_at(stamp))
    }

    /// Like [`Iptables::read`]. It runs no program if [`Listings::read`] has just done so.
    pub fn read_whole(
        &mut self,
        nft: &Nft,
        program: &Iptables,
        table: &'static str,
    ) -> io::Result<Edit> {
        if let Some(whole) = self.whole.remove(&key_of(program, table))
            && whole.stamp == Some(Stamp::now(nft, program.family, table)?)
        {
            return Ok(whole);
        }
        program.read(table)
    }

    /// Like [`Iptables::apply`].
    pub fn apply(&mut self, nft: &Nft, program: &Iptables, edits: &[Edit]) -> io::Result<bool> {
        let before = nft.generation()?;
        if !program.apply(edits)? {
            return Ok(false);
        }
        // The nft flavour makes a transaction for each table. Any other count shows the legacy flavour,
        // or another tool at work. The listings are outdated then.
        let changed: Vec<&Edit> = edits.iter().filter(|edit| edit.has_changes()).collect();
        let after = before.wrapping_add(changed.len() as u32);
        if nft.generation()? != after {
            self.tables.clear();
            return Ok(true);
        }
        self.tables.retain(|_, it| it.stamp.generation == before);
        for edit in changed {
            let key = key_of(program, edit.table);
            self.tables.retain(|other, _| other.table != key.table);
            if let Some(stamp) = edit.stamp.filter(|stamp| stamp.generation == before)
                && let Some(text) = edit.listing()
            {
                self.tables.insert(key, Listing { stamp, text });
            }
        }
        for listing in self.tables.values_mut() {
            listing.stamp.generation = after;
        }
        Ok(true)
    }

    pub fn to_text(&self) -> String {
        let mut all = String::new();
        for (Key { table, program }, Listing { stamp, text }) in &self.tables {
            let Stamp { generation, legacy } = stamp;
            all += &format!("{HEADER}{table} {program} {generation} {legacy}\n");
            all += text;
        }
        all + END
    }

    /// `None` for anything but a whole text of [`Listings::to_text`].
    pub fn parse(all: &str) -> Option<Listings> {
        let mut listings = Listings::default();
        let mut lines = all.strip_suffix(END)?.split_inclusive('\n').peekable();
        while let Some(header) = lines.next() {
            let mut words = header.strip_prefix(HEADER)?.split_whitespace();
            let key = Key {
                table: words.next()?.parse().ok()?,
                program: words.next()?.parse().ok()?,
            };
            let stamp = Stamp {
                generation: words.next()?.parse().ok()?,
                legacy: words.next()?.parse().ok()?,
            };
            let mut text = String::new();
            while let Some(line) = lines.next_if(|line| !line.starts_with(HEADER)) {
                text.push_str(line);
            }
            listings.tables.insert(key, Listing { stamp, text });
        }
        Some(listings)
    }
}
