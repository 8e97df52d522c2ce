//! A record's rules for iptables, with the reference's chain names and comments, spelt as `iptables-save`
//! prints them so that they can be recognised.

use std::net::{IpAddr, SocketAddr};

use cleat_cni::{Attachment, Cidr};
use cleat_ipam::digest;
use cleat_net::Family;
use cleat_net::iptables::quote;

use crate::attachment::Record;
use crate::rules::native::multicast;
use crate::rules::{Backend, Isolation, Opening, Ports, Protocol};

pub const HOST_PORTS: &str = "CNI-HOSTPORT-DNAT";
pub const FORWARD: &str = "CNI-FORWARD";
const SET_MARK: &str = "CNI-HOSTPORT-SETMARK";
const MARKED: &str = "CNI-HOSTPORT-MASQ";
const STAGE_1: &str = "CNI-ISOLATION-STAGE-1";
const STAGE_2: &str = "CNI-ISOLATION-STAGE-2";
/// In the mangle table. route_localnet would otherwise let pods reach the node's loopback.
pub const GUARD: &str = "PREROUTING -d 127.0.0.0/8 ! -i lo -m comment --comment \"cleat: loopback stays private\" -j DROP";

pub fn masquerade_chain(owner: &Attachment) -> String {
    format!(
        "CNI-{}",
        digest::hex(&[&owner.network, &owner.container], 24)
    )
}

pub fn ports_chain(owner: &Attachment) -> String {
    format!(
        "CNI-DN-{}",
        digest::hex(&[&owner.network, &owner.container], 21)
    )
}

fn comment(text: &str) -> String {
    format!(
        "-m comment --comment {}",
        quote(&text.chars().take(255).collect::<String>())
    )
}

#[derive(Clone, Debug)]
pub struct Line {
    pub rule: String,
    /// Goes before the chain's other rules.
    pub first: bool,
    /// Without it the pod is cut off. The others are ours alone, or hold conditions that iptables respells.
    pub checked: bool,
}

/// The rules of one table and family, and the chains that they need.
#[derive(Debug, Default)]
pub struct Lines {
    pub chains: Vec<String>,
    pub lines: Vec<Line>,
    /// Chains that belong to the pod.
    pub own_chains: Vec<String>,
}

impl Lines {
    fn push(&mut self, rule: String, first: bool, checked: bool) {
        self.lines.push(Line {
            rule,
            first,
            checked,
        });
    }

    fn append(&mut self, rule: String) {
        self.push(rule, false, true);
    }

    fn insert(&mut self, rule: String) {
        self.push(rule, true, true);
    }

    pub fn of(table: &str, family: Family, record: &Record) -> Lines {
        let (mut lines, addresses) = (
            Lines::default(),
            record.addresses_in(family).collect::<Vec<_>>(),
        );
        let ports = record
            .ports_in(Backend::Iptables)
            .and_then(|ports| Some((ports, ports.target(family)?)));
        match table {
            "nat" => {
                if record.masquerade == Some(Backend::Iptables) && !addresses.is_empty() {
                    lines.masquerade(&record.owner, family, &addresses);
                }
                ports.into_iter().for_each(|(ports, target)| {
                    lines.host_ports(&record.owner, family, ports, target)
                });
            }
            "mangle" if family == Family::V4 && ports.is_some() => {
                lines.push(GUARD.into(), true, false)
            }
            "filter" if !addresses.is_empty() => {
                if let Some(Opening::Iptables(admin)) = record.opening() {
                    lines.opening(admin, &addresses);
                }
                record
                    .isolation_in(Backend::Iptables)
                    .into_iter()
                    .for_each(|isolation| lines.isolation(isolation));
            }
            _ => {}
        }
        lines
    }

    fn masquerade(&mut self, owner: &Attachment, family: Family, addresses: &[Cidr]) {
        let (chain, comment) = (
            masquerade_chain(owner),
            comment(&format!(
                "name: \"{}\" id: \"{}\"",
                owner.network, owner.container
            )),
        );
        for address in addresses {
            self.insert(format!(
                "{chain} -d {} {comment} -j ACCEPT",
                address.subnet()
            ));
            self.append(format!(
                "POSTROUTING -s {} {comment} -j {chain}",
                Cidr::host(address.ip())
            ));
        }
        self.append(format!(
            "{chain} ! -d {} {comment} -j MASQUERADE",
            multicast(family)
        ));
        self.own_chains.push(chain);
    }

    fn host_ports(&mut self, owner: &Attachment, family: Family, ports: &Ports, target: Cidr) {
        self.chains.push(HOST_PORTS.into());
        for hook in ["PREROUTING", "OUTPUT"] {
            self.append(format!(
                "{hook} -m addrtype --dst-type LOCAL -j {HOST_PORTS}"
            ));
        }
        if ports.snat && ports.mark_chain.is_none() {
            let mark = format!("{0:#x}/{0:#x}", ports.mark());
            self.chains.extend([SET_MARK.into(), MARKED.into()]);
            self.append(format!(
                "{SET_MARK} {} -j MARK --set-xmark {mark}",
                comment("CNI portfwd masquerade mark")
            ));
            self.append(format!("{MARKED} -m mark --mark {mark} -j MASQUERADE"));
            self.insert(format!(
                "POSTROUTING {} -j {MARKED}",
                comment("CNI portfwd requiring masquerade")
            ));
        }
        let chain = ports_chain(owner);
        if family == Family::V6 {
            // IPv6 cannot route ::1 to a pod. Left alone it is refused at once, and clients fall back to IPv4.
            self.push(format!("{chain} -d ::1/128 -j RETURN"), true, false);
        }
        let callers = ports.masqueraded_callers(target).map(|callers| {
            if callers.prefix() == 0 {
                String::new()
            } else {
                format!(" -s {callers}")
            }
        });
        let local = (ports.snat && !ports.masq_all && family == Family::V4)
            .then(|| " -s 127.0.0.1/32".to_owned());
        for mapping in ports.leading_to(target) {
            let address = mapping
                .only_on()
                .map(|ip| format!(" -d {}", Cidr::host(ip)))
                .unwrap_or_default();
            let port = format!(
                "{address} -p {0} -m {0} --dport {1}",
                mapping.protocol.name(),
                mapping.host_port
            );
            for source in callers.iter().chain(&local) {
                self.append(format!(
                    "{chain}{source}{port} -j {}",
                    ports.mark_chain.as_deref().unwrap_or(SET_MARK)
                ));
            }
            self.append(format!(
                "{chain}{port} -j DNAT --to-destination {}",
                SocketAddr::new(target.ip(), mapping.container_port)
            ));
        }
        self.entrances(owner, &chain, family, ports);
        self.own_chains.push(chain);
    }

    fn entrances(&mut self, owner: &Attachment, chain: &str, family: Family, ports: &Ports) {
        let comment = comment(&format!(
            "dnat name: \"{}\" id: \"{}\"",
            owner.network, owner.container
        ));
        let conditions: String = ports
            .conditions(family)
            .iter()
            .map(|word| format!(" {}", quote(word)))
            .collect();
        for protocol in Protocol::ALL {
            let of_protocol = ports
                .mappings
                .iter()
                .filter(|mapping| mapping.protocol == protocol);
            let numbers: Vec<String> = of_protocol
                .map(|mapping| mapping.host_port.to_string())
                .collect();
            // multiport takes at most 15 ports.
            for list in numbers.chunks(15).map(|chunk| chunk.join(",")) {
                let rule = format!(
                    "{HOST_PORTS} -p {} {comment} -m multiport --dports {list}{conditions} -j {chain}",
                    protocol.name()
                );
                self.push(rule, false, conditions.is_empty());
            }
        }
    }

    fn opening(&mut self, admin: &str, addresses: &[Cidr]) {
        self.chains.extend([FORWARD.into(), admin.into()]);
        self.insert(format!(
            "FORWARD {} -j {FORWARD}",
            comment("CNI firewall plugin rules")
        ));
        self.insert(format!(
            "{FORWARD} {} -j {admin}",
            comment("CNI firewall plugin admin overrides")
        ));
        for [replies, outgoing, published] in
            addresses.iter().map(|address| accepting(address.ip()))
        {
            self.append(replies);
            self.append(outgoing);
            self.push(published, false, false);
        }
    }

    fn isolation(&mut self, isolation: &Isolation) {
        let policy = |name: &str| {
            comment(&format!(
                "CNI firewall plugin rules (ingressPolicy: {name})"
            ))
        };
        let (either, own) = (
            policy("same-bridge|isolated"),
            policy(if isolation.within {
                "isolated"
            } else {
                "same-bridge"
            }),
        );
        let plain = isolation
            .bridge
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let bridge = if plain {
            isolation.bridge.clone()
        } else {
            quote(&isolation.bridge)
        };
        self.chains.extend([STAGE_1.into(), STAGE_2.into()]);
        self.push(format!("FORWARD {either} -j {STAGE_1}"), true, plain);
        self.push(
            format!("{STAGE_1} -i {bridge} ! -o {bridge} {own} -j {STAGE_2}"),
            true,
            plain,
        );
        if isolation.within {
            self.push(
                format!("{STAGE_1} -i {bridge} -o {bridge} {own} -j DROP"),
                true,
                plain,
            );
        }
        self.push(
            format!("{STAGE_2} -o {bridge} {either} -j DROP"),
            true,
            plain,
        );
        for stage in [STAGE_1, STAGE_2] {
            self.push(format!("{stage} {either} -j RETURN"), false, false);
        }
    }
}

/// What lets a pod's traffic be forwarded: replies to it, packets from it, and callers of its host ports.
/// The reference has the first two.
pub fn accepting(ip: IpAddr) -> [String; 3] {
    let (pod, state) = (Cidr::host(ip), "-m conntrack --ctstate");
    [
        format!("{FORWARD} -d {pod} {state} RELATED,ESTABLISHED -j ACCEPT"),
        format!("{FORWARD} -s {pod} -j ACCEPT"),
        format!("{FORWARD} -d {pod} {state} DNAT -j ACCEPT"),
    ]
}

/// A rule without its comment.
pub fn uncommented(rule: &str) -> String {
    let Some((before, rest)) = rule.split_once(" -m comment --comment \"") else {
        return rule.into();
    };
    let end = rest
        .match_indices("\" ")
        .map(|(index, _)| index)
        .find(|index| !rest[..*index].ends_with('\\'));
    end.map_or(rule.into(), |end| format!("{before}{}", &rest[end + 1..]))
}
