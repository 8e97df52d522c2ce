//! All tables of a namespace, and a packet's way through those of one hook.

use cleat_cni::Result;
use cleat_engine::Node;

use super::decision::{Fate, Passage};
use super::packet::Packet;
use super::place::{Hook, Level, Place};
use super::ruleset::{BaseChain, Table};
use super::walk::{self, merge};
use super::{iptables, nftables};

/// The kernel runs all nat chains of a hook together, at one of these priorities. That is also where it
/// turns an answer's addresses back.
const DESTINATION_NAT: i32 = -100;
const SOURCE_NAT: i32 = 100;

pub struct Firewall {
    pub tables: Vec<Table>,
}

impl Firewall {
    /// Reads the calling thread's namespace, for which `node` must stand.
    pub fn read(node: &Node) -> Result<Firewall> {
        let mut tables = iptables::read(node)?;
        tables.extend(nftables::read(&tables)?);
        Ok(Firewall { tables })
    }

    /// An accept in one base chain does not undo a drop in another, so the packet must pass all.
    pub fn pass(&self, place: &Place, packet: Packet) -> Vec<Passage<'_>> {
        let chains = self.chains_at(place, &packet);
        let nat_priority = nat_priority(place.hook);
        let (early, late): (Vec<_>, Vec<_>) = chains
            .into_iter()
            .partition(|(_, chain)| !chain.is_nat && chain.priority < nat_priority);

        let mut passages = through_all(&early, place, vec![packet.into()]);
        for passage in &mut passages {
            if passage.fate == Fate::Passed && place.level == Level::Ip {
                undo_nat(&mut passage.packet, place.hook);
            }
        }
        through_all(&late, place, passages)
    }

    fn chains_at(&self, place: &Place, packet: &Packet) -> Vec<(&Table, &BaseChain)> {
        let link = match place.hook {
            Hook::Prerouting => place.in_link,
            _ => place.out_link,
        };
        let mut chains = Vec::new();
        for table in &self.tables {
            let sees_family = table.family.is_none_or(|family| family == packet.family());
            if table.level != place.level || !sees_family {
                continue;
            }
            for chain in &table.base_chains {
                let sees_link = table.level != Level::Link
                    || link.is_some_and(|link| chain.links.contains(&link.name));
                if chain.hook == place.hook && sees_link {
                    chains.push((table, chain));
                }
            }
        }
        chains.sort_by_key(|(_, chain)| match chain.is_nat {
            true => (nat_priority(place.hook), chain.priority),
            false => (chain.priority, i32::MAX),
        });
        chains
    }
}

fn nat_priority(hook: Hook) -> i32 {
    match hook {
        Hook::Prerouting | Hook::Output => DESTINATION_NAT,
        Hook::Input | Hook::Forward | Hook::Postrouting => SOURCE_NAT,
    }
}

fn through_all<'a>(
    chains: &[(&'a Table, &'a BaseChain)],
    place: &Place,
    mut passages: Vec<Passage<'a>>,
) -> Vec<Passage<'a>> {
    for (table, chain) in chains {
        for passage in std::mem::take(&mut passages) {
            if passage.fate != Fate::Passed
                || (chain.is_nat && skips_nat(&passage.packet, place.hook))
            {
                merge(&mut passages, passage);
                continue;
            }
            for onward in walk::through(table, chain, place, passage) {
                merge(&mut passages, onward);
            }
        }
    }
    passages
}

/// Nat chains see only a flow's first packet, and only until one of them has translated it.
fn skips_nat(packet: &Packet, hook: Hook) -> bool {
    let is_translated = match nat_priority(hook) {
        DESTINATION_NAT => packet.flow.has_dnat(),
        _ => packet.flow.has_snat(),
    };
    is_translated || packet.is_answer || !packet.flow.is_tracked
}

fn undo_nat(packet: &mut Packet, hook: Hook) {
    if !packet.is_answer || !packet.flow.is_tracked {
        return;
    }
    let original = packet.flow.original;
    match hook {
        Hook::Prerouting | Hook::Output => packet.ends.destination = original.source,
        Hook::Input | Hook::Postrouting => packet.ends.source = original.destination,
        Hook::Forward => {}
    }
}
