//! An admin's rules in iptables' nat table that our own nftables tables would overrule.
//!
//! A packet that leaves that table without NAT goes on to ours. So what the admin kept from the
//! reference's chains, we would publish or masquerade all the same.

use std::collections::HashSet;

use cleat_cni::Result;
use cleat_net::Family;
use cleat_net::iptables::{Flavour, Iptables};
use cleat_net::nft::Nft;
use cleat_net::outline::{Action, Outline, Step};

use super::iptables::{HOST_PORTS, MASQUERADE_MARKED, SET_MARK};

const NAT: &str = "nat";

/// Chains that a program writes, and not an admin. `DOCKER-USER` is the admin's.
const MANAGED_CHAINS: [&str; 5] = [
    "DOCKER",
    "DOCKER-INGRESS",
    HOST_PORTS,
    MASQUERADE_MARKED,
    SET_MARK,
];
const MANAGED_PREFIXES: [&str; 8] = [
    "CNI-DN-", "CNI-SN-", "KUBE-", "FLANNEL-", "cali-", "CILIUM_", "NETAVARK", "DOCKER_",
];
/// A pod's chain for masquerading is named this, and then a digest.
const POD_CHAIN_PREFIX: &str = "CNI-";
const POD_CHAIN_DIGITS: usize = 24;
/// The comment on the rules that flanneld writes directly into POSTROUTING.
const FLANNELD_COMMENT: &str = "flanneld masq";

/// What rules of ours are for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    HostPorts,
    Masquerade,
}

impl Purpose {
    /// The chains through which a packet reaches the reference's rules for a pod.
    fn chains(self) -> &'static [&'static str] {
        match self {
            Purpose::HostPorts => &[
                "PREROUTING",
                "OUTPUT",
                HOST_PORTS,
                SET_MARK,
                MASQUERADE_MARKED,
            ],
            Purpose::Masquerade => &["POSTROUTING"],
        }
    }
}

/// One such rule.
pub struct Bypass {
    purpose: Purpose,
    family: Family,
    flavour: Flavour,
    chain: String,
    /// Its place in the chain, from 0.
    index: usize,
    /// Whether the table has the reference's chain of host ports, so that the rule has had effect.
    pub has_guarded_ports: bool,
}

impl Bypass {
    /// Asks the kernel, and runs no program.
    pub fn find(nft: &Nft, family: Family, purpose: Purpose) -> Result<Option<Bypass>> {
        for table in Outline::of_iptables(nft, family, NAT)? {
            for chain in purpose.chains() {
                let mut search = Search::new(&table, chain);
                let Some((chain, index)) = search.in_chain(chain)? else {
                    continue;
                };
                let is_for_ports = purpose == Purpose::HostPorts;
                return Ok(Some(Bypass {
                    purpose,
                    family,
                    flavour: table.flavour(),
                    chain,
                    index,
                    has_guarded_ports: is_for_ports && table.has_chain(HOST_PORTS)?,
                }));
            }
        }
        Ok(None)
    }

    /// Quotes the rule if iptables can print it, and otherwise says where it is.
    pub fn describe(&self) -> String {
        let command = self.family.pick("iptables", "ip6tables");
        let effect = match self.purpose {
            Purpose::HostPorts => "decides who reaches a host port",
            Purpose::Masquerade => "exempts traffic from masquerading",
        };
        let rule = match self.text() {
            Some(text) => format!("`-t nat -A {text}`"),
            None => format!("rule {} of the nat chain {}", self.index + 1, self.chain),
        };
        format!("{command} {effect}, with {rule}")
    }

    fn text(&self) -> Option<String> {
        let program = Iptables::find(self.family, Some(self.flavour))?;
        let table = program.read(NAT).ok()?;
        let start = format!("{} ", self.chain);
        let mut rules = table.saved().filter(|rule| rule.starts_with(&start));
        rules.nth(self.index).map(String::from)
    }
}

/// A walk from one chain, through the admin's chains that it leads to.
struct Search<'a> {
    table: &'a Outline<'a>,
    start: &'a str,
    visited: HashSet<String>,
    has_passed_host_ports: bool,
}

impl<'a> Search<'a> {
    fn new(table: &'a Outline<'a>, start: &'a str) -> Search<'a> {
        Search {
            table,
            start,
            visited: HashSet::new(),
            has_passed_host_ports: false,
        }
    }

    /// The chain and the index of the first bypass.
    fn in_chain(&mut self, chain: &str) -> Result<Option<(String, usize)>> {
        for (index, step) in self.table.steps(chain)?.iter().enumerate() {
            if self.is_bypass(chain, step) {
                return Ok(Some((chain.into(), index)));
            }
            let (Action::Jump(next) | Action::Goto(next)) = &step.action else {
                continue;
            };
            if next == HOST_PORTS {
                self.has_passed_host_ports = true;
            }
            if !is_managed(next)
                && self.visited.insert(next.clone())
                && let Some(found) = self.in_chain(next)?
            {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn is_bypass(&self, chain: &str, step: &Step) -> bool {
        if step.comment.contains(FLANNELD_COMMENT) {
            return false;
        }
        match step.action {
            Action::Accept | Action::Unknown => true,
            // In a chain that is jumped to, these only lead back to the rest of the first.
            Action::Return | Action::Goto(_) => chain == self.start,
            // iptables' NAT comes before ours. That matters only where the reference's came first.
            Action::Dnat | Action::Redirect => self.has_passed_host_ports,
            Action::Snat => self.start == MASQUERADE_MARKED,
            Action::Continue | Action::Drop | Action::Jump(_) | Action::Masquerade => false,
        }
    }
}

fn is_managed(chain: &str) -> bool {
    let mut prefixes = MANAGED_PREFIXES.iter();
    let has_managed_prefix = prefixes.any(|prefix| chain.starts_with(prefix));
    has_managed_prefix || MANAGED_CHAINS.contains(&chain) || is_a_pods(chain)
}

fn is_a_pods(chain: &str) -> bool {
    let digits = chain.strip_prefix(POD_CHAIN_PREFIX).unwrap_or_default();
    digits.len() == POD_CHAIN_DIGITS && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}
