//! All of the node's tables, and what in them stops a packet.

use cleat_cni::Result;
use cleat_net::nft::Nft;

use super::packet::Packet;
use super::ruleset::{BaseChain, Hook, Syntax, Table};
use super::walk::{self, Verdict};
use super::{iptables, nftables};

/// A rule or policy that drops a packet.
pub struct Block {
    /// Describes the rule or policy.
    pub cause: String,
    /// The cause is a policy, or a rule with no condition.
    pub is_unconditional: bool,
    pub syntax: Syntax,
    /// The start of the command that puts a rule first in the base chain.
    insert_command: String,
}

impl Block {
    /// The command that lets some packets past this block. The caller describes them in both
    /// syntaxes.
    pub fn accept_command(&self, iptables_match: &str, nft_match: &str) -> String {
        match self.syntax {
            Syntax::Iptables => format!("{} {iptables_match} -j ACCEPT", self.insert_command),
            Syntax::Nftables => format!("{} {nft_match} accept", self.insert_command),
        }
    }
}

pub struct Firewall {
    tables: Vec<Table>,
}

impl Firewall {
    pub fn read(nft: &Nft) -> Result<Firewall> {
        let mut tables = iptables::read(nft)?;
        tables.extend(nftables::read()?);
        Ok(Firewall { tables })
    }

    /// All that drops the packet at this hook. An accept in one base chain does not undo a drop in
    /// another, so each is followed by itself.
    pub fn blocks(&self, hook: Hook, packet: &Packet) -> Vec<Block> {
        let mut blocks = Vec::new();
        for table in &self.tables {
            if table.family.is_some_and(|family| family != packet.family) {
                continue;
            }
            for chain in &table.base_chains {
                if chain.hook == hook
                    && let Some(block) = block_in_chain(table, chain, packet)
                {
                    blocks.push(block);
                }
            }
        }
        blocks
    }
}

fn block_in_chain(table: &Table, chain: &BaseChain, packet: &Packet) -> Option<Block> {
    match walk::verdict(table, &chain.name, packet) {
        Verdict::Accepted => None,
        Verdict::Dropped {
            by,
            is_unconditional,
        } => Some(Block {
            cause: by.description.clone(),
            is_unconditional,
            syntax: table.syntax,
            insert_command: chain.insert_command.clone(),
        }),
        Verdict::Returned => {
            let policy = chain.drop_policy.as_ref()?;
            Some(Block {
                cause: policy.clone(),
                is_unconditional: true,
                syntax: table.syntax,
                insert_command: chain.insert_command.clone(),
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use cleat_net::Family;

    use super::*;

    /// The cause for which FORWARD, with a policy of DROP, stops a pod's DNS query.
    fn cause(rules: &[&str]) -> Option<String> {
        let saved = iptables::SavedTable {
            command: "iptables".into(),
            family: Family::V4,
            chains: vec!["FORWARD", "SUB"],
            dropping_chains: vec!["FORWARD"],
            rules: rules.to_vec(),
        };
        let firewall = Firewall {
            tables: vec![saved.parse()],
        };
        let packet = Packet {
            source: "10.1.0.2".parse().ok(),
            in_link: Some("cni0".into()),
            out_link: Some("eth0".into()),
            ..Packet::to_port(Family::V4, 53)
        };
        let blocks = firewall.blocks(Hook::Forward, &packet);
        Some(blocks.first()?.cause.clone())
    }

    #[test]
    fn rules_for_other_packets_leave_the_policy_to_decide() {
        let others = [
            "FORWARD -m comment --comment \"not -j ACCEPT \\\" ! -s\" -j SUB",
            "FORWARD -i docker+ -j ACCEPT",
            "FORWARD ! -s 10.1.0.0/16 -j ACCEPT",
            "FORWARD -p tcp -m tcp --dport 53 -j ACCEPT",
            "FORWARD -p udp -m multiport --dports 1:52,54 -j ACCEPT",
            "SUB -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT",
            "SUB -m mark --mark 0x4000/0x4000 -j ACCEPT",
            "SUB -m set --match-set banned src -j DROP",
            "SUB -j RETURN",
            "SUB -j ACCEPT",
        ];
        assert!(cause(&others).unwrap().contains("policy"));
    }

    #[test]
    fn any_rule_that_may_accept_silences_the_alarm() {
        for rules in [
            &["FORWARD -j SUB", "SUB -s 10.1.0.0/16 -j ACCEPT"][..],
            &["FORWARD -i cni+ ! -o cni0 -j ACCEPT"],
            &["FORWARD -m set --match-set pods src -j ACCEPT"],
            &[
                "FORWARD -j MARK --set-xmark 0x1/0x1",
                "FORWARD -m mark --mark 0x1/0x1 -j ACCEPT",
            ],
            &[
                "FORWARD -j SUB",
                "SUB -d 10.9.0.0/16 -j RETURN",
                "SUB -j DROP",
                "FORWARD -j ACCEPT",
            ],
            &["FORWARD -j FORWARD"],
        ] {
            assert_eq!(cause(rules), None, "{rules:?}");
        }
    }

    #[test]
    fn the_rule_that_drops_is_named() {
        let rules = [
            "FORWARD -j SUB",
            "FORWARD -j ACCEPT",
            "SUB -p udp -m udp --dport 53 -j REJECT --reject-with x",
        ];
        assert!(cause(&rules).unwrap().contains("-A SUB -p udp"));
    }
}
