//! Finding `iptables-save` and `iptables-restore`, and running them no more often than is needed.

use std::cell::RefMut;
use std::fs;

use cleat_cni::{Code, Error, Result};
use cleat_net::Family;
use cleat_net::iptables::{Edit, Flavour, Iptables, Listings};

use crate::node::Node;

/// In the state directory. It passes the listings on to the next call.
const LISTINGS_FILE: &str = "iptables.1";

pub fn is_installed() -> bool {
    Iptables::find(Family::V4, None).is_some()
}

/// The programs of one flavour, or with `None` the node's default ones.
pub fn program(family: Family, flavour: Option<Flavour>) -> Result<Iptables> {
    if let Some(program) = Iptables::find(family, flavour) {
        return Ok(program);
    }
    let name = family.pick("iptables", "ip6tables");
    let problem = format!(
        "{name}-save and {name}-restore are needed for this network's rules, and are not on PATH; \
         install iptables"
    );
    Err(Error::new(Code::IO, problem))
}

/// The tables of one pair of programs, as far as they concern CNI plugins.
pub struct Tables<'a> {
    node: &'a Node,
    program: Iptables,
}

impl<'a> Tables<'a> {
    pub fn of(node: &'a Node, family: Family, flavour: Option<Flavour>) -> Result<Tables<'a>> {
        let program = program(family, flavour)?;
        Ok(Tables { node, program })
    }

    pub fn read(&self, table: &'static str) -> Result<Edit> {
        let nft = self.node.nft()?;
        Ok(self.listings().read(nft, &self.program, table)?)
    }

    /// With the rules in other programs' chains.
    pub fn read_whole(&self, table: &'static str) -> Result<Edit> {
        let nft = self.node.nft()?;
        let mut listings = self.node.listings(Listings::default);
        Ok(listings.read_whole(nft, &self.program, table)?)
    }

    /// Returns whether anything changed. The caller holds the rules lock.
    pub fn apply(&self, edits: &[Edit]) -> Result<bool> {
        let mut listings = self.listings();
        let nft = self.node.nft()?;
        let _shared_lock = self.node.share_rules_lock()?;
        let has_changed = listings.apply(nft, &self.program, edits)?;
        if has_changed && let Ok(directory) = self.node.directory() {
            // Without the file, the next call only takes longer.
            let _ = fs::write(directory.join(LISTINGS_FILE), listings.to_text());
        }
        Ok(has_changed)
    }

    fn listings(&self) -> RefMut<'a, Listings> {
        let from_file = || {
            let file = self.node.directory().ok()?.join(LISTINGS_FILE);
            Listings::parse(&fs::read_to_string(file).ok()?)
        };
        self.node.listings(|| from_file().unwrap_or_default())
    }
}
