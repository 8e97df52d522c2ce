//! Saves a node's firewall and loads it again, as a firewall service does when it restarts.

use cleat_conformance::Host;

#[derive(Default)]
pub struct SavedRules {
    /// Cleat's own tables. nft cannot load its listing of those that iptables has written.
    nftables: String,
    iptables: String,
    ip6tables: String,
}

impl SavedRules {
    pub fn of(node: &Host) -> Self {
        let mut nftables = String::new();
        for table in node.nft("table") {
            let family = table["family"].as_str().expect("a table has a family");
            let name = table["name"].as_str().expect("a table has a name");
            if name.starts_with("cleat") {
                nftables += &node.run(&format!("nft list table {family} {name}"));
            }
        }
        Self {
            nftables,
            iptables: node.run("iptables-save"),
            ip6tables: node.run("ip6tables-save"),
        }
    }

    pub fn reload(&self, node: &Host) {
        let script = format!("flush ruleset\n{}", self.nftables);
        let nft = node.command("nft").args(["-f", "-"]);
        nft.stdin(script).run().success();
        for (program, rules) in [
            ("iptables-restore", &self.iptables),
            ("ip6tables-restore", &self.ip6tables),
        ] {
            if !rules.is_empty() {
                node.command(program).stdin(rules.clone()).run().success();
            }
        }
    }
}
