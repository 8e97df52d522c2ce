//! The loopback guard, in the mangle table. That comes before NAT, while a reply to 127.0.0.1 still
//! has the node's address.

use cleat_cni::Result;
use cleat_net::Family;
use cleat_net::iptables::Edit;

use super::chains::Table;
use super::programs::Tables;
use crate::node::{Backend, Node};
use crate::record::Record;
use crate::rules::guarded_links;
use crate::rules::special_ranges::loopback;

const ENDING: &str = "-m comment --comment \"cleat: loopback stays private\" -j DROP";

pub fn is_needed_by(record: &Record) -> bool {
    let ports = record.ports_in(Backend::Iptables);
    ports.is_some_and(|ports| ports.target(Family::V4).is_some())
}

pub fn write(node: &Node, living: &[Record]) -> Result<()> {
    Tables::of(node, Family::V4, None)?.apply(&[edit(node, living)?])?;
    Ok(())
}

/// The change after which exactly the links that need it are guarded.
pub fn edit(node: &Node, living: &[Record]) -> Result<Edit> {
    let loopback = loopback(Family::V4);
    let mut wanted = Vec::new();
    for links in guarded_links::all(node, living)? {
        let links = links.for_iptables();
        for side in ["-s", "-d"] {
            wanted.push(format!("PREROUTING {side} {loopback} -i {links} {ENDING}"));
        }
    }
    let mut mangle = Tables::of(node, Family::V4, None)?.read(Table::Mangle.name())?;
    delete_all_but(&mut mangle, &wanted);
    for rule in &wanted {
        mangle.ensure_first(rule);
    }
    Ok(mangle)
}

/// Deletes the guard's rules, of this release or another, except those in `kept`.
pub fn delete_all_but(mangle: &mut Edit, kept: &[String]) {
    let ours = mangle.saved().filter(|rule| rule.ends_with(ENDING));
    let present: Vec<String> = ours.map(String::from).collect();
    for rule in present {
        if !kept.contains(&rule) {
            mangle.delete(&rule);
        }
    }
}
