//! A LAN that pods join directly, through a card of the node's.

use crate::host::Host;
use crate::isolation::isolated_host;
use crate::node::Node;
use crate::protocol::Protocol::Tcp;

/// The node's card on the LAN. It has no address.
pub const MASTER: &str = "uplink-lan";

impl Node {
    /// Makes [`MASTER`], and returns the LAN's router at its far end, where the link has the same
    /// name. The router has the first address of each subnet, and answers on TCP port 80.
    pub fn lan(&self, subnets: &str) -> Host {
        let router = isolated_host("router");
        let addresses = first_addresses(subnets);
        let addresses: Vec<&str> = addresses.iter().map(String::as_str).collect();
        self.join(MASTER, &[], &router, &addresses);
        router.serve(Tcp, 80);
        router
    }
}

/// The address that ends in 1 in each of the subnets, with its prefix length.
pub fn first_addresses(subnets: &str) -> Vec<String> {
    let mut addresses = vec![];
    for subnet in subnets.split_whitespace() {
        let (address, length) = subnet.split_once('/').expect("a prefix length");
        addresses.push(format!("{}1/{length}", address.trim_end_matches('0')));
    }
    addresses
}
