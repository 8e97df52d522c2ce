//! Removing the rules that a saved ruleset has brought back after their pods were deleted.
//!
//! A pod's chains look the same whether we or the reference wrote them. So a rule that no record
//! lists goes only on proof that its address is another pod's, or nobody's.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use cleat_cni::text::counted;
use cleat_cni::{Cidr, Result};
use cleat_ipam::config::DEFAULT_DATA_DIR;
use cleat_ipam::leases::Lease;
use cleat_net::iptables::{Edit, Flavour, Iptables, flavours_with_chain};
use cleat_net::{Family, nft};

use super::additions;
use super::chains::{self, FORWARD, HOST_PORTS, Table};
use super::checking::without_comment;
use super::lines::{AcceptRules, Lines};
use super::pod_chains::{self, PodChain};
use super::programs::Tables;
use super::reading::read_if_present;
use super::removing::remove_chain;
use crate::liveness::Census;
use crate::node::{Backend, Node};
use crate::record::{Opening, Record, names};
use crate::rules::host_port::argument;
use crate::rules::living;

/// Reads a table, after removing its outdated rules in a transaction of their own. The chains of
/// `new` are about to be written whole, and are left.
pub fn read_without(
    node: &Node,
    table: Table,
    family: Family,
    new: Option<&Record>,
    living: &[Record],
) -> Result<Edit> {
    let tables = Tables::of(node, family, None)?;
    let mut edit = tables.read(table.name())?;
    let judge = Judge {
        node,
        living,
        records: OnceCell::new(),
        other_family: OnceCell::new(),
        census: OnceCell::new(),
    };
    let outdated = match table {
        Table::Nat => judge.remove_chains(&mut edit, family, new),
        Table::Filter => judge.remove_from_filter(&mut edit),
        Table::Mangle => judge.remove_from_mangle(&mut edit, family),
    };
    let removed = match outdated {
        Ok(0) => return Ok(edit),
        Ok(pods) => tables.apply(&[edit]).map(|_| pods),
        Err(error) => Err(error),
    };
    if let Some(pods) = node.warn_on_error(removed) {
        node.report_repair(format!(
            "removed the outdated iptables {} rules of {}",
            table.name(),
            counted(pods, "pod")
        ));
    }
    tables.read(table.name())
}

/// Whether a table may have pods' chains, which may be outdated. This runs no program.
pub fn may_be_in(node: &Node, table: Table, family: Family) -> Result<bool> {
    if table != Table::Nat || Iptables::find(family, None).is_none() {
        return Ok(false);
    }
    let nft = node.nft()?;
    let nat = nft::Table {
        family: nft::TableFamily::Ip(family),
        name: table.name(),
    };
    if nft.has_table(nat)?
        && nft
            .chains(nat)?
            .iter()
            .any(|chain| chains::is_a_pods(chain))
    {
        return Ok(true);
    }
    Ok(flavours_with_chain(nft, family, table.name(), HOST_PORTS)?.contains(&Flavour::Legacy))
}

/// A number that changes when a pod's chain comes, goes or is loaded again. `None` means that
/// nftables holds no such chain. This runs no program.
pub fn digest_of_chains(node: &Node) -> Result<Option<u64>> {
    let nft = node.nft()?;
    let mut hasher = DefaultHasher::new();
    let mut has_any = false;
    for family in Family::BOTH {
        let nat = nft::Table {
            family: nft::TableFamily::Ip(family),
            name: Table::Nat.name(),
        };
        let Some(table_handle) = nft.table_handle(nat)? else {
            continue;
        };
        let mut handles = nft.chain_handles(nat)?;
        handles.retain(|(name, _)| chains::is_a_pods(name));
        has_any |= !handles.is_empty();
        (table_handle, handles).hash(&mut hasher);
    }
    Ok(has_any.then(|| hasher.finish()))
}

/// The living pods that have rules in one chain.
#[derive(Default)]
struct Users<'a> {
    records: Vec<&'a Record>,
    /// All that they call for, without comments.
    rules: Vec<String>,
}

/// On a node whose rules all have records, this reads nothing more.
struct Judge<'a> {
    node: &'a Node,
    living: &'a [Record],
    records: OnceCell<Vec<Record>>,
    /// The pods' chains in the family that is not being judged.
    other_family: OnceCell<Vec<PodChain>>,
    census: OnceCell<Census>,
}

impl Judge<'_> {
    /// Returns how many containers had such chains.
    fn remove_chains(&self, nat: &mut Edit, family: Family, new: Option<&Record>) -> Result<usize> {
        let mut containers = BTreeSet::new();
        let mut users_by_chain: HashMap<String, Users> = HashMap::new();
        for record in self.living {
            let lines = Lines::of(Table::Nat, family, record);
            let rules: Vec<String> = lines.required().map(without_comment).collect();
            for name in lines.own_chains {
                let users = users_by_chain.entry(name).or_default();
                users.records.push(record);
                users.rules.extend_from_slice(&rules);
            }
        }
        for (name, chain) in pod_chains::all(nat) {
            if new.is_some_and(|new| uses(new, family, &name, &chain)) {
                continue;
            }
            let users = users_by_chain.remove(&name).unwrap_or_default();
            if self.is_outdated(&chain, &users)? {
                let users: Vec<Record> = users.records.into_iter().cloned().collect();
                remove_chain(nat, family, &name, &users);
                containers.insert(chain.container.to_string());
            }
        }
        Ok(containers.len())
    }

    /// Whether the chain has rules that its `users` do not call for, and none of them is that of a
    /// pod which may live.
    fn is_outdated(&self, chain: &PodChain, users: &Users) -> Result<bool> {
        let expected: HashSet<&String> = users.rules.iter().collect();
        let mut is_outdated = false;
        for (rule, ip) in &chain.rules {
            if expected.contains(&without_comment(rule)) {
                continue;
            }
            let is_older_copy = users.records.iter().any(|user| user.ips().contains(ip));
            if !is_older_copy && !self.has_left(chain, *ip)? {
                return Ok(false);
            }
            is_outdated = true;
        }
        Ok(is_outdated)
    }

    /// Whether the chain's container is proved to have `ip` no longer.
    fn has_left(&self, chain: &PodChain, ip: IpAddr) -> Result<bool> {
        if let Some(holder) = self.holder_of(chain, ip)? {
            return Ok(holder != *chain.container);
        }
        if self.is_claimed_by_another(chain, ip)? {
            return Ok(true);
        }
        // The rules of a pod that has had no DEL go when it is reclaimed, and those of a pod on a LAN
        // when its address is given out. That cannot wait if they take a living pod's traffic: they
        // are then judged as that pod's ADD judged whatever held its port.
        let may_wait = !chain.contests(self.living);
        if may_wait && (self.awaits_reclaiming(chain, ip)? || self.is_on_a_lan(ip)?) {
            return Ok(false);
        }
        Ok(self.is_nobodys(ip)? && !self.lives_in_other_family(chain, Family::of(ip))?)
    }

    fn holder_of(&self, chain: &PodChain, ip: IpAddr) -> Result<Option<String>> {
        let network = chain.network.as_ref();
        living::holder_of(self.node, self.records()?, network, ip, || self.census())
    }

    /// Whether a namespace holds an address that the container's rules or leases name in the other
    /// family, and which is not known to be another pod's by now.
    fn lives_in_other_family(&self, chain: &PodChain, family: Family) -> Result<bool> {
        let mut addresses = BTreeSet::new();
        for other in self.chains_in_other_family(family)? {
            if other.container == chain.container && other.network == chain.network {
                addresses.extend(other.rules.iter().map(|(_, ip)| *ip));
            }
        }
        let mut leases = Vec::new();
        for store in self.stores_of(chain)? {
            leases.extend(Lease::list(&store).unwrap_or_default());
        }
        for lease in leases {
            let Some(holder) = lease.holder else {
                continue;
            };
            if holder.container != *chain.container {
                addresses.remove(&lease.ip);
            } else if Family::of(lease.ip) != family {
                addresses.insert(lease.ip);
            }
        }
        for ip in addresses {
            let holder = self.holder_of(chain, ip)?;
            if holder.is_none_or(|holder| holder == *chain.container)
                && self.census()?.finds_on_this_node(ip)
                && !self.is_claimed_by_another(chain, ip)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn chains_in_other_family(&self, family: Family) -> Result<&[PodChain]> {
        if let Some(chains) = self.other_family.get() {
            return Ok(chains);
        }
        let nat = read_if_present(self.node, family.pick(Family::V6, Family::V4), Table::Nat)?;
        let chains = nat.map(|nat| pod_chains::all(&nat)).unwrap_or_default();
        Ok(self
            .other_family
            .get_or_init(|| chains.into_values().collect()))
    }

    /// Whether an ADD of another container on the chain's network has got as far as claiming `ip`.
    fn is_claimed_by_another(&self, chain: &PodChain, ip: IpAddr) -> Result<bool> {
        for record in self.records()? {
            if record.addresses.is_empty()
                && record.owner.container != chain.container
                && Some(&record.owner.network) == chain.network.as_ref()
                && let Some(link) = record.tag().host_link(self.node)?
                && names::claimed_by(&link).contains(&ip)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the chain's container still has a record or a lease for `ip`.
    fn awaits_reclaiming(&self, chain: &PodChain, ip: IpAddr) -> Result<bool> {
        for record in self.records()? {
            if record.owner.container == chain.container && record.ips().contains(&ip) {
                return Ok(true);
            }
        }
        for store in self.stores_of(chain)? {
            if let Some(lease) = Lease::read(&store, ip)?
                && let Some(holder) = lease.holder
                && holder.container == *chain.container
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn stores_of(&self, chain: &PodChain) -> Result<BTreeSet<PathBuf>> {
        let mut stores = BTreeSet::new();
        let Some(network) = &chain.network else {
            return Ok(stores);
        };
        stores.insert(Path::new(DEFAULT_DATA_DIR).join(&**network));
        for record in self.records()? {
            if record.owner.network == *network {
                stores.extend(record.store.clone());
            }
        }
        Ok(stores)
    }

    /// Returns how many attachments had rules for invalid packets that are outdated.
    fn remove_from_mangle(&self, mangle: &mut Edit, family: Family) -> Result<usize> {
        let mut expected = HashSet::new();
        let mut listed = BTreeSet::new();
        for record in self.living {
            let lines = Lines::of(Table::Mangle, family, record);
            expected.extend(lines.required().map(String::from));
            if record.masquerade.is_some() {
                listed.insert(record.tag());
            }
        }
        let mut owners = BTreeSet::new();
        for (rule, tag) in additions::for_invalid_packets(mangle) {
            if expected.contains(&rule) {
                continue;
            }
            if listed.contains(&tag) || tag.host_link(self.node)?.is_none() {
                mangle.delete(&rule);
                owners.insert(tag);
            }
        }
        Ok(owners.len())
    }

    /// Returns how many addresses had outdated rules.
    fn remove_from_filter(&self, filter: &mut Edit) -> Result<usize> {
        let mut addresses = self.remove_openings(filter)?;
        for (rule, ip) in additions::for_host_ports(filter) {
            if !self.may_allow_host_ports(ip)? {
                filter.delete(&rule);
                addresses.insert(ip);
            }
        }
        Ok(addresses.len())
    }

    fn may_allow_host_ports(&self, ip: IpAddr) -> Result<bool> {
        let mut holders = self
            .living
            .iter()
            .filter(|record| record.ips().contains(&ip))
            .peekable();
        if holders.peek().is_none() {
            return Ok(!self.is_nobodys(ip)?);
        }
        Ok(
            holders.any(|record| match record.isolation_in(Backend::Iptables) {
                Some(isolation) => isolation.allows_host_ports,
                // A rebuilt record may not list its pod's isolation.
                None => record.rebuilt,
            }),
        )
    }

    /// Returns the addresses that had such rules. Only we accept the callers of host ports, so that
    /// rule tells our openings from the reference's.
    fn remove_openings(&self, filter: &mut Edit) -> Result<BTreeSet<IpAddr>> {
        let mut unlisted = BTreeSet::new();
        for rule in filter.saved().filter(|rule| rule.starts_with(FORWARD)) {
            if let Some(Ok(pod)) = argument(rule, "-d").map(str::parse::<Cidr>)
                && AcceptRules::of(pod.ip()).host_port_callers == rule
            {
                unlisted.insert(pod.ip());
            }
        }
        for record in self.living {
            if let Some(Opening::Iptables(_)) = record.opening() {
                for ip in record.ips() {
                    unlisted.remove(&ip);
                }
            }
        }
        let mut removed = BTreeSet::new();
        for ip in unlisted {
            // The rules of a recorded pod go with its record.
            let mut records = self.records()?.iter();
            if !records.any(|record| record.ips().contains(&ip))
                && !self.is_on_a_lan(ip)?
                && self.is_nobodys(ip)?
            {
                let accept = AcceptRules::of(ip);
                filter.delete(&accept.replies);
                filter.delete(&accept.outgoing);
                filter.delete(&accept.host_port_callers);
                removed.insert(ip);
            }
        }
        Ok(removed)
    }

    fn is_nobodys(&self, ip: IpAddr) -> Result<bool> {
        if !self.node.settings.reclaim {
            return Ok(false);
        }
        Ok(self.census()?.judge(ip).is_dead())
    }

    fn census(&self) -> Result<&Census> {
        if let Some(census) = self.census.get() {
            return Ok(census);
        }
        let census = Census::take(self.node)?;
        Ok(self.census.get_or_init(|| census))
    }

    /// A pod that the node reaches through a card has no veth, and the census may miss it.
    fn is_on_a_lan(&self, ip: IpAddr) -> Result<bool> {
        let rtnl = self.node.rtnl()?;
        let Some(route) = rtnl.route_to(ip)?.filter(|route| route.gateway.is_none()) else {
            return Ok(false);
        };
        let link = rtnl.link_at(route.link)?;
        Ok(link.is_some_and(|link| !link.is_bridge() && !link.is_veth()))
    }

    fn records(&self) -> Result<&[Record]> {
        if let Some(records) = self.records.get() {
            return Ok(records);
        }
        let records = Record::all(self.node)?;
        Ok(self.records.get_or_init(|| records))
    }
}

fn uses(record: &Record, family: Family, name: &String, chain: &PodChain) -> bool {
    record.owner.container == chain.container
        && Lines::of(Table::Nat, family, record)
            .own_chains
            .contains(name)
}
