//! A record's rules for iptables. They have the reference's comments, and are spelt as
//! `iptables-save` prints them, so that they can be recognised.

use std::net::{IpAddr, SocketAddr};

use cleat_cni::{Attachment, Cidr};
use cleat_net::Family;
use cleat_net::iptables::{Edit, quote};

use super::additions;
use super::chains::{
    self, FORWARD, HOST_PORTS, INVALID, ISOLATION_1, ISOLATION_2, MASQUERADE_MARKED, SET_MARK,
    Table,
};
use crate::node::Backend;
use crate::record::{Isolation, Mapping, Opening, Ports, Protocol, Record};
use crate::rules::special_ranges::multicast;

/// iptables' limit on a comment.
const LONGEST_COMMENT: usize = 255;
/// The `multiport` match takes at most this many ports.
const MOST_PORTS_IN_A_RULE: usize = 15;

/// Matches the packets that the node itself sends.
pub const FROM_THE_NODE: &str = " -m addrtype --src-type LOCAL";

/// Where a rule goes among its chain's other rules.
#[derive(Clone, Copy)]
enum Position {
    First,
    Last,
}

/// Whether a rule is looked for when a pod's rules are checked.
#[derive(Clone, Copy, PartialEq)]
enum Check {
    /// Without the rule, the pod is cut off.
    Required,
    /// The reference does not write the rule, or iptables may respell it.
    Skipped,
}

struct Line {
    /// The chain's name, and then the rule's arguments.
    rule: String,
    position: Position,
    check: Check,
}

/// A record's rules in one table of one family, and the chains that they need.
#[derive(Default)]
pub struct Lines {
    lines: Vec<Line>,
    /// Chains that all pods use.
    pub shared_chains: Vec<String>,
    /// Chains that belong to the pod.
    pub own_chains: Vec<String>,
    /// Another program's chain that some of the rules jump to.
    external_chain: Option<String>,
}

impl Lines {
    pub fn of(table: Table, family: Family, record: &Record) -> Lines {
        let mut lines = Lines::default();
        match table {
            Table::Nat => lines.add_nat_rules(family, record),
            Table::Filter => lines.add_filter_rules(family, record),
            Table::Mangle => lines.add_mangle_rules(family, record),
        }
        lines
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// The rules without which the pod is cut off.
    pub fn required(&self) -> impl Iterator<Item = &str> {
        self.lines
            .iter()
            .filter(|line| line.check == Check::Required)
            .map(|line| line.rule.as_str())
    }

    /// The other program's chain, if the rules need one and the table lacks it.
    pub fn chain_missing_from(&self, table: &Edit) -> Option<&str> {
        let chain = self.external_chain.as_deref()?;
        if table.has_chain(chain) {
            return None;
        }
        Some(chain)
    }

    /// Leaves out the jumps to a chain that is missing. A running pod is better off with the rest.
    pub fn possible_in(mut self, table: &Edit) -> Lines {
        if let Some(chain) = self.chain_missing_from(table) {
            let jump = format!(" -j {chain}");
            self.lines.retain(|line| !line.rule.ends_with(&jump));
        }
        self
    }

    /// Adds the chains and the rules that the table lacks.
    pub fn write_to(&self, edit: &mut Edit) {
        for chain in self.shared_chains.iter().chain(&self.own_chains) {
            edit.ensure_chain(chain);
        }
        for line in &self.lines {
            match line.position {
                Position::First => edit.ensure_first(&line.rule),
                Position::Last => edit.ensure_last(&line.rule),
            }
        }
    }

    fn push(&mut self, rule: String, position: Position, check: Check) {
        self.lines.push(Line {
            rule,
            position,
            check,
        });
    }

    /// Adds a required rule at the end of its chain.
    fn append(&mut self, rule: String) {
        self.push(rule, Position::Last, Check::Required);
    }

    /// Adds a required rule at the start of its chain.
    fn insert(&mut self, rule: String) {
        self.push(rule, Position::First, Check::Required);
    }

    fn add_nat_rules(&mut self, family: Family, record: &Record) {
        let addresses = record.addresses_in(family);
        if record.masquerade == Some(Backend::Iptables) && !addresses.is_empty() {
            self.add_masquerade(record, family, &addresses);
        }
        if let Some(ports) = record.ports_in(Backend::Iptables)
            && let Some(target) = ports.target(family)
        {
            let chain = chains::ports_chain(&record.owner);
            self.add_shared_port_rules(ports);
            self.add_own_port_rules(&chain, family, ports, target);
            self.add_port_entrances(&chain, &record.owner, family, ports);
            self.own_chains.push(chain);
        }
    }

    fn add_filter_rules(&mut self, family: Family, record: &Record) {
        let addresses = record.addresses_in(family);
        if addresses.is_empty() {
            return;
        }
        if let Some(Opening::Iptables(admin_chain)) = record.opening() {
            self.add_opening(admin_chain, &addresses);
        }
        if let Some(isolation) = record.isolation_in(Backend::Iptables) {
            self.add_isolation(isolation);
            if isolation.allows_host_ports {
                self.add_calls_to_host_ports(isolation, &addresses);
            }
        }
    }

    /// NAT skips a packet that belongs to no tracked flow, so that is dropped before it leaves with
    /// the pod's address. In the filter table, an earlier rule could accept it.
    fn add_mangle_rules(&mut self, family: Family, record: &Record) {
        let addresses = record.addresses_in(family);
        if record.masquerade != Some(Backend::Iptables) || addresses.is_empty() {
            return;
        }
        self.shared_chains.push(INVALID.into());
        let shared = comment("cleat: no packet escapes masquerading");
        self.insert(format!(
            "FORWARD -m conntrack --ctstate INVALID {shared} -j {INVALID}"
        ));
        let multicast = multicast(family);
        self.insert(format!("{INVALID} -d {multicast} {shared} -j RETURN"));

        let own = comment(&additions::owner_comment(&record.tag()));
        for address in addresses {
            let pod = Cidr::host(address.ip());
            for range in record.unmasqueraded.of(family) {
                let to_range = range_match("-d", range);
                self.insert(format!("{INVALID} -s {pod}{to_range} {own} -j RETURN"));
            }
            let subnet = address.subnet();
            self.append(format!("{INVALID} -s {pod} ! -d {subnet} {own} -j DROP"));
        }
    }

    fn add_masquerade(&mut self, record: &Record, family: Family, addresses: &[Cidr]) {
        let chain = chains::masquerade_chain(&record.owner);
        let comment = comment(&owner_in_comments(&record.owner));
        for range in record.unmasqueraded.of(family) {
            let to_range = range_match("-d", range);
            self.insert(format!("{chain}{to_range} {comment} -j RETURN"));
        }
        for address in addresses {
            let subnet = address.subnet();
            let pod = Cidr::host(address.ip());
            self.insert(format!("{chain} -d {subnet} {comment} -j ACCEPT"));
            self.append(format!("POSTROUTING -s {pod} {comment} -j {chain}"));
        }
        let multicast = multicast(family);
        self.append(format!("{chain} ! -d {multicast} {comment} -j MASQUERADE"));
        self.own_chains.push(chain);
    }

    /// The rules that every pod with host ports needs.
    fn add_shared_port_rules(&mut self, ports: &Ports) {
        self.shared_chains.push(HOST_PORTS.into());
        for hook in ["PREROUTING", "OUTPUT"] {
            self.append(format!(
                "{hook} -m addrtype --dst-type LOCAL -j {HOST_PORTS}"
            ));
        }
        if !ports.snat || ports.mark_chain.is_some() {
            return;
        }
        let mark = format!("{0:#x}/{0:#x}", ports.mark());
        self.shared_chains.push(SET_MARK.into());
        self.shared_chains.push(MASQUERADE_MARKED.into());
        self.append(format!(
            "{SET_MARK} {} -j MARK --set-xmark {mark}",
            comment("CNI portfwd masquerade mark")
        ));
        self.append(format!(
            "{MASQUERADE_MARKED} -m mark --mark {mark} -j MASQUERADE"
        ));
        self.insert(format!(
            "POSTROUTING {} -j {MASQUERADE_MARKED}",
            comment("CNI portfwd requiring masquerade")
        ));
    }

    /// The pod's own chain. For each host port, it marks some callers, and then redirects all that
    /// may call.
    fn add_own_port_rules(&mut self, chain: &str, family: Family, ports: &Ports, target: Cidr) {
        if family == Family::V6 {
            // IPv6 cannot route ::1 to a pod. Left alone, a call to it is refused at once, and
            // clients fall back to IPv4.
            let rule = format!("{chain} -d ::1/128 -j RETURN");
            self.push(rule, Position::First, Check::Skipped);
        }
        let mark_chain = ports.mark_chain.as_deref().unwrap_or(SET_MARK);
        let sources = masqueraded_sources(family, ports, target);
        let allowed_callers = ports.callers(family);
        for mapping in ports.leading_to(target) {
            let port = port_match(&mapping);
            for source in &sources {
                self.external_chain.clone_from(&ports.mark_chain);
                self.append(format!("{chain}{source} {port} -j {mark_chain}"));
            }
            let pod = SocketAddr::new(target.ip(), mapping.container_port);
            let redirect = format!("-j DNAT --to-destination {pod}");
            let Some(ranges) = &allowed_callers else {
                self.append(format!("{chain} {port} {redirect}"));
                continue;
            };
            self.append(format!("{chain} {port}{FROM_THE_NODE} {redirect}"));
            for &range in ranges {
                let from_range = range_match("-s", range);
                self.append(format!("{chain}{from_range} {port} {redirect}"));
            }
        }
    }

    /// The jumps from the shared chain of host ports to the pod's own `chain`.
    fn add_port_entrances(
        &mut self,
        chain: &str,
        owner: &Attachment,
        family: Family,
        ports: &Ports,
    ) {
        let comment = comment(&format!("dnat {}", owner_in_comments(owner)));
        let words = ports.conditions(family).iter();
        let conditions: String = words.map(|word| format!(" {}", quote(word))).collect();
        let check = if conditions.is_empty() {
            Check::Required
        } else {
            Check::Skipped
        };
        for protocol in Protocol::ALL {
            let numbers: Vec<String> = ports
                .mappings
                .iter()
                .filter(|mapping| mapping.protocol == protocol)
                .map(|mapping| mapping.host_port.to_string())
                .collect();
            for numbers in numbers.chunks(MOST_PORTS_IN_A_RULE) {
                let rule = format!(
                    "{HOST_PORTS} -p {} {comment} -m multiport --dports {}{conditions} -j {chain}",
                    protocol.name(),
                    numbers.join(",")
                );
                self.push(rule, Position::Last, check);
            }
        }
    }

    fn add_opening(&mut self, admin_chain: &str, addresses: &[Cidr]) {
        self.shared_chains.push(FORWARD.into());
        self.shared_chains.push(admin_chain.into());
        self.insert(forward_jump());
        self.insert(format!(
            "{FORWARD} {} -j {admin_chain}",
            comment("CNI firewall plugin admin overrides")
        ));
        for address in addresses {
            let accept = AcceptRules::of(address.ip());
            self.append(accept.replies);
            self.append(accept.outgoing);
            self.push(accept.host_port_callers, Position::Last, Check::Skipped);
        }
    }

    /// The first stage picks out packets that leave an isolated bridge. The second drops those
    /// that enter another.
    fn add_isolation(&mut self, isolation: &Isolation) {
        let any_policy = policy_comment("same-bridge|isolated");
        let own_policy = if isolation.within {
            policy_comment("isolated")
        } else {
            policy_comment("same-bridge")
        };
        let (bridge, check) = spell_link(&isolation.bridge);
        self.shared_chains.push(ISOLATION_1.into());
        self.shared_chains.push(ISOLATION_2.into());

        let enter = format!("FORWARD {any_policy} -j {ISOLATION_1}");
        self.push(enter, Position::First, check);
        let leaving =
            format!("{ISOLATION_1} -i {bridge} ! -o {bridge} {own_policy} -j {ISOLATION_2}");
        self.push(leaving, Position::First, check);
        if isolation.within {
            let within = format!("{ISOLATION_1} -i {bridge} -o {bridge} {own_policy} -j DROP");
            self.push(within, Position::First, check);
        }
        let entering = format!("{ISOLATION_2} -o {bridge} {any_policy} -j DROP");
        self.push(entering, Position::First, check);
        for stage in [ISOLATION_1, ISOLATION_2] {
            let rest = format!("{stage} {any_policy} -j RETURN");
            self.push(rest, Position::Last, Check::Skipped);
        }
    }

    /// Takes the flows that DNAT sends to the pod past the rules of its bridge, in both directions,
    /// unless the caller is on that bridge. Only such callers reach the second stage.
    fn add_calls_to_host_ports(&mut self, isolation: &Isolation, addresses: &[Cidr]) {
        let (bridge, check) = spell_link(&isolation.bridge);
        let redirected = "-m conntrack --ctstate DNAT --ctdir";
        let ending = additions::CALLABLE_ENDING;
        for address in addresses {
            let pod = Cidr::host(address.ip());
            let requests = format!("{ISOLATION_2} -d {pod} {redirected} ORIGINAL {ending}");
            self.insert(requests);
            let replies =
                format!("{ISOLATION_1} -s {pod} ! -o {bridge} {redirected} REPLY {ending}");
            self.push(replies, Position::First, check);
        }
    }
}

pub fn forward_jump() -> String {
    let comment = comment("CNI firewall plugin rules");
    format!("FORWARD {comment} -j {FORWARD}")
}

/// A link's name as a rule has it, and whether `iptables-save` is sure to print it alike.
fn spell_link(name: &str) -> (String, Check) {
    let is_plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    if is_plain {
        (name.into(), Check::Required)
    } else {
        (quote(name), Check::Skipped)
    }
}

/// The `option`, which is `-s` or `-d`, after a space. It is left out for a range of all addresses.
fn range_match(option: &str, range: Cidr) -> String {
    if range.prefix() == 0 {
        return String::new();
    }
    format!(" {option} {range}")
}

/// The rules that let the traffic of one pod address be forwarded.
pub struct AcceptRules {
    pub replies: String,
    pub outgoing: String,
    /// The reference does not write this one.
    pub host_port_callers: String,
}

impl AcceptRules {
    pub fn of(ip: IpAddr) -> AcceptRules {
        let pod = Cidr::host(ip);
        let state = "-m conntrack --ctstate";
        AcceptRules {
            replies: format!("{FORWARD} -d {pod} {state} RELATED,ESTABLISHED -j ACCEPT"),
            outgoing: format!("{FORWARD} -s {pod} -j ACCEPT"),
            host_port_callers: format!("{FORWARD} -d {pod} {state} DNAT -j ACCEPT"),
        }
    }
}

/// A match for each range of callers that is masqueraded. Each starts with a space, except the
/// match for all callers, which is empty.
fn masqueraded_sources(family: Family, ports: &Ports, target: Cidr) -> Vec<String> {
    let mut sources = Vec::new();
    let Some(callers) = ports.masqueraded_callers(target) else {
        return sources;
    };
    sources.push(range_match("-s", callers));
    if !ports.masq_all && family == Family::V4 {
        sources.push(" -s 127.0.0.1/32".into());
    }
    sources
}

fn port_match(mapping: &Mapping) -> String {
    let protocol = mapping.protocol.name();
    let port = format!("-p {protocol} -m {protocol} --dport {}", mapping.host_port);
    match mapping.only_on() {
        Some(ip) => format!("-d {} {port}", Cidr::host(ip)),
        None => port,
    }
}

fn owner_in_comments(owner: &Attachment) -> String {
    format!("name: \"{}\" id: \"{}\"", owner.network, owner.container)
}

fn policy_comment(policy: &str) -> String {
    comment(&format!(
        "CNI firewall plugin rules (ingressPolicy: {policy})"
    ))
}

fn comment(text: &str) -> String {
    let text = match text.char_indices().nth(LONGEST_COMMENT) {
        Some((end, _)) => &text[..end],
        None => text,
    };
    format!("-m comment --comment {}", quote(text))
}
