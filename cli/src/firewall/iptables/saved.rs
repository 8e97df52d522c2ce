//! Reading the tables of both families and both flavours.

use std::collections::HashMap;

use cleat_cni::Result;
use cleat_engine::Node;
use cleat_engine::rules::iptables::Tables;
use cleat_net::Family;
use cleat_net::iptables::{Flavour, flavours_with_chain};
use cleat_net::nft::Nft;

use super::conditions::{self, Condition, Holds};
use super::options;
use super::targets::Target;
use crate::firewall::packet::Packet;
use crate::firewall::place::{Hook, Level, Place};
use crate::firewall::ruleset::{Action, BaseChain, Body, Branch, Rule, Syntax, Table};

/// Each table with the priority of its chains. The kernel decides when nat chains run.
const TABLES: [(&str, i32); 5] = [
    ("raw", -300),
    ("mangle", -150),
    ("nat", -100),
    ("filter", 0),
    ("security", 50),
];
const PRIORITY_OF_SOURCE_NAT: i32 = 100;

const BASE_CHAINS: [(&str, Hook); 5] = [
    ("PREROUTING", Hook::Prerouting),
    ("INPUT", Hook::Input),
    ("FORWARD", Hook::Forward),
    ("OUTPUT", Hook::Output),
    ("POSTROUTING", Hook::Postrouting),
];

pub fn read(node: &Node) -> Result<Vec<Table>> {
    let nft = node.nft()?;
    let mut tables = Vec::new();
    for family in Family::BOTH {
        for flavour in [Flavour::Nft, Flavour::Legacy] {
            for (name, priority) in TABLES {
                // Reading a table that is not in use would load it.
                if !is_in_use(nft, family, flavour, name) {
                    continue;
                }
                let listing = Tables::of(node, family, Some(flavour))?.read_whole(name)?;
                let mut table = empty_table(family, flavour, name, listing.chains());
                add_rules(&mut table, listing.saved());
                add_base_chains(&mut table, priority, |chain| {
                    listing.drops_by_default(chain)
                });
                tables.push(table);
            }
        }
    }
    Ok(tables)
}

fn is_in_use(nft: &Nft, family: Family, flavour: Flavour, table: &'static str) -> bool {
    if !flavour.has_table(nft, family, table) {
        return false;
    }
    // A native nftables table may have the same name, but it has none of iptables' base chains.
    flavour == Flavour::Legacy
        || BASE_CHAINS.iter().any(|(chain, _)| {
            let flavours = flavours_with_chain(nft, family, table, chain);
            flavours.is_ok_and(|flavours| flavours.contains(&flavour))
        })
}

fn empty_table<'a>(
    family: Family,
    flavour: Flavour,
    name: &str,
    chains: impl Iterator<Item = &'a str>,
) -> Table {
    let program = family.pick("iptables", "ip6tables");
    let mut title = match flavour {
        Flavour::Nft => format!("{program}-nft"),
        Flavour::Legacy => format!("{program}-legacy"),
    };
    if name != "filter" {
        title += &format!(" -t {name}");
    }
    Table {
        name: name.into(),
        title,
        syntax: Syntax::Iptables,
        level: Level::Ip,
        family: Some(family),
        chains: HashMap::from_iter(chains.map(|chain| (chain.into(), Vec::new()))),
        base_chains: Vec::new(),
    }
}

/// `lines` are those that append a rule, each without its `-A `.
fn add_rules<'a>(table: &mut Table, lines: impl Iterator<Item = &'a str>) {
    for line in lines {
        let (chain, options) = options::split(line);
        let mut names = options.iter().map(|option| option.name);
        let jump = names.position(|name| name == "-j" || name == "-g");
        let (matches, target) = options.split_at(jump.unwrap_or(options.len()));
        let comment = matches.iter().find(|option| option.name == "--comment");
        let body = SavedRule {
            command: table.title.clone(),
            conditions: conditions::parse(matches),
            target: Target::parse(target, |name| table.chains.contains_key(name)),
        };
        table.chains.entry(chain.into()).or_default().push(Rule {
            chain: chain.into(),
            comment: comment.map_or("", |it| it.value().trim_matches('"')).into(),
            line: line.into(),
            body: Box::new(body),
        });
    }
}

fn add_base_chains(table: &mut Table, priority: i32, drops_by_default: impl Fn(&str) -> bool) {
    let is_nat = table.name == "nat";
    for (name, hook) in BASE_CHAINS {
        let is_source_nat = is_nat && matches!(hook, Hook::Input | Hook::Postrouting);
        if table.chains.contains_key(name) {
            table.base_chains.push(BaseChain {
                name: name.into(),
                hook,
                priority: if is_source_nat {
                    PRIORITY_OF_SOURCE_NAT
                } else {
                    priority
                },
                is_nat,
                drops_by_default: drops_by_default(name),
                links: Vec::new(),
            });
        }
    }
}

struct SavedRule {
    command: String,
    conditions: Vec<Condition>,
    target: Target,
}

impl Body for SavedRule {
    fn apply(&self, packet: &Packet, place: &Place) -> Vec<Branch> {
        let holds = conditions::hold(&self.conditions, packet, place);
        if holds == Holds::No {
            return Vec::new();
        }
        let taken = Branch {
            is_doubtful: holds == Holds::Unknown,
            ..self.target.apply(*packet, place)
        };
        if holds == Holds::Yes {
            return vec![taken];
        }
        vec![taken, Branch::new(*packet, Action::Continue)]
    }

    fn is_unconditional(&self) -> bool {
        self.conditions.is_empty()
    }

    fn describe(&self, rule: &Rule) -> String {
        format!("the rule `{} -A {}`", self.command, rule.line)
    }
}

#[cfg(test)]
mod tests {
    use cleat_engine::record::Protocol;
    use cleat_net::rtnl::Link;

    use super::*;
    use crate::firewall::decision::Fate;
    use crate::firewall::walk;

    /// The cause for which FORWARD, with a policy of DROP, surely stops a pod's DNS query.
    fn cause(rules: &[&str]) -> Option<String> {
        let chains = ["FORWARD", "SUB"].into_iter();
        let mut table = empty_table(Family::V4, Flavour::Nft, "filter", chains);
        add_rules(&mut table, rules.iter().copied());
        add_base_chains(&mut table, 0, |_| true);
        let [cni0, eth0] = ["cni0", "eth0"].map(|name| Link {
            name: name.into(),
            ..Link::default()
        });
        let place = Place {
            in_link: Some(&cni0),
            out_link: Some(&eth0),
            ..Place::new(Hook::Forward, &[])
        };
        let pod = "10.1.0.2".parse().unwrap();
        let packet = Packet::new(Protocol::Udp, pod, "192.0.2.1:53".parse().unwrap());
        let passages = walk::through(&table, &table.base_chains[0], &place, packet.into());
        if passages.iter().any(|passage| passage.fate != Fate::Dropped) {
            return None;
        }
        Some(passages[0].decisions.last()?.cause())
    }

    #[test]
    fn rules_for_other_packets_leave_the_policy_to_decide() {
        let others = [
            "FORWARD -m comment --comment \"not -j ACCEPT \\\" ! -s\" -j SUB",
            "FORWARD -m comment --comment -j -i docker+ -j ACCEPT",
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
            &["FORWARD -m socket -j ACCEPT"],
            &[
                "FORWARD -j MARK --set-xmark 0x1/0x1",
                "FORWARD -m mark --mark 0x1/0x1 -j ACCEPT",
            ],
            &[
                "FORWARD -j SUB",
                "SUB -m set --match-set pods src -j RETURN",
                "SUB -j DROP",
                "FORWARD -j ACCEPT",
            ],
            &["FORWARD -j FORWARD"],
            &["FORWARD -j NFQUEUE --queue-num 1"],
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
