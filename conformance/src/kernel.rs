//! The kernel's state, as the node's own tools report it.

use std::fs;

use serde_json::Value;

use crate::host::Host;

/// A test begins the name of a link of its own with this, so that it is not taken for a pod's.
pub(crate) const UPLINK: &str = "uplink";

impl Host {
    /// Runs a command line that prints a JSON list, such as `tc -j qdisc`.
    #[track_caller]
    pub fn list(&self, line: &str) -> Vec<Value> {
        let text = self.run(line);
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{line}: {error} in {text:?}"))
    }

    /// Every link, as `ip -j -d link` shows it.
    pub fn links(&self) -> Vec<Value> {
        self.list("ip -j -d link")
    }

    /// One link, or null if there is none of that name.
    pub fn link(&self, name: &str) -> Value {
        self.links()
            .into_iter()
            .find(|link| link["ifname"] == name)
            .unwrap_or_default()
    }

    /// Whether a link has a flag, such as `UP` or `PROMISC`.
    pub fn has_flag(&self, link: &str, flag: &str) -> bool {
        self.link(link)["flags"]
            .as_array()
            .is_some_and(|flags| flags.contains(&flag.into()))
    }

    /// The names of the links of a kind, such as `veth`, apart from the harness's uplinks.
    pub fn links_of_kind(&self, kind: &str) -> Vec<String> {
        let mut names = vec![];
        for link in self.links() {
            let name = text(&link["ifname"]);
            if link["linkinfo"]["info_kind"] == kind && !name.starts_with(UPLINK) {
                names.push(name);
            }
        }
        names
    }

    /// A link's addresses as sorted CIDRs, without the link-local ones.
    #[track_caller]
    pub fn addresses(&self, link: &str) -> Vec<String> {
        let shown = self.list(&format!("ip -j address show dev {link}"));
        let entries = shown
            .iter()
            .filter_map(|link| link["addr_info"].as_array())
            .flatten();
        let mut cidrs: Vec<_> = entries
            .filter(|entry| entry["scope"] != "link")
            .map(|entry| format!("{}/{}", text(&entry["local"]), entry["prefixlen"]))
            .collect();
        cidrs.sort();
        cidrs
    }

    /// The main table's routes in both families, sorted, as `DST [via GATEWAY] dev LINK`.
    pub fn routes(&self) -> Vec<String> {
        let mut lines = vec![];
        for command in ["ip -j -4 route", "ip -j -6 route"] {
            for route in self.list(command) {
                if route["dst"] != "fe80::/64" {
                    lines.push(describe_route(&route));
                }
            }
        }
        lines.sort();
        lines
    }

    /// The objects of one kind (`table`, `chain`, `rule`, `set`, `map`) in the nftables ruleset.
    pub fn nft(&self, kind: &str) -> Vec<Value> {
        self.ruleset()
            .into_iter()
            .filter_map(|object| object.get(kind).cloned())
            .collect()
    }

    pub(crate) fn ruleset(&self) -> Vec<Value> {
        let ruleset = self
            .command("nft")
            .args(["-j", "list", "ruleset"])
            .run()
            .success()
            .json();
        ruleset["nftables"].as_array().cloned().unwrap_or_default()
    }

    /// The chains (`:NAME`) and rules (`-A ...`) of iptables: both families, nft and legacy.
    pub fn iptables(&self) -> Vec<String> {
        let mut saved = self.run("iptables-nft-save") + &self.run("ip6tables-nft-save");
        for family in ["ip", "ip6"] {
            let path = format!("/proc/thread-self/net/{family}_tables_names");
            let legacy_tables = self.enter(|| fs::read(&path)).unwrap_or_default();
            if !legacy_tables.is_empty() {
                saved += &self.run(&format!("{family}tables-legacy-save"));
            }
        }
        let mut chains = vec![];
        let mut rules = vec![];
        for line in saved.lines() {
            if line.starts_with(':') {
                // The chain's policy and counters follow its name.
                let name = line.split(' ').next().unwrap_or(line);
                chains.push(name.to_owned());
            } else if line.starts_with("-A") {
                rules.push(line.to_owned());
            }
        }
        [chains, rules].concat()
    }
}

fn describe_route(route: &Value) -> String {
    let destination = text(&route["dst"]);
    let link = text(&route["dev"]);
    match route["gateway"].as_str() {
        Some(gateway) => format!("{destination} via {gateway} dev {link}"),
        None => format!("{destination} dev {link}"),
    }
}

/// A JSON string's text, or the empty text for any other value.
pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}
