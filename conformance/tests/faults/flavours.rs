//! Nodes whose iptables is of one flavour or the other.

use std::os::unix::fs::symlink;

use cleat_conformance::{Node, paths};

/// The programs behind the two flavours.
pub const NFT: &str = "xtables-nft-multi";
pub const LEGACY: &str = "xtables-legacy-multi";
pub const BOTH: [&str; 2] = [NFT, LEGACY];

/// Boots a node, and chooses its iptables as Debian's `update-alternatives` does.
pub fn node_with(flavour: &str) -> Node {
    let node = Node::boot();
    node.run("mount -t tmpfs tmpfs /etc/alternatives");
    for family in ["iptables", "ip6tables"] {
        for suffix in ["", "-save", "-restore"] {
            let name = format!("/etc/alternatives/{family}{suffix}");
            symlink(paths::tool(flavour), name).unwrap();
        }
    }
    node
}

/// Runs command lines that are separated by ` && `.
#[track_caller]
pub fn run_all(node: &Node, lines: &str) {
    for line in lines.split(" && ") {
        node.run(line);
    }
}
