//! Gives a node one kind of iptables, as Debian's `update-alternatives` does.

use std::os::unix::fs::symlink;

use cleat_conformance::{Node, paths};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Iptables {
    Nft,
    Legacy,
    Absent,
}

impl Iptables {
    pub const PRESENT: [Self; 2] = [Self::Nft, Self::Legacy];
    pub const ALL: [Self; 3] = [Self::Nft, Self::Legacy, Self::Absent];

    /// Boots a node with this kind of iptables.
    pub fn node(self) -> Node {
        println!("on a node whose iptables is {self:?}");
        let node = Node::boot();
        node.run("mount -t tmpfs tmpfs /etc/alternatives");
        let (program, banner) = match self {
            Self::Nft => ("xtables-nft-multi", "(nf_tables)"),
            Self::Legacy => ("xtables-legacy-multi", "(legacy)"),
            Self::Absent => return node,
        };
        for family in ["iptables", "ip6tables"] {
            for suffix in ["", "-save", "-restore"] {
                symlink(
                    paths::tool(program),
                    format!("/etc/alternatives/{family}{suffix}"),
                )
                .unwrap();
            }
        }
        assert!(
            node.run("iptables --version").contains(banner),
            "install Debian's iptables"
        );
        node
    }
}

/// Runs the same arguments through `iptables` and `ip6tables`.
#[track_caller]
pub fn in_both_families(node: &Node, args: &str) -> String {
    node.run(&format!("iptables {args}")) + &node.run(&format!("ip6tables {args}"))
}
