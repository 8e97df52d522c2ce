//! The kernel's state, as the node's own tools report it.

use serde_json::Value;

use crate::Host;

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
        let links = self
            .links()
            .into_iter()
            .filter(|link| link["linkinfo"]["info_kind"] == kind);
        links
            .map(|link| text(&link["ifname"]))
            .filter(|name| !name.starts_with(UPLINK))
            .collect()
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
        let routes = [self.list("ip -j -4 route"), self.list("ip -j -6 route")].concat();
        let mut lines: Vec<_> = routes
            .iter()
            .filter(|route| route["dst"] != "fe80::/64")
            .map(|route| {
                let via = route["gateway"]
                    .as_str()
                    .map(|gateway| format!(" via {gateway}"));
                format!(
                    "{}{} dev {}",
                    text(&route["dst"]),
                    via.unwrap_or_default(),
                    text(&route["dev"])
                )
            })
            .collect();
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
            let names = self
                .enter(|| std::fs::read(format!("/proc/thread-self/net/{family}_tables_names")));
            if names.is_ok_and(|names| !names.is_empty()) {
                saved += &self.run(&format!("{family}tables-legacy-save"));
            }
        }
        let chains = saved
            .lines()
            .filter(|line| line.starts_with(':'))
            .filter_map(|line| line.split(' ').next());
        chains
            .chain(saved.lines().filter(|line| line.starts_with("-A")))
            .map(String::from)
            .collect()
    }
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}
