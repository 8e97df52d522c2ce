//! Asserts who answers at an address. Servers are told apart by name.

use std::fmt::Display;

use crate::host::Host;
use crate::node::Node;
use crate::protocol::Protocol::Tcp;

/// The addresses of the node's uplink.
pub const NODE: [&str; 2] = [Node::V4, Node::V6];

#[track_caller]
pub fn assert_reaches(from: &Host, address: impl Display, port: u16, server: &str) {
    let question = format!("from {} to {address} port {port}", from.name());
    match from.ask(Tcp, address, port) {
        Ok(answer) => assert_eq!(answer.server, server, "{question}"),
        Err(error) => panic!("{server} does not answer {question}: {error}"),
    }
}

/// Asserts who answers on a TCP port of the node's uplink, in both families.
#[track_caller]
pub fn assert_published(from: &Host, port: u16, server: &str) {
    for address in NODE {
        assert_reaches(from, address, port, server);
    }
}

/// Makes the outside machine, which answers on TCP port 80.
pub fn serving_outside(node: &Node) -> Host {
    let outside = node.outside();
    outside.serve(Tcp, 80);
    outside
}
