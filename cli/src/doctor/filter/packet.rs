//! The imagined packet.

use std::net::IpAddr;

use cleat_net::Family;

/// The first packet of a new UDP flow. A field that is `None` is not known.
pub struct Packet {
    pub family: Family,
    pub source: Option<IpAddr>,
    pub destination: Option<IpAddr>,
    /// The name of the link on which it arrives.
    pub in_link: Option<String>,
    /// The name of the link by which it leaves.
    pub out_link: Option<String>,
    /// The destination port.
    pub port: u16,
}

impl Packet {
    /// A packet whose addresses and links are not known.
    pub fn to_port(family: Family, port: u16) -> Packet {
        Packet {
            family,
            source: None,
            destination: None,
            in_link: None,
            out_link: None,
            port,
        }
    }
}
