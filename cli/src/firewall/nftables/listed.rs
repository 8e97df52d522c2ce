//! Reading the tables that iptables has not shown.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use cleat_cni::Result;
use cleat_net::nft::Nft;
use cleat_net::nft_listing::{self, Expression, Layer, TableName};
use cleat_net::{Namespace, tool};

use super::machine;
use super::sets::Sets;
use crate::firewall::packet::Packet;
use crate::firewall::place::{Hook, Level, Place};
use crate::firewall::ruleset::{BaseChain, Body, Branch, Rule, Syntax, Table};
use crate::output::shell_word;

/// In the order of the kernel's numbers. The last is the ingress of an `inet` table.
const HOOKS: [Hook; 6] = [
    Hook::Prerouting,
    Hook::Input,
    Hook::Forward,
    Hook::Output,
    Hook::Postrouting,
    Hook::Prerouting,
];
const HOOKS_OF_A_LINK: [Hook; 2] = [Hook::Prerouting, Hook::Postrouting];

/// `of_iptables` are left out, since its extensions can only be read from its own listing.
pub fn read(of_iptables: &[Table]) -> Result<Vec<Table>> {
    let nft = Rc::new(Nft::open()?);
    let mut by_table: BTreeMap<(TableName, bool), Vec<BaseChain>> = BTreeMap::new();
    for listed in nft_listing::base_chains(&nft)? {
        if listed.is_dormant || of_iptables.iter().any(|table| has_chain(table, &listed)) {
            continue;
        }
        let hooks = match listed.table.layer {
            Layer::Device => &HOOKS_OF_A_LINK[..],
            _ => &HOOKS[..],
        };
        let Some(hook) = hooks.get(listed.hook as usize) else {
            continue;
        };
        let is_of_links = listed.table.layer == Layer::Device || !listed.links.is_empty();
        let chains = by_table.entry((listed.table, is_of_links)).or_default();
        chains.push(BaseChain {
            name: listed.name,
            hook: *hook,
            priority: listed.priority,
            is_nat: listed.is_nat,
            drops_by_default: listed.drops_by_default,
            links: listed.links,
        });
    }
    let mut tables = Vec::new();
    for ((name, is_of_links), base_chains) in by_table {
        let mut table = read_table(&nft, name)?;
        table.base_chains = base_chains;
        if is_of_links {
            table.level = Level::Link;
        }
        tables.push(table);
    }
    Ok(tables)
}

fn has_chain(table: &Table, chain: &nft_listing::BaseChain) -> bool {
    let mut base_chains = table.base_chains.iter();
    table.family.map(Layer::Ip) == Some(chain.table.layer)
        && table.name == chain.table.name
        && table.title.contains("-nft")
        && base_chains.any(|known| known.name == chain.name)
}

fn read_table(nft: &Rc<Nft>, name: TableName) -> Result<Table> {
    let title = format!("{} {}", name.layer.word(), shell_word(&name.name));
    let origin = Rc::new(Origin {
        sets: Sets::of(nft.clone(), &name)?,
        namespace: Namespace::own()?,
        table: name.clone(),
        title: title.clone(),
    });
    let mut chains: HashMap<String, Vec<Rule>> = HashMap::new();
    for listed in nft_listing::rules(nft, &name)? {
        let body = ListedRule {
            origin: origin.clone(),
            handle: listed.handle,
            expressions: listed.expressions,
        };
        chains.entry(listed.chain.clone()).or_default().push(Rule {
            chain: listed.chain,
            comment: listed.comment,
            line: String::new(),
            body: Box::new(body),
        });
    }
    Ok(Table {
        name: name.name,
        title,
        syntax: Syntax::Nftables,
        level: match name.layer {
            Layer::Bridge => Level::Bridge,
            _ => Level::Ip,
        },
        family: match name.layer {
            Layer::Ip(family) => Some(family),
            _ => None,
        },
        chains,
        base_chains: Vec::new(),
    })
}

/// What the rules of a table share.
struct Origin {
    sets: Sets,
    namespace: Namespace,
    table: TableName,
    title: String,
}

struct ListedRule {
    origin: Rc<Origin>,
    handle: u64,
    expressions: Vec<Expression>,
}

impl ListedRule {
    /// The rule as `nft` prints it, if the node has that program.
    fn text(&self, chain: &str) -> Option<String> {
        let table = &self.origin.table;
        // `nft` joins its arguments and parses them again, so a name could smuggle in a command.
        let is_plain = |name: &str| {
            name.chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        };
        if !is_plain(&table.name) || !is_plain(chain) {
            return None;
        }
        let program = tool::find("nft")?;
        let arguments = [
            "-a",
            "-s",
            "--",
            "list",
            "chain",
            table.layer.word(),
            &table.name,
            chain,
        ];
        let run = || tool::run(&program, &arguments, "");
        let listing = self.origin.namespace.enter(run).ok()?.ok()?;
        let ending = format!(" # handle {}", self.handle);
        let text = listing
            .lines()
            .find_map(|line| line.strip_suffix(&ending))?;
        Some(text.trim().into())
    }
}

impl Body for ListedRule {
    fn apply(&self, packet: &Packet, place: &Place) -> Vec<Branch> {
        machine::run(&self.expressions, &self.origin.sets, packet, place)
    }

    fn is_unconditional(&self) -> bool {
        let mut expressions = self.expressions.iter();
        expressions.all(|it| matches!(it, Expression::Verdict(_) | Expression::Harmless))
    }

    fn describe(&self, rule: &Rule) -> String {
        let chain = format!("{} {}", self.origin.title, shell_word(&rule.chain));
        let handle = self.handle;
        match self.text(&rule.chain) {
            Some(text) => {
                format!("the rule `{text}`, with handle {handle} in the nftables chain {chain}")
            }
            None => format!("the rule with handle {handle} in `nft -a list chain {chain}`"),
        }
    }
}
