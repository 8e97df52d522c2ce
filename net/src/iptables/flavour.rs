//! Which flavour of iptables, legacy or nft, holds something. Nothing here runs a program.

use std::io;
use std::net::IpAddr;

use crate::family::{Family, octets};
use crate::nft::{Nft, Table, TableFamily};
use crate::xtables::LegacyTable;

/// Which of the kernel's two rule stores a build of iptables writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    Legacy,
    Nft,
}

impl Flavour {
    /// Whether this flavour has the table in this namespace.
    pub fn has_table(self, nft: &Nft, family: Family, table: &str) -> bool {
        match self {
            Flavour::Legacy => LegacyTable::is_loaded(family, table),
            Flavour::Nft => nft.has_table(nft_table(family, table)).unwrap_or(false),
        }
    }
}

/// The nftables table in which the nft flavour keeps an iptables table.
pub(super) fn nft_table(family: Family, name: &str) -> Table<'_> {
    Table {
        family: TableFamily::Ip(family),
        name,
    }
}

/// The flavours that hold `chain`.
pub fn flavours_with_chain(
    nft: &Nft,
    family: Family,
    table: &str,
    chain: &str,
) -> io::Result<Vec<Flavour>> {
    let mut flavours = Vec::new();
    if nft.has_chain(nft_table(family, table), chain)? {
        flavours.push(Flavour::Nft);
    }
    if let Some(legacy) = LegacyTable::read(family, table)?
        && legacy.mentions(format!("{chain}\0").as_bytes())
    {
        flavours.push(Flavour::Legacy);
    }
    Ok(flavours)
}

/// The flavours in which `chain` may have a rule about one of the addresses.
pub fn flavours_naming(
    nft: &Nft,
    family: Family,
    table: &str,
    chain: &str,
    addresses: &[IpAddr],
) -> io::Result<Vec<Flavour>> {
    let wanted: Vec<Vec<u8>> = addresses.iter().map(|ip| octets(*ip)).collect();
    let mut flavours = Vec::new();
    let rules = nft.rules(nft_table(family, table), Some(chain))?;
    let mut constants = rules.iter().flat_map(|rule| &rule.constants);
    if constants.any(|constant| wanted.contains(constant)) {
        flavours.push(Flavour::Nft);
    }
    if let Some(legacy) = LegacyTable::read(family, table)?
        && legacy.mentions(chain.as_bytes())
        && wanted.iter().any(|address| legacy.mentions(address))
    {
        flavours.push(Flavour::Legacy);
    }
    Ok(flavours)
}

/// The flavours whose FORWARD policy is DROP.
pub fn flavours_dropping_forwarded(nft: &Nft, family: Family) -> io::Result<Vec<Flavour>> {
    let mut flavours = Vec::new();
    if nft.drops_by_default(nft_table(family, "filter"), "FORWARD")? {
        flavours.push(Flavour::Nft);
    }
    if let Some(legacy) = LegacyTable::read(family, "filter")?
        && legacy.forward_policy_drops()
    {
        flavours.push(Flavour::Legacy);
    }
    Ok(flavours)
}
