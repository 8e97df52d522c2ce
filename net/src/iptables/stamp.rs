//! What changes whenever an iptables table does, in either flavour.

use std::io;

use crate::family::Family;
use crate::nft::Nft;
use crate::xtables::LegacyTable;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stamp {
    pub generation: u32,
    /// A digest of the legacy table, or 0 if that is not loaded.
    pub legacy: u64,
}

impl Stamp {
    pub fn now(nft: &Nft, family: Family, table: &str) -> io::Result<Stamp> {
        Ok(Stamp {
            generation: nft.generation()?,
            legacy: LegacyTable::read(family, table)?.map_or(0, |table| table.digest()),
        })
    }
}
