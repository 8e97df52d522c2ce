//! Scripts for the `nft` program. They are needed for conditions, which are in its syntax, and for
//! writing the reference's tables.

use std::net::SocketAddr;

use cleat_cni::{Cidr, Error, Result};
use cleat_net::nft::Table;
use cleat_net::{Family, tool};

use crate::node::Node;
use crate::record::{Mapping, Ports};

/// The chain that has a rule for each host port.
pub const HOST_PORTS: &str = "hostports";
/// The hooks from which packets enter [`HOST_PORTS`]. Each has a chain of the same name.
pub const ENTRANCES: [&str; 2] = ["prerouting", "output"];

/// Commands that `nft` runs as one transaction.
#[derive(Default)]
pub struct Script {
    text: String,
}

impl Script {
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    fn push(&mut self, command: String) {
        self.text.push_str(&command);
        self.text.push('\n');
    }

    pub fn add_table(&mut self, table: Table) {
        self.push(format!("add table {table}"));
    }

    pub fn delete_table(&mut self, table: Table) {
        self.push(format!("delete table {table}"));
    }

    pub fn add_chain(&mut self, table: Table, chain: &str) {
        self.push(format!("add chain {table} {chain}"));
    }

    pub fn add_nat_chain(&mut self, table: Table, chain: &str, hook: &str, priority: i32) {
        self.push(format!(
            "add chain {table} {chain} {{ type nat hook {hook} priority {priority}; }}"
        ));
    }

    pub fn add_filter_chain(&mut self, table: Table, chain: &str, hook: &str, priority: i32) {
        self.push(format!(
            "add chain {table} {chain} {{ type filter hook {hook} priority {priority}; }}"
        ));
    }

    pub fn flush_chain(&mut self, table: Table, chain: &str) {
        self.push(format!("flush chain {table} {chain}"));
    }

    pub fn add_rule(&mut self, table: Table, chain: &str, rule: &str) {
        self.push(format!("add rule {table} {chain} {rule}"));
    }

    /// Errors name `key`, the config key that calls for the program.
    pub fn run(&self, node: &Node, key: &str) -> Result<()> {
        let Some(program) = tool::find("nft") else {
            let problem = "needs the nft program, which is not on PATH; install nftables";
            return Err(Error::config(key, problem));
        };
        let _shared_lock = node.share_rules_lock()?;
        match tool::run(&program, &["-f", "-"], &self.text) {
            Ok(_) => Ok(()),
            Err(error) => Err(Error::config(key, error)),
        }
    }
}

/// The word by which a rule names a family's header.
pub fn header(family: Family) -> &'static str {
    family.pick("ip", "ip6")
}

/// An anonymous set. There must be at least one range.
pub fn set_of(ranges: &[Cidr]) -> String {
    let ranges: Vec<String> = ranges.iter().map(Cidr::to_string).collect();
    format!("{{ {} }}", ranges.join(", "))
}

/// The rule that sends packets for the node to [`HOST_PORTS`], if they meet the conditions.
pub fn entrance_rule(ports: &Ports, family: Family) -> String {
    let conditions = ports.conditions(family).join(" ");
    format!("{conditions} fib daddr type local jump {HOST_PORTS}")
}

/// The start of a rule about packets for one host port.
pub fn port_match(mapping: &Mapping) -> String {
    let port = format!("{} dport {}", mapping.protocol.name(), mapping.host_port);
    match mapping.only_on() {
        Some(ip) => format!("{} daddr {ip} {port}", header(Family::of(ip))),
        None => port,
    }
}

/// The rule that sends packets for one host port on to the pod at `target`.
pub fn dnat_rule(mapping: &Mapping, target: Cidr) -> String {
    let destination = SocketAddr::new(target.ip(), mapping.container_port);
    format!("{} dnat to {destination}", port_match(mapping))
}
