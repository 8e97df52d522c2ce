//! One table, of nftables or of legacy iptables.

use std::collections::BTreeSet;
use std::io;

use super::step::{Entrance, Step};
use super::{legacy, nftables};
use crate::family::Family;
use crate::iptables::Flavour;
use crate::nft::{Nft, Table, TableFamily};
use crate::xtables::LegacyTable;

const LEGACY_TABLES: [&str; 5] = ["raw", "mangle", "nat", "filter", "security"];

pub struct Outline<'a> {
    pub family: TableFamily,
    pub name: String,
    source: Source<'a>,
}

enum Source<'a> {
    /// Each chain is asked for when it is needed, since a table can have thousands.
    Nftables(&'a Nft),
    Legacy(legacy::Chains),
}

impl<'a> Outline<'a> {
    /// An iptables table, once for each flavour that has it.
    pub fn of_iptables(nft: &'a Nft, family: Family, name: &str) -> io::Result<Vec<Outline<'a>>> {
        let mut outlines = Vec::new();
        let in_nftables = Outline::in_nftables(nft, TableFamily::Ip(family), name.into());
        if nft.has_table(in_nftables.table())? {
            outlines.push(in_nftables);
        }
        outlines.extend(Outline::in_legacy(family, name)?);
        Ok(outlines)
    }

    /// Every table that sees IPv4 or IPv6 packets.
    pub fn all(nft: &'a Nft) -> io::Result<Vec<Outline<'a>>> {
        let mut outlines = Vec::new();
        let [ipv4, ipv6] = Family::BOTH.map(TableFamily::Ip);
        for family in [ipv4, ipv6, TableFamily::Inet] {
            let entrances = nftables::entrances(nft, family)?.into_iter();
            let names: BTreeSet<String> = entrances.map(|(table, _)| table).collect();
            for name in names {
                outlines.push(Outline::in_nftables(nft, family, name));
            }
        }
        for family in Family::BOTH {
            for name in LEGACY_TABLES {
                outlines.extend(Outline::in_legacy(family, name)?);
            }
        }
        Ok(outlines)
    }

    fn in_nftables(nft: &'a Nft, family: TableFamily, name: String) -> Outline<'a> {
        Outline {
            family,
            name,
            source: Source::Nftables(nft),
        }
    }

    fn in_legacy(family: Family, name: &str) -> io::Result<Option<Outline<'a>>> {
        let Some(table) = LegacyTable::read(family, name)? else {
            return Ok(None);
        };
        let Some(chains) = legacy::Chains::parse(family, &table) else {
            let problem = format!("cannot make sense of the legacy iptables table {name}");
            return Err(io::Error::other(problem));
        };
        Ok(Some(Outline {
            family: TableFamily::Ip(family),
            name: name.into(),
            source: Source::Legacy(chains),
        }))
    }

    fn table(&self) -> Table<'_> {
        Table {
            family: self.family,
            name: &self.name,
        }
    }

    /// The flavour of iptables that would write this table.
    pub fn flavour(&self) -> Flavour {
        match self.source {
            Source::Nftables(_) => Flavour::Nft,
            Source::Legacy(_) => Flavour::Legacy,
        }
    }

    pub fn entrances(&self) -> io::Result<Vec<Entrance>> {
        match &self.source {
            Source::Nftables(nft) => {
                let mut entrances = nftables::entrances(nft, self.family)?;
                entrances.retain(|(table, _)| *table == self.name);
                Ok(entrances.into_iter().map(|(_, chain)| chain).collect())
            }
            Source::Legacy(chains) => Ok(chains.entrances.clone()),
        }
    }

    pub fn has_chain(&self, chain: &str) -> io::Result<bool> {
        match &self.source {
            Source::Nftables(nft) => nft.has_chain(self.table(), chain),
            Source::Legacy(chains) => Ok(chains.steps.contains_key(chain)),
        }
    }

    /// A chain's rules, in order. A chain that does not exist has none.
    pub fn steps(&self, chain: &str) -> io::Result<Vec<Step>> {
        match &self.source {
            Source::Nftables(nft) => nftables::steps(nft, self.table(), chain),
            Source::Legacy(chains) => Ok(chains.steps.get(chain).cloned().unwrap_or_default()),
        }
    }
}
